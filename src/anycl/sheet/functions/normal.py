"""The normal distribution, and those that follow from it."""

from __future__ import annotations

import math

from anycl.sheet.compute import operations as op
from anycl.sheet.compute.operations import Logical, Number
from anycl.sheet.functions.registry import function

_TAIL = 4.5  # beyond this 1 + erf has lost more digits than the continued fraction
_TAIL_TERMS = 16


@function("PHI")
def density(z: Number) -> Number:
    return op.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


@function("NORMSDIST")
def cumulative(z: Number) -> Number:
    # Laplace's continued fraction z + 1 / (z + 2 / (z + ...)), as one quotient.
    far = op.clip(-z, _TAIL, 40.0)
    numerator, denominator = far, op.typed(1.0)
    for term in range(_TAIL_TERMS, 0, -1):
        numerator, denominator = far * numerator + term * denominator, numerator
    return op.where(
        z < -_TAIL, density(far) * denominator / numerator, 0.5 + 0.5 * op.erf(z * math.sqrt(0.5))
    )


@function("NORMSINV", "NORM.S.INV")
def inverse(probability: Number) -> Number:
    lower = op.minimum(probability, 1 - probability)
    # Abramowitz and Stegun 26.2.23 is good to 5e-4, and each of Halley's steps triples the digits.
    t = op.sqrt(-2 * op.log(lower))
    z = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    for _ in range(2):
        step = (cumulative(z) - lower) / density(z)
        z = z - step / (1 + 0.5 * z * step)
    return op.where(probability == 0.5, 0.0, op.where(probability < 0.5, z, -z))


@function("NORM.S.DIST")
def standard(z: Number, is_cumulative: Logical) -> Number:
    return op.where(is_cumulative, cumulative(z), density(z))


@function("NORMDIST", "NORM.DIST")
def normal(x: Number, mean: Number, deviation: Number, is_cumulative: Logical) -> Number:
    z = standardize(x, mean, deviation)
    return op.require(deviation > 0, op.where(is_cumulative, cumulative(z), density(z) / deviation))


@function("NORMINV", "NORM.INV")
def normal_inverse(probability: Number, mean: Number, deviation: Number) -> Number:
    return op.require(deviation > 0, mean + deviation * inverse(probability))


@function("STANDARDIZE")
def standardize(x: Number, mean: Number, deviation: Number) -> Number:
    return op.require(deviation > 0, (x - mean) / deviation)


@function("GAUSS")
def gauss(z: Number) -> Number:
    return 0.5 * op.erf(z * math.sqrt(0.5))


@function("ERF", toolpak=True)
def error_function(lower: Number, upper: Number | None = None) -> Number:
    return op.erf(lower) if upper is None else op.erf(upper) - op.erf(lower)


@function("ERF.PRECISE", toolpak=True)
def error_function_from_zero(x: Number) -> Number:
    return op.erf(x)


@function("ERFC", "ERFC.PRECISE", toolpak=True)
def complementary_error_function(x: Number) -> Number:
    return 2 * cumulative(-x * math.sqrt(2))


@function("LOGNORM.DIST")
def log_normal(x: Number, mean: Number, deviation: Number, is_cumulative: Logical) -> Number:
    return op.require(
        x > 0, normal(op.log(x), mean, deviation, is_cumulative) / op.where(is_cumulative, 1.0, x)
    )


@function("LOGNORMDIST")
def cumulative_log_normal(x: Number, mean: Number, deviation: Number) -> Number:
    return log_normal(x, mean, deviation, op.YES)


@function("LOGNORM.INV", "LOGINV")
def log_normal_inverse(probability: Number, mean: Number, deviation: Number) -> Number:
    return op.exp(normal_inverse(probability, mean, deviation))


@function("CONFIDENCE", "CONFIDENCE.NORM")
def confidence(alpha: Number, deviation: Number, size: Number) -> Number:
    width = -inverse(alpha / 2) * deviation / op.sqrt(op.floor(size))
    return op.require((alpha < 1) & (deviation > 0), width)
