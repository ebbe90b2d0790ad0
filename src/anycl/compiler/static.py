"""What the host can know of a node without running anything: constants, and arithmetic on sizes."""

from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np

from anycl import reference
from anycl.graph.dtypes import is_float
from anycl.graph.node import KnownSizes, Node, in_order
from anycl.graph.primitives import VIEWS
from anycl.graph.sizes import Symbolic, current, derive, expressions_in, text_of
from anycl.reference.bodies import BODIES

SMALL = 64  # the most elements that are followed one by one as sizes

# These work on arrays of Python objects, and so on symbolic sizes.
_SIZE_FUNCTIONS = frozenset({
    "add", "subtract", "multiply", "floor_divide", "truncate_divide", "remainder", "negative", "abs",
    "maximum", "minimum", "equal", "not_equal", "less", "less_equal", "where",
})  # fmt: skip


def _unknown(node: Node, is_known: Callable[[Node], bool]) -> list[Node]:
    """The nodes that a fact about `node` must still be worked out for, each after its inputs."""
    return [member for member in in_order([node], is_known) if not is_known(member)]


def is_constant(node: Node) -> bool:
    """Whether `node` has the same value in every run."""
    if node.static and node.known_constant is None:
        for member in _unknown(node, lambda other: other.known_constant is not None):
            plain = next(expressions_in((member.shape, member.attributes)), None) is None
            member.known_constant = plain and all(source.known_constant for source in member.inputs)
    return node.static and bool(node.known_constant)


def fingerprint(node: Node) -> bytes:
    """Names a constant's value, so that the plans of a model share one copy of what they derive from it."""
    if node.known_fingerprint is not None:
        return node.known_fingerprint
    for member in _unknown(node, lambda other: other.known_fingerprint is not None):
        digest = blake2b(
            repr((member.op, member.shape, member.dtype, member.attributes)).encode(), digest_size=16
        )
        if member.op == "constant":
            digest.update(member.payload.tobytes())
        for source in member.inputs:
            digest.update(fingerprint(source))
        member.known_fingerprint = digest.digest()
    return fingerprint(node)


def name_weight(node: Node, name: bytes) -> None:
    """Give a constant its fingerprint, since hashing weights would take as long as loading them."""
    node.known_fingerprint = name


def _follow_sizes(node: Node) -> np.ndarray | None:
    """A small integer node's elements as expressions, or None where that takes more than size arithmetic."""
    if is_float(node.dtype) or any(isinstance(size, Symbolic) for size in node.shape) or node.size > SMALL:
        return None
    if is_constant(node):
        return reference.evaluate([node])[0].astype(object)
    if node.op == "fill":
        return np.full(node.shape, node["value"], object)  # type: ignore[arg-type]
    operands: list[Any] = [followed_sizes(source) for source in node.inputs]
    if (
        any(operand is None for operand in operands)
        or next(expressions_in(node.attributes), None) is not None
    ):
        return None
    function = node.attributes.get("function")
    if node.op == "cast" and node.dtype.itemsize >= 4:
        return operands[0] + np.zeros((), object)
    if node.op == "reduce" and node["reduction"] in ("sum", "prod"):
        return getattr(np, node["reduction"])(operands[0], node["axes"], keepdims=True)
    if node.op == "gather":
        operands[1] = operands[1].astype(np.int64)
    elif function in _SIZE_FUNCTIONS:
        if ("divide" in function or function == "remainder") and (operands[1] == 0).any():
            return None
        operands = [operand.reshape(-1) for operand in operands]
        flat = BODIES["map"](operands[0].shape, np.dtype(object), *operands, function=function)
        return flat.reshape(node.shape)
    elif node.op not in (*VIEWS, "concat", "update"):
        return None
    return BODIES[node.op](node.shape, np.dtype(object), *operands, **node.attributes)


def _is_tame(size: Any, dtype: np.dtype) -> bool:
    """Whether a size neither wraps in `dtype`, nor is an expression that more products would blow up."""
    if isinstance(size, Symbolic) and (len(size.terms) > SMALL or max(map(len, size.terms)) > 16):
        return False
    # These comparisons are guards, so a shape at which the size would wrap gets another plan.
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest <= size <= highest


def followed_sizes(node: Node) -> np.ndarray | None:
    """The elements of a static node as an object array of sizes, if they are plain size arithmetic."""

    def work_out(member: Node) -> np.ndarray | None:
        values = _follow_sizes(member)
        if values is None:
            return None
        values = np.asarray(values, object)
        return values if all(_is_tame(size, member.dtype) for size in values.flat) else None

    if node.known_sizes is not None:
        return node.known_sizes.elements
    for member in in_order([node], lambda other: other.known_sizes is not None or is_constant(other)):
        member.known_sizes = member.known_sizes or KnownSizes(work_out(member))
    return followed_sizes(node)


def static_values(node: Node) -> np.ndarray:
    """The value of a static node. It is an array of objects where elements are symbolic."""
    if is_constant(node):
        return reference.evaluate([node])[0]
    if (sizes := followed_sizes(node)) is not None:
        return sizes
    if is_float(node.dtype) or any(isinstance(size, Symbolic) for size in node.shape) or node.size > SMALL:
        return reference.evaluate([node], resolve=int)[0]
    # Sizes that went through floats, as in floor(height * scale), are worked out again for each shape.
    members = in_order([node], is_constant)
    used = {
        text_of(size): size
        for member in members
        for size in expressions_in((member.shape, member.attributes))
    }

    element = partial(_element_of, node, tuple(used))
    sizes = np.empty(current(node.size), object)
    for position in range(sizes.size):
        sizes[position] = derive(element, position, *used.values())
    sizes = sizes.reshape(node.shape)  # type: ignore[arg-type]
    node.known_sizes = KnownSizes(sizes)
    return sizes


def _element_of(node: Node, expressions: tuple[str, ...], position: int, *values: int) -> int:
    known = dict(zip(expressions, values, strict=True))
    return int(reference.evaluate([node], resolve=lambda size: known[text_of(size)])[0].flat[position])
