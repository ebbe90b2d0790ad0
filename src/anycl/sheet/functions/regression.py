"""Least squares in several variables. It runs on the host, once for each cell that has its own data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anycl.sheet.cells import NOT_AVAILABLE, NUMBER, REF, VALUE
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, first_error
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Logical
from anycl.sheet.compute.signals import NeedsHost, OneByOne
from anycl.sheet.compute.values import OMITTED, Value
from anycl.sheet.functions.registry import Table, function

_DEPENDENT = 1e-12  # a variable that has less than this share of its own is dropped


class _Fit(NamedTuple):
    """Slopes, and then the intercept."""

    coefficients: np.ndarray
    errors: np.ndarray
    explained: float
    residual: float
    variables: int
    freedom: int


def _given(area: Area | None) -> Area | None:
    return None if isinstance(area, Single) and area.cells is OMITTED else area


def _numbers(area: Area) -> np.ndarray:
    if not area.frame.on_host:
        raise NeedsHost("least squares")
    if not area.is_fixed:
        raise OneByOne
    return np.asarray(area.spread(area.cells.number))[:, :, 0]


def _error_in(*given: Area | None) -> int:
    areas = [area for area in given if area is not None]
    for area in areas:
        _numbers(area)
    others = any(area.fold(lambda cells: op.where(cells.holds(NUMBER), 0, 1), "max") for area in areas)
    return op.uniform(first_error(areas)) or (VALUE if others else 0)


def _variables(x: np.ndarray, y: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`x` with a column for each variable, where `known` has the variables of `y`."""
    return x.reshape(-1, 1) if known.shape == y.shape else x if y.shape[1] == 1 else x.T


def _data(known_y: Area, known_x: Area | None) -> tuple[np.ndarray, np.ndarray] | None:
    y = _numbers(known_y.full())
    x = np.arange(1.0, y.size + 1).reshape(y.shape) if known_x is None else _numbers(known_x.full())
    fits = x.shape == y.shape or (1 in y.shape and len(_variables(x, y, x)) == y.size)
    return (y, x) if fits else None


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
    spreads = np.append(spreads, 1 / len(y) + ((centre_x[kept] @ inverse) ** 2).sum())
    coefficients = np.append(slopes, centre_y - centre_x @ slopes)
    return _Fit(
        coefficients, np.sqrt(spreads * residual / freedom), fitted @ fitted, residual, len(kept), freedom
    )


@function("LINEST")
def linear_estimate(
    frame: Frame,
    known_y: Table,
    known_x: Table | None = None,
    constant: Value = OMITTED,
    statistics: Logical = False,
) -> Value | Area:
    if error := _error_in(known_y, _given(known_x)) or op.uniform(frame.logical(constant)[1]):
        return Value.of_error(error)
    if (data := _data(known_y, _given(known_x))) is None:
        return Value.of_error(REF)
    y, x = data
    intercept = constant is OMITTED or bool(op.uniform(frame.logical(constant)[0]))
    fit = _fit(y.ravel(), _variables(x, y, x), intercept)
    table = np.zeros((5, len(fit.coefficients)))
    table[:2] = np.roll(np.stack([fit.coefficients, fit.errors])[:, ::-1], -1, axis=1)
    variance = fit.residual / np.float64(fit.freedom)
    table[2:, :2] = [
        [fit.explained / (fit.explained + fit.residual), np.sqrt(variance)],
        [fit.explained / fit.variables / variance, fit.freedom],
        [fit.explained, fit.residual],
    ]
    unused = np.zeros(table.shape, bool)
    unused[2:, 2:], unused[1, -1] = True, not intercept
    rows = 5 if op.uniform(statistics) else 1
    cells = Value.of_number(table[:rows, :, None]).failing(unused[:rows, :, None], NOT_AVAILABLE)
    return Area(frame, (rows, table.shape[1]), cells)


@function("TREND")
def trend(
    frame: Frame,
    known_y: Table,
    known_x: Table | None = None,
    new_x: Table | None = None,
    constant: Logical = True,
) -> Value | Area:
    known_x, new_x = _given(known_x), _given(new_x)
    if error := _error_in(known_y, known_x, new_x):
        return Value.of_error(error)
    if (data := _data(known_y, known_x)) is None:
        return Value.of_error(REF)
    y, x = data
    *slopes, intercept = _fit(y.ravel(), _variables(x, y, x), bool(op.uniform(constant))).coefficients
    new = x if new_x is None else _numbers(new_x.full())
    if _variables(new, y, x).shape[1] != len(slopes):
        return Value.of_error(REF)
    values = _variables(new, y, x) @ slopes + intercept
    values = values.reshape(new.shape if x.shape == y.shape else (-1, 1) if y.shape[1] == 1 else (1, -1))
    return Area(frame, values.shape, Value.of_number(values[:, :, None]))
