"""Compares a workbook's results with the values that its file has saved."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anycl.runtime import Device, get_device
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, one_cell
from anycl.sheet.cells import BLANK_CELL, BOX, LEAST_MARK, TEXT_CELL, Content
from anycl.sheet.engine.schedule import Problem
from anycl.sheet.files.loading import load_file
from anycl.sheet.files.xlsx_writer import places_in

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-12


@dataclass(frozen=True)
class Difference:
    cell: str
    saved: Content
    computed: Content
    formula: str | None  # None for a cell that a dynamic array fills

    def __str__(self) -> str:
        saved, computed = (_shown(content) for content in (self.saved, self.computed))
        return f"{self.cell}: saved {saved}, computed {computed}" + f"  {self.formula}" * bool(self.formula)


@dataclass
class Check:
    """Counts of the cells that formulas fill."""

    agreeing: int
    differences: list[Difference]
    not_computed: int
    not_saved: int  # as in a file that no spreadsheet has calculated
    volatile: int  # such as NOW, so what reads them was given their saved values
    problems: list[Problem]


def check(path: Path, device: Device | str | None) -> Check:
    source, calculator = load_file(path, lambda: get_device(device), to_check=True)
    calculator.calculate({})
    outline, unbox = calculator.outline, calculator.texts.unbox
    result = Check(0, [], 0, 0, 0, calculator.problems())
    filled = [run.area for run in outline.runs] + outline.extents + list(calculator.spills.extents.values())
    volatile = calculator.kept + [
        extent
        for extent in outline.extents
        if any(one_cell(*extent[:3]).overlaps(one) for one in calculator.kept)
    ]
    for sheet, (grid, saved_grid) in enumerate(zip(calculator.grids, source.saved, strict=True)):
        kept, places = (
            _places([area for area in areas if area.sheet == sheet]) for areas in (volatile, filled)
        )
        rows, columns = np.divmod(np.setdiff1d(places, kept, assume_unique=True), limits.COLUMNS)
        ours, saved = (one.cells[one.places(rows, columns)] for one in (grid, saved_grid))
        with np.errstate(all="ignore"):
            close = np.isclose(
                ours.view(np.float64), saved.view(np.float64), RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE
            )
        # Some programs save nothing for a formula that gives the empty text.
        same = (ours == saved) | ((ours < BOX) & close) | ((ours == TEXT_CELL) & (saved == BLANK_CELL))
        marked = ours >= LEAST_MARK
        for place in np.flatnonzero(~same & ~marked).tolist():
            cell = sheet, rows.item(place), columns.item(place)
            formula = outline.formula_text(*cell)
            if formula and saved[place] == BLANK_CELL:
                result.not_saved += 1
            else:
                values = unbox(saved.item(place)), unbox(ours.item(place))
                result.differences.append(Difference(calculator.name(one_cell(*cell)), *values, formula))
        result.agreeing += int(same.sum())
        result.not_computed += int(marked.sum())
        result.volatile += len(kept)
    return result


def _places(areas: list[Rectangle]) -> np.ndarray:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *map(places_in, areas)]))


def _shown(content: Content) -> str:
    if isinstance(content, str):
        return (
            '"' + content.encode("unicode_escape").decode() + '"'
            if not content.isprintable()
            else f'"{content}"'
        )
    if isinstance(content, float):
        return f"{content:.15g}"
    return "nothing" if content is None else str(content).upper()
