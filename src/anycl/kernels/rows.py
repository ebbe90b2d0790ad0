"""Softmax and normalisation along the last axis of a field."""

from collections.abc import Callable

from anycl.graph.dtypes import computed_as
from anycl.graph.sizes import Size, Symbolic, divide_up, product, same
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import value_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.map import fitting_width
from anycl.kernels.teams import power_of_two, teams
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import Grouping, groupings, tuned
from anycl.runtime import Capabilities

# Past this one team for a row leaves the device idle, so reductions serve better.
LONGEST_ROW = 1 << 16
_CPU_KEPT_ELEMENTS = 4096
_MOST_SLOTS = 8


def _most_columns(columns: Size) -> int:
    if isinstance(columns, Symbolic):
        return next(limit for limit in (512, 4096, LONGEST_ROW) if columns <= limit)
    return columns


def _groupings(columns: Size, width: int, capabilities: Capabilities) -> list[Grouping]:
    """A share is the size of a row's team."""
    if not capabilities.uses_work_groups:
        return [Grouping(1, 1)]
    vectors = -(-_most_columns(columns) // width)
    sizes = [min(power_of_two(-(-vectors // slots)), 512) for slots in (1, 2, 4, _MOST_SLOTS)]
    team = min(max(sizes[2], min(32, sizes[0])), 256, capabilities.max_group_size)
    return [
        option
        for option in groupings(max(team, 128), team, sizes, capabilities)
        if option.share <= option.size
    ]


def _slots(columns: Size, width: int, team: int, capabilities: Capabilities) -> int:
    if not capabilities.uses_work_groups:
        return _CPU_KEPT_ELEMENTS // width if columns <= _CPU_KEPT_ELEMENTS else 0
    slots = -(-_most_columns(columns) // (width * team))
    return slots if slots <= _MOST_SLOTS else 0


def _kernels(
    family: str,
    declare: Callable[[Builder, int], None],
    source: Field,
    epilogue: Epilogue,
    capabilities: Capabilities,
    results: Results,
) -> list[Kernel]:
    """`declare` adds what the family has of its own, given the width of a vector."""
    last = len(source.shape) - 1
    rows, columns = product(source.shape[:last]), source.shape[last]
    width = fitting_width(columns, vector_width(source.dtype, capabilities))

    def make(grouping: Grouping) -> list[Kernel]:
        builder, team = Builder(family, capabilities), grouping.share
        builder.define(GRADIENT=family.endswith("gradient"))
        declare(builder, width)
        slots = _slots(columns, width, team, capabilities)
        builder.vectors(source.dtype, width, columns)
        builder.define(SLOTS=slots, FILLS_SLOTS=same(columns, slots * team * width))
        builder.sizes(rows=rows, columns=columns)
        reader(builder, "source", source, {"row": range(last), "column": [last]}, width)
        builder.fused.append(family)
        writer(builder, "store", epilogue, ["row", "column"], width)
        kernel = builder.finish(
            [*teams(builder, source.dtype, width, team), "rows"],
            extents=(rows, columns),
            tasks=divide_up(rows, grouping.size // team),
            group_size=grouping.size,
            work=source.size * 50,
            iterations=3 * divide_up(columns, team * width) + team,
            linkable=True,
        )
        return [kernel]

    kind = f"{family} {epilogue.output.dtype.name}"
    return tuned(kind, (rows, columns), _groupings(columns, width, capabilities), make, results)


def softmax(source: Field, epilogue: Epilogue, capabilities: Capabilities, results: Results) -> list[Kernel]:
    def declare(builder: Builder, width: int) -> None:
        builder.define(SOFTMAX=True, EXP=f"exp_{value_type(source.dtype, width)}")

    return _kernels("softmax", declare, source, epilogue, capabilities, results)


def normalize(
    source: Field,
    epsilon: float,
    center: bool,
    epilogue: Epilogue,
    capabilities: Capabilities,
    results: Results,
) -> list[Kernel]:
    def declare(builder: Builder, width: int) -> None:
        builder.define(SOFTMAX=False, CENTER=center)
        builder.number("epsilon", epsilon, computed_as(source.dtype))

    return _kernels("normalize", declare, source, epilogue, capabilities, results)


def gradient(
    source: Field,
    cotangent: Field,
    epsilon: float | None,
    center: bool,
    epilogue: Epilogue,
    capabilities: Capabilities,
    results: Results,
) -> list[Kernel]:
    """The gradient of a normalisation of `source` or, with no `epsilon`, of the softmax that gave it."""

    def declare(builder: Builder, width: int) -> None:
        last = len(source.shape) - 1
        builder.define(SOFTMAX=epsilon is None, CENTER=center)
        builder.number("epsilon", epsilon or 0, computed_as(source.dtype))
        reader(builder, "cotangent", cotangent, {"row": range(last), "column": [last]}, width)

    family = "softmax_gradient" if epsilon is None else "normalize_gradient"
    return _kernels(family, declare, source, epilogue, capabilities, results)
