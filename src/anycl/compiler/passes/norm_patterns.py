"""Rewrite rules that turn a spelt-out norm into one primitive, and a very long one back into reductions."""

from collections.abc import Callable

from anycl.compiler.passes.patterns import Context, call, either_way, number_in, under
from anycl.graph import primitives as graph
from anycl.graph.derivatives.rows import ROW_GRADIENTS, spelt_out
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import current, same
from anycl.kernels.rows import LONGEST_ROW


def _mean_of(node: Node) -> Node | None:
    """x, if the node is the mean of x along its last axis."""
    for total, factor in either_way(call(node, "divide", "multiply"))[:1]:
        total, value = under(total, "reshape"), number_in(factor)
        if (
            total.op == "reduce"
            and total["reduction"] == "sum"
            and total["axes"] == (total.ndim - 1,)
            and value is not None
        ):
            count = total.inputs[0].shape[-1]
            if (
                node.shape == total.shape
                and same(count, current(count))
                and value == (count if node["function"] == "divide" else 1 / current(count))
            ):
                return total.inputs[0]
    return None


def spelt_out_norm(node: Node, context: Context) -> Node | None:
    """x / sqrt(mean(x * x) + epsilon), where x may be y - mean(y)."""
    pairs = [(x, under(root, "broadcast")) for x, root in either_way(call(node, "divide"))[:1]]
    for x, factor in either_way(call(node, "multiply")):
        pairs += [
            (x, root)
            for one, root in either_way(call(under(factor, "broadcast"), "divide"))[:1]
            if number_in(one) == 1
        ]
    for x, root in pairs:
        for variance, epsilon in either_way(call(call(root, "sqrt")[0], "add") if call(root, "sqrt") else ()):
            squares = _mean_of(variance)
            if (
                number_in(epsilon) is None
                or squares is None
                or call(squares, "multiply") != (x, x)
                or x.shape[-1] > LONGEST_ROW
            ):
                continue
            for y, mean in either_way(call(x, "subtract"))[:1]:
                if _mean_of(under(mean, "broadcast")) is y:
                    return graph.normalize(y, number_in(epsilon), center=True)
            return graph.normalize(x, number_in(epsilon), center=False)
    return None


def long_rows(node: Node, context: Context) -> Node | None:
    """Softmax and normalisation of very long rows, as the reductions that define them."""
    if node.op not in ("softmax", "normalize") or node.shape[-1] <= LONGEST_ROW:
        return None
    x = graph.cast(node.inputs[0], computed_as(node.dtype))

    def over_row(values: Node, reduction: str, finish: Callable[[Node], Node] = lambda total: total) -> Node:
        return graph.broadcast(finish(graph.reduce(values, reduction, [x.ndim - 1])), x.shape)

    def mean(total: Node) -> Node:
        return graph.apply("divide", total, graph.fill(x.shape[-1], total.shape, x.dtype))

    def deviation(total: Node) -> Node:
        return graph.apply(
            "sqrt", graph.apply("add", mean(total), graph.fill(node["epsilon"], total.shape, x.dtype))
        )

    if node.op == "softmax":
        x = graph.apply("exp", graph.apply("subtract", x, over_row(x, "max")))
        return graph.cast(graph.apply("divide", x, over_row(x, "sum")), node.dtype)
    if node["center"]:
        # Measured from its first element, a flat row has a mean of exactly 0.
        x = graph.apply("subtract", x, graph.broadcast(graph.narrow(x, x.ndim - 1, 0, 1), x.shape))
        x = graph.apply("subtract", x, over_row(x, "sum", mean))
    return graph.cast(graph.apply("divide", x, over_row(graph.power(x, 2), "sum", deviation)), node.dtype)


def long_row_gradients(node: Node, context: Context) -> Node | None:
    return spelt_out(node) if node.op in ROW_GRADIENTS and node.shape[-1] > LONGEST_ROW else None


CANONICAL = (spelt_out_norm, long_rows, long_row_gradients)
