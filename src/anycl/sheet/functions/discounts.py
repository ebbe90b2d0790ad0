"""Securities that pay once, at maturity, and prices in fractions. Prices are for a face value of 100."""

from __future__ import annotations

from collections.abc import Callable

from anycl.sheet.cells import DIVIDE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.days import (
    calendar,
    day_of,
    days_between,
    first_of_month,
    year_length,
    years_between,
)
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Number
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.registry import function


def _over_term(name: str, result: Callable[[Number, Number, Number], Number]) -> None:
    """A function of the years from a start to an end, and of two positive amounts."""

    @function(name, toolpak=True)
    def over_term(
        frame: Frame, start: Number, end: Number, first: Number, second: Number, basis: Number = 0.0
    ) -> Number:
        start, end = day_of(frame, start), day_of(frame, end)
        years = years_between(start, end, op.floor(basis))
        return op.require((start < end) & (first > 0) & (second > 0), result(years, first, second))


_over_term("ACCRINTM", lambda years, rate, par: par * rate * years)
_over_term("DISC", lambda years, price, redemption: (1 - price / redemption) / years)
_over_term("INTRATE", lambda years, invested, redemption: (redemption / invested - 1) / years)
_over_term("YIELDDISC", lambda years, price, redemption: (redemption / price - 1) / years)
_over_term("PRICEDISC", lambda years, discount, redemption: redemption * (1 - discount * years))
_over_term(
    "RECEIVED",
    lambda years, invested, discount: op.require(discount * years < 1, invested / (1 - discount * years)),
)


def _terms(
    frame: Frame, settlement: Number, maturity: Number, issue: Number, basis: Number
) -> tuple[Number, Number]:
    """The years from the issue to the settlement, and to the maturity."""
    settlement, maturity, issue = (day_of(frame, date) for date in (settlement, maturity, issue))
    basis = op.floor(basis)
    year = op.require((issue < settlement) & (settlement < maturity), year_length(issue, settlement, basis))
    return days_between(issue, settlement, basis) / year, days_between(issue, maturity, basis) / year


@function("PRICEMAT", toolpak=True)
def price_at_maturity(
    frame: Frame,
    settlement: Number,
    maturity: Number,
    issue: Number,
    rate: Number,
    yield_: Number,
    basis: Number = 0.0,
) -> Number:
    held, whole = _terms(frame, settlement, maturity, issue, basis)
    return op.require(
        (rate >= 0) & (yield_ >= 0), 100 * ((1 + whole * rate) / (1 + (whole - held) * yield_) - held * rate)
    )


@function("YIELDMAT", toolpak=True)
def yield_at_maturity(
    frame: Frame,
    settlement: Number,
    maturity: Number,
    issue: Number,
    rate: Number,
    price: Number,
    basis: Number = 0.0,
) -> Number:
    held, whole = _terms(frame, settlement, maturity, issue, basis)
    return op.require(
        (rate >= 0) & (price > 0), ((1 + whole * rate) / (price / 100 + held * rate) - 1) / (whole - held)
    )


def _treasury_bill(name: str, result: Callable[[Number, Number], Number]) -> None:
    @function(name, toolpak=True)
    def of_bill(frame: Frame, settlement: Number, maturity: Number, given: Number) -> Number:
        start, end = day_of(frame, settlement), day_of(frame, maturity)
        year, month, day = calendar(start)
        within_a_year = (start < end) & (end < first_of_month(year + 1, month) + day)
        return op.require(within_a_year & (given > 0), result(end - start, given))


def _bill_price(days: Number, discount: Number) -> Number:
    return op.require(discount * days < 360, 100 * (1 - discount * days / 360))


def _bond_equivalent(days: Number, discount: Number) -> Number:
    """Past half a year, the bond that it is compared with has paid a coupon."""
    gain, years = 100 / _bill_price(days, discount) - 1, days / op.where(days == 366, 366.0, 365.0)
    longer = (op.sqrt(years * years + (2 * years - 1) * gain) - years) / (years - 0.5)
    return op.where(days <= 182, gain / years, longer)


_treasury_bill("TBILLPRICE", _bill_price)
_treasury_bill("TBILLYIELD", lambda days, price: (100 - price) / price * 360 / days)
_treasury_bill("TBILLEQ", _bond_equivalent)


def _fractional_price(name: str, to_decimal: bool) -> None:
    @function(name, toolpak=True)
    def converted(price: Number, denominator: Number) -> Value:
        """1.02 in sixteenths is 1 and 2/16."""
        parts, whole = op.floor(denominator), op.trunc(price)
        scale = rounding.power_of_ten(rounding.ceiling(op.log10(op.maximum(parts, 1.0))))
        result = whole + (price - whole) * (scale / parts if to_decimal else parts / scale)
        return Value.of_number(op.require(parts > 0, result)).failing(parts == 0, DIVIDE)


_fractional_price("DOLLARDE", True)
_fractional_price("DOLLARFR", False)
