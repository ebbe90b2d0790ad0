"""Quantising and dequantising, for a whole tensor, along an axis or in blocks."""

from collections.abc import Callable
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.nn import packed
from anycl.array.nn.quantized import (
    SMALLEST_KEPT,
    is_zero,
    kept,
    quantize_by_range,
    saturated,
    scaled,
    with_parameters,
)
from anycl.array.promotion import checked_axis
from anycl.compiler.static import is_constant
from anycl.errors import InputError
from anycl.graph.block_formats import Codes
from anycl.graph.dtypes import FLOAT32, is_float
from anycl.onnx.operators.narrow import bits_of, decode, encode, is_whole, limits_of, reinterpret
from anycl.onnx.registry import operator
from anycl.onnx.values import Narrow, dtype_of, is_narrow

Quantized = Array | Narrow


def compact(x: Narrow, select: Callable[[Array], Array] = lambda codes: codes) -> Narrow:
    """`select` from narrow weights, which stay in device memory with as many elements to a byte as fit."""
    bits = bits_of(x.dtype)
    if 8 % bits or not is_constant(x.codes.node) or x.size < SMALLEST_KEPT or x.shape[-1] % (8 // bits):
        return Narrow(select(kept(x.codes)), x.dtype)
    # A byte's fields come from equal parts of the row, so that neighbouring bytes unpack to neighbours.
    shifts = xp.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = xp.reshape(x.codes & (1 << bits) - 1, (*x.shape[:-1], 8 // bits, -1))
    packed = select(kept(xp.sum(fields << shifts, axis=-2, dtype=np.uint8)))
    codes = (packed[..., None, :] >> shifts) & (1 << bits) - 1
    return Narrow(xp.reshape(codes, (*packed.shape[:-1], x.shape[-1])), x.dtype)


def packed_matrix(
    x: Quantized, scales: Array, zero_points: Array | None, axis: int, block: int
) -> packed.PackedWeights | None:
    """A constant matrix of integers in blocks along `axis`, which becomes the depth. None for any other."""
    if any(each.ndim != 2 for each in (x, scales, scales if zero_points is None else zero_points)):
        return None
    if x.size < SMALLEST_KEPT or block <= 0 or not is_whole(x.dtype) or bits_of(x.dtype) > 8:
        return None
    axis, bits, (lowest, _) = checked_axis(axis, 2), bits_of(x.dtype), limits_of(x.dtype)
    outputs, depth = x.shape[1 - axis], x.shape[axis]
    if isinstance(x, Narrow):
        octets, field = (x.codes & (1 << bits) - 1, 8) if x.octets is None else (x.octets, bits)
    else:
        octets, field = reinterpret(x, np.uint8), 8
    if axis == 0:
        octets, scales = octets.T, scales.T
    points: Array | int = -lowest
    if zero_points is not None and not is_zero(zero_points):
        points = xp.astype(xp.astype(zero_points if axis else zero_points.T, np.int16) - lowest, np.uint8)
    return packed.from_codes(
        octets, Codes(outputs, depth, field, axis, lowest < 0), bits, block, scales, points
    )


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
            return saturated(quotient, zero, limits_of(dtype))
        return quotient if zero is None else quotient + zero

    result = with_parameters(steps, x, (scale, None if zero is None else decode(zero)), axis, block_size)
    return encode(result, dtype, saturate=bool(saturate)) if is_narrow(dtype) else xp.astype(result, dtype)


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
    scale, points = decode(scale), None if zero is None else decode(zero)
    if weights := packed_matrix(x, scale, points, axis, block_size):
        result = weights.unpack() if axis % 2 else weights.unpack().T
    else:
        # An int32 bias is no smaller than its floats, so it is left to be folded.
        values = decode(compact(x)) if isinstance(x, Narrow) else kept(x) if x.dtype.itemsize < 4 else x
        points = None if points is None or is_zero(points) else kept(points)
        result = with_parameters(scaled, values, (scale, points), axis, block_size)
    return xp.astype(result, dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear", since=11)
def quantize_dynamically(x: Array) -> tuple[Array, Array, Array]:
    values, scale, zero = quantize_by_range(x, None)
    return values, xp.reshape(scale, ()), xp.reshape(zero, ())
