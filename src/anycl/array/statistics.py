"""Reductions and running reductions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anycl.array.core import Array
from anycl.array.creation import arange, astype
from anycl.array.elementwise import isnan, sqrt, where
from anycl.array.manipulation import concat, moveaxis, reshape
from anycl.array.promotion import checked_axes, checked_axis
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, FLOAT32, INT64, computed_as, identity, is_float, kind_of
from anycl.graph.sizes import product

Axes = int | Sequence[int] | None


def reduce(x: Array, reduction: str, axis: Axes, keepdims: bool) -> Array:
    """The "sum", "prod", "max" or "min" in the dtype of `x`. Over no elements it is the identity."""
    axes = checked_axes(axis, x.ndim)
    node = primitives.reduce(x.node, reduction, axes)
    kept = [size for place, size in enumerate(node.shape) if keepdims or place not in axes]
    return x.like(primitives.reshape(node, kept))


def _accumulated(x: Array, dtype: Any) -> Array:
    if dtype is None and not is_float(x.dtype):
        dtype = np.uint64 if kind_of(x.dtype) == "unsigned" else INT64
    return x if dtype is None else astype(x, dtype)


def _count(x: Array, axis: Axes) -> Any:
    return product(x.shape[place] for place in checked_axes(axis, x.ndim))


def _extreme(x: Array, reduction: str, axis: Axes, keepdims: bool) -> Array:
    if _count(x, axis) == 0:
        raise InputError(f"an array of shape {x.shape} has no {reduction} along axis {axis}")
    return reduce(x, reduction, axis, keepdims)


def sum(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    return reduce(_accumulated(x, dtype), "sum", axis, keepdims)


def prod(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    return reduce(_accumulated(x, dtype), "prod", axis, keepdims)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _extreme(x, "max", axis, keepdims)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return _extreme(x, "min", axis, keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return reduce(astype(x, BOOL), "max", axis, keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return reduce(astype(x, BOOL), "min", axis, keepdims)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    dtype = x.dtype if is_float(x.dtype) else FLOAT32
    # A 16-bit sum could overflow where the mean does not.
    return astype(sum(x, axis=axis, dtype=computed_as(dtype), keepdims=keepdims) / _count(x, axis), dtype)


def var(x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    return astype(_variance(x, axis, correction, keepdims), _float_of(x))


def std(x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    return astype(sqrt(_variance(x, axis, correction, keepdims)), _float_of(x))


def _float_of(x: Array) -> np.dtype:
    return x.dtype if is_float(x.dtype) else FLOAT32


def _variance(x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    x = astype(x, computed_as(_float_of(x)))
    deviations = x - mean(x, axis=axis, keepdims=True)
    squares = sum(deviations * deviations, axis=axis, keepdims=keepdims)
    freedom = _count(x, axis) - (int(correction) if correction == int(correction) else correction)
    return squares / freedom if freedom > 0 else squares * np.nan


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return sum(astype(x, BOOL), axis=axis, keepdims=keepdims)


def _position(x: Array, reduction: str, axis: int | None, keepdims: bool) -> Array:
    if axis is None:
        return reshape(_position(reshape(x, (x.size,)), reduction, 0, False), (1,) * (x.ndim * keepdims))
    axis = checked_axis(axis, x.ndim)
    found = x == _extreme(x, reduction, axis, True)
    places = reshape(
        arange(x.shape[axis], device=x.device), primitives.replaced((1,) * x.ndim, axis, x.shape[axis])
    )
    candidates = where(found | isnan(x) if is_float(x.dtype) else found, places, x.shape[axis])
    return reduce(candidates, "min", axis, keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return _position(x, "max", axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return _position(x, "min", axis, keepdims)


def _running(x: Array, reduction: str, axis: int | None, include_initial: bool) -> Array:
    if axis is None and x.ndim != 1:
        raise InputError(f"a running {reduction} of an array of shape {x.shape} needs an axis")
    rows = moveaxis(x, axis or 0, -1)
    result = x.like(primitives.scan(rows.node, reduction))
    if include_initial:
        first = primitives.fill(identity(reduction, x.dtype), (*rows.shape[:-1], 1), x.dtype)
        result = concat([x.like(first), result], axis=-1)
    return moveaxis(result, -1, axis or 0)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _running(_accumulated(x, dtype), "sum", axis, include_initial)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _running(_accumulated(x, dtype), "prod", axis, include_initial)
