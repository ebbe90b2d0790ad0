"""Data tables: what a formula gives for each of several values in one or two input cells."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from anycl.sheet.addresses import Rectangle, one_cell
from anycl.sheet.cells import BLANK_CELL, Grid, Place, Unsupported
from anycl.sheet.compute.references import Reference
from anycl.sheet.engine.runs import Run
from anycl.sheet.formula.binding import Formula


def table_run(area: Rectangle, formula: Formula, inputs: tuple[Place | None, Place | None]) -> Run:
    """A table reads the row above it and the column on its left. `inputs` are the cells that they are for."""
    sheet, top, left, bottom, right = area
    if not (top and left):
        return Run(area, replace(formula, problem="the data table has no room for its headings"), block=True)
    first = left - all(inputs)
    headings = (
        Rectangle(sheet, top - 1, first, top - 1, right),
        Rectangle(sheet, top, left - 1, bottom, left - 1),
    )
    return Run(area, replace(formula, reads=tuple(map(Reference.to, headings)), inputs=inputs), block=True)


def trial_runs(runs: Sequence[Run], inputs: Collection[Place]) -> list[Run]:
    """The runs with which a table tries its values. They leave out any formulas of its input cells."""
    problem = "a data table that depends on a data table is not supported"
    result = [
        run._replace(formula=replace(run.formula, reads=(), inputs=None, problem=problem))
        if run.formula.inputs
        else run
        for run in runs
    ]
    for cell in inputs:
        result = [part for run in result for part in _around(run, one_cell(*cell))]
    return result


def _around(run: Run, cell: Rectangle) -> list[Run]:
    if not run.area.overlaps(cell):
        return [run]
    if run.block or run.formula.spills:
        raise Unsupported("a data table whose input cell is part of an array is not supported")
    if run.axis:
        parts = run.area._replace(right=cell.left - 1), run.area._replace(left=cell.left + 1)
    else:
        parts = run.area._replace(bottom=cell.top - 1), run.area._replace(top=cell.top + 1)
    return [run._replace(area=part) for part in parts if part.size]


def table_cells(run: Run, grid: Grid, grid_with: Callable[[Mapping[Place, int]], Grid]) -> np.ndarray:
    """`grid_with` gives the table's sheet as it is after a calculation with other inputs."""
    assert run.formula.inputs
    (_, top, left, _, _), (row_input, column_input) = run.area, run.formula.inputs
    cells = np.empty(run.area.shape, np.int64)
    changes, tried = None, grid
    # Cells that have the same inputs come one after another, and share a calculation.
    for row, column in sorted(np.ndindex(cells.shape), key=lambda place: place[bool(row_input)]):
        above, beside = (top - 1, left + column), (top + row, left - 1)
        headings = {cell: at for cell, at in ((row_input, above), (column_input, beside)) if cell}
        wanted = {cell: grid.at(*at) for cell, at in headings.items()}
        if wanted != changes:
            changes, tried = wanted, grid_with(wanted)
        if any(tried.at(*at) != wanted[cell] for cell, at in headings.items()):
            raise Unsupported("the values that the data table tries depend on its own input cell")
        result = (top - 1, left - 1) if row_input and column_input else beside if row_input else above
        cells[row, column] = tried.at(*result)
    return np.where(cells == BLANK_CELL, 0, cells)
