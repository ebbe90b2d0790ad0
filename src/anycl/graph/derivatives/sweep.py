"""Carries cotangents backwards through a graph."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from anycl.graph import primitives
from anycl.graph.derivatives import fourier, indexing, products, reductions, windows  # noqa: F401
from anycl.graph.derivatives.attention import attention_gradients, recognised
from anycl.graph.derivatives.formulas import Formula
from anycl.graph.derivatives.recurrences import unrolled_cells, unrolled_linear_attention
from anycl.graph.derivatives.rows import ROW_GRADIENTS, spelt_out
from anycl.graph.derivatives.rules import DERIVATIVES, Shares, refusal
from anycl.graph.dtypes import BOOL, is_float
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import MARKS, VIEWS, WRITES
from anycl.graph.sizes import Size, current, same

# These are differentiated in terms of simpler primitives.
_DECOMPOSITIONS: dict[str, Callable[[Node], Node]] = {
    "recur": unrolled_cells,
    "linear_attention": unrolled_linear_attention,
    **dict.fromkeys(ROW_GRADIENTS, spelt_out),
}
_CARRY_INTEGERS = frozenset({*VIEWS, *MARKS, *WRITES, "strided", "update", "concat", "map", "cast", "gather"})
_COUNT = frozenset({"reduce", "scan", "argsort", "pool_choices", "pool_gradient"})


def _dependents(nodes: Sequence[Node], sources: Sequence[Node]) -> dict[Node, str]:
    """The nodes that change with the sources, each with what stands in the way of its derivative.

    An integer that is rounded from a float is constant between its jumps. One that holds a float's bits, or a
    quantised product, stands for a value that does change, so a slope of 0 would be wrong.
    """
    found = dict.fromkeys(sources, "")
    for node in nodes:
        inputs = node.inputs[:1] if node.op in MARKS or node.op == "gather" else node.inputs
        inputs = node.inputs[1:] if node.op == "custom_derivative" else inputs
        moving = [source for source in inputs if source in found]
        if not moving or node in found or node.dtype == BOOL:
            continue
        integers = [source for source in moving if not is_float(source.dtype)]
        obstacle = next((found[source] for source in integers if found[source]), "")
        if node.op == "bitcast":
            obstacle = obstacle or "reading a float's bits"
        elif (integers or not is_float(node.dtype)) and node.op not in _CARRY_INTEGERS | _COUNT:
            obstacle = obstacle or f"{node.op} on integers"
        if obstacle or not is_float(node.dtype) or len(integers) < len(moving):
            found[node] = obstacle
    return found


def _tiled(shares: Sequence[Node]) -> Node | None:
    """One concatenation, if the shares are the cotangents of slices that divide an axis among them."""
    if not all(x.op == "update" and Formula(x.inputs[0]).is_zero and set(x["steps"]) == {1} for x in shares):
        return None
    shape = shares[0].shape
    cut = {axis for x in shares for axis, size in enumerate(x.inputs[1].shape) if not same(size, shape[axis])}
    if len(cut) != 1:
        return None
    (axis,), parts = cut, []
    end: Size = 0
    for share in sorted(shares, key=lambda share: current(share["starts"][axis])):
        if not same(share["starts"][axis], end):
            return None
        parts.append(share.inputs[1])
        end += parts[-1].shape[axis]
    return primitives.concat(parts, axis) if same(end, shape[axis]) else None


def _total(shares: Sequence[Node]) -> Node:
    tiled = _tiled(shares) if len(shares) > 1 else None
    return tiled or reduce(lambda *pair: primitives.apply("add", *pair), shares)


def _with_norms_again(node: Node, g: Node) -> Node:
    """A product with a norm's result, for its scale's gradient. Normalising again saves keeping it."""
    if node.attributes.get("function") != "multiply":
        return node
    return node.with_inputs(
        [x.with_inputs([primitives.after(x.inputs[0], g)]) if x.op == "normalize" else x for x in node.inputs]
    )


def _shares(node: Node, g: Node, active: Mapping[Node, str]) -> Shares:
    if active[node]:
        raise refusal(active[node])
    if node.op == "custom_derivative":
        return node.payload(node, g)
    if attention := recognised(node, active):
        return attention_gradients(attention, g, active, cotangents)
    if node.op in _DECOMPOSITIONS:
        stand_ins = [primitives.keep(source) for source in node.inputs]
        found = cotangents({_DECOMPOSITIONS[node.op](node.with_inputs(stand_ins)): g}, stand_ins)
        return [(source, share) for source, share in zip(node.inputs, found, strict=True) if share]
    if node.op not in DERIVATIVES:
        raise refusal(node.op)
    copy = _with_norms_again(node, g)
    originals = dict(zip(copy.inputs, node.inputs, strict=True))
    return [(originals.get(source, source), share) for source, share in DERIVATIVES[node.op](copy, g)]


def depends_on(node: Node, sources: Sequence[Node]) -> bool:
    return is_float(node.dtype) and node in _dependents(in_order([node]), sources)


def cotangents(
    seeds: Mapping[Node, Node],
    sources: Sequence[Node],
    scale_for: Callable[[list[Node]], Node] | None = None,
) -> list[Node | None]:
    """The cotangent of each source, given those of the `seeds`. None stands for zeros.

    A source must be no view, since rules look through those. Ahead of the first product, `scale_for` may
    choose a factor for the cotangents that are under way, which the results then have too.
    """
    ends = set(sources)
    nodes = in_order(seeds, lambda node: node in ends or node.static)
    active = _dependents(nodes, sources)
    pending = defaultdict(list, {node: [g] for node, g in seeds.items() if node in active})
    scale: Any = None
    for node in reversed(nodes):
        if node in ends or node not in pending or node.size == 0:
            continue
        if scale_for and scale is None and node.op in ("matmul", "conv"):
            totals = {other: _total(shares) for other, shares in pending.items() if other.size != 0}
            scale = scale_for([total for other, total in totals.items() if other not in ends])
            pending.update({other: [times(total, scale)] for other, total in totals.items()})
        for source, share in _shares(node, _total(pending.pop(node)), active):
            if source in active and is_float(source.dtype):
                pending[source].append(share)
    return [_total(pending[source]) if source in pending else None for source in sources]


def times(x: Node, factor: Node) -> Node:
    return primitives.apply("multiply", x, primitives.broadcast(primitives.cast(factor, x.dtype), x.shape))
