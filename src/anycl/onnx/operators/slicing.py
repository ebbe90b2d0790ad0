"""Taking, joining and padding regular parts of tensors."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array, known_values
from anycl.array.promotion import as_shape, checked_axes, checked_axis
from anycl.compiler.static import is_constant
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.sizes import Size, divide_up
from anycl.onnx.registry import operator
from anycl.onnx.values import known_scalar


def _sliced(
    x: Array, starts: Sequence[Any], ends: Sequence[Any], axes: Sequence[int], steps: Sequence[int]
) -> Array:
    axes, steps = checked_axes(axes or range(len(starts)), x.ndim), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise InputError("its starts, ends, axes and steps differ in length")
    key = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Going down from before the first element, Python takes nothing and ONNX takes that element.
        key[axis] = slice(0 if step < 0 and start < -x.shape[axis] else start, end, step)
    return x[tuple(key)]


@operator("Slice", moves=True)
def slice_by_attributes(
    x: Array, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Array:
    return _sliced(x, starts, ends, axes, ())


@operator("Slice", since=10, moves=True)
def slice_(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    return _sliced(x, *[[] if part is None else known_values(part) for part in (starts, ends, axes, steps)])


@operator("Concat", since=4, moves=True)
def concat(*parts: Array, axis: int) -> Array:
    # ONNX Runtime lets an empty tensor have any other sizes, and exporters rely on it.
    full = [part for part in parts if part.size != 0]
    return xp.concat(full or parts, axis=axis)


def pieces(x: Array, lengths: Sequence[Size], axis: int) -> list[Array]:
    if sum(as_shape(lengths)) != x.shape[axis]:
        raise InputError(f"an axis of {x.shape[axis]} elements cannot be split into {list(lengths)}")
    starts = accumulate(lengths, initial=0)
    return [
        x.like(primitives.narrow(x.node, axis, start, length))
        for start, length in zip(starts, lengths, strict=False)
    ]


@operator("Split", since=2, moves=True)
def split_by_attribute(
    x: Array, *, axis: int = 0, split: Sequence[Size] = (), output_count: int
) -> list[Array]:
    axis = checked_axis(axis, x.ndim)
    return pieces(x, split or [x.shape[axis] // output_count] * output_count, axis)


@operator("Split", since=13, moves=True)
def split(
    x: Array,
    lengths: Array | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> list[Array]:
    given = [] if lengths is None else known_values(lengths)
    if not given and num_outputs is not None:
        if not output_count <= num_outputs <= max(x.shape[axis], output_count):
            raise InputError(f"num_outputs is {num_outputs}, but it has {output_count} outputs")
        extent = x.shape[axis]
        length = divide_up(extent, num_outputs)
        given = [min(length, max(extent - number * length, 0)) for number in range(num_outputs)]
    return split_by_attribute(x, axis=axis, split=given, output_count=output_count)


def _extended(x: Array, axis: int, low: Size, high: Size, mode: str) -> Array:
    extent = x.shape[axis]
    if extent == 0:
        raise InputError(f"an empty axis cannot be padded in mode {mode!r}")
    places = xp.arange(-low, extent + high)
    if mode == "edge" or extent == 1:
        places = xp.clip(places, 0, extent - 1)
    elif mode == "wrap":
        places = places % extent
    else:
        last = extent - 1
        places = last - xp.abs(
            last - (xp.abs(places) if low <= last and high <= last else places % (2 * last))
        )
    return xp.take(x, places, axis=axis)


def _padded(x: Array, amounts: Sequence[Size], axes: Sequence[int] | None, mode: str, value: Any) -> Array:
    axes = checked_axes(axes, x.ndim)
    if len(amounts) != 2 * len(axes):
        raise InputError(f"{len(axes)} axes need {2 * len(axes)} pads, got {len(amounts)}")
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise InputError(f"mode must be constant, reflect, edge or wrap, got {mode!r}")
    pads: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for number, axis in enumerate(axes):
        pads[axis] = amounts[number], amounts[number + len(axes)]
    shape = as_shape([low + size + high for size, (low, high) in zip(x.shape, pads, strict=True)])
    x = nn.pad(x, [(min(low, 0), min(high, 0)) for low, high in pads])
    if mode == "constant":
        base = (
            xp.broadcast_to(value, shape)
            if isinstance(value, Array)
            else xp.full(shape, value, dtype=x.dtype)
        )
        starts = [max(low, 0) for low, _ in pads]
        return base if x.size == 0 else x.like(primitives.update(base.node, x.node, starts, (1,) * x.ndim))
    for axis, (low, high) in enumerate(pads):
        if low > 0 or high > 0:
            x = _extended(x, axis, max(low, 0), max(high, 0), mode)
    return x


@operator("Pad", since=2, moves=True)
def pad_by_attributes(x: Array, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Array:
    return _padded(x, pads, None, mode, value)


@operator("Pad", since=11, moves=True)
def pad(
    x: Array, pads: Array, value: Array | None = None, axes: Array | None = None, *, mode: str = "constant"
) -> Array:
    filler: Any = 0
    if value is not None and value.size != 0:
        filler = known_scalar(value) if is_constant(value.node) else xp.reshape(value, ())
    return _padded(x, known_values(pads), None if axes is None else known_values(axes), mode, filler)


@operator("CenterCropPad", since=18, moves=True)
def center_crop_pad(x: Array, shape: Array, *, axes: Sequence[int] | None = None) -> Array:
    axes = checked_axes(axes, x.ndim)
    growth = [size - x.shape[axis] for axis, size in zip(axes, known_values(shape), strict=True)]
    before = [amount // 2 if amount >= 0 else -(-amount // 2) for amount in growth]
    after = [amount - low for amount, low in zip(growth, before, strict=True)]
    return _padded(x, before + after, axes, "constant", 0)


@operator("Trilu", since=14, moves=True)
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    diagonal: Any = 0 if k is None else xp.reshape(k, ())
    return xp.triu(x, k=diagonal) if upper else xp.tril(x, k=diagonal)
