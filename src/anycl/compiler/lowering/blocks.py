"""Lowering of products with block-quantised weights, and of reading their rows."""

from anycl.compiler.lowering.operands import multiply_packed
from anycl.compiler.lowering.vectors import as_vector
from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.compiler.probes import dot_unit
from anycl.graph.block_formats import STEP
from anycl.graph.dtypes import FLOAT32, INT64
from anycl.graph.node import Node
from anycl.graph.sizes import same
from anycl.kernels import streamed_product
from anycl.kernels.blocks.format import Packed, take_rows
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Epilogue, Field, Term, integer
from anycl.kernels.vector_product import Vector


@lowers("pack_blocks")
def _pack_blocks(lowering: Lowering, node: Node) -> Field:
    return lowering.constant(node)


@lowers("block_rows")
def _block_rows(lowering: Lowering, node: Node) -> Field:
    words, index = node.inputs
    packed = Packed(lowering.tensor(words, range(2)), node["format"], node["outputs"], int(node.shape[1]))
    given = lowering.materialize(lowering.cheap_to_read(index))
    chosen = Field(given.shape, Term("checked_index", INT64, (given.term, integer(packed.outputs))))
    return lowering.defer(
        node,
        node.shape,
        lambda epilogue: lowering.add(take_rows(packed, chosen, epilogue, lowering.capabilities)),
    )


@lowers("block_matmul")
def _block_matmul(lowering: Lowering, node: Node) -> Field:
    a, words = node.inputs
    packed = Packed(lowering.tensor(words, range(2)), node["format"], int(node.shape[1]), int(a.shape[1]))
    capabilities = lowering.capabilities
    is_streamed = streamed_product.suits(a.shape[0], node["int8"], capabilities)
    if not is_streamed:
        source = Vector(lowering.tensor(a, None if lowering.field(a).has_unit_stride(-1) else range(2)))
    elif same(a.shape[0], 1) and packed.depth % STEP == 0:
        source = as_vector(lowering, a)
    else:
        source = Vector(lowering.materialize(lowering.cheap_to_read(a)).cast(FLOAT32))

    def emit(epilogue: Epilogue) -> None:
        if is_streamed:
            unit = dot_unit(lowering.device, capabilities) if node["int8"] else None
            lowering.add(streamed_product.multiply(source, packed, unit, epilogue, capabilities))
        else:
            multiply_packed(lowering, node, source.values, packed, epilogue)
        # A sum over the parts of a split depth may follow the product.
        latest = reversed(lowering.program.steps)
        product = next(step for step in latest if isinstance(step, Kernel) and "matmul" in step.fused)
        product.fused.append(_note(node, is_streamed or not capabilities.uses_work_groups))

    return lowering.defer(node, node.shape if is_streamed else (1, *node.shape), emit, gives_pairs=True)


def _note(node: Node, could_be_int8: bool) -> str:
    """For `explain`: that a product runs on integers, or why it does not."""
    if node["int8"]:
        return "on integers"
    if could_be_int8:
        return "on floats as no accuracy_level of 4 allows integers"
    return f"on {node.inputs[0].dtype.name} as a GPU's tiles multiply floats"
