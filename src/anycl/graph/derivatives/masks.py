"""Proves that a causal mask hides a block of attention's scores, so that a backward pass can leave it out.

The proof is arithmetic on sizes, so it holds for every length that a plan serves.
"""

import math
from collections.abc import Sequence

from anycl.graph.dtypes import INT64, is_float
from anycl.graph.node import Node
from anycl.graph.sizes import Size, Symbolic, same

# A block's corners. Each has an index for every axis of a node, or None where that may be any.
Corners = Sequence[tuple["Size | None", ...]]
_DEEPEST = 12  # sums or conditions within each other, which bounds the search


def _beneath_views(node: Node, corners: Corners) -> tuple[Node, Corners]:
    while node.op in ("broadcast", "reshape", "keep"):
        source = node.inputs[0]
        # A reshape that splits or joins an axis loses track of it, and of those before it.
        long = [axis for axis, size in enumerate(node.shape) if not same(size, 1)]
        origins: dict[int, int] = {}
        for axis in reversed(range(source.ndim)):
            if same(source.shape[axis], 1):
                continue
            if node.op == "reshape" and not (long and same(node.shape[long[-1]], source.shape[axis])):
                break
            origins[axis] = long.pop() if node.op == "reshape" else axis
        corners = [
            tuple(corner[origins[axis]] if axis in origins else None for axis in range(source.ndim))
            for corner in corners
        ]
        node = source
    return node, corners


def _linear_values(node: Node, corners: Corners, depth: int) -> list[Size] | None:
    """The values at the corners, of integers that are a sum of positions and sizes."""
    node, corners = _beneath_views(node, corners)
    function = node.attributes.get("function")
    if node.dtype != INT64 or depth > _DEEPEST:
        return None
    if node.op == "iota":
        return [index for (index,) in corners if index is not None] or None
    if node.op == "fill" or (node.op == "constant" and node.size == 1):
        value = node["value"] if node.op == "fill" else node.payload.item()
        return [value if isinstance(value, Symbolic) else int(value)] * len(corners)
    if function not in ("add", "subtract"):
        return None
    left, right = (_linear_values(source, corners, depth + 1) for source in node.inputs)
    sign = 1 if function == "add" else -1
    return [a + sign * b for a, b in zip(left, right, strict=True)] if left and right else None


def _always(outcome: bool, condition: Node, corners: Corners, depth: int) -> bool:
    """A linear comparison that has one outcome at all the corners has it all over the block."""
    node, corners = _beneath_views(condition, corners)
    function = node.attributes.get("function")
    if depth > _DEEPEST:
        return False
    if function == "not" or function == ("or" if outcome else "and"):
        return any(_always(outcome != (function == "not"), x, corners, depth + 1) for x in node.inputs)
    if function not in ("less", "less_equal"):
        return False
    left, right = (_linear_values(source, corners, depth) for source in node.inputs)
    if not left or not right:
        return False
    return all((a < b + (function == "less_equal")) == outcome for a, b in zip(left, right, strict=True))


def _is_minus_infinity(node: Node, corners: Corners, depth: int) -> bool:
    node, corners = _beneath_views(node, corners)
    function = node.attributes.get("function", node.op)
    if not is_float(node.dtype) or depth > _DEEPEST:
        return False
    if function == "fill" or (function == "constant" and node.size == 1):
        value = node["value"] if function == "fill" else node.payload.item()
        return not isinstance(value, Symbolic) and value == -math.inf
    if function == "where":
        condition, *choices = node.inputs
        return any(
            _is_minus_infinity(choice, corners, depth + 1) and _always(outcome, condition, corners, depth)
            for outcome, choice in zip((True, False), choices, strict=True)
        )
    return function in ("add", "cast") and any(_is_minus_infinity(x, corners, depth + 1) for x in node.inputs)


def visible_keys(scores: Node, start: Size, count: Size) -> Size:
    """How many of the first keys hold all that `count` queries from `start` on can see."""
    queries, keys = scores.shape[-2:]
    end, batch = start + count + keys - queries, (None,) * (scores.ndim - 2)
    if not 0 < end < keys:
        return keys
    corners = [(*batch, query, key) for query in (start, start + count - 1) for key in (end, keys - 1)]
    return end if _is_minus_infinity(scores, corners, 0) else keys
