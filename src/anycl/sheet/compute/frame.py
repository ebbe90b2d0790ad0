"""The cells that a formula is being computed for, and how they read the workbook."""

from __future__ import annotations

import copy
import math
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import ANY, BLANK_CELL, NUMERAL, TEXT, VALUE, Grid, Place, Unsupported, kinds_in
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.operations import Index, Logical, Number, Text
from anycl.sheet.compute.references import Edge, Reference, Union
from anycl.sheet.compute.scalars import FLOAT, INTEGER, OBJECT, Scalar
from anycl.sheet.compute.signals import NeedsHost, OneByOne, Split
from anycl.sheet.compute.spills import Spills
from anycl.sheet.compute.values import OMITTED, Value
from anycl.sheet.serials import BY_COUNTRY, by_country
from anycl.sheet.texts import Texts, truth_of

_CELLS_AT_ONCE = 1 << 21
_WORTH_REMEMBERING = 64
_MOST_REMEMBERED = 1 << 24


class Structure(Protocol):
    """What formulas can ask of a workbook apart from its values. `engine/outline.py` has the details."""

    titles: list[str]
    tabs: list[str]
    has_author: bool
    path: Path | None
    code_page: str
    subtotals: np.ndarray

    def hidden_rows(self, sheet: int) -> tuple[np.ndarray, np.ndarray]: ...

    def reference_in(self, text: str, sheet: int, *, a1_style: bool) -> Reference | Union | None: ...

    def formula_text(self, sheet: int, row: int, column: int) -> str | None: ...

    def filled_by(self, place: Place) -> Rectangle | None: ...

    def filled_down(self, book: Book, place: Place, count: int) -> np.ndarray: ...


@dataclass
class Book:
    """What formulas can read during one calculation."""

    grids: list[Grid]
    texts: Texts
    outline: Structure
    spills: Spills
    now: float
    refusals: list[tuple[Rectangle, str]] = field(default_factory=list)  # until the calculator looks
    memos: OrderedDict[Any, dict[Hashable, Any]] = field(default_factory=OrderedDict)
    remembered: int = 0

    def forget(self) -> None:
        """Cells that had been read have changed."""
        self.memos.clear()
        self.remembered = 0


class Frame:
    """Cells of one column (`axis` 0) or one row (`axis` 1), at rising `positions`, computed on the host."""

    on_host = True
    branches_apart = False  # whether cells that take different branches of an IF are computed apart
    on_demand = False  # whether it is one cell of what looks like a circle

    def __init__(self, book: Book, axis: int, line: int, positions: np.ndarray) -> None:
        self.book, self.texts = book, book.texts
        self.axis, self.line, self.positions = axis, line, positions
        self.count = len(positions)
        self.first, self.last = int(positions[0]), int(positions[-1])
        self.span = self.last - self.first + 1

    def count_up(self, length: int) -> Index:
        return np.arange(length)

    @cached_property
    def steps(self) -> Index:
        """How far each cell is from the first."""
        return self.count_up(self.count) if self.span == self.count else self.positions - self.first

    def pick(self, spanning: Any) -> Any:
        """The cells' own elements of a vector that has one for each place from the first to the last."""
        return spanning if self.span == self.count else op.take(spanning, self.steps)

    def coordinate(self, axis: int) -> Index:
        """The cells' rows or columns."""
        if axis != self.axis:
            return op.typed(self.line)
        return op.typed(self.first) if self.count == 1 else self.steps + self.first

    def place_of(self, edge: Edge, axis: int) -> Index:
        """The row or column that an edge is for each cell."""
        return self.coordinate(axis) + edge.offset if edge.relative else op.typed(edge.offset)

    def require_host(self, reason: str) -> None:
        if not self.on_host:
            raise NeedsHost(reason)

    def repeated(self, count: int) -> Frame:
        """The first cell many times over, so that the elements of an array can take the place of cells."""
        frame = copy.copy(self)
        vars(frame).pop("steps", None)
        Frame.__init__(frame, self.book, self.axis, self.line, np.full(count, self.first))
        return frame

    def afford(self, cells: int, *, blockwise: bool = False) -> None:
        """Make sure of room for an array of this size, for each cell unless it is `blockwise`."""
        if not blockwise and self.count > 1 and cells * self.count > _CELLS_AT_ONCE:
            raise Split(np.arange(self.count) // max(_CELLS_AT_ONCE // cells, 1))
        if cells > limits.ARRAY_CELLS:
            if self.count > 1:
                raise OneByOne
            raise Unsupported(f"an array of {cells:,} cells is past the limit of {limits.ARRAY_CELLS:,}")

    def range_type(self, hull: Rectangle) -> type | None:
        """The kind of Range for these cells, if not the plain one."""
        return None

    def places(self, sheet: int, row: int, column: int, moves: bool) -> Any:
        """Where the cell that each one reads is in the sheet's array, given the first one's."""
        grid = self.book.grids[sheet]
        if not moves:
            return grid.place(row, column)
        steps = self.positions - self.first
        return grid.places(row, column + steps) if self.axis else grid.places(row + steps, column)

    def cell(self, sheet: int, row: int, column: int, moves: bool) -> Value:
        cells = self.book.grids[sheet].cells[self.places(sheet, row, column, moves)]
        return Value.of_cells(cells, kinds_in(cells)) if moves else Value.of_cell(int(cells))

    def block(self, area: Rectangle) -> tuple[Index, int]:
        self.afford(area.size, blockwise=True)
        cells = self.book.grids[area.sheet].block(area)[:, :, None]
        return cells, kinds_in(cells)

    def block_where(self, area: Rectangle, wanted: Logical) -> np.ndarray:
        """The cells, with blanks for those that are not wanted."""
        self.afford(area.size, blockwise=True)
        return np.where(wanted, self.book.grids[area.sheet].block(area)[:, :, None], BLANK_CELL)

    def memos_of(self, block: tuple[Rectangle, tuple[int, int], Hashable]) -> dict[Hashable, Any]:
        """Cells are read only once they are final, so what is known of them holds for the calculation."""
        book, size = self.book, math.prod(block[1])
        if size < _WORTH_REMEMBERING:
            return {}
        if block not in book.memos:
            book.remembered += size
            while book.memos and (book.remembered > _MOST_REMEMBERED or len(book.memos) > 64):
                book.remembered -= math.prod(book.memos.popitem(last=False)[0][1])
            book.memos[block] = {}
        book.memos.move_to_end(block)
        return book.memos[block]

    def kinds_in(self, cells: np.ndarray) -> int:
        return kinds_in(cells)

    def constant(self, cell: int) -> Value:
        return OMITTED if cell == BLANK_CELL else Value.of_cell(cell)

    def number(self, value: Value) -> tuple[Number, Index]:
        """The value as arithmetic takes it, and its error."""
        if not value.kinds & TEXT:
            return value.number, value.error
        is_text = value.holds(TEXT)
        if not value.kinds & NUMERAL:
            return value.number, op.where(is_text, VALUE, value.error)
        spelled = self.unambiguous(self.spelled_numbers(value), value.text_numbers())
        number = op.where(is_text, spelled, value.number)
        return number, op.where(op.both(is_text, number != number), VALUE, value.error)

    def whole(self, value: Value) -> tuple[Index, Index]:
        """The value as a count or a position, and its error."""
        number, error = self.number(value)
        return op.integer(op.clip(rounding.floor(number), -(2.0**53), 2.0**53)), error

    def flag(self, value: Value) -> tuple[Logical, Index]:
        number, error = self.number(value)
        return number != 0, error

    def unambiguous(self, spelled: Number, text_numbers: Index) -> Number:
        """The numbers that texts spell. Cells are refused where the author's country would decide one."""
        doubtful = spelled == BY_COUNTRY
        if not self.book.outline.has_author:
            return op.where(doubtful, op.NAN, spelled)

        def checked(number: float, text_number: int) -> float:
            if number == BY_COUNTRY:
                raise Unsupported(by_country(self.texts.strings[text_number]))
            return number

        if isinstance(spelled, Scalar):
            return op.each(checked, spelled, text_numbers, dtype=FLOAT)
        if np.any(doubtful):
            self._set_apart(doubtful)
            checked(BY_COUNTRY, np.asarray(text_numbers)[doubtful].flat[0])
        return spelled

    def _set_apart(self, refusals: Index) -> None:
        """Split the cells by why an element of theirs is refused, so that those with 0 are computed."""
        op.uniform(np.max(refusals, axis=tuple(range(np.ndim(refusals) - 1))))

    def spelled_numbers(self, value: Value) -> Number:
        """The number that each text spells, or NaN, or BY_COUNTRY."""
        numbers = value.text_numbers()
        if isinstance(numbers, np.ndarray):
            return self.texts.values(numbers)
        return op.each(self.texts.value, numbers, dtype=FLOAT)

    def identities(self, value: Value) -> Index:
        """Numbers that are equal for texts that differ only in case."""
        numbers = value.text_numbers()
        if isinstance(numbers, np.ndarray):
            return self.texts.identities(numbers)
        return op.each(self.texts.identity, numbers, dtype=INTEGER)

    def logical(self, value: Value) -> tuple[Logical, Index]:
        if not value.kinds & TEXT:
            return value.number != 0, value.error
        is_text, strings = value.holds(TEXT), self.texts.strings
        if not value.kinds & NUMERAL:
            return value.number != 0, op.where(is_text, VALUE, value.error)
        truth = op.each(lambda number: truth_of(strings[number]), value.text_numbers(), dtype=INTEGER)
        error = op.where(op.both(is_text, truth < 0), VALUE, value.error)
        return op.where(is_text, truth > 0, value.number != 0), error

    def text(self, value: Value) -> tuple[Text, Index]:
        return op.each(self.texts.spell, value.boxed(), dtype=OBJECT), value.error

    def each(self, function: Any, *operands: Any) -> Value:
        """A Python function of each cell's operands, which may give a result of any kind."""
        box = self.texts.box

        reasons: dict[str, int] = {}

        def refusal(*given: Any) -> int:
            try:
                function(*given)
            except Unsupported as problem:
                return reasons.setdefault(str(problem), len(reasons) + 1)
            return 0

        try:
            cells = op.each(lambda *given: box(function(*given)), *operands, dtype=INTEGER)
        except Unsupported:
            self._set_apart(op.each(refusal, *operands, dtype=INTEGER))
            raise
        return Value.of_cells(cells, kinds_in(cells) if isinstance(cells, np.ndarray) else ANY)

    def each_distinct(self, function: Any, operand: Index) -> Value:
        """As `each`, for an operand that repeats itself."""
        if not isinstance(operand, np.ndarray):
            return self.each(function, operand)
        distinct, which = np.unique(operand, return_inverse=True)
        try:
            return self.each(function, distinct).map(lambda part: part[which])
        except Split:  # of the distinct operands, where it must be of the cells
            return self.each(function, operand)
