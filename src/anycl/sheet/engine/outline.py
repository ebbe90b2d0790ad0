"""What a workbook holds apart from its values: sheets, names, settings, and the text of its formulas."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anycl.sheet.addresses import Rectangle, one_cell
from anycl.sheet.cells import Place, Unsupported
from anycl.sheet.compute.frame import Book, Frame
from anycl.sheet.compute.references import Edge, Reference, Union
from anycl.sheet.compute.signals import in_batches
from anycl.sheet.engine.runs import Run, RunIndex
from anycl.sheet.formula.evaluator import cells_of
from anycl.sheet.formula.names import Names, address_reference
from anycl.sheet.formula.parser import PREFIXES, Context, parse
from anycl.sheet.formula.spelling import EXTENTS
from anycl.sheet.texts import Texts

_R1C1 = re.compile(r"(R(?:\d+|\[-?\d+\])?)?(C(?:\d+|\[-?\d+\])?)?", re.IGNORECASE | re.ASCII)
_LEADING_ZEROS = re.compile(r"(?<!\d)0+")
_OUTSIDE_TEXT = r'("(?:[^"]|"")*")|'
# Files spell these three otherwise than users see them.
_SHOWN_AS = [
    (re.compile(_OUTSIDE_TEXT + pattern), form)
    for pattern, form in (
        (r"_xlop\.([\w.]+)", "[{}]"),
        (r"_xlfn\.ANCHORARRAY\(([^()]*)\)", "{}#"),
        (r"_xlfn\.SINGLE\(((?:[^()]|\([^()]*\))*)\)", "@{}"),
        (f"{PREFIXES.pattern}()", "{}"),
    )
]


class Iteration(NamedTuple):
    """How a workbook asks for its circular references to be computed."""

    count: int  # type: ignore[assignment]
    change: float


@dataclass
class Outline:
    titles: list[str]  # of the worksheets
    names: Names
    tabs: list[str] = field(default_factory=list)  # the titles, with those of charts among them
    has_author: bool = True  # whose country may give a text a meaning that it lacks in English
    hidden: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    obstacles: list[Rectangle] = field(default_factory=list)  # merged cells and tables
    extents: list[Rectangle] = field(default_factory=list)  # of the dynamic arrays, as they were saved
    iteration: Iteration | None = None
    path: Path | None = None
    code_page: str = "cp1252"  # of CHAR and CODE

    def index_formulas(self, runs: Sequence[Run]) -> None:
        self.runs, self.index = runs, RunIndex(runs)
        subtotals = [run.area for run in runs if run.formula.functions & {"SUBTOTAL", "AGGREGATE"}]
        self.subtotals = np.array(subtotals, np.int64).reshape(-1, 5)

    def hidden_rows(self, sheet: int) -> tuple[np.ndarray, np.ndarray]:
        """All of them, and those that a filter hides."""
        return self.hidden.get(sheet, (np.zeros(0, np.int64),) * 2)

    def formula_text(self, sheet: int, row: int, column: int) -> str | None:
        for number in self.index.within(one_cell(sheet, row, column)):
            area, formula, is_block = self.runs[number]
            text = "=" + (
                formula.spelling.at(*(area[1:3] if is_block else (row, column))) if formula.spelling else ""
            )
            for pattern, form in _SHOWN_AS:
                text = pattern.sub(lambda match, form=form: match[1] or form.format(match[2]), text)  # type: ignore[misc]
            return f"{{{text}}}" if formula.is_array and not formula.spills else text
        return None

    def filled_by(self, place: Place) -> Rectangle | None:
        """The cell of a formula, or the block of an array formula that starts there."""
        for number in self.index.within(one_cell(*place)):
            run = self.runs[number]
            if not run.block or run.anchor == place:
                return run.area if run.block else one_cell(*place)
        return None

    def filled_down(self, book: Book, place: Place, count: int) -> np.ndarray:
        """What a cell's formula would give in that cell and those below it."""
        (number,) = self.index.within(one_cell(*place))
        formula, cells = replace(self.runs[number].formula, spills=False), np.empty(count, np.int64)

        def compute(batch: np.ndarray) -> None:
            cells[batch] = cells_of(formula, Frame(book, 0, place[2], place[1] + batch), tainted=False)

        in_batches(count, compute)
        return cells

    def reference_in(self, text: str, sheet: int, *, a1_style: bool) -> Reference | Union | None:
        """What INDIRECT makes of a text."""
        try:
            sheets, rest = self.names.split_sheets(text.strip())
            if sheets is not None and len(sheets) != 1:
                return None
            own = sheets[0] if sheets else sheet
            if address := address_reference(_LEADING_ZEROS.sub("", rest), own, (0, 0)):
                return Reference.to(address.hull(one_cell(own, 0, 0))) if a1_style else None
            if not a1_style and (address := _r1c1_reference(rest, own)):
                return address
            target = parse(rest, Context(self.names, Texts(), own), None)
        except Unsupported:
            return None
        if isinstance(target, Reference) and ":" in rest and "[" not in rest:
            return Reference.to(target.hull(one_cell(own, 0, 0)))
        return target if isinstance(target, Reference) else None


def _r1c1_reference(text: str, sheet: int) -> Reference | None:
    ends = [_R1C1.fullmatch(end) for end in text.split(":")]
    if len(ends) > 2 or not all(end and end[0] for end in ends):
        return None
    reference = Reference.to(Rectangle(sheet, 0, 0, EXTENTS[0] - 1, EXTENTS[1] - 1))
    for axis in (0, 1):
        parts = [end[axis + 1] for end in (ends[0], ends[-1]) if end]
        if not any(parts):
            continue
        if not all(parts):
            return None
        edges = [
            Edge(int(part[1:]) - 1, False) if part[1:].isdigit() else Edge(int(part[2:-1] or 0), True)
            for part in parts
        ]
        if not all(edge.relative or 0 <= edge.offset < EXTENTS[axis] for edge in edges):
            return None
        reference = reference.with_edges(axis, *edges)
    return reference
