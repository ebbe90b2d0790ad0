"""Losses, with a value for each example."""

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.custom_derivatives import is_differentiating, stop_gradient, with_derivative
from anycl.array.nn.norms import log_softmax
from anycl.graph import primitives


def _is_label(x: Array, labels: Array) -> Array:
    return x.like(primitives.keep(primitives.iota(x.shape[-1]))) == xp.astype(labels, xp.int64)[..., None]


def picked(x: Array, labels: Array) -> Array:
    """The element of the last axis that each label names. A label out of range is an error."""
    places = xp.astype(labels, xp.int64)[..., None]
    # A negative index would count from the end.
    values = xp.take_along_axis(x, xp.where(places < 0, places - x.shape[-1], places), axis=-1)
    is_label = _is_label(x, labels)
    return with_derivative(values, [x], lambda _, g: [xp.where(is_label, g, 0)])[..., 0]


def cross_entropy(logits: Array, labels: Array, smoothing: float = 0.0) -> Array:
    """Between the softmax of the last axis, and a class's number or a probability for each class."""
    if labels.ndim < logits.ndim:
        return _of_classes(logits, labels, smoothing)
    logarithms = log_softmax(logits)
    losses = -xp.sum(xp.where(labels == 0, 0, logarithms * labels), axis=-1)
    return losses * (1 - smoothing) - xp.mean(logarithms, axis=-1) * smoothing if smoothing else losses


def _of_classes(logits: Array, labels: Array, smoothing: float) -> Array:
    """Reads the logits twice, and once more for their gradient. Nothing else of their size is stored."""
    peak = stop_gradient(xp.max(logits, axis=-1))
    if is_differentiating():
        peak = peak.like(primitives.early(peak.node))  # or the shifted logits are stored in its place
    shifted, own = logits - peak[..., None], picked(logits, labels) - peak
    # Summing the other classes apart keeps a loss near 0 accurate.
    others = xp.sum(xp.where(_is_label(logits, labels), 0, xp.exp(shifted)), axis=-1)
    target = own * (1 - smoothing) + xp.mean(shifted, axis=-1) * smoothing if smoothing else own
    return xp.log1p(others + xp.expm1(own)) - target
