"""Lowering of matrix products and convolutions: which kernel, and how its operands must lie."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from anycl.compiler.lowering import Lowering, lowers
from anycl.compiler.rules.reductions import channels_last, nothing_reduced, reduced, windowed
from anycl.graph import primitives
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, always_multiple, divide_up, product, same
from anycl.kernels.fields import Epilogue, Field, Memory, Term
from anycl.kernels.matmul import cpu, gpu
from anycl.kernels.matmul.problem import Patches, Problem


Producing = Callable[[Epilogue], None]


def _in_type(field: Field, dtype: np.dtype) -> Field:
    return field if field.dtype == dtype else Field(field.shape, Term("cast", dtype, (field.term,)))


def _unrepeated(node: Node) -> Node:
    """An operand without the broadcast over its batch, so that it is stored or packed only once."""
    if node.op == "broadcast" and all(map(same, node.inputs[0].shape[-2:], node.shape[-2:])):
        return node.inputs[0]
    return node


def _padded(lowering: Lowering, field: Field, shape: Shape, before: Shape) -> Field:
    """A dense tensor of `shape` with `field` at `before` and zeros all round."""
    tensor = Field.fresh(shape, field.dtype)
    lowering.store(Field(shape, Term("number", field.dtype, value=0)), tensor)
    lowering.store(field, tensor.sliced(before, (1,) * len(shape), field.shape))
    return tensor


def _by_reduction(lowering: Lowering, node: Node) -> Field:
    """A product with a vector is bound by reading the matrix, which may as well be any field."""
    *batch, rows, columns = node.shape
    depth, sums = node.inputs[0].shape[-1], computed_as(node.dtype)
    a, b = (_in_type(lowering.field(source), sums) for source in node.inputs)
    vector = node.inputs[0 if rows == 1 else 1]
    if not lowering.is_cheap(lowering.field(vector)):
        lowering.tensor(vector)
        a, b = (_in_type(lowering.field(source), sums) for source in node.inputs)
    shape = (*batch, rows, depth, columns)
    a, b = (
        a.split((*batch, rows, depth, 1)).broadcast(shape),
        b.split((*batch, 1, depth, columns)).broadcast(shape),
    )
    kept = [axis for axis in range(len(shape)) if axis != len(shape) - 2]
    return reduced(lowering, node, Field(shape, Term("multiply", sums, (a.term, b.term))), kept, "sum")


def _packed(lowering: Lowering, b: Node, tile: cpu.Tile, sums: np.dtype) -> Field:
    if not lowering.is_folded(b):
        kernel, packed = cpu.pack(
            lowering.settle(_in_type(lowering.field(b), sums)), tile, sums, lowering.capabilities
        )
        lowering.add(kernel)
        return packed
    *batch, depth, columns = b.shape
    panels, rank = divide_up(columns, tile.panel), len(batch)
    b = primitives.pad(b, (0,) * b.ndim, (*[0] * (rank + 1), panels * tile.panel - columns))
    b = primitives.reshape(b, (*batch, depth, panels, tile.panel))
    return lowering.constant(primitives.transpose(b, (*range(rank), rank + 1, rank, rank + 2)))


def _on_cpu(
    lowering: Lowering, node: Node, a: Field, b: Node, batch: Shape, patches: Patches | None
) -> Producing:
    sums, capabilities = computed_as(node.dtype), lowering.capabilities
    tile = cpu.Tile.choose(b.shape[-1], sums, capabilities)
    packed = _packed(lowering, b, tile, sums)
    packed = packed.broadcast((*batch, *packed.shape[-3:]))
    problem = Problem(a, Field.dense(Memory(b.dtype, 0), (*batch, *b.shape[-2:])), node.dtype, patches)

    def zeros(count: int) -> Field:
        return lowering.constant(primitives.fill(0, (count,), sums))

    return lambda epilogue: lowering.add(cpu.multiply(problem, packed, tile, zeros, epilogue, capabilities))


def _on_gpu(
    lowering: Lowering, node: Node, a: Field, b: Node, batch: Shape, patches: Patches | None
) -> Producing:
    problem = Problem(a, lowering.tensor(b).broadcast((*batch, *b.shape[-2:])), node.dtype, patches)
    return lambda epilogue: lowering.add(*gpu.multiply(problem, epilogue, lowering.capabilities))


@lowers("matmul")
def _matmul(lowering: Lowering, node: Node) -> Field:
    *batch, rows, columns = node.shape
    a, b = map(_unrepeated, node.inputs)
    on_gpu, sums = lowering.capabilities.cooperative, computed_as(node.dtype)
    if a.shape[-1] == 0:
        return nothing_reduced(node, "sum")
    # A CPU keeps weights packed, and reads them as fast for one row as memory can give them.
    if same(columns, 1) or (same(rows, 1) and (on_gpu or not lowering.is_folded(b))):
        return _by_reduction(lowering, node)
    field = lowering.field(a)
    if on_gpu or (field.dtype == sums and field.has_unit_stride(-1)):
        left = lowering.tensor(a)
    else:
        left = (
            lowering.tensor(a, range(a.ndim))
            if a.dtype == sums
            else lowering.stored(_in_type(field, sums), range(a.ndim))
        )
    left = left.broadcast(node.inputs[0].shape)
    emit = (_on_gpu if on_gpu else _on_cpu)(lowering, node, left, b, tuple(batch), None)
    return lowering.put_off(node, (product(batch), rows, columns), emit)


def _depthwise(lowering: Lowering, node: Node) -> Field:
    (images, weights), sums = node.inputs, computed_as(node.dtype)
    source, (count, height, width, channels) = channels_last(lowering, images), images.shape
    if (repeats := node.shape[3] // channels) != 1:
        repeated = source.split((*source.shape, 1)).broadcast((*source.shape, repeats))
        source = Field.dense(
            lowering.stored(repeated, range(5)).memory, (count, height, width, node.shape[3])
        )
    taps = lowering.tensor(weights).split((*weights.shape[:2], node.shape[3]))
    return windowed(lowering, node, _in_type(source, sums), _in_type(taps, sums), "sum")


@lowers("conv")
def _conv(lowering: Lowering, node: Node) -> Field:
    images, weights = node.inputs
    if images.size == 0 or weights.size == 0:
        return nothing_reduced(node, "sum")
    channels, filters = weights.shape[2:]
    groups, on_gpu, sums = (
        images.shape[3] // channels,
        lowering.capabilities.cooperative,
        computed_as(node.dtype),
    )
    if channels == 1 and groups != 1:
        return _depthwise(lowering, node)
    patches = Patches(node["window"], node["before"], node.shape[1:3])
    grouped = (*images.shape[:3], groups, channels)
    if on_gpu and not always_multiple(channels, gpu.CHUNK):
        extra = -channels % gpu.CHUNK
        a = _padded(
            lowering, lowering.field(images).split(grouped), (*grouped[:4], channels + extra), (0,) * 5
        )
        weights = primitives.pad(weights, (0, 0, 0, 0), (0, 0, extra, 0))
    elif not on_gpu and groups == 1 and channels < 16:
        # With the border in memory, a whole row of a window is one run of the inner loop.
        window = patches.window
        reach = (node.shape[2] - 1) * window.strides[1] + (window.size[1] - 1) * window.dilations[1] + 1
        shape = primitives.replaced(grouped, 2, max(reach, patches.before[1] + images.shape[2]))
        source = _in_type(lowering.field(images), sums).split(grouped)
        a = _padded(lowering, source, shape, (0, 0, patches.before[1], 0, 0))
        patches = replace(patches, before=(patches.before[0], 0))
    elif on_gpu or images.dtype == sums:
        a = channels_last(lowering, images).split(grouped)
    else:
        a = lowering.stored(_in_type(lowering.field(images), sums), range(4)).split(grouped)
    matrix = primitives.reshape(weights, (product(weights.shape[:3]), groups, filters // groups))
    multiply = (_on_gpu if on_gpu else _on_cpu)(
        lowering,
        node,
        a.transposed((3, 0, 1, 2, 4)),
        primitives.transpose(matrix, (1, 0, 2)),
        (groups,),
        patches,
    )

    def emit(epilogue: Epilogue) -> None:
        row, group, column = epilogue.groups
        multiply(replace(epilogue, groups=[group, row, column]))

    return lowering.put_off(node, (product(node.shape[:3]), groups, filters // groups), emit)
