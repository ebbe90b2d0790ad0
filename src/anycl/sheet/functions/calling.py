"""Calls a function with operands, and for each element where an array is in the place of a value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anycl.sheet.cells import BLANK, ERROR, NOT_AVAILABLE, NUMBER, VALUE, Unsupported
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, area_of, elementwise, matrix_of, picked
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import (
    CLOSURES_REFUSED,
    Closure,
    Nested,
    Operand,
    as_area,
    contents,
    corner,
    is_single,
)
from anycl.sheet.compute.reading import read
from anycl.sheet.compute.references import Reference, Union
from anycl.sheet.compute.signals import OneByOne, Split, in_batches
from anycl.sheet.compute.values import OMITTED, Value, choose
from anycl.sheet.functions.aggregates import listed
from anycl.sheet.functions.registry import AREA_ROLES, UNREAD_ROLES, Function

_FEW_ELEMENTS = 8
_FIRST_BRANCH = 32  # an error number that no cell has


def call(function: Function, frame: Frame, given: Sequence[Operand]) -> Operand:
    if function.repeated in (("Area",), ("Table",)) and any(isinstance(one, Union) for one in given):
        fixed = len(function.roles)
        given = [*given[:fixed], *(part for one in given[fixed:] for part in parts_of(one))]
    arguments: list[Any] = []
    lifted, takes_areas = [], function.by_element
    for place, argument in enumerate(given):
        role = function.role(place, len(given))
        if role in AREA_ROLES or role in UNREAD_ROLES:
            takes_areas = True
            if isinstance(argument, Nested):
                lifted.append(place)
            elif isinstance(argument, Closure) and function.keeps_errors:  # VSTACK and its kin
                raise Unsupported(CLOSURES_REFUSED)
            elif role in AREA_ROLES:
                argument = _area(frame, argument, role)
            elif role == "Location" and isinstance(argument, Area) and argument.is_picked:
                raise OneByOne
        elif not isinstance(argument, Value):
            argument = contents(frame, argument)
            if isinstance(argument, Single):
                argument = argument.cells
            elif isinstance(argument, Area):
                lifted.append(place)
        arguments.append(argument)
    if not lifted:
        return function(frame, arguments)
    if function.toolpak and any(isinstance(given[place], Reference) for place in lifted):
        return Value.of_error(VALUE)
    if not takes_areas:
        try:
            return elementwise(frame, lambda *values: corner(frame, function(frame, values)), arguments)
        except Split as split:
            if split.labels.ndim == 1:  # otherwise it is the array's elements that differ in an option
                raise
    return _for_each_element(function, frame, arguments, lifted)


def parts_of(operand: Operand) -> Sequence[Operand]:
    return operand.references if isinstance(operand, Union) else (operand,)


def _area(frame: Frame, operand: Operand, role: str) -> Area:
    if isinstance(operand, Union) and role == "Sample":
        cells = listed([read(frame, part) for part in operand.references])
        return Area(frame, (cells.number.shape[0], 1), cells.map(lambda part: part[:, None]))
    area = as_area(frame, operand)
    if area.is_picked and area.cells.kinds & ~(NUMBER | ERROR) and not op.uniform(area.is_reference_in):
        # SUM and its like skip text in a cell, and do not skip text that is given directly.
        return Single(frame, area.cells, direct=True)
    return area


def call_with_branches(
    function: Function, frame: Frame, arguments: Sequence[Callable[[], Operand]]
) -> Operand:
    """IF and its like. Where all cells take one branch, the others are not computed."""
    count = len(arguments)
    branches = [place for place in range(count) if function.role(place, count) == "Branch"]
    tests = {place: contents(frame, arguments[place]()) for place in range(count) if place not in branches}
    given: dict[int, Operand] = dict(tests)

    def complete() -> list[Operand]:
        given.update({place: arguments[place]() for place in branches if place not in given})
        return [given[place] for place in range(count)]

    def decision() -> Value:
        """Each branch is given as an error of its own, which tells who took it."""
        stand_ins = [tests.get(place) or Value.of_error(_FIRST_BRANCH + place) for place in range(count)]
        return corner(frame, call(function, frame, stand_ins))

    if not all(map(is_single, tests.values())):
        return call(function, frame, complete())
    known = all(op.is_known(part) for test in tests.values() for part in corner(frame, test).parts)
    if known or frame.branches_apart or not all(map(is_single, complete())):
        decided = decision()
        place = int(op.uniform(op.maximum(decided.error - _FIRST_BRANCH, -1)))
        if place < 0:
            return decided
        chosen = given[place] if place in given else arguments[place]()
        return Value(op.ZERO, BLANK) if chosen is OMITTED else chosen
    result = corner(frame, call(function, frame, complete()))
    references = [place for place in branches if not isinstance(given[place], Value)]
    if not (function.refers and references):
        return result
    single, taken = picked(frame, result), decision().error
    if len(references) < len(branches):
        single.is_reference_in = op.NO
        for place in references:
            single.is_reference_in = op.either(single.is_reference_in, taken == _FIRST_BRANCH + place)
    return single


def _for_each_element(function: Function, frame: Frame, arguments: list[Any], lifted: list[int]) -> Operand:
    """A function of ranges with an array in the place of a value, as in SUMIF(A:A, {"x","y"}, B:B)."""
    shapes = [x.shape if isinstance(x, Nested) else x.fixed_shape for x in map(arguments.__getitem__, lifted)]
    shape = height, width = max(rows for rows, _ in shapes), max(columns for _, columns in shapes)
    frame.afford(height * width, blockwise=True)
    arrays = {
        place: arguments[place].stretched(shape) for place in lifted if isinstance(arguments[place], Area)
    }

    def at(number: int) -> Operand:
        row, column = divmod(number, width)
        given = list(arguments)
        for place in lifted:
            given[place] = (
                arrays[place].at(row, column).map(op.settled)
                if place in arrays
                else _nested_element(arguments[place], row, column)
            )
        return call(function, frame, given)

    if function.indirect:
        return at(0) if shape == (1, 1) else Nested(shape, list(map(at, range(height * width))))
    if len(arrays) < len(lifted):
        frame.require_host("an array of references")
        return contents(frame, Nested(shape, list(map(at, range(height * width)))))
    if shape == (1, 1):
        return at(0)
    if height * width <= _FEW_ELEMENTS:
        numbers = op.reshape(frame.count_up(height * width), (height, width, 1))
        result = Value(op.ZERO)
        for number in range(height * width):
            result = choose(numbers == number, corner(frame, at(number)), result)
        return Area(frame, shape, result)
    frame.require_host("an array of look-ups or criteria")
    for argument in arguments:
        if isinstance(argument, Area):
            matrix_of(argument, whole=False)  # raises unless it is the same for all the cells
        elif argument.varies if isinstance(argument, Value) else frame.count > 1:
            raise OneByOne

    def compute(inner: Frame, rows: Any, columns: Any) -> Value:
        given = [x.seen_from(inner) if isinstance(x, Area) else x for x in arguments]
        for place, array in arrays.items():
            given[place] = array.at(rows, columns)
        return corner(inner, function(inner, given))

    return tabulate(frame, shape, compute)


def _nested_element(nested: Nested, row: int, column: int) -> Operand:
    height, width = nested.shape
    row, column = row * (height > 1), column * (width > 1)
    inside = row < height and column < width
    return nested.elements[row * width + column] if inside else Value.of_error(NOT_AVAILABLE)


def tabulate(frame: Frame, shape: tuple[int, int], compute: Callable[[Frame, Any, Any], Value]) -> Area:
    """An array from `compute(frame, rows, columns)`, in which its elements take the place of cells."""
    frame.afford(shape[0] * shape[1], blockwise=True)
    cells = np.empty(shape[0] * shape[1], np.int64)

    def fill(batch: np.ndarray) -> None:
        rows, columns = map(op.settled, np.divmod(batch, shape[1]))
        cells[batch] = np.ravel(compute(frame.repeated(len(batch)), rows, columns).boxed())

    in_batches(len(cells), fill)
    return area_of(frame, cells.reshape(shape))
