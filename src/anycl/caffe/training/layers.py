"""The layers that only training has, and those that it runs differently, as functions of arrays."""

import math
from collections.abc import Callable
from typing import Any

import anycl.array as xp
from anycl import nn
from anycl.array.core import Array
from anycl.array.nn import losses
from anycl.array.nn.batch_norm import batch_normalized
from anycl.array.supplies import replace
from anycl.caffe.training.schema import Norm, Normalization
from anycl.errors import ModelError


def _paired(x: Array, targets: Array) -> Array:
    if targets.size != x.size:
        raise ModelError(f"its bottoms of shapes {x.shape} and {targets.shape} must be equally large")
    return xp.reshape(targets, x.shape)


def _classes(scores: Array, labels: Array, axis: int, options: Any = None) -> tuple[Array, Array, Array]:
    """The scores with their classes last, a label for each row, and whether it counts."""
    scores = xp.moveaxis(scores, axis, -1)
    if labels.size != math.prod(scores.shape[:-1]):
        raise ModelError(
            f"it needs {math.prod(scores.shape[:-1])} labels, and has some of shape {labels.shape}"
        )
    labels = xp.astype(xp.reshape(labels, scores.shape[:-1]), xp.int64)
    counted = _counted(labels, options)
    return scores, xp.where(counted, labels, 0), counted


def _counted(labels: Array, options: Any) -> Array:
    if options is not None and options.HasField("ignore_label"):
        return labels != options.ignore_label
    return xp.ones(labels.shape, dtype=bool)


def _normalized(each: Array, counted: Array, batch: int, options: Any, default: Normalization) -> Array:
    mode = options.normalization if options.HasField("normalization") else default
    if options.HasField("normalize") and not options.HasField("normalization"):
        mode = Normalization.VALID if options.normalize else Normalization.BATCH_SIZE
    valid = xp.maximum(xp.sum(xp.astype(counted, each.dtype)), 1)
    return xp.sum(xp.where(counted, each, 0)) / (each.size, valid, batch, 1)[mode]


def softmax_loss(layer: Any, x: Array, labels: Array) -> list[Array]:
    axis, options = layer.softmax_param.axis, layer.loss_param
    scores, labels, counted = _classes(x, labels, axis, options)
    batch = math.prod(x.shape[:axis])
    loss = _normalized(losses.cross_entropy(scores, labels), counted, batch, options, Normalization.VALID)
    return [loss, nn.softmax(x, axis)][: max(len(layer.top), 1)]


def sigmoid_loss(layer: Any, x: Array, targets: Array) -> list[Array]:
    targets, options = _paired(x, targets), layer.loss_param
    each = nn.binary_cross_entropy(x, targets, reduction="none")
    return [_normalized(each, _counted(targets, options), x.shape[0], options, Normalization.BATCH_SIZE)]


def euclidean_loss(layer: Any, x: Array, targets: Array) -> list[Array]:
    return [xp.sum(xp.square(x - _paired(x, targets))) / (2 * x.shape[0])]


def logistic_loss(layer: Any, x: Array, labels: Array) -> list[Array]:
    probabilities, labels, _ = _classes(xp.reshape(x, (x.shape[0], -1)), labels, 1)
    return [-xp.mean(xp.log(xp.maximum(losses.picked(probabilities, labels), 1e-20)))]


def hinge_loss(layer: Any, x: Array, labels: Array) -> list[Array]:
    scores, labels, _ = _classes(xp.reshape(x, (x.shape[0], -1)), labels, 1)
    is_right = xp.arange(scores.shape[1]) == labels[:, None]
    excess = nn.relu(1 + xp.where(is_right, -losses.picked(scores, labels)[:, None], scores))
    return [xp.sum(excess * excess if layer.hinge_loss_param.norm == Norm.L2 else excess) / x.shape[0]]


def contrastive_loss(layer: Any, first: Array, second: Array, similar: Array) -> list[Array]:
    options, batch = layer.contrastive_loss_param, first.shape[0]
    squares = xp.sum(xp.reshape(xp.square(first - _paired(first, second)), (batch, -1)), axis=1)
    if options.legacy_version:
        apart = nn.relu(options.margin - squares)
    else:
        apart = xp.square(nn.relu(options.margin - xp.sqrt(xp.maximum(squares, 1e-20))))
    return [xp.sum(xp.where(_paired(squares, similar) != 0, squares, apart)) / (2 * batch)]


def accuracy(layer: Any, x: Array, labels: Array) -> list[Array]:
    """A score that ties with the right one counts against it. A second top has each class's accuracy."""
    options = layer.accuracy_param
    scores, labels, counted = _classes(nn.stop_gradient(x), labels, options.axis, options)
    rivals = xp.sum(~(scores < losses.picked(scores, labels)[..., None]), axis=-1) - 1
    members = (xp.arange(scores.shape[-1]) == labels[..., None]) & counted[..., None]
    hits, totals = (
        xp.sum(xp.astype(each, x.dtype), axis=tuple(range(labels.ndim)))
        for each in (members & (rivals < options.top_k)[..., None], members)
    )
    shares = xp.sum(hits) / xp.maximum(xp.sum(totals), 1), hits / xp.maximum(totals, 1)
    return list(shares[: max(len(layer.top), 1)])


def dropout(layer: Any, x: Array) -> list[Array]:
    options = layer.dropout_param
    return [nn.dropout(x, options.dropout_ratio) * (1 if options.scale_train else 1 - options.dropout_ratio)]


def batch_norm(options: Any, x: Array, sums: list[Array], *, is_training: bool) -> Array:
    """Caffe keeps fading sums of the means, of the unbiased variances, and of the weights of those."""
    means, variances, total = sums
    images = x if x.ndim > 1 else x[:, None]
    if options.use_global_stats if options.HasField("use_global_stats") else not is_training:
        factor = xp.where(total == 0, 0, 1 / total)
        result = nn.batch_norm(images, means * factor, variances * factor, epsilon=options.eps)
        return xp.reshape(result, x.shape)
    result, mean, variance = batch_normalized(images, xp.ones_like(means), xp.zeros_like(means), options.eps)
    if is_training:
        count = x.size // means.size
        measured = mean, variance * (count / max(count - 1, 1)), xp.ones_like(total)
        for old, new in zip(sums, measured, strict=True):
            replace(old, old * options.moving_average_fraction + nn.stop_gradient(new))
    return xp.reshape(result, x.shape)


MEASURES: dict[str, Callable[..., list[Array]]] = {
    "accuracy": accuracy,
    "contrastiveloss": contrastive_loss,
    "euclideanloss": euclidean_loss,
    "hingeloss": hinge_loss,
    "multinomiallogisticloss": logistic_loss,
    "sigmoidcrossentropyloss": sigmoid_loss,
    "softmaxloss": softmax_loss,
    "softmaxwithloss": softmax_loss,
}
