"""The derivative of attention, which keeps no scores from the forward pass.

It computes them again for a block of queries at a time, so its memory grows with the length and not its
square. As in the forward pass, any element-wise work may lie around the softmax: scales, masks, biases and
dropout.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula
from anycl.graph.derivatives.products import product_gradients
from anycl.graph.node import Node, in_order, rebuilt
from anycl.graph.sizes import Shape, Size, current, divide_up, product

_BLOCK_SCORES = 1 << 20
_FEWEST_BLOCK_QUERIES = 128
_MOST_BLOCKS = 64

# From seeds and sources to the sources' cotangents.
Sweep = Callable[[Mapping[Node, Node], Sequence[Node]], Sequence[Node | None]]


def query_blocks(shape: Shape) -> list[tuple[Size, Size]]:
    """The start and length of each block, for scores of [..., queries, keys]."""
    if product(shape) <= _BLOCK_SCORES or shape[-2] < 2 * _FEWEST_BLOCK_QUERIES:
        return [(0, shape[-2])]
    wanted = min(
        -(-current(product(shape)) // _BLOCK_SCORES),
        current(shape[-2]) // _FEWEST_BLOCK_QUERIES,
        _MOST_BLOCKS,
    )
    length = divide_up(shape[-2], 16 * wanted) * 16
    return [
        (block * length, min(length, shape[-2] - block * length))
        for block in range(divide_up(shape[-2], length))
    ]


class Attention(NamedTuple):
    node: Node  # the product of the weights and the values
    products: Node  # of the queries and the keys
    others: list[Node]  # all else that the weights are made from, each in their shape


def _element_wise_from(node: Node, op: str, active: Collection[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes of that `op` from which `node` follows element by element, and the other ones."""

    def is_source(other: Node) -> bool:
        return other.op not in ("map", "cast") or other.static

    sources = [other for other in in_order([node], is_source) if is_source(other)]
    found = [source for source in sources if source.op == op and source in active]
    return found, [source for source in sources if source not in found]


def recognised(node: Node, active: Collection[Node]) -> Attention | None:
    if node.op != "matmul":
        return None
    softmaxes, later = _element_wise_from(node.inputs[0], "softmax", active)
    if len(softmaxes) != 1:
        return None
    products, earlier = _element_wise_from(softmaxes[0].inputs[0], "matmul", active)
    if not products:
        return None
    others = [other for other in dict.fromkeys([*products, *earlier, *later]) if other is not products[0]]
    return Attention(node, products[0], others)


def attention_gradients(
    attention: Attention, g: Node, active: Collection[Node], sweep: Sweep
) -> Iterator[tuple[Node, Node]]:
    (weights, values), (queries, keys) = attention.node.inputs, attention.products.inputs
    axis, learnt = g.ndim - 2, [node for node in attention.others if node in active]
    pieces: dict[int, list[Node]] = {}
    sums: list[Node] = []
    earlier = [g]
    for start, count in query_blocks(weights.shape):
        # Each block waits for the one before, so that only one's scores are in memory.
        rows = primitives.after(primitives.narrow(queries, axis, start, count), *earlier)
        copies = {node: primitives.narrow(node, axis, start, count) for node in attention.others}
        copies |= {node: primitives.keep(copies[node]) for node in learnt}
        copies[attention.products] = products = primitives.matmul(rows, keys, attention.products.dtype)
        block = _in_shape(weights, copies, products.shape)
        # A query that sees no key has NaN for weights. Its result is set aside, so it adds nothing.
        usable = Formula(block).isnan().where(0, Formula(block)).node
        of_weights, of_values = product_gradients(usable, values, primitives.narrow(g, axis, start, count))
        sources = [products, *[copies[node] for node in learnt]]
        of_products, *of_learnt = (
            share or primitives.fill(0, source.shape, source.dtype)
            for source, share in zip(sources, sweep({block: of_weights}, sources), strict=True)
        )
        of_rows, of_keys = product_gradients(rows, keys, of_products)
        shares = [of_values, of_keys]
        sums = (
            [(Formula(old) + Formula(new)).node for old, new in zip(sums, shares, strict=True)]
            if sums
            else shares
        )
        for number, piece in enumerate([of_rows, *of_learnt]):
            pieces.setdefault(number, []).append(piece)
        earlier = [of_rows, *sums]
    yield from zip((values, keys), sums, strict=True)
    yield from zip(
        (queries, *learnt), [primitives.concat(parts, axis) for parts in pieces.values()], strict=True
    )


def _in_shape(weights: Node, copies: Mapping[Node, Node], shape: Shape) -> Node:
    return rebuilt(
        [weights], copies, lambda node: Node(node.op, node.inputs, shape, node.dtype, node.attributes)
    )[0]
