"""Reading and writing the elements that arrays of indices name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anycl.array.complex_parts import as_array
from anycl.array.context import is_tracing
from anycl.array.core import Array, ComplexArray, apply, as_node, common_device, on_array
from anycl.array.creation import arange, asarray, astype, zeros
from anycl.array.elementwise import clip, where
from anycl.array.manipulation import broadcast_to, reshape
from anycl.array.promotion import broadcast_shapes, checked_axis
from anycl.array.staging import replayed
from anycl.errors import BoundsError, DtypeError, InputError
from anycl.graph import numerics, primitives
from anycl.graph.dtypes import BOOL, INT64
from anycl.graph.node import Node
from anycl.graph.sizes import Size, product


def index_node(x: Array, indices: Array) -> Node:
    if indices.dtype.kind not in "iu" and indices.size != 0:  # an empty list has no dtype of its own
        raise DtypeError(f"indices must be integers, got {indices.dtype}")
    return as_node(indices, INT64, common_device((x, indices)))


@on_array
def take_along_axis(x: Array, indices: Array, /, axis: int = -1) -> Array:
    indices = indices if isinstance(indices, Array) else asarray(indices, device=x.device)
    axis = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise InputError(f"indices of shape {indices.shape} do not match an array of shape {x.shape}")
    others = broadcast_shapes(
        primitives.replaced(x.shape, axis, 1), primitives.replaced(indices.shape, axis, 1)
    )
    if isinstance(x, ComplexArray):
        return ComplexArray(take_along_axis(x.pairs, indices[..., None], axis=axis))
    source = primitives.broadcast(x.node, primitives.replaced(others, axis, x.shape[axis]))
    index = primitives.broadcast(
        index_node(x, indices), primitives.replaced(others, axis, indices.shape[axis])
    )
    if x.shape[axis] == 0 and index.size != 0:
        raise BoundsError("cannot take elements from an empty axis")
    return x.like(primitives.gather(source, index, axis))


@on_array
def take(x: Array, /, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    """As in NumPy, `indices` may have any number of axes, which take the place of `axis`."""
    indices = indices if isinstance(indices, Array) else asarray(indices, device=x.device)
    if axis is None:
        x, axis = reshape(x, (x.size,)), 0
    axis = checked_axis(axis, x.ndim)
    if mode not in ("raise", "wrap", "clip"):
        raise InputError(f"mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    if mode != "raise":
        indices = x.like(index_node(x, indices))
        indices = indices % x.shape[axis] if mode == "wrap" else clip(indices, 0, x.shape[axis] - 1)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    source = reshape(x, (*before, x.shape[axis], *[1] * (indices.ndim - 1), *after))
    index = reshape(indices, (*[1] * len(before), *(indices.shape or (1,)), *[1] * len(after)))
    return reshape(take_along_axis(source, index, axis=axis), (*before, *indices.shape, *after), copy=True)


def flat_index(x: Array, indices: Sequence[Array], extents: Sequence[Size]) -> Array:
    """Positions in axes of `extents` taken as one. They are out of range wherever one of `indices` is."""
    wide = [x.like(index_node(x, index)) for index in indices]
    if len(wide) == 1:
        return wide[0]
    position: Any = None
    inside: Any = None
    for index, extent in zip(wide, extents, strict=True):
        checked, within = apply("checked_index", index, extent), (index >= -extent) & (index < extent)
        position = checked if position is None else position * extent + checked
        inside = within if inside is None else inside & within
    return where(inside, position, product(extents))


def scatter(
    x: Array, indices: Sequence[Array], values: Any, *, combine: str | None = None, distinct: bool = False
) -> Array:
    """A copy of `x` after `x[*indices] = values`, with one integer array for each leading axis.

    Where an index repeats, the last value wins, or all are combined with the old one by "sum", "prod",
    "max" or "min". `distinct` promises that none repeats, which saves a GPU two launches.
    """
    index = flat_index(x, indices, x.shape[: len(indices)])
    values = as_array(values, x.dtype, common_device((x, values)))
    change, _ = row_writer(x, len(indices), index, values, combine, distinct)
    result = x.like(change(x._real.node))
    return ComplexArray(result) if isinstance(x, ComplexArray) else result


def row_writer(
    x: Array, leading: int, index: Array, values: Array, combine: str | None = None, distinct: bool = False
) -> tuple[Callable[[Node], Node], list[Node]]:
    """A function that scatters into a node with the elements of `x`, and the other nodes that it reads.

    `index` counts positions in the first `leading` axes, taken as one.
    """
    if isinstance(x, ComplexArray) and combine not in (None, "sum"):
        raise DtypeError(f"a scatter by {combine} does not take {x.dtype} arrays")
    count, width = product(x.shape[:leading]), product(x._real.shape[leading:])
    rows = broadcast_to(values, (*index.shape, *x.shape[leading:]))._real.node
    if count == 0 and index.size != 0:
        raise BoundsError("cannot write elements to an empty axis")
    operands = [primitives.reshape(index.node, (index.size,)), primitives.reshape(rows, (index.size, width))]

    def change(base: Node) -> Node:
        if rows.size == 0:
            return base
        matrix = primitives.reshape(base, (count, width))
        return primitives.reshape(
            primitives.scatter(matrix, operands[0], operands[1], combine, distinct=distinct), base.shape
        )

    return change, operands


def scatter_along_axis(
    x: Array, indices: Array, values: Any, *, axis: int, combine: str | None = None
) -> Array:
    """`scatter` to the places that `take_along_axis` reads. `indices` may be shorter than `x` on any axis."""
    axis = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise InputError(f"indices of shape {indices.shape} do not match an array of shape {x.shape}")
    places = [
        reshape(arange(count, device=x.device), primitives.replaced((1,) * x.ndim, place, count))
        for place, count in enumerate(indices.shape)
    ]
    places[axis] = indices
    return scatter(x, places, values, combine=combine)


def partition(mask: Array) -> tuple[Array, Array]:
    """The flat positions of the true elements followed by those of the false, and the count of true ones.

    Neither shape depends on the data, so this can be traced.
    """
    flags = astype(reshape(mask, (mask.size,)), BOOL)
    places = arange(mask.size, device=mask.device)
    if mask.size == 0:
        return places, zeros((), dtype=INT64, device=mask.device)
    counting = np.int32 if mask.size < 2**31 else INT64
    ranks = astype(mask.like(primitives.scan(astype(flags, counting).node, "sum")), INT64)
    count = ranks[-1]
    targets = where(flags, ranks - 1, count + places - ranks)
    return scatter(zeros(mask.size, dtype=INT64, device=mask.device), [targets], places, distinct=True), count


@replayed
def _counted(arrays: Sequence[Array]) -> list[Array]:
    (mask,) = arrays
    return [mask.like(primitives.scan(numerics.count_blocks(reshape(mask, (mask.size,)).node), "sum"))]


@replayed
def _compressed(arrays: Sequence[Array], count: Size) -> list[Array]:
    mask, ends, *values = arrays
    rows = reshape(values[0] if values else arange(mask.size, device=mask.device), (mask.size, -1))
    return [mask.like(numerics.compress(rows.node, reshape(mask, (mask.size,)).node, ends.node, count))]


def _selected(mask: Array, *values: Array) -> Array:
    """A row of the `values`, or else the flat position, for each true element. Waits to learn how many."""
    mask = astype(mask, BOOL, copy=False)
    if mask.size:
        (ends,) = _counted([mask])
        if count := int(ends[-1, ...]):
            return _compressed([mask, ends, *values], count)[0]
    shape = (0, *(values[0].shape[mask.ndim :] if values else ()))
    return zeros(shape, dtype=values[0].dtype if values else INT64, device=mask.device)


def flat_nonzero(mask: Array) -> Array:
    return reshape(rows := _selected(mask), rows.shape[:1], copy=True)


def masked(x: Array, mask: Array) -> Array:
    """`x[mask]`, for a mask of the shape of `x`."""
    if is_tracing():  # where a gather may be differentiated
        return take(x, flat_nonzero(mask))
    rows = _selected(mask, x._real)
    return ComplexArray(rows) if isinstance(x, ComplexArray) else reshape(rows, rows.shape[:1], copy=True)
