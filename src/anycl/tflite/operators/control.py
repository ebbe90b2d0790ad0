"""Branches, loops and recurrent layers."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from anycl.errors import ModelError
from anycl.onnx.builder import Graph, Value
from anycl.tflite.registry import activated, converts, fixed_size
from anycl.tflite.structure import Tensor

Call = Callable[[Graph, int, Sequence[Value]], list[Value]]


@converts("STABLEHLO_COMPOSITE", keeps_integers=True)
def composite(*inputs: Value, decomposition_subgraph_index: int, call: Call) -> list[Value]:
    return call(inputs[0].graph, decomposition_subgraph_index, inputs)


@converts("IF", keeps_integers=True)
def branch(
    condition: Value, *inputs: Value, then_subgraph_index: int, else_subgraph_index: int, call: Call
) -> list[Value]:
    branches = {}
    for name, index in (("then_branch", then_subgraph_index), ("else_branch", else_subgraph_index)):
        inner = condition.graph.inner()
        outputs = [value.copied() for value in call(inner, index, list(map(inner.captured, inputs)))]
        branches[name] = inner.finish(name, [], outputs)
    return condition.graph.nodes("If", [condition], len(outputs), like=outputs, **branches)


@converts("WHILE", keeps_integers=True)
def loop(
    *states: Value, cond_subgraph_index: int, body_subgraph_index: int, results: Sequence[Tensor], call: Call
) -> list[Value]:
    graph = states[0].graph
    body = graph.inner()
    counters = [body.placeholder((), kind) for kind in (TensorProto.INT64, TensorProto.BOOL)]
    # A state may change its sizes from turn to turn.
    before = [body.placeholder((None,) * state.rank, state.element_type) for state in states]
    after = call(body, body_subgraph_index, before)
    (first,), (again,) = call(graph, cond_subgraph_index, states), call(body, cond_subgraph_index, after)
    turn = body.finish("body", [*counters, *before], [again.reshape(), *[value.copied() for value in after]])
    return graph.nodes("Loop", [None, first.reshape(), *states], len(results), like=before, body=turn)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Value,
    *parameters: Value,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool = False,
    results: Sequence[Tensor],
) -> Value:
    """A Scan, since ONNX's LSTM can neither clip its cell, as Keras's exports ask, nor project its output."""
    if results[0].quantization or any(parameters[19:]) or diagonal_recurrent_tensors:
        raise ModelError("an integer, layer-normalised or diagonal LSTM is not supported")
    # Gates are in the order input, forget, cell, output. Without an input gate, it is 1 less the forget gate.
    weights, recurrent, biases = parameters[0:4], parameters[4:8], parameters[11:15]
    peepholes, (projection, projection_bias) = (*parameters[8:10], None, parameters[10]), parameters[15:17]
    x = x if time_major else x.apply("Transpose", perm=[1, 0, 2])
    gates = [gate for gate in range(4) if weights[gate]]
    sums = [x.apply("MatMul", weights[gate].apply("Transpose")) + biases[gate] for gate in gates]
    sizes, step = [fixed_size(recurrent[3], axis) for axis in (1, 0)], x.graph.inner()
    hidden, cell = states = [step.placeholder((x.shape[1], size)) for size in sizes]
    given = {gate: step.placeholder(cell.shape) for gate in gates}

    def total(gate: int, cell: Value) -> Value:
        value = hidden.apply("Gemm", recurrent[gate], given[gate], transB=1)
        return value + cell * peepholes[gate] if peepholes[gate] else value

    def clipped(value: Value, limit: float) -> Value:
        return value.apply("Clip", -limit, limit) if limit > 0 else value

    forget = total(1, cell).apply("Sigmoid")
    admit = total(0, cell).apply("Sigmoid") if 0 in given else forget * -1.0 + 1.0
    cell = clipped(forget * cell + admit * activated(total(2, cell), fused_activation_function), cell_clip)
    output = total(3, cell).apply("Sigmoid") * activated(cell, fused_activation_function)
    if projection:
        output = clipped(output.apply("Gemm", projection, projection_bias, transB=1), proj_clip)
    body = step.finish("step", [*states, *given.values()], [output, cell, output.copied()])
    zeros = [
        x.graph.value(np.float32(0)).apply(
            "Expand", x.graph.concatenate([x.extents(1), [size]], 0), shapes=[state.shape]
        )
        for size, state in zip(sizes, states, strict=True)
    ]
    shapes = [*[state.shape for state in states], (*x.shape[:2], sizes[0])]
    history = x.graph.nodes("Scan", [*zeros, *sums], 3, shapes, body=body, num_scan_inputs=len(sums))[2]
    return history if time_major else history.apply("Transpose", perm=[1, 0, 2])
