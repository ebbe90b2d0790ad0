"""Means and sums of squares about the mean, without the cancellation of the one-pass formula."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, NamedTuple

from anycl.sheet.cells import NUMBER
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, aligned
from anycl.sheet.compute.keys import FEW_CELLS
from anycl.sheet.compute.operations import Logical, Number
from anycl.sheet.compute.windows import Piece


class Moments(NamedTuple):
    """A mean is kept as one of the numbers and a drift from it, so that two close means subtract well."""

    total: Number  # how many pairs
    origins: list[Number]  # of x, and of y if there is one
    drifts: list[Number]
    xx: Number
    yy: Number
    xy: Number

    @property
    def mean_x(self) -> Number:
        return self.origins[0] + self.drifts[0]

    @property
    def mean_y(self) -> Number:
        return self.origins[-1] + self.drifts[-1]


def merged(first: Moments, second: Moments) -> Moments:
    total = first.total + second.total
    share = second.total / op.maximum(total, 1.0)
    origins, drifts, steps = [], [], []
    for origin, drift, other_origin, other_drift in zip(*first[1:3], *second[1:3], strict=True):
        step = op.where(first.total * share > 0, (other_origin - origin) + (other_drift - drift), 0.0)
        origins.append(op.where(first.total > 0, origin, other_origin))
        drifts.append(op.where(first.total > 0, drift + step * share, other_drift))
        steps.append(step)
    between = _products(steps, lambda product: product * first.total * share)
    sums = [one + other + extra for one, other, extra in zip(first[3:], second[3:], between, strict=True)]
    return Moments(total, origins, drifts, *sums)


def moments_of(x: Area, y: Area | None = None) -> Moments:
    """Of the places where both areas hold numbers."""
    window = x.window
    small = window is not None and window.slides and math.prod(x.fixed_shape) <= FEW_CELLS
    areas = aligned([x] if y is None else [x, y], dense=small)
    area, valid = areas[0], reduce(op.both, [area.cells.holds(NUMBER) for area in areas])
    numbers = [op.where(valid, area.cells.number, 0.0) for area in areas]
    if area.window is None:
        return _in_two_passes(area, valid, numbers)
    lines = [area.lines(part) for part in (op.where(valid, 1.0, 0.0), *numbers)]
    return reduce(merged, [_by_scans(piece, *lines) for piece in area.window.pieces()])


def _products(offsets: list[Number], add_up: Any) -> tuple[Number, Number, Number]:
    xx = add_up(offsets[0] * offsets[0])
    if len(offsets) == 1:
        return xx, xx, xx
    return xx, add_up(offsets[1] * offsets[1]), add_up(offsets[0] * offsets[1])


def _in_two_passes(area: Area, valid: Logical, numbers: list[Number]) -> Moments:
    def add_up(terms: Number) -> Number:
        return area.reduce(terms, "sum")

    total = add_up(op.where(valid, 1.0, 0.0))
    origins, drifts, offsets = [], [], []
    for x in numbers:
        # Measured from one of the numbers, equal numbers are exactly 0.
        origin = op.where(total > 0, area.reduce(op.where(valid, x, -math.inf), "max"), 0.0)
        drift = add_up(op.where(valid, x - origin, 0.0)) / op.maximum(total, 1.0)
        origins.append(origin)
        drifts.append(drift)
        offsets.append(op.where(valid, x - origin - drift, 0.0))
    return Moments(total, origins, drifts, *_products(offsets, add_up))


def _by_scans(piece: Piece, weights: Number, *numbers: Number) -> Moments:
    """Each scan measures from its own first number, which is in every prefix that has any."""

    def add_up(terms: Number) -> Number:
        return piece.collect(op.scan(op.reduce(terms, "sum", 2), "sum"))

    weights = piece.arrange(weights, 0.0)
    rows, length, across = weights.shape
    order = op.where(
        weights > 0, op.reshape(op.count_up(length * across, weights), (length, across)), 1 << 62
    )
    is_first = (weights > 0) & (order == op.reshape(op.reduce(order, "min", (1, 2)), (rows, 1, 1)))
    total = add_up(weights)
    divisor = op.maximum(total, 1.0)
    origins, offsets = [], []
    for x in numbers:
        x = piece.arrange(x, 0.0)
        origin = op.reshape(op.reduce(op.where(is_first, x, 0.0), "sum", (1, 2)), (rows, 1))
        origins.append(op.where(total > 0, piece.collect(op.spread(origin, (rows, length))), 0.0))
        offsets.append((x - origin[:, :, None]) * weights)
    sums = [add_up(offset) for offset in offsets]
    xx, yy, xy = _products(offsets, add_up)
    return Moments(
        total,
        origins,
        [each / divisor for each in sums],
        op.maximum(xx - sums[0] * sums[0] / divisor, 0.0),
        op.maximum(yy - sums[-1] * sums[-1] / divisor, 0.0),
        xy - sums[0] * sums[-1] / divisor,
    )
