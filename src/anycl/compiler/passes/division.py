"""Chooses the divisions that must be correctly rounded.

OpenCL lets a quotient of floats be 2.5 ulp off, and AMD's GPUs multiply by a reciprocal. That is harmless
until something rounds or compares the quotient: floor(41 / 41) would be 0. The exact form takes about ten
more instructions, so a division keeps the quick form where its error stays as small as it began.
"""

from collections.abc import Sequence

from anycl.compiler.passes.patterns import call, number_in
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32, computed_as, is_float
from anycl.graph.functions import FUNCTIONS
from anycl.graph.node import Node, in_order

_ROUNDING = ("floor", "ceil", "trunc", "round", "sign", "floor_divide", "remainder", "fmod")
# These compute so much that their results are inexact whatever their operands are.
_HEAVY = frozenset({"matmul", "conv", "softmax", "normalize", "triangular_solve"})


def _rounds(node: Node) -> bool:
    """Whether the least error in an operand can change the node's value by a whole step."""
    if call(node, *_ROUNDING) or not is_float(node.dtype):
        return not call(node, "isnan", "isinf")
    # Adding a number this large is a way to round.
    return any(abs(float(number_in(term) or 0)) >= 2**22 for term in call(node, "add", "subtract"))


def _is_inexact(node: Node) -> bool:
    return node.op in _HEAVY or (node.op == "map" and not FUNCTIONS[node["function"]].cheap)


def make_divisions_exact(outputs: Sequence[Node]) -> list[Node]:
    """Those whose quotient is rounded, and those that lead to an output, which a later plan may round."""
    nodes = in_order(outputs)
    divisions = [node for node in nodes if call(node, "divide") and computed_as(node.dtype) == FLOAT32]
    if not divisions:
        return list(outputs)
    rounded, returned = set[Node](), set(outputs)
    for node in reversed(nodes):
        # Functions are exact at the very points where rounding steps, as in floor(log2(a / b)).
        if _rounds(node) or (node in rounded and node.op not in _HEAVY):
            rounded.update(node.inputs)
        if node in returned and not _is_inexact(node):
            returned.update(node.inputs)
    # Nobody can count on the last digit of a result such as a sigmoid's.
    inexact: set[Node] = set()
    for node in nodes:
        is_computed_float = is_float(node.dtype) and not node.static
        if is_computed_float and (_is_inexact(node) or not inexact.isdisjoint(node.inputs)):
            inexact.add(node)
    exact = (rounded | (returned - inexact)).intersection(divisions)
    replacements: dict[Node, Node] = {}
    for node in nodes:
        inputs = [replacements[source] for source in node.inputs]
        replacements[node] = (
            primitives.apply("exact_divide", *inputs) if node in exact else node.with_inputs(inputs)
        )
    return [replacements[node] for node in outputs]
