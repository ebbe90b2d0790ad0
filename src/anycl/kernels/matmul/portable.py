"""The multiply tiles that run on any GPU: those to choose from, their cost, and their kernels' set-up."""

import numpy as np

from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Multiplier, Tiling
from anycl.kernels.teams import shuffle_templates
from anycl.runtime import Capabilities

_WIDTH = 4  # elements that are loaded or stored at once

# Each tile with the share of the peak that it is expected to reach. Those at 0 are left to the tuner.
_TILES = {
    Tile("portable", 64, 128, 16, 8, 8): 0.72,
    Tile("portable", 128, 64, 16, 8, 8): 0.69,
    Tile("portable", 64, 64, 16, 8, 4): 0.63,
    Tile("portable", 32, 64, 16, 4, 4): 0.5,
    Tile("portable", 128, 128, 16, 16, 8): 0,
    Tile("portable", 128, 64, 8, 8, 8, resident=4): 0,
    Tile("portable", 96, 128, 16, 12, 8): 0,
    Tile("portable", 64, 64, 16, 8, 8): 0,
    Tile("portable", 32, 32, 32, 4, 4, teams=4): 0.45,
    Tile("portable", 16, 32, 64, 4, 4, teams=8): 0,
    Tile("portable", 32, 64, 32, 8, 4, teams=4): 0,
    Tile("portable", 64, 64, 32, 8, 8, teams=2): 0,
}
_SHUFFLING = [
    Tile("portable", 64, 64, 4, 16, 4, shuffles=True),
    Tile("portable", 64, 128, 4, 16, 8, shuffles=True),
]
# For devices with small groups or little local memory, largest first.
_MODEST = [Tile("portable", side, side, depth, 4, 4) for side, depth in ((32, 8), (16, 8), (8, 4), (4, 4))]


def _fits(tile: Tile, itemsize: int, capabilities: Capabilities) -> bool:
    registers = tile.item_rows * tile.item_columns * itemsize // 4
    local_bytes = 0 if tile.shuffles else 2 * tile.depth * (tile.rows + tile.columns + 8) * itemsize
    return (
        local_bytes <= capabilities.local_memory
        and registers * max(tile.resident, 1) <= 256
        and tile.group_size <= capabilities.max_group_size
        and registers <= (64 if tile.resident else 128)
    )


class Portable(Multiplier):
    """A GPU's ordinary arithmetic."""

    name = "portable"

    def chunk(self, dtype: np.dtype) -> int:
        return _WIDTH

    def tile_depth(self, tile: Tile, dtype: np.dtype) -> int:
        return tile.depth

    def tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        def fits(tile: Tile) -> bool:
            return _fits(tile, 8 if arithmetic.endswith("64") else 4, capabilities)

        tiles = {tile: share for tile, share in _TILES.items() if fits(tile)}
        if arithmetic == "float32" and shuffle_templates(capabilities):
            tiles |= dict.fromkeys(filter(fits, _SHUFFLING), 0)
        return tiles if any(tiles.values()) else tiles | {next(filter(fits, _MODEST)): 0.3}

    def pace(
        self, tile: Tile, arithmetic: str, turns: int, capabilities: Capabilities
    ) -> tuple[float, float]:
        return 128 * min(1.0, 0.45 + turns * tile.group_size / 900), 24

    def product_kernel(self, tiling: Tiling) -> Kernel:
        templates = ["matmul/portable"]
        if tiling.tile.shuffles:
            templates = [*shuffle_templates(tiling.capabilities), "matmul/shuffled"]
        return tiling.finish(tiling.start(_WIDTH), _WIDTH, "matmul/staging", templates)


PORTABLE = Portable()
