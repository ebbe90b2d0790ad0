"""The GPU multiply tiles' parameters: their candidates, which are valid, and which to expect to be fastest."""

from dataclasses import dataclass
from functools import cache, lru_cache

from anycl.runtime import Capabilities


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    efficiency: float = 1.0  # the share of the device's peak that it reaches on a large product

    @property
    def group_size(self) -> int:
        return self.rows * self.columns // (self.item_rows * self.item_columns)

    def local_bytes(self, itemsize: int) -> int:
        return 2 * self.depth * (self.rows + self.columns + 8) * itemsize

    def fits(self, itemsize: int, capabilities: Capabilities) -> bool:
        return (
            self.group_size <= capabilities.max_group_size
            and self.local_bytes(itemsize) <= capabilities.local_memory
        )

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.depth} by {self.item_rows}x{self.item_columns}"


_USUAL = (
    Tile(128, 128, 8, 8, 8, 0.75),
    Tile(128, 64, 16, 8, 8, 0.68),
    Tile(64, 64, 16, 8, 4, 0.58),
    Tile(32, 64, 16, 4, 4, 0.42),
)
# For devices with small groups or little local memory, largest first.
_MODEST = (Tile(32, 32, 8, 4, 4), Tile(16, 16, 8, 4, 4), Tile(8, 8, 4, 4, 4), Tile(4, 4, 4, 4, 4))
_SHORTEST_PART = 64


@cache
def candidates(itemsize: int, capabilities: Capabilities) -> tuple[Tile, ...]:
    usual = tuple(tile for tile in _USUAL if tile.fits(itemsize, capabilities))
    return usual or next((tile,) for tile in _MODEST if tile.fits(itemsize, capabilities))


def _cycles(tile: Tile, parts: int, batch: int, rows: int, columns: int, depth: int, units: int) -> float:
    """A rough time, for a compute unit that makes 128 multiply-adds in a cycle."""
    groups = batch * parts * -(-rows // tile.rows) * -(-columns // tile.columns)
    each = -(-groups // units)
    busy = min(1.0, 0.45 + each * tile.group_size / 900)
    cycles = each * tile.rows * tile.columns * (depth / parts + 24) / (128 * tile.efficiency * busy)
    return cycles + (parts > 1) * (8000 + parts * batch * rows * columns / units / 2)


@lru_cache(maxsize=4096)
def best_choice(
    tiles: tuple[Tile, ...], units: int, batch: int, rows: int, columns: int, depth: int
) -> tuple[int, int]:
    """The number of a tile, and into how many parts to cut the depth."""
    splits = [
        parts
        for parts in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
        if parts == 1 or depth >= parts * _SHORTEST_PART
    ]
    choices = [(number, parts) for number in range(len(tiles)) for parts in splits]
    return min(
        choices, key=lambda choice: _cycles(tiles[choice[0]], choice[1], batch, rows, columns, depth, units)
    )
