"""Sorting, searching and sets. NaN sorts last."""

from typing import Any, NamedTuple

import numpy as np

from anycl.array.complex_parts import parts, promoted
from anycl.array.core import Array, ComplexArray, on_array
from anycl.array.creation import arange, asarray, full, zeros_like
from anycl.array.elementwise import isnan, logical_not, minimum, where
from anycl.array.gathering import flat_nonzero, index_node, masked, scatter, take, take_along_axis
from anycl.array.manipulation import broadcast_to, concat, flip, moveaxis, reshape
from anycl.array.promotion import checked_axis
from anycl.array.statistics import any as any_of
from anycl.array.statistics import cumulative_sum
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, INT64, is_float


def _sorted_parts(x: Array) -> tuple[Array, Array]:
    """Complex numbers sort by their real part, and then by their imaginary part."""
    real, imaginary = parts(x)
    return where(isnan(imaginary), imaginary, real), imaginary


@on_array
def argsort(
    x: Array,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    """Always stable, whatever the `kind`."""
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    if isinstance(x, ComplexArray):
        real, imaginary = _sorted_parts(x)
        order = argsort(imaginary, axis=axis, descending=descending)
        major = argsort(take_along_axis(real, order, axis=axis), axis=axis, descending=descending)
        return take_along_axis(order, major, axis=axis)
    rows = moveaxis(x, axis, -1)
    if descending:
        # Sorting the reversed row, and reversing that, keeps equal elements in their order.
        order = rows.shape[-1] - 1 - flip(x.like(primitives.argsort(flip(rows, axis=-1).node)), axis=-1)
    else:
        order = x.like(primitives.argsort(rows.node))
    return +moveaxis(order, -1, axis)


@on_array
def sort(
    x: Array,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    rows = moveaxis(x, axis, -1)
    rows = flip(rows, axis=-1) if descending else rows
    rising = take_along_axis(rows, argsort(rows))
    return +moveaxis(flip(rising, axis=-1) if descending else rising, -1, axis)


@on_array
def nonzero(x: Array, /) -> tuple[Array, ...]:
    if not x.ndim:
        raise InputError("nonzero needs an array with at least one axis")
    positions, indices = flat_nonzero(x), []
    for extent in reversed(x.shape[1:]):
        indices.append(positions % extent)
        positions = positions // extent
    return (positions, *reversed(indices))


def _sorts_before(left: Array, right: Array) -> Array:
    if isinstance(left, ComplexArray):
        (a, b), (c, d) = _sorted_parts(left), _sorted_parts(right)
        return _sorts_before(a, c) | (~_sorts_before(c, a) & _sorts_before(b, d))
    return (left < right) | (isnan(right) & ~isnan(left)) if is_float(left.dtype) else left < right


@on_array
def searchsorted(x1: Array, /, v: Any, side: str = "left", sorter: Array | None = None) -> Array:
    if side not in ("left", "right"):
        raise InputError(f"side must be 'left' or 'right', got {side!r}")
    if x1.ndim != 1:
        raise InputError(f"searchsorted searches a vector, got shape {x1.shape}")
    if sorter is not None and sorter.shape != x1.shape:
        raise InputError(f"a sorter of shape {sorter.shape} does not match an array of shape {x1.shape}")
    table, wanted = promoted(x1 if sorter is None else take(x1, sorter), v)
    count, step = table.shape[0], 1
    while step * 2 <= count:
        step *= 16  # spare steps do no harm, and let one kernel serve many lengths
    position = zeros_like(wanted, dtype=INT64)
    while step and count > 0:
        candidate = minimum(position + step, count)
        probe = take(table, candidate - 1)
        beyond = _sorts_before(probe, wanted) if side == "left" else ~_sorts_before(wanted, probe)
        position, step = where(beyond, candidate, position), step // 2
    return position


def isin(x1: Any, x2: Any, /, assume_unique: bool = False, invert: bool = False) -> Array:
    wanted, members = promoted(x1, x2)
    if members.size == 0:
        return full(wanted.shape, invert, dtype=BOOL, device=wanted.device)
    table = sort(reshape(members, (members.size,)))
    found = take(table, minimum(searchsorted(table, wanted), table.size - 1)) == wanted
    return logical_not(found) if invert else found


@on_array
def repeat(x: Array, /, repeats: Any, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    axis = checked_axis(axis, x.ndim)
    before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, Array | np.ndarray | list | tuple):
        spread = broadcast_to(reshape(x, (*before, count, 1, *after)), (*before, count, repeats, *after))
        return reshape(spread, (*before, count * repeats, *after), copy=True)
    counts = broadcast_to(x.like(index_node(x, asarray(repeats, device=x.device))), (count,))
    ends = cumulative_sum(counts, include_initial=True)
    if count and bool(any_of(counts < 0)):
        raise InputError("an element cannot be repeated a negative number of times")
    return take(x, searchsorted(ends[1:], arange(int(ends[-1]), device=x.device), side="right"), axis=axis)


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def run_starts(ordered: Array, *, equal_nan: bool = False) -> Array:
    """Whether each element of a sorted vector differs from the one before it."""
    differs = ordered[1:] != ordered[:-1]
    differs = differs & ~isnan(ordered[:-1]) if equal_nan and ordered.dtype.kind not in "biu" else differs
    return concat([full(min(ordered.size, 1), True, device=ordered.device), differs])


def run_lengths(starts: Array, total: int) -> Array:
    return concat([starts[1:], full(min(starts.size, 1), total, dtype=INT64, device=starts.device)]) - starts


@on_array
def unique_all(x: Array, /) -> UniqueAll:
    """The values rise. Each NaN is distinct."""
    flat = reshape(x, (x.size,))
    order = argsort(flat)
    begins = run_starts(take(flat, order))
    starts = flat_nonzero(begins)
    indices = take(order, starts)
    inverse = scatter(zeros_like(order), [order], cumulative_sum(begins) - 1, distinct=True)
    return UniqueAll(take(flat, indices), indices, reshape(inverse, x.shape), run_lengths(starts, x.size))


@on_array
def unique_counts(x: Array, /) -> UniqueCounts:
    ordered = sort(reshape(x, (x.size,)))
    starts = flat_nonzero(run_starts(ordered))
    return UniqueCounts(take(ordered, starts), run_lengths(starts, x.size))


@on_array
def unique_inverse(x: Array, /) -> UniqueInverse:
    result = unique_all(x)
    return UniqueInverse(result.values, result.inverse_indices)


@on_array
def unique_values(x: Array, /) -> Array:
    ordered = sort(reshape(x, (x.size,)))
    return masked(ordered, run_starts(ordered))
