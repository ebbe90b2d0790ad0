"""What a part of a formula can give. A reference is read only when its cells are needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anycl.sheet.cells import REF, VALUE, Unsupported
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, area_of, picked
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index
from anycl.sheet.compute.reading import read
from anycl.sheet.compute.references import Edge, Reference, Union
from anycl.sheet.compute.values import Value


@dataclass(frozen=True)
class Closure:
    """A LAMBDA, with the variables that it can see."""

    call: Callable[[Frame, Sequence[Operand]], Operand]
    counts: frozenset[int]  # of the arguments that it takes


@dataclass(frozen=True)
class Nested:
    """An array of references, as OFFSET gives for an array of offsets. A function is applied to each."""

    shape: tuple[int, int]
    elements: list[Operand]


@dataclass(frozen=True)
class Closures:
    """An array with LAMBDAs among its elements, which are listed row by row."""

    shape: tuple[int, int]
    elements: list[Value | Closure]

    def at(self, row: Index, column: Index) -> Value | Closure:
        return self.elements[int(op.uniform(row * self.shape[1] + column))]


Operand = Value | Area | Reference | Union | Closure | Closures | Nested
CLOSURES_REFUSED = "an array of LAMBDAs can be given only to INDEX, ROWS, COLUMNS, MAP, REDUCE and SCAN"


def contents(frame: Frame, operand: Operand) -> Value | Area:
    if isinstance(operand, Value | Area):
        return operand
    if isinstance(operand, Reference):
        return read(frame, operand)
    if isinstance(operand, Closures):
        raise Unsupported(CLOSURES_REFUSED)
    if isinstance(operand, Nested):
        cells = [op.uniform(corner(frame, element).boxed()) for element in operand.elements]
        return area_of(frame, np.array(cells).reshape(operand.shape))
    spans_sheets = isinstance(operand, Union) and len({part.sheet for part in operand.references}) > 1
    return Value.of_error(REF if spans_sheets else VALUE)


def as_area(frame: Frame, operand: Operand) -> Area:
    held = contents(frame, operand)
    return Single(frame, held, direct=True) if isinstance(held, Value) else held


def corner(frame: Frame, operand: Operand) -> Value:
    held = contents(frame, operand)
    return held if isinstance(held, Value) else held.at(0, 0)


def is_single(operand: Operand) -> bool:
    return isinstance(operand, Value | Single) or (isinstance(operand, Reference) and operand.is_cell)


def ordered_edges(frame: Frame, reference: Reference, axis: int) -> tuple[Edge, Edge]:
    """Opposite edges cross where one of them is fixed, as in A$5:A1."""
    first, last = reference.edges(axis)
    return (last, first) if comes_before(frame, last, first, axis) else (first, last)


def comes_before(frame: Frame, one: Edge, other: Edge, axis: int) -> bool:
    if one.relative == other.relative:
        return one.offset < other.offset
    ends = (frame.first, frame.last) if axis == frame.axis else (frame.line,)
    gaps = [other.at(own) - one.at(own) for own in ends]
    if min(gaps) >= 0 or max(gaps) <= 0:
        return max(gaps) > 0
    return bool(op.uniform(frame.place_of(one, axis) < frame.place_of(other, axis)))


def extent_of(frame: Frame, operand: Reference | Area, axis: int) -> Index:
    """How many rows or columns it has."""
    if isinstance(operand, Area):
        return operand.extent(axis)
    first, last = operand.edges(axis)
    if first.relative == last.relative:
        return op.typed(abs(last.offset - first.offset) + 1)
    return abs(frame.place_of(last, axis) - frame.place_of(first, axis)) + 1


def line_of(frame: Frame, table: Reference | Area, axis: int, number: int) -> Reference | Area:
    """One row (axis 0) or column (axis 1), counted from 0."""
    if isinstance(table, Area):
        return table.line(axis, number)
    edge = ordered_edges(frame, table, axis)[0].shifted(number)
    return table.with_edges(axis, edge, edge)


def element_of(frame: Frame, table: Reference | Area, row: Index, column: Index) -> Reference | Single:
    """One cell, counted from 0. Where that is outside the table, it is some other cell."""
    if isinstance(table, Area):
        return Single(frame, table.at(row, column).map(op.settled))
    row, column = op.settled(op.typed(row)), op.settled(op.typed(column))
    if op.is_known(row) and op.is_known(column):
        return line_of(frame, line_of(frame, table, 0, int(row)), 1, int(column))  # type: ignore[return-value]
    return picked(frame, read(frame, table).at(row, column))
