"""Pooling over the last one to three axes, with fixed or adaptive windows."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.gathering import scatter_along_axis
from anycl.aten.operators.convolution import per_axis
from anycl.aten.operators.indexing import from_start
from anycl.aten.registry import adjoint, cast, cotangents, operator, widened
from anycl.graph import primitives
from anycl.graph.dtypes import INT64, identity
from anycl.graph.sizes import divide_up, product


class _Windows(NamedTuple):
    window: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[tuple[Any, Any]]

    @classmethod
    def of(
        cls, sizes: Sequence[Any], window: Any, strides: Any, padding: Any, dilations: Any, ceil: bool
    ) -> Any:
        window, strides, padding, dilations = (
            per_axis(each, len(sizes)) for each in (window, strides or window, padding, dilations)
        )
        pads = []
        for size, width, stride, side, dilation in zip(
            sizes, window, strides, padding, dilations, strict=True
        ):
            reach = (width - 1) * dilation + 1
            last_start = divide_up(size + 2 * side - reach, stride) * stride - side
            # A last, partial window counts if it starts inside the image.
            pads.append((side, max(last_start + reach - size, side) if ceil and last_start < size else side))
        return cls(window, strides, dilations, pads)

    def pooled(self, x: Array, reduction: str) -> Array:
        if x.ndim == len(self.window) + 1:
            return self.pooled(x[None], reduction)[0]
        return nn.pool(x, reduction, **self._asdict())

    def taps(self, sizes: Sequence[Any]) -> list[Array]:
        """For each axis, the [window, tap] positions, which may lie outside the image."""
        counts = nn.window_counts(sizes, *self)
        return [
            xp.arange(count)[:, None] * stride + xp.arange(width) * dilation - before
            for count, width, stride, dilation, (before, _) in zip(counts, *self, strict=True)
        ]


def _adaptive_taps(size: Any, count: Any) -> Array:
    """As `_Windows.taps`, with -1 past the end of a short window."""
    numbers = xp.arange(count)[:, None]
    places = numbers * size // count + xp.arange(divide_up(size, max(count, 1)) + (size % max(count, 1) != 0))
    return xp.where(places * count < (numbers + 1) * size, places, -1)


def _flat(x: Array, rank: int) -> Array:
    return xp.reshape(x, (*x.shape[:-rank], product(x.shape[-rank:])))


def _largest(x: Array, taps: Sequence[Array]) -> tuple[Array, Array]:
    """The largest element of each window, and its flat position in its image."""
    rank = len(taps)
    places: Any = 0
    inside: Any = True
    for axis, (tap, size) in enumerate(zip(taps, x.shape[-rank:], strict=True)):
        tap = xp.expand_dims(tap, tuple(other for other in range(2 * rank) if other % rank != axis))
        places, inside = places * size + tap, inside & (tap >= 0) & (tap < size)
    places, inside = _flat(places, rank), _flat(inside, rank)
    values = xp.take(_flat(x, rank), xp.where(inside, places, 0), -1)
    values = xp.where(inside, values, identity("max", x.dtype))
    peak = xp.max(values, -1, keepdims=True)
    is_chosen = inside & ((values == peak) | xp.isnan(values))
    return peak[..., 0], xp.min(xp.where(is_chosen, places, product(x.shape[-rank:])), -1)


def _completed(options: tuple[Any, ...], *defaults: Any) -> tuple[Any, ...]:
    """PyTorch leaves out the last arguments where they have their defaults."""
    return options + defaults[len(options) :]


def _max_pool(rank: int, x: Array, window: Any, *options: Any) -> tuple[Array, Array]:
    strides, padding, dilations, ceil = _completed(options, [], [0], [1], False)
    windows = _Windows.of(x.shape[-rank:], window, strides, padding, dilations, ceil)
    peaks = windows.pooled(x, "max")
    if rank != 2 or x.ndim != 4:
        return peaks, _largest(x, windows.taps(x.shape[-rank:]))[1]
    node = xp.moveaxis(peaks, 1, -1).node
    choices = primitives.pool_choices(node.inputs[0], "max", node["window"], node["before"], node.shape[1:3])
    taps = xp.maximum(cast(xp.moveaxis(x.like(choices), -1, 1), xp.int32), 0)
    top, left = (each[:, 0] for each in windows.taps(x.shape[2:]))
    down, across = windows.dilations
    width = windows.window[1]
    return peaks, (top[:, None] + taps // width * down) * x.shape[3] + left + taps % width * across


def _scattered(values: Array, index: Array, shape: Sequence[Any], rank: int, combine: str | None) -> Array:
    zeros = _flat(xp.zeros(tuple(shape), values.dtype), rank)
    places = from_start(_flat(index, rank), zeros.shape[-1])
    return xp.reshape(
        scatter_along_axis(zeros, places, _flat(values, rank), axis=-1, combine=combine), tuple(shape)
    )


@operator("max_pool2d_with_indices_backward")
def max_pool_backward(g: Array, x: Array, *options: Any) -> Array:
    windows = _Windows.of(x.shape[-2:], *options[:-1])
    return cotangents(lambda x: windows.pooled(x, "max"), [x], g)[0]


def _average_pool(rank: int, x: Array, window: Any, *options: Any) -> Array:
    strides, padding, ceil, counts_padding, divisor = _completed(options, [], [0], False, True, None)
    sizes = x.shape[-rank:]
    windows = _Windows.of(sizes, window, strides, padding, [1], ceil)
    if divisor is None and counts_padding and not ceil:
        divisor = math.prod(windows.window)
    if divisor is None:
        divisor = xp.ones((), INT64)
        for tap, size, (side, _) in zip(windows.taps(sizes), sizes, windows.pads, strict=True):
            counted = tap < size + side if counts_padding else (tap >= 0) & (tap < size)
            divisor = divisor[..., None] * xp.sum(counted, -1)
    return windows.pooled(widened(x), "sum") / divisor


def _adaptive_average(x: Array, counts: Sequence[Any]) -> Array:
    x = widened(x)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        size = x.shape[axis]
        if count and size % count == 0:
            x = xp.mean(
                xp.reshape(x, (*x.shape[:axis], count, size // count, *x.shape[axis + 1 :])), axis + 1
            )
        else:
            taps = _adaptive_taps(size, count)
            values = xp.where(taps >= 0, xp.take(xp.moveaxis(x, axis, -1), taps, -1), 0)
            x = xp.moveaxis(xp.sum(values, -1) / xp.sum(taps >= 0, -1), -1, axis)
    return x


def _register(rank: int) -> None:
    def named(name: str) -> Callable[[Callable[..., Any]], Any]:
        return operator(name.format(rank))

    def to_maxima(g: Array, x: Array, *options: Any) -> Array:
        return _scattered(widened(g), options[-1], x.shape, rank, "sum")

    named("max_pool{}d_with_indices")(lambda *arguments: _max_pool(rank, *arguments))
    named("avg_pool{}d")(lambda *arguments: _average_pool(rank, *arguments))
    named("avg_pool{}d_backward")(
        lambda g, x, *options: adjoint(lambda x: _average_pool(rank, x, *options), x.shape, g)
    )
    named("_adaptive_avg_pool{}d")(_adaptive_average)
    named("_adaptive_avg_pool{}d_backward")(
        lambda g, x: adjoint(lambda x: _adaptive_average(x, g.shape[-rank:]), x.shape, g)
    )
    named("adaptive_max_pool{}d")(
        lambda x, counts: _largest(x, list(map(_adaptive_taps, x.shape[-rank:], counts)))
    )
    named("adaptive_max_pool{}d_backward")(to_maxima)
    named("max_unpool{}d")(
        lambda x, index, sizes, *_: _scattered(x, index, (*x.shape[:-rank], *sizes), rank, None)
    )
    if rank == 3:
        named("max_pool{}d_with_indices_backward")(to_maxima)


_register(2)
_register(3)
