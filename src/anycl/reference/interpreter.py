"""Runs a graph on NumPy, node by node."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Symbolic, current, substitute
from anycl.reference.bodies import BODIES


def compute(
    node: Node, operands: Sequence[np.ndarray], resolve: Callable[[Symbolic], int] = current
) -> np.ndarray:
    """One node's value. It may be a read-only view of an operand."""
    if node.op == "constant":
        return node.payload
    shape, attributes = substitute((node.shape, node.attributes), resolve)
    with np.errstate(all="ignore"):
        return BODIES[node.op](shape, node.dtype, *operands, **attributes)


def evaluate(
    outputs: Sequence[Node],
    given: Mapping[Node, np.ndarray] | None = None,
    resolve: Callable[[Symbolic], int] = current,
) -> list[np.ndarray]:
    """The values of `outputs`, from those of the `given` nodes. Each intermediate is dropped once used."""
    values = dict(given or {})
    pending = [node for node in in_order(outputs, values.__contains__) if node not in values]
    uses = Counter([source for node in pending for source in node.inputs] + list(outputs))
    for node in pending:
        values[node] = compute(node, [values[source] for source in node.inputs], resolve)
        for source in node.inputs:
            uses[source] -= 1
            if not uses[source]:
                del values[source]
    return [values[node] for node in outputs]
