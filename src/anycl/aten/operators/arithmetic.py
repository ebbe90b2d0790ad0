"""Arithmetic, comparisons and logic on each element."""

import math
from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.array.complex_parts import from_parts
from anycl.array.core import ComplexArray, apply
from anycl.aten.registry import cast, operator, pointwise, promoted

for _name in "exp expm1 exp2 log log1p log2 log10 sqrt sin cos tan asin acos atan reciprocal angle".split():  # noqa: SIM905
    pointwise(_name, to="float")(getattr(xp, _name))
for _name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"):
    pointwise(_name, to="float")(getattr(xp, _name))
for _name in ("atan2", "hypot", "copysign", "logaddexp", "logaddexp2"):
    pointwise(_name, operands=2, to="float")(getattr(xp, _name))
for _name in ("abs", "floor", "ceil", "trunc", "isnan", "isinf", "signbit", "isposinf", "isneginf"):
    pointwise(_name)(getattr(xp, _name))
for _name in ("maximum", "minimum", "fmax", "fmin", "remainder", "fmod"):
    pointwise(_name, operands=2)(getattr(xp, _name))
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"):
    pointwise(_name, operands=2, to="same")(getattr(xp, _name))
for _name, _function in {
    "eq": xp.equal,
    "ne": xp.not_equal,
    "lt": xp.less,
    "le": xp.less_equal,
    "gt": xp.greater,
    "ge": xp.greater_equal,
    "nextafter": xp.nextafter,
    "__lshift__": xp.bitwise_left_shift,
    "__rshift__": xp.bitwise_right_shift,
}.items():
    pointwise(_name, operands=2, to="same")(_function)

pointwise("neg")(xp.negative)
pointwise("mul", operands=2)(xp.multiply)
operator("bitwise_not")(xp.bitwise_invert)
operator("logical_not")(lambda x: ~cast(x, xp.bool))
operator("logical_and")(lambda x, y: cast(x, xp.bool) & cast(y, xp.bool))
operator("logical_or")(lambda x, y: cast(x, xp.bool) | cast(y, xp.bool))
operator("logical_xor")(lambda x, y: cast(x, xp.bool) ^ cast(y, xp.bool))
operator("complex")(from_parts)
operator("polar")(lambda size, angle: from_parts(size * xp.cos(angle), size * xp.sin(angle)))
operator("_conj", "_conj_physical", "conj_physical")(xp.conj)


def scaled(x: Array, factor: Any) -> Array:
    return x if type(factor) is int and factor == 1 else x * cast(factor, x.dtype)


@pointwise("add", operands=2)
def add(x: Array, y: Array, alpha: Any = 1) -> Array:
    return x + scaled(y, alpha)


@pointwise("sub", operands=2)
def subtract(x: Array, y: Array, alpha: Any = 1) -> Array:
    return x - scaled(y, alpha)


@operator("rsub")
def subtract_from(x: Any, y: Any, alpha: Any = 1) -> Array:
    return subtract(y, x, alpha)


@operator("div", "true_divide")
def divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Array:
    x, y = promoted(x, y, to="number" if rounding_mode else "float")
    if rounding_mode == "trunc":
        return apply("truncate_divide", x, y) if x.dtype.kind in "iu" else xp.trunc(x / y)
    return apply("floor_divide", x, y) if rounding_mode else x / y


operator("floor_divide")(lambda x, y: divide(x, y, rounding_mode="floor"))


@operator("pow")
def power(x: Any, exponent: Any) -> Array:
    if type(exponent) is float and abs(exponent) == 0.5:
        root = xp.sqrt(*promoted(x, to="float"))
        return root if exponent > 0 else 1 / root
    return xp.pow(*promoted(x, exponent))


@pointwise("rsqrt", to="float")
def inverse_root(x: Array) -> Array:
    return 1 / xp.sqrt(x)


@pointwise("sign", "sgn")
def sign(x: Array) -> Array:
    return xp.sign(x) if isinstance(x, ComplexArray) else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@pointwise("round")
def round_(x: Array, *, decimals: int = 0) -> Array:
    return xp.round(x, decimals)


@pointwise("addcmul", operands=3)
def add_product(x: Array, y: Array, z: Array, *, value: Any = 1) -> Array:
    return x + scaled(y, value) * z


@pointwise("addcdiv", operands=3, to="float")
def add_quotient(x: Array, y: Array, z: Array, *, value: Any = 1) -> Array:
    return x + scaled(y, value) / z


@pointwise("lerp", operands=3)
def interpolate(start: Array, end: Array, weight: Array) -> Array:
    return xp.where(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


@operator("clamp")
def clamp(x: Array, low: Any = None, high: Any = None) -> Array:
    x, low, high = promoted(x, low, high)
    x = x if low is None else xp.maximum(x, low)
    return x if high is None else xp.minimum(x, high)


operator("clamp_min")(clamp)
operator("clamp_max")(lambda x, high: clamp(x, None, high))


@operator("where.self")
def where(condition: Array, x: Any, y: Any) -> Array:
    return xp.where(condition, *promoted(x, y, to="same"))


@operator("masked_fill")
def masked_fill(x: Array, mask: Array, value: Any) -> Array:
    return xp.where(mask, cast(value, x.dtype), x)


@pointwise("frexp", to="float")
def fraction_and_exponent(x: Array) -> tuple[Array, Array]:
    def shifted(exponent: Array) -> Array:
        half = xp.floor(exponent / 2)  # the whole power of two may be out of range
        return x * xp.exp2(-half) * xp.exp2(half - exponent)

    is_plain = xp.isfinite(x) & (x != 0)
    guess = xp.where(is_plain, xp.floor(xp.log2(abs(x))) + 1, 0)
    size = abs(shifted(guess))
    exponent = xp.where(is_plain, guess + (size >= 1) - (size < 0.5), 0)
    return shifted(exponent), exponent


@pointwise("gcd", operands=2)
def greatest_common_divisor(x: Array, y: Array) -> Array:
    x, y = xp.broadcast_arrays(abs(x), abs(y))
    # Euclid's steps are most for neighbouring Fibonacci numbers.
    for _ in range(math.ceil(8 * x.dtype.itemsize / math.log2((1 + math.sqrt(5)) / 2))):
        x, y = xp.where(y == 0, x, y), x % xp.where(y == 0, 1, y)
    return x
