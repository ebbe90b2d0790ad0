"""The steps of a calculation, in an order in which each has what it reads."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import Place
from anycl.sheet.engine.dependencies import components, dependency_graph, is_cycle
from anycl.sheet.engine.runs import Run


@dataclass(eq=False)
class Step:
    """Runs of one formula in one line that do not need one another, or a `cascade` of runs that do.

    A step without runs only passes on what it `needs`.
    """

    runs: list[Run]
    cascade: bool = False
    needs: list[Step] = field(default_factory=list)
    stale: bool = True
    tainted: bool = False  # some of its cells may be marked as not computed
    on_device: bool = False
    reason: str = ""  # why it was not on the device
    problems: list[Problem] = field(default_factory=list)
    kept: Any = None  # from one calculation to the next: its program, or the order of its cells

    @property
    def positions(self) -> np.ndarray:
        return np.sort(np.concatenate([run.positions for run in self.runs]))


@dataclass(frozen=True)
class Problem:
    """Cells that could not be computed, such as "Sheet1!C2:C100", and why."""

    cells: str
    message: str

    def __str__(self) -> str:
        return f"{self.cells}: {self.message}"


class Schedule:
    def __init__(self, runs: Sequence[Run], found: Mapping[Run, list[Rectangle]]) -> None:
        """`found` is what runs turned out to read, through INDIRECT and its like."""
        reads = [run.reads() + found.get(run, []) for run in runs]
        needs = dependency_graph(runs, reads)
        levels = [0] * len(needs)
        step_of: dict[int, Step] = {}
        steps: dict[Hashable, tuple[int, Step]] = {}
        for component in components(needs):
            own = [runs[node] for node in sorted(component) if node < len(runs)]
            outer = [needed for node in component for needed in needs[node] if needed in step_of]
            # Odd levels are for runs, and even ones for the nodes between them.
            level = max([levels[needed] for needed in outer], default=0)
            level += (2 if level % 2 else 1) if own else level % 2
            cascade = is_cycle(component, needs)
            batches = len(own) == 1 and not cascade and not own[0].block
            key = (level, own[0].formula, own[0].axis, own[0].line) if batches else component[0]
            _, step = steps.setdefault(key, (level, Step([], cascade)))
            step.runs += own
            step.needs += [step_of[needed] for needed in outer]
            for node in component:
                levels[node], step_of[node] = level, step
        self.steps = [step for _, step in sorted(steps.values(), key=lambda entry: entry[0])]
        self.volatile = [step for step in self.steps if any(run.formula.volatile for run in step.runs)]
        self.indirect = [step for step in self.steps if any(run.formula.indirect for run in step.runs)]
        self.step_of = {run: step_of[number] for number, run in enumerate(runs)}
        self._areas = np.array([area for areas in reads for area in areas], np.int64).reshape(-1, 5).T
        self._readers = [step_of[number] for number, areas in enumerate(reads) for _ in areas]

    def take_over(self, old: Schedule) -> None:
        """Keep what was done by the steps that both schedules have."""
        done = {(tuple(step.runs), step.cascade): step for step in old.steps if step.runs}
        for step in self.steps:
            if before := done.get((tuple(step.runs), step.cascade)):
                vars(step).update(vars(before), needs=step.needs)
            elif all(run.is_spilled for run in step.runs):
                step.stale, step.tainted = False, any(needed.tainted for needed in step.needs)

    def invalidate(self, changed: Iterable[Place]) -> None:
        """Make stale the steps that read these cells."""
        rows: dict[tuple[int, int], list[int]] = {}
        for sheet, row, column in sorted(changed):
            rows.setdefault((sheet, column), []).append(row)
        sheets, tops, lefts, bottoms, rights = self._areas
        for (sheet, column), rising in rows.items():
            hit = np.searchsorted(rising, tops) < np.searchsorted(rising, bottoms, "right")
            for place in np.flatnonzero(hit & (sheets == sheet) & (lefts <= column) & (column <= rights)):
                self._readers[place].stale = True

    def readers(self, area: Rectangle) -> list[Step]:
        sheets, tops, lefts, bottoms, rights = self._areas
        rows, columns = (
            (tops <= area.bottom) & (bottoms >= area.top),
            (lefts <= area.right) & (rights >= area.left),
        )
        return [self._readers[place] for place in np.flatnonzero((sheets == area.sheet) & rows & columns)]

    def stale_steps(self) -> list[Step]:
        """Makes stale, too, all that depends on a step that is."""
        for step in self.steps:
            step.stale = step.stale or any(needed.stale for needed in step.needs)
        return [step for step in self.steps if step.stale]
