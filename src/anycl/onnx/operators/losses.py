"""Loss functions."""

import anycl.array as xp
from anycl.array import Array, nn
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import computed_as
from anycl.onnx.registry import operator


@operator("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    if reduction not in ("none", "sum", "mean"):
        raise ModelError(f"there is no reduction {reduction!r}")
    if x.ndim < 2 or target.shape != (x.shape[0], *x.shape[2:]):
        raise InputError(f"targets of shape {target.shape} do not fit scores of shape {x.shape}")
    counted = xp.ones(target.shape, dtype=bool)
    if ignore_index is not None:
        counted = xp.astype(target, "int64") != ignore_index
        target = xp.where(counted, target, 0)
    sums = computed_as(x.dtype)
    weights = xp.ones((), dtype=sums) if weight is None else xp.astype(xp.take(weight, target, axis=0), sums)
    losses = xp.where(counted, -xp.take_along_axis(x, target[:, None], axis=1)[:, 0] * weights, 0)
    if reduction != "none":
        losses = xp.sum(losses)
    if reduction == "mean":
        losses = losses / xp.sum(xp.where(counted, weights, 0))
    return xp.astype(losses, x.dtype)


@operator("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    logarithms = nn.log_softmax(xp.astype(scores, computed_as(scores.dtype)), 1)
    loss = negative_log_likelihood(
        logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return xp.astype(loss, scores.dtype), xp.astype(logarithms, scores.dtype)
