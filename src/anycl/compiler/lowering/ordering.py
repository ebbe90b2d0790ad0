"""Lowering of scans and sorts."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.node import Node
from anycl.kernels.codegen.fields import Field
from anycl.kernels.scan import scan
from anycl.kernels.sort import argsort


@lowers("scan")
def _scan(lowering: Lowering, node: Node) -> Field:
    source = lowering.materialize(lowering.field(node.inputs[0]))
    output = Field.fresh(node.shape, node.dtype, source.memory_order())
    lowering.add(*scan(source, node["reduction"], output, lowering.capabilities))
    return output


@lowers("argsort")
def _argsort(lowering: Lowering, node: Node) -> Field:
    source, output = lowering.materialize(lowering.field(node.inputs[0])), Field.fresh(node.shape, node.dtype)
    lowering.add(*argsort(source, output, lowering.capabilities))
    return output
