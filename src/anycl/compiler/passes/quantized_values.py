"""Recognises a value that stands for 8-bit codes, and changes the sign of codes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from anycl import reference
from anycl.compiler.passes.patterns import call, number_in, under
from anycl.compiler.static import is_constant
from anycl.graph import primitives as graph
from anycl.graph.dtypes import FLOAT32, INT8, INT32, UINT8, is_float, kind_of
from anycl.graph.node import Node
from anycl.graph.primitives import VIEWS
from anycl.graph.sizes import product, same

BYTES = (INT8, UINT8)
_LONGEST_SPELLING = 24  # nodes between a value and its codes


def broadcasting(function: str, x: Node, y: Node) -> Node:
    """`function` of two nodes of one rank, or of a node and one of no axes."""
    shape = x.shape or y.shape
    if x.ndim == y.ndim:
        shape = tuple(other if same(size, 1) else size for size, other in zip(x.shape, y.shape, strict=True))
    return graph.apply(function, graph.broadcast(x, shape), graph.broadcast(y, shape))


def viewed(view: Node, x: Node) -> Node:
    """The same view of another node."""
    if x.op == "fill":
        return graph.fill(x["value"], view.shape, x.dtype)
    return Node(view.op, (x,), view.shape, x.dtype, view.attributes)


def varying_axes(node: Node) -> set[int]:
    """The axes along which a node may change. It is the same all along the others."""
    if node.op in ("fill", "parameter"):
        return set()
    if node.op not in (*VIEWS, "cast", "keep"):
        return {axis for axis, size in enumerate(node.shape) if not same(size, 1)}
    (source,) = node.inputs
    axes = varying_axes(source)
    if node.op == "transpose":
        return {node["axes"].index(axis) for axis in axes}
    if node.op != "reshape":
        return axes

    def are_apart(old: int, new: int) -> bool:
        pairs = (source.shape[old + 1 :], node.shape[new:]), (node.shape[new + 1 :], source.shape[old:])
        return same(node.shape[new], 1) or any(product(step) % product(span) == 0 for step, span in pairs)

    return {new for new in range(node.ndim) if not all(are_apart(old, new) for old in axes)}


def compact(node: Node) -> Node:
    """Without its repeats, and as a number if it is a constant that has only one."""
    axes = varying_axes(node)
    shape = [size if axis in axes else 1 for axis, size in enumerate(node.shape)]
    node = graph.slice_(node, (0,) * node.ndim, (1,) * node.ndim, shape)
    if is_constant(node) and len(values := np.unique(reference.evaluate([node])[0])) == 1:
        return graph.fill(values[0], (1,) * node.ndim, node.dtype)
    return node


def codes_of(rounded: Node, zero: int, dtype: np.dtype) -> Node:
    return graph.cast(broadcasting("add", rounded, graph.fill(zero, (), FLOAT32)) if zero else rounded, dtype)


def rounding_in(codes: Node) -> tuple[Node, int] | None:
    """The rounded float32 values and the zero point, if the node is their `codes_of`."""
    if codes.op != "cast" or codes.dtype not in BYTES or (x := codes.inputs[0]).dtype != FLOAT32:
        return None
    rounded, zero = (terms[0], number_in(terms[1])) if (terms := call(x, "add")) else (x, 0)
    return (rounded, int(zero)) if call(rounded, "round_within") and zero in range(-128, 256) else None


def with_sign_flipped(x: Node) -> Node:
    """Codes of the other type: 128 is added to signed ones, and taken from unsigned ones."""
    other = UINT8 if x.dtype == INT8 else INT8
    return graph.bitcast(graph.apply("xor", x, graph.fill(_top_bit(x.dtype), x.shape, x.dtype)), other)


def _top_bit(dtype: np.dtype) -> int:
    return -128 if dtype == INT8 else 128


def before_flip(x: Node) -> Node | None:
    """What `x` is `with_sign_flipped` of."""
    operands = call(x.inputs[0], "xor") if x.op == "bitcast" and x.dtype in BYTES else ()
    return operands[0] if operands and number_in(operands[1]) == _top_bit(operands[0].dtype) else None


def flipped(x: Node) -> Node:
    """`with_sign_flipped`, moved to where the codes are made, so that it may cancel another."""
    if x.op in VIEWS:
        return viewed(x, flipped(x.inputs[0]))
    if x.op == "concat" or (x.op == "pool" and x["reduction"] == "max"):
        sources = [flipped(source) for source in x.inputs]
        return Node(x.op, sources, x.shape, sources[0].dtype, x.attributes)
    if found := rounding_in(x):
        return codes_of(found[0], found[1] - _top_bit(x.dtype), UINT8 if x.dtype == INT8 else INT8)
    return before_flip(x) or with_sign_flipped(x)


@dataclass(frozen=True)
class Quantized:
    """(codes - zero) * scale, all of one shape. `zero` has the codes' type, and `scale` is float32."""

    codes: Node
    zero: Node | None = None
    scale: Node | None = None

    @classmethod
    def of(cls, node: Node, steps: int = _LONGEST_SPELLING) -> Quantized | None:
        if node.dtype in BYTES and under(node, *VIEWS).op != "keep":
            return cls(node)
        if steps and node.op == "update" and number_in(node.inputs[0]) == 0:
            return (inner := cls.of(node.inputs[1], steps - 1)) and inner._in_border(node)
        is_spelling = node.op in (*VIEWS, "keep", "cast") or call(node, "subtract", "multiply")
        if not (steps and is_spelling and (inner := cls.of(node.inputs[0], steps - 1))):
            return None
        if node.op in VIEWS:
            zero, scale = (part and viewed(node, part) for part in (inner.zero, inner.scale))
            return cls(viewed(node, inner.codes), zero, scale)
        if node.op == "keep":
            return inner
        # Narrower and unsigned types would wrap round.
        if not (is_float(node.dtype) or (kind_of(node.dtype) == "signed" and not inner.scale)):
            return None
        if node.op == "cast":
            return inner
        if inner.scale or (node["function"] == "subtract" and inner.zero):
            return None
        if node["function"] == "multiply":
            return replace(inner, scale=graph.cast(node.inputs[1], FLOAT32)) if is_float(node.dtype) else None
        zero = _as_codes(node.inputs[1], inner.codes.dtype, steps - 1)
        return None if zero is None else replace(inner, zero=zero)

    def _in_border(self, update: Node) -> Quantized | None:
        """A border of zeros is one of zero points, which may differ only along axes that have no border."""
        axes = {axis for part in (self.zero, self.scale) if part for axis in varying_axes(part)}
        if not all(same(update.shape[axis], self.codes.shape[axis]) for axis in axes):
            return None
        if any(update["steps"][axis] != 1 for axis in axes):
            return None
        zero, scale = (
            part and graph.broadcast(compact(part), update.shape) for part in (self.zero, self.scale)
        )
        border = zero or graph.fill(0, update.shape, self.codes.dtype)
        return Quantized(graph.update(border, self.codes, update["starts"], update["steps"]), zero, scale)

    def coded_as(self, dtype: np.dtype) -> tuple[Node, Node]:
        """Codes of `dtype` for the same values, and their `compact` zero point as int32."""
        zero = graph.cast(compact(self.zero or graph.fill(0, self.codes.shape, self.codes.dtype)), INT32)
        if self.codes.dtype == dtype:
            return self.codes, compact(zero)
        shift = graph.fill(_top_bit(self.codes.dtype), (), INT32)
        return flipped(self.codes), compact(broadcasting("subtract", zero, shift))


def _as_codes(node: Node, dtype: np.dtype, steps: int) -> Node | None:
    """The node in `dtype`, if that holds it exactly."""
    if (number := number_in(node)) is not None:
        fits = np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number)
        return graph.fill(int(number), node.shape, dtype) if fits else None
    found = Quantized.of(node, steps)
    return found.codes if found and found == Quantized(found.codes) and found.codes.dtype == dtype else None
