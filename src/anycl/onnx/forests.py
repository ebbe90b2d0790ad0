"""Checks a tree ensemble's attributes, and packs them into the tables that its operator takes as weights.

This is done at load, so a bad tree is refused at once, and no kernel gets an index that was not checked.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.errors import ModelError
from anycl.onnx.limits import DEEPEST_TREE, MOST_TARGETS, check_size

# As TreeEnsemble numbers them.
AT_MOST, BELOW, _AT_LEAST, _ABOVE, EQUAL, _UNEQUAL, _MEMBER, LEAF = range(8)
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
_MODE_NUMBERS = {f"BRANCH_{name}": number for number, name in enumerate(_MODES)} | {"LEAF": LEAF}
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


@dataclass
class _Trees:
    """Nodes and leaves are numbered together. What a leaf has in the fields of a branch means nothing."""

    roots: np.ndarray
    modes: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    takes_missing: np.ndarray  # whether NaN passes the test
    children: np.ndarray  # [nodes, 2]: where a row goes if it passes, and if it fails
    # One entry for each weight that a leaf has.
    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def _floats(attributes: Mapping[str, Any], name: str) -> np.ndarray:
    value = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return np.ravel(np.asarray(value, np.float64 if getattr(value, "dtype", None) == "f8" else np.float32))


def _columns(attributes: Mapping[str, Any], count: int, prefix: str, *names: str) -> list[np.ndarray]:
    columns = [np.ravel(np.asarray(attributes.get(prefix + name, ()), np.int64)) for name in names]
    for name, column in zip(names, columns, strict=True):
        if len(column) != count:
            raise ModelError(f"its {prefix}{name} has {len(column)} values, where {count} are needed")
    return columns


def _missing_flags(attributes: Mapping[str, Any], count: int) -> np.ndarray:
    if not len(attributes.get("nodes_missing_value_tracks_true", ())):
        return np.zeros(count, bool)
    return _columns(attributes, count, "nodes_", "missing_value_tracks_true")[0] != 0


def _within(values: np.ndarray, count: Any, what: str) -> np.ndarray:
    if (outside := (values < 0) | (values >= count)).any():
        raise ModelError(f"it names the {what} {values[outside][0]}, which does not exist")
    return values


def _by_identifiers(attributes: Mapping[str, Any], prefix: str) -> _Trees:
    """The older operators name a node by its tree's identifier and its own."""
    thresholds, weights = _floats(attributes, "nodes_values"), _floats(attributes, f"{prefix}weights")
    count, names = len(thresholds), attributes.get("nodes_modes", ())
    if unknown := set(names) - _MODE_NUMBERS.keys():
        raise ModelError(f"there is no mode {min(unknown)!r}")
    numbered = {**attributes, "nodes_modes": list(map(_MODE_NUMBERS.__getitem__, names))}
    modes, trees, nodes, features, *sides = _columns(
        numbered, count, "nodes_", "modes", "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    )
    if not count:
        raise ModelError("it has no trees")

    def codes(trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return _within(trees, 1 << 31, "tree") << 32 | _within(nodes, 1 << 31, "node")

    known, places = np.unique(codes(trees, nodes), return_index=True)
    if len(known) != count:
        raise ModelError("two nodes of one tree have the same identifier")

    def find(trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        wanted = codes(trees, nodes)
        found = np.searchsorted(known, wanted).clip(max=count - 1)
        if (absent := known[found] != wanted).any():
            raise ModelError(f"it names the node {nodes[absent][0]}, which tree {trees[absent][0]} lacks")
        return places[found]

    children = np.stack([find(trees, np.where(modes == LEAF, nodes, side)) for side in sides], 1)
    *owners, targets = _columns(attributes, len(weights), prefix, "treeids", "nodeids", "ids")
    roots = np.sort(np.unique(trees, return_index=True)[1])
    flags, leaves = _missing_flags(attributes, count), find(*owners)
    kept = modes[leaves] == LEAF  # old converters gave weights to branches too
    return _Trees(
        roots, modes, features, thresholds, flags, children, leaves[kept], targets[kept], weights[kept]
    )


def _by_positions(attributes: Mapping[str, Any]) -> _Trees:
    """TreeEnsemble lists its branches and its leaves apart."""
    thresholds, weights = _floats(attributes, "nodes_splits"), _floats(attributes, "leaf_weights")
    count, leaf_count = len(thresholds), len(weights)
    modes, features = _columns(attributes, count, "nodes_", "modes", "featureids")
    sides = np.stack(_columns(attributes, count, "nodes_", "truenodeids", "falsenodeids"), 1)
    to_leaf = np.stack(_columns(attributes, count, "nodes_", "trueleafs", "falseleafs"), 1) != 0
    children = _within(sides, np.where(to_leaf, leaf_count, count), "node") + count * to_leaf
    branches = _within(modes, LEAF, "mode"), features, thresholds, _missing_flags(attributes, count), children
    fields = [
        np.concatenate([each, np.zeros((leaf_count, *each.shape[1:]), each.dtype)]) for each in branches
    ]
    fields[0][count:] = LEAF
    roots = _within(np.array(attributes.get("tree_roots", ()), np.int64).ravel(), count, "node")
    (targets,) = _columns(attributes, leaf_count, "leaf_", "targetids")
    return _Trees(roots, *fields, count + np.arange(leaf_count), targets, weights)  # type: ignore[call-arg]


def _spell_out_sets(trees: _Trees, listed: np.ndarray) -> None:
    """A test for one of several values becomes a chain of tests for each. NaN is such a value too."""
    modes, is_end = trees.modes, np.isnan(listed)
    sets, numbers = np.flatnonzero(modes == _MEMBER), np.cumsum(is_end)[~is_end]
    owners = sets[_within(numbers, len(sets), "set of members")]
    single = np.flatnonzero((modes == EQUAL) & trees.takes_missing)
    sets = np.concatenate([sets, single])
    missing = sets[trees.takes_missing[sets]]
    owners = np.concatenate([owners, single, missing])
    values = np.concatenate([listed[~is_end], trees.thresholds[single], np.full(len(missing), np.nan, "f")])
    order = np.argsort(owners, kind="stable")
    owners, links = owners[order], len(modes) + np.arange(len(owners))
    children = trees.children[owners]
    goes_on = np.flatnonzero(owners[1:] == owners[:-1])
    children[goes_on, 1] = links[goes_on + 1]
    # The set's own node now only leads to its first link.
    heads, firsts = np.unique(owners, return_index=True)
    trees.children[heads, 1] = links[firsts]
    trees.children[sets, 0], modes[sets] = trees.children[sets, 1], EQUAL
    added = {
        "modes": np.full(len(owners), EQUAL),
        "features": trees.features[owners],
        "thresholds": values[order],
        "takes_missing": np.zeros(len(owners), bool),
        "children": children,
    }
    for name, value in added.items():
        setattr(trees, name, np.concatenate([getattr(trees, name), value]))


def _reduce_modes(trees: _Trees) -> None:
    """Leave only AT_MOST, BELOW and EQUAL, whose opposites are they with the children swapped."""
    modes, flags, children = trees.modes, trees.takes_missing, trees.children
    # No number passes a test against NaN, except that it differs.
    odd = np.isnan(trees.thresholds) & (modes < _MEMBER)
    always, never = odd & (modes == _UNEQUAL), odd & (modes != _UNEQUAL) & ~flags
    children[always, 1], children[never, 0] = children[always, 0], children[never, 1]
    modes[odd], flags[odd] = EQUAL, False
    flags[modes == _UNEQUAL] = True
    for mode, opposite in ((_AT_LEAST, BELOW), (_ABOVE, AT_MOST), (_UNEQUAL, EQUAL)):
        chosen = modes == mode
        modes[chosen], flags[chosen], children[chosen] = opposite, ~flags[chosen], children[chosen, ::-1]


def _levels(trees: _Trees) -> list[np.ndarray]:
    """The branches, each in a later level than all that lead to it. Several may share a child."""
    is_branch = trees.modes != LEAF
    parents = np.bincount(trees.children[is_branch].ravel(), minlength=len(is_branch))
    levels, level = [], np.flatnonzero(is_branch & (parents == 0))
    while len(level):
        levels.append(level)
        if len(levels) > DEEPEST_TREE:
            raise ModelError(f"a tree is deeper than the limit of {DEEPEST_TREE:,}")
        children, counts = np.unique(trees.children[level], return_counts=True)
        parents[children] -= counts
        level = children[is_branch[children] & (parents[children] == 0)]
    if sum(map(len, levels)) != is_branch.sum():
        raise ModelError("a tree has a cycle")
    return levels


def _own_targets(trees: _Trees, levels: list[np.ndarray], count: int) -> np.ndarray | None:
    """The one target of each tree, if none serves several. Boosting makes such trees for each class."""
    lowest, highest = np.full(len(trees.modes), count), np.zeros(len(trees.modes), np.int64)
    np.minimum.at(lowest, trees.leaves, trees.targets)
    np.maximum.at(highest, trees.leaves, trees.targets)
    for level in reversed(levels):
        children = trees.children[level]
        lowest[level], highest[level] = lowest[children].min(1), highest[children].max(1)
    return None if (lowest < highest)[trees.roots].any() else highest[trees.roots]


def _tables(trees: _Trees, target_count: int, aggregate: str) -> tuple[list[np.ndarray], int]:
    """Nodes, thresholds, roots and leaves, as `operators.trees` describes them; and the greatest depth."""
    levels, count = _levels(trees), len(trees.roots)
    roots, columns, width = 1 + np.arange(count)[None], trees.targets, target_count
    if (own := _own_targets(trees, levels, target_count)) is not None:
        order, counts = np.argsort(own, kind="stable"), np.bincount(own, minlength=target_count)
        check_size(shape := (target_count, counts.max()), 4)
        roots, columns, width = np.zeros(shape, np.int32), np.zeros_like(columns), 1
        roots[own[order], np.arange(count) - (np.cumsum(counts) - counts)[own[order]]] = 1 + order
    is_leaf = trees.modes == LEAF
    # The first leaf has no weights. It is also the first slot, and the tree that pads a group.
    leaf_numbers, branch_numbers = np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1
    combine, nothing = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(aggregate, (np.add, 0))
    check_size(shape := (leaf_numbers[-1] + 1, width), trees.weights.itemsize)
    leaves = np.full(shape, nothing, trees.weights.dtype)
    combine.at(leaves, (leaf_numbers[trees.leaves], columns), trees.weights)
    slots = np.concatenate([trees.roots, trees.children[~is_leaf].ravel()])
    ends = is_leaf[slots]
    nodes = np.zeros((1 + len(slots), 5), np.int32)
    nodes[0, 0] = LEAF
    nodes[1:, 0], nodes[1:, 1] = trees.modes[slots], trees.takes_missing[slots]
    nodes[1:, 2] = _within(np.where(ends, 0, trees.features[slots]), 1 << 31, "feature")
    nodes[1:, 3] = 1 + np.where(ends, np.arange(len(slots)), count + 2 * branch_numbers[slots])
    nodes[1:, 4] = leaf_numbers[slots]
    return [nodes, np.insert(trees.thresholds[slots], 0, 0), roots.astype(np.int32), leaves], len(levels)


def _named(value: Any, names: tuple[str, ...], what: str) -> str:
    if value not in names and value not in range(len(names)):
        raise ModelError(f"there is no {what} {value!r}")
    return value if value in names else names[value]


def packed(op_type: str, attributes: Mapping[str, Any]) -> tuple[list[np.ndarray], dict[str, Any]]:
    """The tables that become the node's further inputs, and the attributes that it keeps."""
    classifies, labels = op_type == "TreeEnsembleClassifier", attributes.get("classlabels_int64s", ())
    if op_type == "TreeEnsemble":
        trees = _by_positions(attributes)
    else:
        trees = _by_identifiers(attributes, "class_" if classifies else "target_")
    count = len(labels) if classifies else attributes.get("n_targets", int(trees.targets.max(initial=0)) + 1)
    if not 0 < count <= MOST_TARGETS or not len(trees.roots):
        raise ModelError(f"it needs a tree, and 1 to {MOST_TARGETS:,} classes or targets, but has {count}")
    _within(trees.targets, count, "class" if classifies else "target")
    aggregate = _named(attributes.get("aggregate_function", "SUM"), _AGGREGATES, "aggregate_function")
    kept = {
        "aggregate": aggregate,
        "post_transform": _named(attributes.get("post_transform", "NONE"), _TRANSFORMS, "post_transform"),
        "base_values": _floats(attributes, "base_values"),
        "tree_count": len(trees.roots),
    }
    if classifies:
        kept |= {"labels": labels, "has_negative_weights": bool((trees.weights < 0).any())}
        if count == 2 and not trees.targets.any():  # converters put the second class's score in first place
            count, kept["base_values"] = 1, _floats(attributes, "base_values")[:1]
    _reduce_modes(trees)
    _spell_out_sets(trees, _floats(attributes, "membership_values"))
    tables, depth = _tables(trees, count, aggregate)
    return tables, kept | {"depth": depth, "feature_count": int(tables[0][:, 2].max()) + 1}
