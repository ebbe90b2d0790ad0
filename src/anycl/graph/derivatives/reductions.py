"""Derivatives of reductions, running reductions, softmax and normalisation."""

from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula, coordinate, flipped
from anycl.graph.derivatives.indexing import gathered_gradient, other_factors
from anycl.graph.derivatives.rules import Shares, derivative_of
from anycl.graph.node import Node


@derivative_of("reduce")
def _reduce(node: Node, g: Node) -> Shares:
    (source,), axes = node.inputs, node["axes"]
    x = Formula(source)
    if node["reduction"] == "sum":
        share = Formula(g)
    elif node["reduction"] == "prod":
        rest = Formula(g) * x.equal(0).where(1, x).reduce("prod", axes)
        share = other_factors(x, rest, x.equal(0).cast(node.dtype).reduce("sum", axes))
    else:
        is_extreme = x.equal(Formula(node)).cast(node.dtype)
        share = is_extreme * (Formula(g) / is_extreme.reduce("sum", axes))
    return [(source, primitives.broadcast(share.node, source.shape))]


@derivative_of("scan")
def _scan(node: Node, cotangent: Node) -> Shares:
    (source,), last = node.inputs, node.ndim - 1
    x, g = Formula(source), Formula(cotangent)

    def running(values: Formula, reduction: str) -> Formula:
        return Formula(primitives.scan(values.node, reduction))

    def sums_from_here(values: Formula) -> Formula:
        return Formula(flipped(primitives.scan(flipped(values.node, last), "sum"), last))

    if node["reduction"] == "sum":
        return [(source, sums_from_here(g).node)]
    if node["reduction"] == "prod":
        # Only the factors up to a row's first zero have any effect, and that one cannot be divided out.
        zeros, factor = running(x.equal(0).cast(node.dtype), "sum"), x.equal(0).where(1, x)
        rest = g * running(factor, "prod")
        before, at = (sums_from_here(zeros.equal(count).where(rest, 0)) for count in (0, 1))
        return [(source, x.equal(0).where(zeros.equal(1).where(at, 0), before / factor).node)]
    chosen = running(x.equal(Formula(node)).where(coordinate(node.shape, last), 0), "max")
    return [gathered_gradient(source, chosen.node, last, cotangent)]


@derivative_of("softmax")
def _softmax(node: Node, g: Node) -> Shares:
    # A row that is masked all along has NaN for weights. If it is then set aside, it adds nothing.
    weights = (Formula(node).isnan() & Formula(g).equal(0)).where(0, Formula(node))
    return [(node.inputs[0], primitives.softmax_gradient(weights.node, g))]


@derivative_of("normalize")
def _normalize(node: Node, g: Node) -> Shares:
    (x,) = node.inputs
    return [(x, primitives.normalize_gradient(x, g, node["epsilon"], center=node["center"]))]
