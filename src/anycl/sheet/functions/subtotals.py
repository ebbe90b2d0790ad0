"""SUBTOTAL, which leaves out other subtotals and hidden rows."""

from __future__ import annotations

import numpy as np

from anycl.sheet.cells import BLANK, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Range, Single
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Number
from anycl.sheet.compute.reading import read
from anycl.sheet.compute.values import Value, choose
from anycl.sheet.functions.registry import FUNCTIONS, function

_NAMES = ("AVERAGE", "COUNT", "COUNTA", "MAX", "MIN", "PRODUCT", "STDEV", "STDEVP", "SUM", "VAR", "VARP")


@function("SUBTOTAL")
def subtotal(frame: Frame, code: Number, *given: Area) -> Value | Area:
    visible_only, number = divmod(int(op.uniform(op.clip(code, 0.0, 200.0))), 100)
    if visible_only > 1 or not 1 <= number <= len(_NAMES):
        return Value.of_error(VALUE)
    return FUNCTIONS[_NAMES[number - 1]](frame, [_kept(frame, area, bool(visible_only)) for area in given])


def _kept(frame: Frame, area: Area, visible_only: bool) -> Area:
    if isinstance(area, Single) and area.source is not None:
        area = read(frame, area.source, as_range=True)
    if not isinstance(area, Range):
        return area
    sheet, top, left, bottom, right = area.hull
    left_out = np.zeros((*area.stored, 1), bool)
    others = frame.book.subtotals
    near = (others[:, 0] == sheet) & (others[:, 1] <= bottom) & (others[:, 3] >= top)
    for _, first_row, first_column, last_row, last_column in others[near].tolist():
        if first_column <= right and last_column >= left:
            rows = slice(max(first_row - top, 0), last_row - top + 1)
            left_out[rows, max(first_column - left, 0) : last_column - left + 1] = True
    hidden, filtered = frame.book.hidden_rows[sheet]
    if visible_only or filtered:
        left_out[hidden[(hidden >= top) & (hidden < top + len(left_out))] - top] = True
    return area.like(choose(left_out, Value(op.ZERO, BLANK), area.cells)) if left_out.any() else area
