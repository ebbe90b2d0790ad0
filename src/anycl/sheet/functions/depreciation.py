"""How an asset loses its value."""

from __future__ import annotations

import math

from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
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
    loss = op.where(whole <= 1, first, op.where(period > life, later * (12 - months) / 12, later))
    allowed = (cost > 0) & (salvage >= 0) & (life > 0) & (period > 0) & (period <= life + 1)
    return op.require(allowed & (months >= 1) & (months <= 12), loss)


def _variable(
    cost: float, salvage: float, life: float, start: float, end: float, factor: float, stay: bool
) -> float:
    if not (0 <= start <= end <= life and end <= _LONGEST_LIFE and 0 <= salvage <= cost and factor > 0):
        return math.nan
    total, value = 0.0, cost
    for period in range(math.ceil(end)):
        loss = min(value * factor / life, value - salvage)
        if not stay:
            loss = max(loss, (value - salvage) / (life - period))
        total += loss * max(min(end, period + 1) - max(start, period), 0)
        value -= loss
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
