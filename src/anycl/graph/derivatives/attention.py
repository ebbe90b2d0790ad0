"""The derivative of attention, which keeps no scores from the forward pass.

It computes them again for a block of queries at a time, so its memory grows with the length and not its
square. As in the forward pass, any element-wise work may lie around the softmax: scales, masks, biases and
dropout.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula, zeros_like
from anycl.graph.derivatives.masks import visible_keys
from anycl.graph.derivatives.products import product_gradients
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node, in_order, rebuilt
from anycl.graph.primitives import narrow
from anycl.graph.sizes import Shape, Size, current, divide_up, product

_BLOCK_SCORES = 1 << 20
_FEWEST_BLOCK_QUERIES = 256
_MOST_BLOCKS = 64

# From seeds and sources to the sources' cotangents.
Sweep = Callable[[Mapping[Node, Node], Sequence[Node]], Sequence[Node | None]]


def _query_blocks(shape: Shape) -> list[tuple[Size, Size]]:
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
    softmax: Node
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
    return Attention(node, softmaxes[0], products[0], others)


def _only_scales(node: Node, softmax: Node) -> bool:
    """Whether `node` is the softmax with no more than each weight scaled or dropped."""
    function = node.attributes.get("function", node.op)
    if function == "where":
        return all(Formula(x).is_zero or _only_scales(x, softmax) for x in node.inputs[1:])
    if function == "cast" or (function == "multiply" and node.inputs[1].op in ("fill", "parameter")):
        return _only_scales(node.inputs[0], softmax)
    return node is softmax


def _row_means(attention: Attention, g: Node) -> Formula:
    """For each query, the mean of its weights' cotangents under those weights, from the forward result."""
    result, cotangent = (Formula(x).cast(computed_as(g.dtype)) for x in (attention.node, g))
    return (cotangent * (result.isnan() & cotangent.equal(0)).where(0, result)).reduce("sum", [g.ndim - 1])


def _without_nan(weights: Node) -> Formula:
    """A query that sees no key has NaN for weights. Its result is set aside, so it adds nothing."""
    return Formula(weights).isnan().where(0, Formula(weights))


def _padded(x: Node, shape: Shape) -> Node:
    return primitives.update(primitives.fill(0, shape, x.dtype), x, (0,) * x.ndim, (1,) * x.ndim)


def _added(new: Node, earlier: Node) -> Node:
    """A block's share with those of the `earlier` blocks, which saw no more keys."""
    return new if earlier.size == 0 else primitives.apply("add", new, _padded(earlier, new.shape))


def attention_gradients(
    attention: Attention, g: Node, active: Collection[Node], sweep: Sweep
) -> Iterator[tuple[Node, Node]]:
    (weights, values), (queries, keys) = attention.node.inputs, attention.products.inputs
    axis, learnt = g.ndim - 2, [node for node in attention.others if node in active]
    blocks = _query_blocks(weights.shape)
    # With the means at hand, the softmax's derivative is an epilogue. For one block they cost as much.
    has_means = len(blocks) > 1 and _only_scales(weights, attention.softmax)
    means = _row_means(attention, g).node if has_means else None
    pieces: list[list[Node]] = []
    of_values, of_keys = (primitives.fill(0, (0,) * g.ndim, g.dtype),) * 2
    earlier = [g]
    seen: Size = 0
    for start, count in blocks:
        seen = max(seen, visible_keys(attention.softmax.inputs[0], start, count))
        # Each block waits for the one before, so that only one's scores are in memory.
        rows = primitives.after(narrow(queries, axis, start, count), *earlier)
        own_keys, own_values = narrow(keys, axis + 1, 0, seen), narrow(values, axis, 0, seen)
        copies = {x: narrow(narrow(x, axis, start, count), axis + 1, 0, seen) for x in attention.others}
        copies |= {node: primitives.keep(copies[node]) for node in learnt}
        copies[attention.products] = products = primitives.matmul(rows, own_keys, attention.products.dtype)
        softmax = _in_shape(attention.softmax, copies, products.shape)
        usable = _without_nan(softmax).node if means else softmax
        block = _in_shape(weights, copies | {attention.softmax: usable}, products.shape)
        known, cotangent = block if means else _without_nan(block).node, narrow(g, axis, start, count)
        of_values = _added(product_gradients(known, own_values, cotangent)[1], of_values)
        if len(blocks) > 1:
            # The values go first, so that a transposed copy of the weights is gone before their cotangent.
            cotangent = primitives.after(cotangent, of_values)
        of_block = product_gradients(known, own_values, cotangent)[0]
        seeds = {block: of_block}
        if means:
            (of_softmax,) = sweep(seeds, [usable])
            mean, wide = Formula(narrow(means, axis, start, count)), means.dtype
            centred = (Formula(of_softmax or zeros_like(usable)).cast(wide) - mean).cast(usable.dtype)
            seeds = {softmax.inputs[0]: (Formula(usable) * centred).node}
        sources = [products, *[copies[node] for node in learnt]]
        of_products, *of_learnt = (
            share or zeros_like(source) for source, share in zip(sources, sweep(seeds, sources), strict=True)
        )
        of_rows, new_share = product_gradients(rows, own_keys, of_products)
        of_keys = _added(new_share, of_keys)
        pieces.append([of_rows, *[_padded(x, (*x.shape[:-1], weights.shape[-1])) for x in of_learnt]])
        earlier = [of_rows, of_keys]
    yield from ((values, of_values), (keys, of_keys))
    for source, *parts in zip((queries, *learnt), *pieces, strict=True):
        yield source, primitives.concat(parts, axis)


def _in_shape(whole: Node, copies: Mapping[Node, Node], shape: Shape) -> Node:
    return rebuilt(
        [whole], copies, lambda node: Node(node.op, node.inputs, shape, node.dtype, node.attributes)
    )[0]
