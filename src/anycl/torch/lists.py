"""Operators on lists of tensors, which optimisers use. Each is one plan that writes in place."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.staging import Staged
from anycl.array.supplies import replace
from anycl.aten import forms
from anycl.aten.dtypes import numpy_dtype
from anycl.aten.forms import Form
from anycl.aten.memory import Memory, Target, place_of, tensor_on
from anycl.aten.registry import TABLE, cast, widened
from anycl.execution.signatures import is_number
from anycl.torch.dispatch import COMPOSITE_KEY

ELEMENTWISE = frozenset({
    "abs", "add", "addcdiv", "addcmul", "div", "lerp", "maximum", "minimum", "mul", "neg", "pow",
    "reciprocal", "rsqrt", "sign", "sqrt", "sub",
})  # fmt: skip

Tensors = Sequence[torch.Tensor]


@lru_cache(1 << 12)
def _plain_layout(nbytes: int, *fields: Any) -> Hashable:
    form, shape, strides, _, dtype, _, is_negated = fields
    is_plain = (
        dtype.is_floating_point
        and form.dtype == numpy_dtype(dtype)
        and nbytes == math.prod(shape) * dtype.itemsize > 0
        and form.axes == tuple(range(len(form.axes)))
        and forms.is_dense(shape, strides)
        and not is_negated
    )
    steps = tuple(stride for size, stride in zip(shape, strides, strict=True) if size != 1)
    return (shape, steps, dtype) if is_plain else None


def _layout(tensor: torch.Tensor) -> Hashable:
    """None unless the tensor is *plain*: all of its storage, whose value lies in the storage's own order."""
    memory = tensor.untyped_storage()
    return _plain_layout(memory.nbytes(), *place_of(tensor, memory.form)) if type(memory) is Memory else None


def _staged(
    function: Callable[..., Any], memories: Sequence[Any], settings: tuple[Any, ...], *others: Any
) -> Sequence[Array]:
    """Run `function(values, *settings, *others)` on the storages of plain tensors, which it may write to."""
    target = memories[0].target
    device, key = target.device, (function, settings)
    with device.lock:
        # A `Staged` is quickest when a call is like its last, so each kind of call has its own.
        if (staged := device.staged.get(key)) is None:
            staged = device.staged[key] = Staged(function, device, fold=False, numbers_vary=True)
            staged.signatures.has_symbolic_sizes = False
        target.flush()
        # A value's memory is reused only if nothing else refers to it, so the storages let go for now.
        distinct = dict(zip(map(id, memories), memories, strict=True))
        held = {number: Array(vars(memory).pop("node"), device) for number, memory in distinct.items()}
        try:
            return staged([held[id(memory)] for memory in memories], *settings, *others)
        finally:
            for number, memory in distinct.items():
                memory.node = held[number].node


def _on_each(
    arrays: list[Array], name: str, count: int, kinds: str, keywords: tuple[str, ...]
) -> list[Array]:
    """`kinds` has a letter for each argument: a list of tensors or numbers (T, N), or just one (t, n).

    The last array holds any numbers, so that a step with a new learning rate is like the one before.
    """
    sources: dict[str, Any] = {"t": iter(arrays), "n": itertools.count()}
    columns = [
        [next(sources[kind.lower()]) for _ in range(count)]
        if kind.isupper()
        else [next(sources[kind])] * count
        for kind in kinds
    ]
    results = []
    for x, *given in zip(*columns, strict=True):
        others = [
            arrays[-1][y] if kind in "nN" else xp.reshape(y, x.shape if kind == "T" else ())
            for y, kind in zip(given, kinds[1:], strict=True)
        ]
        split = len(others) - len(keywords)
        options = dict(zip(keywords, others[split:], strict=True))
        result = TABLE[name.removesuffix("_")](widened(x), *others[:split], **options)
        if name.endswith("_"):
            replace(x, result)
        else:
            results.append(cast(result, x.dtype))
    return results


def for_each(op: OpOverload, /, *arguments: Any, **options: Any) -> Any:
    name, first = op._schema.name.removeprefix("aten::_foreach_"), arguments[0]
    keywords = ("value",) if name.startswith("addc") and len(arguments) == 4 else tuple(options)
    layouts: list[Any] = list(map(_layout, first)) if isinstance(first, list) else []
    kinds, tensors, numbers = "", list[torch.Tensor](), list[Any]()
    fits = bool(layouts) and all(layouts)
    for value in (*arguments, *options.values()) if fits else ():
        if isinstance(value, torch.Tensor):
            kind, items = "t", [value]
            fits = fits and value.ndim == 0 and bool(_layout(value))
        elif not isinstance(value, list):
            kind, items = "n", [value]
        elif value and isinstance(value[0], torch.Tensor):
            kind, items = "T", value
            fits = fits and (value is first or list(map(_layout, value)) == layouts)
        else:
            kind, items = ("n", value[:1]) if len(set(map(repr, value))) == 1 else ("N", value)
            fits = fits and len(value) == len(first)
        kinds += kind
        (tensors if kind in "tT" else numbers).extend(items)
    memories: list[Any] = [tensor.untyped_storage() for tensor in tensors]
    if not (fits and all(map(is_number, numbers)) and len({memory.target for memory in memories}) == 1):
        return op._op_dk(COMPOSITE_KEY, *arguments, **options)
    if numbers:
        dtype = np.float64 if any(layout[2] == torch.float64 for layout in layouts) else np.float32
        memories.append(Memory.uploaded(memories[0].target, np.array(numbers, dtype)))
    results = _staged(_on_each, memories, (name, len(first), kinds, keywords))
    if name.endswith("_"):
        # Autograd must learn that a tensor which it saved has changed, and PyTorch leaves that to us.
        torch.autograd.graph.increment_version(first)
        return None
    return [_like(x, y.node, memories[0].target) for x, y in zip(first, results, strict=True)]


def _like(tensor: torch.Tensor, node: Any, target: Target) -> torch.Tensor:
    memory = Memory.of(target, node, Form.plain(node), tensor.nbytes)
    return tensor_on(memory, tensor.shape, tensor.stride(), tensor.dtype)


def on_plain_copies(function: Callable[..., Any], tensors: Tensors, *others: Any) -> None:
    """As `_staged`, for any tensors. Those that are not plain and row-major are copied, and copied back."""
    plain = [x if x.is_contiguous() and _layout(x) else x.reshape(-1).clone() for x in tensors]
    _staged(function, [x.untyped_storage() for x in plain], (), *others)
    for tensor, copy in zip(tensors, plain, strict=True):
        if copy is not tensor:
            tensor.copy_(copy.view(tensor.shape))


def _unscale(arrays: list[Array]) -> list[Array]:
    found, inverse, *gradients = arrays
    # A sum of zeros is NaN if any of the elements was not finite.
    totals = xp.stack([xp.sum(widened(x) * 0) for x in gradients])
    found[...] = xp.where(xp.isnan(xp.sum(totals)), 1, found)
    for x in gradients:
        replace(x, widened(x) * xp.reshape(inverse, ()))
    return []


def check_and_unscale(gradients: Tensors, found: torch.Tensor, inverse: torch.Tensor) -> None:
    if gradients:
        on_plain_copies(_unscale, [found, inverse, *gradients])
