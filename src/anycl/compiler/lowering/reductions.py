"""Lowering of reductions, pooling, softmax and normalisation."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.dtypes import computed_as, identity
from anycl.graph.node import Node
from anycl.graph.sizes import product, same
from anycl.kernels import rows, window
from anycl.kernels.codegen.accessors import can_vectorize
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.pool_gradient import over_pixels
from anycl.kernels.reduce import reduce


def nothing_reduced(node: Node, reduction: str) -> Field:
    return Field(node.shape, Term("number", node.dtype, value=identity(reduction, node.dtype)))


@lowers("reduce")
def _reduce(lowering: Lowering, node: Node) -> Field:
    if node.inputs[0].size == 0:
        return nothing_reduced(node, node["reduction"])
    source = lowering.field(node.inputs[0])
    order = source.memory_order()
    kept = [axis for axis in order if axis not in node["axes"]]
    lowering.materialize(source)

    def emit(epilogue: Epilogue) -> None:
        lowering.add(
            *reduce(source, kept, node["reduction"], epilogue, lowering.capabilities, lowering.tuning)
        )

    return Field.dense(lowering.defer(node, (node.size,), emit).memory, node.shape, order)


@lowers("softmax", "normalize")
def _rows(lowering: Lowering, node: Node) -> Field:
    source, capabilities = lowering.field(node.inputs[0]), lowering.capabilities
    producers = [lowering.producers[load.memory] for load in lowering.pending(source)]  # type: ignore[index]
    if node.op != "softmax" or any(producer.node.op != "matmul" for producer in producers):
        lowering.materialize(source)

    def emit(epilogue: Epilogue) -> None:
        lowering.materialize(source)
        if node.op == "softmax":
            lowering.add(*rows.softmax(source, epilogue, capabilities, lowering.tuning))
        else:
            lowering.add(
                *rows.normalize(
                    source, node["epsilon"], node["center"], epilogue, capabilities, lowering.tuning
                )
            )

    extents = product(node.shape[:-1]), node.shape[-1]
    return lowering.defer(node, extents, emit, source, gives_pairs=node.op == "normalize")


@lowers("softmax_gradient", "normalize_gradient")
def _row_gradients(lowering: Lowering, node: Node) -> Field:
    source, cotangent = (lowering.materialize(lowering.field(each)) for each in node.inputs)

    def emit(epilogue: Epilogue) -> None:
        options = node.attributes.get("epsilon"), node.attributes.get("center", False)
        lowering.add(
            *rows.gradient(source, cotangent, *options, epilogue, lowering.capabilities, lowering.tuning)
        )

    return lowering.defer(node, (product(node.shape[:-1]), node.shape[-1]), emit)


def windowed(lowering: Lowering, node: Node, source: Field, weights: Field | None, reduction: str) -> Field:
    def emit(epilogue: Epilogue) -> None:
        placement = node["window"], node["before"], node.shape[1:3], node.attributes.get("outside", 0)
        lowering.add(
            *window.slide(
                source, weights, reduction, *placement, epilogue, lowering.capabilities, lowering.tuning
            )
        )

    return lowering.defer(node, (product(node.shape[:3]), node.shape[3]), emit)


@lowers("pool_choices", "pool_gradient")
def _pool_backward(lowering: Lowering, node: Node) -> Field:
    if node.inputs[0].size == 0:
        return nothing_reduced(node, "sum")
    source, *choices = (lowering.materialize(lowering.cheap_to_read(each)) for each in node.inputs)
    sums = computed_as(source.dtype)
    options = node.attributes.get("reduction"), node["window"], node["before"], node.shape

    def emit(epilogue: Epilogue) -> None:
        lowering.add(
            over_pixels(
                source.cast(sums), next(iter(choices), None), *options, epilogue, lowering.capabilities
            )
        )

    # The kernel counts taps in floats, and its epilogue makes integers of them.
    counted = Node(node.op, node.inputs, node.shape, sums)
    return lowering.defer(counted, (product(node.shape[:3]), node.shape[3]), emit).cast(node.dtype)


def channels_last(lowering: Lowering, images: Node) -> Field:
    field = lowering.field(images)
    return lowering.tensor(images, None if field.has_unit_stride(3) else range(4))


def _is_bordered_tensor(images: Field) -> bool:
    """Whether the field only pads a channels-last tensor, which is less work to repeat than to store."""
    loads = images.loads()
    if images.term.op != "where" or loads != [images.term.operands[1]] or not loads[0].operands:
        return False
    return same(loads[0].strides[3], 1) and can_vectorize([images.term], images.shape, [3], 4)


@lowers("pool")
def _pool(lowering: Lowering, node: Node) -> Field:
    if node.inputs[0].size == 0:
        return nothing_reduced(node, node["reduction"])
    source = lowering.field(node.inputs[0])
    if not _is_bordered_tensor(source) or lowering.pending(source):
        source = channels_last(lowering, node.inputs[0])
    return windowed(lowering, node, source, None, node["reduction"])
