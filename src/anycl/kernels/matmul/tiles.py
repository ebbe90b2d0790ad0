"""The GPU multiply tiles' parameters: the space to search, what is valid, and the default choice."""

from dataclasses import dataclass
from functools import cache

from anycl.kernels.teams import shuffle_templates
from anycl.runtime import Capabilities

PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)  # into which the depth may be cut
_SHORTEST_PART = 64
_ITEMSIZES = {"float16": 2, "bfloat16": 2, "tf32": 4, "float64": 8}


@dataclass(frozen=True)
class Tile:
    """A group computes `rows` by `columns` results, `depth` at a time.

    `item_rows` by `item_columns` belong to one work-item on the "portable" unit, to a warp on "mma", and to
    four warps on "wgmma". A matrix unit's depth is in bytes.
    """

    unit: str
    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    stages: int = 2
    # Portable teams share out the depth, and then neither side may exceed twice the depth. Two teams on wgmma
    # take turns at a group's tiles.
    teams: int = 1
    loaders: int = 0  # work-items that do nothing but copy, through the copy engine where they can
    resident: int = 0  # groups that should fit a compute unit's registers together, if not left to the driver
    shuffles: bool = False  # a portable tile whose items exchange A in their sub-group, not in local memory

    @property
    def group_size(self) -> int:
        each = {"portable": 1, "mma": 32, "wgmma": 128}[self.unit]
        return (
            self.rows * self.columns // (self.item_rows * self.item_columns) * each * self.teams
            + self.loaders
        )

    def local_bytes(self, itemsize: int) -> int:
        if self.unit == "portable":
            return 0 if self.shuffles else 2 * self.depth * (self.rows + self.columns + 8) * itemsize
        return self.stages * (self.rows + self.columns) * self.depth

    def __str__(self) -> str:
        name = f"{self.unit} {self.rows}x{self.columns}x{self.depth}/{self.item_rows}x{self.item_columns}"
        details = {
            "s": self.stages * (self.unit != "portable"),
            "t": self.teams * (self.teams > 1),
            "l": self.loaders,
            "r": self.resident,
            "g": int(self.shuffles),
        }
        return name + "".join(f" {letter}{value}" for letter, value in details.items() if value)


# Each tile with the share of its unit's peak that it is expected to reach. Those at 0 are left to the tuner.
_PORTABLE = {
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
_MMA = {
    Tile("mma", 128, 128, 128, 64, 64, stages=3): 0.5,
    Tile("mma", 128, 64, 128, 64, 32, stages=3): 0.4,
    Tile("mma", 64, 64, 128, 32, 32, stages=4): 0.3,
}
_MMA_FLOAT64 = {
    Tile("mma", 128, 64, 128, 32, 64, stages=3): 0.8,
    Tile("mma", 64, 64, 128, 32, 32, stages=3): 0.75,
    Tile("mma", 128, 128, 128, 64, 32, stages=3): 0,
}
_WGMMA = {
    Tile("wgmma", 128, 256, 128, 64, 256, stages=4, loaders=128): 0.9,
    Tile("wgmma", 128, 192, 128, 64, 192, stages=4, loaders=128): 0.84,
    Tile("wgmma", 128, 128, 128, 128, 128, stages=6, teams=2, loaders=128): 0.8,
    Tile("wgmma", 128, 64, 128, 128, 64, stages=8, teams=2, loaders=128): 0.7,
    Tile("wgmma", 64, 128, 128, 64, 128, stages=8, teams=2, loaders=128): 0.66,
    Tile("wgmma", 64, 64, 128, 64, 64, stages=6, loaders=128, resident=2): 0.52,
    Tile("wgmma", 64, 256, 128, 64, 256, stages=4, teams=2, loaders=128): 0,
    Tile("wgmma", 256, 128, 128, 128, 128, stages=4, loaders=128): 0,
    Tile("wgmma", 128, 128, 128, 64, 128, stages=6, loaders=128): 0,
    Tile("wgmma", 64, 128, 128, 64, 128, stages=4, loaders=128, resident=2): 0,
    Tile("wgmma", 128, 128, 128, 64, 128, stages=3, resident=2): 0,
    Tile("wgmma", 128, 64, 128, 64, 64, stages=3, resident=3): 0,
    Tile("wgmma", 128, 64, 128, 64, 64, stages=4, resident=2): 0,
    Tile("wgmma", 64, 128, 128, 64, 128, stages=3, resident=3): 0,
    Tile("wgmma", 64, 64, 128, 64, 64, stages=5): 0,
    Tile("wgmma", 64, 64, 128, 64, 64, stages=3, resident=4): 0,
}


@cache
def space(arithmetic: str, units: tuple[str, ...], capabilities: Capabilities) -> dict[Tile, float]:
    """The valid tiles for `arithmetic`, on the matrix `units` that passed their probes or else on none."""
    if units:
        mma = _MMA_FLOAT64 if arithmetic == "float64" else _MMA
        return (_WGMMA | dict.fromkeys(mma, 0)) if "wgmma" in units else mma
    itemsize = 8 if arithmetic.endswith("64") else 4

    def fits(tile: Tile) -> bool:
        registers = tile.item_rows * tile.item_columns * itemsize // 4
        has_room = (
            tile.local_bytes(itemsize) <= capabilities.local_memory
            and registers * max(tile.resident, 1) <= 256
        )
        return (
            has_room
            and tile.group_size <= capabilities.max_group_size
            and registers <= (64 if tile.resident else 128)
        )

    tiles = {tile: share for tile, share in _PORTABLE.items() if fits(tile)}
    if arithmetic == "float32" and shuffle_templates(capabilities):
        tiles |= dict.fromkeys(filter(fits, _SHUFFLING), 0)
    return tiles if any(tiles.values()) else tiles | {next(filter(fits, _MODEST)): 0.3}


def parts_for(depth: int) -> list[int]:
    return [parts for parts in PARTS if parts == 1 or depth >= parts * _SHORTEST_PART]


def expected_cycles(
    tile: Tile, share: float, parts: int, arithmetic: str, extents: tuple[int, ...], units: int
) -> float:
    """A rough time, good enough to rank choices."""
    batch, rows, columns, depth = extents
    each = -(-batch * parts * -(-rows // tile.rows) * -(-columns // tile.columns) // units)
    if tile.unit == "portable":
        rate, overhead, busy = 128, 24, min(1.0, 0.45 + each * tile.group_size / 900)
    elif tile.unit == "wgmma":
        # Where teams or groups take turns, only the last tile's epilogue is not hidden.
        in_turns = tile.teams > 1 or tile.resident > 1
        rate, overhead, busy = (
            4096 // _ITEMSIZES[arithmetic],
            50 + 150 // (max(each, 1) if in_turns else 1),
            1.0,
        )
    else:
        rate, overhead, busy = {2: 4096, 4: 2048, 8: 128}[_ITEMSIZES[arithmetic]], 200, 1.0
    cycles = each * tile.rows * tile.columns * (depth / parts + overhead) / (rate * share * busy)
    return cycles + (parts > 1) * (16000 + parts * batch * rows * columns / units / 2)
