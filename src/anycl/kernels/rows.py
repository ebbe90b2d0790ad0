"""Softmax and normalisation along the last axis of a field."""

from anycl.graph.dtypes import computed_as
from anycl.graph.sizes import Size, Symbolic, divide_up, product
from anycl.kernels.accessors import reader, writer
from anycl.kernels.builder import Builder, Kernel, vector_width
from anycl.kernels.c_types import value_type
from anycl.kernels.fields import Epilogue, Field
from anycl.kernels.map import fitting_width
from anycl.kernels.teams import power_of_two, teams
from anycl.runtime import Capabilities

# Past this one team for a row leaves the device idle, and its sums grow inexact: reductions serve better.
LONGEST_ROW = 1 << 16
_CPU_KEPT_ELEMENTS = 4096


def _team_and_slots(columns: Size, width: int, capabilities: Capabilities) -> tuple[int, int]:
    if not capabilities.cooperative:
        return 1, _CPU_KEPT_ELEMENTS // width if columns <= _CPU_KEPT_ELEMENTS else 0
    if isinstance(columns, Symbolic):
        columns = next(limit for limit in (512, 4096, LONGEST_ROW) if columns <= limit)
    vectors = -(-columns // width)
    team = min(
        max(power_of_two(-(-vectors // 4)), min(32, power_of_two(vectors))), 256, capabilities.max_group_size
    )
    slots = -(-vectors // team)
    return team, slots if slots <= 8 else 0


def _launch(builder: Builder, source: Field, epilogue: Epilogue) -> Kernel:
    capabilities, last = builder.capabilities, len(source.shape) - 1
    rows, columns = product(source.shape[:last]), source.shape[last]
    width = fitting_width(columns, vector_width(source.dtype, capabilities))
    team, slots = _team_and_slots(columns, width, capabilities)
    group_size = min(max(team, 128), capabilities.max_group_size) if capabilities.cooperative else 1
    builder.vectors(source.dtype, width, columns)
    builder.define(SLOTS=slots)
    if builder.family == "softmax":
        builder.define(EXP=f"exp_{value_type(source.dtype, width)}")
    builder.sizes(rows=rows, columns=columns)
    reader(builder, "source", source, {"row": range(last), "column": [last]}, width)
    builder.fused.append(builder.family)
    writer(builder, "store", epilogue, ["row", "column"], width)
    return builder.finish(
        [*teams(builder, source.dtype, width, team), "rows"],
        extents=(rows, columns),
        tasks=divide_up(rows, group_size // team),
        group_size=group_size,
        work=source.size * 50,
        iterations=3 * divide_up(columns, team * width) + team,
    )


def softmax(source: Field, epilogue: Epilogue, capabilities: Capabilities) -> Kernel:
    builder = Builder("softmax", capabilities)
    builder.define(SOFTMAX=True)
    return _launch(builder, source, epilogue)


def normalize(
    source: Field, epsilon: float, center: bool, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    builder = Builder("normalize", capabilities)
    builder.define(SOFTMAX=False, CENTER=center)
    builder.number("epsilon", epsilon, computed_as(source.dtype))
    return _launch(builder, source, epilogue)
