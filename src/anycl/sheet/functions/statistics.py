"""Spread, correlation, regression, and statistics of rank."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

from anycl.sheet.cells import DIVIDE, NOT_AVAILABLE, NUM, NUMBER
from anycl.sheet.compute import keys, rounding
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, aligned, first_error
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.moments import Moments, merged, moments_of
from anycl.sheet.compute.operations import Index, Logical, Number
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.aggregates import counted, fold_all, listed, numbers_in, paired, with_all_values
from anycl.sheet.functions.registry import Sample, Table, function


def _ratio(dividend: Number, divisor: Number, finish: Callable[[Number], Number] = lambda x: x) -> Value:
    return Value.of_number(finish(dividend / divisor)).failing(divisor <= 0, DIVIDE)


def _of_spread(*names: str, result: Callable[[Moments], Value]) -> Callable[..., Value]:
    @function(*names)
    def spread(*given: Area) -> Value:
        areas = numbers_in(given)
        return result(reduce(merged, map(moments_of, areas))).after(first_error(areas))

    return spread


variance = _of_spread("VAR", "VAR.S", result=lambda m: _ratio(m.xx, m.total - 1))
population_variance = _of_spread("VARP", "VAR.P", result=lambda m: _ratio(m.xx, m.total))
deviation = _of_spread("STDEV", "STDEV.S", result=lambda m: _ratio(m.xx, m.total - 1, op.sqrt))
population_deviation = _of_spread("STDEVP", "STDEV.P", result=lambda m: _ratio(m.xx, m.total, op.sqrt))
_of_spread("DEVSQ", result=lambda m: Value.of_number(m.xx).failing(m.total == 0, NUM))
function("VARA")(with_all_values(variance))
function("VARPA")(with_all_values(population_variance))
function("STDEVA")(with_all_values(deviation))
function("STDEVPA")(with_all_values(population_deviation))


def _of_deviations(name: str, result: Callable[[Moments, Callable[[int], Number]], Value]) -> None:
    @function(name)
    def of_deviations(*given: Area) -> Value:
        areas = numbers_in(given)
        moments = reduce(merged, map(moments_of, areas))

        def sum_of_powers(power: int) -> Number:
            def term(cells: Value) -> Number:
                offset = cells.number - moments.mean_x
                product = abs(offset) if power == 1 else reduce(lambda x, y: x * y, [offset] * power)
                return op.where(cells.holds(NUMBER), product, 0.0)

            blocks = [aligned([area], dense=op.varies(moments.mean_x))[0] for area in areas]
            return sum(block.reduce(term(block.cells), "sum") for block in blocks)

        return result(moments, sum_of_powers).after(first_error(areas))


def _skewness(m: Moments, sum_of_powers: Callable[[int], Number]) -> Value:
    n, variance = m.total, m.xx / (m.total - 1)
    result = n / ((n - 1) * (n - 2)) * sum_of_powers(3) / (variance * op.sqrt(variance))
    return Value.of_number(result).failing((n < 3) | (m.xx == 0), DIVIDE)


def _kurtosis(m: Moments, sum_of_powers: Callable[[int], Number]) -> Value:
    n, variance = m.total, m.xx / (m.total - 1)
    result = (n * (n + 1) / (n - 1) * sum_of_powers(4) / (variance * variance) - 3 * (n - 1) * (n - 1)) / (
        (n - 2) * (n - 3)
    )
    return Value.of_number(result).failing((n < 4) | (m.xx == 0), DIVIDE)


_of_deviations("AVEDEV", lambda m, sum_of_powers: Value.of_number(sum_of_powers(1) / m.total))
_of_deviations("SKEW", _skewness)
_of_deviations(
    "SKEW.P",
    lambda m, sum_of_powers: _ratio(sum_of_powers(3) * op.sqrt(m.total), m.xx * op.sqrt(m.xx)).failing(
        m.total < 3, DIVIDE
    ),
)
_of_deviations("KURT", _kurtosis)


def _of_pairs(y: Area, x: Area, result: Callable[[Moments], Value]) -> Value:
    if (pair := paired(y, x)) is None:
        return Value.of_error(NOT_AVAILABLE)
    return result(moments_of(pair[1], pair[0])).after(first_error((y, x)))


def _paired(*names: str, result: Callable[[Moments], Value]) -> None:
    @function(*names)
    def of_pairs(y: Table, x: Table) -> Value:
        return _of_pairs(y, x, result)


def _line_at(m: Moments, x: Number) -> Value:
    return _ratio(m.xy, m.xx, lambda slope: m.mean_y + slope * (x - m.mean_x))


def _standard_error(m: Moments) -> Value:
    residual = op.maximum(rounding.add(m.yy, -(m.xy * m.xy / m.xx)), 0.0)
    return _ratio(residual, m.total - 2, op.sqrt).failing(m.xx <= 0, DIVIDE)


_paired("CORREL", "PEARSON", result=lambda m: _ratio(m.xy, op.sqrt(m.xx) * op.sqrt(m.yy)))
_paired("RSQ", result=lambda m: _ratio(m.xy, op.sqrt(m.xx) * op.sqrt(m.yy), lambda r: r * r))
_paired("COVAR", "COVARIANCE.P", result=lambda m: _ratio(m.xy, m.total))
_paired("COVARIANCE.S", result=lambda m: _ratio(m.xy, m.total - 1))
_paired("SLOPE", result=lambda m: _ratio(m.xy, m.xx))
_paired("INTERCEPT", result=lambda m: _line_at(m, 0.0))
_paired("STEYX", result=_standard_error)


@function("FORECAST", "FORECAST.LINEAR")
def forecast(at: Number, y: Table, x: Table) -> Value:
    return _of_pairs(y, x, lambda moments: _line_at(moments, at))


class _Ranked:
    """The numbers of some areas, in rising order."""

    def __init__(self, given: Sequence[Area]) -> None:
        areas = numbers_in(given)

        def sort() -> Number:
            cells = listed(areas)
            return op.sort(
                op.spread(op.where(cells.holds(NUMBER), cells.number, math.inf), cells.number.shape)
            )

        shared = len(areas) == 1 and areas[0].is_fixed
        self._rising = areas[0].remember("rising", sort) if shared else sort()
        self._frame = areas[0].frame
        self.count, self.error = op.real(fold_all(areas, counted, "sum")), first_error(areas)

    def at(self, rank: Number) -> Number:
        """From 0."""
        length, copies = self._rising.shape
        place = op.integer(op.clip(rank, 0.0, length - 1.0))
        if copies > 1:
            place = place * copies + self._frame.count_up(copies)
        return op.take(op.reshape(self._rising, (-1,)), place)

    def between(self, rank: Number, allowed: Logical = True) -> Value:
        below = rounding.floor(rank)
        low, high = self.at(below), self.at(op.minimum(below + 1, self.count - 1))
        inside = op.both(allowed, (below >= 0) & (rank <= (self.count - 1) * (1 + 2.0**-50)))
        return Value.of_number(op.require(inside, low + (rank - below) * (high - low))).after(self.error)


@function("MEDIAN")
def median(*given: Area) -> Value:
    ranked = _Ranked(given)
    return ranked.between((ranked.count - 1) / 2)


@function("SMALL")
def smallest(numbers: Sample, rank: Number) -> Value:
    return _Ranked([numbers]).between(rounding.floor(rank) - 1)


@function("LARGE")
def largest(numbers: Sample, rank: Number) -> Value:
    ranked = _Ranked([numbers])
    return ranked.between(ranked.count - rounding.ceiling(rank), rank >= 1)


@function("PERCENTILE", "PERCENTILE.INC")
def percentile(numbers: Sample, fraction: Number) -> Value:
    ranked = _Ranked([numbers])
    return ranked.between(fraction * (ranked.count - 1), (fraction >= 0) & (fraction <= 1))


@function("PERCENTILE.EXC")
def percentile_exclusive(numbers: Sample, fraction: Number) -> Value:
    ranked = _Ranked([numbers])
    return ranked.between(fraction * (ranked.count + 1) - 1)


@function("QUARTILE", "QUARTILE.INC")
def quartile(numbers: Sample, which: Number) -> Value:
    return percentile(numbers, rounding.floor(which) / 4)


@function("QUARTILE.EXC")
def quartile_exclusive(numbers: Sample, which: Number) -> Value:
    return percentile_exclusive(numbers, rounding.floor(which) / 4)


def _rank(x: Number, area: Area, rising: Logical, tie_share: float) -> Value:
    area = aligned([area], dense=area.window is not None)[0]
    cells, key = keys.paired_keys(area, Value(x), ordered=True)
    if area.is_fixed:
        ordered = area.remember("rising keys", lambda: op.sort(area.flat(cells)))
        below, through = op.search(ordered, key), op.search(ordered, key + 1)
    else:
        below, through = (area.reduce(op.where(cells < end, 1, 0), "sum") for end in (key, key + 1))
    before: Index = op.where(rising, below, area.fold(counted, "sum") - through)
    result = Value(op.real(before) + 1 + tie_share * op.real(through - below - 1))
    return result.failing(through == below, NOT_AVAILABLE)


@function("RANK", "RANK.EQ")
def rank(x: Number, numbers: Sample, rising: Logical = False) -> Value:
    return _rank(x, numbers, rising, 0.0)


@function("RANK.AVG")
def mean_rank(x: Number, numbers: Sample, rising: Logical = False) -> Value:
    return _rank(x, numbers, rising, 0.5)


@function("MODE", "MODE.SNGL")
def mode(frame: Frame, *given: Area) -> Value:
    """Of the most frequent numbers, the one that comes first."""
    areas = numbers_in(given)
    cells = listed(areas)
    numbers = op.swap_axes(
        op.spread(op.where(cells.holds(NUMBER), cells.number, math.inf), cells.number.shape)
    )
    length = numbers.shape[1]
    order = op.argsort(numbers, 1)
    rising, places = op.take_along(numbers, order, 1), frame.count_up(length)
    previous = op.concat([rising[:, :1], rising[:, :-1]], 1)
    starts = op.scan(op.where(rising != previous, places, 0), "max")
    repeats = op.where(op.is_finite(rising), places - starts, 0)
    score = repeats * length + (length - 1 - op.take_along(order, starts, 1))
    best = op.reduce(score, "max", 1)
    found = op.reduce(op.where(score == best[:, None], rising, -math.inf), "max", 1)
    return (
        Value(op.settled(found)).failing(op.settled(best) < length, NOT_AVAILABLE).after(first_error(areas))
    )
