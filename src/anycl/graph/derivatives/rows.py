"""Softmax, normalisation and their gradients in terms of reductions."""

from anycl.graph.derivatives.formulas import Formula
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node

ROW_GRADIENTS = ("softmax_gradient", "normalize_gradient")


def spelt_out(node: Node) -> Node:
    """One of the ROW_GRADIENTS, for a row that is too long for its kernel, or to be differentiated."""
    (x, y), row = (Formula(source).cast(computed_as(node.dtype)) for source in node.inputs), [node.ndim - 1]
    if node.op == "softmax_gradient":
        return (x * (y - (x * y).reduce("sum", row))).cast(node.dtype).node
    if node["center"]:
        x, y = x - x.mean(row), y - y.mean(row)
    variance = (x * x).mean(row) + node["epsilon"]
    return ((y - x * ((x * y).mean(row) / variance)) / variance.sqrt()).cast(node.dtype).node
