"""Matrix products and convolutions of 8-bit integers. Their sums are exact, in int32."""

from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.array.nn import quantized
from anycl.array.nn.quantized import (
    by_columns,
    by_rows,
    joint_scale,
    matmul_integer,
    matmul_to_float,
    saturated,
    scaled,
)
from anycl.onnx.operators.convolution import conv_window, per_channel
from anycl.onnx.operators.narrow import decode, encode, is_whole, limits_of
from anycl.onnx.operators.quantization import Quantized
from anycl.onnx.registry import operator

_MICROSOFT = "com.microsoft"

operator("MatMulInteger", since=10)(matmul_integer)
operator("MatMulInteger16", domain=_MICROSOFT)(matmul_integer)
operator("MatMulIntegerToFloat", domain=_MICROSOFT)(matmul_to_float)


def _requantized(steps: Array, zero: Array) -> Array:
    return xp.astype(saturated(steps, by_rows(zero), limits_of(zero.dtype)), zero.dtype)


@operator("DynamicQuantizeMatMul", domain=_MICROSOFT)
def quantize_and_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    values, scale, zero = quantized.quantize_by_range(a, None)
    return matmul_to_float(values, b, scale, b_scale, xp.reshape(zero, ()), b_zero, bias)


@operator("QLinearMatMul", since=10)
def quantized_matmul(
    a: Quantized,
    a_scale: Array,
    a_zero: Quantized,
    b: Quantized,
    b_scale: Array,
    b_zero: Quantized,
    y_scale: Array,
    y_zero: Quantized,
) -> Quantized:
    if isinstance(a, Array) and isinstance(b, Array):
        sums = matmul_integer(a, b, decode(a_zero), decode(b_zero))
    else:
        left = scaled(decode(a), xp.ones(()), by_rows(decode(a_zero)))
        sums = left @ scaled(decode(b), xp.ones(()), by_columns(decode(b_zero)))
    steps = sums * (joint_scale(a_scale, b_scale) / by_rows(y_scale))
    if is_whole(y_zero.dtype):
        return _requantized(steps, decode(y_zero))
    return encode(steps + by_columns(decode(y_zero)), y_zero.dtype)


@operator("QGemm", domain=_MICROSOFT)
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    sums = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    sums, scale = sums if c is None else sums + c, joint_scale(alpha * a_scale, b_scale)
    return (
        sums * scale if y_scale is None or y_zero is None else _requantized(sums * (scale / y_scale), y_zero)
    )


@operator("ConvInteger", since=10, passes_to=[conv_window])
def conv_integer(
    x: Array, weights: Array, x_zero: Array | None = None, weight_zero: Array | None = None, **window: Any
) -> Array:
    return quantized.conv_integer(x, weights, x_zero, weight_zero, **conv_window(x, weights, **window))


@operator("QLinearConv", since=10, passes_to=[conv_window])
@operator("QLinearConv", domain=_MICROSOFT, passes_to=[conv_window])
def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    weights: Array,
    weight_scale: Array,
    weight_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Array:
    x = xp.moveaxis(x, -1, 1) if channels_last else x
    sums = conv_integer(x, weights, x_zero, weight_zero, **window)
    sums = sums if bias is None else sums + per_channel(bias, x)
    y = _requantized(sums * per_channel(xp.reshape(x_scale * weight_scale / y_scale, (-1,)), x), y_zero)
    return xp.moveaxis(y, 1, -1) if channels_last else y
