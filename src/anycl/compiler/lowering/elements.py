"""Lowering of the primitives that only move or transform single elements."""

from collections.abc import Callable, Sequence

import numpy as np

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.compiler.passes.quantized_values import rounding_in
from anycl.graph.dtypes import FLOAT32, INT64
from anycl.graph.node import Node
from anycl.graph.primitives import MARKS
from anycl.graph.sizes import same
from anycl.kernels.codegen.fields import Field, Parameter, Term, integer

_MOST_GATHERED_TERMS = 40


@lowers("fill", "parameter")
def _number(lowering: Lowering, node: Node) -> Field:
    value = node["value"] if node.op == "fill" else Parameter(node["number"])
    is_literal = lowering.specialize and isinstance(value, np.float64 | np.int64)
    return Field(node.shape, Term("literal" if is_literal else "number", node.dtype, value=value))


@lowers("iota")
def _iota(lowering: Lowering, node: Node) -> Field:
    return Field(node.shape, Term("position", INT64, strides=(1,)))


@lowers(*MARKS)
def _keep(lowering: Lowering, node: Node) -> Field:
    return lowering.field(node.inputs[0])


def _combined(lowering: Lowering, node: Node, sources: Sequence[Node], combine: Callable[..., Term]) -> Field:
    """Join the sources' expressions, storing the largest of them until the result fits in a kernel."""
    for _ in sources:
        field = Field(node.shape, combine(*[lowering.field(source).term for source in sources]))
        if lowering.has_room(field):
            return field
        lowering.tensor(max(sources, key=lambda source: len(lowering.field(source).terms())))
    return Field(node.shape, combine(*[lowering.field(source).term for source in sources]))


@lowers("map", "cast", "bitcast")
def _map(lowering: Lowering, node: Node) -> Field:
    op = node.attributes.get("function", node.op)
    if op == "cast" and node.dtype == FLOAT32 and rounding_in(node.inputs[0]):
        codes = lowering.field(node.inputs[0]).term
        if codes.op == "cast":  # codes that are not stored are still at hand as floats
            return Field(node.shape, codes.operands[0])
    return _combined(lowering, node, node.inputs, lambda *operands: Term(op, node.dtype, operands))


@lowers("transpose")
def _transpose(lowering: Lowering, node: Node) -> Field:
    return lowering.field(node.inputs[0]).transposed(node["axes"])


@lowers("slice")
def _slice(lowering: Lowering, node: Node) -> Field:
    return lowering.field(node.inputs[0]).sliced(node["starts"], node["steps"], node.shape)


@lowers("reshape")
def _reshape(lowering: Lowering, node: Node) -> Field:
    (source,) = node.inputs
    field = lowering.field(source).reshaped(node.shape)
    if field is None and (placed := lowering.in_destination(source, range(source.ndim))):
        field = placed.reshaped(node.shape)
    return field or Field.dense(lowering.tensor(source, range(source.ndim)).memory, node.shape)


@lowers("broadcast")
def _broadcast(lowering: Lowering, node: Node) -> Field:
    (source,) = node.inputs
    field = lowering.field(source)
    # Counting and index arithmetic read nothing, and are quicker to repeat than to launch.
    reads_data = any(load.memory not in lowering.program.bound for load in field.loads())
    is_inlined = lowering.specialize and source.size == 1 and not lowering.pending(field)
    if reads_data and not is_inlined and not lowering.is_cheap(field):
        field = lowering.tensor(source)
    return field.broadcast(node.shape)


def _can_gather_from(lowering: Lowering, field: Field, axis: int) -> bool:
    """Whether every load of the field can be moved along `axis` instead of the field being stored."""
    *inner, root = field.terms()
    if root.op == "load" and root.operands:  # it was gathered along other axes
        return not lowering.pending(field) and all(
            same(term.strides[axis], 0) for term in inner if term.is_strided
        )
    return lowering.is_cheap(field) and all(term.op != "position" for term in field.terms())


@lowers("gather")
def _gather(lowering: Lowering, node: Node) -> Field:
    (source, index), axis = node.inputs, node["axis"]
    field = lowering.field(source)
    if not _can_gather_from(lowering, field, axis) or len(field.terms()) > _MOST_GATHERED_TERMS:
        field = lowering.stored(field) if source.op != "broadcast" else _stored_once(lowering, source)

    def combine(index: Term) -> Term:
        checked = Term("checked_index", INT64, (index, integer(source.shape[axis])))
        return field.gathered(axis, checked, node.shape).term

    return _combined(lowering, node, [index], combine)


def _stored_once(lowering: Lowering, repeated: Node) -> Field:
    return lowering.tensor(repeated.inputs[0]).broadcast(repeated.shape)
