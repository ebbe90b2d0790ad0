"""Computes a group of cells as one plan on the device."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.array import Array, arange
from anycl.array.context import using
from anycl.execution.cache import PlanCache
from anycl.execution.stored import Stored
from anycl.execution.trace import Trace
from anycl.graph.primitives import placeholder
from anycl.graph.sizes import Scope
from anycl.runtime import Device
from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import NUMERAL, PAYLOAD, TEXT, TEXT_CELL, Unsupported, kinds_in
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Shape
from anycl.sheet.compute.frame import Book, Frame
from anycl.sheet.compute.operations import Index
from anycl.sheet.compute.signals import NeedsHost, OneByOne, Split
from anycl.sheet.compute.values import Value
from anycl.sheet.engine.runs import Run
from anycl.sheet.formula.evaluator import cells_of
from anycl.sheet.texts import Texts

_CELLS_AT_ONCE = 1 << 25


def _kinds(cells: np.ndarray, texts: Texts) -> int:
    """The kinds that a program must allow for. Text that spells no number can stay on the device."""
    kinds = kinds_in(cells)
    if kinds & TEXT and not texts.any_numeral(cells[cells >> 32 == TEXT_CELL >> 32] & PAYLOAD):
        return kinds & ~NUMERAL
    return kinds


class Copies:
    """Ranges that are on the device, with their kinds, until the cells change."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._held: dict[Rectangle, tuple[Stored, int]] = {}

    def get(self, book: Book, area: Rectangle) -> tuple[Stored, int]:
        if area not in self._held:
            cells = book.grids[area.sheet].block(area).flatten()
            self._held[area] = Stored.of(cells, self.device), _kinds(cells, book.texts)
        return self._held[area]

    def put(self, area: Rectangle, stored: Stored, kinds: int) -> None:
        self._held[area] = stored, kinds

    def forget(self, changed: Rectangle | None = None) -> None:
        if changed is None:
            self._held.clear()
        elif self._held:
            self._held = {area: copy for area, copy in self._held.items() if not area.overlaps(changed)}


@dataclass
class Program:
    """With a `reason`, the group runs on the host for as long as its inputs keep their kinds."""

    inputs: dict[Rectangle, int]
    reason: str = ""
    trace: Trace | None = None
    plans: PlanCache | None = None

    def suits(self, book: Book, copies: Copies) -> bool:
        found = ((copies.get(book, area)[1], kinds) for area, kinds in self.inputs.items())
        return all(now == then if self.reason else not now & ~then for now, then in found)

    def run(self, book: Book, copies: Copies, first: int) -> tuple[Stored, np.ndarray, int]:
        """The cells on the device, the same on the host, and their kinds."""
        assert self.plans is not None and self.trace is not None
        start = Stored.of(np.array([first]), copies.device)
        with copies.device.lock:
            plan = self.plans.find(self.trace, ()) or self.plans.add(self.trace, self.trace)
            (stored,) = plan.run([start, *[copies.get(book, area)[0] for area in self.inputs]])
            cells = stored.read()
        return stored, cells, _kinds(cells, book.texts)


def trace(book: Book, copies: Copies, run: Run, positions: np.ndarray) -> Program:
    """The program for the cells as they are now. It has no plan until it is built."""
    with copies.device.lock, using(copies.device, tracing=True):
        frame = _DeviceFrame(book, run.axis, run.line, positions, copies)
        try:
            result = cells_of(run.formula, frame, tainted=False)
        except (NeedsHost, Unsupported) as reason:
            return Program(frame.kinds, str(reason))
        except (OneByOne, Split):
            return Program(frame.kinds, "ranges that differ in shape from cell to cell")
        if not isinstance(result, Array) or result.node.static:
            return Program(frame.kinds, "it does not depend on what its cells hold")
        inputs = [array.node for array in (frame.start, *frame.inputs.values())]
        return Program(frame.kinds, trace=Trace(Scope(), inputs, [op.spread(result, (frame.count,)).node]))


def build(programs: Sequence[Program], device: Device) -> None:
    plans = PlanCache(device, specialize=True)
    with device.lock:
        plans.add_together({program.trace: program.trace for program in programs if program.trace})
    for program in programs:
        program.plans = plans


class _DeviceFrame(Frame):
    """Reads cells as the inputs of a plan."""

    on_host = False

    def __init__(self, book: Book, axis: int, line: int, positions: np.ndarray, copies: Copies) -> None:
        super().__init__(book, axis, line, positions)
        self._copies = copies
        self.start = self._placeholder(1)
        self.inputs: dict[Rectangle, Array] = {}
        self.kinds: dict[Rectangle, int] = {}
        self._values: dict[Any, Value] = {}
        self._memos: dict[Any, dict[Hashable, Any]] = {}

    def _placeholder(self, size: int) -> Array:
        return Array(placeholder((size,), np.dtype(np.int64)), self._copies.device)

    def _input(self, area: Rectangle) -> tuple[Array, int]:
        self.afford(area.size, blockwise=True)
        if area not in self.inputs:
            self.inputs[area], self.kinds[area] = (
                self._placeholder(area.size),
                self._copies.get(self.book, area)[1],
            )
        return self.inputs[area], self.kinds[area]

    def count_up(self, length: int) -> Index:
        return arange(length)

    def coordinate(self, axis: int) -> Index:
        return self.steps + self.start if axis == self.axis else super().coordinate(axis)

    def afford(self, cells: int, *, blockwise: bool = False) -> None:
        if cells * (1 if blockwise else self.count) > _CELLS_AT_ONCE:
            raise NeedsHost("arrays too large to compute for all cells at once")

    def cell(self, sheet: int, row: int, column: int, moves: bool) -> Value:
        further = (self.span - 1) * moves
        area = Rectangle(
            sheet, row, column, *((row, column + further) if self.axis else (row + further, column))
        )
        if area not in self._values:
            cells, kinds = self._input(area)
            self._values[area] = Value.of_cells(self.pick(cells) if moves else cells, kinds)
        return self._values[area]

    def block(self, area: Rectangle) -> tuple[Index, int]:
        cells, kinds = self._input(area)
        return op.reshape(cells, (*area.shape, 1)), kinds

    def memos_of(self, block: tuple[Rectangle, Shape, Hashable]) -> dict[Hashable, Any]:
        return self._memos.setdefault(block, {})

    def kinds_in(self, cells: np.ndarray) -> int:
        return _kinds(cells, self.texts)

    def constant(self, cell: int) -> Value:
        value = super().constant(cell)
        if value.kinds & TEXT:
            value.kinds = self.kinds_in(np.array([cell]))
        return value
