"""Lowering of recurrent layers and linear attention."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph import primitives
from anycl.graph.node import Node
from anycl.graph.sizes import divide_up
from anycl.kernels.codegen.builder import vector_width
from anycl.kernels.codegen.fields import Field
from anycl.kernels.linear_attention import linear_attention
from anycl.kernels.recurrence import blocking_for, panel_of, recur


def _packed(weights: Node, units: int, panel: int) -> Node:
    """As [phases, layers, blocks, panels, depth, panel], where a block has `units` columns of each gate."""
    *leading, hidden = weights.shape
    blocks = divide_up(hidden, units)
    padded = primitives.pad(weights, (0,) * 5, (0, 0, 0, 0, blocks * units - hidden))
    by_block = primitives.transpose(primitives.reshape(padded, (*leading, blocks, units)), (0, 1, 4, 2, 3, 5))
    panels = primitives.reshape(by_block, (*by_block.shape[:4], leading[3] * units // panel, panel))
    return primitives.transpose(panels, (0, 1, 2, 4, 3, 5))


@lowers("recur")
def _recur(lowering: Lowering, node: Node) -> Field:
    (initial, weights, *operands), capabilities = node.inputs, lowering.capabilities
    gates, width = int(weights.shape[3]), vector_width(node.dtype, capabilities)
    blocking = blocking_for(weights.shape, node.shape[3], node.dtype, capabilities)
    packed = _packed(weights, blocking.units, panel_of(blocking, gates, node.dtype, capabilities))
    # The layers of a row lie side by side, as the next product wants them.
    padded = (*node.shape[:4], divide_up(node.shape[4], width) * width)
    history = Field.fresh(padded, node.dtype, (0, 1, 3, 2, 4)).sliced((0,) * 5, (1,) * 5, node.shape)
    fields = [lowering.cheap_to_read(operand) for operand in operands]
    first = history.sliced((0,) * 5, (1,) * 5, primitives.replaced(node.shape, 1, 1))
    lowering.store(lowering.field(initial), first.split(initial.shape))
    packed_field = lowering.tensor(packed, range(6))
    lowering.add(recur(history, packed_field, fields, node["cells"], gates, blocking, capabilities))
    return history


@lowers("linear_attention")
def _linear_attention(lowering: Lowering, node: Node) -> Field:
    operands, result = list(map(lowering.cheap_to_read, node.inputs)), Field.fresh(node.shape, node.dtype)
    lowering.add(linear_attention(operands, result, lowering.capabilities, **node.attributes))
    return result
