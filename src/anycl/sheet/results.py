"""The values of a workbook after one calculation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from anycl.errors import InputError
from anycl.sheet.addresses import Rectangle, parse_rectangle
from anycl.sheet.cells import BOOLEAN, BOX, LEAST_MARK, Grid, check_cell_count, kinds_in
from anycl.sheet.engine.calculator import Calculator, GroupReport
from anycl.sheet.engine.schedule import Problem, Step
from anycl.sheet.texts import Texts

_MOST_GROUPS_LISTED = 40


class UnknownSheetError(InputError, KeyError):
    def __str__(self) -> str:
        return self.args[0]


def sheet_number(titles: Sequence[str], title: str) -> int:
    lower = [known.lower() for known in titles]
    if not isinstance(title, str) or title.lower() not in lower:
        raise UnknownSheetError(f"the workbook has no sheet {title!r}; it has {', '.join(map(repr, titles))}")
    return lower.index(title.lower())


def as_array(cells: np.ndarray, texts: Texts) -> np.ndarray:
    """float64 or bool if all the cells are, and otherwise objects."""
    boxed = cells >= BOX
    numbers = np.where(boxed, 0, cells).view(np.float64) + 0.0
    if not boxed.any():
        return numbers
    if kinds_in(cells) == BOOLEAN:
        return (cells & 1).astype(bool)
    distinct, which = np.unique(cells[boxed], return_inverse=True)
    objects = numbers.astype(object)
    objects[boxed] = np.array(list(map(texts.unbox, distinct.tolist())), object)[which]
    return objects


class SheetValues:
    """`["C2"]` is a float, str, bool, CellError or None. `["C2:D9"]` is a NumPy matrix."""

    def __init__(self, grid: Grid, texts: Texts) -> None:
        self._grid, self._texts = grid, texts

    def __getitem__(self, address: str) -> Any:
        area = parse_rectangle(0, str(address))
        if ":" not in address:
            return self._texts.unbox(self._grid.at(area.top, area.left))
        check_cell_count(area.size)
        return as_array(self._grid.block(area), self._texts)


class Results(Mapping[str, SheetValues]):
    """Each sheet's values, by its name. Later calculations do not change them."""

    def __init__(self, calculator: Calculator, steps: list[Step], inputs: list[Rectangle]) -> None:
        self._titles, self._device_name = calculator.titles, calculator.device.name
        self._grids, self._texts = [grid.copy() for grid in calculator.grids], calculator.texts
        self._groups: list[GroupReport] = list(map(calculator.report, steps))
        self._inputs, self._extents = inputs, list(calculator.spills.extents.values())
        self.problems: list[Problem] = calculator.problems()

    def __getitem__(self, title: str) -> SheetValues:
        return SheetValues(self._grids[sheet_number(self._titles, title)], self._texts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._titles)

    def __len__(self) -> int:
        return len(self._titles)

    def _marked(self) -> int:
        """How many cells were not computed, with those that depend on them."""
        return sum(int((grid.cells >= LEAST_MARK).sum()) for grid in self._grids)

    def explain(self) -> str:
        """Which groups of cells this calculation computed, and where."""
        largest = sorted(range(len(self._groups)), key=lambda number: -self._groups[number].count)
        listed = [self._groups[number] for number in sorted(largest[:_MOST_GROUPS_LISTED])]
        width = max((len(group.cells) for group in listed), default=0)
        lines = [
            f"{group.cells:{width}}  {group.count:>9,}  {group.place}"
            + f": {group.reason}" * bool(group.reason)
            for group in listed
        ]
        if len(largest) > len(listed):
            lines.append(f"and {len(largest) - len(listed):,} smaller groups")
        for place, name in (("device", self._device_name), ("host", "the host")):
            if counts := [group.count for group in self._groups if group.place == place]:
                lines.append(f"{_counted(sum(counts), 'cell')} in {_counted(len(counts), 'group')} on {name}")
        return "\n".join(lines) or "no formula needed computing"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
