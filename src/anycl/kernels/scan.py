"""Running sums, products, maxima and minima of a field along its last axis."""

from collections.abc import Sequence
from dataclasses import dataclass

from anycl.graph.dtypes import BOOL, computed_as, identity, is_float
from anycl.graph.sizes import Size, derive, divide_up, product
from anycl.kernels.codegen.accessors import can_vectorize, reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import literal, value_type
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.map import fitting_width
from anycl.kernels.teams import teams
from anycl.runtime import Capabilities

_LONGEST_GPU_WALK = 1024  # steps of one item, which bounds a launch's time
_ON_BOOLS = {"sum": "max", "prod": "min"}


@dataclass(frozen=True)
class _Schedule:
    """How a group's items share out the work."""

    width: int  # lanes lie across the rows
    team: int  # items that share a row
    group_size: int
    span: int  # an item's elements of the row if it is in a team, and otherwise its vectors of rows

    @property
    def rows(self) -> int:
        """Of one task."""
        return self.group_size // self.team * (self.width * self.span if self.team == 1 else 1)

    @property
    def step(self) -> int:
        """How far one trip of the kernel's loop goes along a row."""
        return 1 if self.team == 1 else self.team * self.span


def _schedule(source: Field, output: Field, row_axes: Sequence[int], capabilities: Capabilities) -> _Schedule:
    rows, columns = product(source.shape[:-1]), source.shape[-1]
    group_size = min(256, capabilities.max_group_size) if capabilities.uses_work_groups else 1
    if source.memory_order()[-1] in row_axes and rows >= (32 if capabilities.uses_work_groups else 4):
        width = fitting_width(rows, vector_width(source.dtype, capabilities))
        if source.dtype == BOOL or not can_vectorize(
            [source.term, output.term], source.shape, row_axes, width
        ):
            width = 1
        return _Schedule(width, 1, group_size, 1 if capabilities.uses_work_groups else 32)
    if group_size == 1 or columns <= 16:
        return _Schedule(1, 1, group_size, 1)
    return _Schedule(1, min(16 if columns <= 512 else group_size, group_size), group_size, 8)


def _part_size(columns: int, blocks: int, step: int, wanted_tasks: int, shortest: int, longest: int) -> int:
    """The whole row, unless the device would stand idle. Parts cost a second reading of the source."""
    trips = -(-columns // step)
    parts = max(min(wanted_tasks // max(blocks, 1), trips // shortest), 1)
    parts = max(parts if parts > 2 else 1, -(-trips // longest))
    return max(-(-trips // parts), 1) * step


def scan(source: Field, reduction: str, output: Field, capabilities: Capabilities) -> list[Kernel]:
    dtype, last = source.dtype, len(source.shape) - 1
    reduction = _ON_BOOLS.get(reduction, reduction) if dtype == BOOL else reduction
    row_axes = [axis for axis in source.memory_order() if axis != last and source.shape[axis] != 1]
    rows, columns = product(source.shape[:-1]), source.shape[-1]
    schedule = _schedule(source, output, row_axes, capabilities)
    blocks, units = divide_up(rows, schedule.rows), capabilities.compute_units
    if capabilities.uses_work_groups:
        limits = 8 * units, 32 if schedule.team == 1 else 2, _LONGEST_GPU_WALK
    else:
        limits = units, 2**16 // schedule.rows, 2**62
    part_size = derive(_part_size, columns, blocks, schedule.step, *limits)
    parts: Size = 1 if part_size >= columns else divide_up(columns, part_size)

    def launch(target: Field, groups: Sequence[Sequence[int]], carried: Field | None = None) -> Kernel:
        builder = Builder("scan", capabilities)
        builder.vectors(dtype, schedule.width, rows)
        teams(builder, dtype, schedule.width, schedule.team)
        start = (
            "-0.0f" if is_float(dtype) and reduction == "sum" else literal(identity(reduction, dtype), dtype)
        )
        builder.define(
            SPAN=schedule.span, COMBINE=reduction.upper(), IDENTITY=f"({value_type(dtype)})({start})"
        )
        builder.define(TOTALS=target is not output, CARRIED=carried is not None)
        builder.sizes(rows=rows, columns=columns, part_size=part_size)
        builder.divisor("row_blocks", blocks)
        reader(builder, "source", source, {"column": [last], "row": row_axes}, schedule.width)
        if carried is not None:
            reader(builder, "carried", carried, {"part": [1], "row": [0]}, schedule.width)
        builder.fused.append(f"running {reduction}")
        values = Field(target.shape, Term("value", target.dtype))
        writer(builder, "store", Epilogue(values, target, groups), ["column", "row"], schedule.width)
        return builder.finish(
            ["teams", "scan"],
            extents=(rows, columns),
            tasks=parts * blocks,
            group_size=schedule.group_size,
            work=source.size * (len(source.terms()) + 4) * 4,
            iterations=part_size // schedule.step * (2 * schedule.span + 9),
        )

    if part_size >= columns:
        return [launch(output, [[last], row_axes])]
    order = (1, 0) if schedule.team == 1 else (0, 1)
    totals, carried = (Field.fresh((rows, parts), computed_as(dtype), order) for _ in range(2))
    return [
        launch(totals, [[1], [0]]),
        *scan(totals, reduction, carried, capabilities),
        launch(output, [[last], row_axes], carried),
    ]
