"""Lowering of triangular solves."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.node import Node
from anycl.kernels.codegen.fields import Field
from anycl.kernels.triangular_solve import triangular_solve


@lowers("triangular_solve")
def _triangular_solve(lowering: Lowering, node: Node) -> Field:
    output = Field.fresh(node.shape, node.dtype)
    systems = node.shape[0] if node.ndim == 3 else 1
    a, b, x = (
        field.split((systems, field.shape[-2], 1, field.shape[-1]))
        for field in (*map(lowering.cheap_to_read, node.inputs), output)
    )
    lowering.add(triangular_solve(a.split((*a.shape, 1)), b, x, lowering.capabilities, **node.attributes))
    return output
