"""Writes a sheet's values as CSV."""

import re
from typing import IO

import numpy as np

from anycl.errors import InputError
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import BOX, CellError, Grid
from anycl.sheet.files.xlsx_writer import number_objects
from anycl.sheet.texts import Texts

_CELLS_AT_ONCE = 1 << 17
_LIKE_A_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")


def write_csv(file: IO[bytes], grid: Grid, texts: Texts) -> None:
    """Text is quoted and nothing else is, which the csv module cannot do for logical values and errors."""
    if grid.height * grid.width > limits.CELLS:
        size = f"{grid.height:,} rows and {grid.width:,} columns"
        raise InputError(f"a CSV file of {size} is past the limit of {limits.CELLS:,} cells")
    step = max(_CELLS_AT_ONCE // max(grid.width, 1), 1)
    for top in range(0, grid.height, step):
        block = grid.block(Rectangle(0, top, 0, min(top + step, grid.height) - 1, grid.width - 1))
        rows = zip(*[_fields(column, texts) for column in block.T], strict=True)
        file.write(("\r\n".join(map(",".join, rows)) + "\r\n").encode(errors="replace"))


def _fields(cells: np.ndarray, texts: Texts) -> list[str]:
    fields = list(map(repr, number_objects(cells)))
    boxed = np.flatnonzero(cells >= BOX)
    spelled = {cell: _field(cell, texts) for cell in np.unique(cells[boxed]).tolist()}
    for place, cell in zip(boxed.tolist(), cells[boxed].tolist(), strict=True):
        fields[place] = spelled[cell]
    return fields


def _field(cell: int, texts: Texts) -> str:
    content = texts.unbox(cell)
    if not isinstance(content, str):
        return str(content) if isinstance(content, CellError) else texts.spell(cell)
    # Spreadsheets run a field that starts like a formula, quoted or not.
    guard = "'" if _LIKE_A_FORMULA.match(content) else ""
    return '"' + guard + content.replace('"', '""') + '"'
