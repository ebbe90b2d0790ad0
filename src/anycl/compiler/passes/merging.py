"""Joins products that share their left operand, such as attention's three projections, into one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from anycl.compiler.passes.patterns import Context
from anycl.compiler.passes.product_patterns import biased_product
from anycl.compiler.static import is_constant
from anycl.graph import primitives as graph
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
