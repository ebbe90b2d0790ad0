"""Quantising and dequantising, for a whole tensor, along an axis or in blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.promotion import checked_axes, checked_axis
from anycl.array.statistics import reduce as reduce_axes
from anycl.compiler.static import is_constant
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32, computed_as, is_float
from anycl.graph.sizes import divide_up
from anycl.onnx.operators.narrow import bits_of, decode, encode, is_whole, limits_of
from anycl.onnx.registry import operator
from anycl.onnx.values import Narrow, dtype_of, is_narrow

Quantized = Array | Narrow

_SMALLEST_KEPT = 256  # elements; fewer are not worth a kernel in each run


def kept(x: Array) -> Array:
    """Weights that stay as they are in device memory: what is computed from them is not folded."""
    return x.like(primitives.keep(x.node)) if is_constant(x.node) and x.size >= _SMALLEST_KEPT else x


def is_zero(x: Array | None) -> bool:
    return x is None or (is_constant(x.node) and not np.asarray(x).any())


def unpacked(x: Array, bits: int) -> Array:
    """The fields of each byte along the last axis, lowest first."""
    if bits == 8:
        return x
    fields = (x[..., None] >> xp.arange(0, 8, bits, dtype=np.uint8)) & (1 << bits) - 1
    return xp.reshape(fields, (*x.shape[:-1], x.shape[-1] * (8 // bits)))


def compact(x: Narrow, select: Callable[[Array], Array] = lambda codes: codes) -> Narrow:
    """`select` from narrow weights, which stay in device memory with as many elements to a byte as fit."""
    bits = bits_of(x.dtype)
    if 8 % bits or not is_constant(x.codes.node) or x.size < _SMALLEST_KEPT or x.shape[-1] % (8 // bits):
        return Narrow(select(kept(x.codes)), x.dtype)
    # A byte's fields come from equal parts of the row, so that neighbouring bytes unpack to neighbours.
    shifts = xp.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = xp.reshape(x.codes & (1 << bits) - 1, (*x.shape[:-1], 8 // bits, -1))
    packed = select(kept(xp.sum(fields << shifts, axis=-2, dtype=np.uint8)))
    codes = (packed[..., None, :] >> shifts) & (1 << bits) - 1
    return Narrow(xp.reshape(codes, (*packed.shape[:-1], x.shape[-1])), x.dtype)


def _with_parameters(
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


def saturated(steps: Array, zero: Array | None, dtype: np.dtype) -> Array:
    """Round, add the zero point and clip to the range of `dtype`, still as floats."""
    rounded = xp.round(xp.astype(steps, computed_as(steps.dtype)))
    return xp.clip(rounded if zero is None else rounded + zero, *limits_of(dtype))


@operator("QuantizeLinear", since=10)
@operator("QuantizeLinear", domain="com.microsoft")
def quantize(
    x: Array,
    scale: Quantized,
    zero: Quantized | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = dtype_of(output_dtype or 2) if zero is None else zero.dtype
    if output_dtype and dtype_of(output_dtype) != dtype:
        raise InputError(f"output_dtype is {dtype_of(output_dtype)}, but the zero point is {dtype}")
    scale = decode(scale)
    real = dtype_of(precision) if precision else scale.dtype if is_float(scale.dtype) else FLOAT32

    def steps(x: Array, scale: Array, zero: Array | None) -> Array:
        quotient = xp.astype(x, real) / xp.astype(scale, real)
        if is_whole(dtype):
            return saturated(quotient, zero, dtype)
        return quotient if zero is None else quotient + zero

    result = _with_parameters(steps, x, (scale, None if zero is None else decode(zero)), axis, block_size)
    return encode(result, dtype, saturate=bool(saturate)) if is_narrow(dtype) else xp.astype(result, dtype)


def scaled(x: Array, scale: Array, zero: Array | None) -> Array:
    """(x - zero) * scale in float32, in which the difference is exact."""
    x = xp.astype(x, FLOAT32)
    return (x if is_zero(zero) else x - zero) * xp.astype(scale, FLOAT32)


@operator("DequantizeLinear", since=10)
@operator("DequantizeLinear", domain="com.microsoft")
def dequantize(
    x: Quantized,
    scale: Quantized,
    zero: Quantized | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    # An int32 bias is no smaller than its floats, so it is left to be folded.
    values = decode(compact(x)) if isinstance(x, Narrow) else kept(x) if x.dtype.itemsize < 4 else x
    scale, points = decode(scale), None if zero is None else decode(zero)
    points = None if points is None or is_zero(points) else kept(points)
    result = _with_parameters(scaled, values, (scale, points), axis, block_size)
    return xp.astype(result, dtype_of(output_dtype) if output_dtype else scale.dtype)


def quantize_by_range(x: Array, axes: Sequence[int] | None) -> tuple[Array, Array, Array]:
    """uint8 values, and the scales and zero points that span each range over `axes`, which they keep."""
    x = xp.astype(x, FLOAT32)
    # One reduction finds both ends.
    mirrored = x * xp.reshape(xp.asarray([-1.0, 1.0]), (2, *[1] * x.ndim))
    ends = xp.maximum(
        reduce_axes(mirrored, "max", [1 + axis for axis in checked_axes(axes, x.ndim)], True), 0
    )
    low, high = -ends[0], ends[1]
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero = xp.round(xp.clip(-low / scale, 0, 255))
    return (
        xp.astype(saturated(x / scale, zero, np.dtype(np.uint8)), np.uint8),
        scale,
        xp.astype(zero, np.uint8),
    )


@operator("DynamicQuantizeLinear", since=11)
def quantize_dynamically(x: Array) -> tuple[Array, Array, Array]:
    values, scale, zero = quantize_by_range(x, None)
    return values, xp.reshape(scale, ()), xp.reshape(zero, ())
