"""Lowering of one row times a matrix of weights, which takes over the RMS norm before it."""

from functools import reduce

from anycl.compiler.lowering.operands import along_depth, packed_for_cpu
from anycl.compiler.lowering.walk import Lowering
from anycl.graph.dtypes import FLOAT32, computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import same
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.cpu_products import Tile
from anycl.kernels.vector_product import Vector, on_cpu, on_gpu, suits


def _factors(term: Term) -> list[Term]:
    """What a term is the product of. Roundings on the way are left out."""
    if term.op in ("multiply", "cast") and all(computed_as(each.dtype) == FLOAT32 for each in term.operands):
        return [factor for operand in term.operands for factor in _factors(operand)]
    return [term]


def _normalized(lowering: Lowering, field: Field) -> Vector | None:
    """The field as a deferred RMS norm of one row, times weights."""
    pending, factors = lowering.pending(field), _factors(field.term)
    if len(pending) != 1 or factors.count(pending[0]) != 1 or not Field(field.shape, pending[0]).is_dense():
        return None
    norm = lowering.producers[pending[0].memory]  # type: ignore[index]
    if norm.node.op != "normalize" or norm.node["center"] or not same(norm.extents[0], 1):
        return None
    others = [Field(field.shape, factor).cast(FLOAT32).term for factor in factors if factor is not pending[0]]
    terms = others or [Term("number", FLOAT32, value=1)]
    weights = Field(field.shape, reduce(lambda *pair: Term("multiply", FLOAT32, pair), terms))
    assert norm.source is not None
    if not (lowering.is_cheap(weights) and lowering.is_cheap(norm.source)):
        return None
    return Vector(norm.source.split(field.shape).cast(FLOAT32), weights, norm.node["epsilon"])


def as_vector(lowering: Lowering, row: Node) -> Vector:
    """Each of a product's tasks computes it again, so it is stored first unless that is cheap."""
    return _normalized(lowering, lowering.field(row)) or Vector(lowering.cheap_to_read(row).cast(FLOAT32))


def vector_product(lowering: Lowering, node: Node) -> Field | None:
    """None for operands that a reduction serves better."""
    (row, b), capabilities = node.inputs, lowering.capabilities
    if computed_as(node.dtype) != FLOAT32 or not suits(*b.shape):
        return None
    if not capabilities.uses_work_groups:
        if not lowering.is_folded(b):
            return None
        tile = Tile.choose(1, b.shape[1], FLOAT32, capabilities)
        matrix = packed_for_cpu(lowering, b, tile, FLOAT32)
    elif lines := along_depth(lowering, node, b):
        matrix = lines
    elif lowering.is_folded(b) or not (matrix := lowering.materialize(lowering.field(b))).has_unit_stride(0):
        return None
    vector = as_vector(lowering, row)

    def emit(epilogue: Epilogue) -> None:
        if capabilities.uses_work_groups:
            lowering.add(*on_gpu(vector, matrix, epilogue, capabilities, lowering.tuning))
        else:
            lowering.add(on_cpu(vector, matrix, b.shape[1], epilogue, capabilities))

    return lowering.defer(node, (1, *node.shape), emit, gives_pairs=True)
