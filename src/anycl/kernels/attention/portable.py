"""The attention kernels that need no matrix unit: the blocks to choose from, and their set-up."""

from anycl.graph.dtypes import FLOAT32
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.accessors import reader
from anycl.kernels.codegen.builder import Builder, vector_width
from anycl.runtime import Capabilities

_MOST_KEYS_FOR_ONE_GROUP = 4096  # past this, reductions share a few single queries' work out better


def _portable(attention: Attention, capabilities: Capabilities, is_small: bool) -> list[Blocks]:
    depth, value_depth = attention.extents[3], attention.values.shape[-1]

    def fits(blocks: Blocks) -> bool:
        queries, keys, items = blocks.queries, blocks.keys, blocks.group_size
        floats = depth * (queries + 4) + max(depth * (keys + 4), keys * (queries + 4)) + keys * value_depth
        has_room = 4 * (floats + 4 * items + 4) <= capabilities.local_memory
        return has_room and items <= capabilities.max_group_size and value_depth <= 8 * keys

    sizes = [(64, 32), (32, 32), (32, 16), (16, 16), (16, 64), (32, 64), (128, 16), (64, 64)]
    ordered = sizes[is_small:] + sizes[:is_small]
    return list(
        filter(fits, [Blocks("portable", queries, keys, queries * keys // 16) for queries, keys in ordered])
    )


def _single(attention: Attention, capabilities: Capabilities) -> list[Blocks]:
    batch, _, keys, depth = attention.extents
    if keys > _MOST_KEYS_FOR_ONE_GROUP and batch < capabilities.compute_units // 2:
        return []
    return [
        Blocks("single", 1, items, items)
        for items in (512, 256, 128, 64, 32)
        if attention.values.shape[-1] <= 4 * items <= 4 * capabilities.max_group_size
        and 4 * (depth + 6 * items) <= capabilities.local_memory
    ]


def space(attention: Attention, capabilities: Capabilities) -> list[Blocks]:
    """The valid choices, the default first."""
    batch, count, _, _ = attention.extents
    if not capabilities.uses_work_groups:
        keys = vector_width(FLOAT32, capabilities) * capabilities.vector_registers // 8
        return [] if count == 1 else [Blocks("cpu", 66, keys, 1)]
    if count == 1:
        return _single(attention, capabilities)
    return _portable(attention, capabilities, batch * count < 128 * capabilities.compute_units)


def score_width(blocks: Blocks, capabilities: Capabilities) -> int:
    """For how many keys at once a kernel evaluates the scores' expression."""
    return 1 if blocks.form == "single" else vector_width(FLOAT32, capabilities)


def declare(builder: Builder, attention: Attention, blocks: Blocks, value_width: int) -> list[str]:
    """Define what the kernel needs, and give the names of its templates."""
    for name, tensor in attention.operands.items():
        rank = len(tensor.shape) - 2
        groups = {"batch": range(rank), "line": [rank], "at": [rank + 1]}
        reader(builder, f"{name}_at", tensor.cast(FLOAT32), groups, value_width if name == "value" else 4)
    if blocks.form == "cpu":
        builder.define(
            ROWS=6, VALUE_WIDTH=value_width, EXP=f"exp_float{score_width(blocks, builder.capabilities)}"
        )
    return [f"attention/{blocks.form}"]
