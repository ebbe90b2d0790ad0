"""The cells that dynamic arrays fill, beside the *anchors* that hold their formulas."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, one_cell
from anycl.sheet.cells import BLANK_CELL, ERROR_CELL, SPILL, Grid, Place, Unsupported


class Spills:
    """A cell is free if it is blank. Cells of formulas and of other spills never are."""

    def __init__(
        self, grids: list[Grid], extents: Iterable[Rectangle], obstacles: Iterable[Rectangle]
    ) -> None:
        """`obstacles` are merged cells and tables, which nothing spills into."""
        self._grids = grids
        self._obstacles = np.array(list(obstacles), np.int64).reshape(-1, 5).T
        self.extents: dict[Place, Rectangle] = {extent[:3]: extent for extent in extents}
        self.blocked: set[Place] = set()
        self.resizes = Counter[Place]()
        self.changed: dict[int, list[Rectangle]] = defaultdict(list)  # by sheet, until the calculator looks

    def place(self, anchor: Place, cells: np.ndarray) -> None:
        """Write a matrix of cells from its anchor on, or #SPILL! in the anchor if there is no room."""
        sheet, top, left = anchor
        extent = Rectangle(sheet, top, left, top + cells.shape[0] - 1, left + cells.shape[1] - 1)
        if extent != self.extents.get(anchor):
            if self.resizes[anchor] >= limits.SPILL_RESIZES:
                raise Unsupported(f"the size of its array changed {limits.SPILL_RESIZES} times over")
            self.retract(anchor)
            if not self._is_free(extent):
                self.blocked.add(anchor)
                self._grids[sheet].fill(one_cell(*anchor), ERROR_CELL | SPILL)
                return
            self._make_room(extent)
            self.extents[anchor] = extent
            self.resizes[anchor] += 1
            self.changed[sheet].append(extent)
        self._grids[sheet].fill(extent, cells)

    def retract(self, anchor: Place) -> None:
        """Blank all but the anchor."""
        self.blocked.discard(anchor)
        if extent := self.extents.pop(anchor, None):
            for part in beside_anchor(extent):
                self._grids[extent.sheet].fill(part, BLANK_CELL)
            self.changed[extent.sheet].append(extent)

    def _is_free(self, extent: Rectangle) -> bool:
        sheet, top, left, bottom, right = extent
        sheets, tops, lefts, bottoms, rights = self._obstacles
        meets = (sheets == sheet) & (tops <= bottom) & (bottoms >= top) & (lefts <= right) & (rights >= left)
        if bottom >= limits.ROWS or right >= limits.COLUMNS or meets.any():
            return False
        return all((self._grids[sheet].block(part) == BLANK_CELL).all() for part in beside_anchor(extent))

    def _make_room(self, extent: Rectangle) -> None:
        grid, columns = self._grids[extent.sheet], np.arange(extent.left, extent.right + 1)
        short = columns[grid.places(extent.bottom, columns) == 0]
        if not short.size:
            return
        others = sum(len(other.cells) for other in self._grids if other is not grid)
        # Growing by half at least keeps a column of many small spills from copying the sheet for each.
        for bottom in (max(extent.bottom, min(extent.bottom * 3 // 2, grid.height - 1)), extent.bottom):
            lengths = Grid.lengths_for(np.full(len(short), bottom), short, grid.lengths)
            if others + lengths.sum() <= limits.CELLS:
                self._grids[extent.sheet] = grid.enlarged(lengths)
                return
        raise Unsupported(f"its array would take the workbook past the limit of {limits.CELLS:,} cells")


def beside_anchor(extent: Rectangle) -> list[Rectangle]:
    """The rest of the first row, and the other rows."""
    parts = extent._replace(left=extent.left + 1, bottom=extent.top), extent._replace(top=extent.top + 1)
    return [part for part in parts if part.size]
