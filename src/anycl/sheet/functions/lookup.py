"""Look-ups."""

from __future__ import annotations

import math

from anycl.sheet.cells import (
    BLANK,
    BOOLEAN,
    ERROR_CELL,
    NOT_AVAILABLE,
    NUMBER,
    NUMERAL,
    PAYLOAD,
    REF,
    TEXT,
    VALUE,
)
from anycl.sheet.compute import keys, rounding
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, aligned, picked
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import Operand, as_area, corner, extent_of, is_single, line_of
from anycl.sheet.compute.operations import Index, Logical, Number
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.values import Value, choose
from anycl.sheet.functions.references import as_table
from anycl.sheet.functions.registry import Source, Table, function
from anycl.sheet.texts import regular_expression, wildcard_pattern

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


def find_exact(
    line: Area, wanted: Value, *, wildcards: bool = True, last: bool = False, blanks: bool = False
) -> Index:
    """The place of the first equal cell, from 0, or -1."""
    line = _searchable(line)
    if wildcards and line.cells.kinds & TEXT and (pattern := keys.pattern_in(line.frame, wanted)):
        return _first_where(line, keys.matching(line, wildcard_pattern(pattern).match), last)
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
    return place if blanks else op.where(wanted.is_kind(BLANK), _MISSING, place)


def _sorted(line: Area, cells: Index) -> tuple[Index, Index]:
    def sort() -> tuple[Index, Index]:
        order = op.argsort(line.flat(cells))
        return order, op.take(line.flat(cells), order)

    # The keys are remembered with the line, so their identity lasts as long as this does.
    return line.remember(("sorted", id(cells)), sort)


def find_sorted(line: Area, wanted: Value, *, falling: bool = False) -> Index:
    """The place of the last cell of the wanted kind that is not past the wanted value, by bisection."""
    wanted = choose(wanted.holds(BLANK), Value(op.ZERO), wanted)
    line = _searchable(line, dense=falling and line.window is not None)
    cells, key = keys.paired_keys(line, wanted, ordered=True)
    place: Index = op.typed(_MISSING)
    for kind in (NUMBER, TEXT, BOOLEAN):
        if line.cells.kinds & wanted.kinds & kind:
            place = op.where(wanted.is_kind(kind), _bisect(line, cells, kind, key, falling), place)
    return place


def _bisect(line: Area, cells: Index, kind: int, key: Index, falling: bool) -> Index:
    """Probes the middle, as Excel does, and in place of a cell of another kind the nearest one before it.

    In a line that is not sorted it shows that Excel stops at an equal cell, and goes on to the last of those
    that follow it.
    """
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

    def least_so_far() -> Index:
        return op.scan(by_copy(op.where(line.cells.holds(kind), cells, ERROR_CELL)), "min")

    def last_equal() -> Index:
        """For each cell, the place before the next one of this kind that differs from it."""
        every = line.frame.count_up(copies * count)
        place = every % count
        first, filled = every - place, line.remember(("previous", kind), previous)
        held = op.take(flat, first + op.maximum(filled, 0))
        ends = op.where(held != op.take(held, first + op.minimum(place + 1, count - 1)), place, count - 1)
        backward = first + (count - 1 - place)
        least = op.scan(op.reshape(op.take(ends, backward), (copies, count)), "min")
        return op.take(op.reshape(least, (-1,)), backward)

    # In a falling line Excel goes from the start to the first cell that is not above the wanted one.
    flat = op.reshape(
        line.remember(("least", kind, id(cells)), least_so_far) if falling else by_copy(cells), (-1,)
    )
    start, stop = line.bounds()
    # Both ends in one number, so that a search that is too long for one kernel is cut in one place.
    ends = op.typed(start << 32 | stop)
    for _ in range(count.bit_length()):
        low, high = ends >> 32, ends & PAYLOAD
        middle = (low + high - 1) >> 1
        candidate = nearest(middle)
        probe = op.take(flat, base + op.maximum(candidate, 0))
        onward = (candidate < start) | (probe > key if falling else probe <= key)
        if not falling:
            high = op.where((candidate >= start) & (probe == key), middle + 1, high)
        ends = op.where(onward, (middle + 1) << 32 | high, low << 32 | middle)
    found = nearest((ends >> 32) - 1)
    place = op.maximum(found - start, _MISSING)
    if not falling:
        chosen = base + op.maximum(found, 0)
        last = op.take(line.remember(("last equal", kind, id(cells)), last_equal), chosen)
        is_equal = (place >= 0) & (op.take(flat, chosen) == key)
        return op.where(is_equal, nearest(op.minimum(last, stop - 1)) - start, place)
    following = op.minimum(ends >> 32, count - 1)
    return op.where((ends >> 32 < count) & (op.take(flat, base + following) == key), following, place)


def _find_nearest(line: Area, wanted: Value, larger: bool, last: bool) -> Index:
    """The place of the equal cell or else the next smaller or larger one, of any kind and in any order."""
    line = _searchable(line, dense=line.window is not None)
    cells, key = keys.paired_keys(line, wanted, ordered=True, across_kinds=True)
    least, beyond = keys.LOWEST, ERROR_CELL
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
        if isinstance(table, Single) and table.direct and op.uniform(table.cells.is_kind(TEXT)):
            return Value.of_error(VALUE)
        place = _find(table.line(across, 0), wanted, approximate)
        line, extent = _index(number) - 1, table.extent(across)
        if op.is_known(line) and op.is_known(extent) and 0 <= line < extent:
            result = _element(table.line(across, int(line)), place)
        else:
            result = table.at(place, line) if across else table.at(line, place)
        return _found(result.failing(line >= extent, REF).failing(line < 0, VALUE), place, wanted)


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
    mode, search = op.uniform(op.trunc(match_mode)), op.uniform(op.trunc(search_mode))
    if _direction(line) is None or mode not in (-1, 0, 1, 2, 3) or abs(search) not in (1, 2):
        return None
    if abs(search) == 2:
        return None if mode > 1 else _find_by_halves(line, wanted, int(mode), falling=search < 0)
    if mode == 3:
        pattern, line = regular_expression(op.uniform(line.frame.text(wanted)[0])), _searchable(line)
        return pattern and _first_where(line, keys.matching(line, pattern.search), search < 0)
    if mode in (0, 2):
        return find_exact(line, wanted, wildcards=mode == 2, last=search < 0, blanks=True)
    return _find_nearest(line, wanted, larger=mode == 1, last=search < 0)


def _find_by_halves(line: Area, wanted: Value, mode: int, *, falling: bool) -> Index:
    """As `_find_nearest`, for a line that is said to be sorted. Of equal cells, the first in rising order."""
    line = _searchable(line, dense=line.window is not None)
    cells, key = keys.paired_keys(line, wanted, ordered=True)
    count, copies = math.prod(line.stored), cells.shape[2]
    flat = op.reshape(cells, (-1,))

    def probe(place: Index) -> Index:
        own = line.frame.count_up(copies) if copies > 1 else 0
        return op.take(flat, op.clip(place, 0, count - 1) * copies + own)

    low, high = op.typed(0), op.typed(count)
    for _ in range(count.bit_length()):
        middle = (low + high) >> 1
        onward = (low < high) & (probe(middle) >= key if falling else probe(middle) < key)
        low, high = op.where(onward, middle + 1, low), op.where(onward, high, middle)
    at_least, below = (low - 1, low) if falling else (low, low - 1)
    is_equal = (probe(at_least) == key) & (at_least >= 0) & (at_least < count)
    place = op.where(is_equal, at_least, (_MISSING, at_least, below)[mode])
    return op.where(place < count, place, _MISSING)


@function("XMATCH", optional=True)
def match_in_modes(wanted: Value, line: Table, match_mode: Number = 0.0, search_mode: Number = 1.0) -> Value:
    place = _find_in_modes(line, wanted, match_mode, search_mode)
    return Value.of_error(VALUE) if place is None else _found(Value(op.real(place + 1)), place, wanted)


@function("XLOOKUP", refers=True, optional=True)
def look_up_in_modes(
    frame: Frame,
    wanted: Value,
    searched: Table,
    given: Source,
    otherwise: Source | None = None,
    match_mode: Number = 0.0,
    search_mode: Number = 1.0,
) -> Operand:
    place, results = _find_in_modes(searched, wanted, match_mode, search_mode), as_table(frame, given)
    if place is None:
        return Value.of_error(VALUE)
    if isinstance(given, Value) and op.is_known(given.error) and given.error:
        return given
    # A single cell may stand for a row as well as for a column.
    axis = _direction(searched) or int(
        searched.shape == (1, 1) and op.uniform(extent_of(frame, results, 0)) > 1
    )
    unequal = extent_of(frame, results, axis) != searched.extent(axis)
    missing, breadth = otherwise or Value.of_error(NOT_AVAILABLE), extent_of(frame, results, 1 - axis)
    if op.is_known(place) or not (op.is_known(breadth) and breadth == 1 and is_single(missing)):
        if error := op.uniform(Value(op.ZERO).failing(unequal, VALUE).after(wanted.error).error):
            return Value.of_error(error)
        chosen = int(op.uniform(place))
        return line_of(frame, results, axis, chosen) if chosen >= 0 else missing
    found = as_area(frame, results).at(*((0, place) if axis else (place, 0)))
    result = picked(
        frame, choose(place < 0, corner(frame, missing), found).failing(unequal, VALUE).after(wanted.error)
    )
    result.is_reference_in = op.either(place >= 0, op.typed(isinstance(missing, Reference)))
    return result
