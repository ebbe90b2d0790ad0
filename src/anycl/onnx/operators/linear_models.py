"""Linear models and support-vector machines. As in ONNX Runtime, they compute in float32."""

from collections.abc import Sequence

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import constant
from anycl.errors import InputError, ModelError
from anycl.graph import classifiers
from anycl.graph.dtypes import FLOAT32, INT32
from anycl.onnx.classical import DOMAIN
from anycl.onnx.limits import MOST_PAIRED_CLASSES
from anycl.onnx.operators.scores import as_rows, best_labels, floats, for_both_classes, labelled, transformed
from anycl.onnx.registry import operator

Floats = Sequence[float]


def _operands(x: Array, values: Floats, count: int) -> tuple[Array, Array]:
    """The rows, and `count` vectors of their length as the columns of a matrix."""
    x = xp.astype(as_rows(x), FLOAT32)
    if count < 1 or not values or len(values) % count:
        raise ModelError(f"its {len(values)} weights do not make {count} vectors")
    if x.shape[1] != len(values) // count:
        raise InputError(f"it takes {len(values) // count} features, but the rows have {x.shape[1]}")
    return x, constant(np.array(values, FLOAT32).reshape(count, -1).T.copy())


def _affine(x: Array, coefficients: Floats, intercepts: Floats, count: int) -> Array:
    scores = xp.matmul(*_operands(x, coefficients, count))
    return scores + floats(intercepts) if intercepts else scores


@operator("LinearRegressor", domain=DOMAIN)
def linear_regressor(
    x: Array, *, coefficients: Floats, intercepts: Floats = (), post_transform: str = "NONE", targets: int = 1
) -> Array:
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=DOMAIN)
def linear_classifier(
    x: Array,
    *,
    coefficients: Floats,
    classlabels_ints: Sequence[int] = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    count = len(intercepts) or len(coefficients) // max(int(as_rows(x).shape[1]), 1)
    scores = _affine(x, coefficients, intercepts, count)
    if count > 1:
        return best_labels(scores, classlabels_ints), transformed(scores, post_transform)
    if len(classlabels_ints) != 2:
        return labelled(scores[:, 0] > 0, (0, 1)), transformed(scores, post_transform)
    both = for_both_classes(scores, post_transform, is_margin=False)
    return labelled(scores[:, 0] > 0, classlabels_ints), both


def _similarities(x: Array, vectors: Floats, count: int, kernel_type: str, parameters: Floats) -> Array:
    """[rows, count]: the kernel function of each row and each support vector."""
    (x, columns), (gamma, offset, degree) = _operands(x, vectors, count), parameters or (0.0, 0.0, 0.0)
    match kernel_type:
        case "LINEAR":
            return x @ columns
        case "POLY":
            return (gamma * (x @ columns) + offset) ** degree
        case "SIGMOID":
            return xp.tanh(gamma * (x @ columns) + offset)
        case "RBF":
            # A product would be quicker, but its terms cancel where features are far from 0.
            differences = x[:, :, None] - columns
            return xp.exp(-gamma * xp.sum(differences * differences, axis=1))
    raise ModelError(f"there is no kernel_type {kernel_type!r}")


@operator("SVMRegressor", domain=DOMAIN)
def svm_regressor(
    x: Array,
    *,
    coefficients: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Array:
    if n_supports:
        x = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = _affine(x, coefficients, rho[:1], 1)
    return xp.astype(scores > 0, FLOAT32) * 2 - 1 if one_class else transformed(scores, post_transform)


def _pair_weights(coefficients: Floats, counts: Sequence[int]) -> np.ndarray:
    """[vectors, pairs]. libsvm gives each vector a coefficient against each class but its own."""
    owners, (first, second) = np.repeat(np.arange(len(counts)), counts), np.triu_indices(len(counts), 1)
    against = np.array(coefficients, FLOAT32).reshape(len(counts) - 1, len(owners)).T
    return np.where(owners[:, None] == first, against[:, second - 1], 0) + np.where(
        owners[:, None] == second, against[:, first], 0
    )


def _against_each(wins: Array, count: int) -> Array:
    """[rows, classes, classes], from how far the first class of each pair beats the second."""
    (first, second), pairs = np.triu_indices(count, 1), count * (count - 1) // 2
    places = np.zeros((count, count), np.int64)
    places[first, second] = places[second, first] = np.arange(pairs)
    own = xp.take(wins, constant(places), axis=1)
    sides = constant(np.sign(np.arange(count) - np.arange(count)[:, None]).astype(INT32))
    return xp.where(sides > 0, own, xp.where(sides < 0, 1 - own, 0))


def _probabilities(margins: Array, slopes: Floats, offsets: Floats, count: int) -> Array:
    """Platt's sigmoid for each pair, coupled as libsvm does it, down to where that stops."""
    wins = xp.clip(nn.sigmoid(-(margins * floats(slopes) + floats(offsets))), 1e-7, 1 - 1e-7)
    pairs = _against_each(wins, count)
    diagonal = xp.sum(pairs * pairs, axis=1)[:, None]
    forms = xp.where(xp.eye(count, dtype=bool), diagonal, -pairs * pairs.mT)
    return forms.like(classifiers.couple(forms.node, 0.005 / count, 100))


@operator("SVMClassifier", domain=DOMAIN)
def svm_classifier(
    x: Array,
    *,
    classlabels_ints: Sequence[int],
    coefficients: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Array, Array]:
    labels, count = classlabels_ints, len(classlabels_ints)
    if not any(vectors_per_class):
        scores = _affine(x, coefficients, rho[:1], count)
        return best_labels(scores, labels), transformed(scores, post_transform)
    if not 2 <= count == len(vectors_per_class) <= MOST_PAIRED_CLASSES:
        raise ModelError(f"it needs 2 to {MOST_PAIRED_CLASSES} classes, each with a count of vectors")
    similarities = _similarities(x, support_vectors, sum(vectors_per_class), kernel_type, kernel_params)
    margins = similarities @ constant(_pair_weights(coefficients, vectors_per_class)) + floats(rho)
    winners = best_labels(xp.sum(_against_each(xp.astype(margins > 0, INT32), count), axis=2), labels)
    if prob_a:
        return winners, transformed(_probabilities(margins, prob_a, prob_b, count), post_transform)
    if count == 2:
        return winners, for_both_classes(margins, post_transform, is_margin=post_transform == "NONE")
    return winners, transformed(margins, post_transform)
