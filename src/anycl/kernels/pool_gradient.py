"""The backward pass of max and min pooling. The epilogue's indices are the pixel and the channel."""

from anycl.graph.primitives import Window
from anycl.graph.sizes import Shape, divide_up, product
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.map import fitting_width
from anycl.kernels.window import declare_window
from anycl.runtime import Capabilities

_INDICES = {"image": [0], "y": [1], "x": [2], "channel": [3]}


def over_pixels(
    source: Field,
    choices: Field | None,
    reduction: str | None,
    window: Window,
    before: Shape,
    shape: Shape,
    epilogue: Epilogue,
    capabilities: Capabilities,
) -> Kernel:
    """The taps that a `reduction` of `source` chooses or, given `choices`, the images that it goes to."""
    builder = Builder("pool_gradient" if choices else "pool_choices", capabilities)
    images, height, width, channels = shape
    lanes = fitting_width(channels, vector_width(source.dtype, capabilities))
    builder.vectors(source.dtype, lanes, channels)
    declare_window(builder, window, before)
    builder.define(CHOOSING=choices is None, SIGN="(-1)" if reduction == "min" else 1)
    builder.sizes(images=images, channels=channels, other_height=source.shape[1], other_width=source.shape[2])
    vectors = divide_up(channels, lanes)
    for name, value in (("height", height), ("width", width), ("channel_vectors", vectors)):
        builder.divisor(name, value)
    reader(builder, "source", source, _INDICES, lanes)
    if choices:
        reader(builder, "choices", choices.cast(source.dtype), _INDICES, lanes)
    writer(builder, "store", epilogue, ["row", "channel"], lanes)
    group_size = min(128, capabilities.max_group_size) if capabilities.uses_work_groups else 1
    taps = product(window.size)
    return builder.finish(
        ["pool_gradient"],
        extents=shape,
        tasks=divide_up(images * height * width * vectors, group_size),
        group_size=group_size,
        work=product(shape) * taps * 8,
        iterations=taps,
    )
