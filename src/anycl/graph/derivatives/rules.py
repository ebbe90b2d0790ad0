"""The table of rules, and those of the primitives that work on single elements or only move them.

A rule takes a node and its cotangent: the gradient of the loss with respect to that node. It gives pairs of
a node that this one was computed from, and a share of that node's cotangent. A primitive with no rule is
refused.
"""

import math
from collections.abc import Callable, Iterable, Iterator

from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.derivatives.formulas import Formula, zeros_like
from anycl.graph.dtypes import BOOL
from anycl.graph.functions import FUNCTIONS
from anycl.graph.node import Node
from anycl.graph.sizes import Size

Shares = Iterable[tuple[Node, Node]]
Rule = Callable[[Node, Node], Shares]
DERIVATIVES: dict[str, Rule] = {}


def derivative_of(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        DERIVATIVES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def refusal(name: str) -> InputError:
    return InputError(f"{name} has no derivative; anycl.nn.stop_gradient makes its result a constant")


@derivative_of("map")
def _map(node: Node, cotangent: Node) -> Iterator[tuple[Node, Node]]:
    row, g = FUNCTIONS[node["function"]], Formula(cotangent)
    if row.slopes is None:
        raise refusal(node["function"])
    slopes = row.slopes(Formula(node), *map(Formula, node.inputs))
    for source, slope in zip(node.inputs, slopes if isinstance(slopes, tuple) else [slopes], strict=True):
        if not isinstance(slope, Formula):
            if slope:
                yield source, (g if slope == 1 else -g).node
        elif slope.node.dtype == BOOL:
            yield source, slope.where(g, 0).node
        elif row.cheap and node["function"] != "divide":
            yield source, (g * slope).node
        else:
            # A value that has no effect adds nothing, though its slope be infinite, as within a sigmoid.
            yield source, (g * (g.equal(0) & ~slope.abs().less(math.inf)).where(0, slope)).node


@derivative_of("cast", *primitives.MARKS)
def _cast(node: Node, g: Node) -> Shares:
    return [(node.inputs[0], primitives.cast(g, node.inputs[0].dtype))]


@derivative_of("reshape")
def _reshape(node: Node, g: Node) -> Shares:
    return [(node.inputs[0], primitives.reshape(g, node.inputs[0].shape))]


@derivative_of("transpose")
def _transpose(node: Node, g: Node) -> Shares:
    return [(node.inputs[0], primitives.transpose(g, primitives.inverse(node["axes"])))]


@derivative_of("broadcast")
def _broadcast(node: Node, g: Node) -> Shares:
    (x,) = node.inputs
    return [(x, primitives.reduce(g, "sum", [axis for axis, size in enumerate(x.shape) if size == 1]))]


@derivative_of("slice")
def _slice(node: Node, g: Node) -> Shares:
    (x,) = node.inputs
    return [(x, primitives.update(zeros_like(x), g, node["starts"], node["steps"]))]


@derivative_of("update")
def _update(node: Node, g: Node) -> Shares:
    (base, value), place = node.inputs, (node["starts"], node["steps"])
    return [
        (base, primitives.update(g, zeros_like(value), *place)),
        (value, primitives.slice_(g, *place, value.shape)),
    ]


@derivative_of("concat")
def _concat(node: Node, g: Node) -> Iterator[tuple[Node, Node]]:
    start: Size = 0
    for part in node.inputs:
        yield part, primitives.narrow(g, node["axis"], start, part.shape[node["axis"]])
        start += part.shape[node["axis"]]
