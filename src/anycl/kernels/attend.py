"""Sets up an attention kernel. The epilogue's indices are batch, query and column."""

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Symbolic, divide_up
from anycl.kernels.attention import portable, single
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue
from anycl.kernels.matmul.problem import declare_operand
from anycl.kernels.teams import teams
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import tuned
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities

_MOST_LIMITS = 3
_DEEPEST_HEAD = 256


def space(attention: Attention, unit: Unit | None, capabilities: Capabilities) -> list[Blocks]:
    """The valid choices, the default first. With none, the scores have to be stored."""
    depths = attention.extents[3], attention.values.shape[-1]
    if any(isinstance(depth, Symbolic) or depth % 4 or depth > _DEEPEST_HEAD for depth in depths):
        return []
    if attention.extents[1] == 1:
        return [] if attention.dropout else single.space(attention, capabilities)
    if unit:
        in_chunks = not any(depth % unit.chunk(attention.values.dtype) for depth in depths)
        if in_chunks and (options := unit.attention_blocks(attention, capabilities)):
            return options
    return portable.space(attention, capabilities)


def _declare_limits(builder: Builder, attention: Attention, blocks: Blocks) -> None:
    limits = attention.limits()[:_MOST_LIMITS]
    for number, (limit, _) in enumerate(limits):
        reader(builder, f"limit{number}", limit, attention.score_axes, 1)
    hidden = " || ".join(f"FAILS_AT_CORNERS(limit{number})" for number in range(len(limits)))
    builder.define(IS_HIDDEN=f"({hidden or 0})", ROUNDS=1 if all(infinite for _, infinite in limits) else 2)


def _launch(
    attention: Attention, unit: Unit | None, blocks: Blocks, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    (batch, count, keys, depth), value_depth = attention.extents, attention.values.shape[-1]
    builder = Builder("attention", capabilities)
    widest = vector_width(FLOAT32, capabilities)
    value_width = next(lanes for lanes in (16, 8, 4, 2) if lanes <= widest and value_depth % lanes == 0)
    width = unit.score_width if unit and blocks.on_unit else widest
    builder.vectors(FLOAT32, width, keys)
    builder.define(QUERIES=blocks.queries, KEYS=blocks.keys, DEPTH=depth, VALUE_DEPTH=value_depth)
    builder.define(ZERO_FOR_NAN=attention.zero_for_nan)
    builder.sizes(queries=count, keys=keys)
    query_blocks = divide_up(count, blocks.queries)
    builder.divisor("query_blocks", query_blocks)
    templates = [*teams(builder, FLOAT32, width, 1), "attention/softmax", "attention/online"]
    if unit and blocks.on_unit:
        for name, tensor in attention.operands.items():  # which are aligned in chunks along their depth
            declare_operand(builder, f"{name}_data", tensor, len(tensor.shape) - 2)
            builder.size(f"{name}_stride", tensor.strides[-2])
        templates += unit.declare_attention(builder, attention, blocks)
    else:
        templates += portable.declare(builder, attention, blocks, value_width)
    _declare_limits(builder, attention, blocks)
    builder.fused.clear()
    reader(builder, "score", attention.scores.field, attention.score_axes, width)
    builder.fused.append("attention")
    builder.define(DROPS=attention.dropout is not None)
    if dropout := attention.dropout:
        last = len(dropout.shape) - 1
        reader(
            builder, "dropout", dropout, {"batch": range(last - 1), "query": [last - 1], "key": [last]}, width
        )
    writer(builder, "store", epilogue, ["batch", "row", "column"], value_width)
    return builder.finish(
        templates,
        extents=attention.extents,
        tasks=batch * query_blocks,
        group_size=blocks.group_size,
        work=4 * batch * count * keys * (depth + value_depth),
        iterations=divide_up(keys, blocks.keys) * (2 * depth + 2 * blocks.keys),
        standalone=True,
        variant=str(blocks),
        linkable=bool(unit and blocks.on_unit and unit.can_be_chained),
    )


def attend(
    attention: Attention,
    unit: Unit | None,
    options: list[Blocks],
    epilogue: Epilogue,
    capabilities: Capabilities,
    results: Results,
) -> list[Kernel]:
    """`options` come from `space`."""
    kind = f"attention {options[0].form} {attention.arithmetic(options[0].on_unit)}"

    def make(blocks: Blocks) -> list[Kernel]:
        if blocks.form == "single":
            return single.kernels(attention, blocks, epilogue, capabilities)
        return [_launch(attention, unit, blocks, epilogue, capabilities)]

    return tuned(kind, attention.extents, options, make, results)
