"""The parameters of a GPU product's tile."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tile:
    """A group computes `rows` by `columns` results, `depth` at a time. Tuning results store its `str`.

    `item_rows` by `item_columns` of them belong to `lanes` work-items together. A matrix unit's depth is in
    bytes.
    """

    unit: str
    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    stages: int = 0  # slices of the depth that local memory holds, where a kernel leaves the choice
    # Portable teams share out the depth, and then neither side may exceed twice the depth. A matrix unit's
    # teams take turns at a group's tiles.
    teams: int = 1
    loaders: int = 0  # work-items that do nothing but copy
    resident: int = 0  # groups that should fit a compute unit's registers together, if not left to the driver
    shuffles: bool = False  # a portable tile whose items exchange A in their sub-group, not in local memory
    lanes: int = 1

    @property
    def group_size(self) -> int:
        shares = self.rows * self.columns // (self.item_rows * self.item_columns)
        return shares * self.lanes * self.teams + self.loaders

    def __str__(self) -> str:
        name = f"{self.unit} {self.rows}x{self.columns}x{self.depth}/{self.item_rows}x{self.item_columns}"
        details = {
            "s": self.stages,
            "t": self.teams * (self.teams > 1),
            "l": self.loaders,
            "r": self.resident,
            "g": int(self.shuffles),
        }
        return name + "".join(f" {letter}{value}" for letter, value in details.items() if value)
