"""Operators."""

from __future__ import annotations

from collections.abc import Callable

from anycl.sheet.cells import BLANK, DIVIDE, NUM, NUMBER, TEXT
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number, Text
from anycl.sheet.compute.scalars import BOOL
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.registry import function
from anycl.sheet.texts import collation_key


@function("+")
def add(first: Number, second: Number) -> Number:
    return rounding.add(first, second)


@function("-")
def subtract(first: Number, second: Number) -> Number:
    return rounding.add(first, -second)


@function("*")
def multiply(first: Number, second: Number) -> Number:
    return first * second


@function("/")
def divide(dividend: Number, divisor: Number) -> Value:
    return Value.of_number(dividend / divisor).failing(divisor == 0, DIVIDE)


@function("negate")
def negate(x: Number) -> Value:
    return Value(-x)


@function("^", "POWER")
def power(base: Number, exponent: Number) -> Value:
    if op.is_known(exponent) and exponent > 0:
        return Value.of_number(base * base if exponent == 2 else _real_power(base, exponent))
    result = Value.of_number(_real_power(base, exponent))
    return result.failing((base == 0) & (exponent < 0), DIVIDE).failing((base == 0) & (exponent == 0), NUM)


def _real_power(base: Number, exponent: Number) -> Number:
    """A negative number has odd roots: (-8)^(1/3) is -2."""
    degree = 1 / exponent
    odd = 2 * op.floor(degree / 2) + 1
    is_root = op.both(op.both(abs(exponent) < 0.5, rounding.nearly_equal(degree, odd)), base < 0)
    result = op.pow(op.where(is_root, -base, base), exponent)
    return op.where(is_root, -result, result)


@function("&")
def join(frame: Frame, first: Text, second: Text) -> Value:
    return frame.each(str.__add__, first, second)


def _kinds(first: Value, second: Value) -> tuple[Number, Number]:
    """A blank takes the kind of the other side: it is 0, the empty text, or FALSE."""
    return (
        op.where(first.is_kind(BLANK), second.kind, first.kind),
        op.where(second.is_kind(BLANK), first.kind, second.kind),
    )


def _has_words(value: Value) -> bool:
    return bool(value.kinds & TEXT) and not (op.is_known(value.number) and value.number == 0)


def equal(frame: Frame, first: Value, second: Value) -> Logical:
    first_kind, second_kind = _kinds(first, second)
    same = rounding.nearly_equal(first.number, second.number)
    if _has_words(first) and _has_words(second):
        texts = op.both(first.is_kind(TEXT), second.is_kind(TEXT))
        same = op.where(texts, frame.identities(first) == frame.identities(second), same)
    return op.both(first_kind == second_kind, same)


def less(frame: Frame, first: Value, second: Value) -> Logical:
    first_kind, second_kind = _kinds(first, second)
    before = (first.number < second.number) & ~rounding.nearly_equal(first.number, second.number)
    if _has_words(first) and _has_words(second):
        strings = frame.texts.strings

        def sorts_before(one: int, other: int) -> bool:
            return collation_key(strings[one]) < collation_key(strings[other])

        sorts = op.each(sorts_before, first.text_numbers(), second.text_numbers(), dtype=BOOL)
        before = op.where(op.both(first.is_kind(TEXT), second.is_kind(TEXT)), sorts, before)
    if not (first.kinds | second.kinds) & ~NUMBER:
        return before
    return op.where(first_kind == second_kind, before, first_kind < second_kind)


def _comparison(sign: str, holds: Callable[[Frame, Value, Value], Logical]) -> None:
    @function(sign)
    def compare(frame: Frame, first: Value, second: Value) -> Value:
        return Value.of_logical(holds(frame, first, second)).after(second.error).after(first.error)


_comparison("=", equal)
_comparison("<>", lambda frame, first, second: ~equal(frame, first, second))
_comparison("<", less)
_comparison(">", lambda frame, first, second: less(frame, second, first))
_comparison("<=", lambda frame, first, second: ~less(frame, second, first))
_comparison(">=", lambda frame, first, second: ~less(frame, first, second))
