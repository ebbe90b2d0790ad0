"""Layers that move values without changing them."""

import itertools

import numpy as np

from anycl.caffe.layer import Layer, converts, require_image
from anycl.errors import ModelError
from anycl.onnx.builder import Value


@converts("Split")
def split(layer: Layer, x: Value) -> list[Value]:
    return [x] * layer.top_count


@converts("Concat", "concat_param")
def concatenate(layer: Layer, first: Value, *others: Value) -> Value:
    axis = layer.axis(first, "concat_dim" if layer.options.HasField("concat_dim") else "axis")
    return layer.graph.concatenate([first, *others], axis)


@converts("Slice", "slice_param")
def cut(layer: Layer, x: Value) -> list[Value]:
    axis = layer.axis(x, "slice_dim" if layer.options.HasField("slice_dim") else "axis")
    size, points = x.size(axis), list(layer.options.slice_point)
    if not points:
        if size and size % layer.top_count:
            raise ModelError(f"{size} cannot be cut into {layer.top_count} equal parts")
        return layer.graph.nodes("Split", [x], layer.top_count, axis=axis, num_outputs=layer.top_count)
    spans = list(itertools.pairwise([0, *points, size or np.iinfo(np.int64).max]))
    if any(start >= end for start, end in spans):
        raise ModelError(f"slice_point must rise, and lie inside the axis; it is {points}")
    return [x.part(axis, start, end) for start, end in spans]


@converts("Crop", "crop_param")
def crop(layer: Layer, x: Value, like: Value) -> Value:
    axis = layer.axis(x)
    if like.rank != x.rank:
        raise ModelError(f"its bottoms have {x.rank} and {like.rank} axes")
    offsets = layer.sides("offset", "offset", x.rank - axis, default=0, least=0)
    ends, axes = like.extents(axis, x.rank) + offsets, list(range(axis, x.rank))
    return x.apply("Slice", offsets, ends, axes, shapes=[x.shape[:axis] + like.shape[axis:]])


@converts("Flatten", "flatten_param")
def flatten(layer: Layer, x: Value) -> Value:
    start, end = layer.axis(x), layer.axis(x, "end_axis") + 1
    if start >= end:
        raise ModelError("end_axis comes before axis")
    return _reshape_span(x, start, end, [-1])


@converts("Reshape", "reshape_param")
def reshape(layer: Layer, x: Value) -> Value:
    options, sizes = layer.options, list(layer.options.shape.dim)
    start = options.axis if options.axis >= 0 else x.rank + options.axis + 1
    end = x.rank if options.num_axes == -1 else start + options.num_axes
    if not 0 <= start <= end <= x.rank:
        raise ModelError(f"axis: {options.axis} and num_axes: {options.num_axes} do not fit in {x.rank} axes")
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1 or 0 in sizes[x.rank - start :]:
        raise ModelError(f"{sizes} is not a shape for an input of {x.rank} axes")
    return _reshape_span(x, start, end, sizes)


def _reshape_span(x: Value, start: int, end: int, sizes: list[int]) -> Value:
    later = [x.size(axis) or x.extents(axis) for axis in range(end, x.rank)]
    return x.reshape(*[0] * start, *sizes, *later)


@converts("Permute", "permute_param")
def permute(layer: Layer, x: Value) -> Value:
    order = list(layer.options.order)
    order += [axis for axis in range(x.rank) if axis not in order]
    if sorted(order) != list(range(x.rank)):
        raise ModelError(f"order {list(layer.options.order)} is not an order of {x.rank} axes")
    return x.apply("Transpose", perm=order)


@converts("Tile", "tile_param")
def tile(layer: Layer, x: Value) -> Value:
    repeats = [1] * x.rank
    repeats[layer.axis(x)] = layer.positive("tiles")
    return x.apply("Tile", repeats)


@converts("ShuffleChannel", "shuffle_channel_param")
def shuffle_channels(layer: Layer, x: Value) -> Value:
    require_image(x)
    group, channels = layer.positive("group"), x.size(1)
    if not channels or channels % group:
        raise ModelError(f"group: {group} must divide the channels, which must be known")
    return x.apply("Gather", np.arange(channels).reshape(group, -1).T.ravel(), axis=1)


@converts("BatchReindex")
def reindex(layer: Layer, x: Value, indices: Value) -> Value:
    return x.apply("Gather", indices.reshape(-1).to_integer(), axis=0)


@converts("Filter")
def select(layer: Layer, first: Value, *others: Value) -> list[Value]:
    *blobs, selector = first, *others
    chosen = selector.reshape(-1).apply("Equal", 0.0).apply("Not")
    return [blob.apply("Compress", chosen, axis=0, shapes=[(None, *blob.shape[1:])]) for blob in blobs]
