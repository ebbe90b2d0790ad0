"""Lowering of what classical models need: decision trees, and pairwise coupling."""

from anycl.compiler.lowering.walk import Lowering, lowers
from anycl.graph.node import Node
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.coupling import couple
from anycl.kernels.forest import forest


@lowers("forest")
def _forest(lowering: Lowering, node: Node) -> Field:
    keys, nodes, roots, leaves = (lowering.tensor(source, (0, 1)) for source in node.inputs)

    def emit(epilogue: Epilogue) -> None:
        lowering.add(forest(keys, nodes, roots, leaves, epilogue, lowering.capabilities, **node.attributes))

    return lowering.defer(node, node.shape, emit)


@lowers("couple")
def _couple(lowering: Lowering, node: Node) -> Field:
    forms = lowering.tensor(node.inputs[0])

    def emit(epilogue: Epilogue) -> None:
        lowering.add(couple(forms, epilogue, lowering.capabilities, **node.attributes))

    return lowering.defer(node, node.shape, emit)
