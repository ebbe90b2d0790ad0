"""Dates and times, as arithmetic on serial numbers.

A `day` is a serial number of the 1900 system, which counts a 29 February 1900, whatever the workbook's own.
"""

from __future__ import annotations

import math

from anycl.sheet import serials
from anycl.sheet.cells import BOOLEAN, NUM, NUMBER, TEXT, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number, Text
from anycl.sheet.compute.scalars import FLOAT, INTEGER
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import NO_ERROR, Value
from anycl.sheet.functions.aggregates import fold_all, numbers_in
from anycl.sheet.functions.registry import Table, function

_DAYS_FROM_YEAR_0 = 693899  # from 1 March of the year 0 to day 0, as the days after February 1900 count it
_DATEDIF_UNITS = ("Y", "M", "D", "MD", "YM", "YD")


def _quotient(whole: Number, divisor: int) -> Number:
    # The half keeps the floor right on a device that multiplies by the reciprocal.
    return op.floor((whole + 0.5) / divisor)


def _remainder(whole: Number, divisor: int) -> Number:
    return whole - divisor * _quotient(whole, divisor)


def _day(frame: Frame, serial: Number) -> Number:
    """NaN for what is no date."""
    day = rounding.floor(serial) + frame.texts.first_day
    return op.require((serial >= 0) & (day <= serials.LAST_DAY), day)


def _serial(frame: Frame, day: Number) -> Number:
    return op.require((day >= frame.texts.first_day) & (day <= serials.LAST_DAY), day - frame.texts.first_day)


def _first_of_month(year: Number, month: Number) -> Number:
    """The month may lie outside the year. Years start in March here, so that the leap day comes last."""
    months = year * 12 + month - 3
    years = _quotient(months, 12)
    leap_days = _quotient(years, 4) - _quotient(years, 100) + _quotient(years, 400)
    day = years * 365 + leap_days + _quotient(153 * (months - 12 * years) + 2, 5) - _DAYS_FROM_YEAR_0
    return op.where(day < 61, day - 1, day)


def _calendar(day: Number) -> tuple[Number, Number, Number]:
    """The year, the month, and the day of the month."""
    count = op.where(day < 60, op.maximum(day, 1.0) + 1, day) + _DAYS_FROM_YEAR_0
    century = _quotient(4 * count + 3, 146097)
    count = count - _quotient(146097 * century, 4)
    years = _quotient(4 * count + 3, 1461)
    count = count - _quotient(1461 * years, 4)
    months = _quotient(5 * count + 2, 153)
    date = count - _quotient(153 * months + 2, 5) + 1
    year, month = (
        100 * century + years + op.where(months < 10, 0.0, 1.0),
        months + op.where(months < 10, 3.0, -9.0),
    )
    return year, month, op.where(day == 60, 29.0, op.where(day == 0, 0.0, date))


def _month_length(year: Number, month: Number) -> Number:
    return _first_of_month(year, month + 1) - _first_of_month(year, month)


@function("DATE")
def date(frame: Frame, year: Number, month: Number, day: Number) -> Number:
    whole = rounding.trunc(year)
    first = _first_of_month(op.where(whole < 1900, whole + 1900, whole), rounding.trunc(month))
    return op.require((year >= 0) & (year < 10000), _serial(frame, first + rounding.trunc(day) - 1))


def _calendar_part(name: str, part: int) -> None:
    @function(name)
    def part_of(frame: Frame, serial: Number) -> Number:
        return _calendar(_day(frame, serial))[part]


def _time_part(name: str, seconds: int, count: int) -> None:
    @function(name)
    def part_of(frame: Frame, serial: Number) -> Number:
        total = op.floor((serial - op.floor(serial)) * 86400 + 0.5)
        return _remainder(_quotient(total, seconds), count) + 0 * _day(frame, serial)


_calendar_part("YEAR", 0)
_calendar_part("MONTH", 1)
_calendar_part("DAY", 2)
_time_part("HOUR", 3600, 24)
_time_part("MINUTE", 60, 60)
_time_part("SECOND", 1, 60)


@function("TIME")
def time(hours: Number, minutes: Number, seconds: Number) -> Number:
    total = rounding.trunc(hours) * 3600 + rounding.trunc(minutes) * 60 + rounding.trunc(seconds)
    return op.require(total >= 0, _remainder(total, 86400) / 86400)


@function("NOW", volatile=True)
def now(frame: Frame) -> Number:
    return frame.book.now


@function("TODAY", volatile=True)
def today(frame: Frame) -> Number:
    return float(math.floor(frame.book.now))


def _since_week_start(day: Number, system: Number) -> Number:
    """Days since the week began: on Sunday in system 1, on Monday in 2, and from Monday on in 11 to 17."""
    start = op.where(system == 1, 1.0, op.where(system == 2, 2.0, system - 9))
    known = (system == 1) | (system == 2) | ((system >= 11) & (system <= 17))
    return op.require(known, _remainder(day - start, 7))


@function("WEEKDAY")
def weekday(frame: Frame, serial: Number, system: Number = 1.0) -> Number:
    system = op.floor(system)
    return _since_week_start(_day(frame, serial), op.where(system == 3, 2.0, system)) + op.where(
        system == 3, 0.0, 1.0
    )


@function("ISOWEEKNUM")
def iso_week(frame: Frame, serial: Number) -> Number:
    day = _day(frame, serial)
    thursday = day - _remainder(day - 2, 7) + 3
    year = op.where(thursday < 1, 1899.0, _calendar(thursday)[0])
    return _quotient(thursday - _first_of_month(year, op.typed(1.0)), 7) + 1


@function("WEEKNUM")
def week(frame: Frame, serial: Number, system: Number = 1.0) -> Number:
    day, system = _day(frame, serial), op.floor(system)
    new_year = _first_of_month(_calendar(day)[0], op.typed(1.0))
    number = _quotient(day - new_year + _since_week_start(new_year, system), 7) + 1
    return op.where(system == 21, iso_week(frame, serial), number)


@function("EDATE")
def months_later(frame: Frame, serial: Number, months: Number) -> Number:
    year, month, day = _calendar(_day(frame, serial))
    month = month + rounding.trunc(months)
    return _serial(frame, _first_of_month(year, month) + op.minimum(day, _month_length(year, month)) - 1)


@function("EOMONTH")
def end_of_month(frame: Frame, serial: Number, months: Number) -> Number:
    year, month, _ = _calendar(_day(frame, serial))
    return _serial(frame, _first_of_month(year, month + rounding.trunc(months) + 1) - 1)


@function("DAYS")
def days(frame: Frame, end: Number, start: Number) -> Number:
    return _day(frame, end) - _day(frame, start)


def _days_360(start: Number, end: Number, european: Logical, *, february_to_february: bool) -> Number:
    (year, month, day), (end_year, end_month, end_day) = _calendar(start), _calendar(end)
    ends_february = (month == 2) & (day == _month_length(year, month))
    first = op.where(op.both(~european, ends_february), 30.0, op.minimum(day, 30.0))
    # YEARFRAC looks at the day of the month as it was, and DAYS360 at the day as it has become.
    shortened = european | ((day if february_to_february else first) >= 30)
    last = op.where(shortened, op.minimum(end_day, 30.0), end_day)
    if february_to_february:
        both_do = ends_february & (end_month == 2) & (end_day == _month_length(end_year, end_month))
        last = op.where(op.both(~european, both_do), 30.0, last)
    return (end_year - year) * 360 + (end_month - month) * 30 + last - first


@function("DAYS360")
def days_360(frame: Frame, start: Number, end: Number, european: Logical = False) -> Number:
    return _days_360(_day(frame, start), _day(frame, end), european, february_to_february=False)


def _actual_year(start: Number, end: Number) -> Number:
    (year, month, day), (end_year, end_month, end_day) = _calendar(start), _calendar(end)
    january, march = op.typed(1.0), op.typed(3.0)
    average = (_first_of_month(end_year + 1, january) - _first_of_month(year, january)) / (
        end_year - year + 1
    )
    within_a_year = (end_year == year + 1) & (end_month * 32 + end_day <= month * 32 + day)
    leap = op.NO
    for candidate in (year, end_year):
        last_of_february = _first_of_month(candidate, march) - 1
        is_leap = _month_length(candidate, march - 1) == 29
        leap = leap | (is_leap & (start <= last_of_february) & (last_of_february <= end))
    return op.where(within_a_year, op.where(leap, 366.0, 365.0), average)


@function("YEARFRAC")
def year_fraction(frame: Frame, first: Number, second: Number, basis: Number = 0.0) -> Number:
    first, second, basis = _day(frame, first), _day(frame, second), op.floor(basis)
    start, end = op.minimum(first, second), op.maximum(first, second)
    year = op.where(basis == 1, _actual_year(start, end), op.where(basis == 3, 365.0, 360.0))
    count = op.where(
        (basis == 0) | (basis == 4), _days_360(start, end, basis == 4, february_to_february=True), end - start
    )
    return op.require((basis >= 0) & (basis <= 4) & op.is_finite(first + second), count / year)


@function("DATEDIF")
def difference(frame: Frame, first: Number, last: Number, unit: Text) -> Number:
    start, end = _day(frame, first), _day(frame, last)
    (year, month, day), (end_year, end_month, end_day) = _calendar(start), _calendar(end)
    months = (end_year - year) * 12 + end_month - month - op.where(end_day < day, 1.0, 0.0)
    years = _quotient(months, 12)
    since = [end - (_first_of_month(year, month + whole) + day - 1) for whole in (months, 12 * years)]
    chosen = op.each(lambda name: (*_DATEDIF_UNITS, name.upper()).index(name.upper()), unit, dtype=INTEGER)
    result = op.NAN
    for number, answer in enumerate((years, months, end - start, since[0], months - 12 * years, since[1])):
        result = op.where(chosen == number, answer, result)
    return op.require(start <= end, result)


def _weekdays_before(day: Number) -> Number:
    """Counted from day 2, which is a Monday."""
    return 5 * _quotient(day - 2, 7) + op.minimum(_remainder(day - 2, 7), 5.0)


class _Holidays:
    """The holidays that fall on weekdays, as a sorted vector of how many weekdays come before each."""

    def __init__(self, frame: Frame, given: Area | None) -> None:
        self.error, self._places = NO_ERROR, None
        if given is None:
            return
        (area,) = numbers_in([given])
        if not area.is_fixed:
            raise OneByOne
        words = fold_all([area], lambda cells: op.where(cells.holds(TEXT | BOOLEAN), 1, 0), "sum")
        self.error = op.combine("first", area.first_error(), op.where(words > 0, VALUE, NO_ERROR))
        day = _day(frame, area.cells.number)
        counts = op.both(area.cells.holds(NUMBER), _remainder(day - 2, 7) < 5)
        rising = op.sort(area.flat(op.integer(op.where(counts, _weekdays_before(day), 2.0**40))))
        repeated = rising == op.concat([rising[:1] - 1, rising[:-1]])
        self._places = op.sort(op.where(repeated, 1 << 40, rising))

    def working_days_before(self, day: Number) -> Number:
        weekdays = _weekdays_before(day)
        if self._places is None:
            return weekdays
        return weekdays - op.real(op.search(self._places, op.integer(op.clip(weekdays, -9.0, 2.0**30))))

    def working_day(self, number: Number) -> Number:
        """The one that has `number` before it."""
        if self._places is not None:
            before_each = self._places - op.count_up(self._places.shape[0], self._places)
            before_each = op.where(self._places == 1 << 40, 1 << 40, before_each)
            number = number + op.real(op.search(before_each, op.integer(op.clip(number, -9.0, 2.0**30)) + 1))
        return 2 + 7 * _quotient(number, 5) + _remainder(number, 5)


@function("NETWORKDAYS")
def working_days(frame: Frame, first: Number, last: Number, holidays: Table | None = None) -> Value:
    start, end, free = _day(frame, first), _day(frame, last), _Holidays(frame, holidays)
    count = free.working_days_before(op.maximum(start, end) + 1) - free.working_days_before(
        op.minimum(start, end)
    )
    return (
        Value(op.where(start <= end, count, -count))
        .failing(~op.is_finite(start + end), NUM)
        .after(free.error)
    )


@function("WORKDAY")
def working_day(frame: Frame, serial: Number, count: Number, holidays: Table | None = None) -> Value:
    day, count, free = _day(frame, serial), rounding.trunc(count), _Holidays(frame, holidays)
    number = op.where(count > 0, free.working_days_before(day + 1) - 1, free.working_days_before(day)) + count
    return Value.of_number(_serial(frame, op.where(count == 0, day, free.working_day(number)))).after(
        free.error
    )


def _moment(frame: Frame, text: Text) -> Number:
    return op.each(lambda given: serials.read_moment(given, frame.texts.first_day), text, dtype=FLOAT)


@function("DATEVALUE")
def date_value(frame: Frame, text: Text) -> Value:
    moment = _moment(frame, text)
    return Value(op.floor(moment)).failing(moment != moment, VALUE)


@function("TIMEVALUE")
def time_value(frame: Frame, text: Text) -> Value:
    moment = _moment(frame, text)
    return Value(moment - op.floor(moment)).failing(moment != moment, VALUE)
