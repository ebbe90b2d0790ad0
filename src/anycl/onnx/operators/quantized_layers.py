"""ONNX Runtime's operators on quantised activations: dequantise, apply the float operator, quantise."""

from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.promotion import checked_axis
from anycl.graph.sizes import product
from anycl.onnx.operators.activations import leaky_relu
from anycl.onnx.operators.pooling import average_pool, global_average_pool, max_pool
from anycl.onnx.operators.quantization import dequantize, quantize
from anycl.onnx.registry import operator

_DOMAIN = "com.microsoft"


def _like(x: Array, y: Array, scale: Array, zero: Array | None) -> Array:
    """`y`, quantised to the type of `x`."""
    return quantize(y, scale, xp.zeros((), dtype=x.dtype) if zero is None else zero)


def _register_pairwise(name: str, function: Any) -> None:
    @operator(name, domain=_DOMAIN)
    def pairwise(
        a: Array,
        a_scale: Array,
        a_zero: Array | None,
        b: Array,
        b_scale: Array,
        b_zero: Array | None,
        scale: Array,
        zero: Array | None = None,
    ) -> Array:
        return _like(a, function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), scale, zero)


def _register_single(name: str, function: Any) -> None:
    @operator(name, domain=_DOMAIN, passes_to=[function])
    def single(
        x: Array,
        x_scale: Array,
        x_zero: Array | None,
        scale: Array,
        zero: Array | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Array:
        values = dequantize(x, x_scale, x_zero)
        y = function(xp.moveaxis(values, -1, 1) if channels_last else values, **attributes)
        return _like(x, xp.moveaxis(y, 1, -1) if channels_last else y, scale, zero)


_register_pairwise("QLinearAdd", xp.add)
_register_pairwise("QLinearMul", xp.multiply)
_register_single("QLinearSigmoid", nn.sigmoid)
_register_single("QLinearLeakyRelu", leaky_relu)
_register_single("QLinearAveragePool", average_pool)
_register_single("QLinearGlobalAveragePool", global_average_pool)


@operator("QLinearSoftmax", domain=_DOMAIN)
def softmax(
    x: Array, x_scale: Array, x_zero: Array | None, scale: Array, zero: Array, *, axis: int = -1, opset: int
) -> Array:
    """Here `opset` is the node's own attribute: the version of Softmax that it stands for."""
    axis, values = checked_axis(axis, x.ndim), dequantize(x, x_scale, x_zero)
    rows = values if opset >= 13 else xp.reshape(values, (*x.shape[:axis], product(x.shape[axis:])))
    return quantize(xp.reshape(nn.softmax(rows, axis), x.shape), scale, zero)


@operator("QLinearConcat", domain=_DOMAIN)
def concat(scale: Array, zero: Array, *triples: Array, axis: int) -> Array:
    parts = [dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return xp.concat([quantize(part, scale, zero) for part in parts], axis=axis)


@operator("QLinearWhere", domain=_DOMAIN)
def where(
    condition: Array,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    y: Array,
    y_scale: Array,
    y_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    return quantize(
        xp.where(condition, dequantize(x, x_scale, x_zero), dequantize(y, y_scale, y_zero)), scale, zero
    )


@operator("NhwcMaxPool", domain=_DOMAIN, passes_to=[max_pool])
def channels_last_max_pool(x: Array, **window: Any) -> Array:
    peaks: Any = max_pool(xp.moveaxis(x, -1, 1), **window)
    return xp.moveaxis(peaks, 1, -1)
