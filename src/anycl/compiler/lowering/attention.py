"""Recognises attention: a product with a softmax of another product, neither of which has been stored yet.

Whatever lies between the first product and the softmax, such as scales, masks and biases, is an expression
that the attention kernel evaluates for each score.
"""

from dataclasses import replace

import numpy as np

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


def _is_zero(term: Term) -> bool:
    return term.op == "number" and not isinstance(term.value, Symbolic) and term.value == 0


def _without_nan_guard(term: Term) -> tuple[Term, bool]:
    """Take off where(isnan(x), 0, x), which exporters put after a softmax for fully masked rows."""
    if term.op == "where":
        condition, zero, x = term.operands
        if condition.op == "isnan" and condition.operands[0] is x and _is_zero(zero):
            return _without_casts(x), True
    return term, False


def _without_dropout(term: Term) -> tuple[Term, Term | None]:
    """Take off `nn.dropout`, and give the factor that it has for each weight. It compares a hash's bits."""
    if term.op == "where" and term.dtype == FLOAT32:
        kept, scaled, zero = term.operands
        is_drawn = kept.op == "less_equal" and kept.operands[0].dtype == np.uint32 and _is_zero(zero)
        if is_drawn and scaled.op == "multiply" and scaled.operands[1].op == "number":
            x, scale = scaled.operands
            return _without_casts(x), Term("where", FLOAT32, (kept, scale, zero))
    return term, None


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
    term, factor = _without_dropout(_without_casts(lowering.field(weights).term))
    term, zero_for_nan = _without_nan_guard(term)
    dropout = Field(weights.shape, factor) if factor else None
    if dropout and any(not same(stride, 0) for load in dropout.loads() for stride in load.strides[-2:]):
        return None  # the kernels draw for keys past the end too, where nothing may be read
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
        attention = Attention(queries, keys, operand(values), scores, zero_for_nan, dropout)
        is_uniform = queries.dtype == keys.dtype == values.dtype
        unit = unit_of(lowering, first.node) if is_uniform else None
        if options := space(attention, unit, lowering.capabilities):
            for field in filter(None, (scores.field, dropout)):
                lowering.materialize(field)
            break
    else:
        return None
    if unit and options[0].on_unit:
        queries, keys, weighed = (
            _in_chunks(lowering, tensor, unit) for tensor in (queries, keys, attention.values)
        )
        attention = replace(attention, queries=queries, keys=keys, values=weighed)

    def emit(epilogue: Epilogue) -> None:
        lowering.add(*attend(attention, unit, options, epilogue, lowering.capabilities, lowering.tuning))

    return lowering.defer(node, (extents[0], *node.shape[-2:]), emit)
