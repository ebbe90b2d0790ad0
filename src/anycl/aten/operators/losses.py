"""The loss behind cross-entropy, and what mixed precision needs. PyTorch decomposes other losses."""

from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.aten.operators.indexing import from_start
from anycl.aten.registry import cast, operator, widened

_NONE, _MEAN = 0, 1


def _shares(x: Array, labels: Array, weights: Array | None, ignored: int) -> tuple[Array, Array]:
    """Each example's class, along the axis of the classes, and how much it counts."""
    axis = min(x.ndim - 1, 1)
    labels = xp.expand_dims(labels, axis) if labels.ndim < x.ndim else labels
    classes = xp.where(labels == ignored, 0, from_start(labels, x.shape[axis]))
    share = xp.ones((), widened(x).dtype) if weights is None else xp.take(widened(weights), classes)
    return classes, xp.where(labels == ignored, 0, share)


@operator("nll_loss_forward", "nll_loss2d_forward")
def likelihood_loss(
    x: Array, labels: Array, weights: Any, reduction: int, ignored: int
) -> tuple[Array, Array]:
    (classes, shares), axis = _shares(x, labels, weights, ignored), min(x.ndim - 1, 1)
    losses = xp.where(shares == 0, 0, -xp.take_along_axis(x, classes, axis) * shares)
    if reduction == _NONE and axis:
        return xp.squeeze(losses, axis), xp.zeros(())
    total = xp.sum(shares)
    return xp.sum(losses) / total if reduction == _MEAN else xp.sum(losses), total


@operator("nll_loss_backward", "nll_loss2d_backward")
def likelihood_loss_backward(
    g: Array, x: Array, labels: Array, weights: Any, reduction: int, ignored: int, total: Array
) -> Array:
    classes, shares = _shares(x, labels, weights, ignored)
    g = widened(xp.expand_dims(g, 1) if reduction == _NONE and x.ndim > 1 else g)
    places = xp.reshape(xp.arange(x.shape[min(x.ndim - 1, 1)]), (-1, *[1] * (x.ndim - 2)))
    return xp.where(
        (places == classes) & (shares != 0), -shares * (g / total if reduction == _MEAN else g), 0
    )


@operator("multi_margin_loss_backward")
def margin_loss_backward(
    g: Array, x: Array, labels: Array, power: int, margin: Any, weights: Any = None, reduction: int = _MEAN
) -> Array:
    rows, labels = xp.reshape(widened(x), (labels.size, -1)), xp.reshape(labels, (-1, 1))
    excess, is_label = margin - xp.take_along_axis(rows, labels, 1) + rows, xp.arange(rows.shape[1]) == labels
    slopes = xp.where((excess > 0) & ~is_label, excess * 2 if power == 2 else xp.ones_like(excess), 0)
    slopes = xp.where(is_label, -xp.sum(slopes, 1, keepdims=True), slopes) * xp.reshape(g, (-1, 1))
    slopes = slopes if weights is None else slopes * xp.take(weights, labels)
    return xp.reshape(slopes / (rows.size if reduction == _MEAN else rows.shape[1]), x.shape)


@operator("_amp_update_scale")
def update_loss_scale(
    scale: Array, successes: Array, has_overflowed: Array, growth: float, backoff: float, interval: int
) -> Array:
    failed = xp.reshape(cast(has_overflowed, xp.bool), scale.shape)
    is_due = successes + 1 == interval
    grown = xp.where(is_due & xp.isfinite(scale * growth), scale * growth, scale)
    successes[...] = xp.where(failed | is_due, 0, successes + 1)
    return xp.where(failed, scale * backoff, grown)
