"""Cells as int64 keys that sort as a sheet does, and searches among them.

Numbers come first, then text, then FALSE and TRUE, then blanks and errors.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from anycl.sheet.cells import BOX, ERROR_CELL, NUMBER, NUMERAL, TEXT
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import rounding
from anycl.sheet.compute.areas import Area
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Logical
from anycl.sheet.compute.scalars import BOOL, INTEGER
from anycl.sheet.compute.values import Value, choose
from anycl.sheet.texts import collation_key, has_wildcards

LOWEST = -BOX
FEW_CELLS = 16  # up to here it is quicker to compare with each cell than to sort them


def key_of(value: Value, text_payloads: Index | None = None) -> Index:
    """Numbers that agree to 15 digits have one key. `text_payloads` tell texts apart, and order them."""
    is_number = value.is_kind(NUMBER)
    key: Index = op.typed(0)
    if value.kinds & NUMBER:
        bits = op.bits_of(abs(rounding.significant(value.number)))
        key = op.where(value.number < 0, -bits, bits)
    if not (op.is_known(is_number) and is_number):
        payload = op.integer(op.where(is_number, 0.0, value.number))
        if text_payloads is not None:
            payload = op.where(value.is_kind(TEXT), text_payloads, payload)
        key = op.where(is_number, key, value.kind << 32 | payload | BOX)
    return op.where(value.failed, value.error | ERROR_CELL, key)


def kind_bounds(value: Value) -> tuple[Index, Index]:
    """The keys of the value's kind: from the first, and below the second."""
    is_number = value.is_kind(NUMBER)
    start = value.kind << 32 | BOX
    return op.where(is_number, LOWEST, start), op.where(is_number, BOX, start + (1 << 32))


def paired_keys(
    area: Area, wanted: Value, *, ordered: bool, numerals: bool = False, across_kinds: bool = False
) -> tuple[Index, Index]:
    """Keys for an area's cells and for values to compare with them.

    With `numerals`, text in the area that spells a number has that number's key. With `across_kinds`,
    the area's texts are ordered even if no text is looked for.
    """
    frame, cells = area.frame, area.cells
    words = bool(cells.kinds & (wanted.kinds | TEXT * across_kinds) & TEXT)
    numerals = numerals and bool(cells.kinds & NUMERAL and wanted.kinds & NUMBER)
    name = ("keys", words, words and ordered, numerals)

    def payloads(value: Value) -> Index | None:
        if not words:
            return None
        return _ranks(area, value) if ordered else frame.identities(value)

    def area_keys() -> Index:
        value = cells
        if numerals:
            numbers = frame.spelled_numbers(cells)
            value = choose(op.both(cells.holds(TEXT), op.is_finite(numbers)), Value(numbers), cells)
        return area.spread(key_of(value, payloads(cells)))

    return area.remember(name, area_keys), key_of(wanted, payloads(wanted))


def _ranks(area: Area, value: Value) -> Index:
    """Where texts sort among those of the area: odd for one of them, and even for one between them."""
    area.frame.require_host("text")
    strings = area.frame.texts.strings

    def sorted_texts() -> list[str]:
        return sorted({collation_key(strings[number]) for number in np.unique(area.cells.text_numbers())})

    known = area.remember("sorted texts", sorted_texts)

    def rank(number: int) -> int:
        place = bisect_left(known, key := collation_key(strings[number]))
        return 2 * place + (known[place : place + 1] == [key])

    return op.each(rank, value.text_numbers(), dtype=INTEGER)


def pattern_in(frame: Frame, wanted: Value) -> str | None:
    """The text with wildcards that all cells look for, if they do. Each pattern is computed by itself."""
    if not wanted.kinds & TEXT:
        return None
    strings = frame.texts.strings
    patterns = op.each(
        lambda number: number if has_wildcards(strings[number]) else 0, wanted.text_numbers(), dtype=INTEGER
    )
    return strings[op.uniform(patterns)] or None


def matching(area: Area, fits: Callable[[str], object]) -> Logical:
    """Which of the area's cells are text for which a pattern's `match` or `search` finds something."""
    area.frame.require_host("text")
    strings = area.frame.texts.strings
    distinct, which = area.remember(
        "distinct texts", lambda: np.unique(area.spread(area.cells.text_numbers()), return_inverse=True)
    )
    found = op.each(lambda number: fits(strings[number]) is not None, distinct, dtype=BOOL)
    return found[which] & area.cells.holds(TEXT)


@dataclass(frozen=True)
class Span:
    """The cells whose `keys` are at least `low` and below `high`."""

    keys: Index
    low: Index
    high: Index


@dataclass(frozen=True)
class Found:
    """For each cell being computed, order[start:stop] are the places of the cells that it asked for.

    They lie within order[first:last], which are those that meet all spans but the last.
    """

    order: Index
    start: Index
    stop: Index
    first: Index
    last: Index


def locate(spans: Sequence[Span]) -> Found:
    """Find the cells that are in all the spans, by sorting. All but the last span must hold one key."""
    count = spans[0].keys.shape[0]
    groups: Index = None  # for each cell, the first sorted place of those with the same keys so far
    found = None
    for span in spans:
        keys, low, high = span.keys, span.low, span.high
        if found is not None:
            rising = op.sort(keys)
            keys = groups * (count + 1) + op.search(rising, keys)
            low, high = (found.start * (count + 1) + op.search(rising, end) for end in (low, high))
        order = op.argsort(keys)
        rising = op.take(keys, order)
        first, last = (found.start, found.stop) if found else (op.typed(0), op.typed(count))
        start = op.clip(op.search(rising, low), first, last)
        found = Found(order, start, op.clip(op.search(rising, high), start, last), first, last)
        if span is not spans[-1]:
            groups = op.search(rising, keys)
    assert found is not None
    return found


def window_span(area: Area, keys: Index) -> list[Span]:
    """The span of each cell's window, among keys that are in the order of `Area.flat`."""
    if area.window is None:
        return []
    return [Span(op.count_up(keys.shape[0], keys), *area.bounds())]
