"""Interest over periods that are longer or shorter than a coupon's. Such a period is measured in the
*quasi-coupon* periods that the bond would have had. These run on the host, a cell at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anycl.sheet.compute import operations as op
from anycl.sheet.compute.days import day_of, days_between
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number
from anycl.sheet.compute.scalars import FLOAT
from anycl.sheet.functions.bonds import Coupons, rate_for
from anycl.sheet.functions.finance import growth
from anycl.sheet.functions.registry import function


def _for_each_cell(
    frame: Frame, compute: Callable[..., Any], dates: tuple[Number, ...], *others: Number
) -> Number:
    def of_one(*given: float) -> float:
        return float(compute(*map(op.typed, given))) if all(map(math.isfinite, given)) else math.nan

    return op.each(of_one, *(day_of(frame, date) for date in dates), *others, dtype=FLOAT)


def _periods(coupons: Coupons, start: float, end: float, *, nominal: bool = True) -> float:
    """The sum of the shares that a span has of each quasi-coupon period."""
    dates = coupons.date(np.arange(coupons.last_by(start), coupons.last_by(end) + 2))
    first, last = np.maximum(dates[:-1], start), np.minimum(dates[1:], end)
    lengths = (
        coupons.period_length(dates[:-1], dates[1:])
        if nominal
        else days_between(dates[:-1], dates[1:], coupons.basis)
    )
    shares = days_between(first, last, coupons.basis) / lengths
    return np.where((first == dates[:-1]) & (last == dates[1:]), 1.0, shares).sum()


@function("ACCRINT", toolpak=True)
def accrued_interest(
    frame: Frame,
    issue: Number,
    first_interest: Number,
    settlement: Number,
    rate: Number,
    par: Number = 1000.0,
    frequency: Number = math.nan,
    basis: Number = 0.0,
    from_issue: Logical = True,
) -> Number:
    def periods(
        issue: float, first: float, settlement: float, frequency: float, basis: float, from_issue: bool
    ) -> float:
        coupons = Coupons(first, frequency, basis)
        if not coupons.allowed or issue >= settlement:
            return math.nan
        # Days are counted from the coupon before the first, or from the last before the settlement.
        number = coupons.last_by(settlement - 1) if from_issue and settlement > first else op.typed(-1.0)
        start = coupons.date(number)
        length = coupons.period_length(coupons.date(op.typed(-1.0)), first)
        latest = days_between(max(issue, start), settlement, coupons.basis) / length
        if issue >= start:
            return latest
        after_issue = coupons.date(coupons.last_by(issue - 1) + 1)
        return (
            latest
            + _periods(coupons, issue, after_issue)
            + from_issue * (number - coupons.last_by(after_issue))
        )

    count = _for_each_cell(frame, periods, (issue, first_interest, settlement), frequency, basis, from_issue)
    return op.require((rate > 0) & (par > 0), par * rate / op.floor(frequency) * count)


def _odd_first(
    solves: bool, settlement: float, maturity: float, issue: float, first: float, *terms: float
) -> float:
    rate, given, redemption, frequency, basis = terms
    coupons = Coupons(first, frequency, basis)
    if not (coupons.allowed and issue < settlement < first < maturity and rate >= 0 and redemption > 0):
        return math.nan
    coupon, count = 100 * rate / coupons.frequency, -Coupons(maturity, frequency, basis).last_by(first)
    odd, accrued = _periods(coupons, issue, first), _periods(coupons, issue, settlement)
    number = coupons.last_by(settlement)
    before, after = coupons.date(number), coupons.date(number + 1)
    length = coupons.period_length(before, after)
    if odd > 1 and coupons.basis in (0, 4):
        wait = -number - days_between(before, settlement, coupons.basis) / length
    else:
        wait = -number - 1 + days_between(settlement, after, coupons.basis) / length

    def worth(each: Number) -> Number:
        discount, annuity = growth(each, -count)
        return (redemption * discount + coupon * (odd - annuity)) / op.pow(1 + each, wait)

    if solves:
        return (
            rate_for(worth, given + coupon * accrued, count + wait) * coupons.frequency
            if given > 0
            else math.nan
        )
    return worth(given / coupons.frequency) - coupon * accrued if given >= 0 else math.nan


def _odd_last(solves: bool, settlement: float, maturity: float, last: float, *terms: float) -> float:
    rate, given, redemption, frequency, basis = terms
    coupons = Coupons(last, frequency, basis)
    if not (coupons.allowed and last < settlement < maturity and rate >= 0 and redemption > 0):
        return math.nan
    coupon = 100 * rate / coupons.frequency
    odd, accrued, wait = (
        _periods(coupons, *span, nominal=False)
        for span in ((last, maturity), (last, settlement), (settlement, maturity))
    )
    final = redemption + coupon * odd
    if solves:
        return (final / (given + coupon * accrued) - 1) * coupons.frequency / wait if given > 0 else math.nan
    return final / (1 + wait * given / coupons.frequency) - coupon * accrued if given >= 0 else math.nan


def _odd_functions(result: str, solves: bool) -> None:
    """`given` is the yield for a price, and the price for a yield."""

    @function(f"ODDF{result}", toolpak=True)
    def with_odd_first(
        frame: Frame,
        settlement: Number,
        maturity: Number,
        issue: Number,
        first_coupon: Number,
        rate: Number,
        given: Number,
        redemption: Number,
        frequency: Number,
        basis: Number = 0.0,
    ) -> Number:
        dates = settlement, maturity, issue, first_coupon
        return _for_each_cell(
            frame, partial(_odd_first, solves), dates, rate, given, redemption, frequency, basis
        )

    @function(f"ODDL{result}", toolpak=True)
    def with_odd_last(
        frame: Frame,
        settlement: Number,
        maturity: Number,
        last_coupon: Number,
        rate: Number,
        given: Number,
        redemption: Number,
        frequency: Number,
        basis: Number = 0.0,
    ) -> Number:
        dates = settlement, maturity, last_coupon
        return _for_each_cell(
            frame, partial(_odd_last, solves), dates, rate, given, redemption, frequency, basis
        )


_odd_functions("PRICE", False)
_odd_functions("YIELD", True)
