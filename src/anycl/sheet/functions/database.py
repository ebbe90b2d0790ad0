"""DSUM and its kin: one field of the rows of a table that meet a table of criteria."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from anycl.sheet.cells import BLANK_CELL, BOOLEAN, NUM, NUMBER, VALUE, kinds_in
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Range, area_of, matrix_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import Operand
from anycl.sheet.compute.values import OMITTED, Value
from anycl.sheet.functions.criteria import meeting
from anycl.sheet.functions.registry import FUNCTIONS, Table, function
from anycl.sheet.serials import read_number


def _criterion(frame: Frame, cell: int) -> Value:
    """Text without a sign is met by all text that starts with it."""
    text = frame.texts.unbox(cell)
    if isinstance(text, str) and not text.startswith(("=", "<", ">")) and np.isnan(read_number(text, 0)):
        cell = frame.texts.box(text + "*")
    return Value.of_cell(cell)


def _selected(frame: Frame, titles: list[str], records: np.ndarray, criteria: Area) -> np.ndarray:
    """A record must meet every criterion in one of the rows."""
    labels, *rows = matrix_of(criteria, whole=False).tolist()
    selected = np.zeros(len(records), bool)
    for number, row in enumerate(rows, 1):
        passed = np.ones(len(records), bool)
        for place, (label, cell) in enumerate(zip(labels, row, strict=True)):
            if cell in (BLANK_CELL, frame.texts.box("")):
                continue
            if (title := frame.texts.spell(label).lower()) in titles:
                column = area_of(frame, records[:, [titles.index(title)]])
                passed &= np.ravel(meeting(column, _criterion(frame, cell)))
                continue
            # Under another label, a formula is written for the first record and is tried on each.
            results = np.array([cell])
            if isinstance(criteria, Range):
                own = criteria.hull.sheet, criteria.hull.top + number, criteria.hull.left + place
                if frame.book.outline.filled_by(own):
                    results = frame.book.outline.filled_down(frame.book, own, len(records))
            truths = Value.of_cells(results, kinds_in(results))
            passed &= truths.holds(NUMBER | BOOLEAN) & (truths.number != 0)
        selected |= passed
    return selected


def _database_function(name: str, aggregate: Callable[[Frame, np.ndarray], Operand]) -> None:
    @function(name, by_element=True)
    def of_database(frame: Frame, database: Table, field: Value, criteria: Table) -> Operand:
        cells = matrix_of(database, whole=False)
        titles, records = [frame.texts.spell(cell).lower() for cell in cells[0].tolist()], cells[1:]
        if not len(records) or criteria.shape[0] < 2:
            return Value.of_error(VALUE)
        selected = _selected(frame, titles, records, criteria)
        if field is OMITTED and name in ("DCOUNT", "DCOUNTA"):
            return Value(float(selected.sum()))
        wanted = frame.texts.unbox(int(op.uniform(field.boxed())))
        if isinstance(wanted, str):
            place = titles.index(wanted.lower()) if wanted.lower() in titles else -1
        else:
            place = int(wanted) - 1 if isinstance(wanted, float | bool) else -1
        if not 0 <= place < len(titles):
            return Value.of_error(VALUE).after(field.error)
        return aggregate(frame, records[selected, place])


def _only_one(frame: Frame, cells: np.ndarray) -> Value:
    cells = cells[cells != BLANK_CELL]
    return Value.of_cell(cells.item()) if len(cells) == 1 else Value.of_error(NUM if len(cells) else VALUE)


def _as_in(name: str) -> Callable[[Frame, np.ndarray], Operand]:
    return lambda frame, cells: FUNCTIONS[name](
        frame, [area_of(frame, np.append(cells, BLANK_CELL)[:, None])]
    )


_database_function("DGET", _only_one)
for _name in ("AVERAGE", "COUNT", "COUNTA", "MAX", "MIN", "PRODUCT", "STDEV", "STDEVP", "SUM", "VAR", "VARP"):
    _database_function(f"D{_name}", _as_in(_name))
