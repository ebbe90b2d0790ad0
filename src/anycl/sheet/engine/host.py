"""Computes cells with NumPy."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from anycl.sheet.addresses import Rectangle, one_cell
from anycl.sheet.cells import ERROR_CELL, LEAST_MARK, PENDING, UNSUPPORTED, Place, Unsupported
from anycl.sheet.compute.areas import Shape
from anycl.sheet.compute.frame import Book, Frame
from anycl.sheet.compute.operations import Index, Logical
from anycl.sheet.compute.signals import OneByOne, in_batches
from anycl.sheet.compute.values import Value
from anycl.sheet.engine.runs import Run
from anycl.sheet.formula.evaluator import cells_of


class NotReady(Exception):
    """A formula has read cells of `area` that are still to be computed."""

    def __init__(self, area: Rectangle) -> None:
        self.area = area


class _Marked(Exception):
    """A formula has read a cell that could not be computed."""

    def __init__(self, mark: int) -> None:
        self.mark = mark


class _WatchedFrame(Frame):
    """Looks at all that it reads, for a formula whose inputs the schedule cannot vouch for."""

    def _watch(self, area: Rectangle, cells: Any) -> None:
        worst = np.max(cells)
        if worst == ERROR_CELL | PENDING:
            raise NotReady(area)
        if worst >= LEAST_MARK:
            raise OneByOne if self.count > 1 else _Marked(worst)

    def cell(self, sheet: int, row: int, column: int, moves: bool) -> Value:
        further = (self.span - 1) * moves
        last = (row, column + further) if self.axis else (row + further, column)
        cells = self.book.grids[sheet].cells[self.places(sheet, row, column, moves)]
        self._watch(Rectangle(sheet, row, column, *last), cells)
        return super().cell(sheet, row, column, moves)

    def block(self, area: Rectangle) -> tuple[Index, int]:
        cells, kinds = super().block(area)
        self._watch(area, cells)
        return cells, kinds

    def block_where(self, area: Rectangle, wanted: Logical) -> np.ndarray:
        cells = super().block_where(area, wanted)
        row, column, _ = map(int, np.unravel_index(np.argmax(cells == ERROR_CELL | PENDING), cells.shape))
        self._watch(one_cell(area.sheet, area.top + row, area.left + column), cells)
        return cells

    def memos_of(self, block: tuple[Rectangle, Shape, Hashable]) -> dict[Hashable, Any]:
        # What another frame remembers has not been looked at.
        return super().memos_of((*block[:2], ("watched", block[2])))


def places_of(book: Book, run: Run, positions: np.ndarray) -> np.ndarray:
    """Where cells of the run's line are in its sheet's array."""
    starts = book.grids[run.area.sheet].starts
    return starts[positions] + run.line if run.axis else starts[run.line] + positions


def anchors_of(run: Run, positions: np.ndarray) -> list[Place]:
    sheet, line = run.area.sheet, run.line
    return [(sheet, line, place) if run.axis else (sheet, place, line) for place in positions.tolist()]


def compute_cells(
    book: Book, run: Run, positions: np.ndarray, *, tainted: bool, watched: bool = False
) -> None:
    """Compute the run's formula at these places of its line, or its whole block."""
    frame_type = _WatchedFrame if watched or run.formula.indirect else Frame
    tainted = tainted and frame_type is Frame

    def compute(batch: np.ndarray, branches_apart: bool = False) -> None:
        own = positions[batch]
        frame = frame_type(book, run.axis, run.line, own)
        frame.branches_apart, frame.on_demand = branches_apart, watched
        try:
            shape = run.area.shape if run.block else None
            store(book, run, own, cells_of(run.formula, frame, tainted=tainted, shape=shape))
        except _Marked as marked:
            store(book, run, own, marked.mark)
        except Unsupported as problem:
            if not branches_apart:  # it may have come from a branch that no cell takes
                compute(batch, True)
                return
            store(book, run, own, ERROR_CELL | UNSUPPORTED)
            book.refusals += [(area, str(problem)) for area in _areas(run, own)]

    in_batches(1 if run.block else len(positions), compute)


def store(book: Book, run: Run, positions: np.ndarray, cells: Index) -> None:
    grid, spills, is_block = book.grids[run.area.sheet], book.spills, np.ndim(cells) == 3
    if run.block:
        grid.fill(run.area, cells[:, :, 0] if is_block else cells)
        return
    if run.formula.spills and is_block and cells.flat[0] < LEAST_MARK:
        spills.place(anchors_of(run, positions)[0], cells[:, :, 0])
    else:
        cells = cells.flat[0] if is_block else cells
        grid.cells[places_of(book, run, positions)] = cells
        if run.formula.spills and (spills.extents or spills.blocked):
            each = np.broadcast_to(cells, positions.shape).tolist()
            for anchor, cell in zip(anchors_of(run, positions), each, strict=True):
                if cell >= LEAST_MARK and anchor in spills.extents:
                    grid.fill(spills.extents[anchor], cell)  # so that what reads the array is marked too
                else:
                    spills.retract(anchor)
    if spills.changed:
        book.forget()


def _areas(run: Run, positions: np.ndarray) -> list[Rectangle]:
    if run.block:
        return [run.area]
    stretches = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    ends = (anchors_of(run, stretch[[0, -1]]) for stretch in stretches)
    return [Rectangle(*first, *last[1:]) for first, last in ends]
