"""Computes cells with NumPy."""

import numpy as np

from anycl.sheet.compute.frame import Book, Frame
from anycl.sheet.engine.runs import Run
from anycl.sheet.formula.evaluator import cells_of, in_batches


def places_of(book: Book, run: Run, positions: np.ndarray) -> np.ndarray:
    """Where cells of the run's line are in its sheet's array."""
    starts = book.grids[run.area.sheet].starts
    return starts[positions] + run.line if run.axis else starts[run.line] + positions


def block_places(book: Book, run: Run) -> np.ndarray:
    sheet, top, left, bottom, right = run.area
    return book.grids[sheet].starts[left : right + 1] + np.arange(top, bottom + 1)[:, None]


def compute_cells(book: Book, run: Run, positions: np.ndarray, *, tainted: bool) -> None:
    """Compute the run's formula at these places of its line, or its whole block."""
    cells = book.grids[run.area.sheet].cells
    if run.block:
        frame = Frame(book, 0, run.area.left, np.array([run.area.top]))
        block = cells_of(run.formula, frame, tainted=tainted, shape=run.area.shape)
        cells[block_places(book, run)[:, :, None]] = block
        return

    def compute(batch: np.ndarray) -> None:
        frame = Frame(book, run.axis, run.line, positions[batch])
        cells[places_of(book, run, frame.positions)] = cells_of(run.formula, frame, tainted=tainted)

    in_batches(len(positions), compute)
