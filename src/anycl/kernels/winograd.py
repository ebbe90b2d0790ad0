"""Winograd's F(4x4, 3x3), which does a 3 by 3 convolution with a quarter of the multiplications.

Transformed tensors are [36, tiles, channels], and the channels are a multiple of CHANNEL_MULTIPLE.
"""

import numpy as np

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Shape, Size, divide_up
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.runtime import Capabilities

CHANNEL_MULTIPLE = 16
POINTS = 36
_ADDRESS_REGISTERS = 32

_FILTER_SIDE = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
FILTER_TRANSFORM = np.kron(_FILTER_SIDE, _FILTER_SIDE).astype(FLOAT32)  # from the 9 taps to the 36 points


def tile_count(shape: Shape) -> Size:
    """Of an output of [images, height, width, channels]."""
    return shape[0] * divide_up(shape[1], 4) * divide_up(shape[2], 4)


def _transform(
    source: Field, epilogue: Epilogue, images: Shape, output: Shape, before: Shape, capabilities: Capabilities
) -> Kernel:
    forward, tiles, channels = len(source.shape) == 4, tile_count(output), source.shape[-1]
    builder = Builder("winograd", capabilities)
    width = vector_width(FLOAT32, capabilities)
    if capabilities.uses_work_groups:
        # An item holds a whole tile, in vectors as wide as leave it registers for its addresses.
        width = 2 if capabilities.gpu_family.registers >= 2 * POINTS + _ADDRESS_REGISTERS else 1
        side = 6 if forward else 4
        builder.repeat("EACH_ROW", 6)
        builder.repeat("EACH_COLUMN", side)
        builder.repeat("EACH_POINT", 6, side)
    builder.vectors(FLOAT32, width, channels)
    builder.define(FORWARD=forward)
    builder.needs_registers(width * POINTS + _ADDRESS_REGISTERS)
    builder.sizes(tiles=tiles, height=images[1], width=images[2], top=before[0], left=before[1])
    builder.divisor("tiles_down", divide_up(output[1], 4))
    builder.divisor("tiles_across", divide_up(output[2], 4))
    builder.divisor("channel_vectors", channels // width)
    indices = ["image", "y", "x", "channel"] if forward else ["point", "tile", "channel"]
    reader(builder, "source", source, {index: [axis] for axis, index in enumerate(indices)}, width)
    builder.fused.append("transform inputs" if forward else "transform outputs")
    writer(builder, "store", epilogue, ["point", "tile", "channel"] if forward else ["row", "channel"], width)
    group_size = min(128, capabilities.max_group_size) if capabilities.uses_work_groups else 1
    return builder.finish(
        ["winograd"],
        extents=(tiles, channels),
        tasks=divide_up(tiles * (channels // width), group_size),
        group_size=group_size,
        work=tiles * channels * 500,
        iterations=72,
    )


def transform_inputs(
    images: Field, before: Shape, output: Shape, transformed: Field, capabilities: Capabilities
) -> Kernel:
    """`output` is the shape of the convolution's result."""
    return _transform(
        images, Epilogue.plain(transformed, FLOAT32), images.shape, output, before, capabilities
    )


def transform_outputs(
    products: Field, output: Shape, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    """The epilogue's indices are the pixel and the channel."""
    return _transform(products, epilogue, output, output, (0, 0), capabilities)
