"""Securities that pay coupons. Prices are for a face value of 100."""

from __future__ import annotations

from collections.abc import Callable

from anycl.sheet.compute import operations as op
from anycl.sheet.compute.days import (
    calendar,
    day_of,
    days_between,
    first_of_month,
    month_length,
    quotient,
    serial_of_day,
)
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number
from anycl.sheet.functions.finance import growth
from anycl.sheet.functions.registry import function

_SECANT_STEPS = 10


class Coupons:
    """The dates of a bond's coupons, counted from one of them."""

    def __init__(self, anchor: Number, frequency: Number, basis: Number) -> None:
        self.frequency, self.basis = op.floor(frequency), op.floor(basis)
        self._year, self._month, day = calendar(anchor)
        self._day = op.where(day == month_length(self._year, self._month), 31.0, day)
        known = (self.frequency == 1) | (self.frequency == 2) | (self.frequency == 4)
        self.allowed: Logical = known & (self.basis >= 0) & (self.basis <= 4)
        self._months = op.where(self.frequency == 1, 12.0, op.where(self.frequency == 2, 6.0, 3.0))

    def date(self, number: Number) -> Number:
        month = self._month + number * self._months
        return first_of_month(self._year, month) + op.minimum(self._day, month_length(self._year, month)) - 1

    def last_by(self, day: Number) -> Number:
        """The number of the last coupon on or before a day."""
        year, month, _ = calendar(day)
        number = quotient((year - self._year) * 12 + month - self._month, self._months)
        return op.where(self.date(number) > day, number - 1, number)

    def period_length(self, start: Number, end: Number) -> Number:
        return op.where(
            self.basis == 1, end - start, op.where(self.basis == 3, 365.0, 360.0) / self.frequency
        )


class _Position:
    """Where a bond's settlement lies between its coupons."""

    def __init__(
        self, frame: Frame, settlement: Number, maturity: Number, frequency: Number, basis: Number
    ) -> None:
        self.day, end = day_of(frame, settlement), day_of(frame, maturity)
        coupons = Coupons(end, frequency, basis)
        self.frequency, self.basis = coupons.frequency, coupons.basis
        self.allowed = coupons.allowed & (self.day < end)
        self.remaining = -coupons.last_by(self.day)
        self.previous, self.next = coupons.date(-self.remaining), coupons.date(1 - self.remaining)
        self.length = coupons.period_length(self.previous, self.next)
        self.elapsed = days_between(self.previous, self.day, self.basis)
        self.accrued = self.elapsed / self.length  # the share of a coupon

    def days_to_next(self) -> Number:
        # In US 30/360 it is what is left of the period.
        return op.where(
            self.basis == 0, self.length - self.elapsed, days_between(self.day, self.next, self.basis)
        )

    def worth(self, coupon: Number, rate: Number, redemption: Number) -> Number:
        """Of all that is still to be paid, at a rate for each period."""
        discount, annuity = growth(rate, -self.remaining)
        return (redemption * discount - coupon * annuity) * op.pow(1 + rate, self.accrued)


def _coupon_function(name: str, answer: Callable[[Frame, _Position], Number]) -> None:
    @function(name, toolpak=True)
    def about_coupons(
        frame: Frame, settlement: Number, maturity: Number, frequency: Number, basis: Number = 0.0
    ) -> Number:
        position = _Position(frame, settlement, maturity, frequency, basis)
        return op.require(position.allowed, answer(frame, position))


_coupon_function("COUPPCD", lambda frame, position: serial_of_day(frame, op.maximum(position.previous, 0.0)))
_coupon_function("COUPNCD", lambda frame, position: serial_of_day(frame, position.next))
_coupon_function("COUPNUM", lambda frame, position: position.remaining)
_coupon_function("COUPDAYS", lambda frame, position: position.length)
_coupon_function("COUPDAYBS", lambda frame, position: position.elapsed)
_coupon_function("COUPDAYSNC", lambda frame, position: position.days_to_next())


@function("PRICE", toolpak=True)
def price(
    frame: Frame,
    settlement: Number,
    maturity: Number,
    rate: Number,
    yield_: Number,
    redemption: Number,
    frequency: Number,
    basis: Number = 0.0,
) -> Number:
    position = _Position(frame, settlement, maturity, frequency, basis)
    coupon, each = 100 * rate / position.frequency, yield_ / position.frequency
    # The last period earns simple interest.
    last = (redemption + coupon) / (1 + each * (1 - position.accrued))
    worth = op.where(position.remaining == 1, last, position.worth(coupon, each, redemption))
    allowed = position.allowed & (rate >= 0) & (yield_ >= 0) & (redemption > 0)
    return op.require(allowed, worth - coupon * position.accrued)


def rate_for(worth: Callable[[Number], Number], wanted: Number, periods: Number) -> Number:
    """The rate at which payments over some periods have a wanted worth.

    The logarithm of the worth is nearly straight in that of 1 + rate, so the secant method needs few steps.
    """

    def miss(x: Number) -> Number:
        return op.log(worth(op.expm1(x)) / wanted)

    before, missed = op.ZERO, miss(op.ZERO)
    x = missed / periods
    for _ in range(_SECANT_STEPS):
        now = miss(x)
        before, missed, x = (
            x,
            now,
            op.where(abs(now - missed) < 1e-15, x, x - now * (x - before) / (now - missed)),
        )
    return op.require(abs(missed) < 1e-10, op.expm1(x))


@function("YIELD", toolpak=True)
def yield_to_maturity(
    frame: Frame,
    settlement: Number,
    maturity: Number,
    rate: Number,
    price: Number,
    redemption: Number,
    frequency: Number,
    basis: Number = 0.0,
) -> Number:
    position = _Position(frame, settlement, maturity, frequency, basis)
    coupon = 100 * rate / position.frequency
    paid = price + coupon * position.accrued
    is_actual = (position.basis == 2) | (position.basis == 3)
    length = op.where(is_actual, position.next - position.previous, position.length)
    left = days_between(position.day, position.next, position.basis) / length
    last = ((redemption + coupon) / (price + coupon * position.elapsed / length) - 1) / left
    each = rate_for(lambda each: position.worth(coupon, each, redemption), paid, position.remaining)
    allowed = position.allowed & (rate >= 0) & (price > 0) & (redemption > 0)
    return op.require(allowed, op.where(position.remaining == 1, last, each) * position.frequency)


@function("DURATION", toolpak=True)
def duration(
    frame: Frame,
    settlement: Number,
    maturity: Number,
    rate: Number,
    yield_: Number,
    frequency: Number,
    basis: Number = 0.0,
) -> Number:
    """Macaulay's: the mean time to the payments, each weighted by its worth."""
    position = _Position(frame, settlement, maturity, frequency, basis)
    coupon, each, count = rate / position.frequency, yield_ / position.frequency, position.remaining
    discount, annuity = growth(each, -count)
    # The worth of 1, 2, 3... paid in turn. The closed form cancels at small rates, where a series serves.
    series = count * (count + 1) * (0.5 - each * (2 * count + 1) / 6)
    rising = op.where(each * count < 1e-5, series, (-annuity * (1 + each) - count * discount) / each)
    periods = (coupon * rising + count * discount) / (discount - coupon * annuity) - position.accrued
    return op.require(position.allowed & (rate >= 0) & (yield_ >= 0), periods / position.frequency)


@function("MDURATION", toolpak=True)
def modified_duration(
    frame: Frame,
    settlement: Number,
    maturity: Number,
    rate: Number,
    yield_: Number,
    frequency: Number,
    basis: Number = 0.0,
) -> Number:
    return duration(frame, settlement, maturity, rate, yield_, frequency, basis) / (
        1 + yield_ / op.floor(frequency)
    )
