"""Lowering of the primitives that only move or transform single elements."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.dtypes import INT64
from anycl.graph.node import Node
from anycl.graph.primitives import replaced
from anycl.graph.sizes import Size, same
from anycl.kernels.codegen.fields import Field, Parameter, Term


def number(value: object) -> Term:
    return Term("number", INT64, value=value)


@lowers("fill", "parameter")
def _number(lowering: Lowering, node: Node) -> Field:
    value = node["value"] if node.op == "fill" else Parameter(node["number"])
    is_literal = lowering.specialize and isinstance(value, np.float64 | np.int64)
    return Field(node.shape, Term("literal" if is_literal else "number", node.dtype, value=value))


@lowers("iota")
def _iota(lowering: Lowering, node: Node) -> Field:
    return Field(node.shape, Term("position", INT64, strides=(1,)))


@lowers("keep")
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


@lowers("gather")
def _gather(lowering: Lowering, node: Node) -> Field:
    (source, index), axis = node.inputs, node["axis"]
    field = lowering.field(source)
    if any(
        term.op == "position" or (term.op == "load" and term.operands) for term in field.terms()
    ) or not lowering.is_cheap(field):
        field = lowering.stored(field) if source.op != "broadcast" else _stored_once(lowering, source)

    def combine(index: Term) -> Term:
        checked = Term("checked_index", INT64, (index, number(source.shape[axis])))

        def displaced(term: Term) -> Term:
            if term.op != "load":
                return term
            stride = term.strides[axis]
            displacement = checked if same(stride, 1) else Term("multiply", INT64, (checked, number(stride)))
            return replace(
                term,
                operands=(displacement,),
                strides=replaced(term.strides, axis, 0),
                index_stride=stride,
                index_extent=source.shape[axis],
            )

        return field.rewritten(node.shape, displaced).term

    return _combined(lowering, node, [index], combine)


def _stored_once(lowering: Lowering, repeated: Node) -> Field:
    return lowering.tensor(repeated.inputs[0]).broadcast(repeated.shape)


def _interleaved(lowering: Lowering, node: Node) -> Field | None:
    """One kernel for a pair that is stacked along a new last axis, as the parts of complex numbers are."""
    if node["axis"] != node.ndim - 1 or len(node.inputs) != 2 or not same(node.shape[-1], 2):
        return None
    output, shape = Field.fresh(node.shape, node.dtype), node.shape[:-1]
    # From before their reshape, which would copy the terms that they have in common.
    sources = [part.inputs[0] if part.op == "reshape" else part for part in node.inputs]
    if any(source.shape != shape or lowering.is_folded(source) for source in sources):
        return None
    columns = [
        output.sliced((*[0] * len(shape), column), (1,) * node.ndim, (*shape, 1)).split(shape)
        for column in (0, 1)
    ]
    lowering.store_together(list(zip(map(lowering.field, sources), columns, strict=True)))
    return output


@lowers("concat")
def _concat(lowering: Lowering, node: Node) -> Field:
    if pair := _interleaved(lowering, node):
        return pair
    axis, parts = node["axis"], [lowering.field(part) for part in node.inputs]
    output = Field.fresh(node.shape, node.dtype, _order_like(parts))
    start: Size = 0
    for part in parts:
        starts = replaced((0,) * node.ndim, axis, start)
        lowering.store(part, output.sliced(starts, (1,) * node.ndim, part.shape))
        start = start + part.shape[axis]
    return output


@lowers("update")
def _update(lowering: Lowering, node: Node) -> Field:
    base, value = map(lowering.field, node.inputs)
    output = Field.fresh(node.shape, node.dtype, _order_like([base, value]))
    lowering.store(base, output)
    lowering.store(value, output.sliced(node["starts"], node["steps"], value.shape))
    return output


def _order_like(parts: Sequence[Field]) -> list[int] | None:
    """The memory order of the first part that says where all its axes lie."""
    for part in parts:
        moving = [extent for extent in part.shape if extent != 1]
        if part.loads() and len(moving) >= len(part.shape) - 1 and part.shape[-1] != 1:
            order = part.memory_order()
            return order if order[-1] != len(order) - 1 else None
    return None
