"""Operators that ONNX dropped after opset 9, and that old models still use."""

from collections.abc import Sequence

import anycl.array as xp
from anycl.array import Array
from anycl.errors import InputError
from anycl.onnx.operators.activations import softplus
from anycl.onnx.operators.slicing import slice_
from anycl.onnx.registry import operator


@operator("Affine")
def affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * x + beta


@operator("Scale")
def times(x: Array, *, scale: float = 1.0) -> Array:
    return x * scale


@operator("ScaledTanh")
def scaled_tanh(x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * xp.tanh(beta * x)


@operator("ParametricSoftplus")
def parametric_softplus(x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * softplus(beta * x)


@operator("ImageScaler")
def scale_image(x: Array, *, bias: Sequence[float] = (0.0,), scale: float = 1.0) -> Array:
    return x * scale + xp.asarray(bias, dtype=x.dtype)[:, None, None]


@operator("Crop")
def crop(x: Array, *, border: Sequence[int], scale: Sequence[int] = ()) -> Array:
    """`border` is left, top, right and bottom. `scale`, a height and a width, overrides the last two."""
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    if min(*border, height, width) < 0 or top + height > x.shape[2] or left + width > x.shape[3]:
        raise InputError(f"a border of {list(border)} and a size of {list(scale)} do not fit {x.shape}")
    return x[:, :, top : top + height, left : left + width]


operator("DynamicSlice")(slice_)
