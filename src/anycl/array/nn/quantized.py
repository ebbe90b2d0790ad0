"""Quantised values, which stand for (integer - zero point) * scale, and their products."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array, apply
from anycl.array.promotion import checked_axes, checked_axis
from anycl.array.statistics import reduce as reduce_axes
from anycl.compiler.static import is_constant
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32, INT32, computed_as, is_integer
from anycl.graph.sizes import divide_up

SMALLEST_KEPT = 256  # elements; fewer are not worth a kernel in each run


def kept(x: Array) -> Array:
    """Weights that stay as they are in device memory: what is computed from them is not folded."""
    return x.like(primitives.keep(x.node)) if is_constant(x.node) and x.size >= SMALLEST_KEPT else x


def is_zero(x: Array | None) -> bool:
    return x is None or (is_constant(x.node) and not np.asarray(x).any())


def unpacked(x: Array, bits: int) -> Array:
    """The fields of each byte along the last axis, lowest first."""
    if bits == 8:
        return x
    fields = (x[..., None] >> xp.arange(0, 8, bits, dtype=np.uint8, device=x.device)) & (1 << bits) - 1
    return xp.reshape(fields, (*x.shape[:-1], x.shape[-1] * (8 // bits)))


def with_parameters(
    function: Callable[..., Array], x: Array, parameters: Sequence[Array | None], axis: int, block_size: int
) -> Array:
    """`function(x, *parameters)`, with each scale and zero point set against the elements that it serves."""
    given = [parameter for parameter in parameters if parameter is not None]

    def shaped(shape: Sequence[Any]) -> list[Array | None]:
        return [None if parameter is None else xp.reshape(parameter, shape) for parameter in parameters]

    if all(parameter.size == 1 for parameter in given):
        return function(x, *shaped(()))
    axis = checked_axis(0 if x.ndim == 1 else axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    wanted = (*before, divide_up(size, block_size), *after) if block_size > 0 else (size,)
    if any(parameter.shape != wanted for parameter in given):
        shapes = " and ".join(str(parameter.shape) for parameter in given)
        raise InputError(
            f"axis {axis} of shape {x.shape} needs scales and zero points of {wanted}, got {shapes}"
        )
    if block_size <= 0:
        return function(x, *shaped((size, *[1] * len(after))))
    blocks, block_size = wanted[axis], min(block_size, size)
    x = nn.pad(x, [(0, (blocks * block_size - size) * (place == axis)) for place in range(x.ndim)])
    y = function(xp.reshape(x, (*before, blocks, block_size, *after)), *shaped((*before, blocks, 1, *after)))
    y = xp.reshape(y, (*before, blocks * block_size, *after))
    return y.like(primitives.narrow(y.node, axis, 0, size))


def saturated(steps: Array, zero: Array | None, limits: tuple[int, int]) -> Array:
    """Round, add the zero point and clip, still as floats."""
    steps = xp.astype(steps, computed_as(steps.dtype))
    if limits[1] >= 2**22:
        return xp.clip(xp.round(steps) + (0 if zero is None else zero), *limits)
    if zero is None:
        return apply("round_within", steps, *limits)
    zero = xp.astype(zero, steps.dtype)
    return apply("round_within", steps, limits[0] - zero, limits[1] - zero) + zero


def scaled(x: Array, scale: Array, zero: Array | None) -> Array:
    """(x - zero) * scale in float32, in which the difference is exact."""
    x = xp.astype(x, FLOAT32)
    return (x if is_zero(zero) else x - zero) * xp.astype(scale, FLOAT32)


def quantize_by_range(x: Array, axes: Sequence[int] | None) -> tuple[Array, Array, Array]:
    """uint8 values, and the scales and zero points that span each range over `axes`, which they keep."""
    x = xp.astype(x, FLOAT32)
    # One reduction finds both ends.
    signs = xp.reshape(xp.asarray([-1.0, 1.0], dtype=FLOAT32), (2, *[1] * x.ndim))
    ends = reduce_axes(x * signs, "max", [1 + axis for axis in checked_axes(axes, x.ndim)], True)
    # And one launch gives both parameters.
    below, above = (xp.maximum(xp.broadcast_to(end, ends.shape), 0) for end in xp.unstack(ends))
    step = xp.where(above + below == 0, 1, (above + below) / 255)
    scale, zero = xp.unstack(xp.where(signs < 0, step, saturated(below / step, None, (0, 255))))
    return xp.astype(saturated(x / scale, zero, (0, 255)), np.uint8), scale, xp.astype(zero, np.uint8)


def by_rows(parameter: Array) -> Array:
    """A scale or zero point of a left operand, in which a vector has one value for each row."""
    return parameter[:, None] if parameter.ndim == 1 and parameter.size != 1 else by_columns(parameter)


def by_columns(parameter: Array) -> Array:
    return xp.reshape(parameter, ()) if parameter.size == 1 else parameter


def _centered(x: Array, zero: Array | None) -> Array:
    """x - zero in int32. The compiler takes the zero points off a product's sums, and multiplies bytes."""
    if not is_integer(x.dtype):
        raise InputError(f"operands must be integers, got {x.dtype}")
    x = xp.astype(kept(x), INT32)
    return x if zero is None else x - xp.astype(zero, INT32)


def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    """Exact, in int32."""
    left = _centered(a, None if a_zero is None else by_rows(a_zero))
    return left @ _centered(b, None if b_zero is None else by_columns(b_zero))


def joint_scale(a_scale: Array, b_scale: Array) -> Array:
    return xp.astype(by_rows(a_scale), FLOAT32) * by_columns(b_scale)


def matmul_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    y = matmul_integer(a, b, a_zero, b_zero) * joint_scale(a_scale, b_scale)
    return xp.astype(y if bias is None else y + bias, b_scale.dtype)


def conv_integer(
    x: Array, weights: Array, x_zero: Array | None, weight_zero: Array | None, **window: Any
) -> Array:
    """Exact, in int32. Padding stands for the zero point."""
    by_filter = None if weight_zero is None else xp.reshape(weight_zero, (-1, *[1] * (x.ndim - 1)))
    images = _centered(x, None if x_zero is None else xp.reshape(x_zero, ()))
    return nn.conv(images, _centered(weights, by_filter), **window)
