"""Cells whose order shows only as they are computed: through INDIRECT, or in what looks like a circle.

A cell that reads one that is still to be computed is put off until that one is done. Only a cell that in this
way comes to wait for itself is in a circle. A branch that is not taken makes none.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anycl.sheet.cells import BOX, CIRCULAR, ERROR_CELL, PENDING, Grid, Place
from anycl.sheet.compute.frame import Book
from anycl.sheet.compute.spills import beside_anchor
from anycl.sheet.engine.host import NotReady, compute_cells, store
from anycl.sheet.engine.outline import Iteration
from anycl.sheet.engine.runs import Run, RunIndex


def compute_on_demand(book: Book, runs: Sequence[Run]) -> list[Run]:
    """Gives the cells that are in circles. Raises NotReady if one needs a cell outside the runs."""
    singles = sorted((single for run in runs for single in run.split()), key=lambda single: single.area)
    index = RunIndex(singles)
    numbers = {single.area[:3]: number for number, single in enumerate(singles)}
    # The cells of a dynamic array wait for its anchor.
    owners = [numbers.get(single.anchor, -1) for single in singles]
    mark_pending(book, [single for single in singles if not single.is_spilled])

    def is_pending(number: int) -> bool:
        return _cell(book.grids, singles[number].area[:3]) == ERROR_CELL | PENDING

    circular: list[Run] = []
    waiting: dict[int, None] = {}  # each for the next
    stack = [number for number, owner in enumerate(owners) if owner == number][::-1]
    while stack:
        number = stack[-1]
        if not is_pending(number):
            waiting.pop(stack.pop(), None)
            continue
        try:
            _compute(book, singles[number])
        except NotReady as wanted:
            needed = [owners[other] for other in index.within(wanted.area) if owners[other] >= 0]
            needed = list(filter(is_pending, needed))
            if not needed:
                raise
            waiting[number] = None
            if met := set(needed) & waiting.keys():
                path = list(waiting)
                for member in path[min(map(path.index, met)) :]:
                    circular.append(singles[member])
                    store(book, singles[member], singles[member].positions, ERROR_CELL | CIRCULAR)
                    del waiting[member]
            else:
                stack += needed[::-1]
    return circular


def mark_pending(book: Book, runs: Sequence[Run]) -> None:
    for run in runs:
        book.grids[run.area.sheet].fill(run.area, ERROR_CELL | PENDING)
    if any(run.formula.spills for run in runs):
        for anchor, extent in book.spills.extents.items():
            if _cell(book.grids, anchor) == ERROR_CELL | PENDING:
                for part in beside_anchor(extent):
                    book.grids[extent.sheet].fill(part, ERROR_CELL | PENDING)


def iterate(book: Book, runs: Sequence[Run], iteration: Iteration, saved: Sequence[Grid]) -> bool:
    """Compute the cells of circles row by row, over and over, from the `saved` values. False if unsettled."""
    singles = [single for run in runs if not run.is_spilled for single in run.split()]
    singles = [one for one in singles if _cell(book.grids, one.area[:3]) == ERROR_CELL | CIRCULAR]
    singles.sort(key=lambda single: single.area)
    areas = [book.spills.extents.get(single.area[:3], single.area) for single in singles]
    for area in areas:
        book.grids[area.sheet].fill(area, saved[area.sheet].block(area))

    def snapshot() -> np.ndarray:
        return np.concatenate([book.grids[area.sheet].block(area).ravel() for area in areas])

    after = snapshot()
    for _ in range(iteration.count):
        for single in singles:
            book.forget()
            _compute(book, single)
        book.forget()
        before, after = after, snapshot()
        change = abs(after.view(np.float64) - before.view(np.float64))
        if np.where((before < BOX) & (after < BOX), change <= iteration.change, before == after).all():
            return True
    return False


def _cell(grids: Sequence[Grid], place: Place) -> int:
    return grids[place[0]].at(*place[1:])


def _compute(book: Book, single: Run) -> None:
    compute_cells(book, single, single.positions, tainted=False, watched=True)
