"""The primitives of classical models: decision trees, and pairwise coupling."""

from anycl.graph.node import Node


def forest(keys: Node, nodes: Node, roots: Node, leaves: Node, reduction: str, depth: int) -> Node:
    """[rows, groups, columns]: the "sum", "min" or "max" of the leaves that a row reaches in a group's trees.

    `keys` is [rows, features] of integers, `roots` [groups, trees] and `leaves` [leaves, columns]. Each of
    the `nodes` is (feature, low, span, next). A row goes to node `next` if its key less `low`, as an unsigned
    number, is at most `span`, and else to the node after. A leaf has its number in `low`, a span of -1, and
    itself as `next`. The caller vouches for every index, and that no path has more than `depth` tests.
    """
    shape, attributes = (
        (keys.shape[0], roots.shape[0], leaves.shape[1]),
        {"reduction": reduction, "depth": depth},
    )
    return Node("forest", (keys, nodes, roots, leaves), shape, leaves.dtype, attributes)


def couple(forms: Node, tolerance: float, most_sweeps: int) -> Node:
    """For each symmetric matrix Q of `forms`, the p with a sum of 1 that makes p @ Q @ p least.

    This is the second method of Wu, Lin and Weng (2004). It starts with equal shares, and improves one after
    another until no element of Q @ p is `tolerance` away from p @ Q @ p.
    """
    attributes = {"tolerance": tolerance, "most_sweeps": most_sweeps}
    return Node("couple", (forms,), forms.shape[:2], forms.dtype, attributes)
