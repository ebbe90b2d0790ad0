"""Turns products of quantised operands into products of bytes, with exact int32 sums.

An operand is quantised if it is (codes - zero point) * scale, with 8-bit codes. Zero points and scales that
do not change along the depth can be taken out of the sum:

    sum((a - y) * (b - z)) = sum(a * b) - y * sum(b) - z * (sum(a) - y * depth)
"""

from collections.abc import Sequence

import numpy as np

from anycl.compiler.passes.patterns import number_in
from anycl.compiler.passes.quantized_values import Quantized, broadcasting, compact, varying_axes
from anycl.graph import primitives as graph
from anycl.graph.dtypes import FLOAT32, INT8, INT32, computed_as, is_float
from anycl.graph.node import Node
from anycl.graph.sizes import Size, product

LARGEST_BIAS = 2**24  # that is added to integer sums
_DEEPEST = (2**31 - LARGEST_BIAS) // 255**2  # beyond which an int32 might not hold a sum that a float does


def _depth_axes(node: Node) -> tuple[Sequence[int], Sequence[int]]:
    """The axes of each operand that one sum runs over."""
    return ((1, 2, 3), (0, 1, 2)) if node.op == "conv" else ((node.ndim - 1,), (node.ndim - 2,))


def _depth(node: Node) -> Size:
    return product(node.inputs[1].shape[axis] for axis in _depth_axes(node)[1])


def _obstacle(node: Node, operands: Sequence[Quantized | None]) -> str | None:
    if node.dtype != INT32 and computed_as(node.dtype) != FLOAT32:
        return f"its sums are {node.dtype}"
    for side, operand, axes in zip(("input", "second operand"), operands, _depth_axes(node), strict=True):
        if operand is None:
            return f"its {side} is not quantised to 8 bits"
        if any(varying_axes(part).intersection(axes) for part in (operand.zero, operand.scale) if part):
            return f"the scale or zero point of its {side} changes within a sum"
    if is_float(node.dtype) and _depth(node) > _DEEPEST:
        return f"a sum of more than {_DEEPEST} products could overflow"
    return None


def is_product_of_bytes(node: Node) -> bool:
    return node.op in ("matmul", "conv") and node.dtype == INT32 and node.inputs[0].dtype.itemsize == 1


def arithmetic_note(node: Node) -> str | None:
    """For `explain`: that a product runs on integers or, if an operand is quantised, why it does not."""
    if is_product_of_bytes(node):
        return "on integers"
    if node.op not in ("matmul", "conv") or not is_float(node.dtype):
        return None
    operands = [Quantized.of(source) for source in node.inputs]
    obstacle = any(operands) and _obstacle(node, operands)
    return f"on floats as {obstacle}" if obstacle else None


def _sum_over(x: Node, axes: Sequence[int]) -> Node:
    return graph.reduce(graph.cast(x, INT32), "sum", axes)


def _conv(node: Node, images: Node, zero: Node, weights: Node) -> Node:
    """The convolution `node` of other operands, with `zero` round the images."""
    window, before, extents = node["window"], node["before"], node.shape[1:3]
    if (outside := number_in(zero)) is not None:
        return graph.conv(images, weights, window, before, extents, INT32, outside=int(outside))
    # A zero point that is known only during the run is written round the images.
    starts, sides = [max(start, 0) for start in before], []
    for axis, start in enumerate(starts):
        span = (extents[axis] - 1) * window.strides[axis] + (window.size[axis] - 1) * window.dilations[axis]
        sides.append(start + max(images.shape[1 + axis], span + 1 - before[axis]))
    border = graph.broadcast(graph.cast(zero, images.dtype), (images.shape[0], *sides, images.shape[3]))
    padded = graph.update(border, images, (0, *starts, 0), (1,) * 4)
    return graph.conv(padded, weights, window, tuple(min(start, 0) for start in before), extents, INT32)


def _window_sums(node: Node, images: Node, zero: Node) -> Node:
    """For each result of a convolution, the sum of the codes that it reads."""
    *window, channels, filters = node.inputs[1].shape
    groups = images.shape[3] // channels
    ones = graph.constant(np.ones([*map(int, (*window, channels, groups))], INT8))
    sums = graph.reshape(_conv(node, images, zero, ones), (*node.shape[:3], groups, 1))
    return graph.reshape(graph.broadcast(sums, (*sums.shape[:4], filters // groups)), node.shape)


def integer_product(node: Node, left_dtype: np.dtype) -> Node | None:
    """The product on codes of `left_dtype` and signed ones, which is what the device's units take."""
    if node.op not in ("matmul", "conv") or 0 in (node.size, _depth(node)):
        return None
    left, right = operands = [Quantized.of(source) for source in node.inputs]
    if not (left and right) or _obstacle(node, operands):
        return None
    (a, a_zero), (b, b_zero) = left.coded_as(left_dtype), right.coded_as(INT8)
    a_axes, b_axes = _depth_axes(node)
    is_depthwise = node.op == "conv" and b.shape[2] == 1 and a.shape[3] != 1
    if is_depthwise and number_in(b_zero) != 0:  # its few weights may as well be wider
        b, b_zero = broadcasting("subtract", graph.cast(b, INT32), b_zero), graph.fill(0, (), INT32)
    sums = _conv(node, a, a_zero, b) if node.op == "conv" else graph.matmul(a, b, INT32)
    if number_in(b_zero) != 0:
        totals = _window_sums(node, a, a_zero) if node.op == "conv" else _sum_over(a, a_axes)
        excess = broadcasting("multiply", a_zero, graph.fill(_depth(node), (), INT32))
        sums = broadcasting(
            "subtract", sums, broadcasting("multiply", broadcasting("subtract", totals, excess), b_zero)
        )
    if number_in(a_zero) != 0:
        totals = graph.apply("negative", _sum_over(b, b_axes))
        sums = broadcasting("add", sums, broadcasting("multiply", totals, a_zero))
    if node.dtype == INT32:
        return sums
    result = graph.cast(sums, FLOAT32)
    if scales := [compact(operand.scale) for operand in (left, right) if operand.scale]:
        result = broadcasting(
            "multiply", result, broadcasting("multiply", *scales) if scales[1:] else scales[0]
        )
    return graph.cast(result, node.dtype)
