"""Working days, counted without stepping through them."""

from __future__ import annotations

import re

import numpy as np

from anycl.sheet.cells import BOOLEAN, NUM, NUMBER, TEXT, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area
from anycl.sheet.compute.days import day_of, quotient, remainder, serial_of_day
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Number
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import NO_ERROR, Value
from anycl.sheet.functions.registry import Table, function

_MONDAY = 2  # the first one's day
_NEVER = 1 << 40
# Which days are free, from Monday on, by the numbers that stand for weekends.
_WEEKENDS = {code: ("0000011" * 2)[8 - code :][:7] for code in range(1, 8)} | {
    code: ("0000001" * 2)[18 - code :][:7] for code in range(11, 18)
}


class _Calendar:
    """Numbers the working days. Holidays are a sorted vector of how many weekdays come before each."""

    def __init__(self, frame: Frame, weekend: Value | None, holidays: Area | None) -> None:
        free, self.error = _free_days(frame, weekend)
        self._weekdays = np.flatnonzero(np.array(list(free)) == "0")
        self._before = np.searchsorted(self._weekdays, np.arange(7)).astype(np.float64)
        self.is_empty, self._places = not len(self._weekdays), None
        if holidays is None:
            return
        if not holidays.is_fixed:
            raise OneByOne
        cells = holidays.cells
        numbers, errors = frame.number(cells.failing(cells.holds(BOOLEAN), VALUE))
        day, given = day_of(frame, numbers), cells.holds(NUMBER | TEXT)
        errors = op.combine("first", errors, op.where(op.both(given, day != day), NUM, NO_ERROR))
        self.error = op.combine("first", self.error, holidays.reduce(errors, "first"))
        before = self._weekdays_before(day)
        counts = op.both(given, self._weekdays_before(day + 1) > before)
        rising = op.sort(holidays.flat(op.integer(op.where(counts, before, float(_NEVER)))))
        repeated = rising == op.concat([rising[:1] - 1, rising[:-1]])
        self._places = op.sort(op.where(repeated, _NEVER, rising))

    def _weekdays_before(self, day: Number) -> Number:
        place = op.integer(op.clip(remainder(day - _MONDAY, 7), 0.0, 6.0))
        return len(self._weekdays) * quotient(day - _MONDAY, 7) + op.take(self._before, place)

    def working_days_before(self, day: Number) -> Number:
        weekdays = self._weekdays_before(day)
        if self._places is None:
            return weekdays
        return weekdays - op.real(op.search(self._places, op.integer(op.clip(weekdays, -9.0, 2.0**30))))

    def working_day(self, number: Number) -> Number:
        """The one that has `number` before it."""
        if self._places is not None:
            before_each = self._places - op.count_up(self._places.shape[0], self._places)
            before_each = op.where(self._places == _NEVER, _NEVER, before_each)
            number = number + op.real(op.search(before_each, op.integer(op.clip(number, -9.0, 2.0**30)) + 1))
        week = len(self._weekdays)
        place = op.integer(op.clip(remainder(number, week), 0.0, week - 1.0))
        return _MONDAY + 7 * quotient(number, week) + op.real(op.take(self._weekdays, place))


def _free_days(frame: Frame, weekend: Value | None) -> tuple[str, Index]:
    """A weekend is a number, or seven digits with a 1 for each free day."""
    if weekend is None:
        return _WEEKENDS[1], NO_ERROR
    given = frame.texts.unbox(int(op.uniform(weekend.boxed())))
    if isinstance(given, float | bool) and int(given) in _WEEKENDS:
        return _WEEKENDS[int(given)], NO_ERROR
    if isinstance(given, str) and re.fullmatch("[01]{7}", given):
        return given, NO_ERROR
    return _WEEKENDS[1], op.combine(
        "first", weekend.error, op.typed(VALUE if isinstance(given, str) else NUM)
    )


@function("NETWORKDAYS.INTL", toolpak=True)
def working_days(
    frame: Frame, first: Number, last: Number, weekend: Value | None = None, holidays: Table | None = None
) -> Value:
    start, end, days = day_of(frame, first), day_of(frame, last), _Calendar(frame, weekend, holidays)
    count = days.working_days_before(op.maximum(start, end) + 1) - days.working_days_before(
        op.minimum(start, end)
    )
    return (
        Value(op.where(start <= end, count, -count))
        .failing(~op.is_finite(start + end), NUM)
        .after(days.error)
    )


@function("WORKDAY.INTL", toolpak=True)
def working_day(
    frame: Frame, serial: Number, count: Number, weekend: Value | None = None, holidays: Table | None = None
) -> Value:
    day, count, days = day_of(frame, serial), rounding.trunc(count), _Calendar(frame, weekend, holidays)
    if days.is_empty:
        return Value.of_error(VALUE)
    number = op.where(count > 0, days.working_days_before(day + 1) - 1, days.working_days_before(day)) + count
    result = serial_of_day(frame, op.where(count == 0, day, days.working_day(number)))
    return Value.of_number(result).after(days.error)


@function("NETWORKDAYS", toolpak=True)
def usual_working_days(frame: Frame, first: Number, last: Number, holidays: Table | None = None) -> Value:
    return working_days(frame, first, last, None, holidays)


@function("WORKDAY", toolpak=True)
def usual_working_day(frame: Frame, serial: Number, count: Number, holidays: Table | None = None) -> Value:
    return working_day(frame, serial, count, None, holidays)
