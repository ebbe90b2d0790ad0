"""Functions of each element, and comparisons of whole arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import elementwise
from anycl.array.complex_parts import each_part, inexact, promoted
from anycl.array.core import Array, apply, as_arrays, as_operands, evaluate, on_array
from anycl.array.ufuncs import ufunc
from anycl.errors import DtypeError, InputError
from anycl.graph import primitives

absolute, power, mod, true_divide = (
    elementwise.abs,
    elementwise.pow,
    elementwise.remainder,
    elementwise.divide,
)
arcsin, arccos, arctan, arctan2 = elementwise.asin, elementwise.acos, elementwise.atan, elementwise.atan2
arcsinh, arccosh, arctanh = elementwise.asinh, elementwise.acosh, elementwise.atanh
left_shift, right_shift = elementwise.bitwise_left_shift, elementwise.bitwise_right_shift
invert = bitwise_not = elementwise.bitwise_invert
conjugate, around, fix = elementwise.conj, elementwise.round, elementwise.trunc


def as_inexact(x: Any) -> Array:
    (x,) = as_arrays(x)
    return xp.astype(x, inexact(x.dtype), copy=False)


def from_origin(x: Array, origin: Any, dtype: Any = float) -> Array:
    """Floats with the differences of `x`. Large integers, such as times, must be moved before they round."""
    if x.dtype.kind not in "biu":
        return x
    return (x.astype(int) - as_arrays(x, origin)[1].astype(int)).astype(dtype)


@ufunc
def fabs(x: Any, /) -> Array:
    return abs(as_inexact(x))


@ufunc
def rint(x: Any, /) -> Array:
    return around(as_inexact(x))


@ufunc
def exp2(x: Any, /) -> Array:
    return 2 ** as_inexact(x)


@ufunc
def cbrt(x: Any, /) -> Array:
    x = as_inexact(x)
    root = xp.copysign(abs(x) ** (1 / 3), x)
    # A third is rounded, which one of Newton's steps makes up for.
    return xp.where(xp.isfinite(x) & (x != 0), root + (x / (root * root) - root) / 3, x)


@ufunc
def deg2rad(x: Any, /) -> Array:
    return xp.multiply(x, math.pi / 180)


@ufunc
def rad2deg(x: Any, /) -> Array:
    return xp.multiply(x, 180 / math.pi)


radians, degrees = deg2rad, rad2deg


@ufunc
def fmod(x1: Any, x2: Any, /) -> Array:
    return apply("fmod", x1, x2)


@ufunc
def fmax(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    return xp.where((a >= b) | (b != b), a, b)


@ufunc
def fmin(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    return xp.where((a <= b) | (b != b), a, b)


@ufunc
def heaviside(x1: Any, x2: Any, /) -> Array:
    x, at_zero = map(as_inexact, promoted(x1, x2))
    return xp.where(x == 0, at_zero, xp.maximum(xp.sign(x), 0))


@ufunc
def logaddexp2(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    return xp.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


@ufunc
def float_power(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    return xp.astype(a, xp.result_type(a, float)) ** b


@ufunc
def spacing(x: Any, /) -> Array:
    x = as_inexact(x)
    return xp.nextafter(x, xp.where(x < 0, -math.inf, xp.full_like(x, math.inf))) - x


def _two_to_the(exponents: Array, dtype: np.dtype) -> Array:
    """Exact, which a power need not be."""
    limits = np.finfo(dtype)
    bits = xp.astype(exponents + (limits.maxexp - 1), f"i{dtype.itemsize}") << limits.nmant
    return exponents.like(primitives.bitcast(bits.node, dtype))


@ufunc
def ldexp(x1: Any, x2: Any, /) -> Array:
    x, exponents = as_arrays(x1, x2)
    if exponents.dtype.kind not in "biu":
        raise DtypeError(f"ldexp takes integer exponents, got {exponents.dtype}")
    x, exponents = as_inexact(x), xp.astype(exponents, int)
    # Three factors lead from any float to any other. With the smallest step first, only the last one rounds.
    reach = np.finfo(x.dtype).maxexp - 2
    last = xp.clip(exponents, -reach, reach)
    middle = xp.clip(exponents - last, -reach, reach)
    for step in (xp.clip(exponents - last - middle, -reach, reach), middle, last):
        x = x * _two_to_the(step, x.dtype)
    return x


def frexp(x: Any, /) -> tuple[Array, Array]:
    x = as_inexact(x)
    limits = np.finfo(x.dtype)
    lift = xp.where(abs(x) < float(limits.smallest_normal), limits.nmant, 0)
    bits = x.like(primitives.bitcast(abs(ldexp(x, lift)).node, np.dtype(f"i{x.itemsize}")))
    exponents = xp.where(xp.isfinite(x) & (x != 0), (bits >> limits.nmant) + 2 - limits.maxexp - lift, 0)
    return ldexp(x, -exponents), exponents.astype(np.int32)


@ufunc
def gcd(x1: Any, x2: Any, /) -> Array:
    """Waits for the device after every few of Euclid's steps."""
    a, b = xp.broadcast_arrays(*promoted(x1, x2))
    if a.dtype.kind not in "iu":
        raise DtypeError(f"a common divisor or multiple needs integers, got {a.dtype}")
    while xp.any(b):
        for _ in range(4):
            a, b = xp.where(b == 0, a, b), a % xp.where(b == 0, 1, b)
        evaluate(a, b)
    return abs(a)


@ufunc
def lcm(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    return abs(a // xp.maximum(gcd(a, b), 1) * b)


def divmod(x1: Any, x2: Any, /) -> tuple[Array, Array]:
    return xp.floor_divide(x1, x2), xp.remainder(x1, x2)


def modf(x: Any, /) -> tuple[Array, Array]:
    x = as_inexact(x)
    return xp.copysign(xp.where(xp.isinf(x), 0, x - xp.trunc(x)), x), xp.trunc(x)


def sinc(x: Any, /) -> Array:
    angles = as_inexact(x) * math.pi
    return xp.where(angles == 0, 1, xp.sin(angles) / angles)


@on_array
def angle(z: Array, /, deg: bool = False) -> Array:
    angles = xp.atan2(z.imag, z.real)
    return rad2deg(angles) if deg else angles


def isposinf(x: Any, /) -> Array:
    return xp.equal(x, math.inf)


def isneginf(x: Any, /) -> Array:
    return xp.equal(x, -math.inf)


def isreal(x: Any, /) -> Array:
    return xp.imag(x) == 0


def iscomplex(x: Any, /) -> Array:
    return xp.imag(x) != 0


@on_array
def nan_to_num(
    x: Array, /, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    def replaced(part: Array) -> Array:
        largest = xp.finfo(part).max
        part = xp.where(isposinf(part), largest if posinf is None else posinf, part)
        return xp.where(
            xp.isnan(part), nan, xp.where(isneginf(part), -largest if neginf is None else neginf, part)
        )

    result = +x if x.dtype.kind in "biu" else each_part(replaced, x) if x.dtype.kind == "c" else replaced(x)
    return result if copy else xp.positive(result, out=x)


def where(condition: Any, x1: Any = None, x2: Any = None, /) -> Any:
    """With the condition alone, its `nonzero`."""
    if (x1 is None) != (x2 is None):
        raise InputError("where takes a condition, and either two choices or none")
    return xp.nonzero(condition) if x1 is None else elementwise.where(*as_operands(condition, x1, x2))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InputError(f"{len(condlist)} conditions do not match {len(choicelist)} choices")
    result, *choices = as_operands(default, *choicelist, *condlist)[: len(choicelist) + 1]
    if not isinstance(result, Array) and any(isinstance(choice, Array) for choice in choices):
        result, *choices = promoted(result, *choices)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = where(condition, choice, result)
    return result


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *arguments: Any, **options: Any) -> Array:
    (x,) = as_arrays(x)
    conditions = xp.asarray(condlist, bool, device=x.device)
    masks = list(conditions) if conditions.ndim > x.ndim else [conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~xp.any(xp.stack(masks), 0))
    if len(funclist) != len(masks):
        raise InputError(f"{len(masks)} conditions do not match {len(funclist)} functions")
    result = xp.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *arguments, **options) if callable(piece) else piece
    return result


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = map(as_inexact, promoted(a, b))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & xp.isfinite(b)) | (a == b)
    return close | (xp.isnan(a) & xp.isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(xp.all(isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = promoted(a1, a2)
    return a.shape == b.shape and bool(xp.all((a == b) | ((a != a) & (b != b) & np.bool_(equal_nan))))
