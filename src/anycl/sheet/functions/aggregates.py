"""Sums, counts, extremes and products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from anycl.sheet.cells import BLANK, BOOLEAN, DIVIDE, NOT_AVAILABLE, NUMBER, TEXT, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area, Measure, Single, aligned, first_error, same_shape
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Number
from anycl.sheet.compute.scalars import FLOAT
from anycl.sheet.compute.values import NO_ERROR, Value, choose
from anycl.sheet.functions.operators import divide
from anycl.sheet.functions.registry import Table, function


def numbers_in(areas: Sequence[Area]) -> list[Area]:
    """Text and logical values count as numbers where they are given directly, and not in ranges."""
    converted = list(areas)
    for place, area in enumerate(areas):
        if isinstance(area, Single) and area.direct:
            number, error = area.frame.number(area.cells)
            converted[place] = Single(area.frame, Value(number, NUMBER, error))
    return converted


def fold_all(areas: Sequence[Area], measure: Measure, reduction: str) -> Any:
    parts = [area.fold(measure, reduction) for area in areas]
    return reduce(lambda first, second: op.combine(reduction, first, second), parts)


def _numbers_or(filler: float) -> Measure:
    return lambda cells: op.where(cells.holds(NUMBER), cells.number, filler)


def counted(cells: Value) -> Index:
    return op.where(cells.holds(NUMBER), 1, 0)


MEASURES = {reduction: _numbers_or(op.neutral(reduction)) for reduction in ("sum", "prod", "max", "min")}


def total(areas: Sequence[Area], reduction: str) -> Number:
    return fold_all(areas, MEASURES[reduction], reduction)


@function("SUM")
def sum_(*given: Area) -> Value:
    areas = numbers_in(given)
    result = reduce(rounding.add, [area.fold(MEASURES["sum"], "sum") for area in areas])
    return Value.of_number(result).after(first_error(areas))


@function("PERCENTOF")
def share_of_sum(part: Area, whole: Area) -> Value:
    dividend, divisor = sum_(part), sum_(whole)
    return divide(dividend.number, divisor.number).after(divisor.error).after(dividend.error)


@function("SUMSQ")
def sum_of_squares(*given: Area) -> Value:
    areas = numbers_in(given)
    return Value.of_number(fold_all(areas, _squares, "sum")).after(first_error(areas))


def _squares(cells: Value) -> Number:
    return op.where(cells.holds(NUMBER), cells.number * cells.number, 0.0)


@function("PRODUCT")
def product(*given: Area) -> Value:
    areas = numbers_in(given)
    result = op.where(fold_all(areas, counted, "sum") == 0, 0.0, total(areas, "prod"))
    return Value.of_number(result).after(first_error(areas))


def extreme(found: Number) -> Value:
    """The largest or smallest of no numbers is 0."""
    return Value(op.where(op.is_finite(found), found, 0.0))


@function("MAX")
def maximum(*given: Area) -> Value:
    areas = numbers_in(given)
    return extreme(total(areas, "max")).after(first_error(areas))


@function("MIN")
def minimum(*given: Area) -> Value:
    areas = numbers_in(given)
    return extreme(total(areas, "min")).after(first_error(areas))


def mean(sum_: Number, count: Index) -> Value:
    return Value.of_number(sum_ / op.real(count)).failing(count == 0, DIVIDE)


@function("AVERAGE")
def average(*given: Area) -> Value:
    areas = numbers_in(given)
    return mean(total(areas, "sum"), fold_all(areas, counted, "sum")).after(first_error(areas))


def with_all_values(body: Callable[..., Value]) -> Callable[..., Value]:
    """The form of a function that takes text in a range as 0, and logical values as 0 or 1."""

    def as_numbers(cells: Value) -> Value:
        number = Value(op.where(cells.is_kind(TEXT), 0.0, cells.number), NUMBER, cells.error)
        return choose(cells.holds(BLANK), Value(op.ZERO, BLANK), number)

    def variant(*given: Area) -> Value:
        return body(*[area.converted(as_numbers) for area in numbers_in(given)])

    return variant


function("AVERAGEA")(with_all_values(average))
function("MAXA")(with_all_values(maximum))
function("MINA")(with_all_values(minimum))


@function("COUNT")
def count(*given: Area) -> Index:
    return fold_all(numbers_in(given), counted, "sum")


def _filled(cells: Value) -> Index:
    return op.where(cells.holds(BLANK), 0, 1)


@function("COUNTA")
def count_filled(*given: Area) -> Index:
    return sum(1 if isinstance(area, Single) and area.direct else area.fold(_filled, "sum") for area in given)


def _empty(cells: Value) -> Index:
    return op.where(op.both(cells.holds(BLANK | TEXT), cells.number == 0), 1, 0)


@function("COUNTBLANK")
def count_blank(area: Table) -> Index:
    return area.fold(_empty, "sum")


def _positive_mean(given: Sequence[Area], term: Callable[[Number], Number]) -> tuple[Number, Index]:
    areas = numbers_in(given)
    terms = fold_all(areas, lambda cells: op.where(cells.holds(NUMBER), term(cells.number), 0.0), "sum")
    result = op.require(total(areas, "min") > 0, terms / op.real(fold_all(areas, counted, "sum")))
    return result, first_error(areas)


@function("GEOMEAN")
def geometric_mean(*given: Area) -> Value:
    logarithm, error = _positive_mean(given, op.log)
    return Value.of_number(op.exp(logarithm)).after(error)


@function("HARMEAN")
def harmonic_mean(*given: Area) -> Value:
    reciprocal, error = _positive_mean(given, lambda x: 1 / x)
    return Value.of_number(1 / reciprocal).after(error)


@function("SUMPRODUCT")
def sum_of_products(*given: Table) -> Value:
    if not same_shape(given):
        return Value.of_error(VALUE)
    if len(given) == 1:
        return Value.of_number(total(given, "sum")).after(given[0].first_error())
    areas = aligned(given)
    terms = reduce(lambda first, second: first * second, [MEASURES["sum"](area.cells) for area in areas])
    return Value.of_number(areas[0].reduce(terms, "sum")).after(first_error(areas))


def paired(first: Area, second: Area) -> tuple[Area, Area] | None:
    """Areas of one size pair up row by row, whatever their shapes."""
    if same_shape((first, second)):
        return first, second
    shape = first.fixed_shape
    if math.prod(shape) != math.prod(second.fixed_shape):
        return None
    cells, kinds = second.dense().full().boxed
    return first, Area(first.frame, shape, Value.of_cells(op.reshape(cells, (*shape, -1)), kinds))


def _sum_of_pairs(name: str, term: Callable[[Number, Number], Number]) -> None:
    @function(name)
    def sum_of_pairs(first: Table, second: Table) -> Value:
        if (pair := paired(first, second)) is None:
            return Value.of_error(NOT_AVAILABLE)
        areas = aligned(pair)
        x, y = (area.cells for area in areas)
        is_pair = op.both(x.holds(NUMBER), y.holds(NUMBER))
        result = Value.of_number(areas[0].reduce(op.where(is_pair, term(x.number, y.number), 0.0), "sum"))
        pairs = areas[0].reduce(op.where(is_pair, 1, 0), "sum")
        return result.failing(pairs == 0, DIVIDE).after(first_error(areas))


_sum_of_pairs("SUMXMY2", lambda x, y: (x - y) * (x - y))
_sum_of_pairs("SUMX2MY2", lambda x, y: x * x - y * y)
_sum_of_pairs("SUMX2PY2", lambda x, y: x * x + y * y)


def listed(areas: Sequence[Area]) -> Value:
    """The cells of areas, row by row, in arrays of [cells, 1 or the cells being computed]."""
    blocks = [area.dense().with_all_numbers().boxed for area in areas]
    width = max(cells.shape[2] for cells, _ in blocks)
    areas[0].frame.afford(sum(cells.shape[0] * cells.shape[1] for cells, _ in blocks), blockwise=width == 1)
    parts = [op.reshape(op.spread(cells, (*cells.shape[:2], width)), (-1, width)) for cells, _ in blocks]
    cells = op.concat(parts)
    value = Value.of_cells(cells, reduce(int.__or__, [kinds for _, kinds in blocks]))
    return Value(op.spread(value.number, cells.shape), value.kind, value.error, value.kinds)


def _whole_number_function(name: str, combine: Callable[..., int], neutral: float) -> None:
    def of_two(first: float, second: float) -> float:
        return (
            float(combine(int(first), int(second)))
            if 0 <= first < 2**53 and 0 <= second < 2**53
            else math.nan
        )

    @function(name, toolpak=True)
    def of_all(frame: Frame, *given: Area) -> Value:
        """Text is converted even in a range. A blank in a range is 0, and a single one is skipped."""
        result, error, count = op.typed(neutral), NO_ERROR, 0
        for area in given:
            cells = listed([area])
            numbers, errors = frame.number(cells.failing(cells.holds(BOOLEAN), VALUE))
            skipped = cells.holds(BLANK) if isinstance(area, Single) else op.NO
            numbers, errors = (
                op.spread(x, cells.number.shape) for x in (op.where(skipped, neutral, numbers), errors)
            )
            for place in range(numbers.shape[0]):
                result = op.each(of_two, result, numbers[place], dtype=FLOAT)
                error = op.combine("first", error, errors[place])
            count = count + op.settled(op.reshape(op.where(skipped, 0, 1), (-1,)))
        return (
            Value.of_number(op.settled(op.require(result < 2.0**53, result)))
            .failing(count == 0, VALUE)
            .after(op.settled(error))
        )


_whole_number_function("GCD", math.gcd, 0.0)
_whole_number_function("LCM", math.lcm, 1.0)
