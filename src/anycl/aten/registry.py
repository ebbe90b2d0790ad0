"""The table from ATen's operators to functions of arrays.

A function takes its operator's arguments, with arrays for tensors and NumPy's dtypes for PyTorch's. PyTorch
has already checked them, and says which dtypes the results must be rounded to. One function serves all the
overloads of a name, unless an overload has its own, and serves the in-place form too.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any, TypeVar

import numpy as np
import torch
from torch._ops import OpOverload

import anycl.array as xp
from anycl.array.complex_parts import as_array, each_part
from anycl.array.core import Array, ComplexArray, common_device
from anycl.array.gradients import pulled_back
from anycl.array.promotion import category
from anycl.aten.dtypes import default_float, numpy_dtype, result_dtype
from anycl.graph.dtypes import BOOL, INT64, UINT8, computed_as
from anycl.graph.node import rebuilt

Function = TypeVar("Function", bound=Callable[..., Any])

TABLE: dict[str, Callable[..., Any]] = {}
# These say where a result lies, and not what it is.
_PLACEMENT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"})


def operator(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TABLE.update(dict.fromkeys(names, function))
        return function

    return register


def functional_name(name: str) -> str:
    """From "add_" to "add", and from "__iand__" to "__and__"."""
    if name.startswith("__"):
        return "__" + name[3:] if name.startswith("__i") else name
    return name.removesuffix("_")


def named_function(name: str) -> Callable[..., Any] | None:
    """For a name such as "aten::add_.Tensor"."""
    namespace, _, name = name.partition("::")
    packet, _, overload = name.partition(".")
    packet = functional_name(packet)
    return TABLE.get(f"{packet}.{overload or 'default'}", TABLE.get(packet)) if namespace == "aten" else None


@cache
def function_of(op: OpOverload) -> Callable[..., Any] | None:
    return None if any(argument.is_out for argument in op._schema.arguments) else named_function(op.name())


@cache
def operator_named(name: str) -> OpOverload:
    namespace, _, name = name.partition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def is_in_place(op: OpOverload) -> bool:
    name = op._schema.name.partition("::")[2]
    return functional_name(name) != name


def cast(x: Any, dtype: np.dtype) -> Array:
    """As PyTorch casts an array or a number: integers wrap, and a real dtype takes the real part."""
    if isinstance(x, Array):
        x = xp.real(x) if isinstance(x, ComplexArray) and category(dtype) not in ("complex", "bool") else x
        return xp.astype(x, dtype, copy=False)
    if dtype.kind in "iu" and dtype.itemsize < 8:
        return xp.astype(xp.full((), x, INT64), dtype)
    return as_array(x, dtype, common_device(()))


def _conformed(result: Any, model: Any) -> Any:
    """A function's result in the nesting and dtypes of the tensors that PyTorch expects."""
    if isinstance(model, torch.Tensor):
        if result is None or not any(isinstance(size, torch.SymInt) or size for size in [model.numel()]):
            shape = result.shape if result is not None and result.size == 0 else model.shape
            return xp.zeros([int(size) for size in shape], numpy_dtype(model.dtype))
        return cast(result, numpy_dtype(model.dtype))
    if isinstance(model, list | tuple):
        return [_conformed(*pair) for pair in zip(result, model, strict=True)]
    return None if model is None else result


def compute(op: OpOverload, arguments: Sequence[Any], options: Mapping[str, Any], model: Any = ...) -> Any:
    """Call the table. `model` is what the operator gives for tensors without values, where that is known."""

    def converted(value: Any) -> Any:
        return numpy_dtype(value) if isinstance(value, torch.dtype) else value

    function = function_of(op)
    assert function is not None
    named = {name: converted(value) for name, value in options.items() if name not in _PLACEMENT}
    takes_dtype = any(each.name == "dtype" and each.kwarg_only for each in op._schema.arguments)
    if takes_dtype and isinstance(model, torch.Tensor):
        named["dtype"] = numpy_dtype(model.dtype)
    positional = [
        converted(value)
        for value, declared in zip(arguments, op._schema.arguments, strict=False)
        if declared.name not in _PLACEMENT
    ]
    result = function(*positional, **named)
    if is_in_place(op):
        arguments[0]._real.assign(
            xp.broadcast_to(cast(result, arguments[0].dtype), arguments[0].shape)._real.node
        )
        return arguments[0]
    return result if model is ... else _conformed(result, model)


def widened(x: Array) -> Array:
    """16-bit floats are computed in float32, and rounded once."""
    return x if isinstance(x, ComplexArray) else xp.astype(x, computed_as(x.dtype), copy=False)


def promoted(*operands: Any, to: str = "number") -> list[Any]:
    """Arrays of one dtype: the "same" as PyTorch's result, a wide enough "number", or such a "float"."""
    dtype = result_dtype(operands)
    if to == "float" and dtype.kind in "biu":
        dtype = default_float()
    if to != "same" and dtype.kind != "c":
        dtype = UINT8 if dtype == BOOL else computed_as(dtype)
    return [None if x is None else cast(x, dtype) for x in operands]


def pointwise(*names: str, operands: int = 1, to: str = "number") -> Callable[[Function], Function]:
    """As `operator`, for a function whose first `operands` are promoted."""

    def register(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            return function(*promoted(*arguments[:operands], to=to), *arguments[operands:], **options)

        operator(*names)(call)
        return function

    return register


def cotangents(function: Callable[..., Array], arrays: Sequence[Array], gradient: Array) -> list[Array]:
    """What `function` passes back to its `arrays`, by the derivatives of the primitives."""
    sources = {}

    def seeded(stand_ins: list[Array]) -> list[tuple[Array, Array]]:
        sources.update({stand_in.node: x.node for stand_in, x in zip(stand_ins, arrays, strict=True)})
        result = function(*stand_ins)
        return [(result, cast(gradient, result.dtype))]

    # The marks that suit a whole training step would only keep these few nodes from fusing with the rest.
    found = [x.node.inputs[0] if x.node.op == "early" else x.node for x in pulled_back(seeded, arrays)]
    return [gradient.like(node) for node in rebuilt(found, sources)]


def adjoint(function: Callable[[Array], Array], shape: Sequence[Any], gradient: Array) -> Array:
    """The transpose of a linear function of arrays of that `shape`."""
    if isinstance(gradient, ComplexArray):
        return each_part(lambda part: adjoint(function, shape, part), gradient)
    return cotangents(function, [xp.zeros(tuple(shape), gradient.dtype)], gradient)[0]


def with_an_axis(x: Array) -> Array:
    """PyTorch lets axis 0 or -1 name the one element of a tensor without axes."""
    return x if x.ndim else x[None]
