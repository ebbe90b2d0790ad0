"""Numbers in other bases and in Roman numerals, bits, and steps."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

import numpy as np

from anycl.sheet.cells import BOOLEAN, CellError, Content
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Logical, Number, Text
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.registry import Whole, function, per_cell

_NUM, _INVALID = CellError("#NUM!"), CellError("#VALUE!")
_DIGITS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_BASES = {"BIN": 2, "OCT": 8, "HEX": 16}
_WIDTH = 10  # digits, of which the first has the sign in two's complement
_BITS = 48
_ROMAN = {"M": 1000, "D": 500, "C": 100, "L": 50, "X": 10, "V": 5, "I": 1}


def _read(text: str, base: int) -> int | None:
    return int(text or "0", base) if set(text.upper()) <= set(_DIGITS[:base]) else None


def _read_signed(text: str, base: int) -> int | None:
    number = _read(text, base) if len(text) <= _WIDTH else None
    return number and number - base**_WIDTH * (2 * number >= base**_WIDTH)


def _write_signed(number: int | None, base: int, places: float | None) -> Content:
    if number is None or not -(base**_WIDTH) <= 2 * number < base**_WIDTH:
        return _NUM
    text = np.base_repr(number % base**_WIDTH, base)
    if places is None:
        return text
    return text.zfill(int(places)) if number < 0 or len(text) <= places else _NUM


def _conversions(name: str, base: int) -> None:
    @per_cell(f"{name}2DEC", toolpak=True)
    def to_decimal(text: Text) -> Content:
        return _NUM if (number := _read_signed(text, base)) is None else number

    @per_cell(f"DEC2{name}", toolpak=True, last_within=(1, _WIDTH))
    def from_decimal(number: Number, places: Number | None = None) -> Content:
        return _write_signed(int(number), base, places)

    def to_other(other: str) -> None:
        @per_cell(f"{name}2{other}", toolpak=True, last_within=(1, _WIDTH))
        def convert(text: Text, places: Number | None = None) -> Content:
            return _write_signed(_read_signed(text, base), _BASES[other], places)

    for other in _BASES.keys() - {name}:
        to_other(other)


for _name, _base in _BASES.items():
    _conversions(_name, _base)


@per_cell("BASE")
def in_base(number: Number, base: Whole, length: Whole = 0) -> Content:
    allowed = 0 <= number <= 2**53 and 2 <= base <= len(_DIGITS) and 0 <= length <= 255
    return np.base_repr(int(number), base).zfill(length) if allowed else _NUM


@per_cell("DECIMAL")
def from_base(text: Text, base: Whole) -> Content:
    if len(text) > 255:
        return _INVALID
    number = _read(text.strip(), base) if 2 <= base <= len(_DIGITS) else None
    return _NUM if number is None or number.bit_length() > 1023 else float(number)


@function("ROMAN", optional=True)
def roman(frame: Frame, number: Whole, form: Value | None = None) -> Value:
    """TRUE is the classic form, and FALSE the briefest."""
    if form is None:
        return frame.each(_roman, number, 0)
    brevity, error = frame.whole(form)
    return frame.each(_roman, number, op.where(form.holds(BOOLEAN), 4 - 4 * brevity, brevity)).after(error)


def _roman(number: int, brevity: int) -> Content:
    """Each degree of brevity lets a letter be subtracted from one that is a step further above it."""
    if not (0 <= number < 4000 and 0 <= brevity <= 4):
        return _INVALID
    letters, groups = list(_ROMAN), {}
    for place, letter in enumerate(letters):
        classic = place + 2 - place % 2
        for before in letters[classic : classic + brevity + 1]:
            groups[_ROMAN[letter] - _ROMAN[before]] = before + letter
    text = ""
    for worth, group in sorted((groups | {worth: letter for letter, worth in _ROMAN.items()}).items())[::-1]:
        count, number = divmod(number, worth)
        text += group * count
    return text


@per_cell("ARABIC")
def arabic(text: Text) -> Content:
    match = re.fullmatch(r"(-?)([MDCLXVI]*)", text.strip().upper())
    if match is None or len(text) > 255:
        return _INVALID
    total = largest = 0
    for worth in map(_ROMAN.__getitem__, reversed(match[2])):
        total, largest = total + (worth if worth >= largest else -worth), max(worth, largest)
    return -total if match[1] else total


def _is_bits(x: Number) -> Logical:
    return (x >= 0) & (x < 2.0**_BITS) & (x == op.floor(x))


def _bitwise(name: str, combine: Callable[[Index, Index], Index]) -> None:
    @function(name)
    def bitwise(first: Number, second: Number) -> Number:
        bits = combine(*(op.integer(op.clip(x, 0.0, 2.0**_BITS)) for x in (first, second)))
        return op.require(_is_bits(first) & _is_bits(second), op.real(bits))


_bitwise("BITAND", operator.and_)
_bitwise("BITOR", operator.or_)
_bitwise("BITXOR", operator.xor)


@function("BITLSHIFT")
def shifted_left(x: Number, distance: Number) -> Number:
    scale = op.real(op.typed(1) << op.integer(op.clip(abs(distance), 0.0, 53.0)))
    result = op.where(distance < 0, op.floor(x / scale), x * scale)
    return op.require(_is_bits(x) & _is_bits(result) & (abs(distance) < 54), result)


@function("BITRSHIFT")
def shifted_right(x: Number, distance: Number) -> Number:
    return shifted_left(x, -distance)


@function("DELTA", toolpak=True)
def delta(first: Number, second: Number = 0.0) -> Number:
    return op.where(first == second, 1.0, 0.0)


@function("GESTEP", toolpak=True)
def step(x: Number, threshold: Number = 0.0) -> Number:
    return op.where(x >= threshold, 1.0, 0.0)
