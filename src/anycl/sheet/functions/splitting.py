"""Cutting text at delimiters and by regular expressions, and spelling arrays as text."""

from __future__ import annotations

import re

import numpy as np

from anycl.sheet import limits
from anycl.sheet.cells import BLANK, BLANK_CELL, NOT_AVAILABLE, TEXT, VALUE, CellError, Content
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import matrix_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical, Text
from anycl.sheet.compute.values import Value, choose
from anycl.sheet.functions.arrays import MISSING
from anycl.sheet.functions.matrices import raise_first_error
from anycl.sheet.functions.registry import Cells, Failure, Table, Whole, function, of_arrays, per_cell
from anycl.sheet.texts import Texts, regular_expression

_INVALID = CellError("#VALUE!")
_GROUP = re.compile(r"\$(?:(\d+)|\{(\w+)\}|\$)")


def _any_of(texts: Texts, delimiters: np.ndarray, ignore_case: bool) -> re.Pattern[str]:
    spelled = (re.escape(texts.spell(cell)) for cell in delimiters.ravel().tolist())
    return re.compile("|".join(spelled), re.IGNORECASE if ignore_case else 0)


def _beside_delimiter(name: str, after: bool) -> None:
    @function(name, optional=True)
    def beside(
        frame: Frame,
        text: Text,
        delimiters: Table,
        instance: Whole | None = None,
        ignore_case: Logical = False,
        match_end: Whole = 0,
        otherwise: Value | None = None,
    ) -> Value:
        """A negative instance counts from the end."""
        cells = matrix_of(delimiters)
        pattern = _any_of(frame.texts, cells, bool(op.uniform(ignore_case)))
        shortest = min(len(frame.texts.spell(cell)) for cell in cells.ravel().tolist())

        def cut(text: str, given: int | None, match_end: int) -> Content:
            instance = 1 if given is None else given
            # A count that the text is too short for is an error of its own.
            if (
                instance == 0
                or match_end not in (0, 1)
                or 0 < len(text) < max(abs(instance), shortest * bool(given))
            ):
                return _INVALID
            spans = [match.span() for match in pattern.finditer(text)][:: 1 if instance > 0 else -1]
            if not pattern.pattern:
                spans = spans[:1] * abs(instance)
            spans += [(len(text),) * 2 if instance > 0 else (0, 0)] * match_end
            if abs(instance) > len(spans):
                return CellError("#N/A")
            start, end = spans[abs(instance) - 1]
            return text[end:] if after else text[:start]

        result = frame.each(cut, text, instance, match_end)
        if otherwise:
            fallback = choose(otherwise.holds(BLANK), Value(op.ZERO, TEXT), otherwise)
            result = choose(result.error == NOT_AVAILABLE, fallback, result)
        return result.after(delimiters.first_error())


_beside_delimiter("TEXTBEFORE", False)
_beside_delimiter("TEXTAFTER", True)


@of_arrays("TEXTSPLIT")
def split(
    frame: Frame,
    text: Text,
    across: Cells | None = None,
    down: Cells | None = None,
    skip_empty: Logical = False,
    ignore_case: Logical = False,
    filler: Value | None = None,
) -> np.ndarray:
    given = [cells for cells in (across, down) if cells is not None]
    raise_first_error(*given)
    if not (text and given) or any(
        np.isin(cells, (BLANK_CELL, frame.texts.box(""))).any() for cells in given
    ):
        raise Failure(VALUE)

    def pieces(text: str, delimiters: np.ndarray | None) -> list[str]:
        parts = [text] if delimiters is None else _any_of(frame.texts, delimiters, ignore_case).split(text)
        return [part for part in parts if part or not skip_empty]

    rows = [row for line in pieces(text, down) if (row := pieces(line, across))]
    shape = len(rows), max(map(len, rows), default=0)
    frame.afford(shape[0] * shape[1], blockwise=True)
    cells = np.full(shape, MISSING if filler is None else filler)
    for number, row in enumerate(rows):
        cells[number, : len(row)] = list(map(frame.texts.box, row))
    return cells


@per_cell("REGEXTEST", optional=True)
def has_match(text: Text, expression: Text, ignore_case: Whole = 0) -> Content:
    pattern = regular_expression(expression, ignore_case=ignore_case == 1)
    return pattern.search(text) is not None if pattern and ignore_case in (0, 1) else _INVALID


@of_arrays("REGEXEXTRACT")
def extract(
    frame: Frame, text: Text, expression: Text, mode: Whole = 0, ignore_case: Whole = 0
) -> Content | np.ndarray:
    """Mode 0 gives the first match, 1 all the matches, and 2 the groups of the first."""
    pattern = regular_expression(expression, ignore_case=ignore_case == 1)
    if not pattern or mode not in (0, 1, 2) or ignore_case not in (0, 1):
        return _INVALID
    if not (first := pattern.search(text)):
        return CellError("#N/A")
    if mode == 0:
        return first[0]
    found = [match[0] for match in pattern.finditer(text)] if mode == 1 else first.groups("") or [first[0]]
    return np.array([list(map(frame.texts.box, found))])


@per_cell("REGEXREPLACE", optional=True)
def replace_matches(
    text: Text, expression: Text, new: Text, occurrence: Whole = 0, ignore_case: Whole = 0
) -> Content:
    """Occurrence 0 is all of them, and a negative one counts from the end. $1 stands for a group."""
    pattern = regular_expression(expression, ignore_case=ignore_case == 1)
    if not pattern or ignore_case not in (0, 1):
        return _INVALID
    matches = list(pattern.finditer(text))
    if occurrence:
        matches = matches[:: 1 if occurrence > 0 else -1][abs(occurrence) - 1 : abs(occurrence)]
    pieces, done, length = [], 0, 0
    for match in matches:

        def group(mention: re.Match[str], match: re.Match[str] = match) -> str:
            name = mention[1] or mention[2]
            return "$" if name is None else match[int(name) if name.isdigit() else name] or ""

        try:
            pieces += [text[done : match.start()], _GROUP.sub(group, new)]
        except IndexError:
            return _INVALID
        done, length = match.end(), length + len(pieces[-1])
        if length > limits.TEXT_CHARACTERS:
            return _INVALID
    return "".join(pieces) + text[done:]


def _as_text(texts: Texts, cell: int, strict: bool) -> str:
    content = texts.unbox(cell)
    if strict and isinstance(content, str):
        return '"' + content.replace('"', '""') + '"'
    return str(content) if isinstance(content, CellError) else texts.spell(cell)


@function("VALUETOTEXT")
def value_as_text(frame: Frame, given: Value, strict: Whole = 0) -> Value:
    result = frame.each(lambda cell, strict: _as_text(frame.texts, cell, strict), given.boxed(), strict)
    return result.failing((strict < 0) | (strict > 1), VALUE)


@of_arrays("ARRAYTOTEXT", keeps_errors=True)
def array_as_text(frame: Frame, table: Cells, strict: Whole = 0) -> Content:
    if strict not in (0, 1) or table.size > limits.TEXT_CHARACTERS:
        return _INVALID
    rows = [[_as_text(frame.texts, cell, strict) for cell in row] for row in table.tolist()]
    return "{" + ";".join(map(",".join, rows)) + "}" if strict else ", ".join(map(", ".join, rows))
