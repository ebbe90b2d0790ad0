"""What the classifiers and regressors of ai.onnx.ml share: rows of features in, scores and labels out."""

import math
from collections.abc import Sequence

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import constant
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT32, INT64


def as_rows(x: Array) -> Array:
    if x.ndim not in (1, 2):
        raise InputError(f"the features must be a row or a matrix, got shape {x.shape}")
    return x if x.ndim == 2 else x[None]


def floats(values: Sequence[float]) -> Array:
    return constant(np.array(values, FLOAT32))


def _probit(p: Array) -> Array:
    """Winitzki's approximation of the inverse error function, which the standard's reference uses."""
    x, shape = 2 * p - 1, 0.147
    logarithm = xp.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * shape) + logarithm / 2
    return math.sqrt(2) * xp.sign(x) * xp.sqrt(xp.sqrt(middle * middle - logarithm / shape) - middle)


def transformed(scores: Array, post_transform: str) -> Array:
    match post_transform:
        case "NONE":
            return scores
        case "LOGISTIC":
            return nn.sigmoid(scores)
        case "SOFTMAX":
            return nn.softmax(scores)
        case "SOFTMAX_ZERO":
            return nn.softmax(xp.where(xp.abs(scores) > 1e-7, scores, -np.inf))
        case "PROBIT":
            return _probit(scores)
    raise ModelError(f"there is no post_transform {post_transform!r}")


def for_both_classes(score: Array, post_transform: str, *, is_margin: bool) -> Array:
    """Two columns from the second class's: a margin, or else a probability. ONNX Runtime sets the rules."""
    other = -score if is_margin or post_transform == "LOGISTIC" else 1 - score
    pair = xp.concat([other, score], axis=1)
    return pair if post_transform.startswith("SOFTMAX") else transformed(pair, post_transform)


def labelled(classes: Array, labels: Sequence[int]) -> Array:
    numbers = xp.astype(classes, INT64)
    return numbers if list(labels) == list(range(len(labels))) else xp.take(xp.asarray(labels), numbers)


def best_labels(scores: Array, labels: Sequence[int]) -> Array:
    if scores.shape[1] != len(labels):
        raise ModelError(f"it has {len(labels)} labels for {scores.shape[1]} classes")
    return labelled(xp.argmax(scores, axis=1), labels)
