"""SUMIF, COUNTIF, AVERAGEIF and their kin.

A criterion that is the same for all cells is a mask. Those that vary are answered by sorting the range.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import BLANK, ERROR_NUMBERS, NUMBER, TEXT, VALUE, CellError, Content, Unsupported
from anycl.sheet.compute import keys
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Measure, Range, aligned, same_shape
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Logical
from anycl.sheet.compute.scalars import INTEGER, Scalar
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import Value, choose
from anycl.sheet.compute.windows import fold_between
from anycl.sheet.functions.aggregates import MEASURES, counted, extreme, mean
from anycl.sheet.functions.operators import join
from anycl.sheet.functions.registry import Condition, Table, function
from anycl.sheet.serials import BY_COUNTRY, by_country, read_number
from anycl.sheet.texts import truth_of, wildcard_pattern

COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
_SIGNS = (*COMPARISONS, "empty")  # the criterion "" meets blanks and the empty text
_SIGN = re.compile("<>|[<>]=?|=|")


class Compared(Value):
    """A criterion whose comparison is known apart from its operand."""

    __slots__ = ("sign",)
    sign: str


@function("compared")
def compared(frame: Frame, sign: Value, operand: Value) -> Value:
    name = frame.texts.strings[int(sign.number)]
    if operand.kinds & TEXT or any(getattr(part, "ndim", 0) > 1 for part in operand.parts):
        return join(frame, name, frame.text(operand)[0]).after(operand.error)
    result = Compared(operand.number, operand.kind, operand.error, operand.kinds)
    result.sign = name
    return result


def _parse(frame: Frame, tested: Area, criterion: Value) -> tuple[str, Value]:
    """The comparison, which is the same for all cells, and what to compare with."""
    if isinstance(criterion, Compared):
        return criterion.sign, criterion
    given = choose(criterion.holds(BLANK), Value(op.ZERO), criterion)
    if not given.kinds & TEXT:
        return "=", given
    strings, first_day = frame.texts.strings, frame.texts.first_day

    def sign_of(number: int) -> int:
        return _SIGNS.index(_SIGN.match(strings[number])[0] or "=") if number else len(COMPARISONS)  # type: ignore[index]

    def operand_of(number: int) -> Content:
        text = _SIGN.sub("", strings[number], count=1)
        if math.isfinite(spelled := read_number(text, first_day)):
            return spelled
        # Text that is the same is the same in any country, but a number would have to be guessed.
        if spelled == BY_COUNTRY and frame.book.outline.has_author and tested.cells.kinds & NUMBER:
            raise Unsupported(by_country(text))
        if text.upper() in ERROR_NUMBERS:
            return CellError(text.upper())
        return bool(truth_of(text)) if truth_of(text) >= 0 else text or None

    is_text, numbers = given.holds(TEXT), given.text_numbers()
    sign = _SIGNS[op.uniform(op.where(is_text, op.each(sign_of, numbers, dtype=INTEGER), 0))]
    return sign, choose(is_text, frame.each_distinct(operand_of, numbers), given)


@dataclass(frozen=True)
class _Test:
    span: keys.Span
    single_key: bool
    negated: bool

    @property
    def varies(self) -> bool:
        return op.varies(self.span.low) or op.varies(self.span.high)

    def passed(self) -> Logical:
        inside = (self.span.keys >= self.span.low) & (self.span.keys < self.span.high)
        return ~inside if self.negated else inside


def _test(area: Area, sign: str, operand: Value) -> _Test:
    def flags(passed: Logical) -> _Test:
        span = keys.Span(area.spread(op.where(passed, 1, 0)), 1, 2)
        return _Test(span, True, sign == "<>")

    if sign == "empty":
        return flags(op.both(area.cells.holds(BLANK | TEXT), area.cells.number == 0))
    equality = sign in ("=", "<>")
    if equality and area.cells.kinds & TEXT and (pattern := keys.pattern_in(area.frame, operand)):
        return flags(keys.matching(area, wildcard_pattern(pattern).match))
    cells, key = keys.paired_keys(area, operand, ordered=not equality, numerals=sign == "=")
    low, high = key, key + 1
    if not equality:
        least, beyond = keys.kind_bounds(operand)
        low, high = {"<": (least, low), "<=": (least, high), ">": (high, beyond), ">=": (low, beyond)}[sign]
        high = op.where(op.either(operand.failed, operand.is_kind(BLANK)), low, high)
        if isinstance(operand, Compared):
            # ">"&#N/A is #N/A, which as a criterion meets the cells that hold it.
            low, high = op.where(operand.failed, key, low), op.where(operand.failed, key + 1, high)
    return _Test(keys.Span(cells, low, high), equality, sign == "<>")


def meeting(area: Area, criterion: Value) -> Logical:
    """Which of the cells meet a criterion."""
    return _test(area, *_parse(area.frame, area, criterion)).passed()


class _Selection:
    """The cells of `values` that meet all the criteria."""

    def __init__(self, frame: Frame, values: Area, pairs: Sequence[Any]) -> None:
        criteria = [_parse(frame, *pair) for pair in zip(pairs[::2], pairs[1::2], strict=True)]
        self._values, *areas = aligned([values, *pairs[::2]])
        tests = [_test(area, *criterion) for area, criterion in zip(areas, criteria, strict=True)]
        varying = sorted(
            (test for test in tests if test.varies), key=lambda test: test.negated or not test.single_key
        )
        self._found: keys.Found | None = None
        self._negated = False
        if varying and self._sort_by(varying, areas):
            tests = [test for test in tests if not test.varies]
        elif varying:
            self._values, *areas = aligned([self._values, *areas], dense=True)
            tests = [_test(area, *criterion) for area, criterion in zip(areas, criteria, strict=True)]
        self.passed, self.stored = op.YES, self._values.stored
        for test in tests:
            self.passed = op.both(self.passed, test.passed())

    def _sort_by(self, tests: list[_Test], areas: list[Area]) -> bool:
        values = self._values
        if math.prod(values.stored) <= keys.FEW_CELLS or not all(x.is_blockwise for x in (values, *areas)):
            return False
        points = [test.span for test in tests if test.single_key and not test.negated]
        others = tests[len(points) :]
        spans = [test.span for test in others]
        if (
            len(others) == 2
            and spans[0].keys is spans[1].keys
            and not (others[0].negated or others[1].negated)
        ):
            low, high = op.maximum(spans[0].low, spans[1].low), op.minimum(spans[0].high, spans[1].high)
            spans = [replace(spans[0], low=low, high=high)]
        if len(spans) + (values.window is not None) > 1:
            return False
        spans = [replace(span, keys=values.flat(span.keys)) for span in (*points, *spans)]
        self._found = keys.locate(spans + keys.window_span(values, spans[0].keys))
        self._negated = any(test.negated for test in others)
        return True

    def fold(self, measure: Measure, reduction: str) -> Any:
        values, found = self._values, self._found
        terms = measure(values.cells)
        terms = op.where(self.passed, terms, op.neutral(reduction, terms.dtype))
        if found is None or (op.is_known(terms) and terms == op.neutral(reduction, terms.dtype)):
            return values.reduce(terms, reduction)
        if isinstance(terms, Scalar):
            if self._negated:
                raise OneByOne
            return values.reduce_in_cascade(terms, reduction, found.order, found.start, found.stop)
        terms = values.weighted(values.spread(terms), reduction)
        is_error = reduction == "first"
        terms, reduction = (values.ranked(terms), "min") if is_error else (terms, reduction)
        terms = op.take(values.flat(terms), found.order)
        if self._negated:
            before = fold_between(values.frame, terms, found.first, found.start, reduction)
            result = op.combine(
                reduction, before, fold_between(values.frame, terms, found.stop, found.last, reduction)
            )
        else:
            result = fold_between(values.frame, terms, found.start, found.stop, reduction)
        return result & 31 if is_error else result


def _only_selected(frame: Frame, values: Range, pairs: Sequence[Any]) -> Area:
    """Excel reads no other of the values, so those may depend on the formula without making a circle."""
    selection = _Selection(frame, values.like(Value(op.ZERO)), pairs)
    (sheet, top, left, _, _), (height, width) = values.hull, selection.stored
    cells = frame.block_where(
        Rectangle(sheet, top, left, top + height - 1, left + width - 1), selection.passed
    )
    return Area(frame, values.shape, Value.of_cells(cells, frame.kinds_in(cells)), stored=selection.stored)


def _sum(selection: _Selection) -> Value:
    return Value.of_number(selection.fold(MEASURES["sum"], "sum"))


def _average(selection: _Selection) -> Value:
    return mean(selection.fold(MEASURES["sum"], "sum"), selection.fold(counted, "sum"))


def _conditional(several: str, one: str | None, aggregate: Callable[[_Selection], Value]) -> None:
    @function(several, repeated=("Table", "Condition"))
    def with_criteria(frame: Frame, values: Table, *pairs: Any) -> Value:
        if not same_shape([values, *pairs[::2]]):
            return Value.of_error(VALUE)
        if frame.on_demand and isinstance(values, Range):
            values = _only_selected(frame, values, pairs)
        selection = _Selection(frame, values, pairs)
        return aggregate(selection).after(selection.fold(lambda cells: cells.error, "first"))

    def with_criterion(
        frame: Frame, tested: Table, criterion: Condition, values: Table | None = None
    ) -> Value:
        return with_criteria(frame, values or tested, tested, criterion)

    if one:
        function(one)(with_criterion)


_conditional("SUMIFS", "SUMIF", _sum)
_conditional("AVERAGEIFS", "AVERAGEIF", _average)
_conditional("MAXIFS", None, lambda selection: extreme(selection.fold(MEASURES["max"], "max")))
_conditional("MINIFS", None, lambda selection: extreme(selection.fold(MEASURES["min"], "min")))


@function("COUNTIFS", repeated=("Table", "Condition"))
def count_if_all(frame: Frame, *pairs: Any) -> Index | Value:
    if not same_shape(pairs[::2]):
        return Value.of_error(VALUE)
    return _Selection(frame, pairs[0], pairs).fold(lambda cells: op.typed(1), "sum")


@function("COUNTIF")
def count_if(frame: Frame, tested: Table, criterion: Condition) -> Index | Value:
    return count_if_all(frame, tested, criterion)
