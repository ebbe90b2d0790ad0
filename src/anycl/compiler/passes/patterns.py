"""Rewrite rules. Each takes a node whose inputs are already rewritten, and gives a better node or None."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from anycl import reference
from anycl.compiler.static import followed_sizes, is_constant
from anycl.graph import primitives as graph
from anycl.graph.dtypes import computed_as, identity
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, Size, Symbolic, current, product, same, structure


class Context:
    def __init__(self, fold: bool) -> None:
        self.fold = fold
        self.is_training = False
        self.uses: Counter[Node] = Counter()
        self.improved: Callable[[Node], Node] = lambda node: node

    def is_constant(self, node: Node) -> bool:
        return self.fold and is_constant(node)

    def is_private(self, node: Node) -> bool:
        """Whether the node has one consumer, so that changing it adds no work."""
        return self.uses[node] <= 1


def call(node: Node, *functions: str) -> tuple[Node, ...]:
    """The operands, if the node applies one of these scalar functions."""
    return node.inputs if node.op == "map" and node["function"] in functions else ()


def either_way(operands: tuple[Node, ...]) -> list[tuple[Node, Node]]:
    return [(operands[0], operands[1]), (operands[1], operands[0])] if operands else []


def under(node: Node, *ops: str) -> Node:
    """What lies beneath any number of these views."""
    while node.op in ops:
        node = node.inputs[0]
    return node


def number_in(node: Node) -> Any:
    return node["value"] if node.op == "fill" and not isinstance(node["value"], Symbolic) else None


def scalars(node: Node, context: Context) -> Node | None:
    """A single known value is a kernel argument rather than a buffer."""
    if not context.fold or node.op == "fill" or not node.static:
        return None
    single = under(node, "broadcast")
    if not same(single.size, 1):
        return None
    if is_constant(single):
        return graph.fill(reference.evaluate([single])[0].reshape(())[()], node.shape, node.dtype)
    sizes = followed_sizes(single)
    return None if sizes is None else graph.fill(sizes.item(), node.shape, node.dtype)


def views(node: Node, context: Context) -> Node | None:
    """Views whose inputs have changed may now cancel or join."""
    if node.op not in graph.VIEWS or context.is_constant(node):
        return None
    (source,) = node.inputs
    if source.op == "fill":
        return Node("fill", (), node.shape, node.dtype, source.attributes)
    if node.op == source.op == "reshape":
        return graph.reshape(source, node.shape)
    if node.op == source.op == "transpose":
        return graph.transpose(source, node["axes"])
    # A backward pass reads a matrix both ways round, and one copy serves both.
    if node.op == "transpose" and source.op == "reshape" and not (context.is_training and node.ndim == 2):
        return _transpose_before_merging(node, source)
    return None


def _transpose_before_merging(node: Node, merged: Node) -> Node | None:
    """Move a transpose ahead of a reshape that joins axes, which may need a copy and may cancel later."""
    (source,) = merged.inputs
    groups: list[list[int]] = []
    axis = 0
    for extent in merged.shape:
        groups.append([])
        covered: Size = 1
        while axis < source.ndim and current(covered) < current(extent):
            covered = covered * source.shape[axis]
            groups[-1].append(axis)
            axis += 1
        if not same(covered, extent):
            return None
    if source.op != "transpose" or axis != source.ndim:
        return None
    return graph.reshape(
        graph.transpose(source, [axis for place in node["axes"] for axis in groups[place]]), node.shape
    )


def derivative_marks(node: Node, context: Context) -> Node | None:
    return node.inputs[0] if node.op == "custom_derivative" else None


def neutral_operands(node: Node, context: Context) -> Node | None:
    for x, other in either_way(call(node, "multiply")) + either_way(call(node, "divide"))[:1]:
        if number_in(other) == 1:
            return x
    if operands := call(node, "pow"):
        simpler = graph.apply("pow", *operands)
        return None if call(simpler, "pow") else simpler
    for x, divisor in either_way(call(node, "divide"))[:1]:
        # Several times quicker than a division, and exact for these.
        if (
            (value := number_in(divisor)) is not None
            and 2.0**-14 <= abs(value) <= 2.0**14
            and abs(np.frexp(float(value))[0]) == 0.5
        ):
            return graph.apply("multiply", x, graph.fill(1 / float(value), x.shape, x.dtype))
    return None


def plus_one(node: Node, context: Context) -> Node | None:
    """1 + erf(x) and 1 + tanh(x), whose own functions are for what is computed in float32."""
    for curve, one in either_way(call(node, "add")):
        if call(curve, "erf", "tanh") and number_in(one) == 1 and computed_as(node.dtype) == np.float32:
            return graph.apply(f"one_plus_{curve['function']}", *curve.inputs)
    return None


def flat_matmul(node: Node, context: Context) -> Node | None:
    """A batch that shares its right operand is one taller product."""
    if node.op != "matmul" or node.ndim == 2:
        return None
    a, b = node.inputs
    matrix = under(b, "broadcast")
    if not all(same(size, 1) for size in matrix.shape[:-2]) or not all(
        map(same, matrix.shape[-2:], b.shape[-2:])
    ):
        return None
    a = context.improved(graph.reshape(a, (product(a.shape[:-1]), a.shape[-1])))
    flat = graph.matmul(a, context.improved(graph.reshape(matrix, b.shape[-2:])), node.dtype)
    return graph.reshape(context.improved(flat), node.shape)


def narrow_operands(node: Node, context: Context) -> Node | None:
    """Products widen their operands as they load them."""
    if node.op not in ("matmul", "conv"):
        return None

    def narrowed(operand: Node) -> Node:
        source = operand.inputs[0] if operand.op == "cast" else operand
        exact = (
            source.dtype.kind != "b"
            and source.dtype.itemsize < operand.dtype.itemsize
            and np.can_cast(source.dtype, operand.dtype)
        )
        return source if exact and not context.is_constant(operand) else operand

    better = node.with_inputs([narrowed(operand) for operand in node.inputs])
    return None if better is node else better


def _without_border(node: Node, value: Any) -> tuple[Node, Shape] | None:
    """What lies inside, and where it starts, if the node is a view of an array with a border of `value`."""
    if node.op == "update":
        is_border = number_in(node.inputs[0]) == value and set(node["steps"]) == {1}
        return (node.inputs[1], node["starts"]) if is_border else None
    if node.op not in ("transpose", "reshape") or not (found := _without_border(node.inputs[0], value)):
        return None
    inner, starts = found
    if node.op == "transpose":
        return graph.transpose(inner, node["axes"]), tuple(starts[axis] for axis in node["axes"])
    # A window over one spatial axis comes with a reshape that adds the other.
    (source,) = node.inputs
    if (
        source.ndim != 3
        or node.ndim != 4
        or not all(map(same, node.shape, (source.shape[0], 1, *source.shape[1:])))
    ):
        return None
    return graph.reshape(inner, (inner.shape[0], 1, *inner.shape[1:])), (starts[0], 0, *starts[1:])


def window_padding(node: Node, context: Context) -> Node | None:
    """A border that is worth what a window takes the outside for becomes that window's own padding."""
    if node.op not in ("conv", "pool"):
        return None
    x, *weights = node.inputs
    found = _without_border(x, identity(node.attributes.get("reduction", "sum"), x.dtype))
    if found is None:
        return None
    inner, starts = found
    if not same(inner.shape[0], x.shape[0]) or not same(inner.shape[3], x.shape[3]):
        return None
    before = (node["before"][0] + starts[1], node["before"][1] + starts[2])
    return Node(node.op, (inner, *weights), node.shape, node.dtype, node.attributes | {"before": before})


def neighbouring_slices(node: Node, context: Context) -> Node | None:
    """Parts of a concatenation that were split from one array are one part again."""
    if node.op != "concat" or context.is_constant(node):
        return None
    axis, parts = node["axis"], list(node.inputs[:1])
    for part in node.inputs[1:]:
        last = parts[-1]
        if (
            part.op == last.op == "slice"
            and part.inputs == last.inputs
            and {*part["steps"], *last["steps"]} == {1}
        ):
            following = graph.replaced(last["starts"], axis, last["starts"][axis] + last.shape[axis])
            if structure(part["starts"]) == structure(following):
                shape = graph.replaced(last.shape, axis, last.shape[axis] + part.shape[axis])
                parts[-1] = graph.slice_(last.inputs[0], last["starts"], last["steps"], shape)
                continue
        parts.append(part)
    return graph.concat(parts, axis) if len(parts) < len(node.inputs) else None


def pointwise_convolution(node: Node, context: Context) -> Node | None:
    if node.op != "conv":
        return None
    (x, weights), window = node.inputs, node["window"]
    pointwise = window.size == (1, 1) == window.strides and same(x.shape[3], weights.shape[2])
    if pointwise and node["before"] == (0, 0) and node.shape[:3] == x.shape[:3]:
        rows = context.improved(graph.reshape(x, (product(x.shape[:3]), x.shape[3])))
        flat = graph.matmul(rows, graph.reshape(weights, weights.shape[2:]), node.dtype)
        return graph.reshape(context.improved(flat), node.shape)
    return None


def whole_image_pool(node: Node, context: Context) -> Node | None:
    """One window over the whole image is a reduction, which shares out the work and does not drift."""
    if node.op != "pool" or node["window"].dilations != (1, 1):
        return None
    (x,) = node.inputs
    found = (*node.shape[1:3], *node["before"], *x.shape[1:3])
    is_whole = all(map(same, found, (1, 1, 0, 0, *node["window"].size)))
    return graph.reduce(x, node["reduction"], (1, 2)) if is_whole else None


def sorted_values(node: Node, context: Context) -> Node | None:
    """Values are quicker to sort than to gather, unless their order is needed anyway."""
    if node.op != "gather" or node["axis"] != node.ndim - 1:
        return None
    x, order = node.inputs
    is_sort = order.op == "argsort" and order.inputs[0] is x and context.is_private(order)
    return Node("sort", (x,), x.shape, x.dtype) if is_sort else None


def update_before_merging(node: Node, context: Context) -> Node | None:
    """Joining the last two axes may need a copy, as after a rotation. A write can split its own instead."""
    if node.op != "strided_update":
        return None
    base, value = node.inputs
    merged = value.inputs[0] if value.op == "cast" else value
    if merged.op != "reshape" or (source := merged.inputs[0]).op != "map" or source.ndim != merged.ndim + 1:
        return None
    if not all(map(same, source.shape[:-2], merged.shape[:-1])) or not merged.ndim:
        return None
    *outer, step = node["strides"]
    strides = (*outer, step * source.shape[-1], step)
    return graph.strided_update(base, graph.cast(source, value.dtype), node["offset"], strides)


CANONICAL = (
    derivative_marks,
    scalars,
    views,
    neutral_operands,
    plus_one,
    flat_matmul,
    narrow_operands,
    window_padding,
    neighbouring_slices,
    pointwise_convolution,
    whole_image_pool,
)
FUSING = (views, sorted_values, update_before_merging)
