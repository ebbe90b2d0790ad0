"""Softmax, and batch, layer and group norm, forwards and backwards."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.nn.batch_norm import batch_norm_gradients, batch_normalized
from anycl.aten.operators.convolution import channel_sums, per_channel
from anycl.aten.operators.reductions import along_axis
from anycl.aten.registry import cast, operator, widened, with_an_axis
from anycl.graph import primitives
from anycl.graph.sizes import product

along_axis("_softmax")(lambda x, axis, _: nn.softmax(widened(x), axis))
along_axis("_log_softmax")(lambda x, axis, _: nn.log_softmax(widened(x), axis))


@along_axis("_safe_softmax")
def safe_softmax(x: Array, axis: int, dtype: Any = None) -> Array:
    x = widened(cast(x, dtype or x.dtype))
    return xp.where(xp.all(x == -xp.inf, axis, keepdims=True), 0, nn.softmax(x, axis))


@along_axis("_softmax_backward_data")
def softmax_backward(g: Array, weights: Array, axis: int, _: Any) -> Array:
    nodes = [xp.moveaxis(widened(with_an_axis(x)), axis, -1).node for x in (weights, g)]
    return xp.moveaxis(g.like(primitives.softmax_gradient(*nodes)), -1, axis)


@along_axis("_log_softmax_backward_data")
def log_softmax_backward(g: Array, y: Array, axis: int, _: Any) -> Array:
    return widened(g) - xp.exp(widened(y)) * xp.sum(widened(g), axis, keepdims=True)


def _vector(x: Array, given: Array | None, default: float) -> Array:
    return xp.full(x.shape[1], default, widened(x).dtype) if given is None else widened(given)


@operator("native_batch_norm", "_native_batch_norm_legit.default")
def batch_norm(
    x: Array,
    gain: Any,
    bias: Any,
    means: Any,
    variances: Any,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Array]:
    gain, bias = _vector(x, gain, 1), _vector(x, bias, 0)
    if not training:
        mean, inverse = widened(means), 1 / xp.sqrt(widened(variances) + epsilon)
        scale = per_channel(gain * inverse, x.ndim)
        return [
            (x - per_channel(mean, x.ndim)) * scale + per_channel(bias, x.ndim),
            *[xp.zeros(0, mean.dtype)] * 2,
        ]
    result, mean, variance = batch_normalized(x, gain, bias, epsilon)
    count = x.size // x.shape[1]
    for running, batch in ((means, mean), (variances, variance * count / (count - 1))):
        if running is not None:
            running[...] = cast(running + (batch - running) * momentum, running.dtype)
    return [result, mean, 1 / xp.sqrt(variance + epsilon)]


@operator("_native_batch_norm_legit_functional")
def batch_norm_and_statistics(x: Array, gain: Any, bias: Any, *rest: Any) -> list[Array]:
    statistics = [+rest[0], +rest[1]]
    return [*batch_norm(x, gain, bias, *statistics, *rest[2:]), *statistics]  # type: ignore[call-arg]


operator("_native_batch_norm_legit.no_stats")(
    lambda x, gain, bias, *rest: batch_norm(x, gain, bias, None, None, *rest)
)
operator("_native_batch_norm_legit_no_training")(lambda *given: batch_norm(*given[:5], False, *given[5:]))  # type: ignore[call-arg]


@operator("native_batch_norm_backward")
def batch_norm_backward(g: Array, x: Array, gain: Any, *rest: Any) -> list[Array]:
    means, variances, mean, inverse, training, epsilon, _ = rest
    g, x, gain = widened(g), widened(x), _vector(x, gain, 1)
    if training:
        g, x, mean, inverse = xp.moveaxis(g, 1, -1), xp.moveaxis(x, 1, -1), widened(mean), widened(inverse)
        of_x, *others = batch_norm_gradients(x, g, mean, inverse, gain * inverse)
        return [xp.moveaxis(of_x, -1, 1), *others]
    inverse = 1 / xp.sqrt(widened(variances) + epsilon)
    of_gain = channel_sums(g * (x - per_channel(means, x.ndim))) * inverse
    return [g * per_channel(gain * inverse, x.ndim), of_gain, channel_sums(g)]


def _affine(x: Array, gain: Array | None, bias: Array | None) -> Array:
    x = x if gain is None else x * widened(gain)
    return x if bias is None else x + widened(bias)


def _normalized(x: Array, first_axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    """The result, and what a backward pass wants: the means, and the inverses of the deviations."""
    x, axes = widened(x), tuple(range(first_axis, x.ndim))
    mean = xp.mean(x, axes, keepdims=True)
    variance = xp.mean(xp.square(x - mean), axes, keepdims=True)
    return nn.normalize(x, first_axis, epsilon), mean, 1 / xp.sqrt(variance + epsilon)


def _through_norm(g: Array, normal: Array, inverse: Array, axes: tuple[int, ...]) -> Array:
    return (g - xp.mean(g, axes, keepdims=True) - normal * xp.mean(g * normal, axes, keepdims=True)) * inverse


@operator("native_layer_norm")
def layer_norm(x: Array, shape: Sequence[Any], gain: Any, bias: Any, epsilon: float) -> list[Array]:
    normal, *statistics = _normalized(x, x.ndim - len(shape), epsilon)
    return [_affine(normal, gain, bias), *statistics]


@operator("native_layer_norm_backward")
def layer_norm_backward(
    g: Array, x: Array, shape: Sequence[Any], mean: Array, inverse: Array, gain: Any, *_: Any
) -> list[Array]:
    g, normal, axes = widened(g), (widened(x) - mean) * inverse, tuple(range(x.ndim))
    outer, inner = axes[: x.ndim - len(shape)], axes[x.ndim - len(shape) :]
    of_x = _through_norm(_affine(g, gain, None), normal, inverse, inner)
    return [of_x, xp.sum(g * normal, outer), xp.sum(g, outer)]


def _grouped(x: Array, groups: int) -> Array:
    return xp.reshape(widened(x), (x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])))


@operator("native_group_norm")
def group_norm(x: Array, gain: Any, bias: Any, *rest: Any) -> list[Array]:
    groups, epsilon = rest[-2:]
    normal, mean, inverse = _normalized(_grouped(x, groups), 2, epsilon)
    gain, bias = (None if each is None else per_channel(each, x.ndim) for each in (gain, bias))
    return [_affine(xp.reshape(normal, x.shape), gain, bias), mean[..., 0], inverse[..., 0]]


@operator("native_group_norm_backward")
def group_norm_backward(
    g: Array, x: Array, mean: Array, inverse: Array, gain: Any, *rest: Any
) -> list[Array]:
    g, groups = widened(g), rest[-2]
    normal = (_grouped(x, groups) - mean[..., None]) * inverse[..., None]
    weighted = _grouped(g if gain is None else g * per_channel(gain, x.ndim), groups)
    of_x = xp.reshape(_through_norm(weighted, normal, inverse[..., None], (2,)), x.shape)
    return [of_x, channel_sums(g * xp.reshape(normal, x.shape)), channel_sums(g)]


@operator("_weight_norm_interface_backward")
def weight_norm_backward(g: Array, direction: Array, gain: Array, length: Array, axis: int) -> list[Array]:
    unit, others = widened(direction) / length, tuple(other for other in range(g.ndim) if other != axis)
    of_gain = xp.sum(widened(g) * unit, others, keepdims=True)
    return [(g - unit * of_gain) * (gain / length), of_gain]
