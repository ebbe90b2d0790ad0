"""Reading and writing the elements that indices name, and finding such indices."""

from collections.abc import Callable
from typing import Any

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.gathering import flat_index, partition, scatter, scatter_along_axis
from anycl.array.promotion import checked_axis
from anycl.errors import BoundsError, DtypeError, InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, INT32, INT64, is_float, is_integer
from anycl.graph.sizes import Size, Symbolic, product
from anycl.onnx.registry import operator
from anycl.onnx.values import known_scalar, widened

_COMBINATIONS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector that lies along one axis of `rank`."""
    return xp.reshape(vector, primitives.replaced((1,) * rank, axis, vector.size))


@operator("Gather", moves=True)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = checked_axis(axis, x.ndim)
    if not is_integer(indices.dtype):
        raise DtypeError(f"indices must be integers, got {indices.dtype}")
    if indices.node.static and indices.size == 1:
        part = x[(*[slice(None)] * axis, known_scalar(indices))]
        return xp.reshape(part, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    return xp.take(x, indices, axis=axis)


def _check_within(x: Array, indices: Array, axis: int) -> None:
    pairs = enumerate(zip(indices.shape, x.shape, strict=False))
    if indices.ndim != x.ndim or any(place != axis and count > size for place, (count, size) in pairs):
        raise InputError(f"indices of shape {indices.shape} do not fit a tensor of shape {x.shape}")


@operator("GatherElements", since=11, moves=True)
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = checked_axis(axis, x.ndim)
    _check_within(x, indices, axis)
    shape = primitives.replaced(indices.shape, axis, x.shape[axis])
    source = x.like(primitives.slice_(x.node, (0,) * x.ndim, (1,) * x.ndim, shape))
    return xp.take_along_axis(source, indices, axis=axis)


def _coordinates(x: Array, indices: Array, first_axis: int) -> tuple[Array, list[Array]]:
    """One array of indices for each axis that they name. With none, they name a new axis of `x`."""
    if indices.ndim <= first_axis or first_axis + indices.shape[-1] > x.ndim:
        raise InputError(f"indices of shape {indices.shape} do not fit a tensor of shape {x.shape}")
    if indices.shape[-1] == 0:
        return xp.expand_dims(x, first_axis), [xp.zeros(indices.shape[:-1], dtype=INT64)]
    return x, [indices[..., place] for place in range(indices.shape[-1])]


@operator("GatherND", since=11, moves=True)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    x, coordinates = _coordinates(x, indices, batch_dims)
    end = batch_dims + len(coordinates)
    batch, named, rest = x.shape[:batch_dims], x.shape[batch_dims:end], x.shape[end:]
    rows = xp.reshape(x, (*batch, product(named), product(rest)))
    index_shape = (*indices.shape[:batch_dims], product(indices.shape[batch_dims:-1]), 1)
    taken = xp.take_along_axis(rows, xp.reshape(flat_index(x, coordinates, named), index_shape), axis=-2)
    return xp.reshape(taken, (*indices.shape[:-1], *rest))


def _scattered(write: Callable[..., Array], x: Array, updates: Array, reduction: str) -> Array:
    """`write(x, values, combine=)` is a scatter that knows its indices."""
    if reduction == "mean":
        counts = write(xp.ones_like(x, dtype=INT32), 1, combine="sum")
        sums = write(widened(x) if is_float(x.dtype) else xp.astype(x, INT64), updates, combine="sum")
        return xp.astype(sums / counts if is_float(x.dtype) else sums // counts, x.dtype)
    if reduction not in _COMBINATIONS:
        raise InputError(f"there is no reduction {reduction!r}")
    return write(x, updates, combine=_COMBINATIONS[reduction])


@operator("Scatter", since=9, moves=True)
@operator("ScatterElements", since=11, moves=True)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    _check_within(x, indices, checked_axis(axis, x.ndim))
    if updates.shape != indices.shape:
        raise InputError(f"updates of shape {updates.shape} do not match indices of shape {indices.shape}")

    def write(base: Array, values: Any, combine: str | None) -> Array:
        return scatter_along_axis(base, indices, values, axis=axis, combine=combine)

    return _scattered(write, x, updates, reduction)


@operator("ScatterND", since=11, moves=True)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    base, coordinates = _coordinates(x, indices, 0)
    if updates.shape != (*indices.shape[:-1], *base.shape[len(coordinates) :]):
        raise InputError(f"updates of shape {updates.shape} do not match indices of shape {indices.shape}")

    def write(base: Array, values: Any, combine: str | None) -> Array:
        return scatter(base, coordinates, values, combine=combine)

    return xp.reshape(_scattered(write, base, updates, reduction), x.shape)


@operator("TensorScatter", since=24, moves=True)
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    axis = checked_axis(axis, cache.ndim)
    room, count = cache.shape[axis], update.shape[axis]
    if axis == 0 or count > room or primitives.replaced(update.shape, axis, room) != cache.shape:
        raise InputError(f"an update of shape {update.shape} does not fit a cache of shape {cache.shape}")
    if mode not in ("linear", "circular"):
        raise InputError(f"mode must be linear or circular, got {mode!r}")
    places = xp.arange(count) if starts is None else xp.arange(count) + starts[:, None]
    index = [xp.arange(cache.shape[0])[:, None], places % room if mode == "circular" else places]
    return xp.moveaxis(scatter(xp.moveaxis(cache, axis, 1), index, xp.moveaxis(update, axis, 1)), 1, axis)


@operator("ReverseSequence", since=10, moves=True)
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    if {batch_axis, time_axis} != {0, 1} or lengths.shape != (x.shape[batch_axis],):
        raise InputError(f"lengths of shape {lengths.shape} do not match a tensor of shape {x.shape}")
    times, lengths = (
        along(xp.arange(x.shape[time_axis]), time_axis, x.ndim),
        along(lengths, batch_axis, x.ndim),
    )
    return xp.take_along_axis(x, xp.where(times < lengths, lengths - 1 - times, times), axis=time_axis)


@operator("OneHot", since=9, moves=True)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1, opset: int) -> Array:
    count = known_scalar(depth)
    count = count if isinstance(count, Symbolic) else int(count)
    if count < 1 or values.shape != (2,):
        raise InputError(f"it needs a positive depth and two values, got {count} and shape {values.shape}")
    axis = checked_axis(axis, indices.ndim + 1)
    chosen = xp.expand_dims(xp.astype(indices, INT64), axis)
    if opset >= 11:
        chosen = xp.where(chosen < 0, chosen + count, chosen)
    return xp.where(chosen == along(xp.arange(count), axis, chosen.ndim), values[1], values[0])


def _true_places(mask: Array, count: Array | None) -> Array:
    """The runner counts the true elements in a node of its own, so that the count can become a size."""
    places, total = partition(mask)
    length: Size = known_scalar(total if count is None else count)
    return places[:length]


@operator("NonZero", since=9)
def non_zero(x: Array, count: Array | None = None) -> Array:
    places = _true_places(xp.astype(x, BOOL), count)
    if x.ndim == 0 or x.size == 0:
        return xp.zeros((x.ndim, places.size), dtype=INT64)
    rows = []
    for extent in x.shape[:0:-1]:
        rows.append(places % extent)
        places = places // extent
    return xp.stack([places, *reversed(rows)])


@operator("Compress", since=9, moves=True)
def compress(x: Array, condition: Array, count: Array | None = None, *, axis: int | None = None) -> Array:
    return xp.take(x, _true_places(condition, count), axis=axis)


@operator("TopK")
def top_k_by_attribute(x: Array, *, k: Size, axis: int = -1, largest: int = 1) -> tuple[Array, Array]:
    axis = checked_axis(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise BoundsError(f"cannot take the top {k} of {x.shape[axis]} elements")
    if k == 1 and largest:
        order = xp.argmax(x, axis=axis, keepdims=True)
    else:
        order = x.like(primitives.narrow(xp.argsort(x, axis=axis, descending=bool(largest)).node, axis, 0, k))
    return xp.take_along_axis(x, order, axis=axis), order


@operator("TopK", since=10)
def top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    return top_k_by_attribute(x, k=known_scalar(k), axis=axis, largest=largest)
