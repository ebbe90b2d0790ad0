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
_SIDES = {"inputs": (6, 6), "outputs": (6, 4), "cotangents": (4, 6)}  # of a tile, before and after

_FILTER_SIDE = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
FILTER_TRANSFORM = np.kron(_FILTER_SIDE, _FILTER_SIDE).astype(FLOAT32)  # from the 9 taps to the 36 points


def tile_count(shape: Shape) -> Size:
    """Of an output of [images, height, width, channels]."""
    return shape[0] * divide_up(shape[1], 4) * divide_up(shape[2], 4)


def _transform(
    name: str, source: Field, epilogue: Epilogue, output: Shape, before: Shape, capabilities: Capabilities
) -> Kernel:
    (from_side, to_side), forward = _SIDES[name], name != "outputs"
    images, tiles, channels = source.shape if forward else output, tile_count(output), source.shape[-1]
    builder = Builder("winograd", capabilities)
    width = vector_width(FLOAT32, capabilities)
    if capabilities.uses_work_groups:
        # An item holds a whole tile, in vectors as wide as leave it registers for its addresses.
        width = 2 if capabilities.gpu_family.registers >= 2 * POINTS + _ADDRESS_REGISTERS else 1
        builder.repeat("EACH_ROW", from_side)
        builder.repeat("EACH_COLUMN", to_side)
        builder.repeat("EACH_POINT", from_side, to_side)
    builder.vectors(FLOAT32, width, channels)
    builder.define(FROM_SIDE=from_side, TO_SIDE=to_side)
    builder.needs_registers(width * POINTS + _ADDRESS_REGISTERS)
    builder.sizes(tiles=tiles, height=images[1], width=images[2], top=before[0], left=before[1])
    builder.divisor("tiles_down", divide_up(output[1], 4))
    builder.divisor("tiles_across", divide_up(output[2], 4))
    builder.divisor("channel_vectors", channels // width)
    indices = ["image", "y", "x", "channel"] if forward else ["point", "tile", "channel"]
    reader(builder, "source", source, {index: [axis] for axis, index in enumerate(indices)}, width)
    builder.fused.append(f"transform {name}")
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
    return _transform("inputs", images, Epilogue.plain(transformed, FLOAT32), output, before, capabilities)


def transform_cotangents(cotangents: Field, transformed: Field, capabilities: Capabilities) -> Kernel:
    epilogue = Epilogue.plain(transformed, FLOAT32)
    return _transform("cotangents", cotangents, epilogue, cotangents.shape, (0, 0), capabilities)


def transform_outputs(
    products: Field, output: Shape, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    """The epilogue's indices are the pixel and the channel."""
    return _transform("outputs", products, epilogue, output, (0, 0), capabilities)
