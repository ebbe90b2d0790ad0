"""The fused float operators that ONNX Runtime's optimiser leaves in models. The compiler fuses them anew."""

from collections.abc import Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.nn.quantized import scaled
from anycl.errors import ModelError
from anycl.graph.dtypes import FLOAT32, INT32
from anycl.onnx.operators import activations
from anycl.onnx.operators.activations import gelu, rounded_once, swish
from anycl.onnx.operators.convolution import conv, conv_window
from anycl.onnx.operators.normalization import group_normalization, layer_normalization, rms_normalization
from anycl.onnx.operators.products import gemm
from anycl.onnx.registry import operator
from anycl.onnx.values import dtype_of, widened

_DOMAIN = "com.microsoft"

# Each with the attributes that its parameters stand for.
_ACTIVATIONS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "": (xp.positive, ()),
    "Clip": (xp.clip, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (activations.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (xp.tanh, ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def _activation(name: str) -> tuple[Any, tuple[str, ...]]:
    if name not in _ACTIVATIONS:
        raise ModelError(f"the activation {name!r} is not supported")
    return _ACTIVATIONS[name]


def _plus(x: Array, *others: Array | None) -> Array:
    for other in others:
        x = x if other is None else x + other
    return x


@operator("FusedConv", domain=_DOMAIN, passes_to=[conv_window])
def fused_conv(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Array:
    function, names = _activation(activation)
    parameters = dict(zip(names, activation_params, strict=False))
    return function(_plus(conv(x, weights, bias, **window), residual), **parameters)


@operator("NhwcConv", domain=_DOMAIN, passes_to=[conv_window])
def channels_last_conv(x: Array, weights: Array, bias: Array | None = None, **window: Any) -> Array:
    return xp.moveaxis(conv(xp.moveaxis(x, -1, 1), xp.moveaxis(weights, -1, 1), bias, **window), 1, -1)


@operator("FusedGemm", domain=_DOMAIN, passes_to=[gemm])
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Array:
    function, names = _activation(activation)
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: value for name, value in parameters.items() if name in names and value is not None}
    return function(gemm(a, b, c, **options), **given)


@operator("FusedMatMul", domain=_DOMAIN)
@operator("TransposeMatMul", domain=_DOMAIN)
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, rows_first: int, transposed: int) -> Array:
        x = xp.moveaxis(x, 0, -2) if rows_first else x
        return x.mT if transposed and x.ndim > 1 else x

    a, b = arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)
    if alpha == 1:
        return a @ b
    # Unscaled products could overflow 16 bits.
    return (a * alpha) @ b if a.dtype.itemsize == 2 and abs(alpha) < 1 else a @ b * alpha


@operator("Gelu", domain=_DOMAIN)
@operator("BiasGelu", domain=_DOMAIN)
@rounded_once
def biased_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(_plus(x, bias))


@operator("FastGelu", domain=_DOMAIN)
@rounded_once
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(_plus(x, bias), approximate="tanh")


@operator("QuickGelu", domain=_DOMAIN)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return swish(x, alpha=alpha)


@operator("BiasSplitGelu", domain=_DOMAIN)
@rounded_once
def split_gelu(x: Array, bias: Array) -> Array:
    x, half = x + bias, x.shape[-1] // 2
    return x[..., :half] * gelu(x[..., half:])


@operator("BiasAdd", domain=_DOMAIN)
def add_bias(x: Array, bias: Array, skip: Array) -> Array:
    return x + bias + skip


@operator("SimplifiedLayerNormalization")
def simplified_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, Array]:
    squares = xp.mean(xp.square(widened(x)), axis=tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    factor = xp.astype(1 / xp.sqrt(squares + epsilon), dtype_of(stash_type))
    return rms_normalization(x, scale, axis=axis, epsilon=epsilon), factor


@operator("SkipLayerNormalization", domain=_DOMAIN)
def skip_normalization(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Array]:
    total = _plus(widened(x), skip, bias)
    results = layer_normalization(total, scale, shift, epsilon=epsilon, output_count=3)
    return [*results, xp.astype(total, x.dtype)]


@operator("SkipSimplifiedLayerNormalization", domain=_DOMAIN)
def skip_simplified_normalization(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> list[Array]:
    total = _plus(widened(x), skip, bias)
    y, factor = simplified_normalization(total, scale, epsilon=epsilon)
    return [y, xp.zeros_like(factor), factor, xp.astype(total, x.dtype)]


@operator("GroupNorm", domain=_DOMAIN)
@operator("SkipGroupNorm", domain=_DOMAIN)
def skip_group_normalization(
    x: Array,
    scale: Array,
    shift: Array,
    skip: Array | None = None,
    bias: Array | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Array, Array]:
    def last(images: Array) -> Array:
        return images if channels_last else xp.moveaxis(images, 1, -1)

    skip = skip if skip is None else skip[:, None, None] if skip.ndim == 2 else last(skip)
    total = xp.moveaxis(_plus(widened(last(x)), skip, bias), -1, 1)
    y = group_normalization(total, scale, shift, num_groups=groups, epsilon=epsilon)
    y, total = (xp.astype(each, x.dtype) for each in (swish(y) if activation else y, total))
    return (xp.moveaxis(y, 1, -1), xp.moveaxis(total, 1, -1)) if channels_last else (y, total)


def _lengths(ids: Array, mask: Array | None) -> Array:
    return xp.zeros(ids.shape[:1], dtype=INT32) if mask is None else xp.sum(mask == 1, axis=1, dtype=INT32)


@operator("EmbedLayerNormalization", domain=_DOMAIN)
def embed_and_normalize(
    ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, Array, Array]:
    places = xp.arange(ids.shape[1]) if position_ids is None else position_ids
    total = widened(xp.take(words, ids, axis=0)) + xp.take(positions, places, axis=0)
    if segment_ids is not None and segments is not None:
        total = total + xp.take(segments, segment_ids, axis=0)
    (y,) = layer_normalization(total, scale, shift, epsilon=epsilon)
    return y, _lengths(ids, mask), xp.astype(total, words.dtype)


@operator("QEmbedLayerNormalization", domain=_DOMAIN)
def quantized_embed_and_normalize(
    ids: Array, segment_ids: Array | None, *others: Any, epsilon: float = 1e-12
) -> tuple[Array, Array]:
    """`others` are five tables (words, positions, segments, scale, shift), the mask, and their parameters."""
    tables, mask, scales, zeros = others[:5], others[5], others[6:11], others[11:]

    def rows(number: int, index: Array | None) -> Array:
        values = tables[number] if index is None else xp.take(tables[number], index, axis=0)
        return scaled(values, scales[number], zeros[number])

    total = _plus(rows(0, ids), rows(1, xp.arange(ids.shape[1])))
    total = total if segment_ids is None else total + rows(2, segment_ids)
    y = nn.normalize(total, 2, epsilon) * rows(3, None) + rows(4, None)
    return xp.astype(y, FLOAT32), _lengths(ids, mask)
