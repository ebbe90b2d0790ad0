"""Losses, with a value for each example."""

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.custom_derivatives import with_derivative
from anycl.array.nn.norms import log_softmax
from anycl.graph import primitives


def picked(x: Array, labels: Array) -> Array:
    """The element of the last axis that each label names. A label out of range is an error."""
    labels, count = xp.astype(labels, xp.int64)[..., None], x.shape[-1]
    classes = x.like(primitives.keep(primitives.iota(count)))
    # A negative index would count from the end.
    values = xp.take_along_axis(x, xp.where(labels < 0, labels - count, labels), axis=-1)
    return with_derivative(values, [x], lambda _, g: [xp.where(classes == labels, g, 0)])[..., 0]


def cross_entropy(logits: Array, labels: Array, smoothing: float = 0.0) -> Array:
    """Between the softmax of the last axis, and a class's number or a probability for each class."""
    logarithms = log_softmax(logits)
    if labels.ndim == logits.ndim:
        losses = -xp.sum(xp.where(labels == 0, 0, logarithms * labels), axis=-1)
    else:
        losses = -picked(logarithms, labels)
    return losses * (1 - smoothing) - xp.mean(logarithms, axis=-1) * smoothing if smoothing else losses
