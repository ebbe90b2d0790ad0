"""Cells' addresses. Inside the package rows and columns count from 0."""

import re
from functools import cache
from typing import NamedTuple

from anycl.errors import InputError
from anycl.sheet import limits

_CELL = re.compile(r"\$?([A-Za-z]{1,3})\$?([0-9]{1,7})")


class Rectangle(NamedTuple):
    """Cells of one sheet. `bottom` and `right` are inside it."""

    sheet: int
    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top + 1, self.right - self.left + 1

    @property
    def size(self) -> int:
        return (self.bottom - self.top + 1) * (self.right - self.left + 1)

    def overlaps(self, other: "Rectangle") -> bool:
        return (
            self.sheet == other.sheet
            and max(self.top, other.top) <= min(self.bottom, other.bottom)
            and max(self.left, other.left) <= min(self.right, other.right)
        )

    def joined(self, other: "Rectangle") -> "Rectangle":
        """The least one that holds both."""
        return Rectangle(self.sheet, *map(min, self[1:3], other[1:3]), *map(max, self[3:], other[3:]))

    def __str__(self) -> str:
        first = cell_name(self.top, self.left)
        return first if self.size == 1 else f"{first}:{cell_name(self.bottom, self.right)}"


def one_cell(sheet: int, row: int, column: int) -> Rectangle:
    return Rectangle(sheet, row, column, row, column)


@cache
def column_name(column: int) -> str:
    return column_name(column // 26 - 1) + chr(65 + column % 26) if column >= 0 else ""


@cache
def column_number(name: str) -> int:
    return (column_number(name[:-1]) + 1) * 26 + ord(name[-1].upper()) - 65 if name else -1


def cell_name(row: int, column: int) -> str:
    return f"{column_name(column)}{row + 1}"


def parse_cell(name: str) -> tuple[int, int]:
    if match := _CELL.fullmatch(name.strip()):
        row, column = int(match[2]) - 1, column_number(match[1])
        if 0 <= row < limits.ROWS and column < limits.COLUMNS:
            return row, column
    raise InputError(f"{name!r} is not a cell's address, from A1 to XFD{limits.ROWS}")


def parse_rectangle(sheet: int, name: str) -> Rectangle:
    first, colon, last = name.partition(":")
    rows, columns = zip(parse_cell(first), parse_cell(last if colon else first), strict=True)
    return Rectangle(sheet, min(rows), min(columns), max(rows), max(columns))


def quoted(sheet: str) -> str:
    return sheet if sheet.isidentifier() else "'" + sheet.replace("'", "''") + "'"


def unquoted(sheet: str) -> str:
    return sheet[1:-1].replace("''", "'") if len(sheet) > 1 and sheet[0] == sheet[-1] == "'" else sheet
