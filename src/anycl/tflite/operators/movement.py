"""Operators that rearrange elements, or make tensors from sizes."""

import math
from collections.abc import Sequence

import numpy as np

from anycl.errors import ModelError
from anycl.onnx.builder import Value
from anycl.tflite.registry import CHANNELS_FIRST, END, axis_of, converts, fixed_size, integers, known, like
from anycl.tflite.structure import Tensor


def _with_sizes(x: Value, operator: str, sizes: Value) -> Value:
    """Reshape or Expand. Of sizes that are computed, only the number is known."""
    shapes = [(None,) * fixed_size(sizes, 0)] if sizes.array is None else []
    return x.apply(
        operator, integers(sizes), shapes=shapes, **({"allowzero": 1} if operator == "Reshape" else {})
    )


def _sliced(x: Value, axis: int, start: Value | list[int], end: Value | list[int], step: int) -> Value:
    return x.apply(
        "Slice", start, end, [axis], [step], shapes=[(*x.shape[:axis], None, *x.shape[axis + 1 :])]
    )


@converts("RESHAPE", moves=True)
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    if shape is None or shape.rank != 1:
        # Old converters wrote [0] for a scalar.
        shape = x.graph.constant(np.array([] if new_shape == [0] else new_shape, np.int64))
    return _with_sizes(x, "Reshape", shape)


@converts("SQUEEZE", moves=True)
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    axes = {axis_of(x, axis) for axis in squeeze_dims} or {
        axis for axis in range(x.rank) if x.shape[axis] == 1
    }
    return x.apply("Squeeze", sorted(axes)) if axes else x


@converts("EXPAND_DIMS", moves=True)
def expand_dims(x: Value, axis: Value) -> Value:
    return x.apply("Unsqueeze", known(axis))


@converts("TRANSPOSE", moves=True)
def transpose(x: Value, axes: Value) -> Value:
    return x.apply("Transpose", perm=[axis_of(x, axis) for axis in known(axes)])


@converts("CONCATENATION", moves=True)
def concatenate(*parts: Value, axis: int = 0) -> Value:
    return parts[0].graph.concatenate(parts, axis)


@converts("PACK", moves=True)
def pack(*parts: Value, axis: int = 0) -> Value:
    return concatenate(*[part.apply("Unsqueeze", [axis]) for part in parts], axis=axis)


@converts("UNPACK", moves=True)
def unpack(x: Value, *, results: Sequence[Tensor], axis: int = 0) -> list[Value]:
    return [x.apply("Gather", place, axis=axis) for place in range(len(results))]


@converts("SPLIT", moves=True)
def split(axis: Value, x: Value, *, results: Sequence[Tensor]) -> list[Value]:
    return x.graph.nodes("Split", [x], len(results), axis=axis_of(x, *known(axis)), num_outputs=len(results))


@converts("SPLIT_V", moves=True)
def split_by_sizes(x: Value, sizes: Value, axis: Value) -> list[Value]:
    lengths, along = known(sizes), axis_of(x, *known(axis))
    lengths = [fixed_size(x, along) - sum(lengths) - 1 if length == -1 else length for length in lengths]
    return x.graph.nodes("Split", [x, lengths], len(lengths), axis=along)


@converts("SLICE", moves=True)
def slice_(x: Value, begin: Value, size: Value) -> Value:
    starts, counts = integers(begin), integers(size)
    ends = counts.apply("Less", 0).apply("Where", END, starts + counts)
    return x.apply("Slice", starts, ends, shapes=[(None,) * x.rank])


@converts("STRIDED_SLICE", moves=True)
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Each entry is one index of NumPy's: an ellipsis, None, an integer or a slice."""
    steps, starts, axis = known(strides), integers(begin), 0
    ends = starts + integers(end) if offset else integers(end)
    for place, step in enumerate(steps):
        bit = 1 << place
        if ellipsis_mask & bit:
            axis = x.rank - sum(not new_axis_mask >> later & 1 for later in range(place + 1, len(steps)))
        elif new_axis_mask & bit:
            x, axis = x.apply("Unsqueeze", [axis]), axis + 1
        elif shrink_axis_mask & bit:
            x = x.apply(
                "Gather", 0 if begin_mask & bit else starts.apply("Gather", place), axis=axis_of(x, axis)
            )
        else:
            first, last = ([0], [END]) if step > 0 else ([END], [-END])
            start = first if begin_mask & bit else starts.part(0, place, place + 1)
            stop = last if end_mask & bit else ends.part(0, place, place + 1)
            x, axis = _sliced(x, axis_of(x, axis), start, stop, step), axis + 1
    return x


@converts("REVERSE_V2", moves=True)
def reverse(x: Value, axes: Value) -> Value:
    count = len(known(axes))
    return x.apply("Slice", [END] * count, [-END] * count, known(axes), [-1] * count)


@converts("PAD", "PADV2")
def pad(x: Value, amounts: Value, filler: Value | None = None) -> Value:
    if amounts.array is None:
        pads, shapes = integers(amounts).apply("Transpose").reshape(-1), [(None,) * x.rank]
    else:
        pads, shapes = x.graph.constant(amounts.array.T.astype(np.int64).ravel()), []
    fillers = [filler.reshape()] if filler else []
    return x.apply("Pad", pads, *fillers, shapes=shapes)


@converts("MIRROR_PAD", moves=True)
def mirror_pad(x: Value, amounts: Value, *, mode: int = 0) -> Value:
    """Mode 0 mirrors about the edge's element, and mode 1 repeats that too."""
    before, after = known(amounts)[::2], known(amounts)[1::2]
    if mode == 0:
        return x.apply("Pad", before + after, mode="reflect")
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        first = [_sliced(x, axis, [low - 1], [-END], -1)] if low else []
        last = [_sliced(x, axis, [-1], [-1 - high], -1)] if high else []
        x = concatenate(*first, x, *last, axis=axis)
    return x


@converts("TILE", moves=True)
def tile(x: Value, counts: Value) -> Value:
    return x.apply("Tile", integers(counts))


@converts("BROADCAST_TO", moves=True)
def broadcast_to(x: Value, shape: Value) -> Value:
    return _with_sizes(x, "Expand", shape)


@converts("FILL")
def fill(shape: Value, value: Value) -> Value:
    return broadcast_to(value, shape)


@converts("ZEROS_LIKE")
def zeros_like(x: Value) -> Value:
    return broadcast_to(like(x, 0), shape_of(x))


@converts("SHAPE", keeps_integers=True)
def shape_of(x: Value) -> Value:
    return x.apply("Shape")


@converts("RANK", keeps_integers=True)
def rank_of(x: Value) -> Value:
    return x.apply("Shape").apply("Size")


@converts("RANGE")
def count_up(start: Value, limit: Value, step: Value) -> Value:
    return start.apply("Range", limit, step)


@converts("GATHER", moves=True)
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    if not batch_dims:
        return x.apply("Gather", integers(indices), axis=axis)
    if (leading := batch_dims + indices.rank * (batch_dims < 0)) != axis_of(x, axis):
        raise ModelError("with batch_dims, only the axis that follows them is supported")
    return x.apply("GatherND", integers(indices).apply("Unsqueeze", [-1]), batch_dims=leading)


@converts("EMBEDDING_LOOKUP", moves=True)
def look_up(indices: Value, table: Value) -> Value:
    return gather(table, indices)


@converts("GATHER_ND", moves=True)
def gather_points(x: Value, indices: Value) -> Value:
    return x.apply("GatherND", integers(indices))


@converts("SCATTER_ND")
def scatter_points(indices: Value, updates: Value, shape: Value) -> Value:
    return fill(shape, like(updates, 0)).apply("ScatterND", integers(indices), updates, reduction="add")


@converts("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    """ONNX's OneHot would count a negative index from the end."""
    axis = axis_of(indices, axis, 1)
    places = count_up(like(indices, 0), depth.apply("CastLike", indices), like(indices, 1))
    hot = indices.apply("Unsqueeze", [axis]).apply("Equal", places.reshape(-1, *[1] * (indices.rank - axis)))
    return hot.apply("Where", on, off)


@converts("WHERE")
def nonzero(x: Value) -> Value:
    return x.apply("NonZero").apply("Transpose")


@converts("DEPTH_TO_SPACE", layouts={0: CHANNELS_FIRST}, moves=True)
def depth_to_space(x: Value, *, block_size: int) -> Value:
    return x.apply("DepthToSpace", blocksize=block_size)


@converts("SPACE_TO_DEPTH", layouts={0: CHANNELS_FIRST}, moves=True)
def space_to_depth(x: Value, *, block_size: int) -> Value:
    return x.apply("SpaceToDepth", blocksize=block_size)


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(x: Value, block: Value, amounts: Value) -> Value:
    sizes, pads = known(block), known(amounts)
    spatial, rest = range(1, len(sizes) + 1), range(len(sizes) + 1, x.rank)
    x = x.apply("Pad", pads[::2] + pads[1::2], None, list(spatial))
    outer = [x.extents(axis) / size for axis, size in zip(spatial, sizes, strict=True)]
    split = x.reshape(0, *[part for pair in zip(outer, sizes, strict=True) for part in pair], -1)
    order = [*[2 * axis for axis in spatial], 0, *[2 * axis - 1 for axis in spatial], split.rank - 1]
    return split.apply("Transpose", perm=order).reshape(-1, *outer, *map(x.extents, rest))


@converts("BATCH_TO_SPACE_ND", moves=True)
def batch_to_space(x: Value, block: Value, crops: Value) -> Value:
    sizes, amounts = known(block), known(crops)
    spatial, rest = range(1, len(sizes) + 1), range(len(sizes) + 1, x.rank)
    split = x.reshape(*sizes, x.extents(0) / math.prod(sizes), *map(x.extents, spatial), -1)
    order = [
        len(sizes),
        *[part for axis in spatial for part in (len(sizes) + axis, axis - 1)],
        split.rank - 1,
    ]
    whole = [x.extents(axis) * size for axis, size in zip(spatial, sizes, strict=True)]
    joined = split.apply("Transpose", perm=order).reshape(0, *whole, *map(x.extents, rest))
    return joined.apply("Slice", amounts[::2], [-amount or END for amount in amounts[1::2]], list(spatial))
