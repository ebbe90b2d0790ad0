"""Pooling and depthwise convolution. The epilogue's indices are the pixel and the channel."""

from anycl.graph.dtypes import identity
from anycl.graph.primitives import Window
from anycl.graph.sizes import Shape, always_multiple, divide_up, product
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import literal, value_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.map import fitting_width
from anycl.kernels.teams import teams
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import Grouping, groupings, tuned
from anycl.runtime import Capabilities

_LONGEST_LINE = 16  # vectors of one input row that an item holds in registers
_LONGEST_CPU_LINE = 31  # each has a bit in a mask
_LONGEST_SUM = 64  # taps


def declare_window(builder: Builder, window: Window, before: Shape) -> None:
    for name, values in (("WINDOW", window.size), ("STRIDE", window.strides), ("DILATION", window.dilations)):
        builder.define(**{f"{name}_Y": int(values[0]), f"{name}_X": int(values[1])})
    builder.sizes(top=before[0], left=before[1])


def slide(
    source: Field,
    weights: Field | None,
    reduction: str,
    window: Window,
    before: Shape,
    extents: Shape,
    outside: int,
    epilogue: Epilogue,
    capabilities: Capabilities,
    results: Results,
) -> list[Kernel]:
    """Reduce each window of `source`, after multiplying it by the [height, width, channels] `weights`.

    Places outside `source` are skipped, unless `outside` gives them a value. An item's share is a number of
    neighbouring pixels.
    """
    images, height, width, channels = source.shape
    family, dtype, taps = "depthwise" if weights else "pool", source.dtype, product(window.size)
    lanes = fitting_width(channels, vector_width(dtype, capabilities))
    if lanes > 8 and not always_multiple(channels, lanes) and always_multiple(channels, 8):
        lanes = 8
    on_gpu, is_whole = capabilities.uses_work_groups, always_multiple(channels, lanes)
    in_place = any(load.memory is epilogue.output.memory for load in epilogue.field.loads())
    # A CPU moves a ragged last vector back until it is whole. Some results are then stored twice.
    overlaps = not (on_gpu or is_whole or in_place) and channels >= lanes
    longest, share = (_LONGEST_LINE, 4 if weights else 1) if on_gpu else (_LONGEST_CPU_LINE, 8)

    def make(grouping: Grouping) -> list[Kernel]:
        builder = Builder(family, capabilities)
        reach = window.reach(1, grouping.share)
        # Ragged loads are too much code to repeat for a whole line.
        span = grouping.share if reach <= longest and (is_whole or overlaps) else 1
        builder.vectors(dtype, lanes, lanes if overlaps else channels)
        builder.define(OVERLAPS=overlaps)
        declare_window(builder, window, before)
        start = f"({value_type(dtype)}){literal(identity(reduction, dtype), dtype)}"
        builder.define(SPAN=span, WEIGHTED=weights is not None, COMBINE=reduction.upper(), IDENTITY=start)
        builder.define(HAS_OUTSIDE=outside != 0)
        builder.define(OUTSIDE=builder.number("outside_value", outside, dtype) if outside else "IDENTITY")
        # One long sum would drift, so each line of a large window has its own.
        builder.define(SUMS_LINES=reduction == "sum" and not weights and taps > _LONGEST_SUM)
        builder.sizes(images=images, height=height, width=width, channels=channels, out_width=extents[1])
        line_spans, vectors = divide_up(extents[1], span), divide_up(channels, lanes)
        for name, value in (
            ("out_height", extents[0]),
            ("line_spans", line_spans),
            ("channel_vectors", vectors),
        ):
            builder.divisor(name, value)
        reader(builder, "source", source, {"image": [0], "y": [1], "x": [2], "channel": [3]}, lanes)
        if weights:
            reader(builder, "weights", weights, {"tap": [0, 1], "channel": [2]}, lanes)
        builder.fused.append(family if weights else f"{reduction} pool")
        writer(builder, "store", epilogue, ["row", "channel"], lanes)
        tasks = images * extents[0] * line_spans
        if capabilities.uses_work_groups:
            tasks = divide_up(tasks * vectors, grouping.size)
        kernel = builder.finish(
            [*teams(builder, dtype, lanes, 1), "window"],
            extents=(images, *extents, channels),
            tasks=tasks,
            group_size=grouping.size,
            work=epilogue.field.size * taps * 4,
            iterations=taps * span * (1 if capabilities.uses_work_groups else vectors),
            linkable=True,
        )
        return [kernel]

    return tuned(
        f"{family} {epilogue.output.dtype.name}",
        (images * product(extents), channels, taps, window.strides[1]),
        groupings(128, share, (1, 2, 4, 8), capabilities),
        make,
        results,
    )
