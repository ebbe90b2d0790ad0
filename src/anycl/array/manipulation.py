"""Rearranging arrays without changing their elements."""

from collections.abc import Sequence
from typing import Any

import anycl.array.promotion as promotion
from anycl.array.complex_parts import promoted
from anycl.array.core import Array, ComplexArray, as_arrays, on_array, written
from anycl.array.promotion import as_shape, as_sizes, checked_axes, checked_axis
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.sizes import product

Axes = int | Sequence[int]


@on_array
def reshape(x: Array, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    sizes = list(as_sizes(shape))
    if order == "F":
        return reshape(x.T, sizes[::-1], copy=copy).T
    if order != "C":
        raise InputError(f"order must be 'C' or 'F', got {order!r}")
    if -1 in sizes:
        axis = sizes.index(-1)
        rest = product(sizes[:axis] + sizes[axis + 1 :])
        if -1 in sizes[axis + 1 :] or rest <= 0 or x.size % rest != 0:
            raise InputError(f"cannot reshape an array of shape {x.shape} to {tuple(sizes)}")
        sizes[axis] = x.size // rest
    return x._reshaped(as_shape(sizes), copy)


@on_array
def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    order = checked_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise InputError(f"axes {tuple(axes)} do not match an array of shape {x.shape}")
    return x._permuted(order)


@on_array
def moveaxis(x: Array, /, source: Axes, destination: Axes) -> Array:
    sources, destinations = checked_axes(source, x.ndim), checked_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise InputError(f"cannot move axes {source} to {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


@on_array
def matrix_transpose(x: Array, /) -> Array:
    return moveaxis(x, -1, -2)


@on_array
def expand_dims(x: Array, /, axis: Axes = 0) -> Array:
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    axes, sizes = checked_axes(axis, rank), iter(x.shape)
    return reshape(x, [1 if place in axes else next(sizes) for place in range(rank)])


@on_array
def squeeze(x: Array, /, axis: Axes | None = None) -> Array:
    ones = [place for place, size in enumerate(x.shape) if axis is None and size == 1]
    axes = checked_axes(ones if axis is None else axis, x.ndim)
    if any(x.shape[place] != 1 for place in axes):
        raise InputError(f"cannot squeeze axis {axis} of an array of shape {x.shape}")
    return reshape(x, [size for place, size in enumerate(x.shape) if place not in axes])


@on_array
def broadcast_to(x: Array, /, shape: Any) -> Array:
    return x._broadcast(as_shape(shape))


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[Any, ...]:
    return promotion.broadcast_shapes(*map(as_shape, shapes))


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    arrays = as_arrays(*arrays)
    shape = broadcast_shapes(*[array.shape for array in arrays])
    return tuple(broadcast_to(array, shape) for array in arrays)


def concat(arrays: Sequence[Array], /, axis: int | None = 0, out: Any = None, *, dtype: Any = None) -> Array:
    if len(arrays) == 0:
        raise InputError("there are no arrays to join")
    arrays = promoted(*arrays)
    arrays = arrays if dtype is None else [array.astype(dtype, casting="same_kind") for array in arrays]
    if axis is None:
        arrays, axis = [reshape(array, (array.size,)) for array in arrays], 0
    first, axis = arrays[0], checked_axis(axis, arrays[0].ndim)
    for array in arrays:
        if array.ndim != first.ndim or primitives.replaced(array.shape, axis, 0) != primitives.replaced(
            first.shape, axis, 0
        ):
            raise InputError(f"shapes {first.shape} and {array.shape} cannot be joined along axis {axis}")
    joined = first.like(primitives.concat([array._real.node for array in arrays], axis))
    return written(ComplexArray(joined) if isinstance(arrays[0], ComplexArray) else joined, out)


def stack(arrays: Sequence[Array], /, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Array:
    arrays = promoted(*arrays) if len(arrays) else []
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise InputError(f"arrays of shapes {arrays[0].shape} and {array.shape} cannot be stacked")
    return concat([expand_dims(array, axis) for array in arrays], axis, out, dtype=dtype)


@on_array
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    rows = moveaxis(x, axis, 0)
    return tuple(rows[position, ...] for position in range(len(rows)))


@on_array
def roll(x: Array, /, shift: Axes, axis: Axes | None = None) -> Array:
    if axis is None:
        return reshape(roll(reshape(x, (x.size,)), shift, axis=0), x.shape)
    axes = axis if isinstance(axis, Sequence) else (axis,)
    shifts = shift if isinstance(shift, Sequence) else (shift,) * len(axes)
    axes = (*axes,) * len(shifts) if len(axes) == 1 else axes
    if len(shifts) != len(axes):
        raise InputError(f"shifts {shift} do not match axes {axis}")
    for amount, place in zip(shifts, axes, strict=True):
        before = (slice(None),) * checked_axis(place, x.ndim)
        cut = -amount % max(x.shape[place], 1)
        x = concat([x[(*before, slice(cut, None))], x[(*before, slice(cut))]], axis=place)
    return +x


@on_array
def flip(x: Array, /, axis: Axes | None = None) -> Array:
    axes = checked_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if place in axes else 1) for place in range(x.ndim)) or ...]


@on_array
def tile(x: Array, /, reps: Any) -> Array:
    repetitions = as_shape(reps)
    rank = max(x.ndim, len(repetitions))
    sizes, counts = ((1,) * (rank - len(given)) + tuple(given) for given in (x.shape, repetitions))
    spaced = reshape(x, [part for size in sizes for part in (1, size)])
    repeated = broadcast_to(spaced, [part for pair in zip(counts, sizes, strict=True) for part in pair])
    return reshape(repeated, [count * size for count, size in zip(counts, sizes, strict=True)], copy=True)
