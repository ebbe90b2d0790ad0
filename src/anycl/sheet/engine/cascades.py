"""Runs whose cells need one another, such as a running balance. They are computed a cell at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import ANY
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import scalars
from anycl.sheet.compute.areas import Measure, Range
from anycl.sheet.compute.frame import Book, Frame
from anycl.sheet.compute.keys import FEW_CELLS
from anycl.sheet.compute.operations import Index
from anycl.sheet.compute.signals import OneByOne, in_batches
from anycl.sheet.compute.values import Value
from anycl.sheet.compute.windows import Window
from anycl.sheet.engine.dependencies import components, dependency_graph, is_cycle
from anycl.sheet.engine.host import compute_cells, places_of
from anycl.sheet.engine.runs import Run, RunIndex
from anycl.sheet.formula.evaluator import cells_of

_WORTH_COMPILING = 8  # cells


@dataclass(frozen=True)
class Order:
    """Cells are numbered run after run, and a block counts as one."""

    cells: np.ndarray
    circular: list[Run]


def order_of(runs: Sequence[Run]) -> Order:
    if not any(run.block for run in runs):
        for axis in {run.axis for run in runs if run.area.size > 1} or {0}:
            for direction in (1, -1):
                if (cells := _sweep(runs, axis, direction)) is not None:
                    return Order(cells, [])
    singles = [single for run in runs for single in run.split()]
    needs = dependency_graph(singles, (single.reads() for single in singles))
    sound: list[int] = []
    circular: list[int] = []
    for component in components(needs):
        members = [node for node in component if node < len(singles)]
        (circular if is_cycle(component, needs) else sound).extend(members)
    return Order(np.array(sound, np.int64), [singles[node] for node in sorted(circular)])


def _sweep(runs: Sequence[Run], axis: int, direction: int) -> np.ndarray | None:
    """The order row by row, or column by column, if no cell reads ahead. This needs no graph of cells."""
    if any(run.axis != axis and run.area.size > 1 for run in runs):
        return None
    index, same_line = RunIndex(runs), []
    for run in runs:
        start, level = run.area[1 + axis if direction > 0 else 3 + axis], []
        for reference in run.formula.reads:
            hull = reference.hull(run.area)
            if not index.touches(hull):
                continue
            edges = (reference.left, reference.right) if axis else (reference.top, reference.bottom)
            lead = max(direction * (edge.at(start) - start) for edge in edges)
            if lead > 0:
                return None
            if lead == 0:
                own = {name: getattr(run.area, name) for name in (("top", "bottom"), ("left", "right"))[axis]}
                level.append(hull._replace(**own))
        same_line.append(level)
    needs = dependency_graph(runs, same_line)
    ranks = np.zeros(len(needs), np.int64)
    for rank, component in enumerate(components(needs)):
        if is_cycle(component, needs):
            return None
        ranks[component[0]] = rank
    places = [np.arange(run.area[1 + axis], run.area[3 + axis] + 1) * direction for run in runs]
    return np.lexsort((np.repeat(ranks[: len(runs)], list(map(len, places))), np.concatenate(places)))


def compute_cascade(book: Book, runs: Sequence[Run], order: Order, *, tainted: bool) -> None:
    """The order must have no circles."""
    index = RunIndex(runs)
    counts = [1 if run.block else run.area.size for run in runs]
    # For each cell, which action computes it, and its position among that action's cells.
    actions: list[Callable[[int], Any]] = []
    chosen, places = np.zeros((2, sum(counts)), np.int64)
    for run, first, count in zip(runs, np.cumsum(counts) - counts, counts, strict=True):

        def prepare(batch: np.ndarray, run: Run = run, first: int = first) -> None:
            action = _action(book, index, run, run.area[1 + run.axis] + batch, tainted)
            chosen[first + batch], places[first + batch] = len(actions), np.arange(len(batch))
            actions.append(action)

        in_batches(count, prepare)
    for action, place in zip(chosen[order.cells].tolist(), places[order.cells].tolist(), strict=True):
        actions[action](place)


def _action(
    book: Book, index: RunIndex, run: Run, positions: np.ndarray, tainted: bool
) -> Callable[[int], Any]:
    if len(positions) >= _WORTH_COMPILING:
        try:
            frame = _CascadeFrame(book, run.axis, run.line, positions, index)
            result = cells_of(run.formula, frame, tainted=tainted)
            store = book.grids[run.area.sheet].cells.data.__setitem__
            return scalars.as_function(
                scalars.call(store, (places_of(book, run, positions), result), scalars.OBJECT)
            )
        except OneByOne:
            pass
    return lambda place: compute_cells(book, run, positions[place : place + 1], tainted=tainted)


class _CascadeFrame(Frame):
    """Reads the cascade's own cells as Scalars, and all others at once."""

    def __init__(self, book: Book, axis: int, line: int, positions: np.ndarray, index: RunIndex) -> None:
        super().__init__(book, axis, line, positions)
        self._index = index

    def live(self, sheet: int, places: Index) -> Value:
        cells = self.book.grids[sheet].cells
        return Value.of_cells(scalars.read(cells, places), ANY, scalars.read(cells.view(np.float64), places))

    def cell(self, sheet: int, row: int, column: int, moves: bool) -> Value:
        further = (self.span - 1) * moves
        last = (row, column + further) if self.axis else (row + further, column)
        if self._index.touches(Rectangle(sheet, row, column, *last)):
            return self.live(sheet, self.places(sheet, row, column, moves))
        return super().cell(sheet, row, column, moves)

    def range_type(self, hull: Rectangle) -> type | None:
        return _LiveRange if self._index.touches(hull) else None


class _LiveRange(Range):
    """A range that holds cells of the cascade."""

    frame: _CascadeFrame

    def __init__(self, frame: _CascadeFrame, hull: Rectangle, window: Window | None) -> None:
        super().__init__(frame, hull, window)
        self.memos = {}

    def _boxed(self) -> tuple[Index, int]:
        raise OneByOne

    def _cells(self) -> Value:
        self.frame.afford(math.prod(self.stored), blockwise=True)
        sheet, top, left, _, _ = self.hull
        rows, columns = top + np.arange(self.stored[0]), left + np.arange(self.stored[1])
        return self.frame.live(sheet, self.frame.book.grids[sheet].places(rows[:, None], columns)[:, :, None])

    def fold(self, measure: Measure, reduction: str) -> Any:
        if (self.window is None or self.window.slides) and math.prod(self.fixed_shape) <= FEW_CELLS:
            terms = [measure(self.at(*place)) for place in np.ndindex(self.fixed_shape)]
            return reduce(lambda first, second: op.combine(reduction, first, second), terms)
        return self.reduce(measure(self.cells), reduction)

    def at(self, row: Index, column: Index) -> Value:
        sheet, top, left, _, _ = self.hull
        grid = self.frame.book.grids[sheet]
        row, column = self.from_corner(row, column)
        row, column = op.maximum(row, 0) + top, op.clip(column + left, 0, grid.width)
        inside = row < op.take(grid.lengths, column)
        return self.frame.live(sheet, op.where(inside, op.take(grid.starts, column) + row, 0))
