"""The layers and losses of neural networks, as functions of arrays. Layouts are those of PyTorch.

Images are [batch, channels, *spatial], with any number of spatial axes.
"""

import math
from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import custom_derivatives, nn
from anycl.array.context import using
from anycl.array.core import Array, common_device, on_array
from anycl.array.nn import losses
from anycl.array.nn.attention import attend, within_window
from anycl.array.nn.batch_norm import batch_normalized, follow
from anycl.array.nn.dropout import dropout as _dropout
from anycl.array.nn.dropout import seed
from anycl.array.promotion import broadcast_shapes
from anycl.errors import DtypeError, InputError
from anycl.graph.dtypes import computed_as, is_float, is_integer

__all__ = [
    "attention", "average_pool", "batch_norm", "binary_cross_entropy", "conv", "conv_transpose",
    "cross_entropy", "dropout", "embedding", "gelu", "group_norm", "layer_norm", "leaky_relu", "linear",
    "log_softmax", "max_pool", "mean_squared_error", "relu", "rms_norm", "seed", "sigmoid", "silu", "softmax",
    "softplus", "stop_gradient",
]  # fmt: skip

Sizes = int | Sequence[int]

gelu, sigmoid, softplus = on_array(nn.gelu), on_array(nn.sigmoid), on_array(nn.softplus)
softmax, log_softmax = on_array(nn.softmax), on_array(nn.log_softmax)
stop_gradient = on_array(custom_derivatives.stop_gradient)


def _beside(x: Array, other: Any) -> Array:
    return other if isinstance(other, Array) else xp.asarray(other, device=x.device)


def _widened(x: Array) -> Array:
    if not is_float(x.dtype):
        raise DtypeError(f"expected an array of floats, got {x.dtype}")
    return xp.astype(x, computed_as(x.dtype), copy=False)


def _spatial(x: Array, **options: Sizes) -> list[list[int]]:
    """Each option with a value for every spatial axis."""
    rank, found = x.ndim - 2, []
    if rank < 1:
        raise InputError(f"images must be [batch, channels, *spatial], got shape {x.shape}")
    for name, value in options.items():
        sizes = list(value) if isinstance(value, Sequence) else [value] * rank
        if len(sizes) != rank or any(isinstance(size, str | float) or size < 0 for size in sizes):
            raise InputError(f"{name} must be a size, or one for each of {rank} spatial axes, got {value!r}")
        found.append([*map(int, sizes)])
    return found


def _vector(x: Array, vector: Any, axis: int = 1) -> Array:
    """A value for each place along an axis of `x`, shaped so that it broadcasts."""
    vector = _beside(x, vector)
    if vector.shape != (x.shape[axis],):
        raise InputError(f"an array of shape {x.shape} needs {x.shape[axis]} values here, got {vector.shape}")
    return xp.reshape(vector, (x.shape[axis], *[1] * (x.ndim - 1 - axis % x.ndim)))


def _affine(x: Array, weight: Any, bias: Any, axis: int = 1) -> Array:
    x = x if weight is None else x * _vector(x, weight, axis)
    return x if bias is None else x + _vector(x, bias, axis)


@on_array
def relu(x: Array) -> Array:
    return xp.maximum(x, 0)


@on_array
def leaky_relu(x: Array, *, slope: float = 0.01) -> Array:
    return xp.where(x > 0, x, x * slope)


@on_array
def silu(x: Array) -> Array:
    return x * nn.sigmoid(x)


@on_array
def dropout(x: Array, rate: float = 0.5, *, training: bool = True) -> Array:
    """Zero each element with the probability `rate`, and scale the rest. Every call draws anew."""
    return xp.astype(_dropout(_widened(x), rate if training else 0), x.dtype, copy=False)


@on_array
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """`x @ weight.T + bias`, for a weight of [outputs, inputs]."""
    return _affine(x @ _beside(x, weight).mT, None, bias, -1)


def embedding(indices: Array, table: Array) -> Array:
    """The rows of `table` that `indices` name."""
    device = common_device([indices, table])
    return xp.take(xp.asarray(table, device=device), xp.asarray(indices, device=device), axis=0)


@on_array
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlate with a weight of [filters, channels / groups, *window]."""
    strides, pads, dilations = _spatial(x, stride=stride, padding=padding, dilation=dilation)
    both = [(pad, pad) for pad in pads]
    result = nn.conv(x, _beside(x, weight), strides=strides, dilations=dilations, pads=both, groups=groups)
    return _affine(result, None, bias)


@on_array
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The transpose of `conv`, with a weight of [channels, filters / groups, *window]."""
    strides, pads, extra, dilations = _spatial(
        x, stride=stride, padding=padding, output_padding=output_padding, dilation=dilation
    )
    both = [(pad, pad - more) for pad, more in zip(pads, extra, strict=True)]
    weight = _beside(x, weight)
    return _affine(
        nn.conv_transpose(x, weight, strides=strides, dilations=dilations, pads=both, groups=groups),
        None,
        bias,
    )


def _pool(x: Array, reduction: str, window: Sizes, stride: Sizes | None, padding: Sizes) -> Array:
    sizes, strides, pads = _spatial(
        x, window=window, stride=window if stride is None else stride, padding=padding
    )
    both = [(pad, pad) for pad in pads]
    result = nn.pool(x, reduction, window=sizes, strides=strides, dilations=[1] * len(sizes), pads=both)
    return result / math.prod(sizes) if reduction == "sum" else result


@on_array
def max_pool(x: Array, window: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0) -> Array:
    """The stride is the window unless it is given. Of equal values, the first gets the gradient."""
    return _pool(x, "max", window, stride, padding)


@on_array
def average_pool(x: Array, window: Sizes, *, stride: Sizes | None = None, padding: Sizes = 0) -> Array:
    """The padding counts as zeros."""
    return xp.astype(_pool(_widened(x), "sum", window, stride, padding), x.dtype, copy=False)


@on_array
def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, epsilon: float = 1e-5
) -> Array:
    """Over the last axis."""
    return _affine(nn.normalize(x, x.ndim - 1, epsilon), weight, bias, -1)


@on_array
def rms_norm(x: Array, weight: Array | None = None, *, epsilon: float = 1e-6) -> Array:
    """Over the last axis."""
    return _affine(nn.normalize(x, x.ndim - 1, epsilon, center=False), weight, None, -1)


@on_array
def group_norm(
    x: Array, groups: int, weight: Array | None = None, bias: Array | None = None, *, epsilon: float = 1e-5
) -> Array:
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups != 0:
        raise InputError(f"the channels of shape {x.shape} cannot form {groups} groups")
    grouped = xp.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return _affine(xp.reshape(nn.normalize(grouped, 2, epsilon), x.shape), weight, bias)


@on_array
def batch_norm(
    x: Array,
    running_mean: Array | None,
    running_variance: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    epsilon: float = 1e-5,
) -> Array:
    """Normalise each channel by the running statistics or, in `training`, by the batch's.

    Training also moves the running ones, in place, by the share `momentum` of the way to the batch's.
    """
    if x.ndim < 2:
        raise InputError(f"batch_norm takes [batch, channels, ...], got shape {x.shape}")
    ones = xp.ones(x.shape[1], dtype=_widened(x).dtype, device=x.device)
    gain = _vector(x, ones if weight is None else weight)
    shift = _vector(x, xp.zeros_like(ones) if bias is None else bias)
    running = [each for each in (running_mean, running_variance) if each is not None]
    statistics = [_vector(x, each) for each in running]
    if len(running) == 1 or not (running or training):
        raise InputError(
            "batch_norm needs both a running mean and a running variance; in training, or neither"
        )
    if not training:
        return xp.astype((x - statistics[0]) * (gain / xp.sqrt(statistics[1] + epsilon)) + shift, x.dtype)
    if not all(isinstance(each, Array) for each in running):
        raise DtypeError("training writes to the running statistics, so they must be anycl arrays")
    if (count := x.size // x.shape[1]) < 2:
        raise InputError(f"training needs more than one value for each channel, got shape {x.shape}")
    result, mean, variance = batch_normalized(x, xp.reshape(gain, (-1,)), xp.reshape(shift, (-1,)), epsilon)
    for kept, batch in zip(running, (mean, variance * (count / (count - 1))), strict=False):
        follow(kept, batch, momentum)
    return result


@on_array
def attention(
    queries: Array,
    keys: Array,
    values: Array,
    *,
    mask: Array | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Array:
    """Scaled dot-product attention on [batch, heads, tokens, width]. Keys and values may have fewer heads.

    A bool `mask` says which keys a query sees, and any other is added to the scores. With `causal`, query i
    sees the keys up to i. `dropout` is the rate at which weights are dropped.
    """
    keys, values = _beside(queries, keys), _beside(queries, values)
    if queries.ndim != 4 or keys.ndim != 4:
        raise InputError(
            f"attention takes [batch, heads, tokens, width], got {queries.shape} and {keys.shape}"
        )
    scores = (*queries.shape[:3], keys.shape[2])
    mask = None if mask is None else _beside(queries, mask)
    if mask is not None and broadcast_shapes(mask.shape, scores) != scores:
        raise InputError(f"a mask of shape {mask.shape} does not fit scores of shape {scores}")
    with using(queries.device):
        masks = [mask, within_window(scores[2], scores[3], 0, -1, 0) if causal else None]
        may_be_blind = mask is not None
        return attend(
            queries, keys, values, masks, scale=scale, zero_if_all_masked=may_be_blind, dropout_rate=dropout
        ).output


def _reduced(each: Array, reduction: str, count: Any) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return each if reduction == "none" else xp.sum(each) / (count if reduction == "mean" else 1)


@on_array
def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Array:
    """Between the softmax of the last axis and `labels`: a class's number, or a probability for each class.

    Labels that equal `ignore_index` add nothing, and do not count towards the mean.
    """
    labels, logits = _beside(logits, labels), _widened(logits)
    if labels.shape != (logits.shape[:-1] if is_integer(labels.dtype) else logits.shape) or not logits.ndim:
        raise InputError(
            f"{labels.dtype} labels of shape {labels.shape} do not fit logits of shape {logits.shape}: "
            "give an integer for each row, or a probability for each class on the last axis"
        )
    if not is_integer(labels.dtype):
        each = losses.cross_entropy(logits, labels, label_smoothing)
        return _reduced(each, reduction, each.size)
    counted = xp.astype(labels, xp.int64) != ignore_index
    each = losses.cross_entropy(logits, xp.where(counted, labels, 0), label_smoothing)
    count = xp.maximum(xp.sum(xp.astype(counted, each.dtype)), 1)
    return _reduced(xp.where(counted, each, 0), reduction, count)


def _like_targets(x: Array, targets: Any) -> Array:
    if (targets := _beside(x, targets)).shape != x.shape:
        raise InputError(f"targets of shape {targets.shape} do not match predictions of shape {x.shape}")
    return xp.astype(targets, computed_as(x.dtype), copy=False)


@on_array
def binary_cross_entropy(logits: Array, targets: Array, *, reduction: str = "mean") -> Array:
    """Between the sigmoid of `logits` and the probabilities `targets`."""
    logits, targets = _widened(logits), _like_targets(logits, targets)
    each = nn.softplus(-logits) * targets + nn.softplus(logits) * (1 - targets)
    return _reduced(each, reduction, each.size)


@on_array
def mean_squared_error(predictions: Array, targets: Array, *, reduction: str = "mean") -> Array:
    each = xp.square(_widened(predictions) - _like_targets(predictions, targets))
    return _reduced(each, reduction, each.size)
