"""Which tile a GPU product runs on: a tuned result for the same or a like shape, else the expected best."""

import math
from dataclasses import dataclass
from functools import lru_cache

from anycl.kernels import tuning
from anycl.kernels.matmul.tiles import PARTS, Tile, expected_cycles, parts_for, space
from anycl.runtime import Capabilities

# A result serves shapes whose sizes differ from its own by at most this factor, all taken together.
_FARTHEST = math.log(1.5)


@dataclass(frozen=True)
class Kind:
    """What, besides its sizes, decides how fast a product is on each tile."""

    arithmetic: str  # the operands' type on matrix units, or else that of the sums
    units: tuple[str, ...]  # the matrix units to run on; none for the portable tile
    loader: str  # "patches", or for each operand whether its depth ("d") or its lines ("l") are contiguous

    def __str__(self) -> str:
        return f"matmul {self.units[-1] if self.units else 'portable'} {self.arithmetic} {self.loader}"


@dataclass(frozen=True)
class Chooser:
    """A function from a product's extents to a number that stands for a tile and a count of parts."""

    kind: Kind
    capabilities: Capabilities
    results: tuning.Results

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


def _distance(left: tuple[int, ...], right: tuple[int, ...]) -> float:
    return sum(abs(math.log(max(one, 1) / max(other, 1))) for one, other in zip(left, right, strict=True))


@lru_cache(maxsize=4096)
def choose(chooser: Chooser, extents: tuple[int, ...]) -> tuple[Tile, int]:
    kind, tiles, splits = chooser.kind, chooser.tiles, parts_for(extents[3])
    by_name = {str(tile): tile for tile in tiles}
    for source in chooser.results.in_order(str(kind)):
        valid = [
            entry
            for entry in source
            if entry.choice in by_name and entry.parts in splits and len(entry.extents) == 4
        ]
        nearest = min(valid, key=lambda entry: _distance(entry.extents, extents), default=None)
        if nearest and _distance(nearest.extents, extents) <= _FARTHEST:
            return by_name[nearest.choice], nearest.parts
    return min(
        [(tile, parts) for tile, share in tiles.items() if share for parts in splits],
        key=lambda pair: expected_cycles(
            pair[0], tiles[pair[0]], pair[1], kind.arithmetic, extents, chooser.capabilities.compute_units
        ),
    )
