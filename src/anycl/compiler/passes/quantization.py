"""Runs a quantised network on integers, with 8-bit activations between its layers.

A file spells each layer in floats, between a dequantisation and a quantisation. Once its product is one of
bytes, the bias joins the int32 sums and all the scales become one, as in ONNX's QLinearConv.
"""

from collections.abc import Sequence

import numpy as np

from anycl import reference
from anycl.compiler.passes.integer_products import LARGEST_BIAS, integer_product
from anycl.compiler.passes.patterns import Context, call, either_way, number_in, under
from anycl.compiler.passes.product_patterns import column_vector
from anycl.compiler.passes.quantized_values import (
    Quantized,
    before_flip,
    broadcasting,
    codes_of,
    compact,
    flipped,
    rounding_in,
    viewed,
    with_sign_flipped,
)
from anycl.graph import primitives as graph
from anycl.graph.dtypes import FLOAT32, INT32
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS

_DEEPEST_RESCALING = 8  # nodes between a quantisation and a scale that it can join


def _constant(node: Node, context: Context) -> Node | None:
    """The `compact` form of a constant that may be repeated to a shape that is not."""
    if number_in(node) is not None:
        return compact(node)
    return source if context.is_constant(source := under(node, "broadcast")) else None


def _with_integer_bias(node: Node, context: Context) -> Node | None:
    """float(sums) * scale + bias is float(sums + steps) * scale, if the bias is a whole number of steps."""
    for x, operand in either_way(call(node, "add")):
        path = []
        while x.op in ("reshape", "transpose"):
            path.append(x)
            x = x.inputs[0]
        floats, scale = call(x, "multiply") or (x, x)
        if floats.op != "cast" or floats.dtype != FLOAT32:
            continue
        if (sums := floats.inputs[0]).dtype != INT32 or not sums.ndim:
            continue
        if not (bias := column_vector(operand, path, sums, context)) or not (
            step := _constant(scale, context)
        ):
            continue
        with np.errstate(all="ignore"):
            steps = np.divide(*reference.evaluate([bias, step]), dtype=np.float64)
            if not (np.abs(steps - np.rint(steps)) <= np.abs(steps) * 2**-21).all():
                continue
        if np.abs(steps).max() > LARGEST_BIAS:
            continue
        added = graph.constant(np.rint(steps).astype(INT32))
        if (terms := call(sums, "add")) and (correction := _constant(terms[1], context)):
            sums, added = terms[0], broadcasting("add", correction, added)
        result = x.with_inputs([graph.cast(broadcasting("add", sums, added), FLOAT32), scale])
        for view in reversed(path):
            result = viewed(view, result)
        return result
    return None


def _centered(value: Quantized, dtype: np.dtype) -> Node:
    """codes - zero in float32, read from codes of `dtype`."""
    codes, zero = value.coded_as(dtype)
    floats = graph.cast(codes, FLOAT32)
    if number_in(zero) == 0:
        return floats
    return broadcasting("subtract", floats, compact(graph.cast(zero, FLOAT32)))


def _without_flip(node: Node) -> Node | None:
    """A dequantisation undoes a flip of the sign by its zero point, which costs nothing."""
    value = Quantized.of(node) if call(node, "multiply") and node.dtype == FLOAT32 else None
    if value and (stored := before_flip(value.codes)):
        return node.with_inputs([_centered(value, stored.dtype), node.inputs[1]])
    return None


def _holds_huge_constant(node: Node, divisor: np.float32, context: Context) -> bool:
    """Whether an operand, such as a mask's -3e38, would become infinite by itself, and so make a NaN."""
    constants = [constant for source in node.inputs if (constant := _constant(source, context))]
    largest = float(np.finfo(FLOAT32).max) * float(divisor)
    return any((np.abs(values, dtype=np.float64) > largest).any() for values in reference.evaluate(constants))


def _divided(node: Node, divisor: np.float32, context: Context, steps: int = _DEEPEST_RESCALING) -> Node:
    """`node / divisor`, for a positive number, which joins the scales that the node already has."""

    def inner(source: Node) -> Node:
        return _divided(source, divisor, context, steps - 1)

    if constant := _constant(node, context):
        return graph.broadcast(broadcasting("divide", constant, graph.fill(divisor, (), FLOAT32)), node.shape)
    if steps and call(node, "add", "subtract", "multiply") and _holds_huge_constant(node, divisor, context):
        steps = 0
    if steps and (node.op in VIEWS or call(node, "add", "subtract", "maximum", "minimum")):
        return node.with_inputs([inner(source) for source in node.inputs])
    if steps and call(node, "multiply"):
        return node.with_inputs([node.inputs[0], inner(node.inputs[1])])
    value = Quantized.of(node.inputs[0]) if node.op == "pool" and node["reduction"] == "max" else None
    if value and value.scale and (scale := number_in(value.scale)) and scale > 0:
        zero = value.zero and compact(value.zero)
        if zero is None or number_in(zero) is not None:
            # The largest code is the largest value.
            peaks = Quantized(viewed(node, value.codes), zero and viewed(node, zero))
            centered = _centered(peaks, value.codes.dtype)
            return broadcasting("multiply", centered, graph.fill(scale / divisor, (), FLOAT32))
    return broadcasting("multiply", node, graph.fill(1 / divisor, (), FLOAT32))


def _requantized(node: Node, context: Context) -> Node | None:
    """A quantisation with no division. That of a concatenation moves into its parts, which are then bytes."""
    rounded, zero = rounding_in(node) or (node, 0)
    quotient, *bounds = call(rounded, "round_within") or [node]
    x, number = call(quotient, "divide", "multiply") or (node, node)
    scale, *ends = map(number_in, (number, *bounds))
    if scale is None or None in ends or not 2**-100 < scale < 2**100:
        return None
    if call(quotient, "multiply") and np.frexp(scale)[0] != 0.5:
        return None  # only a division by a power of two has become a multiplication
    divisor = scale if call(quotient, "divide") else 1 / scale

    def quantized(part: Node) -> Node:
        if part.op == "concat":
            return graph.concat([quantized(each) for each in part.inputs], part["axis"])
        limits = [graph.fill(bound, part.shape, FLOAT32) for bound in ends]
        steps = graph.apply("round_within", _divided(part, divisor, context), *limits)
        return codes_of(steps, zero, node.dtype)

    return quantized(x)


def on_integers(outputs: Sequence[Node], context: Context, left_dtype: np.dtype) -> list[Node]:
    """`left_dtype` is the type of byte that the device's units take as a left operand."""
    nodes = in_order(outputs, context.is_constant)
    if not any(node.op in ("matmul", "conv") and all(map(Quantized.of, node.inputs)) for node in nodes):
        return list(outputs)
    replacements: dict[Node, Node] = {}
    # Only what follows an integer product is rewritten, so a quantisation by itself keeps every tie.
    downstream: set[Node] = set()
    for node in nodes:
        if context.is_constant(node):
            replacements[node] = node
            continue
        new = node.with_inputs([replacements[source] for source in node.inputs])
        is_quantization = rounding_in(new) is not None
        if better := integer_product(new, left_dtype):
            downstream.add(node)
        elif not downstream.isdisjoint(node.inputs):
            downstream.add(node)
            better = _requantized(new, context) if is_quantization else _with_integer_bias(new, context)
        new = better or _without_flip(new) or new
        if is_quantization and node.dtype != left_dtype:
            # The codes are stored once, as products want them. Whatever else reads them flips them back.
            new = with_sign_flipped(flipped(new))
        replacements[node] = new
    return [replacements[node] for node in outputs]
