"""Lowering of scans, sorts and compaction."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.dtypes import INT64
from anycl.graph.node import Node
from anycl.kernels import compress, radix_sort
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


@lowers("sort")
def _sort(lowering: Lowering, node: Node) -> Field:
    source = lowering.materialize(lowering.field(node.inputs[0]))
    if not radix_sort.suits(source, lowering.capabilities):
        source = lowering.tensor(node.inputs[0])
        order = Field.fresh(node.shape, INT64)
        lowering.add(*argsort(source, order, lowering.capabilities))
        return source.gathered(node.ndim - 1, order.term, node.shape)
    output = Field.fresh(node.shape, node.dtype)
    lowering.add(*radix_sort.sort(source, output, lowering.capabilities, gives_order=False))
    return output


@lowers("count_blocks")
def _count_blocks(lowering: Lowering, node: Node) -> Field:
    mask, output = lowering.materialize(lowering.field(node.inputs[0])), Field.fresh(node.shape, node.dtype)
    lowering.add(compress.count_blocks(mask, output, lowering.capabilities))
    return output


@lowers("compress")
def _compress(lowering: Lowering, node: Node) -> Field:
    source, mask, ends = (lowering.materialize(lowering.field(operand)) for operand in node.inputs)
    output = Field.fresh(node.shape, node.dtype)
    lowering.add(compress.compress(source, mask, ends, output, lowering.capabilities))
    return output
