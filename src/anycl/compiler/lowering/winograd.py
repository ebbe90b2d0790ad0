"""Lowering of the 3 by 3 convolutions that Winograd's algorithm makes faster."""

from anycl.compiler.lowering.operands import multiply, unit_of
from anycl.compiler.lowering.reductions import channels_last
from anycl.compiler.lowering.walk import Lowering
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32
from anycl.graph.node import Node
from anycl.graph.primitives import Window
from anycl.graph.sizes import Shape, Size, product
from anycl.kernels import winograd
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.winograd import POINTS

_FEWEST_CHANNELS = 48  # with fewer, the transforms cost what the products save
_FEWEST_TILES = 32  # with fewer, reading weights that are four times as large does
_FEWEST_TILES_FOR_NEW_WEIGHTS = 128  # which each run has to transform
_LEAST_WORK_FOR_A_UNIT = 4_000_000  # multiplications, without which two more launches on a GPU do


def wins(lowering: Lowering, node: Node) -> bool:
    """For a convolution, or the gradient of its weights."""
    images, capabilities = node.inputs[0], lowering.capabilities
    weights, output = (node.inputs[1], node) if node.op == "conv" else (node, node.inputs[1])
    channels, filters = weights.shape[2:]
    if node["window"] != Window((3, 3)) or images.shape[3] != channels:
        return False
    # Flipped taps mark a backward pass. In a forward pass the errors would switch some ReLUs.
    is_backward = lowering.is_training and weights.op == "slice" and weights["steps"][0] < 0
    if not (is_backward or weights is node or lowering.is_folded(weights)):
        return False
    if {images.dtype, weights.dtype, output.dtype} != {FLOAT32} or unit_of(lowering, node):
        return False
    if any(count < _FEWEST_CHANNELS or count % winograd.CHANNEL_MULTIPLE for count in (channels, filters)):
        return False
    tiles, pixels = winograd.tile_count(output.shape), product(output.shape[:3])
    if capabilities.uses_work_groups and pixels * weights.size < _LEAST_WORK_FOR_A_UNIT * capabilities.cores:
        return False
    fits = POINTS * tiles * max(channels, filters) * 4 <= capabilities.max_allocation
    fewest = _FEWEST_TILES if lowering.is_folded(weights) else _FEWEST_TILES_FOR_NEW_WEIGHTS
    return tiles >= fewest and tiles * 10 <= pixels and fits


def _at_points(shape: Shape, channels: Size) -> Field:
    """Room for each point of each tile of a result of this shape."""
    return Field.fresh((POINTS, winograd.tile_count(shape), channels), FLOAT32, (1, 0, 2))


def _transformed_inputs(lowering: Lowering, node: Node, shape: Shape, channels: Size) -> Field:
    inputs, source = _at_points(shape, channels), channels_last(lowering, node.inputs[0])
    lowering.add(winograd.transform_inputs(source, node["before"], shape, inputs, lowering.capabilities))
    return inputs


def by_winograd(lowering: Lowering, node: Node) -> Field:
    weights, capabilities = node.inputs[1], lowering.capabilities
    channels, filters = weights.shape[2:]
    inputs = _transformed_inputs(lowering, node, node.shape, channels)
    products = _at_points(node.shape, filters)
    transform = primitives.constant(winograd.FILTER_TRANSFORM)
    taps = primitives.matmul(transform, primitives.reshape(weights, (9, channels * filters)))
    taps = primitives.reshape(taps, (POINTS, channels, filters))
    multiply(lowering, node, inputs, taps, (POINTS,), None, Epilogue.plain(products, FLOAT32))

    def emit(epilogue: Epilogue) -> None:
        lowering.add(winograd.transform_outputs(products, node.shape, epilogue, capabilities))

    return lowering.defer(node, (product(node.shape[:3]), filters), emit)


def weights_gradient(lowering: Lowering, node: Node) -> Field:
    """At each point, the inputs times the cotangents, summed over the tiles; then back to the nine taps."""
    y, capabilities = node.inputs[1], lowering.capabilities
    channels, filters = node.shape[2:]
    inputs = _transformed_inputs(lowering, node, y.shape, channels)
    cotangents = _at_points(y.shape, filters)
    lowering.add(winograd.transform_cotangents(channels_last(lowering, y), cotangents, capabilities))
    sums = primitives.matmul(lowering.node_for(inputs.transposed((0, 2, 1))), lowering.node_for(cotangents))
    transform = primitives.constant(winograd.FILTER_TRANSFORM.T.copy())
    taps = primitives.matmul(transform, primitives.reshape(sums, (POINTS, channels * filters)))
    return lowering.field(primitives.reshape(taps, node.shape))
