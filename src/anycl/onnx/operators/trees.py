"""Tree ensembles. `forests` has turned their attributes into four tables:

nodes       [slots, 5]: a mode, whether NaN passes, a feature, the next slot, and a leaf's number. A row
            that passes the test goes to the next slot, and one that fails to the slot after that
thresholds  [slots]
roots       [groups, trees]: one group for all the targets, or one for each
leaves      [leaves, targets of a group]
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import constant
from anycl.array.statistics import reduce
from anycl.errors import InputError
from anycl.graph import classifiers, primitives
from anycl.graph.dtypes import FLOAT32, FLOAT64
from anycl.onnx.classical import DOMAIN
from anycl.onnx.forests import BELOW, EQUAL, LEAF
from anycl.onnx.operators.scores import as_rows, best_labels, for_both_classes, labelled, transformed
from anycl.onnx.registry import operator

_ROWS_THAT_FILL_A_GPU = 8192
_TREES_IN_A_PART = 8


def ordered_bits(x: Array) -> Array:
    """Integers in the order of float32 or float64 values. The zeros are one, and NaN is the highest."""
    limits = np.iinfo(f"i{x.dtype.itemsize}")
    bits = x.like(primitives.bitcast(x.node, limits.dtype))
    return xp.where(xp.isnan(x), limits.max, xp.where(bits < 0, limits.min - bits, bits))


def _as_ranges(nodes: Array, thresholds: Array) -> Array:
    """Each test as a range of `ordered_bits`. One that NaN passes starts at NaN, and wraps around."""
    bound = ordered_bits(thresholds)
    limits = np.iinfo(bound.dtype)
    mode, takes_missing, feature, following, leaf = xp.unstack(xp.astype(nodes, bound.dtype), axis=1)
    low = xp.where(mode == EQUAL, bound, limits.min - takes_missing)
    span = bound - xp.astype(mode == BELOW, bound.dtype) - low
    is_leaf = mode == LEAF
    return xp.stack([feature, xp.where(is_leaf, leaf, low), xp.where(is_leaf, -1, span), following], axis=1)


def _scores(
    x: Array,
    nodes: Array,
    thresholds: Array,
    roots: Array,
    leaves: Array,
    *,
    aggregate: str,
    base_values: np.ndarray,
    depth: int,
    feature_count: int,
    tree_count: int,
) -> Array:
    x = as_rows(x)
    if x.shape[1] < feature_count:
        raise InputError(f"the trees read {feature_count} features, but the rows have {x.shape[1]}")
    compared = FLOAT64 if FLOAT64 in (x.dtype, thresholds.dtype) else FLOAT32
    keys, ranges = ordered_bits(xp.astype(x, compared)), _as_ranges(nodes, xp.astype(thresholds, compared))
    leaves = xp.astype(leaves, FLOAT64) if x.dtype == FLOAT64 else leaves
    (groups, trees), parts = roots.shape, 1
    if x.device.capabilities.uses_work_groups and x.shape[0] * groups < _ROWS_THAT_FILL_A_GPU:
        parts = math.ceil(int(trees) / _TREES_IN_A_PART)
        roots = xp.reshape(nn.pad(roots, [(0, 0), (0, -trees % _TREES_IN_A_PART)]), (groups * parts, -1))
    reduction = {"MIN": "min", "MAX": "max"}.get(aggregate, "sum")
    found = x.like(classifiers.forest(keys.node, ranges.node, roots.node, leaves.node, reduction, depth))
    found = reduce(xp.reshape(found, (x.shape[0], groups, parts, leaves.shape[1])), reduction, 2, False)
    scores = xp.reshape(found, (x.shape[0], groups * leaves.shape[1]))
    if reduction != "sum":  # a target that no leaf served
        scores = xp.where(scores == (np.inf if reduction == "min" else -np.inf), 0, scores)
    scores = scores / tree_count if aggregate == "AVERAGE" else scores
    return scores + constant(base_values.astype(scores.dtype)) if base_values.any() else scores


@operator("TreeEnsemble", since=5, domain=DOMAIN, passes_to=[_scores])
def ensemble(x: Array, *tables: Array, post_transform: str, **forest: Any) -> Array:
    return xp.astype(transformed(_scores(x, *tables, **forest), post_transform), x.dtype)


@operator("TreeEnsembleRegressor", domain=DOMAIN, passes_to=[_scores])
def regress(x: Array, *tables: Array, post_transform: str, **forest: Any) -> Array:
    return xp.astype(transformed(_scores(x, *tables, **forest), post_transform), FLOAT32)


@operator("TreeEnsembleClassifier", domain=DOMAIN, passes_to=[_scores])
def classify(
    x: Array,
    *tables: Array,
    labels: Sequence[int],
    has_negative_weights: bool,
    post_transform: str,
    **forest: Any,
) -> tuple[Array, Array]:
    scores = _scores(x, *tables, **forest)
    if scores.shape[1] == len(labels):
        return best_labels(scores, labels), xp.astype(transformed(scores, post_transform), FLOAT32)
    both = for_both_classes(scores, post_transform, is_margin=has_negative_weights)
    return labelled(scores[:, 0] > (0 if has_negative_weights else 0.5), labels), xp.astype(both, FLOAT32)
