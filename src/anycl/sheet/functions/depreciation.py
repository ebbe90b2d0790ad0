"""How an asset loses its value."""

from __future__ import annotations

import math

from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.days import calendar, day_of, days_between, first_of_month
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number
from anycl.sheet.compute.scalars import FLOAT
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.operators import divide
from anycl.sheet.functions.registry import function

_LONGEST_LIFE = 100_000  # periods that VDB steps through


@function("SLN")
def straight_line(cost: Number, salvage: Number, life: Number) -> Value:
    return divide(cost - salvage, life)


@function("SYD")
def sum_of_years(cost: Number, salvage: Number, life: Number, period: Number) -> Number:
    share = (life - period + 1) * 2 / (life * (life + 1))
    return op.require((period > 0) & (period <= life), (cost - salvage) * share)


@function("DDB")
def declining(cost: Number, salvage: Number, life: Number, period: Number, factor: Number = 2.0) -> Number:
    kept = op.maximum(1 - factor / life, 0.0)
    before = cost * op.pow(kept, op.maximum(period - 1, 0.0))
    loss = op.maximum(before - op.maximum(before * kept, salvage), 0.0)
    return op.require((cost >= 0) & (salvage >= 0) & (factor > 0) & (period > 0) & (period <= life), loss)


@function("DB")
def fixed_declining(
    cost: Number, salvage: Number, life: Number, period: Number, months: Number = 12.0
) -> Number:
    months, whole = op.floor(months), op.floor(period)
    rate = rounding.floor((1 - op.pow(salvage / cost, 1 / life)) * 1000 + 0.5) / 1000
    first = cost * rate * months / 12
    later = (cost - first) * op.pow(1 - rate, op.maximum(whole - 2, 0.0)) * rate
    loss = op.where(whole <= 1, first, op.where(whole > life, later * (12 - months) / 12, later))
    allowed = (cost >= 0) & (salvage >= 0) & (life > 0) & (period > 0) & (period <= life + 1)
    return op.require(allowed & (months >= 1) & (months <= 12), op.where(cost == 0, 0.0, loss))


def _variable(
    cost: float, salvage: float, life: float, start: float, end: float, factor: float, stay: bool
) -> float:
    if not (0 <= start <= end <= life and end <= _LONGEST_LIFE and 0 <= salvage <= cost and factor > 0):
        return math.nan
    # Periods are counted so that one begins at `start`: its fraction comes first, as in the half-year rule.
    total, value, done, length = 0.0, cost, 0.0, start % 1 or 1.0
    while done < end:
        loss = value * factor / life
        if not stay:
            loss = max(loss, (value - salvage) / (life - done))
        loss = min(loss * min(length, end - done), value - salvage)
        total += loss * (done + length / 2 > start)
        value, done, length = value - loss, done + length, 1.0
    return total


@function("VDB")
def variable_declining(
    cost: Number,
    salvage: Number,
    life: Number,
    start: Number,
    end: Number,
    factor: Number = 2.0,
    never_straight: Logical = False,
) -> Number:
    return op.each(_variable, cost, salvage, life, start, end, factor, never_straight, dtype=FLOAT)


@function("AMORLINC", toolpak=True)
def french_linear(
    frame: Frame,
    cost: Number,
    purchase: Number,
    first_end: Number,
    salvage: Number,
    period: Number,
    rate: Number,
    basis: Number = 0.0,
) -> Number:
    """Period 0 runs from the purchase to the end of the first accounting year."""
    start, end, basis = day_of(frame, purchase), day_of(frame, first_end), op.floor(basis)
    year = calendar(start)[0]
    actual = first_of_month(year + 1, op.typed(1.0)) - first_of_month(year, op.typed(1.0))
    length = op.where(basis == 1, actual, op.where(basis == 3, 365.0, 360.0))
    first = op.where(start == end, 1.0, days_between(start, end, basis) / length)
    before = op.where(period < 1, 0.0, first + op.floor(period) - 1)
    loss = op.minimum(cost * rate * op.where(period < 1, first, 1.0), cost * (1 - rate * before) - salvage)
    allowed = (start <= end) & (salvage >= 0) & (salvage <= cost) & (period >= 0) & (rate > 0) & (basis != 2)
    return op.require(allowed & op.is_finite(first), op.maximum(loss, 0.0))
