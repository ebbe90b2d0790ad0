"""Questions about references, formulas and sheets."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from anycl.sheet.cells import BLANK, NOT_AVAILABLE, NUMBER, TEXT, VALUE, CellError, Content, Unsupported
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, area_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import Closure, Operand, contents, corner, element_of
from anycl.sheet.compute.operations import Index, Text
from anycl.sheet.compute.references import Reference, Union
from anycl.sheet.compute.values import OMITTED, Value
from anycl.sheet.functions.references import address, no_reference, rectangle_of
from anycl.sheet.functions.registry import Here, Location, Source, function

_ABOUT_LOOKS = ("color", "format", "parentheses", "prefix", "protect", "width")


@function("ISREF")
def is_reference(given: Location) -> bool:
    return isinstance(given, Reference | Union)


@function("ISOMITTED")
def is_omitted(given: Source) -> bool:
    return given is OMITTED


@function("TYPE")
def type_(frame: Frame, given: Source) -> Index:
    if isinstance(given, Closure):
        return 128
    if isinstance(held := contents(frame, given), Area) and not isinstance(held, Single):
        return 64
    value = corner(frame, held)
    return op.where(value.failed, 16, op.where(value.is_kind(BLANK), NUMBER, value.kind))


def _about_formulas(name: str, answer: Callable[[str | None], Content]) -> None:
    @function(name)
    def ask(frame: Frame, given: Location) -> Operand:
        if not isinstance(given, Reference):
            return no_reference(frame, given)
        sheet, top, left, _, _ = area = rectangle_of(frame, given)
        frame.afford(area.size, blockwise=True)
        texts = (
            frame.book.outline.formula_text(sheet, top + row, left + column)
            for row, column in np.ndindex(area.shape)
        )
        cells = np.array([frame.texts.box(answer(text)) for text in texts]).reshape(area.shape)
        return area_of(frame, cells) if area.size > 1 else Value.of_cell(cells.item())


_about_formulas("ISFORMULA", lambda text: text is not None)
_about_formulas("FORMULATEXT", lambda text: text or CellError("#N/A"))


@function("CELL", indirect=True)
def about_cell(frame: Frame, here: Here, question: Text, given: Location | None = None) -> Operand:
    asked = op.uniform(question).lower()
    if asked == "filename":
        return file_name(frame, here, given)
    if asked in _ABOUT_LOOKS:
        raise Unsupported(f'CELL("{asked}") is not supported')
    if given is None:
        raise Unsupported("CELL without a reference depends on which cell its author had selected")
    if not isinstance(given, Reference):
        return no_reference(frame, given)
    cell = element_of(frame, given, 0, 0)
    assert isinstance(cell, Reference)
    row, column = frame.place_of(cell.top, 0), frame.place_of(cell.left, 1)
    if asked in ("row", "col"):
        return Value(op.real((row if asked == "row" else column) + 1))
    if asked == "address":
        sheet = None if cell.sheet == here.sheet else _place_of_sheet(frame, cell.sheet).name
        return frame.each(lambda row, column: address(row + 1, column + 1, sheet=sheet), row, column)
    if asked == "type":
        value = corner(frame, cell)
        return frame.each(
            "vlb".__getitem__, op.where(value.holds(BLANK), 2, op.where(value.holds(TEXT), 1, 0))
        )
    return corner(frame, cell) if asked == "contents" else Value.of_error(VALUE)


def _place_of_sheet(frame: Frame, sheet: int) -> Path:
    """Such as /home/[book.xlsx]Sheet1."""
    outline = frame.book.outline
    if outline.path is None or sheet >= len(outline.titles):
        raise Unsupported("CELL knows no name for the file of this cell")
    return outline.path.parent / f"[{outline.path.name}]{outline.titles[sheet]}"


@function("file name", volatile=True)
def file_name(frame: Frame, here: Here, given: Location | None = None) -> Operand:
    """CELL("filename"), whose saved value is that of wherever the file then was."""
    if not isinstance(reference := given or here, Reference):
        return no_reference(frame, reference)
    return Value.of_cell(frame.texts.box(str(_place_of_sheet(frame, reference.sheet))))


@function("SHEET")
def sheet_number(frame: Frame, here: Here, given: Location | None = None) -> Value | Index:
    outline, target = frame.book.outline, given or here
    target = target.references[0] if isinstance(target, Union) else target
    if isinstance(target, Reference):
        if target.sheet >= len(outline.titles):
            raise Unsupported("SHEET of another workbook's cell is not supported")
        return outline.tabs.index(outline.titles[target.sheet]) + 1 if outline.tabs else 1
    numbers = {title.lower(): number for number, title in enumerate(outline.tabs, 1)}
    title, error = frame.text(corner(frame, target))
    return frame.each(lambda title: numbers.get(title.lower(), CellError("#N/A")), title).after(error)


@function("SHEETS")
def sheet_count(frame: Frame, given: Location | None = None) -> Value | Index:
    if given is None:
        return len(frame.book.outline.tabs) or 1
    if isinstance(given, Reference | Union):
        return len({part.sheet for part in given.references}) if isinstance(given, Union) else 1
    return Value.of_error(NOT_AVAILABLE).after(corner(frame, given).error)
