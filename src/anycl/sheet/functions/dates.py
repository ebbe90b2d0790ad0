"""Dates and times. A `day` is a serial number of the 1900 system, whatever the workbook's own."""

from __future__ import annotations

import math

from anycl.sheet import serials
from anycl.sheet.cells import VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.days import (
    calendar,
    day_of,
    days_in_360,
    first_of_month,
    month_length,
    quotient,
    remainder,
    serial_of_day,
    years_between,
)
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number, Text
from anycl.sheet.compute.scalars import FLOAT, INTEGER
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.registry import function

_DATEDIF_UNITS = ("Y", "M", "D", "MD", "YM", "YD")


@function("DATE")
def date(frame: Frame, year: Number, month: Number, day: Number) -> Number:
    whole = rounding.trunc(year)
    first = first_of_month(op.where(whole < 1900, whole + 1900, whole), rounding.trunc(month))
    return op.require(
        (year >= 0) & (year < 10000) & (first <= serials.LAST_DAY),
        serial_of_day(frame, first + rounding.trunc(day) - 1),
    )


def _day_shown(frame: Frame, serial: Number) -> Number:
    """The last half second of a day is shown as midnight of the next."""
    return op.require(serial >= 0, day_of(frame, serial + 0.5 / 86400))


def _calendar_part(name: str, part: int) -> None:
    @function(name)
    def part_of(frame: Frame, serial: Number) -> Number:
        return calendar(_day_shown(frame, serial))[part]


def _time_part(name: str, seconds: int, count: int) -> None:
    @function(name)
    def part_of(frame: Frame, serial: Number) -> Number:
        total = op.floor((serial - op.floor(serial)) * 86400 + 0.5)
        return remainder(quotient(total, seconds), count) + 0 * day_of(frame, serial)


_calendar_part("YEAR", 0)
_calendar_part("MONTH", 1)
_calendar_part("DAY", 2)
_time_part("HOUR", 3600, 24)
_time_part("MINUTE", 60, 60)
_time_part("SECOND", 1, 60)


@function("TIME")
def time(hours: Number, minutes: Number, seconds: Number) -> Number:
    total = rounding.trunc(hours) * 3600 + rounding.trunc(minutes) * 60 + rounding.trunc(seconds)
    return op.require(total >= 0, remainder(total, 86400) / 86400)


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
    return op.require(known, remainder(day - start, 7))


@function("WEEKDAY")
def weekday(frame: Frame, serial: Number, system: Number = 1.0) -> Number:
    system = op.floor(system)
    return _since_week_start(_day_shown(frame, serial), op.where(system == 3, 2.0, system)) + op.where(
        system == 3, 0.0, 1.0
    )


@function("ISOWEEKNUM")
def iso_week(frame: Frame, serial: Number) -> Number:
    day = day_of(frame, serial)
    thursday = day - remainder(day - 2, 7) + 3
    year = op.where(thursday < 1, 1899.0, calendar(thursday)[0])
    return quotient(thursday - first_of_month(year, op.typed(1.0)), 7) + 1


@function("WEEKNUM", toolpak=True)
def week(frame: Frame, serial: Number, system: Number = 1.0) -> Number:
    day, system = day_of(frame, serial), op.floor(system)
    new_year = first_of_month(calendar(day)[0], op.typed(1.0))
    number = quotient(day - new_year + _since_week_start(new_year, system), 7) + 1
    return op.where(system == 21, iso_week(frame, serial), number)


@function("EDATE", toolpak=True)
def months_later(frame: Frame, serial: Number, months: Number) -> Number:
    year, month, day = calendar(day_of(frame, serial))
    month = month + rounding.trunc(months)
    return serial_of_day(frame, first_of_month(year, month) + op.minimum(day, month_length(year, month)) - 1)


@function("EOMONTH", toolpak=True)
def end_of_month(frame: Frame, serial: Number, months: Number) -> Number:
    year, month, _ = calendar(day_of(frame, serial))
    return serial_of_day(frame, first_of_month(year, month + rounding.trunc(months) + 1) - 1)


@function("DAYS")
def days(frame: Frame, end: Number, start: Number) -> Number:
    return day_of(frame, end) - day_of(frame, start)


@function("DAYS360")
def days_360(frame: Frame, start: Number, end: Number, european: Logical = False) -> Number:
    return days_in_360(_day_shown(frame, start), _day_shown(frame, end), european, february_to_february=False)


@function("YEARFRAC", toolpak=True, last_within=(0, 4))
def year_fraction(frame: Frame, first: Number, second: Number, basis: Number = 0.0) -> Number:
    first, second, basis = day_of(frame, first), day_of(frame, second), op.floor(basis)
    years = years_between(op.minimum(first, second), op.maximum(first, second), basis)
    return op.require(op.is_finite(first + second), years)


@function("DATEDIF")
def difference(frame: Frame, first: Number, last: Number, unit: Text) -> Number:
    start, end = day_of(frame, first), day_of(frame, last)
    (year, month, day), (end_year, end_month, end_day) = calendar(start), calendar(end)
    months = (end_year - year) * 12 + end_month - month - op.where(end_day < day, 1.0, 0.0)
    years = quotient(months, 12)
    past_months = end - (first_of_month(year, month + months) + day - 1)
    # Whole years are taken off the end, so that it is the start's year that may have a leap day.
    past_years = first_of_month(end_year - years, end_month) + end_day - 1 - start
    chosen = op.each(lambda name: (*_DATEDIF_UNITS, name.upper()).index(name.upper()), unit, dtype=INTEGER)
    result = op.NAN
    answers = years, months, end - start, past_months, months - 12 * years, past_years
    for number, answer in enumerate(answers):
        result = op.where(chosen == number, answer, result)
    return op.require(start <= end, result)


def _moment(frame: Frame, given: Value) -> Value:
    """Of text that spells a date or a time."""
    strings, numbers = frame.texts.strings, given.text_numbers()
    spelled = op.each(
        lambda text: serials.read_moment(strings[text], frame.texts.first_day), numbers, dtype=FLOAT
    )
    moment = frame.unambiguous(spelled, numbers)
    return Value(moment).failing(moment != moment, VALUE).after(given.error)


@function("DATEVALUE")
def date_value(frame: Frame, text: Value) -> Value:
    moment = _moment(frame, text)
    return Value(op.floor(moment.number), error=moment.error)


@function("TIMEVALUE")
def time_value(frame: Frame, text: Value) -> Value:
    moment = _moment(frame, text)
    return Value(moment.number - op.floor(moment.number), error=moment.error)
