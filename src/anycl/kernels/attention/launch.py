"""Sets up an attention kernel. The epilogue's indices are batch, query and column."""

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import current, divide_up
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import storage_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul.nvidia import define_fragments, define_wgmma
from anycl.kernels.matmul.problem import declare_operand
from anycl.kernels.teams import teams
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import tuned
from anycl.runtime import Capabilities

_MOST_LIMITS = 3


def _operands(attention: Attention) -> dict[str, Field]:
    return {"query": attention.queries, "key": attention.keys, "value": attention.values}


def _arithmetic(attention: Attention, blocks: Blocks) -> str:
    dtype = attention.values.dtype
    return "tf32" if blocks.on_unit and dtype == FLOAT32 else dtype.name


def _declare_for_unit(builder: Builder, attention: Attention, blocks: Blocks) -> list[str]:
    """The operands are aligned in chunks along their depth."""
    arithmetic, value_depth = _arithmetic(attention, blocks), current(attention.values.shape[-1])
    define_fragments(builder, arithmetic)
    columns = -(-value_depth // 16) * 16
    builder.define(STORED=storage_type(attention.values.dtype), ELEMENT_BYTES=attention.values.dtype.itemsize)
    builder.define(PAIR_TYPE='"f16x2"' if arithmetic == "float16" else '"bf16x2"', COLUMNS=columns)
    for name, tensor in _operands(attention).items():
        declare_operand(builder, f"{name}_data", tensor, len(tensor.shape) - 2)
        builder.size(f"{name}_stride", tensor.strides[-2])
    if blocks.form == "wgmma":
        first = blocks.keys // 2
        define_wgmma(builder, "SCORE", arithmetic, blocks.keys, f"%{first}, %{first + 1}, 1, 1, 1, 0, 0")
        *weights, values = (f"%{columns // 2 + number}" for number in range(5))
        define_wgmma(builder, "SUM", arithmetic, columns, f"{{{', '.join(weights)}}}, {values}, 1, 1, 1, 1")
    names = "tiles", blocks.form, "skeleton"
    return ["shuffle_nvidia", "matmul/fragments_nvidia", *[f"attention/{name}_nvidia" for name in names]]


def _declare_readers(builder: Builder, attention: Attention, value_width: int) -> None:
    for name, tensor in _operands(attention).items():
        rank = len(tensor.shape) - 2
        groups = {"batch": range(rank), "line": [rank], "at": [rank + 1]}
        reader(builder, f"{name}_at", tensor.cast(FLOAT32), groups, value_width if name == "value" else 4)


def _declare_limits(builder: Builder, attention: Attention, blocks: Blocks) -> None:
    limits = attention.limits()[:_MOST_LIMITS] if blocks.form != "single" else []
    for number, (limit, _) in enumerate(limits):
        reader(builder, f"limit{number}", limit, attention.score_axes, 1)
    hidden = " || ".join(f"FAILS_AT_CORNERS(limit{number})" for number in range(len(limits)))
    builder.define(IS_HIDDEN=f"({hidden or 0})", ROUNDS=1 if all(infinite for _, infinite in limits) else 2)


def _launch(attention: Attention, blocks: Blocks, epilogue: Epilogue, capabilities: Capabilities) -> Kernel:
    (batch, count, keys, depth), value_depth = attention.extents, attention.values.shape[-1]
    builder = Builder("attention", capabilities)
    widest = vector_width(FLOAT32, capabilities)
    value_width = next(lanes for lanes in (16, 8, 4, 2) if lanes <= widest and value_depth % lanes == 0)
    width = widest if blocks.form in ("cpu", "portable") else 1
    builder.vectors(FLOAT32, width, keys)
    builder.define(QUERIES=blocks.queries, KEYS=blocks.keys, DEPTH=depth, VALUE_DEPTH=value_depth)
    builder.define(ZERO_FOR_NAN=attention.zero_for_nan)
    builder.sizes(queries=count, keys=keys)
    query_blocks = divide_up(count, blocks.queries)
    builder.divisor("query_blocks", query_blocks)
    templates = [
        *teams(builder, FLOAT32, width, blocks.keys if blocks.form == "single" else 1),
        "attention/online",
    ]
    if blocks.on_unit:
        templates += _declare_for_unit(builder, attention, blocks)
    else:
        _declare_readers(builder, attention, value_width)
        templates.append(f"attention/{blocks.form}")
    if blocks.form == "cpu":
        builder.define(ROWS=6, VALUE_WIDTH=value_width, EXP=f"exp_float{width}")
    _declare_limits(builder, attention, blocks)
    builder.fused.clear()
    reader(builder, "score", attention.scores.field, attention.score_axes, width)
    builder.fused.append("attention")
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
        linkable=blocks.on_unit,
    )


def attend(
    attention: Attention,
    options: list[Blocks],
    epilogue: Epilogue,
    capabilities: Capabilities,
    results: Results,
) -> list[Kernel]:
    """`options` come from `blocks.space`."""
    kind = f"attention {options[0].form} {_arithmetic(attention, options[0])}"
    return tuned(
        kind,
        attention.extents,
        options,
        lambda blocks: [_launch(attention, blocks, epilogue, capabilities)],
        results,
    )
