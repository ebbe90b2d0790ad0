"""How cells are stored.

A cell is 64 bits. A number is its float64. Anything else is boxed in a NaN, as BOX | kind << 32 | payload,
where the payload is a text's number in the workbook's table, 0 or 1, or an error's number. So a column of
any mix is one array, and a group of formulas has one output.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np

from anycl.errors import InputError
from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle

# Kinds are bits, so that a set of them is an int. The first three are in the order that comparisons use.
NUMBER, TEXT, BOOLEAN, BLANK, ERROR = 1, 2, 4, 8, 16
PLAIN = NUMBER | TEXT | BOOLEAN | BLANK
NUMERAL = 32  # only in sets of kinds: some of the text may spell a number or a logical value
ANY = PLAIN | ERROR | NUMERAL

BOX = 0x7FF8 << 48
PAYLOAD = (1 << 32) - 1
BLANK_CELL = BOX | BLANK << 32
TEXT_CELL = BOX | TEXT << 32
BOOLEAN_CELL = BOX | BOOLEAN << 32
ERROR_CELL = BOX | ERROR << 32

# The numbers are those of ERROR.TYPE.
NULL, DIVIDE, VALUE, REF, NAME, NUM, NOT_AVAILABLE = range(1, 8)
SPILL, CALC = 9, 14
# These mark cells that were not computed, or not yet.
UNSUPPORTED, CIRCULAR, PENDING = 29, 30, 31
LEAST_MARK = ERROR_CELL | UNSUPPORTED
ERROR_CODES = {
    NULL: "#NULL!",
    DIVIDE: "#DIV/0!",
    VALUE: "#VALUE!",
    REF: "#REF!",
    NAME: "#NAME?",
    NUM: "#NUM!",
    NOT_AVAILABLE: "#N/A",
    8: "#GETTING_DATA",
    SPILL: "#SPILL!",
    10: "#CONNECT!",
    11: "#BLOCKED!",
    12: "#UNKNOWN!",
    13: "#FIELD!",
    CALC: "#CALC!",
}
ERROR_NUMBERS = {code: number for number, code in ERROR_CODES.items()}
ERROR_CODES |= {UNSUPPORTED: "#NAME?", CIRCULAR: "#REF!", PENDING: "#REF!"}

_FLOAT, _INTEGER = struct.Struct("d"), struct.Struct("q")


@dataclass(frozen=True)
class CellError:
    """An error value. Its `str` is its code, such as "#DIV/0!"."""

    code: str

    def __post_init__(self) -> None:
        if self.code not in ERROR_NUMBERS:
            raise InputError(f"{self.code!r} is not an error value, such as #N/A or #DIV/0!")

    def __str__(self) -> str:
        return self.code


Content = float | str | bool | CellError | None
Place = tuple[int, int, int]  # sheet, row, column


def bits_of(number: float) -> int:
    return _INTEGER.unpack(_FLOAT.pack(number))[0]


def number_of(bits: int) -> float:
    return _FLOAT.unpack(_INTEGER.pack(bits))[0]


def cells_of_numbers(numbers: np.ndarray) -> np.ndarray:
    """What is not finite becomes #NUM!."""
    numbers = np.asarray(numbers, np.float64)
    return np.where(np.isfinite(numbers), numbers.view(np.int64), ERROR_CELL | NUM)


def kinds_in(cells: np.ndarray) -> int:
    boxed = cells[cells >= BOX]
    kinds = int(np.bitwise_or.reduce(boxed, axis=None)) >> 32 & 31 if boxed.size else 0
    return kinds | (NUMBER if boxed.size < cells.size else 0) | (NUMERAL if kinds & TEXT else 0)


class Grid:
    """The cells of a sheet in one array: a blank, and then each column down to its last used row."""

    def __init__(self, lengths: np.ndarray, cells: np.ndarray | None = None) -> None:
        """`lengths` has an entry for every used column, and a last one of 0 for all the others."""
        self.lengths = lengths
        self.starts = np.cumsum(lengths) - lengths + 1
        self.height, self.width = int(lengths.max()), len(lengths) - 1
        self.cells = np.full(int(lengths.sum()) + 1, BLANK_CELL) if cells is None else cells

    @staticmethod
    def lengths_for(rows: np.ndarray, columns: np.ndarray, least: np.ndarray | None = None) -> np.ndarray:
        least = np.zeros(1, np.int64) if least is None else least
        lengths = np.zeros(max(int(columns.max(initial=-1)) + 2, len(least)), np.int64)
        lengths[: len(least)] = least
        np.maximum.at(lengths, columns, rows + 1)
        return lengths

    def copy(self) -> Grid:
        return Grid(self.lengths, self.cells.copy())

    def enlarged(self, lengths: np.ndarray) -> Grid:
        grid = Grid(lengths)
        for start, old, length in zip(grid.starts, self.starts, self.lengths, strict=False):
            grid.cells[start : start + length] = self.cells[old : old + length]
        return grid

    def places(self, rows: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        """Where these cells are in `cells`."""
        columns = np.minimum(columns, self.width)
        return np.where(rows < self.lengths[columns], self.starts[columns] + rows, 0)

    def place(self, row: int, column: int) -> int:
        inside = column < self.width and row < self.lengths.item(column)
        return self.starts.item(column) + row if inside else 0

    def at(self, row: int, column: int) -> int:
        return self.cells.item(self.place(row, column))

    def block(self, area: Rectangle) -> np.ndarray:
        """A matrix of cells, which may be a view."""
        _, top, left, bottom, right = area
        if left == right and (last := self.place(bottom, left)):
            return self.cells[last - (bottom - top) : last + 1, None]
        return self.cells[self.places(np.arange(top, bottom + 1)[:, None], np.arange(left, right + 1))]

    def fill(self, area: Rectangle, cells: np.ndarray | int) -> None:
        """The area must lie within the columns' lengths."""
        _, top, left, bottom, right = area
        self.cells[self.starts[left : right + 1] + np.arange(top, bottom + 1)[:, None]] = cells


def check_cell_count(count: int) -> None:
    if count > limits.CELLS:
        raise InputError(
            f"the workbook spans {count:,} cells, counting each column down to its last used row, "
            f"and the limit is {limits.CELLS:,}"
        )


class Unsupported(Exception):
    """A formula cannot be computed. The message says why, and its cells are marked."""
