"""One step of an LSTM or a GRU, from the products of the input and of the state with their weights."""

from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.aten.registry import operator, widened


def _gates(x: Array, count: int, bias: Array | None = None) -> list[Array]:
    return xp.split(widened(x) if bias is None else widened(x) + bias, count, axis=1)


@operator("_thnn_fused_lstm_cell")
def lstm_cell(inputs: Array, products: Array, cell: Array, *biases: Any) -> list[Array]:
    """The last result is all that the backward pass needs: the sums ahead of the gates."""
    sums = sum((bias for bias in biases if bias is not None), widened(inputs) + products)
    admit, retain, candidate, emit = _gates(sums, 4)
    cell = nn.sigmoid(retain) * cell + nn.sigmoid(admit) * xp.tanh(candidate)
    return [nn.sigmoid(emit) * xp.tanh(cell), cell, sums]


@operator("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(
    of_state: Any, of_cell: Any, old: Array, new: Array, sums: Array, _: bool
) -> list[Array]:
    admit, retain, candidate, emit = _gates(sums, 4)
    admit, retain, emit, candidate = (
        nn.sigmoid(admit),
        nn.sigmoid(retain),
        nn.sigmoid(emit),
        xp.tanh(candidate),
    )
    of_state, of_cell = (xp.zeros_like(emit) if g is None else widened(g) for g in (of_state, of_cell))
    shown = xp.tanh(widened(new))
    of_cell = of_cell + of_state * emit * (1 - shown * shown)
    parts = [
        of_cell * candidate * admit * (1 - admit),
        of_cell * old * retain * (1 - retain),
        of_cell * admit * (1 - candidate * candidate),
        of_state * shown * emit * (1 - emit),
    ]
    of_sums = xp.concat(parts, 1)
    return [of_sums, of_cell * retain, xp.sum(of_sums, 0)]


@operator("_thnn_fused_gru_cell")
def gru_cell(
    inputs: Array, products: Array, state: Array, input_bias: Any = None, bias: Any = None
) -> list[Array]:
    given, own = _gates(inputs, 3, input_bias), _gates(products, 3, bias)
    reset, update = nn.sigmoid(given[0] + own[0]), nn.sigmoid(given[1] + own[1])
    candidate = xp.tanh(given[2] + reset * own[2])
    kept = xp.concat([reset, update, candidate, widened(state), own[2]], 1)
    return [candidate + update * (state - candidate), kept]


@operator("_thnn_fused_gru_cell_backward")
def gru_cell_backward(g: Array, kept: Array, has_bias: bool) -> list[Array | None]:
    reset, update, candidate, state, product = _gates(kept, 5)
    of_candidate = g * (1 - update) * (1 - candidate * candidate)
    of_gates = [of_candidate * product * reset * (1 - reset), g * (state - candidate) * update * (1 - update)]
    both = [xp.concat([*of_gates, last], 1) for last in (of_candidate, of_candidate * reset)]
    return [*both, g * update, *[xp.sum(each, 0) if has_bias else None for each in both]]
