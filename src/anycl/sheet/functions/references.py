"""Functions and operators that make references, or ask where they are."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from anycl.sheet import limits
from anycl.sheet.addresses import Rectangle, column_name
from anycl.sheet.cells import BLANK_CELL, NULL, REF, VALUE, CellError, Content, Unsupported, cells_of_numbers
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area, Range, Single, area_of, matrix_of, picked
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import (
    Closures,
    Operand,
    as_area,
    comes_before,
    corner,
    element_of,
    extent_of,
    is_single,
    line_of,
    ordered_edges,
)
from anycl.sheet.compute.operations import Index, Logical, Number, Text
from anycl.sheet.compute.reading import read
from anycl.sheet.compute.references import Edge, Reference, Union
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.calling import parts_of
from anycl.sheet.functions.registry import Here, Location, Source, Whole, function, per_cell

_EXTENTS = (limits.ROWS, limits.COLUMNS)
_LIKE_AN_ADDRESS = re.compile(r"[A-Z]{1,3}\d+|R\d*(C\d*)?|C\d*", re.IGNORECASE)


def no_reference(frame: Frame, *given: Operand) -> Value:
    """The first error among operands that should have been references, or else #VALUE!."""
    result = Value.of_error(VALUE)
    for operand in reversed(given):
        if isinstance(operand, Value | Area):
            result = result.after(corner(frame, operand).error)
    return result


def rectangle_of(frame: Frame, reference: Reference) -> Rectangle:
    """Where a reference is, for cells that agree on that."""
    rows, columns = (
        [int(op.uniform(frame.place_of(edge, axis))) for edge in reference.edges(axis)] for axis in (0, 1)
    )
    return Rectangle(reference.sheet, min(rows), min(columns), max(rows), max(columns))


def as_table(frame: Frame, operand: Operand) -> Reference | Area:
    return operand if isinstance(operand, Reference) else as_area(frame, operand)


def _outermost(frame: Frame, edges: list[Edge], axis: int) -> tuple[Edge, Edge]:
    first = last = edges[0]
    for edge in edges[1:]:
        first = edge if comes_before(frame, edge, first, axis) else first
        last = edge if comes_before(frame, last, edge, axis) else last
    return first, last


def _on_one_sheet(*given: Operand) -> list[Any]:
    """The references in the operands, or none if there is anything else."""
    parts = [part for operand in given for part in parts_of(operand)]
    sheets = {part.sheet if isinstance(part, Reference) else None for part in parts}
    return parts if len(sheets) == 1 and None not in sheets else []


@function("range", refers=True, indirect=True)
def range_between(frame: Frame, first: Location, last: Location) -> Operand:
    if not (parts := _on_one_sheet(first, last)):
        return no_reference(frame, first, last)
    result = parts[0]
    for axis in (0, 1):
        edges = [edge for part in parts for edge in part.edges(axis)]
        result = result.with_edges(axis, *_outermost(frame, edges, axis))
    return result


@function("union")
def union(frame: Frame, *given: Location) -> Operand:
    return Union(tuple(parts)) if (parts := _on_one_sheet(*given)) else no_reference(frame, *given)


@function("intersection", refers=True)
def intersection(frame: Frame, first: Location, second: Location) -> Operand:
    if not _on_one_sheet(first, second):
        return no_reference(frame, first, second)
    pairs = [(one, other) for one in _on_one_sheet(first) for other in _on_one_sheet(second)]
    shared = [part for pair in pairs if (part := _shared(frame, *pair))]
    return Value.of_error(NULL) if not shared else shared[0] if len(shared) == 1 else Union(tuple(shared))


def _shared(frame: Frame, one: Reference, other: Reference) -> Reference | None:
    for axis in (0, 1):
        starts, ends = zip(ordered_edges(frame, one, axis), ordered_edges(frame, other, axis), strict=True)
        first, last = _outermost(frame, list(starts), axis)[1], _outermost(frame, list(ends), axis)[0]
        if first != last and op.uniform(frame.place_of(first, axis) > frame.place_of(last, axis)):
            return None
        one = one.with_edges(axis, first, last)
    return one


@function("in own line")
def in_own_line(frame: Frame, given: Source) -> Operand:
    """Where one value is wanted, a range means its cell in the formula's own row or column."""
    if not isinstance(given, Reference) or given.is_cell:
        return given
    astray = op.NO
    for axis in (0, 1):
        first, last = given.edges(axis)
        if first != last:
            own = frame.coordinate(axis)
            outside = (own - frame.place_of(first, axis)) * (own - frame.place_of(last, axis)) > 0
            if first.relative != last.relative and op.uniform(extent_of(frame, given, axis) == 1):
                given = given.with_edges(axis, first, first)
            else:
                astray = op.either(astray, outside)
    if op.is_known(astray):
        return Value.of_error(VALUE) if astray else given.in_own_line()
    return picked(frame, corner(frame, given.in_own_line()).failing(astray, VALUE))


@function("SINGLE")
def implicit_intersection(frame: Frame, given: Source) -> Operand:
    is_array = isinstance(given, Area) and not isinstance(given, Single)
    return corner(frame, given) if is_array else in_own_line(frame, given)


@function("as values")
def as_values(given: Value) -> Value:
    """A plus sign makes an array of a range."""
    return given


@function("ANCHORARRAY", refers=True)
def spilled_range(frame: Frame, anchor: Location) -> Operand:
    if not (isinstance(anchor, Reference) and anchor.is_cell):
        return no_reference(frame, anchor) if isinstance(anchor, Value) else Value.of_error(REF)
    if anchor.edges(frame.axis)[0].relative and frame.span > 1:
        raise OneByOne
    own = (frame.line, frame.first) if frame.axis else (frame.first, frame.line)
    place = (anchor.sheet, *anchor.corners(*own)[:2])
    corner(frame, anchor)  # waits for the anchor, where cells are computed on demand
    if extent := frame.book.spills.extents.get(place):
        return Reference.to(extent)
    filled = frame.book.outline.filled_by(place)
    return (
        Value.of_error(REF) if filled is None or place in frame.book.spills.blocked else Reference.to(filled)
    )


@function("OFFSET", refers=True, indirect=True, optional=True)
def offset(
    frame: Frame,
    base: Location,
    rows: Number,
    columns: Number,
    height: Number | None = None,
    width: Number | None = None,
) -> Operand:
    if not isinstance(base, Reference):
        return no_reference(frame, base)
    for axis, size in enumerate((height, width)):
        first, last = ordered_edges(frame, base, axis)
        if size is not None:
            # A size between 0 and 1 counts as 1, and a negative one reaches back.
            count = int(op.uniform(op.where(abs(size) < 1, op.sign(size), _distance(size))))
            if count == 0:
                return Value.of_error(REF)
            first, last = first.shifted(min(count + 1, 0)), first.shifted(max(count - 1, 0))
        base = base.with_edges(axis, first, last)
    shifts, outside = [op.integer(_distance(shift)) for shift in (rows, columns)], op.NO
    ends = [[frame.place_of(edge, axis) + shifts[axis] for edge in base.edges(axis)] for axis in (0, 1)]
    for (start, end), extent in zip(ends, _EXTENTS, strict=True):
        outside = outside | (start < 0) | (end >= extent)
    if op.uniform(outside):
        return Value.of_error(REF)
    if base.is_cell and any(map(op.varies, shifts)):
        (row, _), (column, _) = ends
        hull = Rectangle(base.sheet, np.min(row), np.min(column), np.max(row), np.max(column))
        return picked(frame, read(frame, Reference.to(hull)).at(row - hull.top, column - hull.left))
    for axis, shift in enumerate(map(op.uniform, shifts)):
        base = base.with_edges(axis, *(edge.shifted(int(shift)) for edge in base.edges(axis)))
    return base


def _distance(number: Number) -> Number:
    return op.clip(rounding.trunc(number), -(2.0**21), 2.0**21)


@function("resized", indirect=True)
def resized(frame: Frame, values: Location, tested: Location) -> Operand:
    """SUMIF takes only the corner of the range that it sums, and the size from the range that it tests."""
    if not (isinstance(values, Reference) and isinstance(tested, Reference)):
        return values
    height, width = (op.real(extent_of(frame, tested, axis)) for axis in (0, 1))
    return offset(frame, values, op.ZERO, op.ZERO, height, width)


@function("INDIRECT", refers=True, indirect=True)
def indirect(frame: Frame, here: Here, text: Value, a1_style: Logical = True) -> Operand:
    cell = int(op.uniform(text.boxed()))
    target = frame.book.outline.reference_in(
        frame.texts.spell(cell), here.sheet, a1_style=bool(op.uniform(a1_style))
    )
    return target or Value.of_error(REF).after(op.uniform(text.error))


def _indices(frame: Frame, table: Reference | Area, row: Index, column: Index | None) -> list[Index]:
    """From 1, with 0 for all. A single index of a single row counts its columns."""
    if column is not None:
        return [row, column]
    height = extent_of(frame, table, 0)
    if op.is_known(height) and height == 1:
        return [op.typed(1), row]
    # An array then gives a whole row, but a range of several columns gives #REF!.
    width = extent_of(frame, table, 1)
    is_ambiguous = isinstance(table, Reference) and op.is_known(width) and width > 1
    return [row, op.where((height > 1) & (row > 0), width + 1, 0) if is_ambiguous else op.typed(0)]


def _checked(frame: Frame, table: Reference | Area, result: Value, row: Index, column: Index) -> Value:
    outside = (row > extent_of(frame, table, 0)) | (column > extent_of(frame, table, 1))
    return result.failing(outside, REF).failing((row < 0) | (column < 0), VALUE)


def _chosen_area(frame: Frame, given: Operand, number: Index) -> Reference | Area | Value:
    parts, place = parts_of(given), int(op.uniform(number))
    if not 1 <= place <= len(parts):
        return Value.of_error(REF if place > 0 else VALUE)
    if isinstance(given, Value) and op.is_known(given.error) and given.error:
        return given
    return as_table(frame, parts[place - 1])


@function("INDEX", refers=True)
def index(frame: Frame, given: Source, row: Whole, column: Whole | None = None, area: Whole = 1) -> Operand:
    if isinstance(given, Closures):
        numbers = area_of(
            frame, cells_of_numbers(np.arange(len(given.elements), dtype=float)).reshape(given.shape)
        )
        if not is_single(chosen := index(frame, numbers, row, column, area)):
            raise Unsupported("INDEX takes only one element from an array of LAMBDAs")
        number = corner(frame, chosen)
        return number if op.uniform(number.error) else given.at(0, op.integer(number.number))
    if isinstance(table := _chosen_area(frame, given, area), Value):
        return table
    places = _indices(frame, table, row, column)
    whole = []
    for axis, place in enumerate(places):
        extent = extent_of(frame, table, axis)
        whole.append(not (op.is_known(extent) and extent == 1) and op.uniform(place == 0))
    failure = _checked(frame, table, Value(op.ZERO), *places).error
    if not any(whole) and not op.is_known(failure):
        cell = element_of(frame, table, *(op.maximum(place - 1, 0) for place in places))
        return picked(frame, corner(frame, cell).after(failure))
    if error := op.uniform(failure):
        return Value.of_error(error)
    if not any(whole):
        return element_of(frame, table, *(op.maximum(place - 1, 0) for place in places))
    if all(whole):
        return table
    axis = whole.index(False)
    return line_of(frame, table, axis, max(int(op.uniform(places[axis])) - 1, 0))


@function("index cell", refers=True)
def index_cell(
    frame: Frame, given: Source, row: Whole, column: Whole | None = None, area: Whole = 1
) -> Operand:
    """INDEX where one value is wanted, so that no cell need be computed apart for an index of 0."""
    if isinstance(given, Closures):
        return index(frame, given, row, column, area)
    table = _chosen_area(frame, given, area)
    if isinstance(table, Value) or (op.is_known(row) and (column is None or op.is_known(column))):
        return index(frame, given, row, column, area)
    places, astray, cells = _indices(frame, table, row, column), op.NO, as_area(frame, table)
    for axis, place in enumerate(places):
        extent, own = cells.extent(axis), op.typed(1)
        if isinstance(cells, Range) and not (op.is_known(place) and place):
            start = cells.hull[1 + axis] + cells.from_corner(0, 0)[axis]
            own = op.where(extent == 1, 1, frame.coordinate(axis) - start + 1)
            astray = op.either(astray, (place == 0) & ((own < 1) | (own > extent)))
        places[axis] = op.where(place == 0, own, place)
    return _checked(frame, cells, cells.at(places[0] - 1, places[1] - 1), *places).failing(astray, VALUE)


def _place_functions(name: str, axis: int) -> None:
    @function(f"first {name.lower()}")
    def first_place(frame: Frame, here: Here, given: Location | None = None) -> Operand:
        if not isinstance(reference := given or here, Reference):
            return no_reference(frame, reference)
        return Value(op.real(op.minimum(*(frame.place_of(edge, axis) for edge in reference.edges(axis))) + 1))

    @function(name)
    def places(frame: Frame, here: Here, given: Location | None = None) -> Operand:
        first = first_place(frame, here, given)
        count = int(op.uniform(extent_of(frame, given, axis))) if isinstance(given, Reference) else 1
        if count == 1 or not isinstance(first, Value):
            return first
        frame.afford(count, blockwise=not first.varies)
        shape = (1, count) if axis else (count, 1)
        return Area(
            frame, shape, Value(op.reshape(op.real(frame.count_up(count)), (*shape, 1)) + first.number)
        )

    @function(f"{name}S")
    def count(frame: Frame, given: Location) -> Value:
        if isinstance(given, Union):
            return Value.of_error(REF)
        if isinstance(given, Closures):
            return Value(op.real(op.typed(given.shape[axis])))
        result = Value(op.real(extent_of(frame, as_table(frame, given), axis)))
        return result.after(given.error) if isinstance(given, Value) else result


_place_functions("ROW", 0)
_place_functions("COLUMN", 1)


@function("AREAS")
def areas(frame: Frame, given: Location) -> Value | int:
    return len(_on_one_sheet(given)) or no_reference(frame, given)


@per_cell("ADDRESS", optional=True)
def address(
    row: Whole, column: Whole, style: Whole = 1, a1_style: Logical = True, sheet: Text | None = None
) -> Content:
    fixed = style in (1, 2), style in (1, 3)
    least = (
        1 if a1_style or is_fixed else 1 - extent for is_fixed, extent in zip(fixed, _EXTENTS, strict=True)
    )
    places = zip(least, (row, column), _EXTENTS, strict=True)
    if not 1 <= style <= 4 or not all(low <= place <= high for low, place, high in places):
        return CellError("#VALUE!")
    if a1_style:
        cell = f"{'$' * fixed[1]}{column_name(column - 1)}{'$' * fixed[0]}{row}"
    else:
        cell = "".join(
            letter + (str(place) if is_fixed else f"[{place}]" * bool(place))
            for letter, place, is_fixed in zip("RC", (row, column), fixed, strict=True)
        )
    if sheet is None:
        return cell
    is_plain = re.fullmatch(r"(\[[\w.]+\])?((?!\d)[\w.]+)?", sheet) and not _LIKE_AN_ADDRESS.fullmatch(sheet)
    return f"{sheet}!{cell}" if is_plain else "'" + sheet.replace("'", "''") + f"'!{cell}"


@function("TRIMRANGE", refers=True, optional=True)
def trimmed(frame: Frame, given: Source, rows: Whole = 3, columns: Whole = 3) -> Operand:
    """1 trims the leading blank lines, 2 the trailing ones, and 3 both."""
    table, modes = as_area(frame, given), [int(op.uniform(mode)) for mode in (rows, columns)]
    if not all(0 <= mode <= 3 for mode in modes):
        return Value.of_error(VALUE)
    if isinstance(given, Value):
        return given
    filled, spans = matrix_of(table, whole=False) != BLANK_CELL, []
    for axis, mode in enumerate(modes):
        lines, size = np.flatnonzero(filled.any(1 - axis)), table.shape[axis]
        if mode and not lines.size:
            return Value.of_error(REF)
        trims_end = mode & 2 and lines[-1] < filled.shape[axis] - 1
        spans.append((int(lines[0]) if mode & 1 else 0, int(lines[-1]) if trims_end else size - 1))
    (top, bottom), (left, right) = spans
    if not isinstance(given, Reference):
        return area_of(frame, matrix_of(table)[top : bottom + 1, left : right + 1])
    for axis, (start, end) in enumerate(spans):
        first = ordered_edges(frame, given, axis)[0]
        given = given.with_edges(axis, first.shifted(start), first.shifted(end))
    return given


def _trimming_operator(name: str, mode: int) -> None:
    @function(name, refers=True)
    def trim(frame: Frame, given: Source) -> Operand:
        return trimmed(frame, given, mode, mode)


# Files spell A1.:A9, A1:.A9 and A1.:.A9 so.
_trimming_operator("_TRO_LEADING", 1)
_trimming_operator("_TRO_TRAILING", 2)
_trimming_operator("_TRO_ALL", 3)
