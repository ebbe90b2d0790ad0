"""Products, inverses and determinants."""

from __future__ import annotations

import numpy as np

from anycl.sheet.cells import BOOLEAN, BOX, ERROR_CELL, NUM, NUMBER, PAYLOAD, VALUE, kinds_in
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.values import NO_ERROR, Value
from anycl.sheet.functions.registry import Cells, Failure, Table, Whole, function, of_arrays


@function("TRANSPOSE")
def transpose(table: Table) -> Area:
    return table.transposed()


@function("MMULT")
def matrix_product(frame: Frame, first: Table, second: Table) -> Value | Area:
    (height, depth), (other_depth, width) = first.fixed_shape, second.fixed_shape
    if depth != other_depth:
        return Value.of_error(VALUE)
    first, second = first.dense().full(), second.dense().full()
    left, right = (area.spread(area.cells.number) for area in (first, second))
    if first.is_blockwise and second.is_blockwise and all(isinstance(x, np.ndarray) for x in (left, right)):
        frame.afford(height * width, blockwise=True)
        product = (left[:, :, 0] @ right[:, :, 0])[:, :, None]
        result = Value(product, error=NO_ERROR if np.isfinite(product).all() else NUM)
    else:
        frame.afford(height * depth * width, blockwise=first.is_blockwise and second.is_blockwise)
        result = Value.of_number(op.reduce(left[:, :, None] * right[None], "sum", 1))
    for area in (second, first):
        result = result.after(
            area.fold(lambda cells: cells.failing(cells.holds(~NUMBER), VALUE).error, "first")
        )
    if op.is_known(result.error) and result.error:
        return Value.of_error(result.error)
    return Area(frame, (height, width), result)


def raise_first_error(*given: np.ndarray) -> None:
    for cells in given:
        if (errors := cells[cells >= ERROR_CELL]).size:
            raise Failure(int(errors[0] & PAYLOAD))


def only_numbers(cells: np.ndarray) -> np.ndarray:
    """Anything else among the cells is an error."""
    raise_first_error(cells)
    if (cells >= BOX).any():
        raise Failure(VALUE)
    return cells.view(np.float64)


def spelled_numbers(frame: Frame, cells: np.ndarray) -> np.ndarray:
    """As a vector, as the Analysis ToolPak takes them: text is converted, and a logical value is an error."""
    value = Value.of_cells(cells.ravel(), kinds_in(cells))
    numbers, errors = frame.number(value.failing(value.holds(BOOLEAN), VALUE))
    if np.any(errors):
        raise Failure(np.extract(errors, errors)[0])
    return np.broadcast_to(numbers, cells.size)


def numbers_among(cells: np.ndarray) -> np.ndarray:
    """As a vector, without text, logical values and blanks."""
    raise_first_error(cells)
    return cells[cells < BOX].view(np.float64)


def _square(cells: np.ndarray) -> np.ndarray:
    if cells.shape[0] != cells.shape[1]:
        raise Failure(VALUE)
    return only_numbers(cells)


@of_arrays("MDETERM")
def determinant(matrix: Cells) -> float:
    return float(np.linalg.det(_square(matrix)))


@of_arrays("MINVERSE")
def inverse(matrix: Cells) -> np.ndarray:
    try:
        return np.linalg.inv(_square(matrix))
    except np.linalg.LinAlgError:
        raise Failure(NUM) from None


@of_arrays("MUNIT")
def identity(frame: Frame, size: Whole) -> np.ndarray:
    if size < 1:
        raise Failure(VALUE)
    frame.afford(size * size, blockwise=True)
    return np.eye(size)
