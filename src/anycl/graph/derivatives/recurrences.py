"""Recurrent layers in terms of simpler primitives, a step at a time, which is how they are differentiated."""

from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula, matrix_transpose
from anycl.graph.derivatives.rules import refusal
from anycl.graph.dtypes import is_float
from anycl.graph.node import Node


def _unstacked(x: Node, axis: int) -> list[Node]:
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return [primitives.reshape(primitives.narrow(x, axis, place, 1), shape) for place in range(x.shape[axis])]


def _stacked(parts: list[Node]) -> Node:
    return primitives.concat([primitives.reshape(part, (1, *part.shape)) for part in parts], 0)


def unrolled_cells(node: Node) -> Node:
    initial, weights, *operands = node.inputs
    if not is_float(weights.dtype):
        raise refusal("a quantised recurrent layer")
    (_, layers, hidden, gates, _), states = weights.shape, _unstacked(initial, 0)
    matrices = [
        primitives.reshape(matrix, (layers, hidden, gates * hidden))
        for matrix in _unstacked(primitives.cast(weights, node.dtype), 0)
    ]
    history = [states]
    for now in zip(*[_unstacked(operand, 0) for operand in operands], strict=True):
        parts = [part for operand in now for part in _unstacked(operand, 2)]
        for cell, matrix in zip(node["cells"], matrices, strict=True):
            products = primitives.matmul(states[0], matrix)
            products = primitives.reshape(products, (*products.shape[:2], gates, hidden))
            states = cell.applied([*_unstacked(products, 2), *states, *parts])
            history.append(states)
    return _stacked([_stacked(list(series)) for series in zip(*history, strict=True)])


def unrolled_linear_attention(node: Node) -> Node:
    state, *sequences = node.inputs
    outputs, states = [], []
    for queries, *vectors in zip(*[_unstacked(sequence, 1) for sequence in sequences], strict=True):
        key, value, decay, rate = (
            primitives.reshape(x, (x.shape[0], 1, x.size // x.shape[0])) for x in vectors
        )
        state, change = (Formula(state) * Formula(matrix_transpose(decay))).node, Formula(value)
        if node["delta"]:
            change = Formula(rate) * (change - Formula(primitives.matmul(key, state)))
        state = (Formula(state) + Formula(matrix_transpose(key)) * change).node
        outputs.append(primitives.matmul(queries, state))
        states.append(state)
    return primitives.concat(outputs + (states if node["keeps_states"] else [state]), 1)
