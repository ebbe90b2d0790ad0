"""Reductions over axes, and running ones along an axis."""

from collections.abc import Callable, Sequence

import numpy as np

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array, known_values
from anycl.array.promotion import checked_axes
from anycl.array.statistics import has_wide_integers, integer_mean, norm_root, reduce
from anycl.graph.dtypes import FLOAT64, INT64, is_float
from anycl.onnx.operators.activations import rounded_once
from anycl.onnx.operators.arithmetic import as_float
from anycl.onnx.registry import operator
from anycl.onnx.values import known_scalar, widened

Axes = tuple[int, ...]


def _mean(x: Array, axes: Axes, keep: bool) -> Array:
    if is_float(x.dtype):
        return xp.mean(x, axis=axes, keepdims=keep)
    if x.size == 0:
        return xp.sum(x, axis=axes, keepdims=keep)
    whole, rest = integer_mean(x, axes, keep)
    return whole + xp.astype((whole < 0) & (rest != 0), whole.dtype)  # rounded toward zero


def _as_float(x: Array) -> Array:
    """The result is an integer again, so it needs float64 even where that means work on the host."""
    return xp.astype(x, FLOAT64) if has_wide_integers(x) else as_float(x)


def _sum_of_squares(x: Array, axes: Axes, keep: bool) -> Array:
    return reduce(xp.square(widened(x)), "sum", axes, keep)


def _log_sum_exp(x: Array, axes: Axes, keep: bool) -> Array:
    x = _as_float(x)
    peak = reduce(x, "max", axes, True)
    peak = xp.where(xp.isinf(peak), 0, peak)
    result = xp.log(reduce(xp.exp(x - peak), "sum", axes, True)) + peak
    return result if keep else xp.squeeze(result, axes)


def _register(name: str, axes_input_since: int, function: Callable[[Array, Axes, bool], Array]) -> None:
    @operator(name)
    def by_attribute(x: Array, *, axes: Sequence[int] = (), keepdims: int = 1) -> Array:
        return xp.astype(function(x, checked_axes(axes or None, x.ndim), bool(keepdims)), x.dtype)

    @operator(name, since=axes_input_since)
    def by_input(
        x: Array, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        given = [] if axes is None else known_values(axes)
        if not given and noop_with_empty_axes:
            return xp.astype(function(x, (), bool(keepdims)), x.dtype)
        return by_attribute(x, axes=given, keepdims=keepdims)


_register("ReduceSum", 13, lambda x, axes, keep: reduce(x, "sum", axes, keep))
_register("ReduceProd", 18, lambda x, axes, keep: reduce(x, "prod", axes, keep))
_register("ReduceMax", 18, lambda x, axes, keep: reduce(x, "max", axes, keep))
_register("ReduceMin", 18, lambda x, axes, keep: reduce(x, "min", axes, keep))
_register("ReduceMean", 18, _mean)
_register("ReduceSumSquare", 18, _sum_of_squares)
_register("ReduceL1", 18, lambda x, axes, keep: reduce(xp.abs(x), "sum", axes, keep))
_register("ReduceL2", 18, lambda x, axes, keep: norm_root(_sum_of_squares(_as_float(x), axes, keep)))
_register("ReduceLogSum", 18, lambda x, axes, keep: xp.log(reduce(_as_float(x), "sum", axes, keep)))
_register("ReduceLogSumExp", 18, _log_sum_exp)


def _register_position(name: str, find: Callable[..., Array]) -> None:
    @operator(name)
    def position(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if not select_last_index:
            return find(x, axis=axis, keepdims=bool(keepdims))
        return xp.astype(
            x.shape[axis] - 1 - find(xp.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims)), INT64
        )


_register_position("ArgMax", xp.argmax)
_register_position("ArgMin", xp.argmin)


def _register_running(name: str, since: int, accumulate: Callable[..., Array]) -> None:
    @operator(name, since=since)
    def running(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        place, direction = int(known_scalar(axis)), -1 if reverse else 1
        rows = xp.moveaxis(x, place, -1)[..., ::direction]
        result = accumulate(rows, axis=-1, dtype=x.dtype, include_initial=bool(exclusive))
        return xp.moveaxis((result[..., :-1] if exclusive else result)[..., ::direction], -1, place)


_register_running("CumSum", 11, xp.cumulative_sum)
_register_running("CumProd", 26, xp.cumulative_prod)


@operator("LogCumSumExp", since=29)
@rounded_once
def log_cumulative_sum_exp(x: Array, *, axis: int = 0) -> Array:
    # No one shift suits every prefix, so prefixes are doubled in length with a stable sum of two.
    rows, reach = xp.moveaxis(x, axis, -1), 1
    while reach < rows.shape[-1]:
        earlier = nn.pad(rows, [*[(0, 0)] * (x.ndim - 1), (reach, -reach)], -np.inf)
        gap = xp.where(rows == earlier, 0, xp.abs(rows - earlier))
        rows, reach = xp.maximum(rows, earlier) + xp.log1p(xp.exp(-gap)), 2 * reach
    return xp.moveaxis(rows, -1, axis)
