"""Least squares in several variables. It runs on the host, once for each cell that has its own data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anycl.sheet.cells import ERROR_CELL, NOT_AVAILABLE, NUM, REF, cells_of_numbers
from anycl.sheet.compute.operations import Logical
from anycl.sheet.functions.matrices import only_numbers
from anycl.sheet.functions.registry import Cells, Failure, of_arrays

_DEPENDENT = 1e-12  # a variable that has less than this share of its own is dropped
_NOISE = 1e-30  # and less than this share of the squares is left by rounding in a perfect fit


class _Fit(NamedTuple):
    """Slopes, and then the intercept."""

    coefficients: np.ndarray
    errors: np.ndarray
    explained: float
    residual: float
    variables: int
    freedom: int


def _variables(x: np.ndarray, y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`x` with a column for each variable, where `known` has the variables of `y`."""
    return x.reshape(-1, 1) if known.shape == y.shape else x if y.shape[1] == 1 else x.T


def _data(
    known_y: np.ndarray, known_x: np.ndarray | None, exponential: bool
) -> tuple[np.ndarray, np.ndarray]:
    x = cells_of_numbers(np.arange(known_y.size).reshape(known_y.shape) + 1) if known_x is None else known_x
    if x.shape != known_y.shape and not (
        1 in known_y.shape and len(_variables(x, known_y, x)) == known_y.size
    ):
        raise Failure(REF)
    y, x = only_numbers(known_y), only_numbers(x)
    if exponential and y.min() <= 0:
        raise Failure(NUM)
    return np.log(y) if exponential else y, x


def _fit(y: np.ndarray, x: np.ndarray, intercept: bool) -> _Fit:
    centre_x, centre_y = x.mean(0) * intercept, y.mean() * intercept
    x, y = x - centre_x, y - centre_y
    kept: list[int] = []
    for column in range(x.shape[1]):
        own = np.linalg.qr(x[:, [*kept, column]]).R[-1, -1] if len(kept) < len(x) else 0
        if abs(own) > _DEPENDENT * np.linalg.norm(x[:, column]):
            kept.append(column)
    basis, triangle = np.linalg.qr(x[:, kept])
    inverse, slopes, spreads = np.linalg.inv(triangle), np.zeros(x.shape[1]), np.zeros(x.shape[1])
    slopes[kept], spreads[kept] = inverse @ (basis.T @ y), (inverse**2).sum(1)
    fitted, freedom = x @ slopes, len(y) - len(kept) - intercept
    residual = ((y - fitted) ** 2).sum()
    residual *= residual > _NOISE * (y @ y)
    spreads = np.append(spreads, 1 / len(y) + ((centre_x[kept] @ inverse) ** 2).sum())
    coefficients = np.append(slopes, centre_y - centre_x @ slopes)
    return _Fit(
        coefficients, np.sqrt(spreads * residual / freedom), fitted @ fitted, residual, len(kept), freedom
    )


def _least_squares(estimate_name: str, trend_name: str, *, exponential: bool) -> None:
    """An exponential curve is a straight line through the logarithms."""

    @of_arrays(estimate_name)
    def estimate(
        known_y: Cells, known_x: Cells | None = None, intercept: Logical = True, statistics: Logical = False
    ) -> np.ndarray:
        y, x = _data(known_y, known_x, exponential)
        fit = _fit(y.ravel(), _variables(x, y, x), intercept)
        table = np.zeros((5, len(fit.coefficients)))
        coefficients = np.exp(fit.coefficients) if exponential else fit.coefficients
        table[:2] = np.roll(np.stack([coefficients, fit.errors])[:, ::-1], -1, axis=1)
        variance = fit.residual / np.float64(fit.freedom)
        table[2:, :2] = [
            [fit.explained / (fit.explained + fit.residual), np.sqrt(variance)],
            [fit.explained / fit.variables / variance, fit.freedom],
            [fit.explained, fit.residual],
        ]
        unused = np.zeros(table.shape, bool)
        unused[2:, 2:], unused[1, -1] = True, not intercept
        return np.where(unused, ERROR_CELL | NOT_AVAILABLE, cells_of_numbers(table))[: 5 if statistics else 1]

    @of_arrays(trend_name)
    def trend(
        known_y: Cells, known_x: Cells | None = None, new_x: Cells | None = None, intercept: Logical = True
    ) -> np.ndarray:
        y, x = _data(known_y, known_x, exponential)
        *slopes, constant = _fit(y.ravel(), _variables(x, y, x), intercept).coefficients
        new = x if new_x is None else only_numbers(new_x)
        if _variables(new, y, x).shape[1] != len(slopes):
            raise Failure(REF)
        values = _variables(new, y, x) @ slopes + constant
        values = values.reshape(new.shape if x.shape == y.shape else (-1, 1) if y.shape[1] == 1 else (1, -1))
        return np.exp(values) if exponential else values


_least_squares("LINEST", "TREND", exponential=False)
_least_squares("LOGEST", "GROWTH", exponential=True)
