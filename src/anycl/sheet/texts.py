"""A workbook's table of texts, and what is known about each."""

from __future__ import annotations

import datetime
import math
import numbers
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from anycl.errors import InputError
from anycl.sheet import cells, limits, serials
from anycl.sheet.cells import BOX, PAYLOAD, CellError, Content, Unsupported

# Punctuation sorts before digits, and digits before letters.
_PUNCTUATION = str.maketrans(
    {mark: rank for rank, mark in enumerate(" _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$", 1)}
)
_ONLY_IN_PCRE = re.compile(r"\\[pPKQRXhHGzkg]|\\x\{|\[:\^?\w+:\]|\(\?[R&|\d]|\(\*")


class Texts:
    """Gives each distinct text a number. The empty text is 0."""

    def __init__(self, first_day: int = 0) -> None:
        self.first_day = first_day
        self.strings: list[str] = [""]
        self._numbers: dict[str, int] = {"": 0}
        self._identities: dict[str, int] = {"": 0}
        self._identity_table = np.empty(0, np.int64)
        self._value_table = np.empty(0, np.float64)

    def add(self, text: str) -> int:
        number = self._numbers.setdefault(text, len(self.strings))
        if number == len(self.strings):
            self.strings.append(text)
        return number

    def identity(self, number: int) -> int:
        """Equal for texts that differ only in case, and 0 for the empty text."""
        return self._identities.setdefault(self.strings[number].lower(), len(self._identities))

    def value(self, number: int) -> float:
        """The number that a text spells, or NaN, or BY_COUNTRY."""
        return serials.read_number(self.strings[number], self.first_day)

    def identities(self, numbers: np.ndarray) -> np.ndarray:
        self._identity_table = self._filled(self._identity_table, -1, numbers, self.identity)
        return self._identity_table[numbers]

    def values(self, numbers: np.ndarray) -> np.ndarray:
        self._value_table = self._filled(self._value_table, np.inf, numbers, self.value)
        return self._value_table[numbers]

    def any_numeral(self, numbers: np.ndarray) -> bool:
        """Whether any of the texts spells a number or a logical value."""
        distinct = np.unique(numbers)
        spells_truth = (truth_of(self.strings[number]) >= 0 for number in distinct.tolist())
        return not np.isnan(self.values(distinct)).all() or any(spells_truth)

    def _filled(
        self, table: np.ndarray, unknown: float, numbers: np.ndarray, work_out: Callable[[int], float]
    ) -> np.ndarray:
        if len(table) < len(self.strings):
            table = np.concatenate([table, np.full(len(self.strings), unknown, table.dtype)])
        missing = np.unique(numbers[table[numbers] == unknown])
        table[missing] = list(map(work_out, missing.tolist()))
        return table

    def box(self, content: Content | int) -> int:
        """The cell that holds a function's result."""
        if isinstance(content, str):
            if len(content) > limits.TEXT_CHARACTERS:
                return cells.ERROR_CELL | cells.VALUE
            return cells.TEXT_CELL | self.add(content)
        if isinstance(content, bool):
            return cells.BOOLEAN_CELL | content
        if isinstance(content, CellError):
            return cells.ERROR_CELL | cells.ERROR_NUMBERS[content.code]
        if content is None:
            return cells.BLANK_CELL
        return cells.bits_of(content) if math.isfinite(content) else cells.ERROR_CELL | cells.NUM

    def box_input(self, given: Any, place: str) -> int:
        """The cell that holds a user's value."""
        if isinstance(given, np.datetime64 | np.timedelta64):
            given = given.astype(f"{given.dtype.char}8[us]")
        if isinstance(given, np.generic):
            given = given.item()
        if isinstance(given, datetime.date | datetime.time | datetime.timedelta):
            given = serials.serial_of(given, self.first_day)
        elif isinstance(given, numbers.Real | Decimal) and not isinstance(given, bool):
            given = float(Decimal(given) if isinstance(given, int) else given)  # a huge int becomes infinity
        if not isinstance(given, float | str | bool | CellError | None):
            raise InputError(f"{place} cannot hold a {type(given).__name__}")
        if isinstance(given, str) and len(given) > limits.TEXT_CHARACTERS:
            raise InputError(f"{place} cannot hold more than {limits.TEXT_CHARACTERS:,} characters")
        return self.box(given)

    def unbox(self, cell: int) -> Content:
        if cell < BOX:
            return cells.number_of(cell) + 0.0  # sheets have no negative zero
        kind, payload = cell >> 32 & 31, cell & PAYLOAD
        if kind == cells.TEXT:
            return self.strings[payload]
        if kind == cells.ERROR:
            return CellError(cells.ERROR_CODES[payload])
        return bool(payload) if kind == cells.BOOLEAN else None

    def spell(self, cell: int) -> str:
        """A cell as `&` joins it."""
        if cell < BOX:
            return general(cells.number_of(cell))
        kind = cell >> 32 & 31
        if kind == cells.TEXT:
            return self.strings[cell & PAYLOAD]
        return ("FALSE", "TRUE")[cell & 1] if kind == cells.BOOLEAN else ""


def general(number: float) -> str:
    """15 significant digits, with an exponent only where they would take more than 20 places."""
    text = f"{number + 0.0:.15G}"
    if "E" in text and len(plain := f"{Decimal(text):f}") - (number < 0) <= 20:
        return plain
    return text


@lru_cache(1 << 16)
def collation_key(text: str) -> str:
    """Orders texts without regard to case, and by accents only where they are otherwise equal."""
    lower = bare = text.lower()
    if not lower.isascii():
        bare = "".join(c for c in unicodedata.normalize("NFD", lower) if not unicodedata.combining(c))
    return f"{bare.translate(_PUNCTUATION)}\0{lower}"  # strings sort faster than pairs


def truth_of(text: str) -> int:
    """1 or 0 for the names of the logical values, and otherwise -1."""
    return {"true": 1, "false": 0}.get(text.lower(), -1) if len(text) <= 5 else -1


def has_wildcards(text: str) -> bool:
    return "*" in text or "?" in text or "~" in text


@lru_cache(1024)
def wildcard_pattern(text: str, *, whole: bool = True) -> re.Pattern[str]:
    """The pattern of `*`, `?` and `~`, for `match`. Group 1 is where it starts, if it need not be `whole`."""
    pieces = [""]
    for token in re.findall(r"~.|[^~]", text, re.DOTALL):
        if token == "*":
            pieces.append("")
        else:
            pieces[-1] += "." if token == "?" else re.escape(token[-1])
    if whole:
        pieces[-1] += r"\Z"
    # Each piece takes its first fit for good, so that many stars do not take exponential time.
    first = pieces[0] if whole else f"(?>.*?({pieces[0]}))"
    return re.compile(first + "".join(f"(?>.*?{piece})" for piece in pieces[1:]), re.IGNORECASE | re.DOTALL)


@lru_cache(256)
def regular_expression(text: str, *, ignore_case: bool = False) -> re.Pattern[str] | None:
    """None if it is malformed. Excel takes PCRE2's syntax, of which Python's has nearly all."""
    if foreign := _ONLY_IN_PCRE.search(re.sub(r"\\\\", "", text)):
        raise Unsupported(f"{foreign[0]} in a regular expression is not supported")
    try:
        return re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", text), re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError) as error:
        if "look-behind" in str(error) or "global flags" in str(error):
            raise Unsupported(f"the regular expression is not supported: {error}") from None
        return None
