"""Reductions and running reductions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anycl.array.complex_parts import each_part, from_parts, inexact, parts, promoted
from anycl.array.core import Array, ComplexArray, evaluate, on_array
from anycl.array.creation import arange, asarray, astype, full
from anycl.array.custom_derivatives import with_derivative
from anycl.array.elementwise import (
    add,
    isnan,
    logical_not,
    logical_or,
    maximum,
    minimum,
    multiply,
    sqrt,
    where,
)
from anycl.array.manipulation import broadcast_to, concat, moveaxis, reshape
from anycl.array.promotion import checked_axes, checked_axis, real_dtype
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, INT64, computed_as, identity, kind_of
from anycl.graph.sizes import product

Axes = int | Sequence[int] | None


def reduce(x: Array, reduction: str, axis: Axes, keepdims: bool) -> Array:
    """The "sum", "prod", "max" or "min" in the dtype of `x`. Over no elements it is the identity."""
    axes = checked_axes(axis, x.ndim)
    if isinstance(x, ComplexArray) and reduction == "sum":
        return each_part(lambda part: reduce(part, reduction, axes, keepdims), x)
    if isinstance(x, ComplexArray) and reduction == "prod":
        return by_halves(multiply, x, axes, keepdims)
    if isinstance(x, ComplexArray):
        # As in a sort, the imaginary part decides between equal real parts.
        real, imaginary = parts(x)
        best = reduce(where(isnan(imaginary), imaginary, real), reduction, axes, True)
        others = where(real == best, imaginary, identity(reduction, real.dtype))
        second = reduce(where(isnan(best), best, others), reduction, axes, keepdims)
        return from_parts(reshape(best, second.shape), second)
    node = primitives.reduce(x.node, reduction, axes)
    kept = [size for place, size in enumerate(node.shape) if keepdims or place not in axes]
    return x.like(primitives.reshape(node, kept))


def by_halves(function: Callable[[Array, Array], Array], x: Array, axis: Axes, keepdims: bool) -> Array:
    """A reduction by one of NumPy's associative ufuncs, for which there is no kernel."""
    axes = checked_axes(axis, x.ndim)
    kept = [
        1 if place in axes else size for place, size in enumerate(x.shape) if keepdims or place not in axes
    ]
    rows = reshape(moveaxis(x, axes, range(len(axes))), (_count(x, axes), *kept))
    while (half := rows.shape[0] // 2) > 0:
        rows = concat([function(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    if rows.shape[0]:
        return +rows[0]
    if (neutral := getattr(np, function.__name__).identity) is None:
        raise InputError(f"an array of shape {x.shape} has no {function.__name__} along axis {axis}")
    return astype(full(kept, neutral, device=x.device), x.dtype)


def accumulated(x: Array, dtype: Any) -> Array:
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.uint64 if kind_of(x.dtype) == "unsigned" else INT64
    return x if dtype is None else astype(x, dtype, copy=False)


def _count(x: Array, axis: Axes) -> Any:
    return product(x.shape[place] for place in checked_axes(axis, x.ndim))


def _extreme(x: Array, reduction: str, axis: Axes, keepdims: bool) -> Array:
    if _count(x, axis) == 0:
        raise InputError(f"an array of shape {x.shape} has no {reduction} along axis {axis}")
    return reduce(x, reduction, axis, keepdims)


def _reduction(x: Array, reduction: str, axis: Axes, keepdims: bool, initial: Any, counted: Any) -> Array:
    if counted is not True:
        neutral = identity(reduction, real_dtype(x.dtype))
        x = where(asarray(counted, device=x.device), x, full((), neutral, x.dtype, device=x.device))
    if initial is not None:
        combined = {"sum": add, "prod": multiply, "max": maximum, "min": minimum}[reduction]
        return combined(reduce(x, reduction, axis, keepdims), full((), initial, x.dtype, device=x.device))
    if reduction in ("sum", "prod"):
        return reduce(x, reduction, axis, keepdims)
    if counted is not True:
        raise InputError(f"a {reduction} with `where` needs an `initial` value")
    return _extreme(x, reduction, axis, keepdims)


@on_array
def sum(
    x: Array,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return _reduction(accumulated(x, dtype), "sum", axis, keepdims, initial, where)


@on_array
def prod(
    x: Array,
    /,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    return _reduction(accumulated(x, dtype), "prod", axis, keepdims, initial, where)


@on_array
def max(
    x: Array, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return _reduction(x, "max", axis, keepdims, initial, where)


@on_array
def min(
    x: Array, /, axis: Axes = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    return _reduction(x, "min", axis, keepdims, initial, where)


@on_array
def any(x: Array, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return reduce(astype(x, BOOL) if where is True else astype(x, BOOL) & where, "max", axis, keepdims)


@on_array
def all(x: Array, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Array:
    return reduce(
        astype(x, BOOL) if where is True else logical_or(x, logical_not(asarray(where, device=x.device))),
        "min",
        axis,
        keepdims,
    )


def _working(dtype: np.dtype) -> np.dtype:
    """A 16-bit sum could overflow where a mean does not."""
    return dtype if dtype.kind == "c" else computed_as(inexact(dtype))


def has_wide_integers(x: Array) -> bool:
    """Whether float32 would round some values of the dtype of `x`."""
    return x.dtype.kind in "iu" and x.dtype.itemsize >= 4


def integer_mean(x: Array, axis: Axes, keepdims: bool) -> tuple[Array, Array]:
    """The exact mean of one or more integers: its floor in 64 bits, and the sum's remainder."""
    count = _count(x, axis)
    if x.dtype.itemsize < 8:
        total = sum(x, axis=axis, keepdims=keepdims)
        return total // count, total % count
    # The sum itself could overflow, so this is a long division of the sums of the two halves.
    high = sum(x >> 32, axis=axis, keepdims=keepdims)
    low = sum(x & 0xFFFFFFFF, axis=axis, dtype=np.uint64, keepdims=keepdims)
    rest = (astype(high % count, np.uint64) << 32) + low
    return (high // count << 32) + astype(rest // count, x.dtype), astype(rest % count, x.dtype)


@on_array
def mean(
    x: Array, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    if dtype is not None:
        return astype(mean(astype(x, dtype, copy=False), axis, keepdims=keepdims, where=where), dtype)
    if where is not True:
        total = sum(x, axis, _working(x.dtype), keepdims=keepdims, where=where)
        return astype(total / _counted(x, axis, keepdims, where), inexact(x.dtype))
    if has_wide_integers(x) and (count := _count(x, axis)) > 0:
        whole, rest = integer_mean(x, axis, keepdims)
        # With both parts of one sign, a small negative mean does not cancel.
        is_negative = astype(whole < 0, whole.dtype)
        return astype(whole + is_negative, float) + astype(rest - is_negative * count, float) / count
    total = sum(x, axis=axis, dtype=_working(x.dtype), keepdims=keepdims)
    return astype(total / _count(x, axis), inexact(x.dtype), copy=False)


def _counted(x: Array, axis: Axes, keepdims: bool, counted: Any) -> Array:
    return count_nonzero(broadcast_to(asarray(counted, device=x.device), x.shape), axis, keepdims=keepdims)


def norm_root(total: Array, degree: float = 2) -> Array:
    """The root of a sum of powers. Its slope at 0 is taken for 0, so that zeros do not get NaN gradients."""

    def rule(root: Array, g: Array) -> list[Array]:
        return [g * root / (degree * where(total == 0, 1, total))]

    return with_derivative(sqrt(total) if degree == 2 else total ** (1 / degree), [total], rule)


def _spread(name: str, finish: Callable[[Array], Array]) -> Callable[..., Array]:
    def spread(
        x: Array,
        /,
        axis: Axes = None,
        dtype: Any = None,
        *,
        correction: float = 0.0,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
    ) -> Array:
        if ddof and correction:
            raise InputError(f"{name} takes ddof or correction, not both")
        x, correction = x if dtype is None else astype(x, dtype, copy=False), correction or ddof
        if where is True:
            variance = _variance(x, axis, correction, keepdims)
        else:
            wide = astype(x, _working(x.dtype), copy=False)
            squares = abs(wide - mean(wide, axis, keepdims=True, where=where)) ** 2
            freedom = astype(_counted(x, axis, keepdims, where), squares.dtype) - correction
            variance = sum(squares, axis, keepdims=keepdims, where=where) / maximum(freedom, 0)
        return astype(finish(variance), real_dtype(inexact(x.dtype)), copy=False)

    spread.__name__ = spread.__qualname__ = name
    return on_array(spread)


var, std = _spread("var", lambda variance: variance), _spread("std", norm_root)


def _deviations(x: Array, axis: Axes) -> Array:
    # Float32 holds 16-bit integers, but rounds their mean by more than a nearly flat row deviates.
    if x.dtype.kind not in "iu" or x.dtype.itemsize == 1 or _count(x, axis) == 0:
        x = astype(x, _working(x.dtype), copy=False)
        return x - mean(x, axis=axis, keepdims=True)
    whole, rest = integer_mean(x, axis, True)
    whole = astype(whole, x.dtype)
    # Only the unsigned type holds the distance between any two values.
    distances = astype(astype(maximum(x, whole) - minimum(x, whole), f"uint{8 * x.dtype.itemsize}"), float)
    return where(x < whole, -distances, distances) - astype(rest, float) / _count(x, axis)


def _variance(x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    if isinstance(x, ComplexArray):
        real, imaginary = (_variance(part, axis, correction, keepdims) for part in parts(x))
        return real + imaginary
    # The squares of 64-bit integers fit float32, but their sum need not.
    unit = 2.0**16 if has_wide_integers(x) else 1
    deviations = _deviations(x, axis) / unit
    squares = sum(deviations * deviations, axis=axis, keepdims=keepdims)
    freedom = _count(x, axis) - (int(correction) if correction == int(correction) else correction)
    return squares / freedom * unit**2 if freedom > 0 else squares * np.nan


@on_array
def count_nonzero(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return sum(astype(x, BOOL), axis=axis, keepdims=keepdims)


def _position(x: Array, reduction: str, axis: int | None, keepdims: bool) -> Array:
    if axis is None:
        return reshape(_position(reshape(x, (x.size,)), reduction, 0, False), (1,) * (x.ndim * keepdims))
    axis = checked_axis(axis, x.ndim)
    found = x == _extreme(x, reduction, axis, True)
    places = reshape(
        arange(x.shape[axis], device=x.device), primitives.replaced((1,) * x.ndim, axis, x.shape[axis])
    )
    candidates = where(found | isnan(x) if x.dtype.kind not in "biu" else found, places, x.shape[axis])
    return reduce(candidates, "min", axis, keepdims)


@on_array
def argmax(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(x, "max", axis, keepdims)


@on_array
def argmin(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(x, "min", axis, keepdims)


def running(x: Array, reduction: str, axis: int | None, include_initial: bool) -> Array:
    if axis is None and x.ndim > 1:
        raise InputError(f"a running {reduction} of an array of shape {x.shape} needs an axis")
    rows = moveaxis(x if x.ndim else x[None], axis or 0, -1)
    result = _scan(rows, reduction)
    if include_initial:
        first = full((*rows.shape[:-1], 1), identity(reduction, x.dtype), dtype=x.dtype, device=x.device)
        result = concat([first, result], axis=-1)
    return +moveaxis(result, -1, axis or 0)


def _scan(rows: Array, reduction: str) -> Array:
    if not isinstance(rows, ComplexArray):
        return rows.like(primitives.scan(rows.node, reduction))
    if reduction == "sum":
        return each_part(lambda part: _scan(part, reduction), rows)
    # Each round doubles the run of elements that a place has multiplied.
    reach = 1
    while reach < rows.shape[-1]:
        rows = concat([rows[..., :reach], rows[..., reach:] * rows[..., :-reach]], axis=-1)
        evaluate(rows)
        reach *= 2
    return rows


@on_array
def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return running(accumulated(x, dtype), "sum", axis, include_initial)


@on_array
def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return running(accumulated(x, dtype), "prod", axis, include_initial)


@on_array
def diff(x: Array, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    axis = checked_axis(axis, x.ndim)
    if n < 0:
        raise InputError(f"diff needs an order of 0 or more, got {n}")
    edge = primitives.replaced(x.shape, axis, 1)
    pieces = promoted(*[piece for piece in (prepend, x, append) if piece is not None])
    x = concat([piece if piece.ndim else broadcast_to(piece, edge) for piece in pieces], axis=axis)
    before = (slice(None),) * axis
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x
