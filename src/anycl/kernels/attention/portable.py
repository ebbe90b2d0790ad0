"""The attention kernels that need no matrix unit: the blocks to choose from, and their set-up."""

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import current
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.builder import Builder, vector_width
from anycl.runtime import Capabilities

# Queries and keys. Stored tuning results name them, so none may be taken out.
_SIZES = [(64, 32), (32, 32), (32, 16), (16, 16), (16, 64), (32, 64), (128, 16), (64, 64)]
_SLICES = 1, 2, 4, 8
_OTHER_REGISTERS = 56  # that an item needs beside its sums, for its scores, operands and addresses


def _parts(attention: Attention, blocks: Blocks) -> int:
    """How many vectors of each of its four queries' results an item holds."""
    return -(-current(attention.values.shape[-1]) // blocks.keys)


def _registers(attention: Attention, blocks: Blocks) -> int:
    return 16 * _parts(attention, blocks) + _OTHER_REGISTERS


def _local_memory(attention: Attention, blocks: Blocks) -> int:
    depth, value_depth = current(attention.extents[3]), current(attention.values.shape[-1])
    queries, keys, slices = blocks.queries, blocks.keys, blocks.slices
    key_tile = max(depth // slices * (keys + 4), keys * (queries + 4))
    return 4 * (depth * (queries + 4) + key_tile + keys // slices * value_depth + 4 * blocks.group_size + 4)


def _portable(attention: Attention, capabilities: Capabilities, is_small: bool) -> list[Blocks]:
    family, options = capabilities.gpu_family, []
    for queries, keys in _SIZES:
        sliced = [
            Blocks("portable", queries, keys, queries * keys // 16, slices=slices)
            for slices in _SLICES
            if attention.extents[3] % (4 * slices) == 0
        ]
        # Each slice costs four barriers.
        options += [each for each in sliced if _local_memory(attention, each) <= capabilities.local_memory][
            :1
        ]

    def unsuitability(blocks: Blocks) -> tuple[int, bool, int]:
        """Sums must stay in registers. Then the group should be as near the family's as it can from below."""
        registers = _registers(attention, blocks)
        is_large = blocks.group_size > family.group_size // (2 if is_small else 1)
        return max(registers, family.registers), is_large, blocks.group_size * (1 if is_large else -1)

    fitting = [
        blocks
        for blocks in options
        if blocks.group_size <= capabilities.max_group_size and _parts(attention, blocks) <= 8
    ]
    return sorted(fitting, key=unsuitability)


def space(attention: Attention, capabilities: Capabilities) -> list[Blocks]:
    """The valid choices, the default first."""
    batch, count, _, _ = attention.extents
    if not capabilities.uses_work_groups:
        keys = vector_width(FLOAT32, capabilities) * capabilities.vector_registers // 8
        return [Blocks("cpu", 66, keys, 1)]
    return _portable(attention, capabilities, batch * count < 128 * capabilities.cores)


def declare(builder: Builder, attention: Attention, blocks: Blocks, value_width: int) -> list[str]:
    """Define what the kernel needs, and give the names of its templates."""
    attention.declare_readers(builder, 4, value_width)
    if blocks.form == "portable":
        builder.define(SLICES=blocks.slices)
        builder.needs_registers(_registers(attention, blocks))
        builder.repeat("EACH_PART", _parts(attention, blocks))
        builder.repeat("EACH_SUM", 4, _parts(attention, blocks))
    if blocks.form == "cpu":
        builder.define(
            ROWS=6, VALUE_WIDTH=value_width, EXP=f"exp_float{vector_width(FLOAT32, builder.capabilities)}"
        )
    return [f"attention/{blocks.form}"]
