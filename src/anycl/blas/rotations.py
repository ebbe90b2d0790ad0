"""Givens rotations, plain and modified. They are made on the device too, so a QR loop never waits for it."""

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.blas.arithmetic import Factor, conjugated, is_complex, require_real, times
from anycl.blas.calling import routine
from anycl.errors import InputError

_STEP = 4096.0  # rotmg keeps its weights within a factor of this, squared, from 1


@routine(x="n", y="n", writes="x y", factors="c s")
def rot(x: Array, y: Array, c: Factor, s: Factor) -> tuple[Array, Array]:
    """x, y = c * x + s * y, c * y - conj(s) * x."""
    require_real("c must be real", c)
    return times(c, x) + times(s, y), times(c, y) - times(conjugated(s) if isinstance(s, Array) else s, x)


@routine(a="", b="")
def rotg(a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
    """(r, z, c, s), where the rotation c, s turns (a, b) into (r, 0).

    z is BLAS's encoding of a real rotation in one number. For a complex one it is b.
    """
    length = xp.hypot(abs(a), abs(b))
    if is_complex(a):
        phase = xp.where(a == 0, 1, a / abs(a))
        c, s = abs(a) / length, phase * (xp.conj(b) / length)
        return xp.where(b == 0, a, phase * length), b, xp.where(b == 0, 1, c), xp.where(b == 0, 0, s)
    a_leads = abs(a) > abs(b)
    r = xp.where(b == 0, a, xp.copysign(length, xp.where(a_leads, a, b)))
    c, s = xp.where(b == 0, 1, a / r), xp.where(b == 0, 0, xp.where(a == 0, 1, b / r))
    return r, xp.where(a_leads | (b == 0), s, xp.where(c == 0, 1, 1 / c)), c, s


@routine(x="n", y="n", param="p", writes="x y")
def rotm(x: Array, y: Array, param: Array) -> tuple[Array, Array]:
    """Apply the modified rotation `param`, which is [flag, h11, h21, h12, h22] as `rotmg` gives it."""
    require_real("only real vectors have a modified rotation", x)
    if param.shape != (5,):
        raise InputError(f"param must have shape (5,), got {param.shape}")
    flag, h11, h21, h12, h22 = param
    h11, h22 = xp.where(flag == 0, 1, h11), xp.where(flag == 0, 1, h22)
    h12, h21 = xp.where(flag > 0, 1, h12), xp.where(flag > 0, -1, h21)
    return xp.where(flag == -2, x, h11 * x + h12 * y), xp.where(flag == -2, y, h21 * x + h22 * y)


def _rescaling(weight: Array) -> Array:
    """The power of `_STEP` that, squared, divides `weight` into range. BLAS finds it with a loop."""
    limits, size = np.finfo(weight.dtype), abs(weight)
    scale = xp.ones_like(weight)
    # A binary search, in multiplications by powers of two, which are exact.
    for shift in reversed(range((limits.maxexp // 24).bit_length())):
        root = _STEP ** (1 << shift)
        factor = xp.where(size >= root * root, root, xp.where(size <= root**-2, 1 / root, xp.ones_like(size)))
        inverse = xp.where(factor > 1, 1 / root, xp.where(factor < 1, root, factor))
        scale, size = scale * factor, size * inverse * inverse
    return xp.where(weight == 0, 1, scale)


@routine(d1="", d2="", x1="", y1="")
def rotmg(d1: Array, d2: Array, x1: Array, y1: Array) -> tuple[Array, Array, Array, Array]:
    """The new (d1, d2, x1), and the `param` of the modified rotation that zeroes y1 under those weights."""
    require_real("only real numbers have a modified rotation", d1)
    p1, p2 = d1 * x1, d2 * y1
    x_leads = abs(p1 * x1) > abs(p2 * y1)
    h11, h21 = xp.where(x_leads, 1, p1 / p2), xp.where(x_leads, -y1 / x1, -1)
    h12, h22 = xp.where(x_leads, p2 / p1, 1), xp.where(x_leads, 1, x1 / y1)
    determinant = h11 * h22 - h12 * h21
    first, second = xp.where(x_leads, d1, d2) / determinant, xp.where(x_leads, d2, d1) / determinant
    top, bottom = _rescaling(first), _rescaling(second)
    flag = xp.where((top != 1) | (bottom != 1), -1, xp.astype(~x_leads, d1.dtype))
    impossible = (d1 < 0) | xp.where(x_leads, determinant <= 0, p2 * y1 < 0)

    def result(value: Array, *, unchanged: Array | int = 0, failed: int = 0) -> Array:
        return xp.where(p2 == 0, unchanged, xp.where(impossible, failed, value))

    # The entries that the flag implies are left at zero.
    param = [
        result(flag, unchanged=-2, failed=-1),
        result(xp.where(flag == 0, 0, h11 * top)),
        result(xp.where(flag == 1, 0, h21 * bottom)),
        result(xp.where(flag == 1, 0, h12 * top)),
        result(xp.where(flag == 0, 0, h22 * bottom)),
    ]
    return (
        result(first / top / top, unchanged=d1),
        result(second / bottom / bottom, unchanged=d2),
        result(xp.where(x_leads, x1, y1) * determinant * top, unchanged=x1),
        xp.stack(param),
    )
