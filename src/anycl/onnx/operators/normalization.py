"""Normalisation layers."""

from collections.abc import Sequence

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array
from anycl.array.nn.batch_norm import batch_normalized
from anycl.array.promotion import checked_axis
from anycl.array.statistics import norm_root, reduce
from anycl.errors import InputError
from anycl.graph.sizes import product
from anycl.onnx.operators.activations import rounded_once
from anycl.onnx.operators.convolution import per_channel
from anycl.onnx.registry import operator
from anycl.onnx.values import dtype_of, widened


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and the variance, which keep their axes."""
    mean = xp.mean(x, axis=tuple(axes), keepdims=True)
    return mean, xp.mean(xp.square(x - mean), axis=tuple(axes), keepdims=True)


@operator("BatchNormalization", since=6)
def batch_normalization(
    x: Array,
    gain: Array,
    bias: Array,
    known_mean: Array,
    known_variance: Array,
    *,
    epsilon: float = 1e-5,
    is_test: int = 1,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    opset: int,
    output_count: int,
) -> list[Array]:
    wide = widened(x) if x.ndim > 1 else widened(x)[:, None]
    mean, variance = widened(known_mean), widened(known_variance)
    if training_mode if opset >= 14 else output_count > 1:
        channels = wide if spatial else xp.reshape(wide, (x.shape[0], -1))
        result, *batch = batch_normalized(channels, xp.reshape(gain, (-1,)), xp.reshape(bias, (-1,)), epsilon)
        batch = [xp.reshape(moment, mean.shape) for moment in batch]
        running = [
            old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), batch, strict=True)
        ]
        statistics = [xp.astype(each, known_mean.dtype) for each in running + batch]
        return [xp.reshape(xp.astype(result, x.dtype), x.shape), *statistics]
    # With the weights combined first, they fold, and the compiler can move the scale into a convolution.
    scale = widened(gain) / xp.sqrt(variance + epsilon)
    shift = widened(bias) - mean * scale
    scale, shift = (per_channel(xp.astype(each, wide.dtype), wide) for each in (scale, shift))
    return [xp.reshape(xp.astype(wide * scale + shift, x.dtype), x.shape)]


@operator("InstanceNormalization")
@rounded_once
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return nn.normalize(x, 2, epsilon) * per_channel(scale, x) + per_channel(bias, x)


@operator("GroupNormalization", since=18)
@rounded_once
def group_normalization(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    if num_groups < 1 or x.shape[1] % num_groups != 0:
        raise InputError(f"{x.shape[1]} channels cannot form {num_groups} groups")
    groups = xp.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, product(x.shape[2:])))
    # Opset 18 has a weight for each group, and later ones have one for each channel.
    scale, bias = (xp.reshape(weights, (num_groups, -1, 1)) for weights in (scale, bias))
    return xp.reshape(nn.normalize(groups, 2, epsilon) * scale + bias, x.shape)


@operator("LayerNormalization")  # ONNX Runtime's optimiser writes this one under any opset
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int = 1,
) -> list[Array]:
    axis = checked_axis(axis, x.ndim)
    result = nn.normalize(widened(x), axis, epsilon) * scale
    results = [xp.astype(result if bias is None else result + bias, scale.dtype)]
    if output_count > 1:
        mean, variance = _moments(widened(x), range(axis, x.ndim))
        results += [xp.astype(each, dtype_of(stash_type)) for each in (mean, 1 / xp.sqrt(variance + epsilon))]
    return results


@operator("RMSNormalization", since=23)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    result = nn.normalize(widened(x), checked_axis(axis, x.ndim), epsilon, center=False)
    return xp.astype(result * scale, scale.dtype)


@operator("LpNormalization")
@rounded_once
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise InputError(f"p must be 1 or 2, got {p}")
    norm = reduce(xp.abs(x), "sum", axis, True) if p == 1 else norm_root(reduce(x * x, "sum", axis, True))
    return xp.where(norm == 0, 0, x / norm)


@operator("MeanVarianceNormalization", since=9)
@rounded_once
def mean_variance_normalization(x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Array:
    mean, variance = _moments(x, axes or range(x.ndim))
    return (x - mean) / (norm_root(variance) + epsilon)


@operator("LRN")
@rounded_once
def local_response_normalization(
    x: Array, *, size: int, alpha: float = 0.0001, beta: float = 0.75, bias: float = 1.0
) -> Array:
    # The channels of each place are pooled as a row of a one-channel image.
    last = xp.moveaxis(x, 1, -1)
    rows = xp.reshape(last * last, (product(last.shape[:-1]), 1, last.shape[-1]))
    low, high = (min(reach, int(x.shape[1])) for reach in ((size - 1) // 2, size // 2))
    sums = nn.pool(rows, "sum", window=[low + 1 + high], strides=[1], dilations=[1], pads=[(low, high)])
    return xp.moveaxis(last / (bias + alpha / size * xp.reshape(sums, last.shape)) ** beta, -1, 1)
