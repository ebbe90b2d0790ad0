"""Rewrites a graph into one that computes the same for less, on any device."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anycl.compiler.passes import (
    attention_patterns,
    block_patterns,
    norm_patterns,
    patterns,
    product_patterns,
)
from anycl.compiler.passes.division import make_divisions_exact
from anycl.compiler.passes.merging import interleave_gates, merge_projections
from anycl.compiler.passes.patterns import Context
from anycl.compiler.passes.quantization import on_integers
from anycl.compiler.passes.statistics import widen_statistics
from anycl.compiler.static import fingerprint, is_constant
from anycl.graph.dtypes import INT8
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import is_training
from anycl.graph.sizes import structure


def _identity(node: Node) -> Any:
    """Equal for nodes that must have equal values."""
    if node.op in ("data", "placeholder"):
        return node
    if node.op == "constant":
        return fingerprint(node)
    # By its text, a value tells -0.0 from 0.0 and makes NaN equal to itself.
    attributes = (
        repr(structure(node.attributes["value"]))
        if node.op == "fill"
        else structure(tuple(node.attributes.values()))
    )
    return node.op, node.dtype, structure(node.shape), attributes, node.inputs


def _rewrite(
    outputs: Sequence[Node], rules: Sequence[Callable[[Node, Context], Node | None]], fold: bool
) -> list[Node]:
    """Apply the rules to each node, inputs first, and keep one of any nodes that come out equal."""
    nodes = in_order(outputs, is_constant if fold else None)
    uses = Counter([source for node in nodes for source in set(node.inputs)] + list(outputs))
    known: dict[Any, Node] = {}
    context = Context(fold)

    def improved(node: Node) -> Node:
        for rule in rules:
            if (better := rule(node, context)) is not None:
                return improved(better)
        return known.setdefault(
            fingerprint(node) if fold and is_constant(node) and node.op != "fill" else _identity(node), node
        )

    context.improved, context.is_training = improved, is_training(nodes)
    replacements: dict[Node, Node] = {}
    for node in nodes:
        copy = (
            node
            if fold and is_constant(node)
            else node.with_inputs([replacements[source] for source in node.inputs])
        )
        replacements[node] = improved(copy)
        context.uses[replacements[node]] += uses[node]
    return [replacements[node] for node in outputs]


def simplify(outputs: Sequence[Node], *, fold: bool, left_dtype: np.dtype = INT8) -> list[Node]:
    """`left_dtype` is the type of byte that the device multiplies signed bytes by."""
    outputs = widen_statistics(outputs)
    outputs = _rewrite(
        outputs,
        patterns.CANONICAL
        + norm_patterns.CANONICAL
        + attention_patterns.CANONICAL
        + block_patterns.CANONICAL,
        fold,
    )
    if (quantized := on_integers(outputs, Context(fold), left_dtype)) != outputs:
        outputs = _rewrite(quantized, (patterns.scalars, patterns.views, patterns.neutral_operands), fold)
    # A second pass, as these rules need to know how often each node of the canonical graph is used.
    outputs = _rewrite(outputs, patterns.FUSING + product_patterns.FUSING + attention_patterns.FUSING, fold)
    return make_divisions_exact(interleave_gates(merge_projections(outputs)) if fold else outputs)
