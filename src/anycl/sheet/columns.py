"""One formula over plain columns."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from anycl.errors import InputError
from anycl.runtime import Device, get_device
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, column_name, column_number
from anycl.sheet.cells import BLANK_CELL, BOOLEAN_CELL, Grid, cells_of_numbers
from anycl.sheet.engine.calculator import Calculator
from anycl.sheet.engine.outline import Outline
from anycl.sheet.engine.runs import Run
from anycl.sheet.formula.binding import compile_formula
from anycl.sheet.formula.names import Names
from anycl.sheet.formula.parser import Context
from anycl.sheet.results import as_array
from anycl.sheet.texts import Texts


def evaluate(formula: str, columns: Mapping[str, Any], *, device: Device | str | None = None) -> np.ndarray:
    """Fill a formula, written for row 1, down beside columns such as {"A": a, "B": b}.

    The result is float64 or bool if every cell is, and otherwise holds floats, strs, bools and CellErrors.
    """
    if not isinstance(formula, str):
        raise InputError(f"a formula is a str, such as '=A1*B1', not a {type(formula).__name__}")
    texts = Texts()
    given = {_column(name): _cells(name, values, texts) for name, values in columns.items()}
    if len(given) < len(columns):
        raise InputError("a column is given twice")
    # The formula is on a sheet of its own, so that it cannot be in a range that it reads.
    own = min(max(given, default=-1) + 1, limits.COLUMNS - 1)
    names = Names({})
    compiled = compile_formula(formula.removeprefix("="), Context(names, texts, 0), (0, own), is_array=False)
    if compiled.problem:
        raise InputError(f"cannot compute {formula}: {compiled.problem}")
    for reference in compiled.reads:
        if reference.left == reference.right and reference.left.at(own) not in given:
            raise InputError(
                f"{formula} reads column {column_name(reference.left.at(own))}, which is not given"
            )
    count = max(map(len, given.values()), default=1)
    if count == 0:
        return np.zeros(0)
    last_rows = np.array([len(cells) - 1 for cells in given.values()], np.int64)
    data = Grid(Grid.lengths_for(last_rows, np.array(list(given), np.int64)))
    for column, cells in given.items():
        data.cells[data.starts[column] :][: len(cells)] = cells
    area = Rectangle(1, 0, own, count - 1, own)
    grids = [data, Grid(Grid.lengths_for(np.array([count - 1]), np.array([own])))]
    outline = Outline(["columns", "result"], names, has_author=False)
    calculator = Calculator(outline, grids, texts, [Run(area, compiled)], get_device(device))
    calculator.calculate({})
    if problems := calculator.problems():
        raise InputError(f"cannot compute {formula}: {problems[0].message}")
    return as_array(grids[1].block(area)[:, 0], texts)


def _column(name: str) -> int:
    if not (
        isinstance(name, str) and re.fullmatch("[A-Za-z]{1,3}", name) and column_number(name) < limits.COLUMNS
    ):
        raise InputError(f"a column is named by its letters, from A to XFD, not {name!r}")
    return column_number(name)


def _cells(name: str, values: Any, texts: Texts) -> np.ndarray:
    # NumPy would turn a list of numbers and text into text.
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, object)
    if array.ndim != 1 or len(array) > limits.ROWS:
        raise InputError(
            f"column {name} must be a vector of at most {limits.ROWS:,} rows, got shape {array.shape}"
        )
    if array.dtype == bool:
        cells = array.astype(np.int64) | BOOLEAN_CELL
    elif array.dtype.kind in "fiu":
        cells = cells_of_numbers(array)
    else:
        cells = np.fromiter(
            (texts.box_input(value, f"column {name}") for value in array), np.int64, len(array)
        )
    return np.where(np.ma.getmaskarray(values), BLANK_CELL, cells) if np.ma.isMaskedArray(values) else cells
