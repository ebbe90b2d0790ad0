"""Lowering of matrix products and convolutions."""

import math
from dataclasses import replace

from anycl.compiler.lowering import winograd
from anycl.compiler.lowering.attention import fused_attention
from anycl.compiler.lowering.operands import chunk_of, multiplies_bytes, multiply, with_prologue
from anycl.compiler.lowering.reductions import channels_last, nothing_reduced, windowed
from anycl.compiler.lowering.vectors import vector_product
from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.compiler.passes.precision import rounds_to_half
from anycl.graph import primitives
from anycl.graph.dtypes import computed_as, is_float
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, current, divide_up, product, same
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.matmul.problem import Patches
from anycl.kernels.matmul.tiling import is_aligned
from anycl.kernels.reduce import reduce

_FEW_CHANNELS = 16


def _unrepeated(node: Node) -> Node:
    """An operand without the broadcast over its batch, so that it is stored or packed only once."""
    if node.op == "broadcast" and all(map(same, node.inputs[0].shape[-2:], node.shape[-2:])):
        return node.inputs[0]
    return node


def _by_reduction(lowering: Lowering, node: Node) -> Field:
    """A product with a vector is bound by reading the matrix, which may as well be any field."""
    *batch, rows, columns = node.shape
    depth, sums = node.inputs[0].shape[-1], computed_as(node.dtype)
    vector = node.inputs[0 if rows == 1 else 1]
    if not lowering.is_cheap(lowering.field(vector)):
        lowering.tensor(vector)
    a, b = (lowering.materialize(lowering.field(source)).cast(sums) for source in node.inputs)
    shape = (*batch, rows, depth, columns)
    a = a.split((*batch, rows, depth, 1)).broadcast(shape)
    b = b.split((*batch, 1, depth, columns)).broadcast(shape)
    source = Field(shape, Term("multiply", sums, (a.term, b.term)))
    kept = [axis for axis in range(len(shape)) if axis != len(shape) - 2]

    def emit(epilogue: Epilogue) -> None:
        lowering.add(
            *reduce(source, kept, "sum", epilogue.flattened(), lowering.capabilities, lowering.tuning)
        )

    return lowering.defer(node, (product(batch), rows, columns), emit)


@lowers("matmul")
def _matmul(lowering: Lowering, node: Node) -> Field:
    *batch, rows, columns = node.shape
    a, b = map(_unrepeated, node.inputs)
    if a.shape[-1] == 0:
        return nothing_reduced(node, "sum")
    if attention := fused_attention(lowering, node):
        return attention
    if same(rows, 1) and not batch and (with_weights := vector_product(lowering, node)):
        return with_weights
    on_gpu = lowering.capabilities.uses_work_groups
    # A CPU keeps weights packed, and reads them as fast for one row as memory can give them.
    if same(columns, 1) or (same(rows, 1) and (on_gpu or not lowering.is_folded(b))):
        return _by_reduction(lowering, node)
    field = lowering.field(a)
    order = None if on_gpu or field.has_unit_stride(-1) else range(a.ndim)
    left, prologue = with_prologue(lowering, node, field) or (lowering.tensor(a, order), None)
    if not lowering.is_folded(b):
        lowering.materialize(lowering.field(b))
    return lowering.defer(
        node,
        (product(batch), rows, columns),
        lambda epilogue: multiply(lowering, node, left, b, tuple(batch), None, epilogue, prologue),
        gives_pairs=is_float(node.dtype),
    )


def _depthwise(lowering: Lowering, node: Node) -> Field:
    (images, weights), sums = node.inputs, computed_as(node.dtype)
    source = channels_last(lowering, images)
    if (repeats := node.shape[3] // images.shape[3]) != 1:
        repeated = source.split((*source.shape, 1)).broadcast((*source.shape, repeats))
        source = Field.dense(lowering.stored(repeated, range(5)).memory, (*images.shape[:3], node.shape[3]))
    taps = lowering.tensor(weights).split((*weights.shape[:2], node.shape[3]))
    return windowed(lowering, node, source.cast(sums), taps.cast(sums), "sum")


def padded_with(lowering: Lowering, field: Field, shape: Shape, before: Shape, outside: int) -> Field:
    """A dense tensor of `shape` with `field` at `before`, and `outside` all round."""
    if all(map(same, shape, field.shape)):
        return lowering.stored(field, range(len(shape)))
    tensor = Field.fresh(shape, field.dtype)
    lowering.store(Field(shape, Term("number", field.dtype, value=outside)), tensor)
    lowering.store(field, tensor.sliced(before, (1,) * len(shape), field.shape))
    return tensor


def _joined_pixels(lowering: Lowering, node: Node, patches: Patches) -> tuple[Field, Node, Patches] | None:
    """Images, weights and patches in which the pixels of one stride are one, if that leaves less padding."""
    (images, weights), window, chunk = node.inputs, node["window"], chunk_of(lowering, node)
    (height, width, channels, filters), step = weights.shape, window.strides[1]
    if step == 1 or window.dilations[1] != 1 or images.shape[3] != channels or node["before"][1] < 0:
        return None
    taps, multiple = divide_up(width, step), chunk // math.gcd(chunk, step)
    wider = divide_up(channels, multiple) * multiple
    # The taps that fill up the last pixel have weights of 0, which an infinite input turns into NaN.
    is_allowed = width % step == 0 or rounds_to_half(lowering.precision) or not is_float(node.dtype)
    if not is_allowed or taps * step * wider >= width * divide_up(channels, chunk) * chunk:
        return None
    top, left = node["before"]
    pixels = max(node.shape[2] - 1 + taps, divide_up(left + images.shape[2], step))
    shape = (*images.shape[:2], pixels * step, wider)
    padded = padded_with(lowering, lowering.field(images), shape, (0, 0, left, 0), patches.outside)
    weights = primitives.pad(weights, (0,) * 4, (0, taps * step - width, wider - channels, 0))
    joined = replace(window, size=(window.size[0], current(taps)), strides=(window.strides[0], 1))
    return (
        Field.dense(padded.memory, (*shape[:2], pixels, 1, step * wider)),
        primitives.reshape(weights, (height, taps, step * wider, filters)),
        replace(patches, window=joined, before=(top, 0)),
    )


@lowers("conv")
def _conv(lowering: Lowering, node: Node) -> Field:
    images, weights = node.inputs
    if images.size == 0 or weights.size == 0:
        return nothing_reduced(node, "sum")
    channels, filters = weights.shape[2:]
    groups, on_gpu = images.shape[3] // channels, lowering.capabilities.uses_work_groups
    if channels == 1 and groups != 1:
        return _depthwise(lowering, node)
    if winograd.wins(lowering, node):
        return winograd.by_winograd(lowering, node)
    patches = Patches(node["window"], node["before"], node.shape[1:3], node.attributes.get("outside", 0))
    chunk = chunk_of(lowering, node)
    if chunk > 1:
        channels = int(channels)  # only a number shows that the strides are whole chunks
    grouped, extra = (*images.shape[:3], groups, channels), -channels % chunk if chunk > 1 else 0
    widened = (*grouped[:4], channels + extra)
    if on_gpu and (joined := _joined_pixels(lowering, node, patches)):
        (a, weights, patches), extra = joined, 0
    elif not on_gpu and groups == 1 and channels < _FEW_CHANNELS and min(patches.before) >= 0:
        # With the border in memory, a whole row of a window is one run of the inner loop.
        height, width = (
            max(
                patches.window.reach(axis, patches.extents[axis]),
                patches.before[axis] + images.shape[1 + axis],
            )
            for axis in (0, 1)
        )
        shape = (widened[0], height, width, *widened[3:])
        dtype = images.dtype if multiplies_bytes(lowering, node) else computed_as(node.dtype)
        source = lowering.field(images).cast(dtype).split(grouped)
        a = padded_with(lowering, source, shape, (0, *patches.before, 0, 0), patches.outside)
        patches = replace(patches, before=(0, 0))
    elif extra:
        a = padded_with(lowering, lowering.field(images).split(grouped), widened, (0,) * 5, 0)
    else:
        a = channels_last(lowering, images)
        if on_gpu and not is_aligned(a, -1, chunk):
            a = Field.dense(lowering.stored(a, range(4)).memory, grouped)
        a = a.split(grouped)
    if extra:
        weights = primitives.pad(weights, (0, 0, 0, 0), (0, 0, extra, 0))
    matrix = primitives.reshape(weights, (product(weights.shape[:3]), groups, filters // groups))
    a, b = a.transposed((3, 0, 1, 2, 4)), primitives.transpose(matrix, (1, 0, 2))
    if not lowering.is_folded(b):
        lowering.materialize(lowering.field(b))

    def emit(epilogue: Epilogue) -> None:
        row, group, column = epilogue.groups
        multiply(lowering, node, a, b, (groups,), patches, replace(epilogue, groups=[group, row, column]))

    return lowering.defer(node, (product(node.shape[:3]), groups, filters // groups), emit)
