"""Sheets work to 15 decimal digits, and hide what binary arithmetic leaves beyond them."""

from collections.abc import Callable

import numpy as np

from anycl.sheet.compute import operations as op
from anycl.sheet.compute.operations import Logical, Number

_NOISE = 2.0**-48
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(309)])


def power_of_ten(exponent: Number) -> Number:
    """Of a whole exponent from 0. A device's `pow` need not be exact."""
    return op.take(_POWERS_OF_TEN, op.integer(op.clip(exponent, 0.0, 308.0)))


def _is_noise(difference: Number, beside: Number) -> Logical:
    # A whole difference is real: 1E+15 + 1 is exact.
    return (abs(difference) < abs(beside) * _NOISE) & (abs(difference) < 1)


def nearly_equal(first: Number, second: Number) -> Logical:
    difference = first - second
    return (difference == 0) | _is_noise(difference, first)


def add(first: Number, second: Number) -> Number:
    """A sum in which 0.3 - 0.1 - 0.2 is 0."""
    total = first + second
    return op.where(_is_noise(total, first), 0.0, total)


def floor(x: Number) -> Number:
    """Takes 0.3 / 0.1, which is just below 3, to 3."""
    below = op.floor(x)
    gap = below + 1 - x
    return op.where((gap < abs(x) * 2.0**-50) & (gap < 0.25), below + 1, below)


def trunc(x: Number) -> Number:
    whole = floor(abs(x))
    return op.where(x < 0, -whole, whole)


def nearest(magnitude: Number) -> Number:
    """Halves go up, and so does 1.005 * 100."""
    return floor(magnitude + 0.5)


def ceiling(x: Number) -> Number:
    return -floor(-x)


def as_shown(whole: Callable[[Number], Number]) -> Callable[[Number], Number]:
    """A way of rounding that sees 15 digits, so that 33.3 - 31.3 is 2 to it."""
    return lambda x: whole(op.where(abs(x) < 1e14, significant(x), x))


def significant(x: Number) -> Number:
    """`x` to 15 digits, where powers of ten are exact enough for that."""
    magnitude = abs(x)
    scale = power_of_ten(14 - op.floor(op.log10(op.maximum(magnitude, 1e-8))))
    rounded = op.floor(magnitude * scale + 0.5) / scale
    return op.where((magnitude < 1e-8) | (magnitude >= 1e15), x, op.where(x < 0, -rounded, rounded))
