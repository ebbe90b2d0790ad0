"""Functions that size their own result: making, filtering, sorting, stacking and cutting arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anycl.sheet.cells import (
    BLANK_CELL,
    CALC,
    ERROR_CELL,
    NOT_AVAILABLE,
    NUM,
    TEXT,
    VALUE,
    kinds_in,
)
from anycl.sheet.compute import keys
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import area_of, matrix_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import Operand, as_area, ordered_edges
from anycl.sheet.compute.operations import Logical, Number
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.matrices import raise_first_error
from anycl.sheet.functions.registry import Cells, Failure, Sample, Source, Table, Whole, function, of_arrays
from anycl.sheet.texts import collation_key

MISSING = ERROR_CELL | NOT_AVAILABLE


def _new_shape(frame: Frame, rows: float, columns: float) -> tuple[int, int]:
    if rows < 0 or columns < 0:
        raise Failure(VALUE)
    frame.afford(int(rows) * int(columns), blockwise=True)
    return (int(rows), int(columns)) if rows >= 1 and columns >= 1 else (0, 0)


@of_arrays("SEQUENCE")
def sequence(
    frame: Frame, rows: Whole = 1, columns: Whole = 1, start: Number = 1.0, step: Number = 1.0
) -> np.ndarray:
    height, width = _new_shape(frame, rows, columns)
    return (start + step * np.arange(height * width, dtype=np.float64)).reshape(height, width)


@of_arrays("RANDARRAY", volatile=True)
def random_array(
    frame: Frame,
    rows: Whole = 1,
    columns: Whole = 1,
    low: Number = 0.0,
    high: Number = 1.0,
    whole: Logical = False,
) -> np.ndarray:
    if low > high or (whole and (low % 1 or high % 1)):
        raise Failure(VALUE)
    if frame.count > 1:
        raise OneByOne
    draws = low + np.random.default_rng().random(_new_shape(frame, rows, columns)) * (high - low + whole)
    return np.floor(draws) if whole else draws


@function("FILTER", optional=True)
def filtered(frame: Frame, table: Table, include: Table, otherwise: Source | None = None) -> Operand:
    (height, width), shape = table.fixed_shape, include.fixed_shape
    if shape not in ((height, 1), (1, width), (1, 1)):
        return Value.of_error(VALUE)
    # Of whole columns only the used rows are looked at, unless the blank ones are wanted too.
    axis = int(shape == (1, width) and shape != (height, 1))
    cells, tests = matrix_of(table, whole=False), matrix_of(include, whole=False)
    truths, errors = frame.logical(Value.of_cells(tests.ravel(), kinds_in(tests)))
    if np.any(errors):
        return Value.of_error(errors[errors != 0][0])
    kept = np.flatnonzero(np.broadcast_to(truths, tests.size))
    if kept.size and kept[-1] == tests.size - 1:
        kept = np.append(kept, np.arange(tests.size, table.shape[axis]))
    if not kept.size:
        return otherwise or Value.of_error(CALC)
    frame.afford(kept.size * table.shape[1 - axis], blockwise=True)
    across = np.arange(table.shape[1 - axis])
    return area_of(frame, cells.take(kept, axis, mode="clip").take(across, 1 - axis, mode="clip"))


def sort_keys(frame: Frame, cells: np.ndarray) -> np.ndarray:
    """Integers that order a vector of cells: numbers, text without regard to case, logical values, errors."""
    value, ranks = Value.of_cells(cells, kinds_in(cells)), None
    if value.kinds & TEXT:
        numbers = np.ravel(value.text_numbers())
        table = np.bincount(numbers)
        distinct = np.flatnonzero(table)
        collated = [collation_key(frame.texts.strings[number]) for number in distinct.tolist()]
        places = {key: place for place, key in enumerate(sorted(set(collated)))}
        table[distinct] = [places[key] for key in collated]
        ranks = table[numbers]
    return np.broadcast_to(keys.key_of(value, ranks), cells.shape)


def sorted_order(frame: Frame, lines: Sequence[np.ndarray], directions: Sequence[float]) -> np.ndarray:
    """By the first line, then by the next. Ties keep their order, and blanks come last either way."""
    if not all(direction in (1, -1) for direction in directions):
        raise Failure(VALUE)
    rising = [
        np.where(line == BLANK_CELL, np.iinfo(np.int64).max, sort_keys(frame, line) * int(direction))
        for line, direction in zip(lines, directions, strict=True)
    ]
    return _stable_order(rising[0]) if len(rising) == 1 else np.lexsort(rising[::-1])


def _stable_order(line: np.ndarray) -> np.ndarray:
    """Two of NumPy's unstable sorts, which use vector instructions, are quicker than its stable one."""
    order = np.argsort(line)
    rising = line[order]
    ranks = np.cumsum(np.append(0, rising[1:] != rising[:-1]))
    return np.sort(ranks << 32 | order) & 0xFFFFFFFF


def _whole_numbers(frame: Frame, cells: np.ndarray) -> np.ndarray:
    numbers, errors = frame.number(Value.of_cells(cells.ravel(), kinds_in(cells)))
    if np.any(errors):
        raise Failure(errors[errors != 0][0])
    return np.trunc(np.clip(np.broadcast_to(numbers, cells.size), -(2.0**31), 2.0**31)).astype(np.int64)


@of_arrays("SORT")
def sort(
    frame: Frame,
    table: Cells,
    places: Cells | None = None,
    directions: Cells | None = None,
    by_columns: Logical = False,
) -> np.ndarray:
    table = table.T if by_columns else table
    chosen, ways = (np.ones(1, int) if x is None else _whole_numbers(frame, x) for x in (places, directions))
    if len(ways) not in (1, len(chosen)) or chosen.min() < 1 or chosen.max() > table.shape[1]:
        raise Failure(VALUE)
    order = sorted_order(frame, list(table.T[chosen - 1]), np.resize(ways, len(chosen)).tolist())
    result = table.take(order, 0)
    return result.T if by_columns else result


@of_arrays("SORTBY", repeated=("Table", "Value"), ends_with="Table")
def sort_by(frame: Frame, table: Cells, *pairs: Any) -> np.ndarray:
    lines, given = (
        pairs[::2],
        [1.0 if cell == BLANK_CELL else frame.texts.unbox(cell) for cell in pairs[1::2]],
    )
    raise_first_error(np.array(pairs[1::2], np.int64))
    axis = int(lines[0].shape[1] > 1)
    if any(line.shape != ((1, table.shape[1]) if axis else (table.shape[0], 1)) for line in lines):
        raise Failure(VALUE)
    directions = [int(way) if isinstance(way, float) else 0 for way in (*given, 1.0)[: len(lines)]]
    return table.take(sorted_order(frame, [line.ravel() for line in lines], directions), axis)


def groups_of(frame: Frame, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' numbers with equal rows together, and where among those each group starts."""
    columns = []
    for column in table.T:
        value = Value.of_cells(column, kinds_in(column))
        identities = frame.identities(value) if value.kinds & TEXT else None
        columns.append(np.broadcast_to(keys.key_of(value, identities), column.shape))
    order, differs = np.lexsort(columns), np.zeros(len(table), bool)
    differs[:1] = True
    for column in columns:
        rising = column[order]
        differs[1:] |= rising[1:] != rising[:-1]
    return order, np.flatnonzero(differs)


@of_arrays("UNIQUE")
def unique(frame: Frame, table: Cells, by_columns: Logical = False, only_once: Logical = False) -> np.ndarray:
    order, starts = groups_of(frame, table.T if by_columns else table)
    if only_once:
        starts = starts[np.diff(starts, append=len(order)) == 1]
    return table.take(np.sort(order[starts]), int(by_columns))


def padded(cells: np.ndarray, shape: tuple[int, int], filler: int = MISSING) -> np.ndarray:
    result = np.full(shape, filler)
    result[: cells.shape[0], : cells.shape[1]] = cells
    return result


def stacked(frame: Frame, tables: Sequence[np.ndarray]) -> np.ndarray:
    width = max(table.shape[1] for table in tables)
    frame.afford(sum(map(len, tables)) * width, blockwise=True)
    return np.concatenate([padded(table, (len(table), width)) for table in tables])


@of_arrays("VSTACK", keeps_errors=True)
def stack_down(frame: Frame, *tables: Cells) -> np.ndarray:
    return stacked(frame, tables)


@of_arrays("HSTACK", keeps_errors=True)
def stack_across(frame: Frame, *tables: Cells) -> np.ndarray:
    return stacked(frame, [table.T for table in tables]).T


def _cutting(name: str, takes: bool) -> None:
    @function(name, refers=True, optional=True)
    def cut(
        frame: Frame, given: Source, rows: Number | None = None, columns: Number | None = None
    ) -> Operand:
        """A negative count is from the end. Of a reference, the result is a reference."""
        table = as_area(frame, given)
        if isinstance(given, Value) and (error := op.uniform(given.error)):
            return Value.of_error(error)
        parts = []
        for extent, wanted in zip(table.fixed_shape, (rows, columns), strict=True):
            count = extent * takes if wanted is None else int(op.uniform(op.clip(wanted, -extent, extent)))
            from_start, from_end = range(extent)[:count], range(extent)[count:]
            parts.append(from_start if (count >= 0) == takes else from_end)
        if not all(parts):
            return Value.of_error(CALC)
        if not isinstance(given, Reference):
            return area_of(frame, matrix_of(table)[tuple(slice(part.start, part.stop) for part in parts)])
        for axis, part in enumerate(parts):
            first = ordered_edges(frame, given, axis)[0]
            given = given.with_edges(axis, first.shifted(part[0]), first.shifted(part[-1]))
        return given


def _along_axis(axis: int, choose: str, to_line: str, wrap: str) -> None:
    @of_arrays(choose)
    def chosen_lines(frame: Frame, table: Cells, *given: Cells) -> np.ndarray:
        places = np.concatenate([_whole_numbers(frame, cells) for cells in given])
        if not places.all() or abs(places).max() > table.shape[axis] or any(1 not in x.shape for x in given):
            raise Failure(VALUE)
        frame.afford(len(places) * table.shape[1 - axis], blockwise=True)
        return table.take(places - (places > 0), axis)

    @of_arrays(to_line, keeps_errors=True)
    def as_line(table: Sample, ignore: Whole = 0, by_columns: Logical = False) -> np.ndarray:
        """1 ignores blanks, 2 errors, and 3 both."""
        if not 0 <= ignore <= 3:
            raise Failure(VALUE)
        cells = np.ravel(table, "F" if by_columns else "C")  # type: ignore[call-overload]
        ignored = ((cells == BLANK_CELL) & bool(ignore & 1)) | ((cells >= ERROR_CELL) & bool(ignore & 2))
        return np.expand_dims(cells[~ignored], axis)

    @of_arrays(wrap)
    def wrapped(frame: Frame, line: Cells, length: Whole, filler: Value | None = None) -> np.ndarray:
        if 1 not in line.shape or length < 1:
            raise Failure(NUM if 1 in line.shape else VALUE)
        if line.size == 1:
            return line
        count = -(-line.size // length)
        frame.afford(count * length, blockwise=True)
        rows = padded(line.reshape(1, -1), (1, count * length), _filler(filler)).reshape(count, length)
        return rows.T if axis else rows


def _filler(cell: Any) -> int:
    return MISSING if cell is None else cell


_cutting("TAKE", True)
_cutting("DROP", False)
_along_axis(0, "CHOOSEROWS", "TOROW", "WRAPROWS")
_along_axis(1, "CHOOSECOLS", "TOCOL", "WRAPCOLS")


@of_arrays("EXPAND")
def expanded(
    frame: Frame,
    table: Cells,
    rows: Whole | None = None,
    columns: Whole | None = None,
    filler: Value | None = None,
) -> np.ndarray:
    height, width = (
        old if new is None else new for old, new in zip(table.shape, (rows, columns), strict=True)
    )
    if height < table.shape[0] or width < table.shape[1]:
        raise Failure(VALUE)
    return padded(table, _new_shape(frame, height, width), _filler(filler))
