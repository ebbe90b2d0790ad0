"""Checks that a function does with stand-ins what it does with real sizes and numbers.

A stand-in cannot deceive `type(n) is int`, and a function may catch an error that only a stand-in raises.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anycl import reference
from anycl.array.jit.nesting import with_numbers
from anycl.compiler.static import SMALL
from anycl.execution.trace import Trace
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS
from anycl.graph.sizes import Symbolic, expressions_in, product, substitute, text_of

_MOVES = VIEWS | {"strided"}  # a view that changes nothing at one size is left out of that size's trace


def outline(trace: Trace, symbols: Sequence[Any]) -> str | None:
    """The work that the trace does at these symbols and what it returns, or None if they fail its guards."""
    nodes = in_order(trace.outputs)
    sizes = {text_of(size): size for node in nodes for size in expressions_in((node.shape, node.attributes))}
    try:
        values = trace.scope.evaluator([*sizes.values(), *trace.scope.numbers])(*symbols)
    except (ArithmeticError, ValueError):
        values = None
    if values is None:
        return None
    known, numbers = dict(zip(sizes, values, strict=False)), values[len(sizes) :]

    def resolve(size: Symbolic) -> int:
        return known[text_of(size)]

    def value_of(node: Node) -> Any:
        while node.op == "broadcast":
            node = node.inputs[0]
        shape = () if node.op == "fill" else substitute(node.shape, resolve)
        if np.prod(shape) > SMALL:
            return None
        if node.op == "fill":
            return [node.dtype.type(substitute(node["value"], resolve)).item()]
        given = {x: np.asarray(numbers[x["number"]]) for x in in_order([node]) if x.op == "parameter"}
        return np.unique(reference.evaluate([node], given, resolve)[0]).tolist()

    of_arrays: set[Node] = set()
    steps: list[Any] = []
    for node in nodes:
        if node.op in ("placeholder", "data") or not of_arrays.isdisjoint(node.inputs):
            of_arrays.add(node)
            if node.op not in _MOVES:
                operands = [value_of(source) for source in node.inputs if source not in of_arrays]
                attributes = [value for value in node.attributes.values() if isinstance(value, str)]
                steps.append(
                    (node.op, node.dtype, product(substitute(node.shape, resolve)), attributes, operands)
                )
    results = [(substitute(x.shape, resolve), x.dtype, x in of_arrays or value_of(x)) for x in trace.outputs]
    return repr((steps, results, with_numbers(tuple(trace.note.note), numbers), trace.note.written))
