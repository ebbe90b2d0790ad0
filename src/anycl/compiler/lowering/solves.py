"""Lowering of triangular solves."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.node import Node
from anycl.kernels.codegen.fields import Field
from anycl.kernels.triangular_solve import triangular_solve


@lowers("triangular_solve")
def _triangular_solve(lowering: Lowering, node: Node) -> Field:
    a, b = map(lowering.cheap_to_read, node.inputs)
    output = Field.fresh(node.shape, node.dtype)
    lowering.add(triangular_solve(a, b, output, lowering.capabilities, **node.attributes))
    return output
