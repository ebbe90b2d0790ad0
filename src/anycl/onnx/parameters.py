"""Which of a graph's constants are learnt, and the graph as it runs while they are."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from anycl.onnx.structure import Definition, Graph, Operation

_ANY = range(1 << 30)

# The inputs at which a layer takes its weights.
_WEIGHTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv", "PRelu", "Attention"), (1, 2)),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "InstanceNormalization"), (1, 2)),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), (1, 2)),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), (2, 3, 4)),
    **dict.fromkeys(("Gemm", "FusedGemm", "MatMul", "FusedMatMul", "Einsum"), _ANY),
    **dict.fromkeys(("BiasGelu", "FastGelu"), (1,)),
    **dict.fromkeys(("GRU", "RNN"), (1, 2, 3)),
    "LSTM": (1, 2, 3, 7),
    "EmbedLayerNormalization": (2, 3, 4, 5, 6),
}
# Those at which a constant may be a bias, a gain or a table, or else a mask or a plain number.
_OPERANDS = {"Add": _ANY, "Sum": _ANY, "Mul": _ANY, "Concat": _ANY, "Gather": (0,)}
# These pass their first input on.
_MOVES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}
_ARITHMETIC = {"Add", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Sum"}
_MEASURES = {"Shape", "Size"}
# What PyTorch's exporters call a number in the code, and the frequencies of rotary positions.
_NEVER_LEARNT = re.compile(r"(Constant(_\d+)?_output_\d+|inv_freq)$")
_OF_A_CAFFE_LAYER = re.compile(r"/(\d+|shared)'*$")  # as the conversion names a layer's own weights
_OF_A_FUNCTION = re.compile(r"#\d+/")

Uses = dict[str, list[tuple[Operation, int]]]


def _uses(graph: Graph) -> Uses:
    uses: Uses = defaultdict(list)
    for operation in graph.all_operations():
        for place, name in enumerate(operation.inputs):
            uses[name].append((operation, place))
    return uses


def _prepared(graph: Graph) -> set[str]:
    """The values that follow from constants and shapes alone, such as a resized table of positions."""
    found = {"", *graph.constants}
    for operation in graph.operations:
        if operation.op_type in _MEASURES or (
            found.issuperset(operation.inputs) and not operation.subgraphs()
        ):
            found.update(operation.outputs)
    return found


def _roles(name: str, uses: Uses, prepared: set[str]) -> Iterator[str]:
    """What a constant is taken for, where it or what is prepared from it meets the data."""
    waiting, seen = [(name, "weight")], {name}
    while waiting:
        value, at_most = waiting.pop()
        for operation, place in uses[value]:
            kind = operation.op_type
            moves, prepares = kind in _MOVES and place == 0, prepared.issuperset(operation.outputs)
            if place in _WEIGHTS.get(kind, ()):
                yield at_most
            elif moves or (prepares and kind not in ("Gather", "Sin", "Cos")):
                if kind not in _MEASURES and (place == 0 or kind in _ARITHMETIC):
                    new = [result for result in operation.outputs if result and result not in seen]
                    waiting += [(result, at_most if moves else "operand") for result in new]
                    seen.update(new)
            elif kind == "BatchNormalization" and place > 2:
                yield "statistic"
            elif kind != "CastLike":
                yield "operand" if place in _OPERANDS.get(kind, ()) else "other"


def _may_be_learnt(operand: np.ndarray) -> bool:
    """Rather than a plain number, or a mask of zeros and ones or of large penalties."""
    if operand.size < 2 or not (peak := float(np.abs(operand).max())) < 1e4:
        return False
    return not (operand.ndim > 1 and peak == 1 and set(np.unique(operand).tolist()) == {0, 1})


def _floats(graph: Graph) -> Iterator[tuple[str, np.ndarray, set[str]]]:
    uses, prepared = _uses(graph), _prepared(graph)
    for name, value in graph.constants.items():
        if not isinstance(value, np.ndarray) or _OF_A_FUNCTION.search(name):
            continue
        if value.dtype.kind == "f" or value.dtype.name == "bfloat16":
            yield name, value, set(_roles(name, uses, prepared))


def trainable(definition: Definition) -> dict[str, np.ndarray]:
    floats = list(_floats(definition.graph))
    named = {name: value for name, value, _ in floats if _OF_A_CAFFE_LAYER.search(name)}
    if named and definition.header["producer_name"] == "anycl":
        return named
    return {
        name: value
        for name, value, roles in floats
        if roles <= {"weight", "operand"}
        and ("weight" in roles or (roles and _may_be_learnt(value)))
        and not _NEVER_LEARNT.search(name)
    }


def statistics(graph: Graph) -> dict[str, np.ndarray]:
    return {name: value for name, value, roles in _floats(graph) if roles == {"statistic"}}


def in_training(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """The graph with dropout on and batch norms measuring, and the name of each statistic's new value."""
    constants, operations, updates = dict(graph.constants), [], dict[str, str]()
    constants["\0training"] = np.array(True)
    for operation in graph.operations:
        inputs, (result, *others), attributes = (
            operation.inputs,
            operation.outputs,
            dict(operation.attributes),
        )
        if (operation.domain, operation.op_type) == ("", "BatchNormalization"):
            others = [*others, "", ""]
            running = [others[place] or f"{result}\0running {place}" for place in (0, 1)]
            updates |= dict(zip(inputs[3:], running, strict=False))
            outputs, attributes["training_mode"] = (result, *running, *operation.outputs[3:]), 1
            operation = replace(operation, outputs=outputs, attributes=attributes)
        elif (operation.domain, operation.op_type) == ("", "Dropout"):
            if operation.opset < 12:
                constants[f"{result}\0ratio"] = np.array(attributes.get("ratio", 0.5), np.float32)
                inputs = (inputs[0], f"{result}\0ratio")
            operation = replace(operation, opset=12, inputs=(*(*inputs, "")[:2], "\0training"), attributes={})
        operations.append(operation)
    return Graph(graph.inputs, graph.outputs, constants, operations), updates
