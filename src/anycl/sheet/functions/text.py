"""Functions of text. They run on the host, a cell at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from anycl.sheet import limits
from anycl.sheet.cells import BOOLEAN, VALUE, CellError, Content
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, first_error
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Number, Text
from anycl.sheet.compute.scalars import OBJECT
from anycl.sheet.compute.values import NO_ERROR, OMITTED, Value
from anycl.sheet.functions.formats import fixed_point, formatted
from anycl.sheet.functions.registry import Whole, function, per_cell
from anycl.sheet.serials import in_any_year
from anycl.sheet.texts import wildcard_pattern

_INVALID = CellError("#VALUE!")
_LONGEST = float(limits.TEXT_CHARACTERS + 1)


def _of_one_text(name: str, body: Callable[[str], Content | int]) -> None:
    @function(name)
    def apply(frame: Frame, text: Text) -> Value:
        return frame.each(body, text)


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
_of_one_text("in any year", in_any_year)
_of_one_text("UNICODE", lambda text: ord(text[0]) if text else _INVALID)


@function("CODE")
def code_of(frame: Frame, text: Text) -> Value:
    page = frame.book.outline.code_page
    return frame.each(lambda text: text[0].encode(page, "replace")[0] if text else _INVALID, text)


@function("CHAR")
def character(frame: Frame, code: Whole) -> Value:
    def decoded(code: int) -> Content:
        return bytes([code]).decode(page, "ignore") or chr(code) if 1 <= code <= 255 else _INVALID

    page = frame.book.outline.code_page
    return frame.each(decoded, code)


@per_cell("UNICHAR")
def unicode_character(code: Whole) -> Content:
    return chr(code) if 1 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else _INVALID


@per_cell("LEFT")
def left(text: Text, count: Whole = 1) -> Content:
    return text[:count] if count >= 0 else _INVALID


@per_cell("RIGHT")
def right(text: Text, count: Whole = 1) -> Content:
    return text[max(len(text) - count, 0) :] if count >= 0 else _INVALID


@per_cell("MID")
def middle(text: Text, start: Whole, count: Whole) -> Content:
    return text[start - 1 : start - 1 + count] if start >= 1 and count >= 0 else _INVALID


@per_cell("REPT")
def repeat(text: Text, count: Whole) -> Content:
    return text * count if count >= 0 and len(text) * count < _LONGEST else _INVALID


@per_cell("REPLACE")
def replace(text: Text, start: Whole, count: Whole, new: Text) -> Content:
    return text[: start - 1] + new + text[start - 1 + count :] if start >= 1 and count >= 0 else _INVALID


@per_cell("SUBSTITUTE")
def substitute(text: Text, old: Text, new: Text, which: Whole | None = None) -> Content:
    if which is not None and which < 1:
        return _INVALID
    if not old:
        return text
    if which is None:
        fits = len(text) + text.count(old) * (len(new) - len(old)) < _LONGEST
        return text.replace(old, new) if fits else _INVALID
    parts = text.split(old, which)
    return old.join(parts[:-1]) + new + parts[-1] if len(parts) > which else text


@per_cell("FIND")
def find(wanted: Text, text: Text, start: Whole = 1) -> Content | int:
    return (text.find(wanted, start - 1) + 1 if start >= 1 else 0) or _INVALID


@per_cell("SEARCH")
def search(wanted: Text, text: Text, start: Whole = 1) -> Content | int:
    match = (
        wildcard_pattern(wanted, whole=False).match(text, start - 1) if 1 <= start <= len(text) + 1 else None
    )
    return match.start(1) + 1 if match else _INVALID


@per_cell("EXACT")
def exact(first: Text, second: Text) -> Content:
    return first == second


@per_cell("CONCATENATE")
def concatenate(*texts: Text) -> Content:
    return "".join(texts)


@function("TEXTJOIN")
def join(frame: Frame, separators: Area, skip: Value, *given: Area) -> Value:
    """The separators take turns."""
    frame.require_host("text")
    skip_empty, error = (op.YES, NO_ERROR) if skip is OMITTED else frame.logical(skip)

    def listed(area: Area, whole: bool) -> Any:
        """A list of texts for each cell."""
        if isinstance(area, Single):
            texts = op.each(lambda text: [text], frame.text(area.cells)[0], dtype=OBJECT)
            return np.fromiter([texts], OBJECT) if isinstance(texts, list) else texts
        area = area.dense().full() if whole else area.dense().with_all_numbers()
        texts = op.each(frame.texts.spell, area.boxed[0], dtype=OBJECT)
        return np.fromiter(texts.reshape(-1, texts.shape[2]).T.tolist(), OBJECT)

    def joined(between: list[str], skip_empty: bool, *lists: list[str]) -> Content:
        texts = [text for texts in lists for text in texts if text or not skip_empty]
        pieces = [piece for pair in zip(texts, cycle(between)) for piece in pair][:-1]
        return _INVALID if sum(map(len, pieces)) >= _LONGEST else "".join(pieces)

    lists = [listed(area, not isinstance(area, Single) and not op.uniform(skip_empty)) for area in given]
    result = frame.each(joined, listed(separators, True), skip_empty, *lists).map(op.settled)
    return result.after(first_error(given)).after(error).after(separators.first_error())


@function("CONCAT")
def concatenate_areas(frame: Frame, *given: Area) -> Value:
    return join(frame, Single(frame, OMITTED), OMITTED, *given)


@function("VALUE")
def value(frame: Frame, given: Value) -> Value:
    number, error = frame.number(given)
    return Value(number, error=error).failing(given.holds(BOOLEAN), VALUE)


@per_cell("NUMBERVALUE")
def number_value(text: Text, point: Text = ".", grouping: Text | None = None) -> Content:
    grouping = ("," if point[:1] != "," else ".") if grouping is None else grouping[:1]
    signed = re.sub(r"^\((.+)\)(%*)$", r"-\1\2", "".join(text.split()))  # (5) is -5
    whole, found, fraction = signed.partition(point[:1] or ".")
    digits = whole.replace(grouping, "") + "." * bool(found) + fraction
    bare = digits.rstrip("%")
    if (
        not point
        or grouping == point[:1]
        or not re.fullmatch(r"([-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?", bare)
    ):
        return _INVALID
    return float(bare or 0) * math.pow(0.01, len(digits) - len(bare))


@per_cell("FIXED")
def fixed(x: Number, digits: Number = 2.0, no_commas: Logical = False) -> Content:
    return fixed_point(x, int(digits), not no_commas) if abs(digits) < 128 else _INVALID


@per_cell("DOLLAR")
def dollar(x: Number, digits: Number = 2.0) -> Content:
    if abs(digits) >= 128:
        return _INVALID
    text = fixed_point(x, int(digits), True)
    return f"(${text[1:]})" if text.startswith("-") else f"${text}"


@function("TEXT")
def text_in_format(frame: Frame, given: Value, pattern: Text) -> Value:
    texts = frame.texts

    def spell(cell: int, pattern: str) -> Content:
        content = texts.unbox(cell)
        if isinstance(content, str) and pattern != "@":
            frame.number(Value.of_cell(cell))  # refuses a date that depends on the country
        return content if isinstance(content, CellError) else formatted(content, pattern, texts.first_day)

    return frame.each(spell, given.boxed(), pattern)
