"""The attention kernels' parameters: the space to search, what is valid, and the default choice."""

from dataclasses import dataclass

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Symbolic, current
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.builder import vector_width
from anycl.runtime import Capabilities

_DEEPEST_HEAD = 256
_MOST_KEYS_FOR_ONE_GROUP = 4096  # past this, reductions share a few single queries' work out better
_UNIT_LOCAL_MEMORY = {"mma": 96 << 10, "wgmma": 224 << 10}  # that every chip with the unit has


@dataclass(frozen=True)
class Blocks:
    """A group takes `queries` through the keys, `keys` at a time."""

    form: str  # "cpu", "portable", "single", or a matrix unit
    queries: int
    keys: int

    @property
    def on_unit(self) -> bool:
        return self.form in _UNIT_LOCAL_MEMORY

    @property
    def group_size(self) -> int:
        if self.on_unit:
            return 2 * self.queries
        return {"cpu": 1, "single": self.keys, "portable": self.queries * self.keys // 16}[self.form]

    def __str__(self) -> str:
        return f"{self.form} {self.queries}x{self.keys}"


def _on_units(attention: Attention, units: tuple[str, ...]) -> list[Blocks]:
    itemsize, depth, value_depth = (
        attention.values.dtype.itemsize,
        attention.extents[3],
        attention.values.shape[-1],
    )
    if depth * itemsize % 16 or value_depth * itemsize % 16:
        return []
    # Local memory holds rows of 128 bytes.
    row, value_row = (-(-current(size) * itemsize // 128) * 128 for size in (depth, value_depth))
    sizes = {
        "mma": [(64, 64), (64, 32), (128, 64), (32, 64)] if itemsize == 2 else [(64, 32), (64, 64), (128, 32)]
    }
    if "wgmma" in units and itemsize == 2:
        sizes = {"wgmma": [(64, 128), (64, 64), (128, 64), (128, 128)], **sizes}
    return [
        Blocks(unit, queries, keys)
        for unit, pairs in sizes.items()
        for queries, keys in pairs
        if (queries + keys) * row + keys * value_row <= _UNIT_LOCAL_MEMORY[unit] and keys + value_depth <= 320
    ]


def _portable(attention: Attention, capabilities: Capabilities, is_small: bool) -> list[Blocks]:
    depth, value_depth = attention.extents[3], attention.values.shape[-1]

    def fits(blocks: Blocks) -> bool:
        queries, keys, items = blocks.queries, blocks.keys, blocks.group_size
        floats = depth * (queries + 4) + max(depth * (keys + 4), keys * (queries + 4)) + keys * value_depth
        has_room = 4 * (floats + 4 * items + 4) <= capabilities.local_memory
        return has_room and items <= capabilities.max_group_size and value_depth <= 8 * keys

    sizes = [(64, 32), (32, 32), (32, 16), (16, 16), (16, 64), (32, 64), (128, 16), (64, 64)]
    ordered = sizes[is_small:] + sizes[:is_small]
    return list(filter(fits, [Blocks("portable", *pair) for pair in ordered]))


def _single(attention: Attention, capabilities: Capabilities) -> list[Blocks]:
    batch, _, keys, depth = attention.extents
    if keys > _MOST_KEYS_FOR_ONE_GROUP and batch < capabilities.compute_units // 2:
        return []
    return [
        Blocks("single", 1, items)
        for items in (512, 256, 128, 64, 32)
        if attention.values.shape[-1] <= 4 * items <= 4 * capabilities.max_group_size
        and 4 * (depth + 6 * items) <= capabilities.local_memory
    ]


def space(attention: Attention, units: tuple[str, ...], capabilities: Capabilities) -> list[Blocks]:
    """The valid choices, the default first. With none, the scores have to be stored."""
    (batch, count, _, depth), value_depth = attention.extents, attention.values.shape[-1]
    if isinstance(depth, Symbolic) or isinstance(value_depth, Symbolic):
        return []
    if depth % 4 or value_depth % 4 or max(depth, value_depth) > _DEEPEST_HEAD:
        return []
    if not capabilities.uses_work_groups:
        keys = vector_width(FLOAT32, capabilities) * capabilities.vector_registers // 8
        return [] if count == 1 else [Blocks("cpu", 66, keys)]
    if count == 1:
        return _single(attention, capabilities)
    if units and (options := _on_units(attention, units)):
        return options
    return _portable(attention, capabilities, batch * count < 128 * capabilities.compute_units)
