"""Lowers the precision of the float32 operands of products and convolutions, and of recurrent weights.

Sums, epilogues, statistics and masks stay float32. A value that has been rounded for a product is rounded for
its other consumers too, so that it is stored only once.
"""

from collections.abc import Sequence

from anycl.compiler.static import is_constant
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT16, FLOAT32
from anycl.graph.node import Node, consumers_of, in_order

_PRODUCTS = ("matmul", "conv")


def rounds_to_half(precision: str) -> bool:
    return precision in ("float16", "float16-fast")


def _only_moves(node: Node) -> bool:
    """Whether rounding the node's inputs is the same as rounding its result."""
    moves = node.op in (*primitives.VIEWS, "concat", "update") or (
        node.op == "pool" and node["reduction"] != "sum"
    )
    return moves and (not is_constant(node) or node.op == "broadcast")


def lowered(outputs: Sequence[Node], precision: str, *, activations: bool) -> list[Node]:
    """`precision` is any but "native". Without `activations`, only constant right operands are rounded."""
    nodes = in_order(outputs, lambda node: is_constant(node) and node.op != "broadcast")

    def operands_to_round(node: Node) -> tuple[Node, ...]:
        if node.op == "recur" and rounds_to_half(precision) and not is_constant(node):
            # Rounding the state would gain nothing, and its errors would add up from step to step.
            weights = node.inputs[1]
            return (weights,) * (
                weights.dtype == node.dtype == FLOAT32 and (activations or is_constant(weights))
            )
        if node.op == "block_matmul" and not is_constant(node):
            return node.inputs[:1] * (activations and node.inputs[0].dtype == FLOAT32)
        if (
            node.op not in _PRODUCTS
            or is_constant(node)
            or any(source.dtype != FLOAT32 for source in node.inputs)
        ):
            return ()
        return node.inputs if activations else node.inputs[1:] * is_constant(node.inputs[1])

    # Results keep every digit, and so does whatever only moves them.
    exact = set(outputs)
    rounding: set[Node] = set()
    consumers = consumers_of(nodes)
    for node in reversed(nodes):
        rounding.update(operands_to_round(node))
        # The rest of what a slice is cut from may be no operand at all, such as a column of counts.
        users = consumers[node]
        if users and all(user in rounding and _only_moves(user) for user in users):
            rounding.add(node)
        if _only_moves(node):
            exact.update(node.inputs if node in exact else ())
            rounding.update(node.inputs if node in rounding and node.op != "slice" else ())
    full: dict[Node, Node] = {}
    rounded: dict[Node, Node] = {}
    for node in nodes:
        narrow = operands_to_round(node)
        if is_constant(node):
            full[node] = node
        else:
            full[node] = node.with_inputs(
                [(rounded if source in narrow else full)[source] for source in node.inputs]
            )
        if node not in rounding:
            continue
        if _only_moves(node) and node not in exact and rounding.issuperset(node.inputs):
            sources = [rounded[source] for source in node.inputs]
            rounded[node] = Node(node.op, sources, node.shape, sources[0].dtype, node.attributes)
        elif precision == "tf32":
            rounded[node] = primitives.apply("round_tf32", full[node])
        else:
            rounded[node] = primitives.cast(full[node], FLOAT16)
        if node not in exact and not node.static and node.op not in ("placeholder", "data"):
            full[node] = primitives.cast(rounded[node], FLOAT32)
    return [full[node] for node in outputs]
