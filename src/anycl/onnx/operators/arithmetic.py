"""Arithmetic, comparisons and logic on each element."""

from collections.abc import Callable
from functools import reduce

import numpy as np

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array, apply
from anycl.compiler.static import is_constant
from anycl.errors import InputError
from anycl.graph.dtypes import FLOAT32, FLOAT64, is_float
from anycl.onnx.registry import operator
from anycl.onnx.values import known_scalar, widened

_UNARY = {
    "Abs": xp.abs, "Acos": xp.acos, "Acosh": xp.acosh, "Asin": xp.asin, "Asinh": xp.asinh, "Atan": xp.atan,
    "Atanh": xp.atanh, "BitwiseNot": xp.bitwise_invert, "Ceil": xp.ceil, "Cos": xp.cos, "Cosh": xp.cosh,
    "Exp": xp.exp, "Expm1": xp.expm1, "Floor": xp.floor, "Log": xp.log, "Log1p": xp.log1p, "Neg": xp.negative,
    "Not": xp.logical_not, "Reciprocal": xp.reciprocal, "Round": xp.round, "Sign": xp.sign, "Sin": xp.sin,
    "Sinh": xp.sinh, "Sqrt": xp.sqrt, "Tan": xp.tan, "Tanh": xp.tanh,
}  # fmt: skip
_BINARY = {
    "Add": xp.add, "And": xp.logical_and, "BitwiseAnd": xp.bitwise_and, "BitwiseOr": xp.bitwise_or,
    "BitwiseXor": xp.bitwise_xor, "Greater": xp.greater, "GreaterOrEqual": xp.greater_equal, "Less": xp.less,
    "LessOrEqual": xp.less_equal, "Mul": xp.multiply, "Or": xp.logical_or, "Sub": xp.subtract,
    "Xor": xp.logical_xor,
}  # fmt: skip
_VARIADIC = {"Max": xp.maximum, "Min": xp.minimum, "Sum": xp.add}


def _register(name: str, function: Callable[..., Array]) -> None:
    if name in _UNARY:
        operator(name)(lambda x: function(x))
    elif name in _BINARY:
        operator(name)(lambda a, b: function(a, b))
    else:
        operator(name)(lambda first, *others: reduce(function, others, first))


for _name, _function in (_UNARY | _BINARY | _VARIADIC).items():
    _register(_name, _function)


def as_float(x: Array) -> Array:
    """Integers in the widest float type that the device has."""
    return (
        widened(x) if is_float(x.dtype) else xp.astype(x, FLOAT64 if x.device.capabilities.fp64 else FLOAT32)
    )


@operator("Div")
def divide(a: Array, b: Array) -> Array:
    return a / b if is_float(a.dtype) else apply("truncate_divide", a, b)


@operator("Mod", since=10)
def modulus(a: Array, b: Array, *, fmod: int = 0) -> Array:
    return apply("fmod" if fmod else "remainder", a, b)


@operator("Pow")
def power(base: Array, exponent: Array) -> Array:
    if exponent.ndim <= base.ndim and is_constant(exponent.node) and exponent.size == 1:
        number = known_scalar(exponent)
        if number in (1, 2, 3):
            return base ** int(number)
        if number == 0.5 and is_float(base.dtype):
            return xp.sqrt(base)
    if is_float(base.dtype) or is_float(exponent.dtype):
        dtype = as_float(base).dtype
    else:
        dtype = base.dtype if base.dtype.itemsize >= exponent.dtype.itemsize else np.dtype(np.int64)
    return xp.astype(apply("pow", base, exponent, dtype=dtype), base.dtype)


@operator("Mean")
def mean(first: Array, *others: Array) -> Array:
    return xp.astype(reduce(xp.add, others, widened(first)) / (1 + len(others)), first.dtype)


@operator("Erf", since=9)
def erf(x: Array) -> Array:
    return nn.erf(x) if is_float(x.dtype) else xp.astype(nn.erf(xp.astype(x, FLOAT32)), x.dtype)


@operator("Equal")
def equal(a: Array | np.ndarray, b: Array | np.ndarray) -> Array | np.ndarray:
    return a == b


@operator("Where", since=9, moves=True)
def where(condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)


@operator("BitShift", since=11)
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    if direction not in ("LEFT", "RIGHT"):
        raise InputError(f"direction must be LEFT or RIGHT, got {direction!r}")
    return x << amount if direction == "LEFT" else x >> amount


@operator("Clip", since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    return xp.clip(x, *[None if limit is None else xp.reshape(limit, ()) for limit in (low, high)])


@operator("Clip")
def clip_to_attributes(
    x: Array, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Array:
    return xp.clip(x, min, max)
