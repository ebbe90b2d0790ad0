"""Joins products that share their left operand, such as attention's three projections, into one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from anycl.compiler.passes.patterns import Context
from anycl.compiler.passes.product_patterns import biased_product
from anycl.compiler.static import is_constant
from anycl.graph import primitives as graph
from anycl.graph.dtypes import is_float
from anycl.graph.node import Node, consumers_of, in_order
from anycl.graph.sizes import Size


def merge_projections(outputs: Sequence[Node]) -> list[Node]:
    nodes = in_order(outputs, is_constant)
    consumers, context = consumers_of(nodes), Context(fold=True)
    context.uses = Counter({node: len(users) for node, users in consumers.items()}) + Counter(outputs)

    # Other element-wise work would be better off as the epilogue of a product of its own.
    only_viewed: set[Node] = set()
    for node in reversed(nodes):
        if all(
            user.op in ("matmul", "concat") or (user.op in graph.VIEWS and user in only_viewed)
            for user in consumers[node]
        ):
            only_viewed.add(node)

    siblings: dict[Any, dict[Node, tuple[Node, Node | None]]] = defaultdict(dict)
    for node in nodes:
        found = None if is_constant(node) or node in outputs else biased_product(node, context)
        if found and found[0].op == "matmul" and node in only_viewed:
            (a, weights), bias = found[0].inputs, found[1]
            siblings[a, weights.dtype, node.dtype, bias is None][node] = weights, bias
    families = {
        node: (key[0], family) for key, family in siblings.items() if len(family) > 1 for node in family
    }
    replacements: dict[Node, Node] = {}
    for node in nodes:
        if node in families and node not in replacements:
            a, family = families[node]
            merged = graph.matmul(
                replacements[a], graph.concat([weights for weights, _ in family.values()], 1), node.dtype
            )
            if biases := [bias for _, bias in family.values() if bias is not None]:
                merged = graph.apply("add", merged, graph.broadcast(graph.concat(biases, 0), merged.shape))
            start: Size = 0
            for member in family:
                replacements[member] = graph.narrow(merged, 1, start, member.shape[1])
                start = start + member.shape[1]
        elif node not in replacements:
            replacements[node] = (
                node
                if is_constant(node)
                else node.with_inputs([replacements[source] for source in node.inputs])
            )
    return [replacements[node] for node in outputs]


def _interleaved(first: Node, second: Node) -> Node:
    """Weights whose even columns are those of `first`. They keep the order in which they are stored."""
    depth, columns = first.shape
    if first.op == second.op == "transpose":
        rows = [graph.reshape(each.inputs[0], (columns, 1, depth)) for each in (first, second)]
        return graph.transpose(graph.reshape(graph.concat(rows, 1), (2 * columns, depth)), (1, 0))
    pairs = graph.concat([graph.reshape(each, (depth, columns, 1)) for each in (first, second)], 2)
    return graph.reshape(pairs, (depth, 2 * columns))


def interleave_gates(outputs: Sequence[Node]) -> list[Node]:
    """Two products that meet element by element, as in a gated MLP, become one with a paired epilogue."""
    nodes = in_order(outputs, is_constant)
    consumers = consumers_of(nodes)
    ends: dict[Node, Node] = {}  # where the element-wise work that follows a node ends
    for node in reversed(nodes):
        later = {
            ends.get(user, user) if user.op in ("map", "cast", "reshape") else node
            for user in consumers[node]
        }
        ends[node] = later.pop() if len(later) == 1 and node not in outputs else node
    meeting: dict[Any, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.op == "matmul" and node.ndim == 2 and not is_constant(node) and is_float(node.dtype):
            a, weights = node.inputs
            if is_constant(weights) and weights.shape[1] % 2 == 0:
                meeting[a, ends[node], weights.shape, weights.dtype, node.dtype].append(node)
    pairs = {node: pair for pair in meeting.values() if len(pair) == 2 for node in pair}
    replacements: dict[Node, Node] = {}
    for node in nodes:
        if node in pairs and node not in replacements:
            weights = _interleaved(*[member.inputs[1] for member in pairs[node]])
            merged = graph.matmul(replacements[node.inputs[0]], weights, node.dtype)
            for column, member in enumerate(pairs[node]):
                replacements[member] = graph.slice_(merged, (0, column), (1, 2), member.shape)
        elif node not in replacements:
            inputs = node.inputs if is_constant(node) else [replacements[source] for source in node.inputs]
            replacements[node] = node.with_inputs(inputs)
    return [replacements[node] for node in outputs]
