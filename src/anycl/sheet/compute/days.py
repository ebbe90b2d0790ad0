"""The calendar and the ways of counting days, as arithmetic on serial numbers.

A `day` is a serial number of the 1900 system, which counts a 29 February 1900, whatever the workbook's own.
"""

from __future__ import annotations

from anycl.sheet import serials
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number

_DAYS_FROM_YEAR_0 = 693899  # from 1 March of the year 0 to day 0, as the days after February 1900 count it


def quotient(whole: Number, divisor: int) -> Number:
    # The half keeps the floor right on a device that multiplies by the reciprocal.
    return op.floor((whole + 0.5) / divisor)


def remainder(whole: Number, divisor: int) -> Number:
    return whole - divisor * quotient(whole, divisor)


def day_of(frame: Frame, serial: Number) -> Number:
    """NaN for what is no date."""
    day = rounding.floor(serial) + frame.texts.first_day
    return op.require((serial >= 0) & (day <= serials.LAST_DAY), day)


def serial_of_day(frame: Frame, day: Number) -> Number:
    return op.require((day >= frame.texts.first_day) & (day <= serials.LAST_DAY), day - frame.texts.first_day)


def first_of_month(year: Number, month: Number) -> Number:
    """The month may lie outside the year. Years start in March here, so that the leap day comes last."""
    months = year * 12 + month - 3
    years = quotient(months, 12)
    leap_days = quotient(years, 4) - quotient(years, 100) + quotient(years, 400)
    day = years * 365 + leap_days + quotient(153 * (months - 12 * years) + 2, 5) - _DAYS_FROM_YEAR_0
    return op.where(day < 61, day - 1, day)


def calendar(day: Number) -> tuple[Number, Number, Number]:
    """The year, the month, and the day of the month."""
    count = op.where(day < 60, op.maximum(day, 1.0) + 1, day) + _DAYS_FROM_YEAR_0
    century = quotient(4 * count + 3, 146097)
    count = count - quotient(146097 * century, 4)
    years = quotient(4 * count + 3, 1461)
    count = count - quotient(1461 * years, 4)
    months = quotient(5 * count + 2, 153)
    date = count - quotient(153 * months + 2, 5) + 1
    year, month = (
        100 * century + years + op.where(months < 10, 0.0, 1.0),
        months + op.where(months < 10, 3.0, -9.0),
    )
    return year, month, op.where(day == 60, 29.0, op.where(day == 0, 0.0, date))


def month_length(year: Number, month: Number) -> Number:
    return first_of_month(year, month + 1) - first_of_month(year, month)


def days_in_360(start: Number, end: Number, european: Logical, *, february_to_february: bool) -> Number:
    (year, month, day), (end_year, end_month, end_day) = calendar(start), calendar(end)
    ends_february = (month == 2) & (day == month_length(year, month))
    first = op.where(op.both(~european, ends_february), 30.0, op.minimum(day, 30.0))
    # YEARFRAC looks at the day of the month as it was, and DAYS360 at the day as it has become.
    shortened = european | ((day if february_to_february else first) >= 30)
    last = op.where(shortened, op.minimum(end_day, 30.0), end_day)
    if february_to_february:
        both_do = ends_february & (end_month == 2) & (end_day == month_length(end_year, end_month))
        last = op.where(op.both(~european, both_do), 30.0, last)
    return (end_year - year) * 360 + (end_month - month) * 30 + last - first


def actual_year(start: Number, end: Number) -> Number:
    (year, month, day), (end_year, end_month, end_day) = calendar(start), calendar(end)
    january, march = op.typed(1.0), op.typed(3.0)
    average = (first_of_month(end_year + 1, january) - first_of_month(year, january)) / (end_year - year + 1)
    within_a_year = (end_year == year + 1) & (end_month * 32 + end_day <= month * 32 + day)
    leap = op.NO
    for candidate in (year, end_year):
        last_of_february = first_of_month(candidate, march) - 1
        is_leap = month_length(candidate, march - 1) == 29
        leap = leap | (is_leap & (start <= last_of_february) & (last_of_february <= end))
    return op.where(within_a_year, op.where(leap, 366.0, 365.0), average)


def days_between(start: Number, end: Number, basis: Number) -> Number:
    """Basis 0 is US 30/360, 1 actual/actual, 2 actual/360, 3 actual/365, and 4 European 30/360."""
    in_360 = days_in_360(start, end, basis == 4, february_to_february=True)
    return op.require((basis >= 0) & (basis <= 4), op.where((basis == 0) | (basis == 4), in_360, end - start))


def year_length(start: Number, end: Number, basis: Number) -> Number:
    if op.is_known(basis) and basis != 1:
        return op.typed(365.0 if basis == 3 else 360.0)
    return op.where(basis == 1, actual_year(start, end), op.where(basis == 3, 365.0, 360.0))


def years_between(start: Number, end: Number, basis: Number) -> Number:
    return days_between(start, end, basis) / year_length(start, end, basis)
