"""Lowering of triangular solves."""

from anycl.compiler.lowering import Lowering, lowers
from anycl.graph.node import Node
from anycl.kernels.fields import Field
from anycl.kernels.substitute import substitute


@lowers("substitute")
def _substitute(lowering: Lowering, node: Node) -> Field:
    # The work is serial, so whatever can be computed side by side is stored first.
    a, b = (
        field if lowering.is_cheap(field := lowering.field(source)) else lowering.tensor(source)
        for source in node.inputs
    )
    output = Field.fresh(node.shape, node.dtype)
    lowering.add(substitute(a, b, output, lowering.capabilities, **node.attributes))
    return output
