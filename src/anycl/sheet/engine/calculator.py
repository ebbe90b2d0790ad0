"""Keeps a workbook's cells up to date, computing again only what a change reaches."""

from __future__ import annotations

import datetime
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from anycl.errors import InputError
from anycl.execution.stored import Stored
from anycl.runtime import Device
from anycl.sheet import limits, serials
from anycl.sheet.addresses import Rectangle, one_cell, quoted
from anycl.sheet.cells import (
    CIRCULAR,
    ERROR_CELL,
    LEAST_MARK,
    PAYLOAD,
    TEXT_CELL,
    UNSUPPORTED,
    Grid,
    Place,
    Unsupported,
    check_cell_count,
)
from anycl.sheet.compute.frame import Book
from anycl.sheet.compute.spills import Spills
from anycl.sheet.engine.cascades import compute_cascade, order_of
from anycl.sheet.engine.data_tables import table_cells, trial_runs
from anycl.sheet.engine.demand import compute_on_demand, iterate, mark_pending
from anycl.sheet.engine.host import NotReady, compute_cells, store
from anycl.sheet.engine.offload import Copies, Program, build, trace
from anycl.sheet.engine.outline import Outline
from anycl.sheet.engine.runs import Run, RunIndex, along_longer_sides, spilled_runs
from anycl.sheet.engine.schedule import Problem, Schedule, Step
from anycl.sheet.texts import Texts

SMALLEST_ON_DEVICE = 2000  # cells; for fewer, no number of runs would repay building a kernel
_BUILT_TOGETHER = 12  # groups
_MOST_MISSES = 8  # after which a formula is taken to read the whole sheet

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroupReport:
    cells: str
    count: int
    place: str  # "device" or "host"
    reason: str  # why not on the device


def _volatile_runs(runs: Sequence[Run]) -> set[Run]:
    """With the data tables that depend on them, since each of a table's trials draws its own numbers."""
    volatile = {run for run in runs if run.formula.volatile}
    if volatile and any(run.formula.inputs for run in runs):
        schedule = Schedule(runs, {})
        for step in schedule.steps:
            step.stale = not volatile.isdisjoint(step.runs)
        volatile |= {run for step in schedule.stale_steps() for run in step.runs if run.formula.inputs}
    return volatile


class Calculator:
    """Computes in rounds. A round that finds a new dependency, or resizes an array, calls for another."""

    def __init__(
        self,
        outline: Outline,
        grids: list[Grid],
        texts: Texts,
        runs: Sequence[Run],
        device: Device,
        saved: Sequence[Grid] = (),
        *,
        keeps_volatile: bool = False,
    ) -> None:
        """Iteration starts from the `saved` values. With `keeps_volatile`, NOW and its like keep theirs."""
        self.outline, self.titles, self.grids, self.texts = outline, outline.titles, grids, texts
        self.device, self._saved, self._copies = device, saved, Copies(device)
        self.runs = along_longer_sides(runs)
        outline.index_formulas(self.runs)
        self.spills = Spills(grids, outline.extents, outline.obstacles)
        volatile = _volatile_runs(self.runs) if keeps_volatile else set()
        self.kept = [run.area for run in self.runs if run in volatile]
        if self.kept:
            self.runs = [run for run in self.runs if run not in volatile]
            for area in self.kept:
                grids[area.sheet].fill(area, saved[area.sheet].block(area))
        self._has_surprises = any(run.formula.indirect or run.formula.spills for run in self.runs)
        self._found: dict[Run, list[Rectangle]] = {}
        self._misses: dict[Run, int] = defaultdict(int)
        self._schedule = self._new_schedule()
        self._originals: dict[Place, int] = {}
        self._sizes = [(grid.height, grid.width) for grid in grids]
        self._loaded_texts = self._texts_kept = len(texts.strings)
        self._warned = False

    def name(self, area: Rectangle) -> str:
        return f"{quoted(self.titles[area.sheet])}!{area}"

    def calculate(self, changes: Mapping[Place, int]) -> list[Step]:
        """Compute the workbook as it was loaded but for `changes`, and give the steps that this took."""
        self._apply(changes)
        now = serials.serial_of(datetime.datetime.now(), self.texts.first_day)
        book = Book(self.grids, self.texts, self.outline, self.spills, now)
        self.spills.resizes.clear()
        for step in self._schedule.volatile:
            step.stale = True
        taken: dict[Run, None] = {}
        self._reconsider(reschedule=self._note_spills())
        with np.errstate(all="ignore"):
            while stale := self._schedule.stale_steps():
                self._round(stale, book, taken)
        return list(dict.fromkeys(self._schedule.step_of[run] for run in taken))

    def problems(self) -> list[Problem]:
        return [problem for step in self._schedule.steps for problem in step.problems]

    def _round(self, stale: list[Step], book: Book, taken: dict[Run, None]) -> None:
        book.forget()
        self._mark_pending(stale, book)
        resized = missed = False
        for step in stale:
            if any(needed.stale for needed in step.needs):
                continue
            step.tainted = any(needed.tainted for needed in step.needs)
            if runs := [run for run in step.runs if not run.is_spilled]:
                try:
                    self._take(step, book)
                except NotReady as wanted:
                    missed = True
                    self._learn(runs, wanted.area)
                    self._mark_pending([step], book)
                    resized |= self._note_spills()
                    continue
                taken |= dict.fromkeys(runs)
            step.stale = False
            resized |= self._note_spills()
        if resized:
            self._reconsider(reschedule=True)
        elif missed:
            self._reschedule()

    def _mark_pending(self, steps: Iterable[Step], book: Book) -> None:
        """So that a formula can tell when it reads a cell too early, and nothing spills over one."""
        if self._has_surprises:
            mark_pending(book, [run for step in steps for run in step.runs if not run.is_spilled])

    def _learn(self, runs: Sequence[Run], area: Rectangle) -> None:
        """Note that the runs need the formulas in an area."""
        self._misses[runs[0]] += 1
        needed = [self._scheduled[number].area for number in self._index.within(area)]
        hull = reduce(Rectangle.joined, needed, area)
        if self._misses[runs[0]] > _MOST_MISSES:
            hull = Rectangle(area.sheet, 0, 0, limits.ROWS - 1, limits.COLUMNS - 1)
        for run in runs:
            self._found.setdefault(run, []).append(hull)

    def _note_spills(self) -> bool:
        """Make stale what reads the cells that arrays have taken or given up. False if there are none."""
        changed = [reduce(Rectangle.joined, areas) for areas in self.spills.changed.values()]
        self.spills.changed.clear()
        for area in changed:
            self._copies.forget(area)
            for step in self._schedule.readers(area):
                step.stale, step.kept = True, None
            self._drop_programs(area.sheet)
        return bool(changed)

    def _reconsider(self, *, reschedule: bool) -> None:
        """Make stale what any change may reach: formulas with INDIRECT, and arrays that had no room."""
        if reschedule:
            self._reschedule()
        for step in self._schedule.indirect + list(map(self._step_at, self.spills.blocked)):
            step.stale = True

    def _step_at(self, place: Place) -> Step:
        return self._schedule.step_of[self.outline.runs[self.outline.index.within(one_cell(*place))[0]]]

    def _new_schedule(self) -> Schedule:
        spilled = [run for extent in self.spills.extents.values() for run in spilled_runs(extent)]
        self._scheduled = self.runs + spilled
        self._index = RunIndex(self._scheduled) if spilled or self.kept else self.outline.index
        return Schedule(self._scheduled, self._found)

    def _reschedule(self) -> None:
        self._schedule.stale_steps()
        old, self._schedule = self._schedule, self._new_schedule()
        self._schedule.take_over(old)

    def _apply(self, changes: Mapping[Place, int]) -> None:
        for place in changes:
            if self.outline.index.touches(area := one_cell(*place)):
                raise InputError(f"{self.name(area)} holds a formula; only cells without one can be changed")
        self._make_room([place for place in changes if not self.grids[place[0]].place(*place[1:])])
        # An array gives way to an input. One that ran into its own inputs starts afresh.
        crossed = [self._scheduled[run] for place in changes for run in self._index.within(one_cell(*place))]
        circular = [anchor for anchor in self.spills.extents if self._cell(anchor) == ERROR_CELL | CIRCULAR]
        for anchor in [run.anchor for run in crossed] + circular:
            self.spills.retract(anchor)
            self._step_at(anchor).stale = True
        for place in changes:
            self._originals.setdefault(place, self._cell(place))
        changed = {
            place: cell for place, cell in {**self._originals, **changes}.items() if self._cell(place) != cell
        }
        self._schedule.invalidate(changed)
        for (sheet, row, column), cell in changed.items():
            self._copies.forget(one_cell(sheet, row, column))
            self.grids[sheet].cells[self.grids[sheet].place(row, column)] = cell
        self._originals = {place: self._originals[place] for place in changes}

    def _cell(self, place: Place) -> int:
        return self.grids[place[0]].at(*place[1:])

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
            self.grids[sheet] = self.grids[sheet].enlarged(lengths[sheet])
            self._drop_programs(sheet)

    def _drop_programs(self, sheet: int) -> None:
        """A program reads a whole column only as far as the sheet went."""
        size = self.grids[sheet].height, self.grids[sheet].width
        if size != self._sizes[sheet]:
            self._sizes[sheet] = size
            for step in self._schedule.steps:
                if not step.cascade and step.kept and any(area.sheet == sheet for area in step.kept.inputs):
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
        step.problems, step.on_device, result = [], False, None
        book.refusals.clear()
        try:
            if reason := step.runs[0].formula.problem:
                self._refuse(step, book, reason)
            elif any(run.formula.inputs for run in step.runs):
                try:
                    self._data_table(step, book)
                except Unsupported as problem:
                    self._refuse(step, book, str(problem))
            elif step.cascade:
                self._cascade(step, book)
            else:
                result = self._group(step, book)
        finally:
            # Only now, as a step may read a range around its own cells.
            for run in step.runs:
                self._copies.forget(run.area)
        if result and len(step.runs) == 1:
            self._copies.put(step.runs[0].area, *result)
        refused = defaultdict(set)
        for area, reason in book.refusals:
            refused[reason].add(area)
        step.problems += [Problem(self._names(areas), reason) for reason, areas in refused.items()]
        step.tainted = step.tainted or bool(step.problems) or self._found_marks(step)
        if not step.on_device and self.device.kind != "numpy":
            self.device.count_host_step()

    def _refuse(self, step: Step, book: Book, reason: str) -> None:
        step.reason = "not computed"
        for run in step.runs:
            store(book, run, run.positions, ERROR_CELL | UNSUPPORTED)
            book.refusals.append((run.area, reason))

    def _data_table(self, step: Step, book: Book) -> None:
        run, step.reason = step.runs[0], "a data table, with a calculation for each of its inputs"
        if step.cascade:
            raise Unsupported("a data table depends on its own results")
        # The values are tried in a copy of the workbook.
        outline = replace(self.outline, extents=list(self.spills.extents.values()))
        runs = trial_runs(self.runs, [cell for cell in run.formula.inputs or () if cell])
        grids = [grid.copy() for grid in self.grids]
        trial = Calculator(outline, grids, self.texts, runs, self.device, self._saved)

        def grid_with(changes: Mapping[Place, int]) -> Grid:
            trial.calculate(changes)
            return trial.grids[run.area.sheet]

        cells = table_cells(run, self.grids[run.area.sheet], grid_with)
        if cells.max() >= LEAST_MARK and not step.tainted:
            raise Unsupported("the data table's formula cannot be computed for some of its inputs")
        store(book, run, run.positions, cells[:, :, None])

    def _found_marks(self, step: Step) -> bool:
        return any(
            run.formula.indirect and self.grids[run.area.sheet].block(run.area).max() >= LEAST_MARK
            for run in step.runs
        )

    def _cascade(self, step: Step, book: Book) -> None:
        step.reason = "a cascade, computed cell after cell"
        if not any(run.formula.indirect or run.formula.spills for run in step.runs):
            step.kept = step.kept or order_of(step.runs)
            if not step.kept.circular:
                with suppress(Unsupported):
                    compute_cascade(book, step.runs, step.kept, tainted=step.tainted)
                    if not book.refusals:
                        return
                # Only cell by cell is it known which of them a refusal reaches.
                book.refusals.clear()
                book.forget()
        circular, iteration = compute_on_demand(book, step.runs), self.outline.iteration
        names = self._names(run.area for run in circular)
        if circular and iteration is None:
            step.problems = [Problem(names, "a circular reference")]
        elif circular and iteration:
            step.reason = "a circular reference, computed by iteration"
            if not iterate(book, step.runs, iteration, self._saved):
                _logger.warning("%s had not settled after %s iterations", names, iteration.count)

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
        store(book, run, positions, cells)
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
                        self.grids[run.area.sheet].fill(run.area, 0)
                        self._copies.forget(run.area)
        build(list(programs.values()), self.device)
        for step, program in programs.items():
            step.kept = program
        self._mark_pending(programs, book)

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
        if step.runs[0].formula.indirect:
            return "it finds its references as it is computed"
        if not self.uses_device():
            return "no OpenCL device" if self.device.kind == "numpy" else "the device has no float64"
        return ""

    def uses_device(self) -> bool:
        if not self.device.capabilities.fp64 and not self._warned:
            _logger.warning("%s has no float64, so formulas are computed on the host", self.device.name)
            self._warned = True
        return self.device.kind != "numpy" and self.device.capabilities.fp64

    def _names(self, given: Iterable[Rectangle], most: int = 4) -> str:
        areas = sorted(given)
        more = sum(area.size for area in areas[most:])
        return ", ".join(map(self.name, areas[:most])) + (f" and {more:,} more cells" if more else "")

    def report(self, step: Step) -> GroupReport:
        areas = [run.area for run in step.runs if not run.is_spilled]
        areas = [self.spills.extents.get(area[:3], area) if area.size == 1 else area for area in areas]
        count, place = sum(area.size for area in areas), "device" if step.on_device else "host"
        return GroupReport(self._names(areas), count, place, step.reason)
