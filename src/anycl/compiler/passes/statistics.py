"""Keeps the statistics of 16-bit floats in float32, however a norm is spelt out.

A variance or a sum of squares overflows float16 long before the norm that divides by its root does. So a sum
is not rounded, nor the work that leads up to it, nor what is computed from it until it meets an array again.
"""

from collections.abc import Sequence

from anycl.compiler.passes.patterns import call, under
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, FLOAT32, computed_as
from anycl.graph.node import Node, consumers_of, in_order
from anycl.graph.sizes import same

_ELEMENTWISE = frozenset({*primitives.VIEWS, "map", "cast"})


def _is_16_bit(node: Node) -> bool:
    return computed_as(node.dtype) != node.dtype


def _is_square(node: Node) -> bool:
    return len(set(call(node, "multiply"))) == 1


def _takes_squares(node: Node) -> bool:
    return _is_square(under(node.inputs[0], *primitives.VIEWS, "cast"))


def _is_sum(node: Node) -> bool:
    """Other products and pools are left out, since float32 operands would slow them down."""
    if node.op == "matmul":
        return same(node.shape[-1], 1) and (same(node.shape[-2], 1) or _takes_squares(node))
    if node.op == "pool":
        return node["reduction"] == "sum" and _takes_squares(node)
    return node.op in ("reduce", "scan") and node["reduction"] == "sum"


def _is_repeated(node: Node) -> bool:
    """Or a condition, which only chooses between values."""
    if node.dtype == BOOL:
        return True
    return node.static or node.op in ("broadcast", "fill", "parameter") or node.size == 1


def _of_16_bit_values(nodes: Sequence[Node]) -> set[Node]:
    """Sums and element-wise work on 16-bit floats, with the steps that a front end does in float32.

    A cast of true float32 data is left out, since rounding is what it asks for.
    """
    found: set[Node] = set()
    for node in nodes:
        if computed_as(node.dtype) != FLOAT32 or not (node.op in _ELEMENTWISE or _is_sum(node)):
            continue
        narrow = [source for source in node.inputs if _is_16_bit(source) or source in found]
        wide = [source for source in node.inputs if source.dtype == FLOAT32 and source not in found]
        if narrow and all(source.static or source.op in ("fill", "parameter") for source in wide):
            found.add(node)
    return found


def _summed(nodes: Sequence[Node], outputs: Sequence[Node], candidates: set[Node]) -> set[Node]:
    """The sums, the work that only they need, and the squares that they add up."""
    consumers, results = consumers_of(nodes), set(outputs)
    summed: set[Node] = set()
    for node in reversed(nodes):
        if node in candidates:
            leads_to_sum = [consumer in summed for consumer in consumers[node]]
            is_private = all(leads_to_sum) and node not in results
            if _is_sum(node) or is_private or (_is_square(node) and any(leads_to_sum)):
                summed.add(node)
    return summed


def widen_statistics(outputs: Sequence[Node]) -> list[Node]:
    nodes = in_order(outputs)
    if not any(map(_is_sum, nodes)) or not (candidates := _of_16_bit_values(nodes)):
        return list(outputs)
    summed = _summed(nodes, outputs, candidates)
    statistics: set[Node] = set()
    replacements: dict[Node, Node] = {}
    unrounded: dict[Node, Node] = {}

    def widened(node: Node) -> Node:
        if not _is_16_bit(node):
            return replacements[node]
        if node.op == "fill":
            return primitives.fill(node["value"], node.shape, FLOAT32)
        if node.op == "broadcast" and node not in unrounded:
            return primitives.broadcast(widened(node.inputs[0]), node.shape)
        return unrounded.get(node) or primitives.cast(replacements[node], FLOAT32)

    for node in nodes:
        others = [source for source in node.inputs if source not in statistics]
        uses_statistic = len(others) < len(node.inputs)
        if node not in candidates or not (uses_statistic or node in summed):
            replacements[node] = node.with_inputs([replacements[source] for source in node.inputs])
            continue
        inputs = [widened(source) for source in node.inputs]
        wide = inputs[0] if node.op == "cast" else Node(node.op, inputs, node.shape, FLOAT32, node.attributes)
        replacements[node] = primitives.cast(wide, node.dtype)
        if _is_sum(node) or (uses_statistic and all(map(_is_repeated, others))):
            statistics.add(node)
        # Deviations from a mean stay unrounded too, so that a whole layer norm can become one kernel.
        if node in statistics or node in summed or call(node, "subtract"):
            unrounded[node] = wide
    return [replacements[node] for node in outputs]
