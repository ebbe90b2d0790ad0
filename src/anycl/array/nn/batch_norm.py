"""Batch norm while training. Each direction reads the images twice: for two sums, and for its result."""

import anycl.array as xp
from anycl.array.core import Array
from anycl.array.custom_derivatives import stop_gradient, with_derivative
from anycl.array.supplies import replace
from anycl.graph import primitives
from anycl.graph.dtypes import computed_as


def _rows(count: int, rank: int, like: Array) -> Array:
    """The numbers along a new first axis. Choosing by them stacks values without a kernel for each."""
    return like.like(primitives.reshape(primitives.keep(primitives.iota(count)), (count, *[1] * rank)))


def _twice(x: Array) -> Array:
    return xp.broadcast_to(x, (2, *x.shape))


def _sum_and_dot(x: Array, other: Array) -> Array:
    """For each channel, the sum of `x` and that of `x * other`. Both operands come `_twice`."""
    products = x * xp.where(_rows(2, x.ndim - 1, x) == 0, 1, other)
    return xp.sum(products, axis=tuple(range(1, x.ndim - 1)))


def batch_normalized(x: Array, gain: Array, bias: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """[batch, channels, ...] normalised by its own statistics, with its means and its biased variances."""
    dtype, sums = x.dtype, computed_as(x.dtype)
    x, gain, bias = (xp.astype(each, sums) for each in (xp.moveaxis(x, 1, -1), gain, bias))
    share = 1 / (x.size // x.shape[-1])
    # Measured from one of a channel's own values, the squares do not drown the variance.
    first = stop_gradient(x[(0,) * (x.ndim - 1)])
    deviations = _twice(x) - first
    # What follows is one kernel, which gives a row for each of four vectors.
    shift, squares = (
        xp.broadcast_to(total, (4, *total.shape)) * share for total in _sum_and_dot(deviations, deviations)
    )
    variance = xp.maximum(squares - shift * shift, 0)
    inverse, row = 1 / xp.sqrt(variance + epsilon), _rows(4, 1, x)
    table = xp.where(
        row < 2, xp.where(row == 0, first + shift, variance), xp.where(row == 2, 1, gain) * inverse
    )
    mean, variance, inverse, scale = xp.unstack(x.like(primitives.early(table.node)))

    result = with_derivative(
        (x - mean) * scale + bias,
        [x, gain, bias],
        lambda _, g: batch_norm_gradients(x, g, mean, inverse, scale),
    )
    return xp.astype(xp.moveaxis(result, -1, 1), dtype), mean, variance


def batch_norm_gradients(x: Array, g: Array, mean: Array, inverse: Array, scale: Array) -> list[Array]:
    """Those of a channels-last `x`, the gain and the bias. `scale` is the gain over the deviation."""
    share = 1 / (x.size // x.shape[-1])
    of_bias, of_gain = xp.unstack(_sum_and_dot(_twice(g), (_twice(x) - mean) * inverse))
    return [(g - of_bias * share - (x - mean) * (inverse * of_gain * share)) * scale, of_gain, of_bias]


def follow(running: Array, batch: Array, momentum: float) -> None:
    """Move running statistics, in place, by the share `momentum` of the way to those of a batch."""
    replace(running, running + (stop_gradient(batch) - running) * momentum)
