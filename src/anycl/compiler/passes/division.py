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
_COMPARING = ("equal", "not_equal", "less", "less_equal")
# These compute so much that their results are inexact whatever their operands are.
_HEAVY = frozenset({"matmul", "conv", "softmax", "normalize", "triangular_solve"})


def _rounds(node: Node) -> bool:
    """Whether the least error in an operand can change the node's value by a whole step."""
    if call(node, *_ROUNDING) or not is_float(node.dtype):
        return not call(node, "isnan", "isinf", *_COMPARING)
    # Adding a number this large is a way to round.
    return any(abs(float(number_in(term) or 0)) >= 2**22 for term in call(node, "add", "subtract"))


def _is_inexact(node: Node) -> bool:
    return node.op in _HEAVY or (node.op == "map" and not FUNCTIONS[node["function"]].cheap)


def _compared_by(node: Node) -> Sequence[Node]:
    """The values whose last digit matters to a comparison. A quotient's sign is right in any form."""
    operands = call(node, *_COMPARING)
    if any(number_in(operand) == 0 for operand in operands):
        return [part for operand in operands for part in call(operand, "divide") or [operand]]
    return operands


def _adds_arrays(node: Node) -> bool:
    terms = call(node, "add", "subtract")
    return bool(terms) and not any(term.static or term.op == "parameter" for term in terms)


def make_divisions_exact(outputs: Sequence[Node]) -> list[Node]:
    """Those whose quotient is rounded, and those that lead to an output, which a later plan may round."""
    nodes = in_order(outputs)
    divisions = [node for node in nodes if call(node, "divide") and computed_as(node.dtype) == FLOAT32]
    if not divisions:
        return list(outputs)
    # Nobody can count on the last digit of a result such as a sigmoid's.
    inexact: set[Node] = set()
    for node in nodes:
        is_computed_float = is_float(node.dtype) and not node.static
        if is_computed_float and (_is_inexact(node) or not inexact.isdisjoint(node.inputs)):
            inexact.add(node)
    rounded, compared, returned = set[Node](), set[Node](), set(outputs)
    for node in reversed(nodes):
        if call(node, "round_within"):
            # A quantisation's ties matter only where its operand is exact.
            returned.update(node.inputs)
        # Functions are exact at the very points where rounding steps, as in floor(log2(a / b)).
        elif _rounds(node) or (node in rounded and node.op not in _HEAVY):
            rounded.update(node.inputs)
        compared.update(_compared_by(node))
        if node in compared and node.op not in _HEAVY:
            # Those points are no longer where a comparison turns, once another array has been added.
            compared.update(set(node.inputs) - inexact if _adds_arrays(node) else node.inputs)
        if node in returned and not _is_inexact(node):
            returned.update(node.inputs)
    exact = (rounded | compared | (returned - inexact)).intersection(divisions)
    replacements: dict[Node, Node] = {}
    for node in nodes:
        inputs = [replacements[source] for source in node.inputs]
        replacements[node] = (
            primitives.apply("exact_divide", *inputs) if node in exact else node.with_inputs(inputs)
        )
    return [replacements[node] for node in outputs]
