"""The arithmetic that sheet functions are written in.

An operand is a NumPy value on the host, an Array on the device, or a Scalar in a cascade, so each function
is written once for all three. Numbers are float64 and indices int64. The last axis of an array runs over
the cells being computed, and has size 1, or is absent, for what is the same in all of them.
"""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import constant
from anycl.graph import primitives
from anycl.sheet import cells
from anycl.sheet.compute import scalars
from anycl.sheet.compute.scalars import BOOL, FLOAT, INTEGER, OBJECT, Scalar
from anycl.sheet.compute.signals import NeedsHost, OneByOne, Split

Number = Any  # float64 elements
Logical = Any  # bool elements
Index = Any  # int64 elements
Text = Any  # str elements

YES, NO, ZERO, NAN = np.True_, np.False_, np.float64(0), np.float64("nan")
_NUMPY_TYPES: dict[type, type] = {float: np.float64, int: np.int64, bool: np.bool_}
_HOST_SCALARS = frozenset({*_NUMPY_TYPES, *_NUMPY_TYPES.values(), str})


def typed(x: Any) -> Any:
    """Python's own numbers raise on division by zero, invert True to -2, and are float32 on a device."""
    return _NUMPY_TYPES[type(x)](x) if type(x) in _NUMPY_TYPES else x


def is_known(x: Any) -> bool:
    """Whether `x` is one value that the host has."""
    return type(x) in _HOST_SCALARS


def varies(x: Any) -> bool:
    """Whether `x` may differ between the cells being computed."""
    if isinstance(x, Scalar):
        return not x.of_block
    return not is_known(x) and x.shape[-1:] not in ((), (1,))


def uniform(x: Any) -> Any:
    """The one value of `x`, for code that must branch on it. Cells that disagree are computed apart."""
    if isinstance(x, Array):
        raise NeedsHost("an option that is read from a cell")
    if isinstance(x, Scalar):
        raise OneByOne
    if isinstance(x, np.ndarray) and (x != x.flat[0]).any():
        raise Split(x)
    return np.asarray(x).flat[0]


def _world(operands: Sequence[Any]) -> type | None:
    for operand in operands:
        if type(operand) is Array or type(operand) is Scalar:
            return type(operand)
    return None


def _library(*operands: Any) -> Any:
    world = _world(operands)
    if world is Scalar:
        raise OneByOne
    return xp if world else np


def _on_device(x: Any) -> Array:
    return x if isinstance(x, Array) else constant(np.array(x))


def _elementwise(
    on_host: Any, on_device: Any, in_cascade: Any, dtype: np.dtype = FLOAT
) -> Callable[..., Any]:
    """`in_cascade` is a form of Scalar, or a function of `math` that may raise where NumPy's does not."""

    def guarded(*operands: float) -> float:
        try:
            return in_cascade(*operands)
        except (ValueError, OverflowError):
            return float(on_host(*operands))

    def function(*operands: Any) -> Any:
        world = _world(operands)
        if world is None:
            return on_host(*operands)
        if world is Array:
            return on_device(*map(typed, operands))
        if isinstance(in_cascade, str):
            return Scalar(in_cascade, operands, dtype)
        return scalars.call(guarded, operands, dtype)

    return function


def _named(name: str) -> Callable[..., Any]:
    return _elementwise(getattr(np, name), getattr(xp, name), getattr(math, name))


def _host_erf(x: Any) -> Any:
    return each(math.erf, x, dtype=FLOAT)


sqrt, exp, expm1, log, log1p, log10, pow = map(
    _named, ("sqrt", "exp", "expm1", "log", "log1p", "log10", "pow")
)
sin, cos, tan, asin, acos, atan, atan2 = map(_named, ("sin", "cos", "tan", "asin", "acos", "atan", "atan2"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_named, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
erf = _elementwise(_host_erf, nn.erf, math.erf)
remainder = _elementwise(np.remainder, xp.remainder, lambda x, y: x % y if y else math.nan)
floor = _elementwise(np.floor, xp.floor, "{0} // 1.0")
real = _elementwise(lambda x: typed(x).astype(FLOAT), lambda x: xp.astype(x, FLOAT), "float({0})")
# Of a number that is known to be finite and in range.
integer = _elementwise(
    lambda x: typed(x).astype(INTEGER), lambda x: xp.astype(x, INTEGER), "int({0})", INTEGER
)


def _reinterpreted(dtype: np.dtype, in_cascade: Callable[[Any], Any]) -> Callable[..., Any]:
    return _elementwise(
        lambda x: typed(x).view(dtype), lambda x: x.like(primitives.bitcast(x.node, dtype)), in_cascade, dtype
    )


bits_of, number_of = _reinterpreted(INTEGER, cells.bits_of), _reinterpreted(FLOAT, cells.number_of)


def where(condition: Logical, chosen: Any, otherwise: Any) -> Any:
    if is_known(condition):
        return typed(chosen if condition else otherwise)
    if chosen is otherwise or (is_known(chosen) and is_known(otherwise) and chosen == otherwise):
        return typed(chosen)
    world = _world((condition, chosen, otherwise))
    if world is Scalar:
        dtype = scalars.common_dtype(chosen, otherwise)
        return Scalar("{1} if {0} else {2}", (condition, chosen, otherwise), dtype)
    return (xp if world else np).where(condition, typed(chosen), typed(otherwise))


def both(first: Logical, second: Logical) -> Logical:
    """`&`, which keeps a result that is known for all cells known."""
    if is_known(first) or is_known(second):
        return where(first, second, NO) if is_known(first) else where(second, first, NO)
    return first & second


def either(first: Logical, second: Logical) -> Logical:
    if is_known(first) or is_known(second):
        return where(first, YES, second) if is_known(first) else where(second, YES, first)
    return first | second


def is_finite(x: Number) -> Logical:
    return abs(x) < math.inf


def minimum(first: Any, second: Any) -> Any:
    return where(first < second, first, second)


def maximum(first: Any, second: Any) -> Any:
    return where(first > second, first, second)


def clip(x: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`."""
    return minimum(maximum(x, low), high)


def sign(x: Number) -> Number:
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def trunc(x: Number) -> Number:
    return where(x < 0, -floor(-x), floor(x))


def require(condition: Logical, x: Number) -> Number:
    """`x`, or the NaN that a function's result shows as #NUM!."""
    return where(condition, x, NAN)


def each(function: Callable[..., Any], *operands: Any, dtype: np.dtype) -> Any:
    """A Python function of each element."""
    world = _world(operands)
    if world is Array:
        raise NeedsHost("text, or a function that only the host has")
    if world is Scalar:
        return scalars.call(function, operands, dtype)
    if not any(isinstance(operand, np.ndarray) for operand in operands):
        return typed(function(*[x.item() if isinstance(x, np.generic) else x for x in operands]))
    spread = np.broadcast_arrays(*[np.array(x, OBJECT) if isinstance(x, str) else x for x in operands])
    results = map(function, *[operand.ravel().tolist() for operand in spread])
    return np.fromiter(results, dtype, spread[0].size).reshape(spread[0].shape)


def from_scipy(name: str) -> Callable[..., Number]:
    """An element-wise function of SciPy's, such as "special.gamma". SciPy is imported when it is called."""

    def function(*operands: Number) -> Number:
        world = _world(operands)
        if world is Array:
            raise NeedsHost("a special function, which only the host has")
        import scipy

        special = operator.attrgetter(name)(scipy)
        if world is Scalar:
            return scalars.call(lambda *given: float(special(*given)), operands, FLOAT)
        return np.asarray(special(*operands), FLOAT)[()]

    return function


def iterate(step: Callable[[Number], Number], start: Number, most: int) -> Number:
    """Apply `step` `most` times. The host stops once nothing moves."""
    for _ in range(most):
        before, start = start, step(start)
        if not _world((start,)) and not (abs(start - before) > 1e-15 * abs(start)).any():
            break
    return start


def take(table: Any, index: Index) -> Any:
    """Elements of a vector, at indices that are in range."""
    world = _world((table, index))
    if world is Scalar:
        return scalars.read(np.ascontiguousarray(table), index)
    if world is None:
        return table[index]
    return table[int(index)] if is_known(index) else xp.take(_on_device(table), _on_device(index))


def search(rising: Any, wanted: Index) -> Index:
    """How many elements of a sorted vector are less than `wanted`."""
    world = _world((rising, wanted))
    if world is Scalar:
        table = scalars.Outside(np.ascontiguousarray(rising).data)
        return scalars.call(bisect_left, (table, wanted), INTEGER)
    return xp.searchsorted(_on_device(rising), _on_device(wanted)) if world else rising.searchsorted(wanted)


def argsort(x: Any, axis: int = 0) -> Index:
    return _library(x).argsort(x, axis=axis, stable=True)


def sort(x: Any, axis: int = 0) -> Any:
    return _library(x).sort(x, axis=axis)


def take_along(x: Any, index: Index, axis: int) -> Any:
    if _library(x, index) is np:
        return np.take_along_axis(x, index, axis)
    return xp.take_along_axis(_on_device(x), _on_device(index), axis=axis)


def reshape(x: Any, shape: tuple[int, ...]) -> Any:
    return _library(x).reshape(x, shape)


def spread(x: Any, shape: tuple[int, ...]) -> Any:
    return x if getattr(x, "shape", None) == shape else _library(x).broadcast_to(typed(x), shape)


def swap_axes(x: Any) -> Any:
    """Exchange the first two axes."""
    return _library(x).permute_dims(x, (1, 0, *range(2, x.ndim)))


def concat(parts: Sequence[Any], axis: int = 0) -> Any:
    library = _library(*parts)
    return library.concat([_on_device(part) for part in parts] if library is xp else parts, axis=axis)


def pad(x: Any, length: int, filler: Any) -> Any:
    """Lengthen the first axis."""
    if length == x.shape[0]:
        return x
    return concat([x, _library(x).full((length - x.shape[0], *x.shape[1:]), filler, dtype=x.dtype)])


def count_up(length: int, like: Any) -> Index:
    return xp.arange(length) if isinstance(like, Array) else np.arange(length)


def reduce(x: Any, reduction: str, axis: int | tuple[int, ...]) -> Any:
    """The "sum", "prod", "max" or "min"."""
    return getattr(_library(x), reduction)(x, axis=axis)


def scan(x: Any, reduction: str) -> Any:
    """The running reduction along the last axis."""
    if _library(x) is xp:
        return x.like(primitives.scan(x.node, reduction))
    return {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}[reduction].accumulate(
        x, -1
    )


def combine(reduction: str, first: Any, second: Any) -> Any:
    """One step of a reduction. "first" keeps the first value other than 0."""
    if reduction == "first":
        if is_known(second) and not second:
            return first
        return where(first != 0, first, second)
    if reduction in ("sum", "prod"):
        return first + second if reduction == "sum" else first * second
    return maximum(first, second) if reduction == "max" else minimum(first, second)


def neutral(reduction: str, dtype: np.dtype = FLOAT) -> Any:
    assert dtype != BOOL
    most = math.inf if dtype == FLOAT else 1 << 62
    return dtype.type({"sum": 0, "first": 0, "prod": 1, "max": -most, "min": most}[reduction])


def settled(x: Any) -> Any:
    """An array of one element as a scalar, which the host's arithmetic is quicker with and can branch on."""
    return x.flat[0] if isinstance(x, np.ndarray) and x.size == 1 else x
