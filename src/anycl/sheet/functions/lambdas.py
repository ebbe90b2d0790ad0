"""Functions that call a LAMBDA for each element, row or column of an array."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from anycl.sheet import limits
from anycl.sheet.cells import CALC, VALUE, Unsupported
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Shape, area_of, matrix_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import (
    Closure,
    Closures,
    Operand,
    as_area,
    contents,
    corner,
    element_of,
    line_of,
)
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import OMITTED, Value
from anycl.sheet.functions.arrays import padded
from anycl.sheet.functions.calling import tabulate
from anycl.sheet.functions.references import as_table, no_reference
from anycl.sheet.functions.registry import Source, Whole, function


class _NestedArray(Exception):
    """A LAMBDA has given an array for an element of an array."""


class _GivesLambda(Exception):
    """A LAMBDA has given another for many elements at once."""


def _calling(frame: Frame, given: Operand, count: int, compute: Callable[[Closure], Operand]) -> Operand:
    """The result of `compute`, if it can be given a LAMBDA of `count` arguments."""
    frame.require_host("a LAMBDA that is called for each element")
    if frame.count > 1:
        raise OneByOne
    if not isinstance(given, Closure) or count not in given.counts:
        return no_reference(frame, given)
    try:
        return compute(given)
    except _NestedArray:
        return Value.of_error(CALC)


def _as_element(frame: Frame, result: Operand) -> Value | Closure:
    if isinstance(result, Closure):
        return result
    held = contents(frame, result)
    if isinstance(held, Area) and held.fixed_shape != (1, 1):
        raise _NestedArray
    return corner(frame, held)


def _array(frame: Frame, shape: Shape, elements: list[Value | Closure]) -> Area | Closures:
    cells = [op.uniform(element.boxed()) for element in elements if isinstance(element, Value)]
    if len(cells) < len(elements):
        return Closures(shape, elements)
    return area_of(frame, np.array(cells).reshape(shape))


def _tabulated(frame: Frame, shape: Shape, compute: Callable[[Frame, Any, Any], Operand]) -> Area | Closures:
    """As `tabulate`. If it gives LAMBDAs, each is made by itself, to hold its own element's variables."""

    def values(inner: Frame, rows: Any, columns: Any) -> Value:
        if isinstance(element := _as_element(inner, compute(inner, rows, columns)), Closure):
            raise _GivesLambda
        return element

    with suppress(_GivesLambda):
        return tabulate(frame, shape, values)
    if shape[0] * shape[1] > limits.ROWS:
        raise Unsupported(f"an array of LAMBDAs is past the limit of {limits.ROWS:,} elements")
    results = (compute(frame, *map(op.typed, place)) for place in np.ndindex(shape))
    return _array(frame, shape, [_as_element(frame, result) for result in results])


def _table(frame: Frame, given: Operand) -> tuple[Reference | Area | Closures, Shape]:
    if isinstance(given, Closures):
        return given, given.shape
    return as_table(frame, given), as_area(frame, given).shape


def _element(frame: Frame, table: Reference | Area | Closures, rows: Any, columns: Any) -> Operand:
    if isinstance(table, Closures):
        return table.at(rows, columns)
    return element_of(frame, table.seen_from(frame) if isinstance(table, Area) else table, rows, columns)


@function("MAP")
def map_(frame: Frame, first: Source, *others: Source) -> Operand:
    def compute(closure: Closure) -> Operand:
        arrays = [_table(frame, given) for given in (first, *others[:-1])]
        shape = max(height for _, (height, _) in arrays), max(width for _, (_, width) in arrays)
        frame.afford(shape[0] * shape[1])
        tables = [
            table if own == shape else area_of(frame, padded(matrix_of(as_area(frame, table)), shape))
            for table, own in arrays
        ]

        def mapped(inner: Frame, rows: Any, columns: Any) -> Operand:
            return closure.call(inner, [_element(inner, table, rows, columns) for table in tables])

        return _tabulated(frame, shape, mapped)

    return _calling(frame, others[-1], len(others), compute)


@function("MAKEARRAY")
def make_array(frame: Frame, rows: Whole, columns: Whole, given: Source) -> Operand:
    def compute(closure: Closure) -> Operand:
        def made(inner: Frame, *places: Any) -> Operand:
            return closure.call(inner, [Value(op.real(place + 1)) for place in places])

        shape = int(op.uniform(rows)), int(op.uniform(columns))
        return _tabulated(frame, shape, made) if min(shape) > 0 else Value.of_error(VALUE)

    return _calling(frame, given, 2, compute)


def _by_lines(name: str, axis: int) -> None:
    @function(name)
    def by_lines(frame: Frame, array: Source, given: Source) -> Operand:
        def compute(closure: Closure) -> Operand:
            table, area = as_table(frame, array), as_area(frame, array)
            shape = (area.shape[0], 1) if axis else (1, area.shape[1])  # of a line

            def of_lines(inner: Frame, *places: Any) -> Operand:
                line: Operand
                if op.is_known(place := places[axis]):
                    line = line_of(inner, table, axis, int(place))
                else:
                    inner.afford(shape[0] * shape[1])
                    cells = matrix_of(area).take(place, axis)
                    block = np.ascontiguousarray(cells if axis else cells.T).reshape(*shape, -1)
                    line = Area(inner, shape, Value.of_cells(block, inner.kinds_in(block)))
                    line.is_picked = isinstance(table, Reference)
                return closure.call(inner, [line])

            return _tabulated(frame, (1, area.shape[1]) if axis else (area.shape[0], 1), of_lines)

        return _calling(frame, given, 1, compute)


_by_lines("BYROW", 0)
_by_lines("BYCOL", 1)


def _accumulating(name: str, keeps_steps: bool) -> None:
    @function(name, refers=True)
    def accumulate(frame: Frame, first: Source, second: Source, third: Source | None = None) -> Operand:
        """Without a first value, the array's first element is taken for one."""
        start, array, given = (OMITTED, first, second) if third is None else (first, second, third)

        def compute(closure: Closure) -> Operand:
            table, shape = _table(frame, array)
            frame.afford(shape[0] * shape[1])
            total: Operand = start
            steps = []
            for number, place in enumerate(np.ndindex(shape)):
                element = _element(frame, table, *place)
                total = element if number == 0 and start is OMITTED else closure.call(frame, [total, element])
                if keeps_steps:
                    steps.append(_as_element(frame, total))
            return _array(frame, shape, steps) if keeps_steps else total

        return _calling(frame, given, 2, compute)


_accumulating("REDUCE", False)
_accumulating("SCAN", True)
