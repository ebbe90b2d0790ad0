"""Probability distributions other than the normal one, and special functions. SciPy computes most."""

from __future__ import annotations

from anycl.sheet import limits
from anycl.sheet.cells import DIVIDE, Unsupported
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.operations import Logical, Number, from_scipy
from anycl.sheet.compute.scalars import FLOAT
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.registry import function

_MOST_FREEDOM = 1e10
_gamma, _log_gamma = from_scipy("special.gamma"), from_scipy("special.gammaln")


def _of(distribution: str, method: str, *operands: Number) -> Number:
    return from_scipy(f"stats.{distribution}.{method}")(*operands)


def _either(distribution: str, density: str, is_cumulative: Logical, *operands: Number) -> Number:
    if op.is_known(is_cumulative):
        return _of(distribution, "cdf" if is_cumulative else density, *operands)
    return op.where(is_cumulative, _of(distribution, "cdf", *operands), _of(distribution, density, *operands))


def _freedom(degrees: Number) -> Number:
    return op.require((degrees >= 1) & (degrees <= _MOST_FREEDOM), op.floor(degrees))


@function("GAMMA")
def gamma(x: Number) -> Number:
    return _gamma(x)


@function("GAMMALN", "GAMMALN.PRECISE")
def log_gamma(x: Number) -> Number:
    return op.require(x > 0, _log_gamma(x))


@function("GAMMA.DIST", "GAMMADIST")
def gamma_distribution(x: Number, shape: Number, scale: Number, is_cumulative: Logical) -> Number:
    allowed = (x > 0) | ((x == 0) & (is_cumulative | (shape > 1)))
    return op.require(allowed, _either("gamma", "pdf", is_cumulative, x, shape, op.ZERO, scale))


@function("GAMMA.INV", "GAMMAINV")
def gamma_inverse(probability: Number, shape: Number, scale: Number) -> Number:
    return _of("gamma", "ppf", probability, shape, op.ZERO, scale)


@function("BETA.DIST", optional=True)
def beta(
    x: Number, alpha: Number, beta: Number, is_cumulative: Logical, low: Number = 0.0, high: Number = 1.0
) -> Number:
    return op.require(
        (x >= low) & (x <= high), _either("beta", "pdf", is_cumulative, x, alpha, beta, low, high - low)
    )


@function("BETADIST", optional=True)
def cumulative_beta(
    x: Number, first: Number, second: Number, low: Number = 0.0, high: Number = 1.0
) -> Number:
    return beta(x, first, second, op.YES, low, high)


@function("BETA.INV", "BETAINV", optional=True)
def beta_inverse(
    probability: Number, alpha: Number, beta: Number, low: Number = 0.0, high: Number = 1.0
) -> Number:
    return op.require(
        (probability > 0) & (probability < 1), _of("beta", "ppf", probability, alpha, beta, low, high - low)
    )


@function("CHISQ.DIST")
def chi_squared(x: Number, degrees: Number, is_cumulative: Logical) -> Number:
    return op.require(x >= 0, _either("chi2", "pdf", is_cumulative, x, _freedom(degrees)))


@function("CHISQ.DIST.RT", "CHIDIST")
def chi_squared_tail(x: Number, degrees: Number) -> Number:
    return op.require(x >= 0, _of("chi2", "sf", x, _freedom(degrees)))


@function("CHISQ.INV")
def chi_squared_inverse(probability: Number, degrees: Number) -> Number:
    return _of("chi2", "ppf", probability, _freedom(degrees))


@function("CHISQ.INV.RT", "CHIINV")
def chi_squared_tail_inverse(probability: Number, degrees: Number) -> Number:
    return _of("chi2", "isf", probability, _freedom(degrees))


@function("F.DIST")
def fisher(x: Number, first: Number, second: Number, is_cumulative: Logical) -> Number:
    return op.require(x >= 0, _either("f", "pdf", is_cumulative, x, _freedom(first), _freedom(second)))


@function("F.DIST.RT", "FDIST")
def fisher_tail(x: Number, first: Number, second: Number) -> Number:
    return op.require(x >= 0, _of("f", "sf", x, _freedom(first), _freedom(second)))


@function("F.INV")
def fisher_inverse(probability: Number, first: Number, second: Number) -> Number:
    return _of("f", "ppf", probability, _freedom(first), _freedom(second))


@function("F.INV.RT", "FINV")
def fisher_tail_inverse(probability: Number, first: Number, second: Number) -> Number:
    # Unlike the inverse of 1 - probability, this keeps the digits of a small one.
    return 1 / fisher_inverse(probability, second, first)


@function("T.DIST")
def student(x: Number, degrees: Number, is_cumulative: Logical) -> Number:
    return _either("t", "pdf", is_cumulative, x, _freedom(degrees))


@function("T.DIST.RT")
def student_tail(x: Number, degrees: Number) -> Number:
    return _of("t", "sf", x, _freedom(degrees))


@function("TDIST")
def student_tails(x: Number, degrees: Number, tails: Number) -> Number:
    return op.require((x >= 0) & (tails >= 1) & (tails < 3), op.floor(tails) * student_tail(x, degrees))


@function("T.DIST.2T")
def student_both_tails(x: Number, degrees: Number) -> Number:
    return student_tails(x, degrees, op.typed(2.0))


@function("T.INV")
def student_inverse(probability: Number, degrees: Number) -> Number:
    return _of("t", "ppf", probability, _freedom(degrees))


@function("T.INV.2T", "TINV")
def student_both_tails_inverse(probability: Number, degrees: Number) -> Number:
    return -student_inverse(probability / 2, degrees)


@function("CONFIDENCE.T")
def student_confidence(alpha: Number, deviation: Number, size: Number) -> Value:
    size = op.floor(size)
    width = student_both_tails_inverse(alpha, size - 1) * deviation / op.sqrt(size)
    allowed = (alpha > 0) & (alpha < 1) & (deviation > 0)
    return Value.of_number(op.require(allowed, width)).failing(allowed & (size == 1), DIVIDE)


@function("BINOM.DIST", "BINOMDIST")
def binomial(successes: Number, trials: Number, probability: Number, is_cumulative: Logical) -> Number:
    successes, trials = op.floor(successes), op.floor(trials)
    result = _either("binom", "pmf", is_cumulative, successes, trials, probability)
    return op.require((successes >= 0) & (successes <= trials) & (trials < 2.0**31), result)


@function("BINOM.DIST.RANGE", optional=True)
def binomial_range(trials: Number, probability: Number, least: Number, most: Number | None = None) -> Number:
    trials, least, most = op.floor(trials), op.floor(least), op.floor(least if most is None else most)
    below, above = (
        _of("binom", tail, most, trials, probability) - _of("binom", tail, least - 1, trials, probability)
        for tail in ("cdf", "sf")
    )
    # The difference is taken in the nearer tail, where it loses no digits.
    result = op.where(least > trials * probability, -above, below)
    return op.require((least >= 0) & (least <= most) & (most <= trials), result)


@function("BINOM.INV", "CRITBINOM")
def binomial_inverse(trials: Number, probability: Number, alpha: Number) -> Number:
    allowed = (alpha > 0) & (alpha < 1) & (probability > 0) & (probability < 1)
    return op.require(allowed, _of("binom", "ppf", alpha, op.floor(trials), probability))


@function("NEGBINOM.DIST")
def negative_binomial(
    failures: Number, successes: Number, probability: Number, is_cumulative: Logical
) -> Number:
    result = _either("nbinom", "pmf", is_cumulative, op.floor(failures), op.floor(successes), probability)
    return op.require((failures >= 0) & (probability < 1), result)


@function("NEGBINOMDIST")
def negative_binomial_mass(failures: Number, successes: Number, probability: Number) -> Number:
    return negative_binomial(failures, successes, probability, op.NO)


def _affordable(population: float) -> float:
    """SciPy's time grows with the population."""
    if population > limits.POPULATION:
        raise Unsupported(f"a population of {population:,.0f} is past the limit of {limits.POPULATION:,}")
    return population


@function("HYPGEOM.DIST")
def hypergeometric(
    successes: Number, sample: Number, all_successes: Number, population: Number, is_cumulative: Logical
) -> Number:
    population = op.each(_affordable, population, dtype=FLOAT)
    counts = map(op.floor, (successes, population, all_successes, sample))
    return op.require(successes >= 0, _either("hypergeom", "pmf", is_cumulative, *counts))


@function("HYPGEOMDIST")
def hypergeometric_mass(
    successes: Number, sample: Number, all_successes: Number, population: Number
) -> Number:
    return hypergeometric(successes, sample, all_successes, population, op.NO)


@function("POISSON.DIST", "POISSON")
def poisson(events: Number, mean: Number, is_cumulative: Logical) -> Number:
    return op.require(events >= 0, _either("poisson", "pmf", is_cumulative, op.floor(events), mean))


@function("EXPON.DIST", "EXPONDIST")
def exponential(x: Number, rate: Number, is_cumulative: Logical) -> Number:
    result = op.where(is_cumulative, -op.expm1(-rate * x), rate * op.exp(-rate * x))
    return op.require((x >= 0) & (rate > 0), result)


@function("WEIBULL.DIST", "WEIBULL")
def weibull(x: Number, shape: Number, scale: Number, is_cumulative: Logical) -> Number:
    power = op.pow(x / scale, shape)
    density = op.where(x == 0, 0.0, shape / x * power * op.exp(-power))
    return op.require(
        (x >= 0) & (shape > 0) & (scale > 0), op.where(is_cumulative, -op.expm1(-power), density)
    )


def _bessel(name: str, special: str) -> None:
    @function(name, toolpak=True)
    def bessel(x: Number, order: Number) -> Number:
        return op.require(order >= 0, from_scipy(f"special.{special}")(op.floor(order), x))


_bessel("BESSELI", "iv")
_bessel("BESSELJ", "jv")
_bessel("BESSELK", "kv")
_bessel("BESSELY", "yv")
