"""Functions of each element."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anycl.array.complex_parts import as_array, from_parts, inexact, part_view, parts, promoted
from anycl.array.core import (
    Array,
    ComplexArray,
    apply,
    as_node,
    as_operands,
    broadcast_nodes,
    common_device,
    common_dtype,
    on_array,
)
from anycl.array.ufuncs import ufunc
from anycl.errors import DtypeError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, INT64, computed_as

Ufunc = Callable[..., Array]


def _named(name: str, function: Any) -> Any:
    function.__name__ = function.__qualname__ = name
    return ufunc(function)


def _unary(name: str, row: str | None = None) -> Ufunc:
    return _named(name, lambda x, /: apply(row or name, x))


def _binary(name: str, row: str | None = None) -> Ufunc:
    return _named(name, lambda x1, x2, /: apply(row or name, x1, x2))


def _of_a_float(name: str) -> Ufunc:
    return _named(name, lambda x, /: apply(name, x, dtype=inexact(common_dtype((x,)))))


def _of_floats(name: str) -> Ufunc:
    return _named(name, lambda x1, x2, /: apply(name, x1, x2, dtype=inexact(common_dtype((x1, x2)))))


def _rounding(name: str) -> Ufunc:
    return _named(name, lambda x, /: positive(x) if common_dtype((x,)).kind in "biu" else apply(name, x))


def _logical(name: str, row: str) -> Ufunc:
    return _named(name, lambda x1, x2, /: apply(row, x1, x2, dtype=BOOL))


def _comparison(name: str) -> Ufunc:
    def compare(x1: Any, x2: Any, /) -> Array:
        dtype = common_dtype((x1, x2))
        # A number that the array's type cannot hold can still be compared with it.
        if dtype.kind in "iu" and dtype.itemsize < 8:
            limits = np.iinfo(dtype)
            if any(type(operand) is int and not limits.min <= operand <= limits.max for operand in (x1, x2)):
                dtype = INT64
        return apply(name, x1, x2, dtype=dtype)

    return _named(name, compare)


add, subtract, multiply = map(_binary, ("add", "subtract", "multiply"))
remainder, pow = map(_binary, ("remainder", "pow"))
negative, abs, sign = map(_unary, ("negative", "abs", "sign"))
maximum, minimum = map(_binary, ("maximum", "minimum"))
equal, not_equal, less, less_equal = map(_comparison, ("equal", "not_equal", "less", "less_equal"))
bitwise_and, bitwise_or = _binary("bitwise_and", "and"), _binary("bitwise_or", "or")
bitwise_xor, bitwise_invert = _binary("bitwise_xor", "xor"), _unary("bitwise_invert", "not")
bitwise_left_shift = _binary("bitwise_left_shift", "left_shift")
bitwise_right_shift = _binary("bitwise_right_shift", "right_shift")
logical_and, logical_or = _logical("logical_and", "and"), _logical("logical_or", "or")
logical_xor = _logical("logical_xor", "xor")
floor, ceil, trunc, _round = map(_rounding, ("floor", "ceil", "trunc", "round"))
divide, hypot, copysign, atan2 = map(_of_floats, ("divide", "hypot", "copysign", "atan2"))
exp, expm1, log, log1p, log2, log10 = map(_of_a_float, ("exp", "expm1", "log", "log1p", "log2", "log10"))
sqrt, sin, cos, tan, asin, acos, atan = map(
    _of_a_float, ("sqrt", "sin", "cos", "tan", "asin", "acos", "atan")
)
sinh, cosh, tanh, asinh, acosh, atanh = map(_of_a_float, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
isnan, isinf, signbit = map(_of_a_float, ("isnan", "isinf", "signbit"))


@ufunc
def floor_divide(x1: Any, x2: Any, /) -> Array:
    quotient = apply("floor_divide", x1, x2)
    if quotient.dtype.kind in "iu":
        return quotient
    # Beside an infinity the standard follows IEEE division, where NumPy follows Python.
    a, b = promoted(x1, x2)
    return where(isinf(a) | isinf(b), a / b, quotient)


@ufunc
def nextafter(x1: Any, x2: Any, /) -> Array:
    dtype, device = inexact(common_dtype((x1, x2))), common_device((x1, x2))
    if dtype.itemsize > 2:
        return apply("nextafter", x1, x2, dtype=dtype)
    # Kernels compute 16-bit floats in float32, whose next number rounds back to the same one.
    a, b = as_array(x1, dtype, device), as_array(x2, dtype, device)
    bits = a.like(primitives.bitcast(where(a == 0, copysign(a, b), a).node, np.dtype(np.uint16)))
    stepped = where((a == 0) | ((a < b) == (a > 0)), bits + 1, bits - 1)
    return where(
        a == b, b, where(isnan(a) | isnan(b), math.nan, a.like(primitives.bitcast(stepped.node, dtype)))
    )


@ufunc
def logical_not(x: Any, /) -> Array:
    return apply("not", x, dtype=BOOL)


@ufunc
def positive(x: Array, /) -> Array:
    x = as_array(x, common_dtype((x,)), common_device((x,)))
    return ComplexArray(+x.pairs) if isinstance(x, ComplexArray) else x.like(x.node)


@on_array
def real(x: Array, /) -> Array:
    """A view."""
    return part_view(x, 0) if isinstance(x, ComplexArray) else x[...]


@on_array
def imag(x: Array, /) -> Array:
    """A view, or zeros for a real array."""
    return part_view(x, 1) if isinstance(x, ComplexArray) else x.like(primitives.fill(0, x.shape, x.dtype))


@ufunc
def conj(x: Any, /) -> Array:
    if not isinstance(x := positive(x), ComplexArray):
        return x
    real_part, imaginary = parts(x)
    return from_parts(real_part, -imaginary)


@ufunc
def logaddexp(x1: Any, x2: Any, /) -> Array:
    dtype, device = inexact(common_dtype((x1, x2))), common_device((x1, x2))
    if dtype.kind == "c":
        raise DtypeError(f"logaddexp does not take {dtype} arrays")
    a, b = (as_array(operand, computed_as(dtype), device) for operand in (x1, x2))
    # Equal infinities have no difference.
    larger = where(a < b, b, where(a == b, a / 2 + b / 2, a))  # equal operands share the slope, even at 0
    return as_array(larger + where(a == b, math.log(2), log1p(exp(-abs(a - b)))), dtype, device)


@ufunc
def greater(x1: Any, x2: Any, /) -> Array:
    return less(x2, x1)


@ufunc
def greater_equal(x1: Any, x2: Any, /) -> Array:
    return less_equal(x2, x1)


@ufunc
def isfinite(x: Array, /) -> Array:
    return ~(isnan(x) | isinf(x))


@ufunc
def square(x: Any, /) -> Array:
    return multiply(x, x)


@ufunc
def reciprocal(x: Any, /) -> Array:
    return divide(1, x)


@on_array
def round(x: Array, /, decimals: int = 0) -> Array:
    if decimals == 0 or (decimals > 0 and x.dtype.kind in "biu"):
        return _round(x)
    if x.dtype.kind == "c":
        return from_parts(*[round(part, decimals) for part in parts(x)])
    unit = 10 ** builtins.abs(int(decimals))
    if x.dtype.kind not in "iu":
        return _round(x * unit) / unit if decimals > 0 else _round(x / unit) * unit
    if unit > np.iinfo(x.dtype).max:
        return x * 0
    rest = x % unit
    rises = (rest > unit // 2) | ((rest == unit // 2) & (x // unit % 2 == 1))
    return where(rises, x - rest + unit, x - rest)


@on_array
def clip(x: Array, /, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Array:
    result, min, max = positive(x), a_min if min is None else min, a_max if max is None else max
    for function, limit in (("maximum", min), ("minimum", max)):
        if limit is None:
            continue
        limit = as_operands(x, limit)[1]
        if x.dtype.kind in "iu":
            limit = _within(limit, x.dtype)
            if isinstance(limit, float):
                limit = math.ceil(limit) if function == "maximum" else math.floor(limit)
        result = apply(function, result, limit, dtype=x.dtype)
    return result


def _within(limit: Any, dtype: np.dtype) -> Any:
    """A bound moved into the range of an integer `dtype`, so that it does not wrap round."""
    own = np.iinfo(dtype)
    if isinstance(limit, Array) and limit.dtype != dtype and limit.dtype.kind in "iu":
        return clip(limit, own.min, own.max)
    return builtins.max(own.min, builtins.min(limit, own.max)) if isinstance(limit, int | float) else limit


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    device, dtype = common_device((condition, x1, x2)), common_dtype((x1, x2))
    if dtype.kind == "c":
        first, second = parts(as_array(x1, dtype, device)), parts(as_array(x2, dtype, device))
        return from_parts(where(condition, first[0], second[0]), where(condition, first[1], second[1]))
    nodes = [as_node(condition, BOOL, device), as_node(x1, dtype, device), as_node(x2, dtype, device)]
    return Array(primitives.apply("where", *broadcast_nodes(nodes)), device)
