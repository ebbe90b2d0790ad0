"""A loaded workbook."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from anycl.errors import InputError
from anycl.runtime import Device, get_device
from anycl.sheet.addresses import one_cell, unquoted
from anycl.sheet.cells import Place, Unsupported
from anycl.sheet.compute.references import Reference
from anycl.sheet.files.csv_writer import write_csv
from anycl.sheet.files.loading import load_file
from anycl.sheet.files.xlsx_writer import write_xlsx
from anycl.sheet.formula.names import address_reference
from anycl.sheet.formula.parser import Context, parse
from anycl.sheet.results import Results, sheet_number
from anycl.sheet.texts import Texts

_logger = logging.getLogger(__name__)


class Workbook:
    """Get one from `load`."""

    def __init__(self, path: Path, device: Device | str | None) -> None:
        # The first look at the drivers takes seconds, most of them in other processes.
        with ThreadPoolExecutor(1) as thread:
            self._source, self._calculator = load_file(path, thread.submit(get_device, device).result)
        self.device = self._calculator.device
        self._lock = threading.Lock()

    def recalculate(self, changes: Mapping[str, Any] | None = None) -> Results:
        """Every formula's value, with `changes` such as {"Sheet1!B2": 0.05} for this calculation only."""
        results = self._calculate(changes or {})
        if results.problems:
            _logger.warning(
                "%s cells were not computed, starting from %s", results._marked(), results.problems[0]
            )
        return results

    def _calculate(self, changes: Mapping[str, Any]) -> Results:
        with self._lock:
            calculator = self._calculator
            calculator.drop_unused_texts()
            cells = {
                self._place(name): calculator.texts.box_input(value, name) for name, value in changes.items()
            }
            inputs = [one_cell(*place) for place in cells]
            return Results(calculator, calculator.calculate(cells), inputs)

    def _place(self, name: str) -> Place:
        """Sheet1!B2, a defined name of one cell, or B2 if there is only one sheet."""
        titles, names = self._calculator.titles, self._source.package.names
        title, mark, rest = str(name).strip().rpartition("!")
        sheet = sheet_number(titles, unquoted(title)) if mark else 0
        target: Any = address_reference(rest, sheet, (0, 0))
        if target and not mark and len(titles) > 1:
            raise InputError(f"the workbook has several sheets, so name one, as in {titles[0]}!{rest}")
        if definition := names.definition(rest, sheet if mark or len(titles) == 1 else None):
            try:
                target = parse(definition, Context(names, Texts(), sheet), None)
            except Unsupported:
                target = None
        if not (isinstance(target, Reference) and target.is_cell) or min(target.corners(0, 0)) < 0:
            raise InputError(
                f"{name!r} is neither a cell, such as {titles[0]}!B2, nor the defined name of one"
            )
        if target.sheet >= len(titles):
            raise InputError(f"{name!r} is a cell of another workbook")
        return target.sheet, target.top.offset, target.left.offset

    def _write_xlsx(self, results: Results, file: IO[bytes]) -> None:
        changed = [run.area for run in self._calculator.runs] + results._inputs
        # An array that was saved larger, or that no longer spills, leaves cells to be cleared.
        saved = self._calculator.outline.extents
        extents = {extent[:3]: one_cell(*extent[:3]) for extent in saved}
        extents |= {extent[:3]: extent for extent in results._extents}
        changed += saved + results._extents
        write_xlsx(file, self._source, results._grids, results._texts, changed, list(extents.values()))

    def _write_csv(self, results: Results, file: IO[bytes], title: str) -> None:
        write_csv(file, results._grids[sheet_number(list(results), title)], results._texts)


def load(path: str | os.PathLike[str], *, device: Device | str | None = None) -> Workbook:
    """Read an .xlsx workbook. The file is not read again, and never written."""
    return Workbook(Path(path), device)
