"""Lowering of strided views and of writes, which change their base's memory where nothing else needs it."""

from collections.abc import Sequence

import numpy as np

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import WRITES, is_dense, unreshaped
from anycl.graph.sizes import Shape, same
from anycl.kernels.codegen.fields import Field, Memory, Term
from anycl.kernels.scatter import scatter


def _view(memory: Memory, node: Node, shape: Shape) -> Field:
    return Field(
        shape, Term("load", memory.dtype, memory=memory, strides=node["strides"], offset=node["offset"])
    )


def _cast(field: Field, dtype: np.dtype) -> Field:
    return field if field.dtype == dtype else Field(field.shape, Term("cast", dtype, (field.term,)))


@lowers("strided")
def _strided(lowering: Lowering, node: Node) -> Field:
    (source,) = node.inputs
    return _view(lowering.tensor(source, range(source.ndim)).memory, node, node.shape)


def _is_in_place(lowering: Lowering, write: Node) -> bool:
    origin = unreshaped(write.inputs[0])
    may_change = origin in lowering.overwritable or (origin.op in WRITES and origin.size != 0)
    return may_change and lowering.field(write.inputs[0]).is_dense() and lowering.is_last_use(origin, write)


def _target(lowering: Lowering, node: Node) -> tuple[Field, Sequence[Field]]:
    """Dense memory that holds the base of a write and may be changed, and the write's other operands."""
    base, *operands = map(lowering.field, node.inputs)
    if _is_in_place(lowering, node):
        return base, [_apart(lowering, node, unreshaped(node.inputs[0]), operand) for operand in operands]
    target = Field.fresh(node.shape, node.dtype)
    lowering.store(base, target)
    return target, operands


def _apart(lowering: Lowering, write: Node, origin: Node, field: Field) -> Field:
    """An operand of `write`, which is stored first if it reads what another work-item may have changed."""

    def is_own_place(load: Term) -> bool:
        if write.op != "strided_update" or load.operands or load.offset != write["offset"]:
            return False
        axes = zip(field.shape, load.strides, write["strides"], strict=True)
        return all(extent == 1 or read == written for extent, read, written in axes)

    memory = lowering.field(origin).memory
    producers = [lowering.producers[load.memory].node for load in lowering.pending(field) if load.memory]
    reads = [load for load in field.loads() if load.memory is memory]
    if all(map(is_own_place, reads)) and origin not in in_order(producers):
        return field
    copy = Field.fresh(field.shape, field.dtype)
    lowering.store(field, copy)
    return copy


@lowers("strided_update")
def _strided_update(lowering: Lowering, node: Node) -> Field:
    new = node.inputs[1]
    if (
        same(new.size, node.size)
        and is_dense(new.shape, node["strides"])
        and not _is_in_place(lowering, node)
    ):
        target = Field.fresh(node.shape, node.dtype)  # nothing of the old value remains, so it is not copied
        lowering.store(lowering.field(new), _view(target.memory, node, new.shape))
        return target
    target, (value,) = _target(lowering, node)
    lowering.store(value, _view(target.memory, node, value.shape))
    return target


@lowers("scatter")
def _scatter(lowering: Lowering, node: Node) -> Field:
    if node.inputs[1].size == 0:
        return _target(lowering, node)[0]
    dtype = computed_as(node.dtype) if node["combine"] else node.dtype
    if dtype == node.dtype:
        target, (index, rows) = _target(lowering, node)
    else:
        base, index, rows = map(lowering.field, node.inputs)
        target = Field.fresh(node.shape, dtype)
        lowering.store(_cast(base, dtype), target)
    # Several kernels read the index, and all beside the rows.
    index = (
        lowering.materialize(index)
        if node["distinct"] or lowering.is_cheap(index)
        else lowering.stored(index)
    )
    rows = _cast(lowering.materialize(rows), dtype)
    lowering.add(*scatter(index, rows, target, node["combine"], node["distinct"], lowering.capabilities))
    return _cast(target, node.dtype)
