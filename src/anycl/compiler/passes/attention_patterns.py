"""Rewrite rules for the way that exporters spell attention's masks and grouped heads."""

from anycl.compiler.passes.patterns import Context, call, either_way, number_in, under
from anycl.graph import primitives as graph
from anycl.graph.dtypes import BOOL
from anycl.graph.node import Node
from anycl.graph.sizes import Size, same


def part_of_concat(node: Node, context: Context) -> Node | None:
    """A slice that is one whole part of a concatenation, which then may never be made."""
    if node.op != "slice" or (joined := node.inputs[0]).op != "concat" or context.is_constant(node):
        return None
    axis = joined["axis"]
    start: Size = 0
    for part in joined.inputs:
        if (
            same(start, node["starts"][axis])
            and same(part.shape[axis], node.shape[axis])
            and node["steps"][axis] == 1
        ):
            return graph.slice_(part, graph.replaced(node["starts"], axis, 0), node["steps"], node.shape)
        start = start + part.shape[axis]
    return None


def _count_of(node: Node) -> "Size | None":
    """n, if all the node's values are among 0 to n - 1 because it is a view of those."""
    source = under(node, "reshape", "broadcast", "transpose")
    return source.size if source.op == "iota" else None


def _never_above_zero(node: Node) -> bool:
    return node.op == "fill" and bool(node["value"] <= 0)


def known_conditions(node: Node, context: Context) -> Node | None:
    """Bounds checks of a count, which always pass, and what follows from conditions that do."""
    if node.op != "map" or context.is_constant(node):
        return None
    function, (first, *others) = node["function"], node.inputs
    if function == "less_equal" and _count_of(others[0]) is not None and _never_above_zero(first):
        return graph.fill(True, node.shape, BOOL)
    count = _count_of(first)
    if function in ("less", "checked_index") and count is not None and others[0].op == "fill":
        if not same(count, others[0]["value"]):
            return None
        return graph.fill(True, node.shape, BOOL) if function == "less" else first
    if function == "where" and number_in(first) is not None:
        return others[0] if first["value"] else others[1]
    for x, other in either_way(call(node, "and")):
        if node.dtype == BOOL and number_in(other):
            return x
    return None


def mask_before_repeating(node: Node, context: Context) -> Node | None:
    """A choice between two numbers by a repeated condition, so that only the small mask is stored."""
    if not call(node, "where") or context.is_constant(node):
        return None
    condition, *numbers = node.inputs
    if condition.op != "broadcast" or any(number.op != "fill" for number in numbers):
        return None
    (small,) = condition.inputs
    choices = [Node("fill", (), small.shape, number.dtype, number.attributes) for number in numbers]
    return graph.broadcast(context.improved(graph.apply("where", small, *choices)), node.shape)


def _keeps_matrices(node: Node) -> bool:
    """Whether the node treats each matrix of its first input alike, and leaves them in their order."""
    if node.op == "reshape":
        return node.inputs[0].ndim > 2 and all(map(same, node.shape[-2:], node.inputs[0].shape[-2:]))
    if node.op == "transpose":
        return tuple(node["axes"][:-2]) == tuple(range(node.ndim - 2))
    return node.op == "cast" or (bool(call(node, "multiply")) and node.inputs[1].op == "fill")


def grouped_heads(node: Node, context: Context) -> Node | None:
    """Where a right operand's repeats were merged into a batch axis, which copies them, split that axis."""
    if node.op != "matmul" or context.is_constant(node):
        return None
    (a, repeated), path = node.inputs, []
    while repeated.ndim > 2 and _keeps_matrices(repeated):
        path.append(repeated)
        repeated = repeated.inputs[0]
    if repeated.op != "broadcast" or repeated.ndim <= node.ndim or not path:
        return None
    (b,), batch = repeated.inputs, repeated.shape[:-2]
    if not all(map(same, b.shape[-2:], repeated.shape[-2:])):
        return None
    for step in reversed(path):
        if step.op == "transpose":
            b = graph.transpose(b, (*range(b.ndim - 2), b.ndim - 1, b.ndim - 2))
        elif step.op == "cast":
            b = graph.cast(b, step.dtype)
        elif step.op == "map":
            b = graph.apply("multiply", b, Node("fill", (), b.shape, b.dtype, step.inputs[1].attributes))
    a = context.improved(graph.reshape(a, (*batch, *a.shape[-2:])))
    b = graph.broadcast(b, (*batch, *b.shape[-2:]))
    return graph.reshape(
        Node("matmul", (a, b), (*batch, *node.shape[-2:]), node.dtype, node.attributes), node.shape
    )


CANONICAL = (part_of_concat, known_conditions, mask_before_repeating)
FUSING = (grouped_heads,)
