"""Chooses an attention kernel and sets it up. The epilogue's indices are batch, query and column."""

from dataclasses import dataclass, replace

import numpy as np

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Size, Symbolic, current, divide_up, product
from anycl.kernels.accessors import reader, writer
from anycl.kernels.builder import Builder, Kernel, vector_width
from anycl.kernels.fields import Epilogue, Field
from anycl.kernels.matmul.nvidia import define_fragments
from anycl.kernels.teams import teams
from anycl.runtime import Capabilities

_DEEPEST_HEAD = 256
_MOST_KEYS_FOR_ONE_QUERY = 1024  # past this, reductions share a single query's work out better


@dataclass(frozen=True, eq=False)
class Attention:
    """`queries`, `keys` and `values` are [*batch, count, depth] tensors."""

    queries: Field
    keys: Field
    values: Field
    scores: Epilogue  # its field makes a score of the product at each batch, query and key
    zero_for_nan: bool


@dataclass(frozen=True)
class Blocks:
    template: str
    queries: int
    keys: int
    group_size: int


def blocks_for(attention: Attention, capabilities: Capabilities, *, matrix_unit: bool) -> Blocks | None:
    """None if no kernel suits, in which case the scores are stored."""
    *batch, count, depth = attention.queries.shape
    *_, keys, value_depth = attention.values.shape
    if isinstance(depth, Symbolic) or isinstance(value_depth, Symbolic):
        return None
    if depth % 4 or value_depth % 4 or max(depth, value_depth) > _DEEPEST_HEAD:
        return None
    if count == 1 and (not capabilities.cooperative or keys > _MOST_KEYS_FOR_ONE_QUERY):
        return None
    if not capabilities.cooperative:
        return Blocks("cpu", 66, vector_width(FLOAT32, capabilities) * capabilities.vector_registers // 8, 1)
    if matrix_unit and depth % 16 == value_depth % 16 == 0 and max(depth, value_depth) <= 128:
        return Blocks("mma_nvidia", 64, 64, 128)
    is_small = product(batch) * count < 128 * capabilities.compute_units
    for queries, block in ((64, 32), (32, 32), (32, 16), (16, 16))[is_small:]:
        items = queries * block // 16
        floats = (
            depth * (queries + 4)
            + max(depth * (block + 4), block * (queries + 4))
            + block * value_depth
            + 4 * items
        )
        if (
            4 * floats <= capabilities.local_memory
            and items <= capabilities.max_group_size
            and value_depth <= 8 * block
        ):
            return Blocks("portable", queries, block, items)
    return None


def _operand(tensor: Field, as_bits: bool) -> Field:
    if as_bits:
        return Field(tensor.shape, replace(tensor.term, dtype=np.dtype(np.uint16)))
    return tensor.cast(FLOAT32)


def attend(attention: Attention, blocks: Blocks, epilogue: Epilogue, capabilities: Capabilities) -> Kernel:
    *batch, count, depth = attention.queries.shape
    *_, keys, value_depth = attention.values.shape
    builder, on_unit = Builder("attention", capabilities), blocks.template == "mma_nvidia"
    width = 2 if on_unit else vector_width(FLOAT32, capabilities)
    value_width = next(
        lanes for lanes in (16, 8, 4, 2) if lanes <= width and current(value_depth) % lanes == 0
    )
    builder.vectors(FLOAT32, width, keys)
    builder.define(QUERIES=blocks.queries, KEYS=blocks.keys, DEPTH=depth, VALUE_DEPTH=value_depth)
    builder.define(ZERO_FOR_NAN=attention.zero_for_nan)
    builder.sizes(queries=count, keys=keys)
    query_blocks: Size = divide_up(count, blocks.queries)
    builder.divisor("query_blocks", query_blocks)
    templates = [*teams(builder, FLOAT32, width, 1), "attention/online"]
    if on_unit:
        is_half = attention.values.dtype == np.float16
        define_fragments(builder, "float16" if is_half else "bfloat16")
        builder.define(PAIR_TYPE='"f16x2"' if is_half else '"bf16x2"')
        templates.append("matmul/fragments_nvidia")
    elif not capabilities.cooperative:
        builder.define(ROWS=6, VALUE_WIDTH=value_width, EXP=f"exp_float{width}")
    for name, tensor, lanes in (
        ("query", attention.queries, 4),
        ("key", attention.keys, 4),
        ("value", attention.values, value_width),
    ):
        rank = len(tensor.shape) - 2
        groups = {"batch": range(rank), "line": [rank], "at": [rank + 1]}
        reader(builder, f"{name}_at", _operand(tensor, on_unit), groups, 8 if on_unit else lanes)
    builder.fused.clear()
    scores = attention.scores
    reader(
        builder,
        "score",
        scores.field,
        dict(zip(["batch", "query", "key"], scores.groups, strict=True)),
        width,
    )
    builder.fused.append("attention")
    writer(builder, "store", epilogue, ["batch", "row", "column"], value_width)
    return builder.finish(
        [*templates, f"attention/{blocks.template}"],
        extents=(product(batch), count, keys, depth),
        tasks=product(batch) * query_blocks,
        group_size=blocks.group_size,
        work=4 * product(batch) * count * keys * (depth + value_depth),
        iterations=divide_up(keys, blocks.keys) * (2 * depth + 2 * blocks.keys),
        standalone=True,
        variant=f"{blocks.template} {blocks.queries}x{blocks.keys}",
    )
