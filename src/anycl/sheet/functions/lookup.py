"""Look-ups, and places in a sheet."""

from __future__ import annotations

import math

from anycl.sheet.cells import BLANK, BOOLEAN, NOT_AVAILABLE, NUMBER, NUMERAL, PAYLOAD, REF, TEXT, VALUE
from anycl.sheet.compute import keys, rounding
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Range, Single, aligned
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Logical, Number
from anycl.sheet.compute.signals import Unsupported
from anycl.sheet.compute.values import OMITTED, Value, choose
from anycl.sheet.functions.registry import Table, function

_MISSING = -1
_FAR = 1 << 40


def _direction(line: Area) -> int | None:
    """The axis along which an area of one row or one column runs."""
    height, width = line.fixed_shape if line.window is None or line.window.slides else line.shape
    return 0 if width == 1 else 1 if height == 1 else None


def _searchable(line: Area, *, dense: bool = False) -> Area:
    """A line whose window, if it has one, is long and runs along it."""
    if line.window and (
        _direction(line) != line.frame.axis or (line.window.slides and line.window.size <= keys.FEW_CELLS)
    ):
        dense = True
    return aligned([line], dense=True)[0] if dense or not line.is_blockwise else line


def _places(line: Area) -> Index:
    return op.reshape(line.frame.count_up(math.prod(line.stored)), (*line.stored, 1))


def _first_where(line: Area, passed: Logical, last: bool) -> Index:
    if last:
        place = line.reduce(op.where(passed, _places(line), -_FAR), "max")
    else:
        place = line.reduce(op.where(passed, _places(line), _FAR), "min")
    return op.where(abs(place) < _FAR, place - (line.window.start if line.window else 0), _MISSING)


def find_exact(line: Area, wanted: Value, *, wildcards: bool = True, last: bool = False) -> Index:
    """The place of the first equal cell, from 0, or -1."""
    line = _searchable(line)
    if wildcards and line.cells.kinds & TEXT and (pattern := keys.pattern_in(line.frame, wanted)):
        return _first_where(line, keys.matching(line, pattern), last)
    cells, key = keys.paired_keys(line, wanted, ordered=False)
    if not line.is_blockwise or (line.window and not op.varies(key)):
        place = _first_where(line, cells == key, last)
    elif line.window:
        flat = line.flat(cells)
        found = keys.locate([keys.Span(flat, key, key + 1), *keys.window_span(line, flat)])
        chosen = op.clip(found.stop - 1 if last else found.start, 0, flat.shape[0] - 1)
        place = op.where(found.start < found.stop, op.take(found.order, chosen) - line.window.start, _MISSING)
    else:
        order, rising = _sorted(line, cells)
        chosen = op.clip(
            op.search(rising, key + 1) - 1 if last else op.search(rising, key), 0, order.shape[0] - 1
        )
        place = op.where(op.take(rising, chosen) == key, op.take(order, chosen), _MISSING)
    return op.where(wanted.is_kind(BLANK), _MISSING, place)


def _sorted(line: Area, cells: Index) -> tuple[Index, Index]:
    def sort() -> tuple[Index, Index]:
        order = op.argsort(line.flat(cells))
        return order, op.take(line.flat(cells), order)

    # The keys are remembered with the line, so their identity lasts as long as this does.
    return line.remember(("sorted", id(cells)), sort)


def find_sorted(line: Area, wanted: Value, *, falling: bool = False) -> Index:
    """The place of the last cell of the wanted kind that is not past the wanted value, by bisection."""
    wanted = choose(wanted.holds(BLANK), Value(op.ZERO), wanted)
    line = _searchable(line)
    cells, key = keys.paired_keys(line, wanted, ordered=True)
    place: Index = op.typed(_MISSING)
    for kind in (NUMBER, TEXT, BOOLEAN):
        if line.cells.kinds & wanted.kinds & kind:
            place = op.where(wanted.is_kind(kind), _bisect(line, cells, kind, key, falling), place)
    return place


def _bisect(line: Area, cells: Index, kind: int, key: Index, falling: bool) -> Index:
    """Probes the middle, as Excel does, and in place of a cell of another kind the nearest one before it."""
    count, copies = math.prod(line.stored), cells.shape[2]
    base = line.frame.count_up(copies) * count if copies > 1 else 0

    def by_copy(terms: Index) -> Index:
        return op.swap_axes(op.reshape(op.spread(terms, cells.shape), (count, copies)))

    def previous() -> Index:
        return op.reshape(
            op.scan(by_copy(op.where(line.cells.holds(kind), _places(line), _MISSING)), "max"), (-1,)
        )

    def nearest(place: Index) -> Index:
        if line.cells.kinds & ~NUMERAL == kind:
            return place
        return op.where(
            place < 0,
            place,
            op.take(line.remember(("previous", kind), previous), base + op.maximum(place, 0)),
        )

    flat = op.reshape(by_copy(cells), (-1,))
    start, stop = line.bounds()
    # Both ends in one number, so that a search that is too long for one kernel is cut in one place.
    ends = op.typed(start << 32 | stop)
    for _ in range(count.bit_length()):
        low, high = ends >> 32, ends & PAYLOAD
        middle = (low + high - 1) >> 1
        candidate = nearest(middle)
        probe = op.take(flat, base + op.maximum(candidate, 0))
        onward = (candidate < start) | (probe >= key if falling else probe <= key)
        ends = op.where(onward, (middle + 1) << 32 | high, low << 32 | middle)
    return op.maximum(nearest((ends >> 32) - 1) - start, _MISSING)


def _find_nearest(line: Area, wanted: Value, larger: bool, last: bool) -> Index:
    """The place of the equal cell or else the next smaller or larger one, in any order."""
    line = _searchable(line, dense=line.window is not None)
    cells, key = keys.paired_keys(line, wanted, ordered=True)
    least, beyond = keys.kind_bounds(wanted)
    if not line.is_blockwise:
        allowed = (cells >= key) & (cells < beyond) if larger else (cells <= key) & (cells >= least)
        reduction = "min" if larger else "max"
        best = line.reduce(op.where(allowed, cells, beyond if larger else least), reduction)
        return _first_where(line, allowed & (cells == best), last)
    order, rising = _sorted(line, cells)
    end = order.shape[0] - 1
    best = op.take(
        rising, op.clip(op.search(rising, key) if larger else op.search(rising, key + 1) - 1, 0, end)
    )
    allowed = (best >= key) & (best < beyond) if larger else (best <= key) & (best >= least)
    chosen = op.search(rising, best + 1) - 1 if last else op.search(rising, best)
    return op.where(allowed, op.take(order, op.clip(chosen, 0, end)), _MISSING)


def _find(line: Area, wanted: Value, approximate: Logical) -> Index:
    if op.is_known(approximate):
        return find_sorted(line, wanted) if approximate else find_exact(line, wanted)
    return op.where(approximate, find_sorted(line, wanted), find_exact(line, wanted))


def _found(result: Value, place: Index, wanted: Value) -> Value:
    return result.failing(place < 0, NOT_AVAILABLE).after(wanted.error)


def _element(line: Area, place: Index) -> Value:
    return line.at(0, place) if _direction(line) else line.at(place, 0)


@function("look up")
def look_up(wanted: Value, searched: Table, results: Table, approximate: Logical = True) -> Value:
    place = _find(searched, wanted, approximate)
    return _found(_element(results, place), place, wanted)


def _table_lookup(name: str, across: int) -> None:
    @function(name)
    def look_up_in(wanted: Value, table: Table, number: Number, approximate: Logical = True) -> Value:
        place = _find(table.line(across, 0), wanted, approximate)
        line, extent = _index(number) - 1, table.extent(across)
        if op.is_known(line) and op.is_known(extent) and 0 <= line < extent:
            result = _element(table.line(across, int(line)), place)
        else:
            result = table.at(place, line) if across else table.at(line, place)
        result = result.failing(place < 0, NOT_AVAILABLE).failing(line >= extent, REF)
        return result.failing(line < 0, VALUE).after(wanted.error)


_table_lookup("VLOOKUP", 1)
_table_lookup("HLOOKUP", 0)


def _index(number: Number) -> Index:
    return op.integer(op.clip(rounding.floor(number), -1.0, float(_FAR)))


@function("MATCH")
def match(wanted: Value, line: Table, order: Number = 1.0) -> Value:
    if _direction(line) is None:
        return Value.of_error(NOT_AVAILABLE)
    direction = op.uniform(op.sign(order))
    place = find_sorted(line, wanted, falling=direction < 0) if direction else find_exact(line, wanted)
    return _found(Value(op.real(place + 1)), place, wanted)


@function("LOOKUP")
def lookup(wanted: Value, searched: Table, results: Table | None = None) -> Value:
    if _direction(searched) is None:
        height, width = searched.fixed_shape
        across = int(height >= width)
        results = results or searched.line(across, (height, width)[across] - 1)
        searched = searched.line(across, 0)
    results = results or searched
    if (axis := _direction(results)) is None:
        return Value.of_error(NOT_AVAILABLE)
    place = find_sorted(searched, wanted)
    return _found(_element(results, place), op.where(place < results.extent(axis), place, _MISSING), wanted)


def _find_in_modes(line: Area, wanted: Value, match_mode: Number, search_mode: Number) -> Index | None:
    mode, search = op.uniform(match_mode), op.uniform(search_mode)
    if _direction(line) is None or mode not in (-1, 0, 1, 2) or abs(search) not in (0, 1, 2):
        return None
    if mode in (0, 2):
        return find_exact(line, wanted, wildcards=mode == 2, last=search == -1)
    return _find_nearest(line, wanted, larger=mode == 1, last=search == -1)


@function("XMATCH")
def match_in_modes(wanted: Value, line: Table, match_mode: Number = 0.0, search_mode: Number = 1.0) -> Value:
    place = _find_in_modes(line, wanted, match_mode, search_mode)
    return Value.of_error(VALUE) if place is None else _found(Value(op.real(place + 1)), place, wanted)


@function("XLOOKUP")
def look_up_in_modes(
    wanted: Value,
    searched: Table,
    results: Table,
    otherwise: Value | None = None,
    match_mode: Number = 0.0,
    search_mode: Number = 1.0,
) -> Value | Area:
    place, axis = _find_in_modes(searched, wanted, match_mode, search_mode), _direction(searched) or 0
    if place is None:
        return Value.of_error(VALUE)
    missing = Value.of_error(NOT_AVAILABLE) if otherwise is None or otherwise is OMITTED else otherwise
    breadth = results.extent(1 - axis)
    if not op.is_known(breadth) or breadth > 1:
        chosen = op.uniform(op.where(wanted.failed, _MISSING, place))
        return results.line(axis, int(chosen)) if chosen >= 0 else missing.after(wanted.error)
    result = choose(place < 0, missing, results.at(0, place) if axis else results.at(place, 0))
    return result.failing(results.extent(axis) != searched.extent(axis), VALUE).after(wanted.error)


def _indices(table: Area, row: Number, column: Number | None) -> tuple[Index, Index]:
    """From 1, with 0 for all. A single index of a single row counts its columns."""
    if column is not None:
        return _index(row), _index(column)
    return (op.typed(1), _index(row)) if _direction(table) == 1 else (_index(row), op.typed(0))


def _checked(table: Area, result: Value, row: Index, column: Index) -> Value:
    outside = (row > table.extent(0)) | (column > table.extent(1))
    return result.failing(outside, REF).failing((row < 0) | (column < 0), VALUE)


@function("index cell")
def index_cell(frame: Frame, table: Table, row: Number, column: Number | None = None) -> Value:
    """Where one value is wanted, a whole line means its cell in the formula's own row or column."""
    places, astray = list(_indices(table, row, column)), op.NO
    for axis, place in enumerate(places):
        extent, own = table.extent(axis), op.typed(1)
        if isinstance(table, Range) and not (op.is_known(place) and place):
            start = table.hull[1 + axis] + table.from_corner(0, 0)[axis]
            own = op.where(extent == 1, 1, frame.coordinate(axis) - start + 1)
            astray = op.either(astray, (place == 0) & ((own < 1) | (own > extent)))
        places[axis] = op.where(place == 0, own, place)
    return _checked(table, table.at(places[0] - 1, places[1] - 1), *places).failing(astray, VALUE)


@function("INDEX")
def index(frame: Frame, table: Table, row: Number, column: Number | None = None) -> Value | Area:
    places = _indices(table, row, column)
    whole = []
    for axis, place in enumerate(places):
        extent = table.extent(axis)
        whole.append(not (op.is_known(extent) and extent == 1) and op.uniform(place == 0))
    if not any(whole):
        return Single(frame, index_cell(frame, table, *map(op.real, places)))
    if all(whole):
        return table
    axis = whole.index(False)
    place = int(op.uniform(places[axis]))
    if place < 0 or op.uniform(place > table.extent(axis)):
        return Value.of_error(VALUE if place < 0 else REF)
    return table.line(axis, max(place - 1, 0))


@function("TRANSPOSE")
def transpose(table: Table) -> Area:
    return table.transposed()


@function("MMULT")
def matrix_product(frame: Frame, first: Table, second: Table) -> Value | Area:
    (height, depth), (other_depth, width) = first.fixed_shape, second.fixed_shape
    if depth != other_depth:
        return Value.of_error(VALUE)
    first, second = first.dense().full(), second.dense().full()
    frame.afford(height * depth * width, blockwise=first.is_blockwise and second.is_blockwise)
    terms = first.spread(first.cells.number)[:, :, None] * second.spread(second.cells.number)[None]
    result = Value.of_number(op.reduce(terms, "sum", 1))
    for area in (second, first):
        result = result.after(
            area.fold(lambda cells: cells.failing(cells.holds(~NUMBER), VALUE).error, "first")
        )
    return Area(frame, (height, width), result)


@function("ROWS")
def rows(table: Table) -> Index:
    return table.extent(0)


@function("COLUMNS")
def columns(table: Table) -> Index:
    return table.extent(1)


@function("ROW", "COLUMN")
def place_of_value(reference: Value) -> Value:
    """The binder answers for references, so this is given something else."""
    if not (op.is_known(reference.error) and reference.error):
        raise Unsupported("ROW and COLUMN are supported only for references that are written out")
    return reference


@function("own place")
def own_place(frame: Frame, axis: Number, offset: Number) -> Value:
    return Value(op.real(frame.coordinate(int(axis))) + offset)


@function("least of")
def least_of(first: Number, last: Number) -> Value:
    return Value(op.minimum(first, last))


@function("count between")
def count_between(first: Number, last: Number) -> Value:
    return Value(abs(last - first) + 1)


@function("places between")
def places_between(frame: Frame, axis: Number, first: Number, last: Number) -> Area:
    count = int(op.uniform(abs(last - first))) + 1
    frame.afford(count, blockwise=not op.varies(first))
    shape = (1, count) if axis else (count, 1)
    places = op.reshape(op.real(frame.count_up(count)), (*shape, 1))
    return Area(frame, shape, Value(places + op.minimum(first, last)))


@function("if between")
def if_between(first: Number, own: Number, last: Number, value: Value) -> Value:
    return value.failing((own - first) * (own - last) > 0, VALUE)
