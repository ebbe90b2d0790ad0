"""Reading and writing parts of arrays."""

from typing import Any

from anycl.array.core import Array, as_node, common_device
from anycl.array.manipulation import reshape
from anycl.array.promotion import as_size, broadcast_shapes, checked_axis
from anycl.errors import BoundsError, DtypeError, InputError
from anycl.graph import primitives
from anycl.graph.dtypes import INT64, is_integer
from anycl.graph.node import Node
from anycl.graph.sizes import Size, divide_up


def _slice_bounds(part: slice, extent: Size) -> tuple[Size, int, Size]:
    """The start, step and count of a slice. `slice.indices` would pin a symbolic extent."""
    step = 1 if part.step is None else int(part.step)
    if step == 0:
        raise InputError("a slice's step cannot be 0")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(given: Any, default: Size) -> Size:
        if given is None:
            return default
        place = as_size(given)
        if place < 0:
            return max(place + extent, low)
        return place if place == 0 and step > 0 else min(place, high)

    start = bound(part.start, low if step > 0 else high)
    stop = bound(part.stop, high if step > 0 else low)
    count = max(divide_up(stop - start if step > 0 else start - stop, abs(step)), 0)
    # A huge step that takes one element would overflow a stride.
    return (start, step, count) if step == 1 or count > 1 else (max(start, 0), 1, count)


def get_item(x: Array, key: Any) -> Array:
    """Basic indexing, which gives a view."""
    parts = key if isinstance(key, tuple) else (key,)
    consumed = sum(part is not None and part is not Ellipsis for part in parts)
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    if consumed > x.ndim or len(ellipses) > 1:
        raise BoundsError(f"too many indices for an array of shape {x.shape}")
    place = ellipses[0] if ellipses else len(parts)
    parts = (*parts[:place], *[slice(None)] * (x.ndim - consumed), *parts[place + 1 :])
    bounds: list[tuple[Size, int, Size]] = []
    shape: list[Size] = []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        extent = x.shape[len(bounds)]
        if isinstance(part, slice):
            bounds.append(_slice_bounds(part, extent))
            shape.append(bounds[-1][2])
            continue
        position = as_size(part)
        if not -extent <= position < extent:
            raise BoundsError(f"index {position} is out of range for an axis of {extent} elements")
        bounds.append((position + extent if position < 0 else position, 1, 1))
    starts, steps, counts = zip(*bounds, strict=True) if bounds else ((), (), ())
    return x.viewed(
        lambda base: primitives.reshape(primitives.slice_(base, starts, steps, counts), shape),
        lambda base, new: primitives.update(base, primitives.reshape(new, counts), starts, steps),
    )


def set_item(x: Array, key: Any, value: Any) -> None:
    target = get_item(x, key)
    target.assign(primitives.broadcast(as_node(value, x.dtype, common_device((x, value))), target.shape))


def index_node(x: Array, indices: Array) -> Node:
    if not is_integer(indices.dtype):
        raise DtypeError(f"indices must be integers, got {indices.dtype}")
    return as_node(indices, INT64, common_device((x, indices)))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    axis = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise InputError(f"indices of shape {indices.shape} do not match an array of shape {x.shape}")
    others = broadcast_shapes(
        primitives.replaced(x.shape, axis, 1), primitives.replaced(indices.shape, axis, 1)
    )
    source = primitives.broadcast(x.node, primitives.replaced(others, axis, x.shape[axis]))
    index = primitives.broadcast(
        index_node(x, indices), primitives.replaced(others, axis, indices.shape[axis])
    )
    if x.shape[axis] == 0 and index.size != 0:
        raise BoundsError("cannot take elements from an empty axis")
    return x.like(primitives.gather(source, index, axis))


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """As in NumPy, `indices` may have any number of axes, which take the place of `axis`."""
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    axis = checked_axis(axis, x.ndim)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    source = reshape(x, (*before, x.shape[axis], *[1] * (indices.ndim - 1), *after))
    index = reshape(indices, (*[1] * len(before), *(indices.shape or (1,)), *[1] * len(after)))
    return reshape(take_along_axis(source, index, axis=axis), (*before, *indices.shape, *after), copy=True)
