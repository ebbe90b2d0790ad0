"""Resizing images, and reading them at computed places."""

import math
from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.aten.registry import adjoint, cast, cotangents, operator, widened
from anycl.graph.dtypes import FLOAT32, FLOAT64, INT64
from anycl.onnx.operators.sampling import grid_sample

_RADII = {"linear": 1, "cubic": 2}


def _weights(distances: Array, mode: str, slope: float) -> Array:
    x = abs(distances)
    if mode == "linear":
        return xp.maximum(1 - x, 0)
    near, far = ((slope + 2) * x - (slope + 3)) * x * x + 1, ((x - 5) * x + 8) * x * slope - 4 * slope
    return xp.where(x < 1, near, xp.where(x < 2, far, 0))


def _resized(x: Array, axis: int, count: Any, mode: str, align_corners: bool, scale: float | None) -> Array:
    size, real = x.shape[axis], FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    numbers = xp.arange(count, dtype=real)
    if align_corners:
        step = cast(size - 1, real) / max(count - 1, 1) * (count > 1)
    else:
        step = cast(1 / scale, real) if scale else cast(size, real) / count
    if mode.startswith("nearest"):
        if mode == "nearest" and count in (size, 2 * size):
            return xp.take(x, xp.arange(count) // (1 if count == size else 2), axis)
        places = cast(xp.floor((numbers + 0.5 * (mode == "nearest_exact")) * step), INT64)
        return xp.take(x, xp.minimum(places, size - 1), axis)
    kind, is_smooth = mode.removesuffix("_aa"), mode.endswith("_aa")
    centres = numbers * step if align_corners and not is_smooth else (numbers + 0.5) * step - 0.5
    stretch = max(float(step), 1.0) if is_smooth else 1
    radius = math.ceil(_RADII[kind] * stretch)
    places = xp.floor(centres) + xp.arange(1 - radius, 1 + radius, dtype=real)[:, None]
    weights = _weights((places - centres) / stretch, kind, -0.5 if is_smooth else -0.75)
    if is_smooth:
        weights = xp.where((places >= 0) & (places < size), weights, 0)
        weights = weights / xp.sum(weights, 0)
    places, trailing = xp.clip(cast(places, INT64), 0, size - 1), (..., *[None] * (x.ndim - 1 - axis))
    terms = [xp.take(x, places[tap], axis) * weights[tap][trailing] for tap in range(2 * radius)]
    return sum(terms[1:], terms[0])


def _register(name: str, mode: str) -> None:
    def resize(x: Array, sizes: Sequence[Any], *options: Any) -> Array:
        align_corners, *scales = (False, *options) if mode.startswith("nearest") else options
        result, scales = widened(x), [*scales, *[None] * len(sizes)]
        for number, count in reversed(list(enumerate(sizes))):
            result = _resized(result, 2 + number, count, mode, align_corners, scales[number])
        return xp.clip(xp.round(result), 0, 255) if x.dtype == xp.uint8 else result

    operator(f"{name}.default")(resize)
    operator(f"{name}_backward")(
        lambda g, sizes, shape, *options: adjoint(lambda x: resize(x, sizes, *options), shape, g)
    )


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register(f"upsample_nearest{_rank}d", "nearest")
    _register(f"_upsample_nearest_exact{_rank}d", "nearest_exact")
    _register(f"upsample_{_linear}{_rank}d", "linear")
_register("upsample_bicubic2d", "cubic")
_register("_upsample_bilinear2d_aa", "linear_aa")
_register("_upsample_bicubic2d_aa", "cubic_aa")


@operator("grid_sampler_2d", "grid_sampler_3d")
def sample(x: Array, grid: Array, mode: int, padding: int, align_corners: bool) -> Array:
    return grid_sample(
        x,
        grid,
        align_corners=align_corners,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
    )


@operator("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def sample_backward(g: Array, x: Array, grid: Array, *options: Any) -> list[Array]:
    return cotangents(lambda x, grid: sample(x, grid, *options[:3]), [x, grid], g)
