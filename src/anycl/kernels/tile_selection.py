"""Which tile a GPU product runs on: a tuned result for the same or a like shape, else the expected best."""

from dataclasses import dataclass
from functools import lru_cache

from anycl.kernels.matmul.portable import PORTABLE
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Multiplier
from anycl.kernels.tuning.results import Results
from anycl.kernels.units.registry import UNITS
from anycl.runtime import Capabilities

_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)  # the values of split_k, into which the depth may be cut
_SHORTEST_SPLIT = 64


@dataclass(frozen=True)
class Kind:
    """What, besides its sizes, decides how fast a product is on each tile. Tuning results store its `str`."""

    arithmetic: str  # the operands' type on a matrix unit, or else that of the sums
    unit: str  # the name of the matrix unit to run on, or "portable"
    # "patches", or for each operand whether its depth ("d") or its lines ("l") are contiguous
    loader: str  # block-quantised weights are "p", for packed

    @property
    def multiplier(self) -> Multiplier:
        return PORTABLE if self.unit == PORTABLE.name else UNITS[self.unit]

    def __str__(self) -> str:
        return f"matmul {self.multiplier.label} {self.arithmetic} {self.loader}"


@lru_cache(maxsize=256)
def _tiles(kind: Kind, capabilities: Capabilities, results: Results) -> dict[Tile, float]:
    if kind.multiplier is PORTABLE and kind.arithmetic == "float32":
        leaders = {str(tile): tile for tile in PORTABLE.leaders(kind.arithmetic, capabilities)[1:]}
        return PORTABLE.tiles(kind.arithmetic, capabilities, leaders.get(results.calibrated_tile or ""))
    if kind.loader.endswith("p"):
        return kind.multiplier.unpacking_tiles(kind.arithmetic, capabilities)
    return kind.multiplier.tiles(kind.arithmetic, capabilities)


def _splits_for(depth: int) -> list[int]:
    return [split_k for split_k in _SPLITS if split_k == 1 or depth >= split_k * _SHORTEST_SPLIT]


@dataclass(frozen=True)
class Chooser:
    """A function from a product's extents to a number that stands for a tile and a split_k."""

    kind: Kind
    capabilities: Capabilities
    results: Results

    @property
    def tiles(self) -> dict[Tile, float]:
        return _tiles(self.kind, self.capabilities, self.results)

    def __call__(self, *extents: int) -> int:
        tile, split_k = choose(self, extents)
        return list(self.tiles).index(tile) * len(_SPLITS) + _SPLITS.index(split_k)

    def worth_trying(self, extents: tuple[int, ...]) -> list[tuple[Tile, int]]:
        """Every tile, with each split_k that does not leave far more groups than cores."""
        batch, rows, columns, depth = extents
        return [
            (tile, split_k)
            for tile in self.tiles
            for split_k in _splits_for(depth)
            if split_k == 1
            or split_k * batch * -(-rows // tile.rows) * -(-columns // tile.columns) * tile.group_size
            <= 1536 * self.capabilities.cores
        ]

    def expected_cycles(self, tile: Tile, split_k: int, extents: tuple[int, ...]) -> float:
        """A rough time, good enough to rank choices."""
        (batch, rows, columns, depth), cores = extents, self.capabilities.cores
        turns = -(-batch * split_k * -(-rows // tile.rows) * -(-columns // tile.columns) // cores)
        rate, overhead = self.kind.multiplier.pace(tile, self.kind.arithmetic, turns, self.capabilities)
        cycles = turns * tile.rows * tile.columns * (depth / split_k + overhead) / (rate * self.tiles[tile])
        return cycles + (split_k > 1) * (16000 + split_k * batch * rows * columns / cores / 2)

    def decode(self, number: int) -> tuple[Tile, int]:
        return list(self.tiles)[number // len(_SPLITS)], _SPLITS[number % len(_SPLITS)]


@lru_cache(maxsize=4096)
def choose(chooser: Chooser, extents: tuple[int, ...]) -> tuple[Tile, int]:
    kind, tiles, splits = chooser.kind, chooser.tiles, _splits_for(extents[3])
    by_name = {str(tile): tile for tile in tiles}
    if entry := chooser.results.nearest(
        str(kind), extents, lambda entry: entry.choice in by_name and entry.split_k in splits
    ):
        return by_name[entry.choice], entry.split_k
    return min(
        [(tile, split_k) for tile, share in tiles.items() if share for split_k in splits],
        key=lambda pair: chooser.expected_cycles(pair[0], pair[1], extents),
    )
