"""Resize and Upsample, one axis at a time.

Source coordinates are exact fractions of integers, so a tie between two pixels falls the same way on every
device, and sizes stay symbolic.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.core import known_values
from anycl.array.promotion import checked_axes
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT32, INT32, INT64, computed_as, is_float
from anycl.graph.primitives import inverse, replaced
from anycl.graph.sizes import Size, derive, divide_up
from anycl.onnx.registry import operator

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


@dataclass(frozen=True)
class _Stretch:
    """An axis goes from `before` to `after` elements, at a scale of `up / down`."""

    before: Size
    after: Size
    up: Size
    down: Size


def _scaled(scale: float, size: int) -> int:
    return int(np.float32(size) * np.float32(scale))


def _by_scale(size: Size, scale: float) -> _Stretch:
    if not 2**-20 <= scale <= 2**20:
        raise InputError(f"a scale of {scale} is not between 2**-20 and 2**20")
    # 0.6 is meant as 3/5, which float32 cannot hold.
    exact, simple = Fraction(scale), Fraction(scale).limit_denominator(4096)
    ratio = simple if np.float32(float(simple)) == np.float32(scale) else exact
    if simple == exact:
        after = size * exact.numerator // exact.denominator
    else:
        after = derive(partial(_scaled, scale), size)
    return _Stretch(size, after, ratio.numerator, ratio.denominator)


def _to_sizes(before: Sequence[Size], after: Sequence[Size], policy: str) -> list[_Stretch]:
    if any(new < 0 or (old == 0 and new != 0) for old, new in zip(before, after, strict=True)):
        raise InputError(f"cannot resize axes of {tuple(before)} to {tuple(after)}")
    if policy == "stretch":
        return [_Stretch(old, new, new, old) for old, new in zip(before, after, strict=True)]
    if policy not in ("not_larger", "not_smaller"):
        raise ModelError(f"there is no keep_aspect_ratio_policy {policy!r}")
    up, down = after[0], before[0]
    for old, new in zip(before[1:], after[1:], strict=True):
        if (new * down < up * old) == (policy == "not_larger"):
            up, down = new, old
    return [_Stretch(old, old and (2 * up * old + down) // (2 * down), up, down) for old in before]


def _coordinates(stretch: _Stretch, transformation: str) -> tuple[Array, Size]:
    """Where each output lies in the input, as numerators and their denominator."""
    up, down = stretch.up, stretch.down
    # Dividing 64-bit integers is slow on GPUs.
    small = 4 * (stretch.after + stretch.before) * (up + down) < 2**31
    place = xp.arange(stretch.after, dtype=INT32 if small else INT64)
    match transformation:
        case "pytorch_half_pixel" | "align_corners" if stretch.after == 1:
            return place, 1
        case "half_pixel" | "pytorch_half_pixel":
            return place * (2 * down) + (down - up), 2 * up
        case "half_pixel_symmetric":
            return place * (2 * down) + ((1 - stretch.after) * down + (stretch.before - 1) * up), 2 * up
        case "tf_half_pixel_for_nn":
            return place * (2 * down) + down, 2 * up
        case "align_corners":
            return place * (stretch.before - 1), stretch.after - 1
        case "asymmetric":
            return place * down, up
    raise ModelError(f"there is no coordinate_transformation_mode {transformation!r}")


def _crop_coordinates(stretch: _Stretch, start: Array, end: Array) -> Array:
    if stretch.after == 1:
        return ((start + end) * 0.5 * (stretch.before - 1))[None]
    place = xp.arange(stretch.after, dtype=start.dtype)
    return start * (stretch.before - 1) + place * (end - start) * (stretch.before - 1) / (stretch.after - 1)


def _rounds_up(remainder: Array, denominator: Size, nearest_mode: str) -> Array:
    match nearest_mode:
        case "round_prefer_floor":
            return 2 * remainder > denominator
        case "round_prefer_ceil":
            return 2 * remainder >= denominator
        case "ceil":
            return remainder > 0
        case "floor":
            return xp.zeros(remainder.shape, dtype=bool)
    raise ModelError(f"there is no nearest_mode {nearest_mode!r}")


def _only_repeats(stretch: _Stretch, transformation: str, nearest_mode: str) -> bool:
    modes_fit = transformation in (_CENTRED if nearest_mode.startswith("round") else ("asymmetric",))
    whole = modes_fit and nearest_mode != "ceil" and stretch.up % stretch.down == 0
    return whole and stretch.after == stretch.before * (stretch.up // stretch.down)


def repeat_each(x: Array, counts: dict[int, Size]) -> Array:
    """Each element of an axis, as many times in a row as `counts` says."""
    pairs = [(size, counts.get(axis, 1)) for axis, size in enumerate(x.shape)]
    spaced = xp.reshape(x, [part for size in x.shape for part in (size, 1)])
    repeated = xp.broadcast_to(spaced, [part for pair in pairs for part in pair])
    return xp.reshape(repeated, [size * count for size, count in pairs])


def linear_weight(distance: Array) -> Array:
    return xp.maximum(1 - xp.abs(distance), 0)


def cubic_weight(distance: Array, slope: float = -0.75) -> Array:
    """Keys' kernel, in factors so that it is exactly 0 at a distance of 1 or 2."""
    d = xp.minimum(xp.abs(distance), 2)
    return xp.where(d <= 1, (d - 1) * ((slope + 2) * d * d - d - 1), slope * (d - 1) * (d - 2) * (d - 2))


def from_floats(x: Array, dtype: np.dtype) -> Array:
    """Interpolated values in the image's own type. Integers are rounded, and saturate."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = x.dtype.type(limits.max)
        highest = highest if int(highest) <= limits.max else np.nextafter(highest, x.dtype.type(0))
        x = xp.clip(xp.round(x), float(limits.min), float(highest))
    return xp.astype(x, dtype)


def _interpolate(
    x: Array,
    axis: int,
    below: Array,
    fraction: Array,
    kernel: Callable[[Array], Array],
    radius: int,
    shrink: _Stretch | None,
    exclude_outside: bool,
) -> Array:
    """Weigh the neighbours of `below + fraction`. The kernel is widened to filter an axis that `shrink`s."""
    last, trailing = x.shape[axis] - 1, (..., *[None] * (x.ndim - 1 - axis))
    if shrink is None and not exclude_outside:
        terms = [
            xp.take(x, xp.clip(below + tap, 0, last), axis=axis) * kernel(tap - fraction)[trailing]
            for tap in range(1 - radius, radius + 1)
        ]
        return reduce(xp.add, terms)
    reach = radius if shrink is None else divide_up(radius * shrink.down, shrink.up)
    taps = xp.arange(1 - reach, reach + 1)
    places, distances = below[:, None] + taps, taps - fraction[:, None]
    weights = kernel(distances if shrink is None else distances * shrink.up / shrink.down)
    if exclude_outside:
        weights = xp.where((places >= 0) & (places <= last), weights, 0)
    total = xp.sum(weights, axis=1, keepdims=True)
    weights = weights / xp.where(total == 0, 1, total)
    return xp.sum(xp.take(x, xp.clip(places, 0, last), axis=axis) * weights[trailing], axis=axis + 1)


def _stretches(
    before: Sequence[Size], scales: Array | None, sizes: Array | None, policy: str
) -> list[_Stretch]:
    given = [value for value in (scales, sizes) if value is not None and value.size != 0]
    if len(given) != 1 or given[0].shape != (len(before),):
        shapes = [value.shape for value in given]
        raise InputError(f"{len(before)} axes need as many scales or as many sizes, got shapes {shapes}")
    if given[0] is scales:
        return list(map(_by_scale, before, known_values(given[0])))
    return _to_sizes(before, known_values(given[0]), policy)


@operator("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    if mode not in ("nearest", "linear", "cubic"):
        raise ModelError(f"there is no mode {mode!r}")
    transformation, dtype = coordinate_transformation_mode, x.dtype
    axes = checked_axes(axes, x.ndim)
    stretches = _stretches([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    shape = x.shape
    for axis, stretch in zip(axes, stretches, strict=True):
        shape = replaced(shape, axis, stretch.after)
    if 0 in shape:
        return xp.zeros(shape, dtype=dtype)
    real = computed_as(dtype) if is_float(dtype) else FLOAT32
    crops = transformation == "tf_crop_and_resize"
    if crops and (roi is None or roi.shape != (2 * len(axes),)):
        raise InputError(f"tf_crop_and_resize of {len(axes)} axes needs a roi of {2 * len(axes)} values")
    # Whole axes are the usual case for batch and channels, and a constant roi shows them.
    bounds = known_values(roi) if crops and roi is not None and roi.node.static else None
    # Images lie in memory with their channels last, and each step here keeps the order of its axes.
    channels_last = x.ndim > 2 and shape[:2] == x.shape[:2]
    order = (0, *range(2, x.ndim), 1) if channels_last else tuple(range(x.ndim))
    x = xp.permute_dims(x if mode == "nearest" else xp.astype(x, real), order)
    repeats: dict[int, Size] = {}
    for number, (axis, stretch) in enumerate(zip(map(order.index, axes), stretches, strict=True)):
        whole = not crops or (bounds is not None and bounds[number :: len(axes)] == [0, 1])
        if whole and stretch.up == stretch.down and stretch.before == stretch.after:
            continue
        if mode == "nearest" and _only_repeats(stretch, transformation, nearest_mode):
            repeats[axis] = stretch.up // stretch.down
            continue
        denominator: Size = 1
        if crops and roi is not None:
            numerators = _crop_coordinates(stretch, *xp.astype(roi, real)[number :: len(axes)])
            below = xp.astype(xp.floor(numerators), INT64)
        else:
            numerators, denominator = _coordinates(stretch, transformation)
            below = numerators // denominator
        remainder = numerators - below * denominator
        if mode == "nearest":
            nearest = below + xp.astype(_rounds_up(remainder, denominator, nearest_mode), INT64)
            x = xp.take(x, xp.clip(nearest, 0, stretch.before - 1), axis=axis)
        else:
            kernel = linear_weight if mode == "linear" else partial(cubic_weight, slope=cubic_coeff_a)
            shrink = stretch if antialias and stretch.up < stretch.down else None
            fraction, radius = xp.astype(remainder, real) / denominator, 1 if mode == "linear" else 2
            x = _interpolate(x, axis, below, fraction, kernel, radius, shrink, bool(exclude_outside))
        if crops:
            outside = (numerators < 0) | (numerators > stretch.before - 1)
            filler = from_floats(xp.full((), extrapolation_value, dtype=real), x.dtype)
            x = xp.where(outside[(..., *[None] * (x.ndim - 1 - axis))], filler, x)
    x = repeat_each(x, repeats) if mode == "nearest" else from_floats(x, dtype)
    return xp.permute_dims(x, inverse(order))


@operator("Resize", since=10)
@operator("Upsample", since=9)
def upsample(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    factors = known_values(scales)
    if len(factors) != x.ndim or not all(map(math.isfinite, factors)):
        raise InputError(f"scales {factors} do not fit a tensor of shape {x.shape}")
    # These versions do not say how to round. ONNX Runtime rounds up where an axis shrinks.
    for rounding, limit in (("ceil", min), ("floor", max)):
        x = resize(
            x,
            scales=xp.asarray([limit(factor, 1.0) for factor in factors]),
            mode="linear" if mode == "bilinear" else mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    return x


@operator("Upsample", since=7)
def upsample_by_attribute(x: Array, *, scales: Sequence[float], mode: str = "nearest") -> Array:
    return upsample(x, xp.asarray(scales), mode=mode)
