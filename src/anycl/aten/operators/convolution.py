"""Convolution, forwards and backwards."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.aten.registry import cotangents, operator, widened
from anycl.graph.dtypes import computed_as


def per_axis(values: Sequence[Any], rank: int) -> list[Any]:
    """One value stands for all the spatial axes."""
    return list(values) * rank if len(values) == 1 else list(values)


def per_channel(vector: Array, rank: int) -> Array:
    return xp.reshape(widened(vector), (vector.size, *[1] * (rank - 2)))


@operator("convolution")
def convolution(
    x: Array,
    weights: Array,
    bias: Array | None,
    strides: Sequence[int],
    padding: Sequence[Any],
    dilations: Sequence[int],
    is_transposed: bool,
    extra: Sequence[Any],
    groups: int,
) -> Array:
    if x.dtype != weights.dtype:
        raise RuntimeError(f"Input type ({x.dtype}) and weight type ({weights.dtype}) should be the same")
    strides, padding, dilations, extra = (
        per_axis(each, x.ndim - 2) for each in (strides, padding, dilations, extra)
    )
    options: dict[str, Any] = {"strides": strides, "dilations": dilations, "groups": groups}
    if is_transposed:
        pads = [(side, side - more) for side, more in zip(padding, extra, strict=True)]
        result = nn.conv_transpose(x, weights, pads=pads, **options)
    else:
        dtype = None if bias is None else computed_as(x.dtype)
        result = nn.conv(x, weights, pads=[(side, side) for side in padding], dtype=dtype, **options)
    return result if bias is None else result + per_channel(bias, x.ndim)


@operator("convolution_backward")
def convolution_backward(g: Array, x: Array, weights: Array, _: Any, *rest: Any) -> list[Array]:
    gradients = cotangents(lambda x, weights: convolution(x, weights, None, *rest[:-1]), [x, weights], g)
    return [*gradients, channel_sums(widened(g))]


def channel_sums(x: Array) -> Array:
    return xp.sum(xp.moveaxis(x, 1, -1), tuple(range(x.ndim - 1)))
