"""Choosing, placing and removing elements, and sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.complex_parts import promoted
from anycl.array.core import Array, as_arrays, as_operands, on_array, written
from anycl.array.gathering import flat_index, flat_nonzero, masked, scatter
from anycl.array.habits.shapes import along
from anycl.array.promotion import as_shape, as_sizes, checked_axis
from anycl.array.sorting import run_lengths, run_starts
from anycl.errors import BoundsError, InputError
from anycl.graph import primitives
from anycl.runtime import Device


def _flat_or(x: Array, axis: int | None) -> tuple[Array, int]:
    return (x.ravel(), 0) if axis is None else (x, checked_axis(axis, x.ndim))


@on_array
def flatnonzero(x: Array, /) -> Array:
    return flat_nonzero(x)


@on_array
def argwhere(x: Array, /) -> Array:
    return xp.stack(xp.nonzero(x), 1) if x.ndim else argwhere(x[None])[:, :0]


def compress(condition: Any, x: Any, /, axis: int | None = None) -> Array:
    condition, x = as_arrays(condition, x)
    return xp.take(x, flat_nonzero(condition), axis)


def extract(condition: Any, x: Any, /) -> Array:
    return compress(condition, x)


@on_array
def choose(x: Array, /, choices: Sequence[Any], mode: str = "raise") -> Array:
    x, *arrays = xp.broadcast_arrays(x, *promoted(x.astype(bool), *choices)[1:])
    if mode == "raise":
        x = xp.where(x < 0, len(arrays), x)
    rows = xp.take(xp.arange(len(arrays), device=x.device), x, mode=mode)
    return xp.take_along_axis(xp.stack(arrays), rows[None], 0)[0]


@on_array
def unravel_index(indices: Array, /, shape: Any) -> tuple[Array, ...]:
    shape, coordinates = as_shape(shape), []
    if xp.any((indices < 0) | (indices >= int(np.prod(shape)))):
        raise BoundsError(f"an index is out of range for an array of shape {shape}")
    for extent in reversed(shape):
        indices, coordinate = divmod(indices.astype(int), extent)
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))


def ravel_multi_index(multi_index: Sequence[Any], /, dims: Any) -> Array:
    coordinates, dims = as_arrays(*multi_index), as_shape(dims)
    if len(coordinates) != len(dims) or any(
        xp.any((x < 0) | (x >= n)) for x, n in zip(coordinates, dims, strict=True)
    ):
        raise BoundsError(f"an index does not fit an array of shape {dims}")
    return flat_index(coordinates[0], coordinates, dims)


def ix_(*sequences: Any) -> tuple[Array, ...]:
    vectors = [flat_nonzero(x) if x.dtype == bool else x for x in as_arrays(*sequences)]
    return xp.meshgrid(*vectors, indexing="ij", sparse=True)


def diag_indices(n: int, ndim: int = 2, *, device: Device | str | None = None) -> tuple[Array, ...]:
    return (xp.arange(n, device=device),) * ndim


def tril_indices(n: int, k: int = 0, m: int | None = None, *, device: Device | str | None = None) -> Any:
    return xp.nonzero(xp.tri(n, m, k, bool, device=device))


def triu_indices(n: int, k: int = 0, m: int | None = None, *, device: Device | str | None = None) -> Any:
    return xp.nonzero(~xp.tri(n, m, k - 1, bool, device=device))


def trim_zeros(filt: Any, trim: str = "fb") -> Array:
    (x,), trim = as_arrays(filt), trim.lower()
    if x.ndim != 1 or trim not in ("f", "b", "fb", "bf"):
        raise InputError(f"trim_zeros takes a vector and 'f', 'b' or 'fb', got shape {x.shape} and {trim!r}")
    if not (places := flat_nonzero(x)).size:
        return x[:0]
    return x[int(places[0]) if "f" in trim else None : int(places[-1]) + 1 if "b" in trim else None]


def _target(x: Any) -> Array:
    if not isinstance(x, Array):
        raise InputError(f"only an anycl array can be written to, got {type(x).__name__}")
    return x


def put(x: Array, /, ind: Any, v: Any) -> None:
    _, places, values = as_arrays(_target(x), ind, xp.asarray(v, x.dtype, device=x.device))
    x.flat[places.ravel()] = xp.resize(values, places.size)


def putmask(x: Array, /, mask: Any, values: Any) -> None:
    repeated = xp.resize(xp.asarray(values, _target(x).dtype, device=x.device), x.shape)
    x[...] = xp.where(as_arrays(x, mask)[1].reshape(x.shape), repeated, x)


def put_along_axis(x: Array, indices: Array, values: Any, axis: int) -> None:
    grid = list(ix_(*[xp.arange(extent, device=x.device) for extent in _target(x).shape]))
    grid[checked_axis(axis, x.ndim)] = indices
    x[tuple(grid)] = values


def copyto(dst: Array, src: Any, *, where: Any = True) -> None:
    written(xp.where(*as_operands(where, src, _target(dst))), dst)


def fill_diagonal(x: Array, /, val: Any) -> None:
    if _target(x).ndim < 2:
        raise InputError(f"an array of shape {x.shape} has no diagonal")
    values = xp.resize(xp.asarray(val, x.dtype, device=x.device), min(x.shape))
    x[diag_indices(min(x.shape), x.ndim, device=x.device)] = values


@on_array
def delete(x: Array, /, obj: Any, axis: int | None = None) -> Array:
    x, axis = _flat_or(x, axis)
    kept = xp.ones(x.shape[axis], bool, device=x.device)
    kept[obj] = False
    return compress(kept, x, axis)


@on_array
def insert(x: Array, /, obj: Any, values: Any, axis: int | None = None) -> Array:
    (x, axis), values = _flat_or(x, axis), xp.asarray(values, x.dtype, device=x.device)
    count = x.shape[axis]
    places = np.arange(*obj.indices(count)) if isinstance(obj, slice) else np.asarray(obj, np.intp)
    if places.ndim > 1 or (np.abs(places) > count).any():
        raise BoundsError(f"cannot insert at {obj} in an axis of {count} elements")
    if places.size == 1:
        values = xp.array(values, ndmin=x.ndim)
        values = values if places.ndim else xp.moveaxis(values, 0, axis)
        added = xp.broadcast_to(values, primitives.replaced(x.shape, axis, values.shape[axis]))
        return xp.concat(
            [x[along(axis, slice(places.item()))], added, x[along(axis, slice(places.item(), None))]], axis
        )
    added = xp.broadcast_to(values, primitives.replaced(x.shape, axis, places.size))
    keys = xp.concat(
        [
            xp.asarray(np.where(places < 0, places + count, places), device=x.device),
            xp.arange(count, device=x.device),
        ]
    )
    return xp.take(xp.concat([added, x], axis), xp.argsort(keys), axis)


@on_array
def argpartition(x: Array, /, kth: Any, axis: int | None = -1) -> Array:
    """A whole sort, which is a partition at every place."""
    x, axis = _flat_or(x, axis)
    if not all(-x.shape[axis] <= place < x.shape[axis] for place in as_sizes(kth)):
        raise BoundsError(f"kth={kth} is out of range for an axis of {x.shape[axis]} elements")
    return xp.argsort(x, axis)


@on_array
def partition(x: Array, /, kth: Any, axis: int | None = -1) -> Array:
    argpartition(x, kth, axis)  # which checks the arguments, and is never computed
    return xp.sort(x, axis)


def lexsort(keys: Sequence[Any], axis: int = -1) -> Array:
    first, *others = as_arrays(*keys)
    order = xp.argsort(first, axis)
    for key in others:
        order = xp.take_along_axis(order, xp.argsort(xp.take_along_axis(key, order, axis), axis), axis)
    return order


@on_array
def unique(
    x: Array,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    if axis is None and not (return_index or return_inverse):
        ordered = xp.sort(x, None)
        begins = run_starts(ordered, equal_nan=equal_nan)
        if not return_counts:
            return masked(ordered, begins)
        starts = flat_nonzero(begins)
        return xp.take(ordered, starts), run_lengths(starts, x.size)
    if axis is None:
        order = xp.argsort(x, None)
        begins = run_starts(xp.take(x, order), equal_nan=equal_nan)
    else:
        rows = xp.moveaxis(x, axis, 0)
        rows = rows.reshape(len(rows), rows.size // max(len(rows), 1))
        order = lexsort(rows.T[::-1]) if rows.size else xp.arange(len(rows), device=x.device)
        begins = xp.concat([order[:1] >= 0, xp.any(rows[order[1:]] != rows[order[:-1]], 1)])
    starts = flat_nonzero(begins)
    first = xp.take(order, starts)
    inverse = scatter(xp.zeros_like(order), [order], xp.cumulative_sum(begins) - 1, distinct=True)
    results = first, inverse.reshape(x.shape) if axis is None else inverse, run_lengths(starts, order.size)
    wanted = [
        result
        for result, is_wanted in zip(results, (return_index, return_inverse, return_counts), strict=True)
        if is_wanted
    ]
    return (xp.take(x, first, axis), *wanted) if wanted else xp.take(x, first, axis)


def union1d(ar1: Any, ar2: Any) -> Array:
    return unique(xp.concat([ar1, ar2], None))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    arrays = promoted(ar1, ar2)
    common = (values := unique(arrays[0]))[xp.isin(values, arrays[1])]
    if not return_indices:
        return common
    sets = [unique(x, return_index=True) for x in arrays]
    return common, *[places[xp.searchsorted(values, common)] for values, places in sets]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    first, second = as_arrays(ar1, ar2)
    values = first.ravel() if assume_unique else unique(first)
    return values[xp.isin(values, second, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    return setdiff1d(union1d(ar1, ar2), intersect1d(ar1, ar2))
