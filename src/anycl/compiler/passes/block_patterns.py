"""Rewrite rules that let products and gathers read block-quantised weights without unpacking them all."""

from anycl.compiler.passes.patterns import Context, under
from anycl.graph import primitives as graph
from anycl.graph.dtypes import FLOAT32, computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import same


def _unpacked(node: Node, *, transposed: bool) -> Node | None:
    """The unpacking of a whole matrix that the node is, in its own float type."""
    dtype = node.dtype
    while node.op == "transpose" or (node.op == "cast" and node.dtype == dtype):
        node, transposed = node.inputs[0], transposed != (node.op == "transpose")
    is_whole = node.op == "block_rows" and node.inputs[1].op == "iota" and node.shape[0] == node["outputs"]
    return node if is_whole and not transposed else None


def product_of_blocks(node: Node, context: Context) -> Node | None:
    if node.op != "matmul" or node.ndim != 2 or computed_as(node.dtype) != FLOAT32:
        return None
    a, b = node.inputs
    if b.dtype != node.dtype or not (rows := _unpacked(b, transposed=True)):
        return None
    a = graph.cast(a, node.dtype)
    return graph.block_matmul(a, rows.inputs[0], rows["format"], rows["outputs"], node.dtype, int8=False)


def gather_of_blocks(node: Node, context: Context) -> Node | None:
    if node.op != "gather" or node["axis"] != 0 or computed_as(node.dtype) != FLOAT32:
        return None
    table, index = (under(source, "broadcast") for source in node.inputs)
    if not (rows := _unpacked(graph.unreshaped(table), transposed=False)):
        return None
    outputs, depth = map(int, rows.shape)
    takes_rows = same(table.shape[0], outputs) and same(table.shape[-1], depth) and same(index.shape[-1], 1)
    if not takes_rows or not same(index.size * depth, node.size):
        return None
    taken = graph.block_rows(
        rows.inputs[0], graph.reshape(index, (index.size,)), rows["format"], outputs, depth
    )
    return graph.reshape(graph.cast(taken, node.dtype), node.shape)


CANONICAL = (product_of_blocks, gather_of_blocks)
