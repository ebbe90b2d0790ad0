"""References, as they are for every cell that has the same formula."""

from dataclasses import dataclass
from typing import NamedTuple

from anycl.sheet.addresses import Rectangle


class Edge(NamedTuple):
    """A row or a column: a fixed one, or one at a distance from the formula's own."""

    offset: int
    relative: bool

    def at(self, own: int) -> int:
        return self.offset + own if self.relative else self.offset

    def shifted(self, distance: int) -> "Edge":
        return Edge(self.offset + distance, self.relative)


OWN = Edge(0, True)


class Reference(NamedTuple):
    sheet: int
    top: Edge
    left: Edge
    bottom: Edge
    right: Edge

    @property
    def is_cell(self) -> bool:
        return self.top == self.bottom and self.left == self.right

    @staticmethod
    def to(area: Rectangle) -> "Reference":
        return Reference(area.sheet, *(Edge(int(place), False) for place in area[1:]))

    def edges(self, axis: int) -> tuple[Edge, Edge]:
        return (self.left, self.right) if axis else (self.top, self.bottom)

    def with_edges(self, axis: int, first: Edge, last: Edge) -> "Reference":
        return self._replace(left=first, right=last) if axis else self._replace(top=first, bottom=last)

    def in_own_line(self) -> "Reference":
        """The cell that stands for the range where one value is wanted, if the range has that cell."""
        cell = self
        for axis in (0, 1):
            if len(set(self.edges(axis))) > 1:
                cell = cell.with_edges(axis, OWN, OWN)
        return cell

    def corners(self, row: int, column: int) -> tuple[int, int, int, int]:
        """Top, left, bottom and right for a formula in this cell. Opposite edges may have crossed."""
        return self.top.at(row), self.left.at(column), self.bottom.at(row), self.right.at(column)

    def hull(self, cells: Rectangle) -> Rectangle:
        """All that the formulas in `cells` read."""
        top, left, bottom, right = self.corners(cells.top, cells.left)
        rows = (top, bottom, self.top.at(cells.bottom), self.bottom.at(cells.bottom))
        columns = (left, right, self.left.at(cells.right), self.right.at(cells.right))
        return Rectangle(self.sheet, min(rows), min(columns), max(rows), max(columns))


@dataclass(frozen=True)
class Union:
    """Several ranges, such as (A1:A9,C1:C9), or one range on several sheets, such as Jan:Mar!A1."""

    references: tuple[Reference, ...]
