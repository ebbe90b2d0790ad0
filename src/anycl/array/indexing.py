"""Reading and writing parts of arrays."""

from typing import Any

import numpy as np

from anycl.array.complex_parts import as_array
from anycl.array.core import Array, common_device
from anycl.array.creation import asarray
from anycl.array.elementwise import where
from anycl.array.gathering import flat_index, flat_nonzero, masked, row_writer, take
from anycl.array.manipulation import broadcast_to, moveaxis, reshape
from anycl.array.promotion import as_size, broadcast_shapes
from anycl.errors import BoundsError, InputError
from anycl.graph.dtypes import BOOL, INT64
from anycl.graph.sizes import Shape, Size, Symbolic, divide_up, product
from anycl.graph.stand_ins import SizeStandIn

_BASIC = frozenset({int, slice, type(None), type(Ellipsis), Symbolic, SizeStandIn})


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


def _checked_position(position: Size, extent: Size) -> Size:
    if not -extent <= position < extent:
        raise BoundsError(f"index {position} is out of range for an axis of {extent} elements")
    return position + extent if position < 0 else position


def _bounds(x: Array, parts: tuple[Any, ...]) -> tuple[Shape, tuple[int, ...], Shape, Shape]:
    """The starts, steps and counts of a basic key, and the shape that it gives."""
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
        bounds.append((_checked_position(part, extent), 1, 1))
    starts, steps, counts = zip(*bounds, strict=True) if bounds else ((), (), ())
    return starts, steps, counts, tuple(shape)


def _view(x: Array, parts: tuple[Any, ...]) -> Array:
    return x._sliced(*_bounds(x, parts))


def _parts(key: Any) -> tuple[Any, ...]:
    """Each part of a key as a basic index, an Array or a NumPy array."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple([part if type(part) in _BASIC else _index_array(part) for part in parts])


def _index_array(part: Any) -> Any:
    if isinstance(part, list | tuple | range):
        part = np.asarray(part) if len(part) else np.zeros(0, INT64)
    elif isinstance(part, bool | np.bool_):
        part = np.asarray(part)
    if isinstance(part, Array | np.ndarray):
        if part.dtype.kind not in "biu":
            raise BoundsError(f"an array of indices must hold integers or bools, got {part.dtype}")
        return part
    if not hasattr(part, "__index__"):
        raise BoundsError(f"an index must be an integer, a slice, None, ... or an array, got {part!r}")
    return part.__index__()


def _is_basic(parts: tuple[Any, ...]) -> bool:
    return all(type(part) in _BASIC for part in parts)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if type(part) not in _BASIC and part.dtype == BOOL else 1


class _Selection:
    """A key with arrays in it: a view by its basic parts, and the axes of that view that each array takes."""

    def __init__(self, x: Array, parts: tuple[Any, ...]) -> None:
        spare = x.ndim - sum(map(_axes_taken, parts))
        basic: list[Any] = []
        self.arrays: list[tuple[Any, range]] = []
        places, axis = [], 0
        for place, part in enumerate(parts):
            if part is None or part is Ellipsis or isinstance(part, slice):
                basic.append(part)
                axis += spare if part is Ellipsis else 1
                continue
            # A bool with no axes selects from a new axis.
            added: list[Any] = [slice(None)] * _axes_taken(part) or [None]
            basic += added
            self.arrays.append((part, range(axis, axis + len(added))))
            axis += len(added)
            places.append(place)
        self.view = _view(x, tuple(basic))
        self.axes = [axis for _, axes in self.arrays for axis in axes]
        # As in NumPy, the indices' axes go first unless the arrays stand together.
        self.first_axis = self.axes[0] if places[-1] - places[0] == len(places) - 1 else 0
        self.extents = [product(self.view.shape[axis] for axis in axes) for _, axes in self.arrays]
        for part, axes in self.arrays:
            shape = self.view.shape[axes.start : axes.stop]
            if _is_mask(part) and part.ndim and part.shape != shape and part.size:
                raise BoundsError(f"a mask of shape {part.shape} does not match axes of shape {shape}")

    def moved(self, axis: int) -> Array:
        """The view with the indexed axes together from `axis` on."""
        return moveaxis(self.view, self.axes, range(axis, axis + len(self.axes)))

    def index(self) -> Array:
        """Positions in the indexed axes, taken as one."""
        indices = [
            self._positions(part, extent) for (part, _), extent in zip(self.arrays, self.extents, strict=True)
        ]
        try:
            broadcast_shapes(*[index.shape for index in indices])
        except InputError as error:
            raise BoundsError(f"indices of {error}") from None
        return flat_index(self.view, indices, self.extents)

    def _positions(self, part: Any, extent: Size) -> Array:
        if _is_mask(part):
            if isinstance(part, Array):
                return flat_nonzero(part)
            part = np.flatnonzero(part)
        elif isinstance(part, int | np.ndarray) and np.size(part):
            for extreme in (int(np.min(part)), int(np.max(part))):
                _checked_position(extreme, extent)
        return part if isinstance(part, Array) else asarray(part, dtype=INT64, device=self.view.device)


def _is_mask(part: Any) -> bool:
    return type(part) not in _BASIC and part.dtype == BOOL


def get_item(x: Array, key: Any) -> Array:
    """A view for a basic key, and a copy for one with arrays."""
    parts = _parts(key)
    if _is_basic(parts):
        view = _view(x, parts)
        # One element is a value, as in NumPy, or `x[i], x[j] = x[j], x[i]` would not swap.
        return view if view.ndim or any(part is Ellipsis for part in parts) else +view
    if len(parts) == 1 and isinstance(parts[0], Array) and _is_mask(parts[0]) and parts[0].shape == x.shape:
        return masked(x, parts[0])
    selection = _Selection(x, parts)
    axis = selection.first_axis
    source = selection.moved(axis)
    shape = (*source.shape[:axis], product(selection.extents), *source.shape[axis + len(selection.axes) :])
    return take(reshape(source, shape), selection.index(), axis=axis)


def _as_value(x: Array, value: Any) -> Array:
    if isinstance(value, list | tuple):
        return asarray(value, dtype=x.dtype, device=x.device)
    return as_array(value, x.dtype, common_device((x, value)))


def _fitted(value: Array, shape: tuple[Size, ...]) -> Array:
    if value.shape == shape:
        return value
    extra = value.ndim - len(shape)
    if extra > 0 and all(size == 1 for size in value.shape[:extra]):
        value = reshape(value, value.shape[extra:])
    return broadcast_to(value, shape)


def _write_view(x: Array, parts: tuple[Any, ...], value: Array) -> None:
    starts, steps, counts, shape = _bounds(x, parts)
    source, target = _fitted(value, shape)._real, x._real
    if target is not x:
        starts, steps, counts = (*starts, 0), (*steps, 1), (*counts, 2)
    layout = target._placed().sliced(starts, steps, counts).reshaped(source.shape)
    # `x[i] += 1` ends by writing a view to its own place.
    if source._root is not target._root or source._placed() != layout:
        target._write(layout, source.node)


def set_item(x: Array, key: Any, value: Any) -> None:
    parts, value = _parts(key), _as_value(x, value)
    if _is_basic(parts):
        _write_view(x, parts, value)
        return
    selection = _Selection(x, parts)
    target, axis = selection.moved(0), selection.first_axis
    rest = target.shape[len(selection.axes) :]
    (mask, _), *others = selection.arrays
    if not others and _is_mask(mask) and mask.size and value.ndim <= len(rest) - axis:
        # Every selected place gets the same value, so the host need not learn how many there are.
        mask = mask if isinstance(mask, Array) else asarray(mask, device=x.device)
        mask = reshape(mask, (*mask.shape, *[1] * len(rest)))
        target._real.assign(where(mask, _fitted(value, rest), target)._real.node)
        return
    index = selection.index()
    value = _fitted(value, (*rest[:axis], *index.shape, *rest[axis:]))
    rows = moveaxis(value, range(axis, axis + index.ndim), range(index.ndim))
    if rows.size == 0:
        return
    change, operands = row_writer(target, len(selection.axes), index, rows)
    real = target._real
    base = real._writable_base(real._layout)
    if real.size == product(base._shape) and real._placed().is_dense:
        base._change(change, operands)
    else:
        real.assign(change(real.node))
