"""Runs: neighbouring cells that have the same formula."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from anycl.sheet.addresses import Rectangle, one_cell
from anycl.sheet.cells import Place
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.spills import beside_anchor
from anycl.sheet.formula import tree
from anycl.sheet.formula.binding import Formula


class Run(NamedTuple):
    """Part of a column or of a row, or the `block` that one array formula fills."""

    area: Rectangle
    formula: Formula
    block: bool = False

    @property
    def is_spilled(self) -> bool:
        """Whether a dynamic array fills these cells. Such a run only puts their readers after the anchor."""
        return self.block and self.formula.spelling is None

    @property
    def anchor(self) -> Place:
        """The cell that holds the formula."""
        return (self.reads()[0] if self.is_spilled else self.area)[:3]

    @property
    def axis(self) -> int:
        return int(self.area.top == self.area.bottom and self.area.left != self.area.right)

    @property
    def line(self) -> int:
        return self.area.top if self.axis else self.area.left

    @property
    def positions(self) -> np.ndarray:
        _, top, left, bottom, right = self.area
        return np.arange(left, right + 1) if self.axis else np.arange(top, bottom + 1)

    def reads(self) -> list[Rectangle]:
        sheet, top, left, _, _ = area = self.area
        cells = Rectangle(sheet, top, left, top, left) if self.block else area
        return [reference.hull(cells) for reference in self.formula.reads]

    def split(self) -> list[Run]:
        if self.block:
            return [self]
        sheet, top, left, bottom, right = self.area
        return [
            Run(Rectangle(sheet, row, column, row, column), self.formula)
            for row in range(top, bottom + 1)
            for column in range(left, right + 1)
        ]


def spilled_runs(extent: Rectangle) -> list[Run]:
    formula = Formula(tree.OMITTED, reads=(Reference.to(one_cell(*extent[:3])),))
    return [Run(part, formula, block=True) for part in beside_anchor(extent)]


def along_longer_sides(runs: Iterable[Run]) -> list[Run]:
    """Turn runs down columns into runs along rows, where together they are wider than tall."""
    result = []
    alike: dict[tuple[Formula, int, int, int], list[int]] = defaultdict(list)
    for run in runs:
        if run.block or run.axis:
            result.append(run)
        else:
            alike[run.formula, run.area.sheet, run.area.top, run.area.bottom].append(run.area.left)
    for (formula, sheet, top, bottom), columns in alike.items():
        columns.sort()
        start = 0
        for stop in range(1, len(columns) + 1):
            if stop < len(columns) and columns[stop] == columns[stop - 1] + 1:
                continue
            left, right, start = columns[start], columns[stop - 1], stop
            if right - left > bottom - top:
                areas = [Rectangle(sheet, row, left, row, right) for row in range(top, bottom + 1)]
            else:
                areas = [Rectangle(sheet, top, column, bottom, column) for column in range(left, right + 1)]
            result += [Run(area, formula) for area in areas]
    return sorted(result, key=lambda run: run.area)


class Line(NamedTuple):
    """The runs in one column or one row, in order."""

    firsts: list[int]
    lasts: list[int]
    numbers: list[int]


class RunIndex:
    """Finds the runs that lie in a rectangle."""

    def __init__(self, runs: Sequence[Run]) -> None:
        entries: dict[tuple[int, int, int], list[tuple[int, int, int]]] = defaultdict(list)
        for number, run in enumerate(runs):
            sheet, top, left, bottom, right = run.area
            if run.axis:
                entries[sheet, 1, top].append((left, right, number))
            else:
                for column in range(left, right + 1):
                    entries[sheet, 0, column].append((top, bottom, number))
        self._lines: dict[tuple[int, int], tuple[list[int], list[Line]]] = {}
        for (sheet, axis, place), spans in sorted(entries.items()):
            places, lines = self._lines.setdefault((sheet, axis), ([], []))
            places.append(place)
            lines.append(Line(*map(list, zip(*sorted(spans), strict=True))))

    def stretches(self, area: Rectangle) -> Iterator[tuple[Line, int, int]]:
        """Each line with runs in the area, and from where to before where they are in it."""
        sheet, top, left, bottom, right = area
        for axis, low, high, first, last in ((0, left, right, top, bottom), (1, top, bottom, left, right)):
            if (sheet, axis) in self._lines:
                places, lines = self._lines[sheet, axis]
                for line in lines[bisect_left(places, low) : bisect_right(places, high)]:
                    start, stop = bisect_left(line.lasts, first), bisect_right(line.firsts, last)
                    if start < stop:
                        yield line, start, stop

    def within(self, area: Rectangle) -> list[int]:
        return [number for line, start, stop in self.stretches(area) for number in line.numbers[start:stop]]

    def touches(self, area: Rectangle) -> bool:
        return next(self.stretches(area), None) is not None
