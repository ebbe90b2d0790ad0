"""Averages, quantiles, histograms and covariances, and the reductions that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import statistics
from anycl.array.complex_parts import promoted
from anycl.array.core import Array, as_arrays, on_array
from anycl.array.gathering import scatter
from anycl.array.habits.arithmetic import as_inexact, from_origin
from anycl.array.linalg.stacks import as_floats
from anycl.array.promotion import as_size, checked_axes
from anycl.array.statistics import Axes
from anycl.errors import DtypeError, InputError

amax, amin = statistics.max, statistics.min

# Hyndman and Fan's alpha and beta, for the methods that interpolate.
_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# Where a quantile lies among that many sorted values.
_POSITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda q, count: q * (count - 1),
    "lower": lambda q, count: np.floor(q * (count - 1)),
    "higher": lambda q, count: np.ceil(q * (count - 1)),
    "nearest": lambda q, count: np.round(q * (count - 1)),
    "midpoint": lambda q, count: (np.floor(q * (count - 1)) + np.ceil(q * (count - 1))) / 2,
    "inverted_cdf": lambda q, count: np.ceil(q * count - 1),
    "averaged_inverted_cdf": lambda q, count: (np.ceil(q * count - 1) + np.floor(q * count)) / 2,
    "closest_observation": lambda q, count: np.round(q * count) - 1,
}
_CHOOSING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
_MOST_BINS = 1 << 28


@on_array
def cumsum(x: Array, /, axis: int | None = None, dtype: Any = None) -> Array:
    return xp.cumulative_sum(x.ravel() if axis is None else x, axis=axis, dtype=dtype)


@on_array
def cumprod(x: Array, /, axis: int | None = None, dtype: Any = None) -> Array:
    return xp.cumulative_prod(x.ravel() if axis is None else x, axis=axis, dtype=dtype)


@on_array
def ptp(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return amax(x, axis, keepdims=keepdims) - amin(x, axis, keepdims=keepdims)


@on_array
def average(
    x: Array, /, axis: Axes = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        result = xp.mean(x, axis, keepdims=keepdims)
        total = xp.full_like(result, x.size // max(result.size, 1))
    else:
        x, weights = map(as_inexact, promoted(x, weights))
        if weights.shape != x.shape:
            axes = checked_axes(axis, x.ndim)
            if axis is None or weights.shape != tuple(x.shape[place] for place in axes):
                raise InputError(
                    f"weights of shape {weights.shape} do not match axis {axis} of shape {x.shape}"
                )
            weights = xp.moveaxis(xp.array(weights, ndmin=x.ndim), range(-len(axes), 0), axes)  # type: ignore[arg-type]
        total = xp.sum(xp.broadcast_to(weights, x.shape), axis, keepdims=keepdims)
        result = xp.sum(x * weights, axis, keepdims=keepdims) / total
    return (result, total) if returned else result


def _with_nan_as(function: Callable[..., Array], value: float) -> Callable[..., Array]:
    def skipping(x: Array, /, *arguments: Any, **options: Any) -> Array:
        return function(
            xp.where(xp.isnan(x), value, x) if x.dtype.kind not in "biu" else x, *arguments, **options
        )

    return on_array(skipping)


def _of_numbers(function: Callable[..., Array]) -> Callable[..., Array]:
    def skipping(x: Array, /, *arguments: Any, where: Any = True, **options: Any) -> Array:
        return function(
            x, *arguments, where=where if x.dtype.kind in "biu" else ~xp.isnan(x) & where, **options
        )

    return on_array(skipping)


def _extreme_number(function: Callable[..., Array], neutral: float) -> Callable[..., Array]:
    def extreme(
        x: Array, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        result = _with_nan_as(function, neutral)(x, axis, keepdims=keepdims, initial=initial, where=where)
        return (
            result
            if x.dtype.kind in "biu" or initial is not None
            else xp.where(xp.all(xp.isnan(x), axis, keepdims=keepdims), math.nan, result)
        )

    return on_array(extreme)


def _place_of_number(function: Callable[..., Array], neutral: float) -> Callable[..., Array]:
    def place(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
        if x.size and xp.any(xp.all(x != x, axis)):
            raise InputError("a slice of nothing but NaN has no largest or smallest number")
        return _with_nan_as(function, neutral)(x, axis, keepdims=keepdims)

    return on_array(place)


nansum, nanprod = _with_nan_as(statistics.sum, 0), _with_nan_as(statistics.prod, 1)
nancumsum, nancumprod = _with_nan_as(cumsum, 0), _with_nan_as(cumprod, 1)
nanmean, nanvar, nanstd = map(_of_numbers, (statistics.mean, statistics.var, statistics.std))
nanmax, nanmin = _extreme_number(amax, -math.inf), _extreme_number(amin, math.inf)
nanargmax = _place_of_number(statistics.argmax, -math.inf)
nanargmin = _place_of_number(statistics.argmin, math.inf)


def _positions(q: np.ndarray, counts: Any, method: str) -> np.ndarray:
    """On the host, as float32 cannot tell the places of a long row apart."""
    if method in _CONTINUOUS:
        alpha, beta = _CONTINUOUS[method]
        return np.clip(q * (counts + 1 - alpha - beta) + alpha - 1, 0, np.maximum(counts - 1, 0))
    if method not in _POSITIONS:
        raise InputError(f"method must be one of {', '.join(_POSITIONS | _CONTINUOUS)}, got {method!r}")
    return np.clip(_POSITIONS[method](q, counts), 0, np.maximum(counts - 1, 0))


def _quantiles(whole: int, *, skips_nan: bool) -> Callable[..., Array]:
    def quantiles(
        x: Array, /, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
    ) -> Array:
        axes, shares = checked_axes(axis, x.ndim), np.asarray(q, np.float64) / whole
        if x.dtype.kind == "c":
            raise DtypeError(f"an array of {x.dtype} has no quantiles")
        if not ((shares >= 0) & (shares <= 1)).all():
            raise InputError(f"q must be from 0 to {whole}, got {q}")
        kept = [
            1 if place in axes else size
            for place, size in enumerate(x.shape)
            if keepdims or place not in axes
        ]
        rows = xp.moveaxis(x, axes, range(-len(axes), 0))  # type: ignore[arg-type]
        count = math.prod(x.shape[place] for place in axes)
        if count == 0:
            return xp.full((*shares.shape, *kept), math.nan, as_inexact(x).dtype, device=x.device)
        rows, has_nan = xp.sort(rows.reshape(math.prod(kept), count)), x.dtype.kind not in "biu"
        counts = np.asarray(xp.sum(rows == rows, 1, keepdims=True)) if skips_nan and has_nan else int(count)
        positions = _positions(shares.reshape(1, -1), counts, method)
        result = xp.take_along_axis(rows, xp.asarray(np.floor(positions), int, device=x.device), 1)
        if method not in _CHOOSING:
            low, high = (
                as_inexact(result),
                as_inexact(xp.take_along_axis(rows, xp.asarray(np.ceil(positions), int, device=x.device), 1)),
            )
            share = xp.asarray(positions % 1, low.dtype, device=x.device)
            result = xp.where(low == high, low, low * (1 - share) + high * share)
        if has_nan and not skips_nan:
            result = xp.where(xp.isnan(rows[:, -1:]), math.nan, result)
        return xp.reshape(result.T, (*shares.shape, *kept), copy=True)

    return on_array(quantiles)


quantile, percentile = (_quantiles(whole, skips_nan=False) for whole in (1, 100))
nanquantile, nanpercentile = (_quantiles(whole, skips_nan=True) for whole in (1, 100))


def median(x: Any, /, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Array:
    return quantile(x, 0.5, axis, keepdims=keepdims, out=out)


def nanmedian(x: Any, /, axis: Axes = None, *, keepdims: bool = False, out: Any = None) -> Array:
    return nanquantile(x, 0.5, axis, keepdims=keepdims, out=out)


def _tallied(places: Array, weights: Any, count: int) -> Array:
    if count > _MOST_BINS:
        raise InputError(f"{count} bins are more than the {_MOST_BINS} that can be counted")
    weights = xp.ones_like(places, int) if weights is None else xp.asarray(weights, device=places.device)
    if weights.shape != places.shape:
        raise InputError(f"weights of shape {weights.shape} do not match values of shape {places.shape}")
    weights = weights.astype(int) if weights.dtype == bool else weights
    return scatter(
        xp.zeros(count, weights.dtype, device=places.device), [places.ravel()], weights.ravel(), combine="sum"
    )


@on_array
def bincount(x: Array, /, weights: Any = None, minlength: int = 0) -> Array:
    x = x if x.size else x.astype(int)  # an empty list has no dtype of its own
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise DtypeError(f"bincount takes a vector of integers, got {x.dtype} of shape {x.shape}")
    lowest, highest = xp.stack([amin(x), amax(x)]).tolist() if x.size else (0, -1)
    if lowest < 0 or minlength < 0:
        raise InputError("bincount takes no negative numbers")
    weights = None if weights is None else as_inexact(xp.asarray(weights, device=x.device))
    return _tallied(x.astype(int), weights, max(highest + 1, minlength))


@on_array
def digitize(x: Array, /, bins: Any, right: bool = False) -> Array:
    x, bins = promoted(x, bins)
    side = "left" if right else "right"
    if not xp.any(bins[1:] < bins[:-1]):
        return xp.searchsorted(bins, x, side)
    if xp.any(bins[1:] > bins[:-1]):
        raise InputError("bins must rise or fall throughout")
    return bins.size - xp.searchsorted(bins[::-1], x, side)


def _bin_width(x: Array, rule: str) -> float:
    span, count = float(ptp(x)), x.size
    shares = {"sqrt": count**0.5, "sturges": math.log2(count) + 1, "rice": 2 * count ** (1 / 3)}
    if rule in shares:
        return span / shares[rule]
    if rule == "scott":
        return (24 * math.pi**0.5 / count) ** (1 / 3) * float(xp.std(x))
    if rule not in ("fd", "auto"):
        raise InputError(f"the rules for bins are auto, fd, scott, {', '.join(shares)}; got {rule!r}")
    width = 2 * float(xp.diff(percentile(x, [25, 75]))[0]) / count ** (1 / 3)
    return width if rule == "fd" else min(max(width, span / shares["sqrt"] / 2), span / shares["sturges"])


@on_array
def histogram_bin_edges(x: Array, /, bins: Any = 10, range: Any = None) -> Array:
    if np.ndim(bins):
        edges = as_arrays(x, bins)[1]
        if edges.ndim != 1 or not edges.size or xp.any(edges[1:] < edges[:-1]):
            raise InputError("the edges of bins must be a vector that rises")
        return edges
    ends = range if range is not None else np.asarray(xp.stack([amin(x), amax(x)])) if x.size else (0, 1)
    low, high = map(float, ends)
    if not -math.inf < low <= high < math.inf:
        raise InputError(f"the range of a histogram must be finite and rise, got {low} to {high}")
    if isinstance(bins, str):
        inside = x[(x >= low) & (x <= high)]
        width = _bin_width(inside, bins) if inside.size else 0
        bins = math.ceil((high - low) / max(width, x.dtype.kind in "biu")) if width else 1
    if not 1 <= as_size(bins) <= _MOST_BINS:
        raise InputError(f"a histogram has 1 to {_MOST_BINS} bins, got {bins}")
    dtype = as_inexact(x).dtype
    # NumPy's own edges, to the last digit, put each value in NumPy's bin.
    even = np.histogram_bin_edges(np.array(ends, dtype), bins, None if range is None else (low, high))
    return xp.asarray(even, device=x.device)


def _histogram(samples: list[Array], edges: list[Array], density: bool, weights: Any) -> Array:
    """Each axis gets a bin at either end for what lies outside."""
    places: Any = 0
    for values, borders in zip(samples, edges, strict=True):
        places = (
            places * (borders.size + 1) + xp.searchsorted(borders, values, "right") - (values == borders[-1])
        )
    shape = [borders.size + 1 for borders in edges]
    counts = _tallied(places, weights, math.prod(shape)).reshape(shape)[(slice(1, -1),) * len(shape)]
    if not density:
        return +counts
    volumes = math.prod(xp.meshgrid(*map(xp.diff, edges), indexing="ij", sparse=True))
    return counts / volumes / xp.sum(counts)


@on_array
def histogram(
    x: Array, /, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, Array]:
    edges = histogram_bin_edges(x, bins, range)
    return _histogram([x], [edges], density, weights), edges


def _is_several(bins: Any) -> bool:
    return isinstance(bins, list | tuple) or np.ndim(bins) > 0


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, list[Array]]:
    """`sample` has a row for each point, or is a list of the points' coordinates along each axis."""
    samples = list(as_arrays(*(xp.atleast_2d(sample.T) if hasattr(sample, "T") else sample)))
    bins = bins if _is_several(bins) else [bins] * len(samples)
    ranges = [None] * len(samples) if range is None else range
    if not len(samples) == len(bins) == len(ranges):
        raise InputError(f"points with {len(samples)} coordinates need bins and ranges for as many axes")
    edges = list(map(histogram_bin_edges, samples, bins, ranges))
    return as_inexact(_histogram(samples, edges, density, weights)), edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, ...]:
    both = bins if _is_several(bins) and len(bins) == 2 else (bins, bins)
    counts, edges = histogramdd([x, y], both, range, density, weights)
    return counts, *edges


@on_array
def cov(
    m: Array,
    /,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    given = [m] if y is None else as_arrays(m, y)
    if any(x.ndim > 2 for x in given):
        raise InputError("cov takes vectors or matrices")
    variables = [xp.atleast_2d(x if rowvar else x.T) for x in given]
    dtype = as_inexact(promoted(*given)[0]).dtype if dtype is None else dtype
    x = as_floats(xp.vstack([from_origin(x, x[:, :1], dtype) for x in variables], dtype=dtype))
    repeats, trust = (
        xp.ones(x.shape[1], x.real.dtype, device=x.device)
        if each is None
        else xp.asarray(each, x.real.dtype, device=x.device)
        for each in (fweights, aweights)
    )
    weights = repeats * trust
    centred, total = x - average(x, 1, weights, keepdims=True), xp.sum(weights)
    freedom = total - (int(not bias) if ddof is None else ddof) * xp.sum(weights * trust) / total
    return xp.squeeze(centred @ xp.conj(centred * weights).T / xp.maximum(freedom, 0))


def corrcoef(x: Any, /, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = xp.sqrt(xp.diagonal(c).real)
    c = c / deviations[:, None] / deviations
    return c if c.dtype.kind == "c" else xp.clip(c, -1, 1)
