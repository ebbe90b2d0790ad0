"""Rounding, logarithms, trigonometry and counting."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from anycl.sheet.cells import DIVIDE, NUM
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Number
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.matrices import spelled_numbers
from anycl.sheet.functions.operators import divide
from anycl.sheet.functions.registry import Cells, function, of_arrays, per_cell

_FACTORIALS = np.array([float(math.factorial(number)) for number in range(171)])


def _of_one_number(name: str, body: Callable[[Number], Number | Value]) -> None:
    @function(name)
    def apply(x: Number) -> Number | Value:
        return body(x)


def _away_to(x: Number, parity: int) -> Number:
    return op.where(x < 0, -1.0, 1.0) * (
        2 * rounding.ceiling((rounding.significant(abs(x)) - parity) / 2) + parity
    )


for _name, _body in {
    "ABS": abs,
    "SIGN": op.sign,
    "INT": rounding.as_shown(rounding.floor),
    "EVEN": lambda x: _away_to(x, 0),
    "ODD": lambda x: _away_to(x, 1),
    "SQRT": op.sqrt,
    "EXP": op.exp,
    "LN": op.log,
    "LOG10": op.log10,
    "SIN": op.sin,
    "COS": op.cos,
    "TAN": op.tan,
    "ASIN": op.asin,
    "ACOS": op.acos,
    "ATAN": op.atan,
    "SINH": op.sinh,
    "COSH": op.cosh,
    "TANH": op.tanh,
    "ASINH": op.asinh,
    "ACOSH": op.acosh,
    "ATANH": op.atanh,
    "COT": lambda x: divide(1.0, op.tan(x)),
    "CSC": lambda x: divide(1.0, op.sin(x)),
    "SEC": lambda x: 1 / op.cos(x),
    "COTH": lambda x: divide(1.0, op.tanh(x)),
    "CSCH": lambda x: divide(1.0, op.sinh(x)),
    "SECH": lambda x: 1 / op.cosh(x),
    "ACOTH": lambda x: op.atanh(1 / x),
    "ACOT": lambda x: op.atan2(1.0, x),
    "DEGREES": lambda x: x * (180 / math.pi),
    "RADIANS": lambda x: x * (math.pi / 180),
    "FISHER": op.atanh,
    "FISHERINV": op.tanh,
    "FACT": lambda x: op.require(
        (x >= 0) & (x < 171), op.take(_FACTORIALS, op.integer(op.clip(x, 0.0, 170.0)))
    ),
}.items():
    _of_one_number(_name, _body)

function("PI")(lambda: math.pi)


@function("SQRTPI", toolpak=True)
def root_of_multiple(x: Number) -> Number:
    return op.sqrt(x * math.pi)


@function("ATAN2")
def angle(x: Number, y: Number) -> Value:
    return Value(op.atan2(op.where(y == 0, 0.0, y), x)).failing((x == 0) & (y == 0), DIVIDE)


@function("LOG")
def logarithm(x: Number, base: Number = 10.0) -> Value:
    return divide(op.log10(x), op.log10(base)).failing((x <= 0) | (base <= 0), NUM)


@function("MOD")
def modulus(dividend: Number, divisor: Number) -> Value:
    """Exact in binary, as Excel's is: MOD(0.3, 0.1) is nearly 0.1."""
    return Value.of_number(op.remainder(dividend, divisor)).failing(divisor == 0, DIVIDE)


@function("QUOTIENT", toolpak=True)
def quotient(dividend: Number, divisor: Number) -> Value:
    return Value.of_number(rounding.trunc(dividend / divisor)).failing(divisor == 0, DIVIDE)


def to_digits(x: Number, digits: Number, whole: Callable[[Number], Number]) -> Number:
    """Round the magnitude by `whole`, at `digits` places after the point."""
    digits = op.trunc(digits)
    scale, magnitude = rounding.power_of_ten(abs(digits)), abs(x)
    scaled = op.where(digits < 0, magnitude / scale, magnitude * scale)
    count = rounding.as_shown(whole)(scaled)
    rounded = op.where(digits < 0, count * scale, count / scale)
    return op.where(scaled < 2.0**52, op.where(x < 0, -rounded, rounded), x)


def _rounder(*names: str, whole: Callable[[Number], Number]) -> None:
    @function(*names)
    def round_(x: Number, digits: Number = 0.0) -> Number:
        return to_digits(x, digits, whole)


_rounder("ROUND", whole=rounding.nearest)
_rounder("ROUNDUP", whole=rounding.ceiling)
_rounder("ROUNDDOWN", "TRUNC", whole=rounding.floor)


def _multiple(x: Number, step: Number, whole: Callable[[Number], Number]) -> Number:
    return op.where(step == 0, 0.0, rounding.as_shown(whole)(x / step) * step)


@function("MROUND", toolpak=True)
def nearest_multiple(x: Number, step: Number) -> Number:
    return op.require(op.sign(x) * op.sign(step) >= 0, _multiple(x, step, rounding.nearest))


@function("CEILING")
def ceiling(x: Number, step: Number) -> Number:
    return op.require((x <= 0) | (step >= 0), _multiple(x, step, rounding.ceiling))


@function("FLOOR")
def floor(x: Number, step: Number) -> Value:
    result = op.require((x <= 0) | (step >= 0), _multiple(x, step, rounding.floor))
    return Value.of_number(result).failing((step == 0) & (x != 0), DIVIDE)


@function("CEILING.MATH")
def ceiling_math(x: Number, step: Number = 1.0, away_from_zero: Number = 0.0) -> Number:
    return _multiple(x, op.where((x < 0) & (away_from_zero != 0), -abs(step), abs(step)), rounding.ceiling)


@function("FLOOR.MATH")
def floor_math(x: Number, step: Number = 1.0, toward_zero: Number = 0.0) -> Number:
    return _multiple(x, op.where((x < 0) & (toward_zero != 0), -abs(step), abs(step)), rounding.floor)


@function("CEILING.PRECISE", "ISO.CEILING")
def ceiling_precise(x: Number, step: Number = 1.0) -> Number:
    return _multiple(x, abs(step), rounding.ceiling)


@function("FLOOR.PRECISE")
def floor_precise(x: Number, step: Number = 1.0) -> Number:
    return _multiple(x, abs(step), rounding.floor)


def _choices(total: float, chosen: float, *, ordered: bool) -> float:
    if not 0 <= chosen <= total < math.inf:
        return math.nan
    factors = int(chosen if ordered else min(chosen, total - chosen))
    if factors > 1030:  # the result is at least 2 to that power
        return math.nan
    count = (math.perm if ordered else math.comb)(int(total), factors)
    return float(count) if count.bit_length() < 1024 else math.nan


@per_cell("COMBIN")
def combinations(total: Number, chosen: Number) -> float:
    return _choices(total // 1, chosen // 1, ordered=False)


@per_cell("COMBINA")
def combinations_with_repeats(total: Number, chosen: Number) -> float:
    return (
        _choices(max(total // 1 + chosen // 1 - 1, 0), chosen // 1, ordered=False) if total >= 0 else math.nan
    )


@per_cell("PERMUT")
def permutations(total: Number, chosen: Number) -> float:
    return _choices(total // 1, chosen // 1, ordered=True)


@function("PERMUTATIONA")
def permutations_with_repeats(total: Number, chosen: Number) -> Number:
    return op.require((total >= 0) & (chosen >= 0), op.pow(op.floor(total), op.floor(chosen)))


@per_cell("FACTDOUBLE", toolpak=True)
def double_factorial(x: Number) -> float:
    return float(math.prod(range(int(x), 0, -2))) if -1 <= x < 301 else math.nan


@of_arrays("MULTINOMIAL")
def multinomial(frame: Frame, *given: Cells) -> float:
    total, result = 0.0, 1.0
    for count in np.concatenate([spelled_numbers(frame, cells) for cells in given]).tolist():
        total += count // 1
        result *= _choices(total, count // 1, ordered=False)
    return result


@of_arrays("SERIESSUM", toolpak=True)
def power_series(frame: Frame, x: Number, first: Number, step: Number, coefficients: Cells) -> float:
    terms = spelled_numbers(frame, coefficients)
    exponents = first + step * np.arange(len(terms))
    return (terms * np.float64(x) ** exponents).sum() if x or exponents.all() else math.nan


@function("RAND", volatile=True)
def random(frame: Frame) -> Number:
    frame.require_host("random numbers")
    return op.settled(np.random.default_rng().random(frame.count))


@function("RANDBETWEEN", volatile=True, toolpak=True)
def random_between(frame: Frame, low: Number, high: Number) -> Number:
    least, most = rounding.ceiling(low), rounding.floor(high)
    return op.require(low <= high, least + op.floor(random(frame) * op.maximum(most - least + 1, 1.0)))
