"""LSTM and RNN, as Scans: a flag can restart any stream at any step, which ONNX's own cells cannot do."""

from collections.abc import Callable, Sequence

from anycl.caffe.layer import Layer, converts, transposed
from anycl.errors import ModelError
from anycl.onnx.builder import Graph, Value

# From a step's projected input and the states, to the new states. The first state is the step's output.
Cell = Callable[[Value, Sequence[Value]], list[Value]]


@converts("LSTM", "recurrent_param")
def lstm(layer: Layer, x: Value, continues: Value, *others: Value) -> list[Value]:
    size = layer.positive("num_output")
    projected, initial = _prepare(layer, x, others, width=4 * size, state_count=2)
    recurrence = transposed(layer.weights(4 * size, size))

    def cell(step: Value, states: Sequence[Value]) -> list[Value]:
        hidden, memory = states
        gates = step + hidden.apply("MatMul", recurrence)
        admit, keep, emit, candidate = (gates.part(1, gate * size, (gate + 1) * size) for gate in range(4))
        memory = keep.apply("Sigmoid") * memory + admit.apply("Sigmoid") * candidate.apply("Tanh")
        return [emit.apply("Sigmoid") * memory.apply("Tanh"), memory]

    return _scan(layer, cell, projected, continues, initial)


@converts("RNN", "recurrent_param")
def rnn(layer: Layer, x: Value, continues: Value, *others: Value) -> list[Value]:
    size = layer.positive("num_output")
    projected, initial = _prepare(layer, x, others, width=size, state_count=1)
    recurrence = transposed(layer.weights(size, size))

    def cell(step: Value, states: Sequence[Value]) -> list[Value]:
        return [(step + states[0].apply("MatMul", recurrence)).apply("Tanh")]

    hidden, *final = _scan(layer, cell, projected, continues, initial)
    return [
        (hidden.apply("MatMul", transposed(layer.weights(size, size))) + layer.weights(size)).apply("Tanh"),
        *final,
    ]


def _prepare(
    layer: Layer, x: Value, others: Sequence[Value], *, width: int, state_count: int
) -> tuple[Value, list[Value]]:
    """The input's share of every step, and the initial states. `others` is a static input, then states."""
    exposed = state_count if layer.options.expose_hidden else 0
    if x.rank < 2 or len(others) - exposed not in (0, 1):
        raise ModelError(
            f"it needs steps by streams, their flags, perhaps a static input, and {exposed} states"
        )
    x = x.reshape(0, 0, -1)
    projected = x.apply("MatMul", transposed(layer.weights(width, x.size(2)))) + layer.weights(width)
    if len(others) > exposed:
        static = others[0].reshape(0, -1)
        projected += static.apply("MatMul", transposed(layer.weights(width, static.size(1))))
    size = layer.options.num_output
    if exposed:
        return projected, [state.reshape(-1, size) for state in others[-exposed:]]
    extents = layer.graph.concatenate([x.extents(1), [size]], 0)
    return projected, [layer.graph.value(0.0).apply("Expand", extents, shapes=[(None, size)])] * state_count


def _scan(layer: Layer, cell: Cell, projected: Value, continues: Value, initial: list[Value]) -> list[Value]:
    size = layer.options.num_output
    body = Graph(f"{layer.graph.scope}/step")
    states = [body.placeholder((None, size)) for _ in initial]
    step, flag = body.placeholder((None, projected.shape[2])), body.placeholder((None, 1))
    new_states = cell(step, [state * flag for state in states])
    graph = body.finish("step", [*states, step, flag], [*new_states, new_states[0].apply("Identity")])
    shapes = [(None, size)] * len(initial) + [(*projected.shape[:2], size)]
    inputs = [*initial, projected, continues.reshape(0, 0, 1)]
    *final, hidden = layer.graph.nodes("Scan", inputs, len(shapes), shapes, body=graph, num_scan_inputs=2)
    return [hidden, *(state.reshape(1, -1, size) for state in final if layer.options.expose_hidden)]
