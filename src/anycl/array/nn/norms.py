"""Softmax and normalisation."""

from anycl.array.core import Array
from anycl.array.creation import astype
from anycl.array.custom_derivatives import with_derivative
from anycl.array.elementwise import exp, log1p, where
from anycl.array.manipulation import moveaxis, reshape
from anycl.array.statistics import reduce as reduce_axes
from anycl.graph import primitives
from anycl.graph.sizes import product


def softmax(x: Array, axis: int = -1) -> Array:
    return moveaxis(x.like(primitives.softmax(moveaxis(x, axis, -1).node)), -1, axis)


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - reduce_axes(x, "max", axis, True)
    # The largest term is exactly 1. Summing the others apart keeps a log-probability near 0 accurate.
    others = reduce_axes(where(shifted == 0, 0, exp(shifted)), "sum", axis, True)
    ties = reduce_axes(astype(shifted == 0, x.dtype), "sum", axis, True)
    return with_derivative(
        shifted - log1p(others + (ties - 1)),
        [x],
        lambda y, g: [g - exp(y) * reduce_axes(g, "sum", axis, True)],
    )


def normalize(x: Array, first_axis: int, epsilon: float, *, center: bool = True) -> Array:
    """Layer norm, or RMS norm if not `center`, over the axes from `first_axis` on, with no scale or shift."""
    rows = reshape(x, (*x.shape[:first_axis], product(x.shape[first_axis:])))
    return reshape(x.like(primitives.normalize(rows.node, epsilon, center=center)), x.shape)
