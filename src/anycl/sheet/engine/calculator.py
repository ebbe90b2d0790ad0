"""Keeps a workbook's cells up to date, computing again only what a change reaches."""

from __future__ import annotations

import datetime
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anycl.errors import InputError
from anycl.execution.stored import Stored
from anycl.runtime import Device
from anycl.sheet import serials
from anycl.sheet.addresses import Rectangle, quoted
from anycl.sheet.cells import ERROR_CELL, PAYLOAD, TEXT_CELL, UNSUPPORTED, Grid, check_cell_count
from anycl.sheet.compute.frame import Book
from anycl.sheet.compute.signals import Unsupported
from anycl.sheet.engine.cascades import compute_cascade, order_of
from anycl.sheet.engine.host import block_places, compute_cells, places_of
from anycl.sheet.engine.offload import Copies, Program, build, trace
from anycl.sheet.engine.runs import Run, RunIndex, along_longer_sides
from anycl.sheet.engine.schedule import Problem, Schedule, Step
from anycl.sheet.texts import Texts

SMALLEST_ON_DEVICE = 2000  # cells; for fewer, no number of runs would repay building a kernel
_BUILT_TOGETHER = 12  # groups
Place = tuple[int, int, int]  # sheet, row, column

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroupReport:
    cells: str
    count: int
    place: str  # "device" or "host"
    reason: str  # why not on the device


class Calculator:
    def __init__(
        self,
        titles: Sequence[str],
        grids: list[Grid],
        texts: Texts,
        runs: Sequence[Run],
        device: Device,
        hidden_rows: list[tuple[np.ndarray, bool]] | None = None,
    ) -> None:
        self.titles, self.grids, self.texts, self.device = titles, grids, texts, device
        self.runs = along_longer_sides(runs)
        self._hidden_rows = hidden_rows or [(np.zeros(0, np.int64), False)] * len(grids)
        subtotals = [run.area for run in self.runs if "SUBTOTAL" in run.formula.functions]
        self._subtotals = np.array(subtotals, np.int64).reshape(-1, 5)
        self._index, self._schedule, self._copies = RunIndex(self.runs), Schedule(self.runs), Copies(device)
        self._originals: dict[Place, int] = {}
        self._loaded_texts = self._texts_kept = len(texts.strings)
        self._warned = False

    def name(self, area: Rectangle) -> str:
        return f"{quoted(self.titles[area.sheet])}!{area}"

    def calculate(self, changes: Mapping[Place, int]) -> list[Step]:
        """Compute the workbook as it was loaded but for `changes`, and give the steps that this took."""
        self._apply(changes)
        now = serials.serial_of(datetime.datetime.now(), self.texts.first_day)
        book = Book(self.grids, self.texts, self._subtotals, self._hidden_rows, now)
        taken = []
        with np.errstate(all="ignore"):
            for step in self._schedule.steps:
                if step.stale:
                    step.tainted = any(needed.tainted for needed in step.needs)
                    if step.runs:
                        self._take(step, book)
                        taken.append(step)
                    step.stale = False
        return taken

    def problems(self) -> list[Problem]:
        return [problem for step in self._schedule.steps for problem in step.problems]

    def _apply(self, changes: Mapping[Place, int]) -> None:
        for sheet, row, column in changes:
            if self._index.touches(area := Rectangle(sheet, row, column, row, column)):
                raise InputError(f"{self.name(area)} holds a formula; only cells without one can be changed")
        self._make_room([place for place in changes if not self.grids[place[0]].place(*place[1:])])
        for sheet, row, column in changes:
            grid = self.grids[sheet]
            self._originals.setdefault((sheet, row, column), grid.cells.item(grid.place(row, column)))
        changed = {
            (sheet, row, column): cell
            for (sheet, row, column), cell in {**self._originals, **changes}.items()
            if self.grids[sheet].cells[self.grids[sheet].place(row, column)] != cell
        }
        self._schedule.invalidate(changed)
        for (sheet, row, column), cell in changed.items():
            self._copies.forget(Rectangle(sheet, row, column, row, column))
            self.grids[sheet].cells[self.grids[sheet].place(row, column)] = cell
        self._originals = {place: self._originals[place] for place in changes}

    def _make_room(self, places: list[Place]) -> None:
        if not places:
            return
        sheets, rows, columns = np.array(places).T
        lengths = [
            Grid.lengths_for(rows[sheets == sheet], columns[sheets == sheet], grid.lengths)
            for sheet, grid in enumerate(self.grids)
        ]
        check_cell_count(sum(int(each.sum()) for each in lengths))
        for sheet in np.unique(sheets):
            old, self.grids[sheet] = self.grids[sheet], self.grids[sheet].enlarged(lengths[sheet])
            if (old.height, old.width) != (self.grids[sheet].height, self.grids[sheet].width):
                # A program reads a whole column only as far as the sheet went.
                for step in self._schedule.steps:
                    if (
                        not step.cascade
                        and step.kept
                        and any(area.sheet == sheet for area in step.kept.inputs)
                    ):
                        step.kept = None

    def drop_unused_texts(self) -> None:
        """Keep the table from growing with every calculation. Earlier results keep their own."""
        old, loaded = self.texts, self._loaded_texts
        if len(old.strings) < 2 * self._texts_kept + 1024:
            return
        self.texts = Texts(old.first_day)
        for text in old.strings[:loaded]:
            self.texts.add(text)
        for grid in self.grids:
            later = (grid.cells >= TEXT_CELL + loaded) & (grid.cells <= TEXT_CELL | PAYLOAD)
            grid.cells[later] = [
                self.texts.box(old.strings[cell & PAYLOAD]) for cell in grid.cells[later].tolist()
            ]
        self._texts_kept = len(self.texts.strings)
        self._copies.forget()

    def _take(self, step: Step, book: Book) -> None:
        step.problems, step.on_device = [], False
        result = None
        try:
            if reason := step.runs[0].formula.problem:
                raise Unsupported(reason)
            if step.cascade:
                self._cascade(step, book)
            else:
                result = self._group(step, book)
        except Unsupported as problem:
            step.problems, step.reason = [Problem(self._names(step.runs), str(problem))], "not computed"
            for run in step.runs:
                self.grids[run.area.sheet].cells[block_places(book, run)] = ERROR_CELL | UNSUPPORTED
        # Only now, as a step may read a range around its own cells.
        for run in step.runs:
            self._copies.forget(run.area)
        if result and len(step.runs) == 1:
            self._copies.put(step.runs[0].area, *result)
        step.tainted = step.tainted or bool(step.problems)
        if not step.on_device and self.device.kind != "numpy":
            self.device.count_host_step()

    def _cascade(self, step: Step, book: Book) -> None:
        step.kept, step.reason = step.kept or order_of(step.runs), "a cascade, computed cell after cell"
        if circular := step.kept.circular:
            step.problems = [Problem(self._names(circular), "a circular reference")]
        compute_cascade(book, step.runs, step.kept, tainted=step.tainted)

    def _group(self, step: Step, book: Book) -> tuple[Stored, int] | None:
        """Gives the cells and their kinds, if they are on the device."""
        run, positions = step.runs[0], step.positions
        step.reason = self._reason_for_host(step)
        if not step.reason:
            if step.kept is None or not step.kept.suits(book, self._copies):
                self._build_from(step, book)
            step.reason = step.kept.reason
        if step.reason:
            compute_cells(book, run, positions, tainted=step.tainted)
            return None
        stored, cells, kinds = step.kept.run(book, self._copies, int(positions[0]))
        self.grids[run.area.sheet].cells[places_of(book, run, positions)] = cells
        step.on_device = True
        return stored, kinds

    def _build_from(self, first: Step, book: Book) -> None:
        """Build a step's program, and those of the steps that can follow it without the host.

        One build of many kernels takes half the time of many builds. The later programs are traced as if
        the steps before them gave only numbers, and are built again if they turn out not to suit.
        """
        programs: dict[Step, Program] = {}
        foreseen: set[Step] = set()
        for step in self._schedule.steps:
            if len(programs) == _BUILT_TOGETHER:
                break
            if not step.stale or not all(needed in foreseen or not needed.stale for needed in step.needs):
                continue
            if not step.runs:
                foreseen.add(step)
            elif step is first or not (step.kept or step.cascade or self._reason_for_host(step)):
                programs[step] = trace(book, self._copies, step.runs[0], step.positions)
                if not programs[step].reason:
                    foreseen.add(step)
                    for run in step.runs:
                        self.grids[run.area.sheet].cells[block_places(book, run)] = 0
                        self._copies.forget(run.area)
        build(list(programs.values()), self.device)
        for step, program in programs.items():
            step.kept = program

    def _reason_for_host(self, step: Step) -> str:
        if step.runs[0].formula.problem:
            return "not computed"
        if step.runs[0].block:
            return "an array formula"
        if sum(run.area.size for run in step.runs) < SMALLEST_ON_DEVICE:
            return "a small group"
        if step.tainted:
            return "it reads cells that may not have been computed"
        if step.runs[0].formula.volatile:
            return "it depends on the clock or on chance"
        if not self.uses_device():
            return "no OpenCL device" if self.device.kind == "numpy" else "the device has no float64"
        return ""

    def uses_device(self) -> bool:
        if not self.device.capabilities.fp64 and not self._warned:
            _logger.warning("%s has no float64, so formulas are computed on the host", self.device.name)
            self._warned = True
        return self.device.kind != "numpy" and self.device.capabilities.fp64

    def _names(self, runs: Sequence[Run], most: int = 4) -> str:
        areas = sorted(run.area for run in runs)
        more = sum(area.size for area in areas[most:])
        return ", ".join(map(self.name, areas[:most])) + (f" and {more:,} more cells" if more else "")

    def report(self, step: Step) -> GroupReport:
        count = sum(run.area.size for run in step.runs)
        return GroupReport(self._names(step.runs), count, "device" if step.on_device else "host", step.reason)
