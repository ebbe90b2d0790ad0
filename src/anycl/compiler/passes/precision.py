"""Lowers the precision of the float32 operands of products and convolutions, and of recurrent weights.

Sums, epilogues, statistics and masks stay float32. A value that has been rounded for a product is rounded for
its other consumers too, so that it is stored only once. A training step keeps its products' results for its
backward pass, so there those are rounded too.
"""

from collections.abc import Sequence

from anycl.compiler.static import is_constant
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT16, FLOAT32
from anycl.graph.node import Node, consumers_of, in_order

_PRODUCTS = ("matmul", "conv", "conv_weights")
_LINEAR = ("add", "subtract", "multiply", "maximum", "where")


def rounds_to_half(precision: str) -> bool:
    return precision in ("float16", "float16-fast")


def _only_moves(node: Node) -> bool:
    """Whether rounding the node's inputs is the same as rounding its result."""
    moves = node.op in (*primitives.VIEWS, "concat", "update", "strided_update", "after", "overwrite") or (
        node.op == "pool" and node["reduction"] != "sum"
    )
    return moves and (not is_constant(node) or node.op == "broadcast")


def _moved(node: Node) -> tuple[Node, ...]:
    return node.inputs[:1] if node.op in primitives.MARKS else node.inputs


def _activations(nodes: Sequence[Node], consumers: dict[Node, list[Node]]) -> set[Node]:
    """The results of a training step's products, each with the light work up to where it has to be stored."""
    found = set()
    for node in nodes:
        if node.op in (*_PRODUCTS, "pool_gradient") and node.dtype == FLOAT32 and node.shape[-1] != 1:
            while len(users := consumers[node]) == 1 and _continues(users[0], node):
                node = users[0]
            # Scores may hold masks that are out of range, and the gradients of weights are not scaled.
            is_final = any(user.op in ("softmax", "early", "after") for user in users) and len(users) == 1
            if (
                users
                and not is_final
                and (len(users) > 1 or users[0].op != "map" or node.op == "strided_update")
            ):
                found.add(node)
    return found


def _continues(node: Node, source: Node) -> bool:
    if source.op == "strided_update":
        return node.op == source.op
    is_linear = node.attributes.get("function") in _LINEAR and len(set(node.inputs)) > 1
    return node.op in ("reshape", "transpose", "concat", "strided_update") or is_linear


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
    if trains := activations and rounds_to_half(precision) and primitives.is_training(nodes):
        rounding = _activations(nodes, consumers)
    for node in reversed(nodes):
        rounding.update(operands_to_round(node))
        # The rest of what a slice is cut from may be no operand at all, such as a column of counts.
        users = consumers[node]
        if users and all(user in rounding and _only_moves(user) and node in _moved(user) for user in users):
            rounding.add(node)
        if _only_moves(node):
            exact.update(_moved(node) if node in exact else ())
            rounding.update(_moved(node) if node in rounding and node.op != "slice" else ())
    full: dict[Node, Node] = {}
    rounded: dict[Node, Node] = {}
    narrowed: set[Node] = set()  # whose every consumer gets the rounded value
    for node in nodes:
        narrow = operands_to_round(node)
        if is_constant(node):
            full[node] = node
        else:
            full[node] = node.with_inputs(
                [(rounded if source in narrow else full)[source] for source in node.inputs]
            )
        if node.op in primitives.VIEWS and trains and node not in exact and node.inputs[0] in narrowed:
            rounding.add(node)  # so that whatever copies the view copies half as much
        if node not in rounding:
            continue
        if _only_moves(node) and node not in exact and rounding.issuperset(_moved(node)):
            sources = [rounded.get(source, full[source]) for source in node.inputs]
            rounded[node] = Node(node.op, sources, node.shape, sources[0].dtype, node.attributes)
        elif precision == "tf32":
            rounded[node] = primitives.apply("round_tf32", full[node])
        else:
            rounded[node] = primitives.cast(full[node], FLOAT16)
        if node not in exact and not node.static and node.op not in ("placeholder", "data"):
            full[node] = primitives.cast(rounded[node], FLOAT32)
            narrowed.add(node)
    return [full[node] for node in outputs]
