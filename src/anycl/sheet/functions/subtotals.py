"""SUBTOTAL and AGGREGATE, which leave out other subtotals, hidden rows and errors."""

from __future__ import annotations

import numpy as np

from anycl.sheet.cells import BLANK, ERROR, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Range, Single, first_error
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import Operand, as_area, corner
from anycl.sheet.compute.reading import read
from anycl.sheet.compute.values import Value, choose
from anycl.sheet.functions.calling import call, parts_of
from anycl.sheet.functions.registry import FUNCTIONS, Source, Whole, function

_NAMES = (
    "AVERAGE", "COUNT", "COUNTA", "MAX", "MIN", "PRODUCT", "STDEV", "STDEVP", "SUM", "VAR", "VARP",
    "MEDIAN", "MODE", "LARGE", "SMALL", "PERCENTILE", "QUARTILE", "PERCENTILE.EXC", "QUARTILE.EXC",
)  # fmt: skip
_SUBTOTALS = 11
_NOTHING = Value(op.ZERO, BLANK)


@function("SUBTOTAL")
def subtotal(frame: Frame, code: Whole, *given: Area) -> Operand:
    visible_only, number = divmod(int(op.uniform(code)), 100)
    if visible_only not in (0, 1) or not 1 <= number <= _SUBTOTALS:
        return Value.of_error(VALUE)
    areas = [_kept(frame, area, skips_subtotals=True, hidden=1 - visible_only) for area in given]
    bare = [area for area in given if isinstance(area, Single) and area.direct]  # such as a deleted range
    result = corner(frame, FUNCTIONS[_NAMES[number - 1]](frame, areas))
    return result.after(first_error(bare)) if bare else result


@function("AGGREGATE")
def aggregate(frame: Frame, code: Whole, options: Whole, *given: Source) -> Operand:
    """Of the options, 1 leaves out hidden rows, 2 leaves out errors, and 4 keeps other subtotals."""
    number, flags = int(op.uniform(code)), int(op.uniform(options))
    if not (1 <= number <= len(_NAMES) and 0 <= flags <= 7):
        return Value.of_error(VALUE)
    chosen = FUNCTIONS[_NAMES[number - 1]]
    if not chosen.takes(len(given)):
        return Value.of_error(VALUE)
    count, areas = len(given) if chosen.repeated else 1, []
    for part in (part for operand in given[:count] for part in parts_of(operand)):
        area = _kept(frame, as_area(frame, part), skips_subtotals=flags < 4, hidden=0 if flags & 1 else None)
        areas.append(area.converted(_without_errors) if flags & 2 else area)
    return call(chosen, frame, [*areas, *given[count:]])


def _without_errors(cells: Value) -> Value:
    return choose(cells.failed, _NOTHING, Value(cells.number, cells.kind, kinds=cells.kinds & ~ERROR))


def _kept(frame: Frame, area: Area, *, skips_subtotals: bool, hidden: int | None) -> Area:
    """`hidden` says which of the outline's hidden rows to leave out: 0 for all, or 1 for the filtered."""
    if isinstance(area, Single) and area.source is not None:
        area = read(frame, area.source, as_range=True)
    if not isinstance(area, Range):
        return area
    sheet, top, left, bottom, right = area.hull
    left_out = np.zeros((*area.stored, 1), bool)
    others = frame.book.outline.subtotals
    near = (others[:, 0] == sheet) & (others[:, 1] <= bottom) & (others[:, 3] >= top) & skips_subtotals
    for _, first_row, first_column, last_row, last_column in others[near].tolist():
        if first_column <= right and last_column >= left:
            rows = slice(max(first_row - top, 0), last_row - top + 1)
            left_out[rows, max(first_column - left, 0) : last_column - left + 1] = True
    if hidden is not None:
        lines = frame.book.outline.hidden_rows(sheet)[hidden]
        left_out[lines[(lines >= top) & (lines < top + len(left_out))] - top] = True
    return area.like(choose(left_out, _NOTHING, area.cells)) if left_out.any() else area
