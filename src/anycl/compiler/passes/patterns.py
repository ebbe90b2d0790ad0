"""Rewrite rules. Each takes a node whose inputs are already rewritten, and gives a better node or None."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from anycl import reference
from anycl.compiler.static import followed_sizes, is_constant
from anycl.graph import primitives as graph
from anycl.graph.dtypes import computed_as, identity, is_float
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, Size, Symbolic, current, product, same, structure
from anycl.kernels.rows import LONGEST_ROW


class Context:
    def __init__(self, fold: bool) -> None:
        self.fold = fold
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
    if node.op == "transpose" and source.op == "reshape":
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
    shared = under(b, "broadcast")
    if not all(same(size, 1) for size in shared.shape[:-2]) or not all(
        map(same, shared.shape[-2:], b.shape[-2:])
    ):
        return None
    a = context.improved(graph.reshape(a, (product(a.shape[:-1]), a.shape[-1])))
    flat = graph.matmul(a, context.improved(graph.reshape(shared, b.shape[-2:])), node.dtype)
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


def _mean_of(node: Node) -> Node | None:
    """x, if the node is the mean of x along its last axis."""
    for total, factor in either_way(call(node, "divide", "multiply"))[:1]:
        total, value = under(total, "reshape"), number_in(factor)
        if (
            total.op == "reduce"
            and total["reduction"] == "sum"
            and total["axes"] == (total.ndim - 1,)
            and value is not None
        ):
            count = total.inputs[0].shape[-1]
            if (
                node.shape == total.shape
                and same(count, current(count))
                and value == (count if node["function"] == "divide" else 1 / current(count))
            ):
                return total.inputs[0]
    return None


def spelt_out_norm(node: Node, context: Context) -> Node | None:
    """x / sqrt(mean(x * x) + epsilon), where x may be y - mean(y)."""
    pairs = [(x, under(root, "broadcast")) for x, root in either_way(call(node, "divide"))[:1]]
    for x, factor in either_way(call(node, "multiply")):
        pairs += [
            (x, root)
            for one, root in either_way(call(under(factor, "broadcast"), "divide"))[:1]
            if number_in(one) == 1
        ]
    for x, root in pairs:
        for variance, epsilon in either_way(call(call(root, "sqrt")[0], "add") if call(root, "sqrt") else ()):
            squares = _mean_of(variance)
            if (
                number_in(epsilon) is None
                or squares is None
                or call(squares, "multiply") != (x, x)
                or x.shape[-1] > LONGEST_ROW
            ):
                continue
            for y, mean in either_way(call(x, "subtract"))[:1]:
                if _mean_of(under(mean, "broadcast")) is y:
                    return graph.normalize(y, number_in(epsilon), center=True)
            return graph.normalize(x, number_in(epsilon), center=False)
    return None


def long_rows(node: Node, context: Context) -> Node | None:
    """Softmax and normalisation of very long rows, as the reductions that define them."""
    if node.op not in ("softmax", "normalize") or node.shape[-1] <= LONGEST_ROW:
        return None
    x = graph.cast(node.inputs[0], computed_as(node.dtype))

    def over_row(values: Node, reduction: str, finish: Callable[[Node], Node] = lambda total: total) -> Node:
        return graph.broadcast(finish(graph.reduce(values, reduction, [x.ndim - 1])), x.shape)

    def mean(total: Node) -> Node:
        return graph.apply("divide", total, graph.fill(x.shape[-1], total.shape, x.dtype))

    def deviation(total: Node) -> Node:
        return graph.apply(
            "sqrt", graph.apply("add", mean(total), graph.fill(node["epsilon"], total.shape, x.dtype))
        )

    if node.op == "softmax":
        x = graph.apply("exp", graph.apply("subtract", x, over_row(x, "max")))
        return graph.cast(graph.apply("divide", x, over_row(x, "sum")), node.dtype)
    if node["center"]:
        # Measured from its first element, a flat row has a mean of exactly 0.
        x = graph.apply("subtract", x, graph.broadcast(graph.narrow(x, x.ndim - 1, 0, 1), x.shape))
        x = graph.apply("subtract", x, over_row(x, "sum", mean))
    return graph.cast(graph.apply("divide", x, over_row(graph.power(x, 2), "sum", deviation)), node.dtype)


def _column_vector(operand: Node, path: list[Node], product_node: Node, context: Context) -> Node | None:
    """A constant operand as a vector over the product's columns, if it varies along no other axis."""
    columns = product_node.shape[-1]
    if number_in(operand) is not None:
        return graph.fill(operand["value"], (columns,), operand.dtype)
    compact, axis = under(operand, "broadcast"), product_node.ndim - 1
    for view in reversed(path):
        (source,) = view.inputs
        if view.op == "transpose":
            axis = view["axes"].index(axis)
            continue
        inner = product(source.shape[axis + 1 :])
        matches = [
            place
            for place, size in enumerate(view.shape)
            if same(size, columns) and same(product(view.shape[place + 1 :]), inner)
        ]
        if not matches:
            return None
        axis = matches[0]
    fits = context.is_constant(compact) and same(compact.size, columns) and same(compact.shape[axis], columns)
    return graph.reshape(compact, (columns,)) if fits else None


def biased_product(node: Node, context: Context) -> tuple[Node, Node | None] | None:
    """The product with constant weights that the node is, and the vector that it adds to that."""
    for inner, bias in [(node, None), *either_way(call(node, "add"))[:1]]:
        if (
            inner.op in ("matmul", "conv")
            and inner.inputs[1].ndim in (2, 4)
            and context.is_constant(inner.inputs[1])
        ):
            if inner.op == "matmul" and inner.ndim != 2:
                return None
            vector = None if bias is None else _column_vector(bias, [], inner, context)
            if bias is None or (vector is not None and context.is_private(inner)):
                return inner, vector
    return None


def _magnitudes(vector: Node) -> np.ndarray:
    return np.abs(reference.evaluate([vector])[0].astype(np.float64))


def _is_moderate_scale(scale: Node) -> bool:
    """Whether weights can take the scale without overflowing or vanishing, even if they become float16."""
    sizes = _magnitudes(scale)
    return bool(((sizes == 0) | ((sizes >= 2.0**-14) & (sizes <= 2.0**10))).all())


def _is_moderate_offset(offset: Node) -> bool:
    """Adding a large number rounds away low digits, which may be its purpose: (y + 12582912) - 12582912."""
    return bool((_magnitudes(offset) <= 64).all())


def _joined_offset(function: str, bias: Node, offset: Node) -> Node | None:
    """One bias for both, unless that would change the result by more than a rounding."""
    joined = graph.apply(function, bias, offset)
    cancels = _magnitudes(joined).max(initial=0) < _magnitudes(bias).max(initial=0) / 16
    return joined if _is_moderate_offset(bias) and _is_moderate_offset(offset) and not cancels else None


def fold_into_weights(node: Node, context: Context) -> Node | None:
    """Fold a scale for each column into the weights, and gather what is added into one bias: batch norm."""
    if not context.fold or not is_float(node.dtype) or context.is_constant(node):
        return None
    for x, operand in either_way(call(node, "add", "multiply")) + either_way(call(node, "subtract"))[:1]:
        path = []
        while x.op in ("reshape", "transpose") and context.is_private(x):
            path.append(x)
            x = x.inputs[0]
        found = biased_product(x, context) if context.is_private(x) else None
        vector = _column_vector(operand, path, found[0], context) if found else None
        if found is None or vector is None:
            continue
        (inner, bias), function = found, node["function"]
        if function == "multiply":
            a, weights = inner.inputs
            # A scalar costs an epilogue nothing, and 16-bit weights would be rounded again.
            if number_in(operand) is not None or weights.dtype != node.dtype or node.dtype.itemsize == 2:
                continue
            if not _is_moderate_scale(vector) or (bias and not _is_moderate_offset(bias)):
                continue
            inner = inner.with_inputs(
                [a, graph.apply("multiply", weights, graph.broadcast(vector, weights.shape))]
            )
            bias = bias and graph.apply("multiply", bias, vector)
        elif bias is not None:
            if (bias := _joined_offset(function, bias, vector)) is None:
                continue
        elif path or x is not node.inputs[0] or function == "subtract":
            bias = vector if function == "add" else graph.apply("negative", vector)
        else:
            return None
        result = inner if bias is None else graph.apply("add", inner, graph.broadcast(bias, inner.shape))
        for view in reversed(path):
            result = view.with_inputs([result])
        return result
    return None


def scale_after_product(node: Node, context: Context) -> Node | None:
    """(s * a) @ b is s * (a @ b), where the scale joins the epilogue instead of costing a pass over `a`."""
    if node.op != "matmul" or node.dtype != np.float32 or not context.fold:
        return None
    for side, operand in enumerate(node.inputs):
        for x, scale in either_way(call(operand, "multiply")):
            value = number_in(scale)
            if (
                value is not None
                and operand.dtype == node.dtype  # a narrower multiplication wraps round or rounds
                and 1e-3 < abs(value) < 1e3
                and under(x, *graph.VIEWS) is not x
                and not context.is_constant(x)
            ):
                inner = context.improved(
                    node.with_inputs([x, node.inputs[1]] if side == 0 else [node.inputs[0], x])
                )
                return graph.apply("multiply", inner, graph.fill(value, node.shape, node.dtype))
    return None


CANONICAL = (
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
    spelt_out_norm,
    long_rows,
)
FUSING = (views, fold_into_weights, scale_after_product)
