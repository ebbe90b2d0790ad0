"""Seeded random numbers, made on the device. A seed gives the same uniform numbers on every device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import anycl.array as xp
import anycl.array.random_bits as random_bits
from anycl.array.context import chosen_device, is_recording_once, is_tracing
from anycl.array.core import Array, evaluate, from_numpy
from anycl.array.creation import astype
from anycl.array.promotion import as_dtype, as_shape, broadcast_shapes, category
from anycl.errors import DtypeError, InputError
from anycl.runtime import Device

_LOW_WORD = 0xFFFFFFFF


def _float_dtype(given: Any) -> np.dtype:
    dtype = as_dtype(float if given is None else given)
    if category(dtype) != "float":
        raise DtypeError(f"these random numbers are real floats, not {dtype}")
    return dtype


def _shape(size: Any, *parameters: Any) -> Any:
    shapes = [np.shape(each) for each in parameters]
    if size is not None and broadcast_shapes(as_shape(size), *shapes) != as_shape(size):
        raise InputError(f"parameters of shapes {shapes} do not fit the size {size}")
    return broadcast_shapes(*shapes) if size is None else as_shape(size)


def _require(name: str, value: Any, low: float = 0, high: float = math.inf, *, above: bool = False) -> None:
    """Waits for the device if the value is there."""
    value = value if isinstance(value, Array) else np.asarray(value)
    if not ((value > low if above else value >= low) & (value <= high) & (value < math.inf)).all():
        limit = f" and at most {high}" * (high < math.inf)
        raise InputError(f"{name} must be finite, and {'above' if above else 'at least'} {low}{limit}")


class Generator:
    """A stream of random arrays. Make one with `default_rng`. The methods are named as NumPy's are."""

    def __init__(self, seed: Any, device: Device) -> None:
        try:
            self._seeds = np.random.SeedSequence(seed)
        except (TypeError, ValueError) as error:
            raise InputError(f"a seed is one or more integers that are not negative, got {seed!r}") from error
        self._device = device

    def _next_key(self) -> Array:
        if is_tracing() and not is_recording_once():
            raise InputError(
                "a traced function would repeat its random numbers at every call; pass them in as an argument"
            )
        return from_numpy(self._seeds.spawn(1)[0].generate_state(2, np.uint32), self._device)

    def random(self, size: Any = None, dtype: Any = None) -> Array:
        """From 0 up to but not including 1."""
        return random_bits.uniform(self._next_key(), _shape(size), _float_dtype(dtype))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, *, dtype: Any = None) -> Array:
        low, high = self._lists_as_arrays(low, high)
        return self.random(_shape(size, low, high), dtype=dtype) * (high - low) + low

    def standard_normal(self, size: Any = None, dtype: Any = None) -> Array:
        return random_bits.normal(self._next_key(), _shape(size), _float_dtype(dtype))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, dtype: Any = None) -> Array:
        if isinstance(scale, int | float) and scale < 0:
            raise InputError(f"scale must be at least 0, got {scale}")
        return self.standard_normal(_shape(size, loc, scale), dtype=dtype) * scale + loc

    def integers(
        self, low: int, high: int | None = None, size: Any = None, dtype: Any = None, endpoint: bool = False
    ) -> Array:
        """From `low` up to but not including `high`, or from 0 up to `low`."""
        low, high = (0, int(low)) if high is None else (int(low), int(high))
        dtype, high = as_dtype(np.int64 if dtype is None else dtype), high + bool(endpoint)
        if dtype.kind not in "iu":
            raise DtypeError(f"random integers cannot be {dtype}")
        if not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1:
            raise InputError(f"{low} up to {high} is not a range of {dtype}")
        span, bits = high - low, self._bits(_shape(size))
        if span >= 2**64:
            places = bits
        elif span <= 2**32:
            # The top of a 64 by 32 bit product, whose bias is below 2**-32.
            places = ((bits >> 32) * span + (((bits & _LOW_WORD) * span) >> 32)) >> 32
        else:
            places = _high_product(bits, span, self._bits(_shape(size)))
        return astype(places + low % 2**64, dtype)

    def permutation(self, x: Any, /, axis: int = 0) -> Array:
        """The numbers below `x`, or an array's slices along `axis`, in random order."""
        if np.ndim(x) == 0:
            return xp.argsort(self._bits(x))
        x = x if isinstance(x, Array) else xp.asarray(x, device=self._device)
        return xp.take(x, self.permutation(xp.size(x, axis)), axis)

    def permuted(self, x: Any, /, *, axis: int | None = None) -> Array:
        """Each vector along `axis` in an order of its own."""
        x = xp.asarray(x, device=self._device)
        if axis is None:
            return self.permutation(x.ravel()).reshape(x.shape)
        return xp.take_along_axis(x, xp.argsort(self._bits(x.shape), axis), axis)

    def shuffle(self, x: Any, /, axis: int = 0) -> None:
        if isinstance(x, list) and axis == 0:
            x[:] = [x[place] for place in self.permutation(len(x)).tolist()]
        elif isinstance(x, np.ndarray):
            x[...] = np.take(x, np.asarray(self.permutation(np.size(x, axis))), axis)
        else:
            xp.copyto(x, self.permutation(x, axis))

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0) -> Array:
        """Some of the numbers below `a`, or of an array's slices along `axis`."""
        if np.ndim(a):
            a = xp.asarray(a, device=self._device)
            return xp.take(a, self.choice(xp.size(a, axis), size, replace, p), axis)
        shape, available = _shape(size), int(a)
        if p is not None:
            if (p := self._shares(p)).shape != (available,):
                raise InputError(f"probabilities of shape {p.shape} do not match {available} choices")
            available = int(xp.count_nonzero(p))
        if (count := math.prod(shape)) > available and not (replace and available > 0):
            raise InputError(f"cannot take {count} samples from {available} choices")
        if not replace:
            # The first to fire of clocks with these rates.
            order = self.permutation(a) if p is None else xp.argsort(self.standard_exponential(a) / p)
            return +order[:count].reshape(shape)
        if p is None:
            return self.integers(max(available, 1), size=shape)
        # Integers keep a long running sum exact.
        ends = xp.cumulative_sum(astype(p * 2.0**60, int))
        return xp.searchsorted(ends, self.integers(int(ends[-1]), size=shape), "right")

    def standard_exponential(self, size: Any = None, *, dtype: Any = None) -> Array:
        return -xp.log(random_bits.positive(self._next_key(), _shape(size), _float_dtype(dtype)))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Array:
        _require("scale", scale)
        return self.standard_exponential(_shape(size, scale)) * scale

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
        _require("sigma", sigma)
        return xp.exp(self.normal(mean, sigma, size))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        shape = _shape(size, loc, scale)
        return self.exponential(scale, shape) - self.exponential(scale, shape) + loc

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        _require("scale", scale)
        return -xp.log(self.standard_exponential(_shape(size, loc, scale))) * scale + loc

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        return self.gumbel(loc, scale, size) - self.gumbel(0.0, scale, _shape(size, loc, scale))

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Array:
        _require("scale", scale)
        return xp.sqrt(self.exponential(2.0, _shape(size, scale))) * scale

    def weibull(self, a: Any, size: Any = None) -> Array:
        _require("a", a, above=True)
        return self.standard_exponential(_shape(size, a)) ** (1 / self._floats(a))

    def pareto(self, a: Any, size: Any = None) -> Array:
        _require("a", a, above=True)
        return xp.expm1(self.standard_exponential(_shape(size, a)) / a)

    def standard_cauchy(self, size: Any = None) -> Array:
        return self.standard_normal(size) / self.standard_normal(size)

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Array:
        left, mode, right = map(self._floats, (left, mode, right))
        _require(
            "the distance from left to mode, and from mode to right", xp.minimum(mode - left, right - mode)
        )
        share, width = self.random(_shape(size, left, mode, right)), right - left
        rising, falling = (
            xp.sqrt(share * width * (mode - left)),
            xp.sqrt((1 - share) * width * (right - mode)),
        )
        return xp.where(share * width < mode - left, left + rising, right - falling)

    def standard_gamma(self, shape: Any, size: Any = None) -> Array:
        return self.gamma(shape, 1.0, size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
        _require("shape", shape)
        _require("scale", scale)
        large, exponent = self._gamma_parts(self._floats(shape, _shape(size, shape, scale)))
        return large * xp.exp(exponent) * scale

    def chisquare(self, df: Any, size: Any = None) -> Array:
        _require("df", df, above=True)
        return self.gamma(self._floats(df) / 2, 2.0, size)

    def standard_t(self, df: Any, size: Any = None) -> Array:
        return self.standard_normal(_shape(size, df)) / xp.sqrt(self.chisquare(df, size) / df)

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Array:
        shape = _shape(size, dfnum, dfden)
        return self.chisquare(dfnum, shape) / dfnum / (self.chisquare(dfden, shape) / dfden)

    def beta(self, a: Any, b: Any, size: Any = None) -> Array:
        shape = _shape(size, a, b)
        return +self._dirichlet(xp.stack([self._floats(a, shape), self._floats(b, shape)], -1))[..., 0]

    def dirichlet(self, alpha: Any, size: Any = None) -> Array:
        return self._dirichlet(self._floats(alpha, (*_shape(size), len(alpha))))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Array:
        mean, cov = self._floats(mean), self._floats(cov)
        if mean.ndim != 1 or cov.shape != 2 * mean.shape:
            raise InputError(f"a mean of shape {mean.shape} does not match a covariance of shape {cov.shape}")
        variances, axes = xp.linalg.eigh(cov)
        if variances[0] < -1e-4 * variances[-1] or not xp.allclose(cov, cov.T, 0, 1e-4 * variances[-1]):
            raise InputError("a covariance must be symmetric and positive semidefinite")
        return (
            self.standard_normal((*_shape(size), mean.size)) @ (axes * xp.sqrt(xp.maximum(variances, 0))).T
            + mean
        )

    def geometric(self, p: Any, size: Any = None) -> Array:
        _require("p", p, 0, 1, above=True)
        return astype(self.standard_exponential(_shape(size, p)) / -xp.log1p(-self._floats(p)), int) + 1

    def binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        """Each round draws the median of the trials' uniform numbers, which settles half of them."""
        _require("n", n)
        _require("p", p, 0, 1)
        p = self._floats(p, _shape(size, n, p))
        n, count = (
            xp.full(p.shape, xp.asarray(n, int, device=p.device), device=p.device),
            xp.zeros_like(p, int),
        )
        for _ in range(int(xp.max(n, initial=0)).bit_length()):
            half = (n + 1) // 2
            below, above = (self._gamma(astype(xp.maximum(part, 1), float)) for part in (half, n + 1 - half))
            median = below / (below + above)
            succeeds = (median < p) | (p >= 1)
            count, n = count + half * succeeds, xp.maximum(xp.where(succeeds, n - half, half - 1), 0)
            p = xp.where((p <= 0) | (p >= 1), p, xp.where(succeeds, (p - median) / (1 - median), p / median))
            evaluate(count, n, p)
        return count

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Array:
        """Draws the time of an event that is nearly sure to come after `lam`. Those before it are uniform."""
        _require("lam", lam, 0, 2**40)
        lam = self._floats(lam, _shape(size, lam))
        count, events, time = xp.zeros_like(lam, int), xp.zeros_like(lam, int), xp.zeros_like(lam)
        while xp.any(is_early := time <= lam):
            count = xp.where(is_early, count + events, count)
            lam = xp.where(is_early, lam - time, lam)
            more = xp.ceil(lam + 4 * xp.sqrt(lam) + 2)
            events, time = (
                xp.where(is_early, astype(more, int), events),
                xp.where(is_early, self._gamma(more), time),
            )
            evaluate(count, lam, events, time)
        return count + self.binomial(events - 1, lam / time)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        _require("p", p, 0, 1, above=True)
        return self.poisson(self.gamma(n, 1 / self._floats(p) - 1, size))

    def multinomial(self, n: int, pvals: Any, size: Any = None) -> Array:
        shares, counts = self._shares(pvals), []
        left, rest = xp.full(_shape(size), int(n), device=self._device), xp.cumulative_sum(shares[::-1])[::-1]
        for share in xp.where(rest > 0, xp.minimum(shares / rest, 1), 0)[:-1]:
            counts.append(self.binomial(left, share))
            left = left - counts[-1]
        return xp.stack([*counts, left], -1)

    def _lists_as_arrays(self, *values: Any) -> list[Any]:
        return [self._floats(x) if isinstance(x, list | tuple) else x for x in values]

    def _floats(self, value: Any, shape: Any = None) -> Array:
        x = xp.asarray(value, float, device=self._device)
        return x if shape is None else xp.broadcast_to(x, shape)

    def _shares(self, p: Any) -> Array:
        _require("each probability", p, 0, 1)
        if (p := self._floats(p)).ndim != 1 or abs(float(xp.sum(p)) - 1) > 1e-3:
            raise InputError("probabilities must be a vector whose sum is 1")
        return p

    def _gamma(self, shape: Array) -> Array:
        """Marsaglia and Tsang's method, for shapes of 1 or more. It draws again until all are accepted."""
        offset, result = shape - 1 / 3, xp.zeros(shape.shape, shape.dtype, device=shape.device)
        evaluate(offset, result)
        while xp.any(result == 0):
            t = self.standard_normal(shape.shape) / xp.sqrt(9 * offset)
            # Their bound, without the terms that would cancel for a large shape.
            bound = 3 * offset * (xp.log1p(t) - t * (1 - t * (1 / 2 - t / 3)))
            is_accepted = (result == 0) & (-self.standard_exponential(shape.shape) < bound)
            result = xp.where(is_accepted, offset + offset * t * (3 + t * (3 + t)), result)
            evaluate(result)
        return result

    def _gamma_parts(self, shape: Array) -> tuple[Array, Array]:
        """A gamma variate as a factor and an exponent of e, since for a small shape it may underflow."""
        return self._gamma(shape + 1), -self.standard_exponential(shape.shape) / shape

    def _dirichlet(self, alpha: Array) -> Array:
        _require("each parameter", alpha, above=True)
        large, exponent = self._gamma_parts(alpha)
        parts = large * xp.exp(exponent - xp.max(exponent, -1, keepdims=True))
        return parts / xp.sum(parts, -1, keepdims=True)

    def _bits(self, shape: Any) -> Array:
        return random_bits.joined(*random_bits.random_words(self._next_key(), shape))


def _wide_product(x: Array, factor: int) -> Array:
    """The upper 64 bits of `x * factor`."""
    (high, low), (upper, lower) = (x >> 32, x & _LOW_WORD), divmod(factor, 2**32)
    middle = high * lower + ((low * lower) >> 32)
    return high * upper + (middle >> 32) + ((low * upper + (middle & _LOW_WORD)) >> 32)


def _high_product(bits: Array, span: int, more_bits: Array) -> Array:
    """`span` times a fraction of 128 bits, rounded down. With 64, a wide range would be visibly uneven."""
    lower = bits * span
    carry = lower + _wide_product(more_bits, span) < lower
    return _wide_product(bits, span) + astype(carry, np.uint64)


def default_rng(seed: Any = None, *, device: Device | str | None = None) -> Generator:
    """A generator from an integer or a sequence of them, or for None from the system's entropy."""
    return seed if isinstance(seed, Generator) else Generator(seed, chosen_device(device))


class RandomState(Generator):
    """NumPy's older names for a generator's methods."""

    def __init__(self, seed: Any = None, *, device: Device | str | None = None) -> None:
        super().__init__(seed, chosen_device(device))

    randint, random_sample = Generator.integers, Generator.random

    def rand(self, *shape: int) -> Array:
        return self.random(shape)

    def randn(self, *shape: int) -> Array:
        return self.standard_normal(shape)


# NumPy's older functions, which share one stream. It serves whichever device is the default at each call.
_shared_seeds = np.random.SeedSequence()


def seed(seed: Any = None) -> None:
    global _shared_seeds
    _shared_seeds = default_rng(seed)._seeds


def _shared(method: Callable[..., Any]) -> Callable[..., Any]:
    def draw(*arguments: Any, **options: Any) -> Any:
        return method(RandomState(_shared_seeds.spawn(1)[0].generate_state(4)), *arguments, **options)

    return draw


_METHODS = {
    name: _shared(getattr(RandomState, name))
    for name in dir(RandomState)
    if name[0] != "_" and name not in ("integers", "permuted")
}
globals().update(_METHODS)
__all__ = ["Generator", "RandomState", "default_rng", "seed", *_METHODS]
