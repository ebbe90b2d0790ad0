"""Which tile a GPU product runs on: a tuned result for the same or a like shape, else the expected best."""

from dataclasses import dataclass
from functools import lru_cache

from anycl.kernels.matmul.tiles import PARTS, Tile, expected_cycles, parts_for, space
from anycl.kernels.tuning.results import Results
from anycl.runtime import Capabilities


@dataclass(frozen=True)
class Kind:
    """What, besides its sizes, decides how fast a product is on each tile."""

    arithmetic: str  # the operands' type on matrix units, or else that of the sums
    units: tuple[str, ...]  # the matrix units to run on; none for the portable tile
    loader: str  # "patches", or for each operand whether its depth ("d") or its lines ("l") are contiguous

    def __str__(self) -> str:
        unit = "wgmma" if "wgmma" in self.units else "mma" if self.units else "portable"
        return f"matmul {unit} {self.arithmetic} {self.loader}"


@dataclass(frozen=True)
class Chooser:
    """A function from a product's extents to a number that stands for a tile and a count of parts."""

    kind: Kind
    capabilities: Capabilities
    results: Results

    @property
    def tiles(self) -> dict[Tile, float]:
        return space(self.kind.arithmetic, self.kind.units, self.capabilities)

    def __call__(self, *extents: int) -> int:
        tile, parts = choose(self, extents)
        return list(self.tiles).index(tile) * len(PARTS) + PARTS.index(parts)

    def worth_trying(self, extents: tuple[int, ...]) -> list[tuple[Tile, int]]:
        """Every tile, with each count of parts that does not leave far more groups than compute units."""
        batch, rows, columns, depth = extents
        return [
            (tile, parts)
            for tile in self.tiles
            for parts in parts_for(depth)
            if parts == 1
            or parts * batch * -(-rows // tile.rows) * -(-columns // tile.columns) * tile.group_size
            <= 1536 * self.capabilities.compute_units
        ]

    def decode(self, number: int) -> tuple[Tile, int]:
        return list(self.tiles)[number // len(PARTS)], PARTS[number % len(PARTS)]


@lru_cache(maxsize=4096)
def choose(chooser: Chooser, extents: tuple[int, ...]) -> tuple[Tile, int]:
    kind, tiles, splits = chooser.kind, chooser.tiles, parts_for(extents[3])
    by_name = {str(tile): tile for tile in tiles}
    if entry := chooser.results.nearest(
        str(kind), extents, lambda entry: entry.choice in by_name and entry.parts in splits
    ):
        return by_name[entry.choice], entry.parts
    return min(
        [(tile, parts) for tile, share in tiles.items() if share for parts in splits],
        key=lambda pair: expected_cycles(
            pair[0], tiles[pair[0]], pair[1], kind.arithmetic, extents, chooser.capabilities.compute_units
        ),
    )
