"""Rewrite rules that move scales and offsets across a product, where that changes only roundings."""

import numpy as np

from anycl import reference
from anycl.compiler.passes.patterns import Context, call, either_way, number_in, under
from anycl.graph import primitives as graph
from anycl.graph.dtypes import is_float
from anycl.graph.node import Node
from anycl.graph.sizes import product, same


def column_vector(operand: Node, path: list[Node], product_node: Node, context: Context) -> Node | None:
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
            vector = None if bias is None else column_vector(bias, [], inner, context)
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
        vector = column_vector(operand, path, found[0], context) if found else None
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


FUSING = (fold_into_weights, scale_after_product)
