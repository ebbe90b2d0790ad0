"""Tests of significance, frequencies, and other statistics of whole samples. They run on the host."""

from __future__ import annotations

import math

import numpy as np

from anycl.sheet.cells import BOX, DIVIDE, NOT_AVAILABLE, NUM
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area, area_of, first_error, matrix_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Number, from_scipy
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.aggregates import numbers_in
from anycl.sheet.functions.distributions import chi_squared_tail, fisher_tail
from anycl.sheet.functions.maths import to_digits
from anycl.sheet.functions.matrices import numbers_among, raise_first_error
from anycl.sheet.functions.normal import cumulative
from anycl.sheet.functions.registry import Cells, Failure, Sample, Whole, function, of_arrays


def _pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers at the places where both have one."""
    if first.size != second.size:
        raise Failure(NOT_AVAILABLE)
    raise_first_error(first, second)
    one, other = first.ravel(), second.ravel()
    both = (one < BOX) & (other < BOX)
    return one[both].view(np.float64), other[both].view(np.float64)


def _variance(numbers: np.ndarray) -> float:
    if len(numbers) < 2:
        raise Failure(DIVIDE)
    return float((numbers - numbers[0]).var(ddof=1))


def _quotient(dividend: float, divisor: float) -> float:
    if divisor == 0:
        raise Failure(DIVIDE)
    return dividend / divisor


@of_arrays("T.TEST", "TTEST")
def student_test(first: Cells, second: Cells, tails: Whole, kind: Whole) -> float:
    """Kind 1 is of pairs, 2 of samples with equal variances, and 3 of any samples (Welch's test)."""
    if tails not in (1, 2) or kind not in (1, 2, 3):
        raise Failure(NUM)
    x, y = _pairs(first, second) if kind == 1 else (numbers_among(first), numbers_among(second))
    if kind == 1:
        variance, freedom = _variance(x - y) / len(x), len(x) - 1.0
    elif kind == 2:
        freedom = len(x) + len(y) - 2.0
        squares = sum(_variance(z) * (len(z) - 1) for z in (x, y) if len(z) != 1)
        variance = _quotient(squares, freedom) * (1 / len(x) + 1 / len(y))
    else:
        one, other = _variance(x) / len(x), _variance(y) / len(y)
        variance = one + other
        freedom = _quotient(variance**2, one**2 / (len(x) - 1) + other**2 / (len(y) - 1))
    return tails * from_scipy("stats.t.sf")(_quotient(abs(x.mean() - y.mean()), math.sqrt(variance)), freedom)


@of_arrays("F.TEST", "FTEST")
def fisher_test(first: Cells, second: Cells) -> float:
    x, y = numbers_among(first), numbers_among(second)
    ratios = _quotient(_variance(x), _variance(y)), _quotient(_variance(y), _variance(x))
    freedoms = np.array([len(x), len(y)]) - 1.0
    return 2 * fisher_tail(np.array(ratios), freedoms, freedoms[::-1]).min()


@of_arrays("Z.TEST", "ZTEST")
def normal_test(sample: Cells, mean: Number, deviation: Number | None = None) -> float:
    x = numbers_among(sample)
    if not len(x) or (deviation is not None and deviation <= 0):
        raise Failure(NUM if len(x) else NOT_AVAILABLE)
    error = (deviation or math.sqrt(_variance(x))) / math.sqrt(len(x))
    return cumulative(op.typed(_quotient(mean - x.mean(), error)))


@of_arrays("CHISQ.TEST", "CHITEST")
def chi_squared_test(observed: Cells, expected: Cells) -> float:
    (height, width), (x, y) = observed.shape, _pairs(observed, expected)
    if observed.size == 1 or not y.size or not y.all():
        raise Failure(NOT_AVAILABLE if observed.size == 1 else DIVIDE)
    freedom = (height - 1) * (width - 1) or observed.size - 1
    return chi_squared_tail(((x - y) ** 2 / y).sum(), op.typed(float(freedom)))


@of_arrays("PROB")
def probability(values: Cells, probabilities: Cells, low: Number, high: Number | None = None) -> float:
    x, chances = _pairs(values, probabilities)
    if abs(chances.sum() - 1) > 1e-7:
        raise Failure(NUM if chances.size else DIVIDE)
    return chances[(x >= low) & (x <= (low if high is None else high))].sum()


@of_arrays("TRIMMEAN")
def trimmed_mean(sample: Sample, fraction: Number) -> float:
    x = np.sort(numbers_among(sample))  # type: ignore[arg-type]
    if not (len(x) and 0 <= fraction < 1):
        raise Failure(NUM)
    cut = int(rounding.floor(op.typed(len(x) * fraction / 2)))
    return x[cut : len(x) - cut].mean()


@of_arrays("FREQUENCY")
def frequency(sample: Sample, bounds: Sample) -> np.ndarray:
    """How many numbers are at most each bound and above the next lower one, and how many above all."""
    x, limits = numbers_among(sample), numbers_among(bounds)  # type: ignore[arg-type]
    limits = limits if limits.size else np.zeros(1)
    order = np.append(np.argsort(limits, stable=True), len(limits))
    return np.bincount(order[limits[order[:-1]].searchsorted(x)], minlength=len(order))[:, None] * 1.0


@function("MODE.MULT")
def modes(frame: Frame, *given: Area) -> Value | Area:
    cells = np.concatenate(
        [matrix_of(area.with_all_numbers(), whole=False).ravel() for area in numbers_in(given)]
    )
    numbers, firsts, counts = np.unique(cells[cells < BOX].view(np.float64), True, return_counts=True)
    if (error := op.uniform(first_error(given))) or counts.max(initial=0) < 2:
        return Value.of_error(error or NOT_AVAILABLE)
    most = np.flatnonzero(counts == counts.max())
    return area_of(frame, numbers[most[np.argsort(firsts[most])], None].view(np.int64))


def _percent_rank(*names: str, ends: int) -> None:
    @function(*names)
    def percent_rank(frame: Frame, sample: Sample, x: Number, digits: Number = 3.0) -> Value:
        cells = matrix_of(sample.with_all_numbers(), whole=False)
        rising = sample.remember("numbers", lambda: np.sort(cells[cells < BOX].view(np.float64)))
        if not (count := len(rising)):
            return Value.of_error(NOT_AVAILABLE).after(sample.first_error())
        below = op.clip(op.search(rising, x), 0, count - 1)
        low, high = op.take(rising, op.maximum(below - 1, 0)), op.take(rising, below)
        rank = op.real(below) - op.where(high == x, 0.0, (high - x) / (high - low))
        share = (rank + ends) / (count - 1 + 2 * ends) if count > 1 else op.typed(1.0)
        result = Value.of_number(op.require(digits >= 1, to_digits(share, digits, rounding.floor)))
        return result.failing((x < rising[0]) | (x > rising[-1]), NOT_AVAILABLE).after(sample.first_error())


_percent_rank("PERCENTRANK", "PERCENTRANK.INC", ends=0)
_percent_rank("PERCENTRANK.EXC", ends=1)
