"""Functions of text. They run on the host, a cell at a time."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anycl.sheet import limits
from anycl.sheet.cells import BOOLEAN, VALUE, CellError, Content
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area, Single, first_error
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number, Text
from anycl.sheet.compute.scalars import OBJECT
from anycl.sheet.compute.signals import NeedsHost
from anycl.sheet.compute.values import Value
from anycl.sheet.functions.formats import fixed_point, formatted
from anycl.sheet.functions.registry import Body, function
from anycl.sheet.texts import wildcard_pattern

_INVALID = CellError("#VALUE!")
_LONGEST = float(limits.TEXT_CHARACTERS + 1)


def _per_cell(*names: str) -> Callable[[Body], Body]:
    """Register a function of Python's own values. Its numbers are counts, which it gets as ints."""

    def register(body: Body) -> Body:
        signature = inspect.signature(body)
        counts = [parameter.annotation.startswith("Number") for parameter in signature.parameters.values()]

        def apply(frame: Frame, *given: Any) -> Value:
            operands = [
                op.integer(op.clip(rounding.floor(operand), -1.0, 2.0**31)) if is_count else operand
                for operand, is_count in zip(given, counts + [False] * len(given), strict=False)
                if operand is not None
            ]
            return frame.each(body, *operands)

        frame = inspect.Parameter("frame", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        apply.__signature__ = signature.replace(parameters=[frame, *signature.parameters.values()])  # type: ignore[attr-defined]
        function(*names)(apply)
        return body

    return register


def _of_one_text(name: str, body: Callable[[str], Content | int]) -> None:
    @function(name)
    def apply(frame: Frame, text: Text) -> Value:
        return frame.each(body, text)


def _code(text: str) -> Content | int:
    return text[0].encode("cp1252", "replace")[0] if text else _INVALID


def _upper(text: str) -> str:
    """Letter for letter: ß stays as it is."""
    upper = text.upper()
    return (
        upper if len(upper) == len(text) else "".join(c.upper() if len(c.upper()) == 1 else c for c in text)
    )


_of_one_text("LEN", len)
_of_one_text("UPPER", _upper)
_of_one_text("LOWER", str.lower)
_of_one_text("PROPER", str.title)
_of_one_text("TRIM", lambda text: " ".join(filter(None, text.split(" "))))
_of_one_text("CLEAN", partial(re.compile("[\x00-\x1f]").sub, ""))
_of_one_text("CODE", _code)
_of_one_text("UNICODE", lambda text: ord(text[0]) if text else _INVALID)


@_per_cell("CHAR")
def character(code: Number) -> Content:
    return bytes([code]).decode("cp1252", "ignore") or chr(code) if 1 <= code <= 255 else _INVALID


@_per_cell("UNICHAR")
def unicode_character(code: Number) -> Content:
    return chr(code) if 1 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else _INVALID


@_per_cell("LEFT")
def left(text: Text, count: Number = 1.0) -> Content:
    return text[:count] if count >= 0 else _INVALID


@_per_cell("RIGHT")
def right(text: Text, count: Number = 1.0) -> Content:
    return text[max(len(text) - count, 0) :] if count >= 0 else _INVALID


@_per_cell("MID")
def middle(text: Text, start: Number, count: Number) -> Content:
    return text[start - 1 : start - 1 + count] if start >= 1 and count >= 0 else _INVALID


@_per_cell("REPT")
def repeat(text: Text, count: Number) -> Content:
    return text * count if count >= 0 and len(text) * count < _LONGEST else _INVALID


@_per_cell("REPLACE")
def replace(text: Text, start: Number, count: Number, new: Text) -> Content:
    return text[: start - 1] + new + text[start - 1 + count :] if start >= 1 and count >= 0 else _INVALID


@_per_cell("SUBSTITUTE")
def substitute(text: Text, old: Text, new: Text, which: Number | None = None) -> Content:
    if which is not None and which < 1:
        return _INVALID
    if not old:
        return text
    if which is None:
        fits = len(text) + text.count(old) * (len(new) - len(old)) < _LONGEST
        return text.replace(old, new) if fits else _INVALID
    parts = text.split(old, which)
    return old.join(parts[:-1]) + new + parts[-1] if len(parts) > which else text


@_per_cell("FIND")
def find(wanted: Text, text: Text, start: Number = 1.0) -> Content | int:
    return (text.find(wanted, start - 1) + 1 if start >= 1 else 0) or _INVALID


@_per_cell("SEARCH")
def search(wanted: Text, text: Text, start: Number = 1.0) -> Content | int:
    match = (
        wildcard_pattern(wanted, whole=False).match(text, start - 1) if 1 <= start <= len(text) + 1 else None
    )
    return match.start(1) + 1 if match else _INVALID


@_per_cell("EXACT")
def exact(first: Text, second: Text) -> Content:
    return first == second


@_per_cell("CONCATENATE")
def concatenate(*texts: Text) -> Content:
    return "".join(texts)


@function("TEXTJOIN")
def join(frame: Frame, separator: Text, skip_empty: Logical, *given: Area) -> Value:
    if not frame.on_host:
        raise NeedsHost("text")

    def listed(area: Area) -> Any:
        """A tuple of texts for each cell."""
        if isinstance(area, Single):
            return op.each(lambda text: [text], frame.text(area.cells)[0], dtype=OBJECT)
        area = area.dense()
        area = area.with_all_numbers() if op.uniform(op.either(skip_empty, separator == "")) else area.full()
        texts = op.each(frame.texts.spell, area.boxed[0], dtype=OBJECT)
        return np.fromiter(texts.reshape(-1, texts.shape[2]).T.tolist(), OBJECT)

    def joined(separator: str, skip_empty: bool, *lists: list[str]) -> Content:
        texts = [text for texts in lists for text in texts if text or not skip_empty]
        too_long = sum(map(len, texts)) + len(separator) * (len(texts) - 1) >= _LONGEST
        return _INVALID if too_long else separator.join(texts)

    lists = [
        texts if not isinstance(texts, list) else np.fromiter([texts], OBJECT) for texts in map(listed, given)
    ]
    return frame.each(joined, separator, skip_empty, *lists).map(op.settled).after(first_error(given))


@function("CONCAT")
def concatenate_areas(frame: Frame, *given: Area) -> Value:
    return join(frame, "", op.YES, *given)


@function("VALUE")
def value(frame: Frame, given: Value) -> Value:
    number, error = frame.number(given)
    return Value(number, error=error).failing(given.holds(BOOLEAN), VALUE)


@_per_cell("NUMBERVALUE")
def number_value(text: Text, point: Text = ".", grouping: Text | None = None) -> Content:
    grouping = ("," if point[:1] != "," else ".") if grouping is None else grouping[:1]
    whole, found, fraction = "".join(text.split()).partition(point[:1] or ".")
    digits = whole.replace(grouping, "") + "." * bool(found) + fraction
    bare = digits.rstrip("%")
    if (
        not point
        or grouping == point[:1]
        or not re.fullmatch(r"([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?", bare)
    ):
        return _INVALID
    return float(bare or 0) * math.pow(0.01, len(digits) - len(bare))


@function("FIXED")
def fixed(frame: Frame, x: Number, digits: Number = 2.0, no_commas: Logical = False) -> Value:
    def spell(x: float, digits: float, no_commas: bool) -> Content:
        return (
            fixed_point(x, int(digits), not no_commas) if math.isfinite(x) and abs(digits) < 128 else _INVALID
        )

    return frame.each(spell, x, digits, no_commas)


@function("TEXT")
def text_in_format(frame: Frame, given: Value, pattern: Text) -> Value:
    texts = frame.texts

    def spell(cell: int, pattern: str) -> Content:
        content = texts.unbox(cell)
        return content if isinstance(content, CellError) else formatted(content, pattern, texts.first_day)

    return frame.each(spell, given.boxed(), pattern)
