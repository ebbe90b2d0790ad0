"""Lowering of triangular solves."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.node import Node
from anycl.kernels.codegen.fields import Field
from anycl.kernels.triangular_solve import triangular_solve


@lowers("triangular_solve")
def _triangular_solve(lowering: Lowering, node: Node) -> Field:
    # The work is serial, so whatever can be computed side by side is stored first.
    a, b = (
        field if lowering.is_cheap(field := lowering.field(source)) else lowering.tensor(source)
        for source in node.inputs
    )
    output = Field.fresh(node.shape, node.dtype)
    lowering.add(triangular_solve(a, b, output, lowering.capabilities, **node.attributes))
    return output
