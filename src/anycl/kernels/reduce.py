"""Sums, products, maxima and minima of a field over some of its axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anycl.graph.dtypes import BOOL, INT32, computed_as, identity, is_float
from anycl.graph.reuse import favours_reuse
from anycl.graph.sizes import Size, Symbolic, derive, divide_up, product
from anycl.kernels.codegen.accessors import can_vectorize, reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import literal, value_type
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.map import fitting_width
from anycl.kernels.teams import power_of_two, teams
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import Grouping, groupings, tuned
from anycl.runtime import Capabilities

_LONGEST_RUN = 1024  # values that one accumulator takes in, which bounds a launch's time


@dataclass(frozen=True)
class _Schedule:
    """How a group's items share out the work."""

    along: bool  # lanes lie along the reduced index
    width: int
    team: int
    group_size: int
    span: int

    def __str__(self) -> str:
        return str(Grouping(self.group_size, self.team))

    @property
    def outputs(self) -> int:
        """Of one task."""
        if self.along:
            return self.group_size // self.team
        return self.width * (self.group_size // self.team) * self.span

    @property
    def accumulators(self) -> int:
        """That share one output."""
        return self.team * (self.width * self.span if self.along else 1)


def _class_of(size: Size) -> int:
    """A size's value, or for a symbolic one a typical value of the wide range that a guard holds it to."""
    if isinstance(size, Symbolic) or favours_reuse():
        return 256 if size <= 2048 else 16384
    return size


def _schedules(
    source: Field, kept: Sequence[int], reduced: Sequence[int], capabilities: Capabilities
) -> list[_Schedule]:
    """The default first."""
    kept_count, count = (product(source.shape[axis] for axis in axes) for axes in (kept, reduced))
    along = not kept or source.memory_order()[-1] in reduced
    width = fitting_width(count if along else kept_count, vector_width(source.dtype, capabilities))
    if not can_vectorize([source.term], source.shape, reduced if along else kept, width):
        width = 1
    if not capabilities.uses_work_groups:
        return [_Schedule(along, width, 1, 1, 4 if along else 32)]
    group_size = min(256, capabilities.max_group_size)
    if along:
        has_many = _class_of(count) <= 2048 or _class_of(kept_count) >= 4096
        team = 1 if _class_of(count) <= 16 else 32 if has_many else group_size
    elif _class_of(count) <= 32:
        team = 1
    else:
        across = 8 if _class_of(kept_count) > 8192 else 4 if _class_of(kept_count) >= 4 * width else 2
        team = min(max(group_size // across, 1), power_of_two(_class_of(count) // 8))
    return [
        _Schedule(along, width, grouping.share, grouping.size, 4 if along else 1)
        for grouping in groupings(group_size, min(team, group_size), (1, 8, 32, 64, 256), capabilities)
        if grouping.share <= grouping.size
    ]


def _part_size(count: int, blocks: int, accumulators: int, wanted_tasks: int, shortest_run: int) -> int:
    """Long enough for one part to do, unless the device would stand idle or the sums grow too long."""
    run = -(-count // accumulators)
    # Halving a short run saves less than the second launch costs.
    most = run // shortest_run if run >= 3 * shortest_run else 1
    parts = max(-(-run // _LONGEST_RUN), min(wanted_tasks // max(blocks, 1), most), 1)
    return max(-(-run // parts), 1) * accumulators


def _launch(
    source: Field,
    kept: Sequence[int],
    reduced: Sequence[int],
    reduction: str,
    schedule: _Schedule,
    part_size: Size,
    epilogue: Epilogue,
    capabilities: Capabilities,
) -> Kernel:
    kept_count, count = (product(source.shape[axis] for axis in axes) for axes in (kept, reduced))
    builder, dtype = Builder("reduce", capabilities), source.dtype
    builder.vectors(dtype, schedule.width, count if schedule.along else kept_count)
    step = 1 if schedule.along else schedule.group_size // schedule.team
    templates = teams(builder, dtype, schedule.width, schedule.team, step)
    if not schedule.along:
        builder.define(SHUFFLES=False)
    start = f"({value_type(dtype)}){literal(identity(reduction, dtype), dtype)}"
    builder.define(ALONG=schedule.along, SPAN=schedule.span, COMBINE=reduction.upper(), IDENTITY=start)
    # A GPU has arithmetic to spare while it waits for memory, but is slowed by a loop within a loop.
    stretch = 16 if not capabilities.uses_work_groups else 1 if schedule.along else 4
    builder.define(STRETCH=stretch, COMPENSATED=reduction == "sum" and is_float(dtype))
    builder.sizes(kept_count=kept_count, reduced_count=count, part_size=part_size)
    blocks = divide_up(kept_count, schedule.outputs)
    builder.divisor("kept_blocks", blocks)
    groups = {"kept": kept, "reduced": reduced} if schedule.along else {"reduced": reduced, "kept": kept}
    reader(builder, "source", source, groups, schedule.width)
    builder.fused.append(reduction)
    writer(builder, "store", epilogue, ["part", "kept"], 1 if schedule.along else schedule.width)
    parts = product(epilogue.field.shape[axis] for axis in epilogue.groups[0])
    return builder.finish(
        [*templates, "reduce"],
        extents=(kept_count, count),
        tasks=parts * blocks,
        group_size=schedule.group_size,
        work=source.size * len(source.terms()) * 4,
        iterations=part_size // schedule.accumulators * schedule.span + schedule.team,
        linkable=True,
    )


def _through_integers(source: Field, epilogue: Epilogue) -> tuple[Field, Epilogue]:
    """Reduce bools as the integers 0 and 1."""
    value = Term("cast", BOOL, (Term("value", INT32),))
    field = epilogue.field.rewritten(epilogue.field.shape, lambda term: value if term.op == "value" else term)
    return Field(source.shape, Term("cast", INT32, (source.term,))), Epilogue(
        field, epilogue.output, epilogue.groups
    )


def reduce(
    source: Field,
    kept: Sequence[int],
    reduction: str,
    epilogue: Epilogue,
    capabilities: Capabilities,
    results: Results | None = None,
) -> list[Kernel]:
    """Reduce over all axes but `kept`, whose row-major order is the epilogue's one index."""
    reduced = [axis for axis in source.memory_order() if axis not in kept]
    kept = [axis for axis in kept if source.shape[axis] != 1]
    if source.dtype == BOOL:
        source, epilogue = _through_integers(source, epilogue)
    schedules = _schedules(source, kept, reduced, capabilities)
    return tuned(
        f"reduce {'along' if schedules[0].along else 'across'} {source.dtype.name}",
        tuple(product(source.shape[axis] for axis in axes) for axes in (kept, reduced)),
        schedules,
        lambda schedule: _in_parts(source, kept, reduced, reduction, schedule, epilogue, capabilities),
        results,
    )


def _in_parts(
    source: Field,
    kept: Sequence[int],
    reduced: Sequence[int],
    reduction: str,
    schedule: _Schedule,
    epilogue: Epilogue,
    capabilities: Capabilities,
) -> list[Kernel]:
    kept_count, count = (product(source.shape[axis] for axis in axes) for axes in (kept, reduced))
    blocks, units = divide_up(kept_count, schedule.outputs), capabilities.compute_units
    shortest_run = (
        (8 if schedule.along else 32)
        if capabilities.uses_work_groups
        else _LONGEST_RUN
        if favours_reuse()
        else 256
    )
    part_size = derive(_part_size, count, blocks, schedule.accumulators, units * 4, shortest_run)
    if part_size >= count:
        whole = Epilogue(epilogue.field, epilogue.output, [[], *epilogue.groups])
        return [_launch(source, kept, reduced, reduction, schedule, part_size, whole, capabilities)]
    sums: np.dtype = computed_as(source.dtype)
    partial = Field.fresh((divide_up(count, part_size), kept_count), sums)
    first = _launch(
        source, kept, reduced, reduction, schedule, part_size, Epilogue.plain(partial, sums), capabilities
    )
    return [first, *reduce(partial, [1], reduction, epilogue, capabilities)]
