"""The multiply tiles that run on any GPU: those to choose from, their cost, and their kernels' set-up."""

from dataclasses import replace
from functools import partial

import numpy as np

from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import value_type
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Multiplier, Tiling
from anycl.kernels.teams import shuffle_templates
from anycl.runtime import Capabilities

_WIDTH = 4  # elements that are staged or stored at once
_ADDRESS_REGISTERS = 16  # that any tile needs for its pointers and counters
_SUMS_FOR_A_CORE = 14560  # that it must have in progress to hide all latency

_tile = partial(Tile, "portable")
_DEPTHS = 16, 8
_SMALLEST_GROUP = 64
# For products with too few results to give every core a tile, with their shares of the peak.
_IN_TEAMS = {_tile(32, 64, 32, 8, 4, teams=4): 0.55, _tile(32, 32, 32, 4, 4, teams=4): 0.45}
# For devices with small groups or little local memory, largest first.
_MODEST = [_tile(side, side, depth, 4, 4) for side, depth in ((32, 8), (16, 8), (8, 4), (4, 4))]
_MODEST_SHARE = 0.3
# The largest tile for each size of group and count of registers that suits some GPU.
_LEADERS = [
    _tile(128, 128, 8, 8, 8),
    _tile(64, 128, 16, 8, 8),
    _tile(128, 64, 16, 8, 4),
    _tile(64, 64, 16, 8, 4),
    _tile(64, 64, 16, 4, 4),
    _tile(32, 64, 16, 4, 4),
]
# Stored tuning results name these, so none may be taken out.
_FOR_THE_TUNER = [
    *_LEADERS,
    *_IN_TEAMS,
    _tile(128, 64, 16, 8, 8),
    _tile(128, 128, 16, 16, 8),
    _tile(128, 64, 8, 8, 8, resident=4),
    _tile(96, 128, 16, 12, 8),
    _tile(64, 64, 16, 8, 8),
    _tile(16, 32, 64, 4, 4, teams=8),
    _tile(64, 64, 32, 8, 8, teams=2),
]
_SHUFFLING = [_tile(64, 64, 4, 16, 4, shuffles=True), _tile(64, 128, 4, 16, 8, shuffles=True)]


def _words(arithmetic: str) -> int:
    """How many registers one number takes."""
    return 2 if arithmetic.endswith("64") else 1


def _shapes(group_size: int) -> dict[Tile, float]:
    """A group's tiles without their depth, the largest first, with the shares of the peak that they reach.

    The more sums an item has, the fewer loads each multiply-add needs. The shares were fitted on an H100.
    """

    def shape(items_across: int, rows: int, columns: int) -> Tile:
        return _tile(group_size // items_across * rows, items_across * columns, 0, rows, columns)

    wide = 16 if group_size > _SMALLEST_GROUP else 8
    shapes = {shape(wide, 8, 8): 0.72, shape(wide, 8, 4): 0.6, shape(wide, 4, 4): 0.5}
    # These are for products with few columns.
    shapes.setdefault(shape(group_size // wide, 8, 8), 0.69)
    shapes.setdefault(shape(8, 4, 4), 0.48)
    return shapes


class Portable(Multiplier):
    """A GPU's ordinary arithmetic. Its subclasses multiply halves, and count a tile's depth in pairs."""

    name = "portable"
    loads_any_operand = True
    packing = 1  # elements in the room of one float
    step_depth = 1  # elements of the depth that one multiply-add takes

    def chunk(self, dtype: np.dtype) -> int:
        return _WIDTH * self.step_depth

    def tile_depth(self, tile: Tile, dtype: np.dtype) -> int:
        return tile.depth * self.packing

    def registers(self, tile: Tile, arithmetic: str) -> int:
        """Roughly how many an item needs, for its sums, two steps' operands and its part of a slice."""
        fetched = (tile.rows + tile.columns) * tile.depth // tile.group_size
        numbers = tile.item_rows * tile.item_columns + 2 * (tile.item_rows + tile.item_columns) + fetched
        return numbers * _words(arithmetic) + fetched // 2 + _ADDRESS_REGISTERS

    def local_memory(self, tile: Tile, arithmetic: str) -> int:
        return 0 if tile.shuffles else 8 * tile.depth * (tile.rows + tile.columns + 8) * _words(arithmetic)

    def can_run(self, tile: Tile, arithmetic: str, capabilities: Capabilities) -> bool:
        sums = tile.item_rows * tile.item_columns * _words(arithmetic)
        return (
            self.local_memory(tile, arithmetic) <= capabilities.local_memory
            and tile.group_size <= capabilities.max_group_size
            and sums <= (64 if tile.resident else 128)
        )

    def defaults(
        self, arithmetic: str, capabilities: Capabilities, leader: Tile | None = None
    ) -> dict[Tile, float]:
        """The tiles that fit the GPU's family, largest first, with their shares of the peak.

        A `leader` was measured to be the best large tile, and its group and registers replace the family's.
        """
        family = capabilities.gpu_family
        registers, local_memory, group_size = family.registers, family.local_memory, family.group_size
        if leader:
            registers, group_size = self.registers(leader, arithmetic), leader.group_size
            local_memory = max(local_memory, self.local_memory(leader, arithmetic))
        group_size = max(_SMALLEST_GROUP, min(group_size, capabilities.max_group_size))
        can_run = partial(self.can_run, arithmetic=arithmetic, capabilities=capabilities)

        def fits(tile: Tile) -> bool:
            return (
                can_run(tile)
                and self.registers(tile, arithmetic) <= registers
                and self.local_memory(tile, arithmetic) <= local_memory * _words(arithmetic)
            )

        shapes, tiles = _shapes(group_size), {}
        for shape, share in shapes.items():
            if deepest := next(filter(fits, (replace(shape, depth=depth) for depth in _DEPTHS)), None):
                tiles[deepest] = share
        if not tiles:
            smallest = replace(min(shapes, key=lambda shape: shape.rows + shape.columns), depth=_DEPTHS[-1])
            return {next(filter(can_run, [smallest, *_MODEST])): _MODEST_SHARE}
        return tiles | {tile: share for tile, share in _IN_TEAMS.items() if fits(tile)}

    def leaders(self, arithmetic: str, capabilities: Capabilities) -> list[Tile]:
        """The tiles that a calibration compares: the family's largest, and then those most like it."""
        own = next(iter(self.defaults(arithmetic, capabilities)))
        others = [tile for tile in _LEADERS if tile != own and self.can_run(tile, arithmetic, capabilities)]
        registers = partial(self.registers, arithmetic=arithmetic)
        return [own, *sorted(others, key=lambda tile: abs(registers(tile) - registers(own)))]

    def tiles(
        self, arithmetic: str, capabilities: Capabilities, leader: Tile | None = None
    ) -> dict[Tile, float]:
        can_run = partial(self.can_run, arithmetic=arithmetic, capabilities=capabilities)
        others = [*self.defaults(arithmetic, capabilities), *filter(can_run, _FOR_THE_TUNER)]
        others.append(next(filter(can_run, _MODEST)))
        if arithmetic == "float32" and shuffle_templates(capabilities):
            others += filter(can_run, _SHUFFLING)
        tiles = self.defaults(arithmetic, capabilities, leader)
        tiles |= {tile: 0 for tile in others if tile not in tiles}
        return {replace(tile, unit=self.name): share for tile, share in tiles.items()}

    def pace(
        self, tile: Tile, arithmetic: str, turns: int, capabilities: Capabilities
    ) -> tuple[float, float]:
        busy = min(1.0, 0.65 + 0.35 * turns * tile.rows * tile.columns * tile.teams / _SUMS_FOR_A_CORE)
        return 128 * self.packing * busy, 24 * self.packing

    def declare_arithmetic(self, builder: Builder, tiling: Tiling) -> list[str]:
        """Define how operands are staged and multiplied, and give the templates that this needs."""
        sums = tiling.problem.sums
        builder.define(STAGED=value_type(sums, _WIDTH), STAGED_ELEMENT=value_type(sums), SHORT_SUMS=False)
        builder.define(ADD_PRODUCTS="ACCUMULATE")
        return []

    def product_kernel(self, tiling: Tiling) -> Kernel:
        tile, builder = tiling.tile, tiling.start(_WIDTH)
        depth = self.tile_depth(tile, tiling.problem.a.dtype)
        down, across = tile.item_rows // 4, tile.item_columns // 4
        builder.define(STEP_DEPTH=self.step_depth, SLICE_STEPS=depth // self.step_depth)
        builder.needs_registers(self.registers(tile, tiling.arithmetic))
        builder.repeat("EACH_DOWN", down)
        builder.repeat("EACH_ACROSS", across)
        builder.repeat("EACH_SQUARE", down, across)
        builder.repeat("EACH_SUM", down, 4, across)
        templates = ["matmul/squares", "matmul/portable"]
        if tile.shuffles:
            templates = [*shuffle_templates(tiling.capabilities), "matmul/squares", "matmul/shuffled"]
        before = self.declare_arithmetic(builder, tiling)
        return tiling.finish_staged(builder, _WIDTH, "matmul/staging", templates, before_loader=before)


PORTABLE = Portable()
