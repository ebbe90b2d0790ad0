"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.gathering import scatter
from anycl.array.sorting import run_lengths
from anycl.array.statistics import reduce, running
from anycl.aten.operators.shapes import slice_
from anycl.aten.registry import cast, operator, promoted, widened, with_an_axis
from anycl.graph.dtypes import BOOL, INT64
from anycl.graph.sizes import product


def _axes(x: Array, axes: Any) -> tuple[int, ...]:
    """None and an empty list both stand for all the axes."""
    axes = [axes] if isinstance(axes, int) else axes
    return tuple(axes) if axes and x.ndim else tuple(range(x.ndim))


def along_axis(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `operator`, for a function whose results have the rank of its operand, which may be 0."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(x: Array, *arguments: Any, **options: Any) -> Any:
            result = function(with_an_axis(x), *arguments, **options)
            if x.ndim:
                return result
            return (
                [xp.reshape(each, ()) for each in result] if type(result) is tuple else xp.reshape(result, ())
            )

        return operator(*names)(call)

    return register


@operator("sum")
def sum_(x: Array, axes: Any = None, keepdim: bool = False, *, dtype: np.dtype) -> Array:
    return reduce(
        cast(x, INT64) if dtype == BOOL else widened(cast(x, dtype)), "sum", _axes(x, axes), keepdim
    )


@operator("prod")
def prod(x: Array, axes: Any = None, keepdim: bool = False, *, dtype: np.dtype) -> Array:
    return reduce(promoted(cast(x, dtype))[0], "prod", _axes(x, axes), keepdim)


@operator("mean")
def mean(x: Array, axes: Any = None, keepdim: bool = False, *, dtype: np.dtype) -> Array:
    return xp.mean(widened(cast(x, dtype)), _axes(x, axes), keepdims=keepdim)


@operator("amax", "max.default")
def maximum(x: Array, axes: Any = None, keepdim: bool = False) -> Array:
    return xp.max(x, _axes(x, axes), keepdims=keepdim)


@operator("amin", "min.default")
def minimum(x: Array, axes: Any = None, keepdim: bool = False) -> Array:
    return xp.min(x, _axes(x, axes), keepdims=keepdim)


@operator("any")
def any_(x: Array, axes: Any = None, keepdim: bool = False) -> Array:
    return xp.any(cast(x, BOOL), () if axes == [] else _axes(x, axes), keepdims=keepdim)


operator("all")(lambda x, *options: ~any_(~cast(x, BOOL), *options))


@operator("argmax")
def argmax(x: Array, axis: int | None = None, keepdim: bool = False) -> Array:
    return xp.argmax(x, axis if x.ndim else None, keepdims=keepdim)


@operator("argmin")
def argmin(x: Array, axis: int | None = None, keepdim: bool = False) -> Array:
    return xp.argmin(x, axis if x.ndim else None, keepdims=keepdim)


operator("max.dim")(lambda *arguments: (maximum(*arguments), argmax(*arguments)))
operator("min.dim")(lambda *arguments: (minimum(*arguments), argmin(*arguments)))


@operator("var.correction")
def variance(x: Array, axes: Any = None, *, correction: Any = None, keepdim: bool = False) -> Array:
    axes = _axes(x, axes)
    deviations = widened(x) - xp.mean(widened(x), axes, keepdims=True)
    squares = xp.sum(xp.real(deviations * xp.conj(deviations)), axes, keepdims=keepdim)
    return squares / max(
        product(x.shape[axis] for axis in axes) - (1 if correction is None else correction), 0
    )


@operator("linalg_vector_norm")
def vector_norm(
    x: Array, order: Any = 2, axes: Any = None, keepdim: bool = False, *, dtype: np.dtype | None = None
) -> Array:
    axes, x = _axes(x, axes), abs(widened(x))
    x = x if dtype is None else widened(cast(x, dtype))
    if math.isinf(order):
        return reduce(x, "max" if order > 0 else "min", axes, keepdim)
    total = xp.sum(cast(x != 0, x.dtype) if order == 0 else x**order, axes, keepdims=keepdim)
    return total if order in (0, 1) else xp.sqrt(total) if order == 2 else total ** (1 / order)


along_axis("cumsum")(
    lambda x, axis, *, dtype=None: running(widened(cast(x, dtype or x.dtype)), "sum", axis, False)
)
along_axis("cumprod")(
    lambda x, axis, *, dtype=None: running(widened(cast(x, dtype or x.dtype)), "prod", axis, False)
)


def _positions(x: Array, axis: int) -> Array:
    return xp.reshape(xp.arange(x.shape[axis]), (x.shape[axis], *[1] * (x.ndim - 1 - axis % x.ndim)))


def _running_extreme(x: Array, reduction: str, axis: int) -> tuple[Array, Array]:
    values = running(promoted(x)[0], reduction, axis, False)
    return values, running(xp.where((x == values) | xp.isnan(x), _positions(x, axis), 0), "max", axis, False)


along_axis("cummax")(lambda x, axis: _running_extreme(x, "max", axis))
along_axis("cummin")(lambda x, axis: _running_extreme(x, "min", axis))


@along_axis("logcumsumexp", "_logcumsumexp")
def running_log_sum(x: Array, axis: int) -> Array:
    # One shift for the whole row would lose the small sums at its start, so each is by the peak so far.
    x, distance = widened(x), 1
    peaks = running(x, "max", axis, False)

    def share(part: Array, peak: Array) -> Array:
        return xp.where(part == peak, 1, xp.exp(part - peak))

    sums = share(x, peaks)
    while distance < x.shape[axis]:
        scale = share(slice_(peaks, axis, None, -distance), slice_(peaks, axis, distance))
        later = slice_(sums, axis, distance) + slice_(sums, axis, None, -distance) * scale
        sums, distance = xp.concat([slice_(sums, axis, None, distance), later], axis), 2 * distance
    return peaks + xp.log(sums)


@along_axis("sort")
def sort(
    x: Array, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Array, Array]:
    order = xp.argsort(x, dim, descending=descending)
    return xp.take_along_axis(x, order, dim), order


@along_axis("topk")
def top(x: Array, count: Any, axis: int = -1, largest: bool = True, _: bool = True) -> tuple[Array, ...]:
    order = slice_(xp.argsort(x, axis, descending=largest), axis, 0, count)
    return xp.take_along_axis(x, order, axis), order


def _ranked(x: Array, rank: Any, axis: int, keepdim: bool) -> tuple[Array, ...]:
    """The element that has that place in sorted order, and where it stands. Only `rank` is for one row."""
    order = xp.argsort(x, axis)
    rank = rank if isinstance(rank, Array) else xp.full((1,) * x.ndim, rank)
    index = xp.take_along_axis(order, rank, axis)
    return tuple(
        each if keepdim else xp.squeeze(each, axis) for each in (xp.take_along_axis(x, index, axis), index)
    )


@along_axis("kthvalue")
def kth_value(x: Array, rank: Any, axis: int = -1, keepdim: bool = False) -> tuple[Array, ...]:
    return _ranked(x, rank - 1, axis, keepdim)


def _median(x: Array, axis: int, keepdim: bool = False, *, skips_nan: bool) -> tuple[Array, ...]:
    numbers = xp.sum(~xp.isnan(x), axis, keepdims=True)
    middle = xp.maximum(numbers - 1, 0) // 2
    return _ranked(
        x, middle if skips_nan else xp.where(numbers < x.shape[axis], numbers, middle), axis, keepdim
    )


def _register_median(name: str, *, skips_nan: bool) -> None:
    along_axis(f"{name}.dim")(lambda *arguments: _median(*arguments, skips_nan=skips_nan))
    operator(f"{name}.default")(
        lambda x: _median(xp.reshape(x, -1), 0, skips_nan=skips_nan)[0] if x.size else xp.asarray(math.nan)
    )


_register_median("median", skips_nan=False)
_register_median("nanmedian", skips_nan=True)


@along_axis("mode")
def mode(x: Array, axis: int = -1, keepdim: bool = False) -> tuple[Array, ...]:
    ordered, places = xp.sort(x, axis), _positions(x, axis)
    starts = running(xp.where(ordered != xp.roll(ordered, 1, axis), places, 0), "max", axis, False)
    return _ranked(x, xp.argmax(places - starts, axis, keepdims=True), axis, keepdim)


@operator("searchsorted")
def search_sorted(
    table: Array,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Array | None = None,
) -> Array:
    table, values = promoted(
        table if sorter is None else xp.take_along_axis(table, sorter), values, to="same"
    )
    right = right or side == "right"
    if table.ndim == 1:
        return xp.searchsorted(table, values, "right" if right else "left")
    rows, wanted = table[..., None, :], values[..., None]
    return xp.sum(~(rows > wanted) if right else ~(rows >= wanted), -1)


operator("bucketize")(lambda values, table, **options: search_sorted(table, values, **options))


@operator("bincount")
def count_values(x: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    if x.ndim != 1 or x.dtype.kind not in "iu" or (x.size and xp.min(x) < 0):
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    dtype = INT64 if weights is None else weights.dtype if weights.dtype == xp.float32 else xp.float64
    totals = xp.zeros(max(int(xp.max(x)) + 1 if x.size else 0, minlength), dtype)
    return scatter(totals, [x], 1 if weights is None else weights, combine="sum")


@operator("histc")
def histogram(x: Array, bins: int = 100, low: Any = 0, high: Any = 0) -> Array:
    x = xp.reshape(promoted(x, to="float")[0], -1)
    low, high = (
        (xp.min(x), xp.max(x)) if low == high and x.size else (cast(low, x.dtype), cast(high, x.dtype))
    )
    low, high = xp.where(low == high, low - 1, low), xp.where(low == high, high + 1, high)
    inside = (x >= low) & (x <= high)
    places = xp.minimum(cast(xp.where(inside, (x - low) * bins / (high - low), 0), INT64), bins - 1)
    return scatter(xp.zeros(bins, INT64), [places], cast(inside, INT64), combine="sum")


def _distinct(rows: Array, order: Array) -> tuple[Array, Array, Array]:
    """The rows that differ from the one before them in that `order`, each row's place, and the counts."""
    ordered = xp.take(rows, order, 0)
    differs = xp.any(ordered != xp.roll(ordered, 1, 0), tuple(range(1, rows.ndim)))
    begins = differs | (xp.arange(len(rows)) == 0)
    starts = xp.flatnonzero(begins)
    places = scatter(xp.zeros_like(order), [order], xp.cumulative_sum(begins) - 1, distinct=True)
    return xp.take(ordered, starts, 0), places, run_lengths(starts, len(rows))


def _unique(x: Array, axis: int | None, wanted: tuple[bool, bool], *, sorts: bool) -> list[Array]:
    rows = xp.reshape(x, -1) if axis is None else xp.moveaxis(x, axis, 0)
    keys = xp.flip(xp.reshape(rows, (len(rows), product(rows.shape[1:]))).T, 0)
    order = xp.lexsort(xp.unstack(keys)) if sorts and x.size else xp.arange(len(rows))
    values, *others = _distinct(rows, order)
    others[0] = xp.reshape(others[0], x.shape) if axis is None else others[0]
    extras = [
        each if is_wanted else xp.zeros(0, INT64) for each, is_wanted in zip(others, wanted, strict=True)
    ]
    return [values if axis is None else xp.moveaxis(values, 0, axis), *extras]


@operator("_unique2")
def unique(x: Array, _: bool = True, inverse: bool = False, counts: bool = False) -> list[Array]:
    return _unique(x, None, (inverse, counts), sorts=True)


operator("_unique")(lambda *arguments: unique(*arguments)[:2])
operator("unique_dim")(lambda x, axis, *_: _unique(x, axis, (True, True), sorts=True))


@operator("unique_consecutive")
def unique_consecutive(
    x: Array, inverse: bool = False, counts: bool = False, axis: Any = None
) -> list[Array]:
    return _unique(x, axis, (inverse, counts), sorts=False)
