"""Random tree ensembles. Features and thresholds are quarters, so that rows often lie on a threshold."""

from collections import defaultdict

import numpy as np
from onnx import numpy_helper

from tests.onnx.operators.oracle import CLASSICAL, one_node

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


def rows(random, count, features=4, dtype=np.float32):
    x = random.integers(-6, 7, (count, features)) / 4
    if np.dtype(dtype).kind == "f":
        odd = random.choice([np.nan, np.nan, np.inf, -np.inf, -0.0], x.shape)
        x = np.where(random.random(x.shape) < 0.2, odd, x)
    return x.astype(dtype)


def by_identifiers(random, prefix, targets, *, trees=5, depth=4, features=4, boosted=False, modes=MODES):
    """The attributes of the two older operators. Each tree of a boosted ensemble serves one target."""
    lists = defaultdict(list)

    def add(group, **values):
        for name, value in values.items():
            lists[f"{group}_{name}"].append(value)

    for tree in range(trees):
        levels = [0]
        for node, level in enumerate(levels):
            is_leaf = level == depth or (level > 0 and random.random() < 0.2)
            first = 0 if is_leaf else len(levels)
            add(
                "nodes",
                treeids=tree,
                nodeids=node,
                modes="LEAF" if is_leaf else f"BRANCH_{random.choice(modes)}",
                featureids=int(random.integers(features)),
                values=int(random.integers(-4, 5)) / 4,
                truenodeids=first,
                falsenodeids=first + (not is_leaf),
                missing_value_tracks_true=int(random.integers(2)),
            )
            levels += [] if is_leaf else [level + 1] * 2
            for target in ([tree % targets] if boosted else range(targets)) if is_leaf else ():
                add(prefix, treeids=tree, nodeids=node, ids=target, weights=random.normal())
    return dict(lists)


def by_positions(random, targets, dtype, *, trees=4, branches=7):
    """The attributes of TreeEnsemble: full trees, with tests of every kind."""
    count, places = trees * branches, np.arange(branches)
    modes, attributes = random.integers(0, 7, count), {}
    for side, children in (("true", 2 * places + 1), ("false", 2 * places + 2)):
        to_leaf, tree = children >= branches, np.arange(trees)[:, None]
        numbers = np.where(to_leaf, children - branches + tree * (branches + 1), children + tree * branches)
        attributes[f"nodes_{side}nodeids"] = numbers.ravel().tolist()
        attributes[f"nodes_{side}leafs"] = np.tile(to_leaf, trees).astype(int).tolist()
    sets = [[*random.choice(4, 2, replace=False), np.nan] for _ in range(np.sum(modes == 6))]
    tensors = {
        "nodes_modes": modes.astype(np.uint8),
        "nodes_splits": (random.integers(-4, 5, count) / 4).astype(dtype),
        "leaf_weights": random.normal(size=count + trees).astype(dtype),
    } | ({"membership_values": np.array(sets, dtype).ravel()} if sets else {})
    return attributes | {
        "n_targets": targets,
        "tree_roots": list(range(0, count, branches)),
        "nodes_featureids": random.integers(0, 4, count).tolist(),
        "nodes_missing_value_tracks_true": random.integers(0, 2, count).tolist(),
        "leaf_targetids": random.integers(0, targets, count + trees).tolist(),
        **{name: numpy_helper.from_array(value) for name, value in tensors.items()},
    }


def regressor(x, targets, **attributes):
    """A model with a free batch."""
    options = {"domain": CLASSICAL, "opset": 3, "varying": {0: 0}, "n_targets": targets}
    return one_node("TreeEnsembleRegressor", [x], attributes=attributes, **options)[0]
