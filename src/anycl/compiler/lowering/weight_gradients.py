"""Lowering of the gradient of a convolution's weights: its transposed windows times the cotangent."""

from dataclasses import replace

from anycl.compiler.lowering import winograd
from anycl.compiler.lowering.operands import chunk_of, multiply, unit_of
from anycl.compiler.lowering.products import padded_with
from anycl.compiler.lowering.reductions import channels_last, nothing_reduced
from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph import primitives
from anycl.graph.derivatives.windows import bordered, taps_of
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import product
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul.problem import Patches
from anycl.kernels.matmul.tiling import is_aligned

_FEWEST_FILTERS_FOR_A_COPY = 96
_MOST_COPIED_BYTES = 128 << 20


def _depthwise(node: Node) -> Node:
    (images, y), sums = node.inputs, computed_as(node.dtype)
    taps = taps_of(images, node["window"], node["before"], y.shape[1:3])
    shape = (*taps.shape, y.shape[3] // images.shape[3])
    factors = (
        primitives.reshape(taps, (*taps.shape, 1)),
        primitives.reshape(y, (*y.shape[:3], 1, 1, *shape[5:])),
    )
    products = primitives.apply(
        "multiply", *[primitives.broadcast(primitives.cast(x, sums), shape) for x in factors]
    )
    return primitives.cast(
        primitives.reshape(primitives.reduce(products, "sum", (0, 1, 2)), node.shape), node.dtype
    )


def _copies_windows(lowering: Lowering, node: Node, right: Node) -> bool:
    """A matrix unit may not load across its lines. A CPU can, but wide images then share few cache sets."""
    capabilities, (groups, pixels, filters) = lowering.capabilities, right.shape
    if capabilities.uses_work_groups:
        unit = unit_of(lowering, node)
        return unit is not None and not unit.loads_across_lines(node.inputs[0].dtype)
    copy_bytes = groups * pixels * product(node.shape[:3]) * node.dtype.itemsize
    return filters >= _FEWEST_FILTERS_FOR_A_COPY and copy_bytes <= _MOST_COPIED_BYTES


def _with_copied_windows(node: Node, right: Node) -> Node:
    (images, y), (groups, pixels, _) = node.inputs, right.shape
    taps = taps_of(images, node["window"], node["before"], y.shape[1:3])
    taps = primitives.reshape(taps, (*taps.shape[:5], groups, node.shape[2]))
    windows = primitives.reshape(
        primitives.transpose(taps, (5, 0, 1, 2, 3, 4, 6)), (groups, pixels, product(node.shape[:3]))
    )
    left = primitives.transpose(windows, (0, 2, 1))
    return primitives.reshape(
        primitives.transpose(primitives.matmul(left, right, node.dtype), (1, 0, 2)), node.shape
    )


@lowers("conv_weights")
def _conv_weights(lowering: Lowering, node: Node) -> Field:
    (images, y), channels = node.inputs, int(node.shape[2])
    if images.size == 0 or y.size == 0:
        return nothing_reduced(node, "sum")
    groups, extra = images.shape[3] // channels, 0
    if channels == 1 and groups != 1:
        return lowering.field(_depthwise(node))
    if winograd.wins(lowering, node):
        return winograd.weights_gradient(lowering, node)
    right = primitives.transpose(
        primitives.reshape(y, (product(y.shape[:3]), groups, y.shape[3] // groups)), (1, 0, 2)
    )
    if _copies_windows(lowering, node, right):
        return lowering.field(_with_copied_windows(node, right))
    patches = Patches(node["window"], node["before"], y.shape[1:3], is_transposed=True)
    grouped = (*images.shape[:3], groups, channels)
    if not lowering.capabilities.uses_work_groups:
        # With the border in memory, a row of windows is one run of the inner loop.
        framed = bordered(
            primitives.cast(images, computed_as(node.dtype)), patches.window, patches.before, patches.extents
        )
        a, patches = (
            channels_last(lowering, framed).split((*framed.shape[:3], groups, channels)),
            replace(patches, before=(0, 0)),
        )
    elif extra := -channels % chunk_of(lowering, node):
        a = padded_with(
            lowering, lowering.field(images).split(grouped), (*grouped[:4], channels + extra), (0,) * 5, 0
        )
    else:
        a = channels_last(lowering, images)
        a = (a if is_aligned(a, -1, chunk_of(lowering, node)) else lowering.stored(a, range(4))).split(
            grouped
        )
    lowering.materialize(lowering.field(right))

    def emit(epilogue: Epilogue) -> None:
        row, group, column = epilogue.groups
        left = a.transposed((3, 0, 1, 2, 4))
        multiply(
            lowering, node, left, right, (groups,), patches, replace(epilogue, groups=[group, row, column])
        )

    wider = Node(node.op, node.inputs, primitives.replaced(node.shape, 2, channels + extra), node.dtype)
    result = lowering.defer(wider, (product(wider.shape[:3]), groups, right.shape[2]), emit)
    return result.sliced((0,) * 4, (1,) * 4, node.shape)
