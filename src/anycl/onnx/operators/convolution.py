"""Convolution and its transpose."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array
from anycl.errors import InputError
from anycl.onnx.operators.windows import Movement, halves, is_same, paired, window_pads
from anycl.onnx.registry import operator


def per_channel(values: Array, x: Array) -> Array:
    """`values` shaped to broadcast along the channels of `x`."""
    return xp.reshape(values, (*values.shape, *[1] * (x.ndim - 1 - values.ndim)))


def _with_bias(x: Array, bias: Array | None) -> Array:
    if bias is not None and bias.shape != x.shape[1:2]:
        raise InputError(f"a bias of shape {bias.shape} does not match {x.shape[1]} filters")
    return x if bias is None else x + per_channel(bias, x)


def _movement(
    x: Array, weights: Array, kernel_shape: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Movement:
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise InputError(f"kernel_shape {list(kernel_shape)} does not match weights of shape {weights.shape}")
    return Movement.of(x, weights.shape[2:], strides, dilations)


def conv_window(
    x: Array,
    weights: Array,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> dict[str, Any]:
    """The keywords of `nn.conv`, from the attributes that all convolutions have."""
    movement = _movement(x, weights, kernel_shape, strides, dilations)
    padding = window_pads(x, movement, pads, auto_pad)
    return {"strides": movement.strides, "dilations": movement.dilations, "pads": padding, "groups": group}


@operator("Conv", passes_to=[conv_window])
def conv(x: Array, weights: Array, bias: Array | None = None, **window: Any) -> Array:
    return _with_bias(nn.conv(x, weights, **conv_window(x, weights, **window)), bias)


@operator("ConvTranspose")
def conv_transpose(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Array:
    movement, rank = _movement(x, weights, kernel_shape, strides, dilations), x.ndim - 2
    extras = output_padding or (0,) * rank
    crops = paired(() if auto_pad == "VALID" else pads, rank)
    if is_same(auto_pad) or output_shape:
        for axis, (size, stride) in enumerate(zip(x.shape[2:], movement.strides, strict=True)):
            wanted = output_shape[axis - rank] if output_shape else size * stride
            total = stride * (size - 1) + extras[axis] + movement.spans[axis] - wanted
            crops[axis] = halves(total, auto_pad) if total >= 0 else (0, total)
    crops = [(low, high - extra) for (low, high), extra in zip(crops, extras, strict=True)]
    result = nn.conv_transpose(
        x, weights, strides=movement.strides, dilations=movement.dilations, pads=crops, groups=group
    )
    return _with_bias(result, bias)
