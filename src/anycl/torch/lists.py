"""Operators on lists of tensors, which optimisers use. Each is one plan that writes in place."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.staging import Staged
from anycl.array.supplies import replace
from anycl.aten import forms
from anycl.aten.forms import Form
from anycl.aten.memory import Memory, Target, tensor_on
from anycl.aten.registry import TABLE, cast, widened
from anycl.execution.signatures import is_number
from anycl.torch.dispatch import COMPOSITE_KEY

ELEMENTWISE = frozenset({
    "abs", "add", "addcdiv", "addcmul", "div", "lerp", "maximum", "minimum", "mul", "neg", "pow",
    "reciprocal", "rsqrt", "sign", "sqrt", "sub",
})  # fmt: skip

Tensors = Sequence[torch.Tensor]


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether the tensor is all of its storage, whose value lies in the storage's own order."""
    memory = tensor.untyped_storage()
    return (
        type(memory) is Memory
        and tensor.is_floating_point()
        and memory.form.dtype.itemsize == tensor.itemsize
        and memory.nbytes() == tensor.nbytes > 0
        and memory.form.axes == tuple(range(len(memory.form.axes)))
        and (tensor.is_contiguous() or forms.is_dense(tensor.shape, tensor.stride()))
        and not tensor.is_neg()
    )


def _are_alike(first: torch.Tensor, other: torch.Tensor) -> bool:
    is_ordered = first.stride() == other.stride() or (first.is_contiguous() and other.is_contiguous())
    return is_ordered and first.shape == other.shape and first.dtype == other.dtype and _is_plain(other)


def _staged(function: Callable[..., Any], target: Target, tensors: Tensors, *others: Any) -> Sequence[Array]:
    """Run a function of the values of plain tensors, which it may write to."""
    device, memories = target.device, [tensor.untyped_storage() for tensor in tensors]
    with device.lock:
        if function not in device.staged:
            device.staged[function] = Staged(function, device, fold=False, numbers_vary=True)
            device.staged[function].signatures.has_symbolic_sizes = False
        target.flush()
        # A value's memory is reused only if nothing else refers to it, so the storages let go for now.
        held = {
            id(memory): (memory, Array(memory.__dict__.pop("node"), device)) for memory in _distinct(memories)
        }
        try:
            return device.staged[function]([held[id(memory)][1] for memory in memories], *others)
        finally:
            for memory, array in held.values():
                memory.node = array.node


def _distinct(memories: Sequence[Any]) -> Any:
    return {id(memory): memory for memory in memories}.values()


def _on_each(
    arrays: list[Array], name: str, count: int, kinds: str, keywords: tuple[str, ...], *numbers: Any
) -> list[Array]:
    """`kinds` has a letter for each argument: a list of tensors or numbers (T, N), or just one (t, n)."""
    sources = {"t": iter(arrays), "n": iter(numbers)}
    columns = [
        [next(sources[kind.lower()]) for _ in range(count)]
        if kind.isupper()
        else [next(sources[kind])] * count
        for kind in kinds
    ]
    results = []
    for x, *others in zip(*columns, strict=True):
        others = [
            xp.reshape(y, x.shape) if kind == "T" else y for y, kind in zip(others, kinds[1:], strict=True)
        ]
        others = [xp.reshape(y, ()) if kind == "t" else y for y, kind in zip(others, kinds[1:], strict=True)]
        split = len(others) - len(keywords)
        result = TABLE[name.removesuffix("_")](
            x, *others[:split], **dict(zip(keywords, others[split:], strict=True))
        )
        if name.endswith("_"):
            replace(x, result)
        else:
            results.append(cast(result, x.dtype))
    return results


def for_each(op: OpOverload, /, *arguments: Any, **options: Any) -> Any:
    name, first = op._schema.name.removeprefix("aten::_foreach_"), arguments[0]
    given, keywords = [*arguments, *options.values()], tuple(options)
    if name.startswith("addc") and len(arguments) == 4:
        keywords = ("value",)
    kinds, tensors, numbers = "", list[torch.Tensor](), list[Any]()
    fits = isinstance(first, list) and bool(first)
    for value in given if fits else ():
        items = value if isinstance(value, list) else [value]
        is_tensor = bool(items) and isinstance(items[0], torch.Tensor)
        kinds += "nNtT"[2 * is_tensor + isinstance(value, list)]
        (tensors if is_tensor else numbers).extend(items)
        if kinds[-1] == "t":
            fits = fits and value.ndim == 0 and _is_plain(value)
        elif kinds[-1] != "n":
            fits = fits and len(value) == len(first) and (not is_tensor or all(map(_are_alike, first, value)))
    if not (fits and all(map(is_number, numbers)) and len({tensor.device for tensor in tensors}) == 1):
        return op._op_dk(COMPOSITE_KEY, *arguments, **options)
    target = first[0].untyped_storage().target
    results = _staged(_on_each, target, tensors, name, len(first), kinds, keywords, *numbers)
    return (
        None
        if name.endswith("_")
        else [_like(x, y.node, target) for x, y in zip(first, results, strict=True)]
    )


def _like(tensor: torch.Tensor, node: Any, target: Target) -> torch.Tensor:
    memory = Memory.of(target, node, Form.plain(node), tensor.nbytes)
    return tensor_on(memory, tensor.shape, tensor.stride(), tensor.dtype)


def on_plain_copies(function: Callable[..., Any], tensors: Tensors, *others: Any) -> None:
    """As `_staged`, for any tensors. Those that are not plain and row-major are copied, and copied back."""
    plain = [x if x.is_contiguous() and _is_plain(x) else x.reshape(-1).clone() for x in tensors]
    _staged(function, plain[0].untyped_storage().target, plain, *others)  # type: ignore[attr-defined]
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
