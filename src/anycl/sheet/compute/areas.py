"""Ranges and arrays, as all the cells that are being computed see them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from anycl.sheet.addresses import Rectangle
from anycl.sheet.cells import ERROR, ERROR_CELL, NOT_AVAILABLE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute import scalars
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Index, Logical
from anycl.sheet.compute.references import Reference
from anycl.sheet.compute.scalars import Scalar
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import NO_ERROR, Value
from anycl.sheet.compute.windows import Window

Measure = Callable[[Value], Any]
Shape = tuple[int, int]


class Area:
    """A block of cells, in arrays of [rows, columns, 1 or the cells being computed].

    With a `window`, each cell being computed sees some lines of the block; otherwise all of it. A whole
    column is not stored whole: where `stored` is less than `shape`, the last line stands for all the rest.
    """

    # Set where it stands for a reference that differs between the cells, or for a value in some of them.
    is_picked = False
    is_reference_in: Logical = op.YES

    def __init__(
        self,
        frame: Frame,
        shape: Shape,
        cells: Value | None = None,
        *,
        stored: Shape | None = None,
        window: Window | None = None,
    ) -> None:
        self.frame, self.shape, self.stored, self.window = frame, shape, stored or shape, window
        self.memos: dict[Hashable, Any] = {}
        if cells is not None:
            self.cells = cells

    def _cells(self) -> Value:
        return Value.of_cells(*self.boxed)

    def _boxed(self) -> tuple[Index, int]:
        return self.spread(self.cells.boxed()), self.cells.kinds

    @cached_property
    def cells(self) -> Value:
        return self.remember("cells", self._cells)

    @property
    def boxed(self) -> tuple[Index, int]:
        """The boxed cells, and the set of their kinds."""
        return self.remember("boxed", self._boxed)

    def remember(self, key: Hashable, work_out: Callable[[], Any]) -> Any:
        """What depends only on the cells is worked out once, even if many formulas read them."""
        if key not in self.memos:
            self.memos[key] = work_out()
        return self.memos[key]

    @property
    def is_blockwise(self) -> bool:
        """Whether one block serves all the cells being computed."""
        return not self.cells.varies

    @property
    def is_fixed(self) -> bool:
        return self.window is None and self.is_blockwise

    @property
    def fixed_shape(self) -> Shape:
        """The shape that every cell sees."""
        if self.window is None:
            return self.shape
        if not self.window.slides:
            raise OneByOne
        return self._along(self.shape, self.window.size)

    def extent(self, axis: int) -> Index:
        """How many rows or columns each cell sees."""
        if self.window and axis == self.frame.axis:
            return op.typed(self.window.size) if self.window.slides else self.window.stop - self.window.start
        return op.typed(self.shape[axis])

    def _along(self, shape: Shape, length: int) -> Shape:
        return (shape[0], length) if self.frame.axis else (length, shape[1])

    def spread(self, terms: Any) -> Any:
        if isinstance(terms, Scalar):
            if not terms.of_block:
                raise OneByOne
            return terms
        return op.spread(terms, (*self.stored, terms.shape[-1] if op.varies(terms) else 1))

    def lines(self, terms: Any) -> Any:
        """Terms of a blockwise area as a matrix, with a row for each line that a window can take."""
        matrix = self.spread(terms)[:, :, 0]
        return op.swap_axes(matrix) if self.window and self.frame.axis else matrix

    def flat(self, terms: Any) -> Any:
        return op.reshape(self.lines(terms), (-1,))

    def like(self, cells: Value) -> Area:
        return Area(self.frame, self.shape, cells, stored=self.stored, window=self.window)

    def seen_from(self, frame: Frame) -> Area:
        """A fixed area, for the cells of another frame."""
        if frame is self.frame:
            return self
        area = copy.copy(self)
        area.frame = frame
        return area

    def converted(self, convert: Callable[[Value], Value]) -> Area:
        return self.like(convert(self.cells))

    def fold(self, measure: Measure, reduction: str) -> Any:
        """Reduce the measure of each cell. See `operations.combine` for the reductions."""
        if self.is_fixed:
            return self.remember((measure, reduction), lambda: self.reduce(measure(self.cells), reduction))
        return self.reduce(measure(self.cells), reduction)

    def first_error(self) -> Index:
        return self.fold(_error_of, "first")

    def reduce(self, terms: Any, reduction: str) -> Any:
        if op.is_known(terms) and terms == op.neutral(reduction, terms.dtype):
            return terms
        if op.is_known(terms) and reduction == "sum" and terms.dtype == np.int64:
            return terms * self.extent(0) * self.extent(1)
        if isinstance(terms, Scalar):
            return self.reduce_in_cascade(terms, reduction, None, *self.bounds())
        terms = self.weighted(self.spread(terms), reduction)
        if reduction == "first":
            return self.reduce(self.ranked(terms), "min") & 31
        if self.window is None:
            return op.settled(op.reduce(terms, reduction, (0, 1)))
        return self.window.fold(op.reduce(self.lines(terms), reduction, 1), reduction)

    def bounds(self) -> tuple[Index, Index]:
        """Where each cell's window starts and stops among `flat` terms."""
        if self.window is None:
            return 0, math.prod(self.stored)
        across = self.stored[1 - self.frame.axis]
        return self.window.start * across, self.window.stop * across

    def reduce_in_cascade(
        self, terms: Scalar, reduction: str, order: Any, start: Index, stop: Index
    ) -> Scalar:
        """Reduce flat(terms)[order][start:stop], of cells that the cascade has only just computed."""
        if not terms.of_block or self.stored != self.shape:
            raise OneByOne
        term = scalars.as_function(terms, self.flat if order is None else lambda part: self.flat(part)[order])
        backward = self.window is not None and not self.window.stop_moves
        total = scalars.running(term, reduction, op.neutral(reduction, terms.dtype).item(), backward=backward)
        return scalars.call(total, (start, stop), terms.dtype)

    def ranked(self, errors: Index) -> Index:
        """Numbers whose least has the first error, row by row, in its lowest five bits."""
        order = op.reshape(op.count_up(math.prod(self.stored), errors), (*self.stored, 1))
        return op.where(errors != 0, order << 5 | errors, op.neutral("min", errors.dtype))

    def weighted(self, terms: Any, reduction: str) -> Any:
        """Count the last lines as often as they stand for."""
        for axis in (0, 1):
            repeats = self.shape[axis] - self.stored[axis] + 1
            if repeats > 1 and reduction in ("sum", "prod"):
                last = op.count_up(self.stored[axis], terms) == self.stored[axis] - 1
                repeated = terms * repeats if reduction == "sum" else op.pow(terms, float(repeats))
                terms = op.where(op.reshape(last, (1, -1, 1) if axis else (-1, 1, 1)), repeated, terms)
        return terms

    def at(self, row: Index, column: Index) -> Value:
        """A cell, counted from the corner of each window. Where that is outside, it is some other cell."""
        (cells, kinds), (height, width) = self.boxed, self.stored
        row, column = self.from_corner(row, column)
        place = op.clip(row, 0, height - 1) * width + op.clip(column, 0, width - 1)
        if op.varies(cells):
            place = place * self.frame.count + self.frame.count_up(self.frame.count)
        flat = self.remember("flat", lambda: op.reshape(cells, (-1,)))
        return Value.of_cells(op.take(flat, place), kinds)

    def from_corner(self, row: Index, column: Index) -> tuple[Index, Index]:
        start = self.window.start if self.window else 0
        row, column = op.typed(row), op.typed(column)
        return (row, column + start) if self.frame.axis else (row + start, column)

    def line(self, axis: int, number: int) -> Area:
        """One row (axis 0) or column (axis 1)."""
        if self.window and axis == self.frame.axis:
            return self.dense().line(axis, number)
        place = min(number, self.stored[axis] - 1)
        key = (slice(None),) * axis + (slice(place, place + 1),)
        shape, stored = ((size[0], 1) if axis else (1, size[1]) for size in (self.shape, self.stored))
        cells = self.cells.map(lambda part: self.spread(part)[key])
        return Area(self.frame, shape, cells, stored=stored, window=self.window)

    def dense(self) -> Area:
        """The same area with a block of its own for each cell."""
        if self.window is None:
            return self
        shape, stored, frame = self.fixed_shape, self._along(self.stored, self.window.size), self.frame
        frame.afford(math.prod(stored))
        lines = frame.count_up(self.window.size)[:, None] + frame.steps
        cells, kinds = self.boxed
        places = lines[:, None, :] * stored[1 - frame.axis] + frame.count_up(stored[1 - frame.axis])[:, None]
        cells = op.take(self.flat(cells), places)
        cells = op.swap_axes(cells) if frame.axis else cells
        return Area(frame, shape, Value.of_cells(cells, kinds), stored=stored)

    def storing(self, stored: Shape) -> Area:
        """The same area with more of its last lines written out."""
        if stored == self.stored:
            return self
        self.frame.afford(math.prod(stored), blockwise=self.is_blockwise)

        def lengthened(part: Any) -> Any:
            part = self.spread(part)
            for length in stored:
                if length > part.shape[0]:
                    part = op.concat([part, op.spread(part[-1:], (length - part.shape[0], *part.shape[1:]))])
                part = op.swap_axes(part)
            return part

        return Area(self.frame, self.shape, self.cells.map(lengthened), stored=stored, window=self.window)

    def full(self) -> Area:
        return self.storing(self.shape)

    def with_all_numbers(self) -> Area:
        """The area with no line that stands for many, unless that line is known to be blank."""
        return self.full()

    def transposed(self) -> Area:
        area = self.dense()
        cells = area.cells.map(lambda part: op.swap_axes(area.spread(part)))
        return Area(self.frame, area.shape[::-1], cells, stored=area.stored[::-1])

    def stretched(self, shape: Shape) -> Area:
        """As an operand of a larger array: a single line repeats, and what is missing is #N/A."""
        area = self.dense().full()
        cells, kinds = area.boxed
        for extent in shape:
            if cells.shape[0] == 1:
                cells = op.spread(cells, (extent, *cells.shape[1:]))
            elif cells.shape[0] < extent:
                cells, kinds = op.pad(cells, extent, ERROR_CELL | NOT_AVAILABLE), kinds | ERROR
            cells = op.swap_axes(cells[:extent])
        return Area(self.frame, shape, Value.of_cells(cells, kinds))


def _error_of(cells: Value) -> Index:
    return cells.error


class Single(Area):
    """An area of one cell. It is `direct` if it is a value rather than a reference."""

    def __init__(
        self, frame: Frame, value: Value, *, direct: bool = False, source: Reference | None = None
    ) -> None:
        super().__init__(frame, (1, 1), value)
        self.direct, self.source = direct, source

    def like(self, cells: Value) -> Area:
        return Single(self.frame, cells)

    def fold(self, measure: Measure, reduction: str) -> Any:
        return measure(self.cells)

    def reduce(self, terms: Any, reduction: str) -> Any:
        return terms if isinstance(terms, Scalar) or terms.ndim < 3 else op.settled(terms[0, 0])

    def at(self, row: Index, column: Index) -> Value:
        return self.cells

    def line(self, axis: int, number: int) -> Area:
        return self


class Range(Area):
    """Cells of a sheet, which are read when they are needed. `hull` holds what all the cells see."""

    def __init__(self, frame: Frame, hull: Rectangle, window: Window | None) -> None:
        grid = frame.book.grids[hull.sheet]
        used = (grid.height - hull.top, grid.width - hull.left)
        height, width = (min(size, max(most, 0) + 1) for size, most in zip(hull.shape, used, strict=True))
        super().__init__(frame, hull.shape, stored=(height, width), window=window)
        if window:
            self.stored = self._along(self.stored, window.length)
        self.hull = hull
        # Between the windows of cells that have gaps between them, there may be cells yet to be computed.
        if window is None or frame.span == frame.count:
            self.memos = frame.memos_of((hull, self.stored, window is not None and frame.axis == 1))

    @property
    def is_blockwise(self) -> bool:
        return True

    def _boxed(self) -> tuple[Index, int]:
        sheet, top, left, _, _ = self.hull
        height, width = self.stored
        return self.frame.block(Rectangle(sheet, top, left, top + height - 1, left + width - 1))

    def line(self, axis: int, number: int) -> Area:
        sheet, top, left, bottom, right = self.hull
        window = self.window
        if window and axis == self.frame.axis:
            if not window.start_moves:
                window, count = None, 1
            else:
                window, count = Window(self.frame, 1, True, True), self.frame.span
        else:
            count = 1
        if axis:
            return range_of(
                self.frame, Rectangle(sheet, top, left + number, bottom, left + number + count - 1), window
            )
        return range_of(
            self.frame, Rectangle(sheet, top + number, left, top + number + count - 1, right), window
        )

    def with_all_numbers(self) -> Area:
        return self


def picked(frame: Frame, value: Value) -> Single:
    """The value of a cell that each of the cells being computed has chosen for itself."""
    single = Single(frame, value)
    single.is_picked = True
    return single


def area_of(frame: Frame, cells: np.ndarray) -> Area:
    """Of a matrix of boxed cells."""
    block = cells[:, :, None]
    area = Area(frame, cells.shape, Value.of_cells(block, kinds := frame.kinds_in(block)))
    area.memos["boxed"] = block, kinds
    return area


def matrix_of(area: Area, *, whole: bool = True) -> np.ndarray:
    """The boxed cells, for code that runs on the host. If not `whole`, a last line may stand for many."""
    area.frame.require_host("a function of whole arrays")
    if not area.is_fixed:
        raise OneByOne
    cells = (area.full() if whole else area).boxed[0]
    if isinstance(cells, Scalar):
        raise OneByOne
    return cells[:, :, 0]


def same_shape(areas: Sequence[Area]) -> bool:
    first, *others = areas
    if all(area.window == first.window for area in others):
        return all(area.shape == first.shape for area in others)
    return all(area.fixed_shape == first.fixed_shape for area in others)


def aligned(areas: Sequence[Area], *, dense: bool = False) -> list[Area]:
    """Areas of one shape, with one window and blocks of one size, so that their cells pair up."""
    if dense or any(area.window != areas[0].window for area in areas):
        areas = [area.dense() for area in areas]
    stored = max(area.stored[0] for area in areas), max(area.stored[1] for area in areas)
    if dense or not all(area.is_blockwise for area in areas):
        areas[0].frame.afford(math.prod(stored))
    return [area.storing(stored) for area in areas]


def range_of(frame: Frame, hull: Rectangle, window: Window | None) -> Area:
    return (frame.range_type(hull) or Range)(frame, hull, window)


def elementwise(frame: Frame, function: Callable[..., Value], arguments: Sequence[Value | Area]) -> Area:
    """A function of single values, applied to each cell of the arguments that are areas."""
    areas = [argument for argument in arguments if isinstance(argument, Area)]
    dense = any(argument.varies for argument in arguments if isinstance(argument, Value))
    if not same_shape(areas):
        shapes = np.array([area.fixed_shape for area in areas])
        shape = int(shapes[:, 0].max()), int(shapes[:, 1].max())
        frame.afford(math.prod(shape), blockwise=not dense and all(area.is_fixed for area in areas))
        areas = [area.stretched(shape) for area in areas]
    areas = aligned(areas, dense=dense)
    cells = iter([area.cells for area in areas])
    result = function(*[next(cells) if isinstance(argument, Area) else argument for argument in arguments])
    return areas[0].like(result)


def first_error(areas: Sequence[Area]) -> Index:
    error = NO_ERROR
    for area in areas:
        error = op.combine("first", error, area.first_error())
    return error
