"""Choices, logic, and questions about values."""

from __future__ import annotations

from collections.abc import Callable

from anycl.sheet.cells import BLANK, BOOLEAN, NOT_AVAILABLE, NUMBER, TEXT, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area, Single, first_error
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Logical, Number
from anycl.sheet.compute.values import Value, choose
from anycl.sheet.functions.operators import equal
from anycl.sheet.functions.registry import Branch, function

FALSE = Value.of_logical(op.NO)


@function("IF", refers=True)
def if_(condition: Logical, then: Branch, otherwise: Branch = FALSE) -> Value:
    return choose(condition, then, otherwise)


@function("CHOOSE", refers=True)
def choose_(index: Number, *choices: Branch) -> Value:
    result, place = Value.of_error(VALUE), rounding.floor(index)
    for number, choice in enumerate(choices, 1):
        result = choose(place == number, choice, result)
    return result


@function("IFS", repeated=("Value", "Branch"), refers=True)
def ifs(frame: Frame, *pairs: Value) -> Value:
    result = Value.of_error(NOT_AVAILABLE)
    for condition, then in zip(pairs[-2::-2], pairs[::-2], strict=True):
        truth, error = frame.logical(condition)
        result = choose(truth, then, result).after(error)
    return result


def _filled(value: Value) -> Value:
    """To SWITCH a blank is 0, and neither the empty text nor FALSE."""
    return choose(value.holds(BLANK), Value(op.ZERO), value)


@function("SWITCH", repeated=("Value", "Branch"), ends_with="Branch", refers=True)
def switch(frame: Frame, subject: Value, *cases: Value) -> Value:
    result = cases[-1] if len(cases) % 2 else Value.of_error(NOT_AVAILABLE)
    for case, then in reversed(list(zip(cases[::2], cases[1::2], strict=False))):
        result = choose(equal(frame, _filled(subject), _filled(case)), then, result).after(case.error)
    return result.after(subject.error)


@function("IFERROR")
def if_error(value: Value, fallback: Branch) -> Value:
    return choose(value.failed, fallback, Value(value.number, value.kind, kinds=value.kinds))


@function("IFNA")
def if_not_available(value: Value, fallback: Branch) -> Value:
    return choose(value.error == NOT_AVAILABLE, fallback, value)


def _truths(cells: Value) -> Index:
    return op.where(op.both(cells.holds(NUMBER | BOOLEAN), cells.number != 0), 1, 0)


def _logicals(cells: Value) -> Index:
    return op.where(cells.holds(NUMBER | BOOLEAN), 1, 0)


def _connective(name: str, holds: Callable[[Index, Index], Logical]) -> None:
    @function(name)
    def connect(frame: Frame, *given: Area) -> Value:
        areas = list(given)
        for place, area in enumerate(given):
            if isinstance(area, Single) and area.direct:
                # Text is skipped, unless it spells a logical value.
                truth, error = frame.logical(area.cells)
                areas[place] = Single(frame, choose(error == 0, Value.of_logical(truth), area.cells))
        truths, count = (sum(area.fold(measure, "sum") for area in areas) for measure in (_truths, _logicals))
        return Value.of_logical(holds(truths, count)).failing(count == 0, VALUE).after(first_error(areas))


_connective("AND", lambda truths, count: truths == count)
_connective("OR", lambda truths, count: truths > 0)
_connective("XOR", lambda truths, count: (truths & 1) == 1)


@function("NOT")
def not_(truth: Logical) -> Logical:
    return ~truth


def _question(name: str, answer: Callable[[Value], Logical]) -> None:
    @function(name)
    def ask(value: Value) -> Logical:
        return answer(value)


function("TRUE")(lambda: True)
function("FALSE")(lambda: False)
function("NA")(lambda: Value.of_error(NOT_AVAILABLE))
_question("ISBLANK", lambda value: value.holds(BLANK))
_question("ISNUMBER", lambda value: value.holds(NUMBER))
_question("ISTEXT", lambda value: value.holds(TEXT))
_question("ISNONTEXT", lambda value: ~value.holds(TEXT))
_question("ISLOGICAL", lambda value: value.holds(BOOLEAN))
_question("ISERROR", lambda value: value.failed)
_question("ISERR", lambda value: value.failed & (value.error != NOT_AVAILABLE))
_question("ISNA", lambda value: value.error == NOT_AVAILABLE)


@function("ISODD", toolpak=True)
def is_odd(x: Number) -> Logical:
    whole = rounding.floor(abs(x))
    return whole != 2 * op.floor(whole / 2)


@function("ISEVEN", toolpak=True)
def is_even(x: Number) -> Logical:
    return ~is_odd(x)


@function("N")
def number_or_zero(value: Value) -> Value:
    return Value(op.where(value.is_kind(TEXT), 0.0, value.number), NUMBER, value.error)


@function("T")
def text_or_nothing(value: Value) -> Value:
    return choose(op.either(value.is_kind(TEXT), value.failed), value, Value(op.ZERO, TEXT))


@function("HYPERLINK")
def link_label(target: Value, label: Value | None = None) -> Value:
    return (label or target).after(target.error)


@function("ERROR.TYPE")
def error_type(value: Value) -> Value:
    return Value(op.real(value.error)).failing(~value.failed, NOT_AVAILABLE)
