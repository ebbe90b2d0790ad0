"""Special functions."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

import anycl.array as xp
from anycl.array import Array, nn
from anycl.aten.registry import operator, pointwise, promoted

_SHIFT = 8  # from here on the asymptotic series reach float64's digits
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_ROOT_PI = math.sqrt(math.pi)

pointwise("erf", to="float")(nn.erf)


@cache
def _chebyshev(function: Callable[[torch.Tensor], torch.Tensor], scale: float, degree: int) -> list[float]:
    def mapped(t: Any) -> Any:
        return function(torch.from_numpy(scale * (1 - t) / (1 + t))).numpy()

    return np.polynomial.chebyshev.chebinterpolate(mapped, degree).tolist()


def _fitted(function: Callable[[torch.Tensor], torch.Tensor], x: Array, scale: float) -> Array:
    """A function that is smooth and near 1 from 0 to infinity, as a series through some of its values."""
    first, *others = _chebyshev(function, scale, 48 if x.dtype == xp.float64 else 20)
    t = 2 * scale / (scale + x) - 1
    total: Any = 0.0
    previous: Any = 0.0
    for coefficient in reversed(others):
        total, previous = 2 * t * total - previous + coefficient, total
    return t * total - previous + first


def _level_erfcx(x: torch.Tensor) -> torch.Tensor:
    return torch.special.erfcx(x) * (1 + x)


def _level_i0e(x: torch.Tensor) -> torch.Tensor:
    return torch.special.i0e(x) * (1 + x).sqrt()


def _level_i1e(x: torch.Tensor) -> torch.Tensor:
    return torch.special.i1e(x) * (1 + x) ** 1.5 / x


@pointwise("special_erfcx", to="float")
def scaled_erfc(x: Array) -> Array:
    value = _fitted(_level_erfcx, abs(x), 3) / (1 + abs(x))
    return xp.where(x < 0, 2 * xp.exp(x * x) - value, value)


@pointwise("erfc", to="float")
def erfc(x: Array) -> Array:
    return xp.where(x < 0.5, 1 - nn.erf(x), scaled_erfc(abs(x)) * xp.exp(-x * x))


def _inverse_erfc(tail: Array) -> Array:
    """For tails up to 1. Newton's steps on the logarithm, which is concave, close in from above."""
    logarithm = xp.log(tail)
    x = xp.sqrt(-logarithm)
    for _ in range(6 if x.dtype == xp.float64 else 4):
        scaled = _fitted(_level_erfcx, abs(x), 3) / (1 + x)
        x = x + (xp.log(scaled) - x * x - logarithm) * scaled * (_ROOT_PI / 2)
    return xp.where(tail == 0, math.inf, x)


@pointwise("erfinv", to="float")
def inverse_erf(y: Array) -> Array:
    x = y * (_ROOT_PI / 2)
    for _ in range(4):
        x = x - (nn.erf(x) - y) * xp.exp(x * x) * (_ROOT_PI / 2)
    return xp.where(abs(y) < 0.5, x, xp.copysign(_inverse_erfc(1 - abs(y)), y))


@pointwise("special_ndtri", to="float")
def normal_quantile(p: Array) -> Array:
    return xp.copysign(_inverse_erfc(2 * xp.minimum(p, 1 - p)), p - 0.5) * math.sqrt(2) + 0 * xp.sqrt(
        p * (1 - p)
    )


@pointwise("special_i0e", to="float")
def scaled_i0(x: Array) -> Array:
    return _fitted(_level_i0e, abs(x), 6) / xp.sqrt(1 + abs(x))


@pointwise("special_i1e", to="float")
def scaled_i1(x: Array) -> Array:
    return _fitted(_level_i1e, abs(x), 6) * xp.copysign(1 / (1 + 1 / abs(x)), x) / xp.sqrt(1 + abs(x))


pointwise("i0", "special_modified_bessel_i0", to="float")(lambda x: scaled_i0(x) * xp.exp(abs(x)))
pointwise("special_i1", "special_modified_bessel_i1", to="float")(lambda x: scaled_i1(x) * xp.exp(abs(x)))


def _turn(x: Array) -> Array:
    """The angle pi x, less whole half turns, which would cost digits."""
    return math.pi * (x - xp.round(x))


@pointwise("lgamma", to="float")
def log_gamma(x: Array) -> Array:
    z = xp.where(x < 0, 1 - x, x)
    is_small = z < _SHIFT
    steps = xp.where(is_small, math.prod((z + step for step in range(1, _SHIFT)), start=z), 1)
    far = xp.where(is_small, z + _SHIFT, z)
    series = sum(b / (2 * k * (2 * k - 1)) * far ** (1 - 2 * k) for k, b in enumerate(_BERNOULLI, 1))
    value = (far - 0.5) * (xp.log(far) - 1) - xp.log(steps) + (math.log(2 * math.pi) - 1) / 2 + series
    value = xp.where(x < 0, math.log(math.pi) - xp.log(abs(xp.sin(_turn(x)))) - value, value)
    return xp.where(xp.isinf(x), math.inf, xp.where((x == 1) | (x == 2), 0, value))


@pointwise("digamma", to="float")
def digamma(x: Array) -> Array:
    z = xp.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    series = sum(b / (2 * k) * far ** (-2 * k) for k, b in enumerate(_BERNOULLI, 1))
    value = xp.log(far) - 0.5 / far - series - sum(1 / (z + step) for step in range(_SHIFT))
    return xp.where(x < 0, xp.where(x == xp.round(x), math.nan, value - math.pi / xp.tan(_turn(x))), value)


def _hurwitz(power: Array, start: Array) -> Array:
    """The sum of (start + k) ** -power, for a positive start, by the Euler-Maclaurin formula."""
    far = start + _SHIFT
    total = sum((start + step) ** -power for step in range(_SHIFT)) + far ** (1 - power) / (power - 1)
    term = far**-power
    total, term = total + term / 2, term * power / far / 2
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        total = total + bernoulli * term
        term = term * (power + 2 * k - 1) * (power + 2 * k) / (far * far * (2 * k + 1) * (2 * k + 2))
    return total


@operator("polygamma")
def polygamma(order: Any, x: Any) -> Array:
    order, x = (x, order) if isinstance(order, Array) else (order, x)  # the in-place form has them exchanged
    (x,) = promoted(x, to="float")
    if order == 0:
        return digamma(x)
    power = xp.full((), order + 1, x.dtype)
    value = _hurwitz(power, xp.where(x < 0, x - xp.floor(x), x))
    # The terms left of 0 are a whole series, less the part of it that lies beyond x.
    left = _hurwitz(power, 1 - (x - xp.floor(x))) - _hurwitz(power, 1 - xp.minimum(x, 0))
    sign = (-1) ** (order + 1)
    return xp.where(x < 0, value + sign * left, value) * (sign * float(math.factorial(order)))
