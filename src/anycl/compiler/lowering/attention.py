"""Recognises attention: a product with a softmax of another product, neither of which has been stored yet.

Whatever lies between the first product and the softmax, such as scales, masks and biases, is an expression
that the attention kernel evaluates for each score.
"""

from anycl.compiler.lowering.fusion import Producer, as_epilogue
from anycl.compiler.lowering.operands import unit_of
from anycl.compiler.lowering.walk import Lowering
from anycl.graph.dtypes import FLOAT32, computed_as, is_float
from anycl.graph.node import Node
from anycl.graph.sizes import Symbolic, product, same
from anycl.kernels.attend import attend, space
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.matmul.tiling import is_aligned
from anycl.kernels.units.unit import Unit


def _without_casts(term: Term) -> Term:
    while term.op in ("cast", "round_tf32") and is_float(term.dtype):
        term = term.operands[0]
    return term


def _without_nan_guard(term: Term) -> tuple[Term, bool]:
    """Take off where(isnan(x), 0, x), which exporters put after a softmax for fully masked rows."""
    if term.op == "where":
        condition, zero, x = term.operands
        is_zero = zero.op == "number" and not isinstance(zero.value, Symbolic) and zero.value == 0
        if condition.op == "isnan" and condition.operands[0] is x and is_zero:
            return _without_casts(x), True
    return term, False


def _producer(lowering: Lowering, field: Field, op: str) -> Producer | None:
    """The deferred kernel whose whole result `field` is, in its own order."""
    producer = lowering.producers.get(field.memory) if field.is_dense() else None
    return (
        producer
        if producer and producer.node.op == op and same(producer.node.shape[-1], field.shape[-1])
        else None
    )


def _in_chunks(lowering: Lowering, tensor: Field, unit: Unit) -> Field:
    """`tensor`, or a copy that a matrix unit can load."""
    if is_aligned(tensor, -1, unit.chunk(tensor.dtype)):
        return tensor
    return lowering.stored(tensor, range(len(tensor.shape)))


def fused_attention(lowering: Lowering, node: Node) -> Field | None:
    weights, values = node.inputs
    if weights.static or computed_as(node.dtype) != FLOAT32:
        return None
    term, zero_for_nan = _without_nan_guard(_without_casts(lowering.field(weights).term))
    softmax = _producer(lowering, Field(weights.shape, term), "softmax")
    if softmax is None or softmax.source is None or computed_as(softmax.node.dtype) != FLOAT32:
        return None
    extents = product(weights.shape[:-2]), *weights.shape[-2:]
    for load in lowering.pending(softmax.source):
        first = lowering.producers[load.memory]  # type: ignore[index]
        if (
            first.node.op != "matmul"
            or not all(map(same, first.extents, extents))
            or computed_as(first.node.dtype) != FLOAT32
        ):
            continue
        # The scores must reach the softmax in the order in which the product makes them.
        in_order = Field(softmax.source.shape, load)
        if not in_order.is_dense() or not (scores := as_epilogue(softmax.source, load, in_order, first)):
            continue
        # One query reads each key once, so a scaled or widened cache need not be copied first.
        operand = lowering.cheap_to_read if same(extents[1], 1) else lowering.tensor
        queries, keys = map(operand, first.node.inputs)
        keys = keys.transposed((*range(len(keys.shape) - 2), -1, -2))
        attention = Attention(queries, keys, operand(values), scores, zero_for_nan)
        is_uniform = queries.dtype == keys.dtype == values.dtype
        unit = unit_of(lowering, first.node) if is_uniform else None
        if options := space(attention, unit, lowering.capabilities):
            lowering.materialize(scores.field)
            break
    else:
        return None
    if unit and options[0].on_unit:
        queries, keys, weighed = (
            _in_chunks(lowering, tensor, unit) for tensor in (queries, keys, attention.values)
        )
        attention = Attention(queries, keys, weighed, scores, zero_for_nan)

    def emit(epilogue: Epilogue) -> None:
        lowering.add(*attend(attention, unit, options, epilogue, lowering.capabilities, lowering.tuning))

    return lowering.defer(node, (extents[0], *node.shape[-2:]), emit)
