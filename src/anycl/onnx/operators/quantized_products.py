"""Matrix products and convolutions of 8-bit integers. Their sums are exact, in int32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.promotion import broadcast_shapes
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32, INT32, is_integer
from anycl.onnx.operators.narrow import decode, encode, is_whole
from anycl.onnx.operators.quantization import Quantized, is_zero, kept, quantize_by_range, saturated, scaled
from anycl.onnx.operators.windows import Movement, window_pads
from anycl.onnx.registry import operator

_MICROSOFT = "com.microsoft"


def _by_rows(parameter: Any) -> Any:
    """A scale or zero point of a left operand, in which a vector has one value for each row."""
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 else parameter


def _scalar_if_single(parameter: Any) -> Any:
    return xp.reshape(parameter, ()) if parameter is not None and parameter.size == 1 else parameter


@operator("MatMulInteger", since=10)
@operator("MatMulInteger16", domain=_MICROSOFT)
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    """The zero points are taken off the sums, so that the operands stay as narrow as they are."""
    if not (is_integer(a.dtype) and is_integer(b.dtype)):
        raise InputError(f"operands must be integers, got {a.dtype} and {b.dtype}")
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise InputError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    nodes = [primitives.broadcast(operand.node, (*batch, *operand.shape[-2:])) for operand in (left, right)]
    sums = a.like(primitives.matmul(nodes[0], nodes[1], INT32))
    rows = xp.sum(left, axis=-1, dtype=INT32, keepdims=True)
    if a_zero is not None and not is_zero(a_zero):
        shift = xp.astype(_by_rows(a_zero), INT32)
        sums = sums - shift * xp.sum(right, axis=-2, dtype=INT32, keepdims=True)
        rows = rows - shift * a.shape[-1]
    if b_zero is not None and not is_zero(b_zero):
        sums = sums - rows * xp.astype(b_zero, INT32)
    return xp.reshape(sums, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


def _joint_scale(a_scale: Array, b_scale: Array) -> Array:
    return xp.astype(_by_rows(_scalar_if_single(a_scale)), FLOAT32) * _scalar_if_single(b_scale)


def _requantized(steps: Array, zero: Array) -> Array:
    return xp.astype(saturated(steps, _by_rows(_scalar_if_single(zero)), zero.dtype), zero.dtype)


@operator("MatMulIntegerToFloat", domain=_MICROSOFT)
def matmul_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    y = matmul_integer(a, b, a_zero, b_zero) * _joint_scale(a_scale, b_scale)
    return xp.astype(y if bias is None else y + bias, b_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=_MICROSOFT)
def quantize_and_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    values, scale, zero = quantize_by_range(a, None)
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
        left = scaled(decode(a), xp.ones(()), _by_rows(_scalar_if_single(decode(a_zero))))
        sums = left @ scaled(decode(b), xp.ones(()), _scalar_if_single(decode(b_zero)))
    steps = sums * (_joint_scale(a_scale, b_scale) / _by_rows(_scalar_if_single(y_scale)))
    if is_whole(y_zero.dtype):
        return _requantized(steps, decode(y_zero))
    return encode(steps + _scalar_if_single(decode(y_zero)), y_zero.dtype)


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
    sums, scale = sums if c is None else sums + c, _joint_scale(alpha * a_scale, b_scale)
    return (
        sums * scale if y_scale is None or y_zero is None else _requantized(sums * (scale / y_scale), y_zero)
    )


def _by_channels(parameter: Array, trailing: int) -> Array:
    return xp.reshape(parameter, (parameter.size, *[1] * trailing))


@operator("ConvInteger", since=10)
def conv_integer(
    x: Array,
    weights: Array,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    rank = x.ndim - 2
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise InputError(
            f"kernel_shape {tuple(kernel_shape)} does not match weights of shape {weights.shape}"
        )
    movement = Movement.of(x, weights.shape[2:], strides, dilations)
    strides, dilations, sides = movement.strides, movement.dilations, window_pads(x, movement, pads, auto_pad)
    # Padding stands for the zero point, so that is taken off first.
    if x_zero is not None and not is_zero(x_zero):
        x = xp.astype(x, np.int16) - xp.reshape(x_zero, ())
    if weight_zero is not None and not is_zero(weight_zero):
        weights = xp.astype(kept(weights), np.int16) - _by_channels(weight_zero, rank + 1)
    return nn.conv(x, weights, strides=strides, dilations=dilations, pads=sides, groups=group, dtype=INT32)


@operator("QLinearConv", since=10)
@operator("QLinearConv", domain=_MICROSOFT)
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
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    sums = conv_integer(
        xp.moveaxis(x, -1, 1) if channels_last else x,
        weights,
        x_zero,
        weight_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    sums = sums if bias is None else sums + _by_channels(bias, x.ndim - 2)
    y = _requantized(sums * _by_channels(x_scale * weight_scale / y_scale, x.ndim - 2), y_zero)
    return xp.moveaxis(y, 1, -1) if channels_last else y
