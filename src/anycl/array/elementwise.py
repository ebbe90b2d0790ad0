"""Functions of each element."""

from collections.abc import Callable
from typing import Any

from anycl.array.core import Array, apply, as_node, broadcast_nodes, common_device, common_dtype
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, FLOAT32, is_float

Function = Callable[..., Array]


def _named(name: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = name
    return function


def _plain(name: str, row: str | None = None) -> Function:
    return _named(name, lambda *operands: apply(row or name, *operands))


def _of_floats(name: str) -> Function:
    def function(*operands: Any) -> Array:
        dtype = common_dtype(operands)
        return apply(name, *operands, dtype=dtype if is_float(dtype) else FLOAT32)

    return _named(name, function)


def _rounding(name: str) -> Function:
    return _named(name, lambda x: apply(name, x) if is_float(x.dtype) else positive(x))


def _logical(name: str, row: str) -> Function:
    return _named(name, lambda *operands: apply(row, *operands, dtype=BOOL))


add, subtract, multiply = _plain("add"), _plain("subtract"), _plain("multiply")
floor_divide, remainder, pow = _plain("floor_divide"), _plain("remainder"), _plain("pow")
negative, abs, sign = _plain("negative"), _plain("abs"), _plain("sign")
maximum, minimum = _plain("maximum"), _plain("minimum")
equal, not_equal, less, less_equal = (
    _plain("equal"),
    _plain("not_equal"),
    _plain("less"),
    _plain("less_equal"),
)
bitwise_and, bitwise_or = _plain("bitwise_and", "and"), _plain("bitwise_or", "or")
bitwise_xor, bitwise_invert = _plain("bitwise_xor", "xor"), _plain("bitwise_invert", "not")
bitwise_left_shift = _plain("bitwise_left_shift", "left_shift")
bitwise_right_shift = _plain("bitwise_right_shift", "right_shift")
logical_and, logical_or = _logical("logical_and", "and"), _logical("logical_or", "or")
logical_xor, logical_not = _logical("logical_xor", "xor"), _logical("logical_not", "not")
floor, ceil, trunc, round = map(_rounding, ("floor", "ceil", "trunc", "round"))
divide, sqrt, hypot, copysign, nextafter = map(
    _of_floats, ("divide", "sqrt", "hypot", "copysign", "nextafter")
)
exp, expm1, log, log1p, log2, log10 = map(_of_floats, ("exp", "expm1", "log", "log1p", "log2", "log10"))
sin, cos, tan, asin, acos, atan, atan2 = map(
    _of_floats, ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")
)
sinh, cosh, tanh, asinh, acosh, atanh = map(_of_floats, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
isnan, isinf, signbit = map(_of_floats, ("isnan", "isinf", "signbit"))


def positive(x: Array, /) -> Array:
    return x.like(x.node)


def greater(x1: Any, x2: Any, /) -> Array:
    return less(x2, x1)


def greater_equal(x1: Any, x2: Any, /) -> Array:
    return less_equal(x2, x1)


def isfinite(x: Array, /) -> Array:
    return ~(isnan(x) | isinf(x))


def square(x: Array, /) -> Array:
    return x * x


def reciprocal(x: Array, /) -> Array:
    return 1 / x


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    result = positive(x)
    for function, limit in (("maximum", min), ("minimum", max)):
        if limit is not None:
            result = apply(function, result, limit, dtype=x.dtype)
    return result


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    device, dtype = common_device((condition, x1, x2)), common_dtype((x1, x2))
    nodes = [as_node(condition, BOOL, device), as_node(x1, dtype, device), as_node(x2, dtype, device)]
    return Array(primitives.apply("where", *broadcast_nodes(nodes)), device)
