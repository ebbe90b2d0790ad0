"""Computes a formula's tree for the cells of a frame."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np

from anycl.sheet.cells import BLANK, NUMBER, UNSUPPORTED, kinds_in
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, elementwise
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index
from anycl.sheet.compute.reading import read
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.signals import NeedsHost, OneByOne, Split
from anycl.sheet.compute.values import NO_ERROR, Value, choose
from anycl.sheet.formula.binding import Formula
from anycl.sheet.formula.tree import Call, Constant, Matrix, Node, Operations
from anycl.sheet.functions import AREA_ROLES, FUNCTIONS, Function

Argument = Value | Area
_FEW_ELEMENTS = 8


def cells_of(formula: Formula, frame: Frame, *, tainted: bool, shape: tuple[int, int] | None = None) -> Index:
    """The boxed results; of an array formula that fills `shape`, as a block.

    If the formula is `tainted`, some of what it reads may be marked as not computed. No function, not even
    IFERROR, hides such a mark.
    """
    result = _evaluate(formula.tree, frame)
    value = _corner(result) if shape is None or isinstance(result, Value) else result.stretched(shape).cells
    if value.kinds & BLANK:
        kind = op.where(value.is_kind(BLANK), NUMBER, value.kind)
        value = Value(value.number, kind, value.error, value.kinds & ~BLANK | NUMBER)
    if tainted:
        for reference in formula.reads:
            value = value.after(read(frame, reference).fold(_mark, "max"))
    return value.boxed()


def in_batches(count: int, compute: Callable[[np.ndarray], None]) -> None:
    """Call `compute` with the numbers below `count`: all at once, or in as many parts as it asks for."""
    pending = [np.arange(count)]
    while pending:
        batch = pending.pop()
        try:
            compute(batch)
        except Split as split:
            labels = np.broadcast_to(split.labels, (*split.labels.shape[:-1], len(batch))).reshape(
                -1, len(batch)
            )
            parts = np.unique(labels, axis=1, return_inverse=True)[1] if len(labels) > 1 else labels[0]
            order = np.argsort(parts, stable=True)
            cuts = np.flatnonzero(parts[order][1:] != parts[order][:-1]) + 1
            assert len(cuts), "a split must part some cells"
            pending += np.split(batch[order], cuts)
        except OneByOne:
            assert len(batch) > 1, "one cell must be computable by itself"
            pending += list(batch[:, None])


def _mark(cells: Value) -> Index:
    return op.where(cells.error >= UNSUPPORTED, cells.error, NO_ERROR)


def _corner(result: Argument) -> Value:
    return result if isinstance(result, Value) else result.at(0, 0)


def _evaluate(node: Node, frame: Frame) -> Argument:
    if isinstance(node, Reference):
        return read(frame, node)
    if isinstance(node, Constant):
        return frame.constant(node.cell)
    if isinstance(node, Operations):
        result = _evaluate(node.first, frame)
        for sign, operand in node.rest:
            result = _apply(FUNCTIONS[sign], frame, [result, _evaluate(operand, frame)])
        return result
    if isinstance(node, Matrix):
        cells = np.array(node.rows)[:, :, None]
        return Area(frame, cells.shape[:2], Value.of_cells(cells, frame.kinds_in(cells)))
    assert isinstance(node, Call)
    return _apply(FUNCTIONS[node.name], frame, [_evaluate(argument, frame) for argument in node.arguments])


def _apply(function: Function, frame: Frame, given: Sequence[Argument]) -> Argument:
    arguments: list[Argument] = []
    lifted = []
    for place, argument in enumerate(given):
        if function.role(place) in AREA_ROLES:
            argument = Single(frame, argument, direct=True) if isinstance(argument, Value) else argument
        elif isinstance(argument, Single):
            argument = argument.cells
        elif isinstance(argument, Area):
            lifted.append(place)
        arguments.append(argument)
    if not lifted:
        return function(frame, arguments)
    if function.selects and isinstance(arguments[0], Value):
        return function.selects(frame, arguments[0], given[1:])
    if not any(function.role(place) in AREA_ROLES for place in range(len(arguments))):
        return elementwise(frame, lambda *values: _corner(function(frame, values)), arguments)
    return _for_each_element(function, frame, arguments, lifted)


def _for_each_element(function: Function, frame: Frame, arguments: list[Argument], lifted: list[int]) -> Area:
    """A function of ranges with an array in the place of a value, as in SUMIF(A:A, {"x","y"}, B:B)."""
    arrays: dict[int, Area] = {place: arguments[place] for place in lifted}  # type: ignore[misc]
    height, width = (max(array.fixed_shape[axis] for array in arrays.values()) for axis in (0, 1))
    frame.afford(height * width, blockwise=True)
    arrays = {place: array.stretched((height, width)) for place, array in arrays.items()}
    if height * width <= _FEW_ELEMENTS:
        numbers = op.reshape(frame.count_up(height * width), (height, width, 1))
        result = Value(op.ZERO)
        for number in range(height * width):
            elements = {place: array.at(*divmod(number, width)) for place, array in arrays.items()}
            element = _corner(function(frame, [elements.get(place, x) for place, x in enumerate(arguments)]))
            result = choose(numbers == number, element, result)
        return Area(frame, (height, width), result)
    if not frame.on_host:
        raise NeedsHost("an array of look-ups or criteria")
    if not all(x.is_fixed if isinstance(x, Area) else not x.varies for x in arguments):
        raise OneByOne
    cells = np.empty(math.prod((height, width)), np.int64)

    def compute(batch: np.ndarray) -> None:
        # The elements take the place of the cells being computed.
        inner = Frame(frame.book, 0, 0, batch)
        given: list[Argument] = []
        for place, argument in enumerate(arguments):
            if place in arrays:
                argument = arrays[place].at(*map(op.settled, np.divmod(batch, width)))
            elif isinstance(argument, Area):
                argument = copy.copy(argument)
                argument.frame = inner
            given.append(argument)
        cells[batch] = _corner(function(inner, given)).boxed()

    in_batches(len(cells), compute)
    return Area(frame, (height, width), Value.of_cells(cells.reshape(height, width, 1), kinds_in(cells)))
