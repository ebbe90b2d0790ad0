"""Activation functions, softmax and dropout."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import Array
from anycl.array.promotion import checked_axis
from anycl.errors import InputError
from anycl.graph.dtypes import BOOL
from anycl.graph.sizes import product
from anycl.onnx.registry import operator
from anycl.onnx.values import known_scalar, widened


def rounded_once(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compute in float32 where the first input is a 16-bit float, and give a result of that input's type."""

    @wraps(function)
    def wrapper(x: Array, *others: Any, **attributes: Any) -> Array:
        return xp.astype(function(widened(x), *others, **attributes), x.dtype, copy=False)

    return wrapper


@operator("Relu")
def relu(x: Array) -> Array:
    return xp.maximum(x, 0)


@operator("LeakyRelu")
@rounded_once
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return xp.where(x < 0, alpha * x, x)


@operator("PRelu", since=7)
def parametric_relu(x: Array, slope: Array) -> Array:
    return xp.where(x < 0, slope * x, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x > alpha, x, 0)


@operator("Elu")
@rounded_once
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x), x)


@operator("Selu", since=6)
@rounded_once
def selu(x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Array:
    return gamma * elu(x, alpha=alpha)


@operator("Celu", since=12)
@rounded_once
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.maximum(x, 0) + xp.minimum(alpha * xp.expm1(x / alpha), 0)


@operator("Sigmoid")
@rounded_once
def sigmoid(x: Array) -> Array:
    return nn.sigmoid(x)


@operator("HardSigmoid")
@rounded_once
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return xp.clip(alpha * x + beta, 0, 1)


@operator("HardSwish", since=14)
@rounded_once
def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Swish", since=24)
@rounded_once
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x * nn.sigmoid(x if alpha == 1 else alpha * x)


@operator("SwiGLU", since=28)
@rounded_once
def gated_swish(gate: Array, value: Array, *, alpha: float = 1.0) -> Array:
    return swish(gate, alpha=alpha) * value


@operator("Softplus")
@rounded_once
def softplus(x: Array) -> Array:
    return nn.softplus(x)


@operator("Softsign")
@rounded_once
def softsign(x: Array) -> Array:
    return x / (1 + xp.abs(x))


@operator("Mish", since=18)
@rounded_once
def mish(x: Array) -> Array:
    return x * xp.tanh(softplus(x))


@operator("Gelu", since=20)
@rounded_once
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate not in ("none", "tanh"):
        raise InputError(f"approximate must be none or tanh, got {approximate!r}")
    return nn.gelu(x, approximate=approximate == "tanh")


@operator("GeGLU", since=29)
@rounded_once
def gated_gelu(gate: Array, value: Array, *, approximate: str = "none") -> Array:
    return gelu(gate, approximate=approximate) * value


@operator("Shrink", since=9)
@rounded_once
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    step = int(bias) if x.dtype.kind in "iu" and bias == int(bias) >= 0 else bias  # keeps integers exact
    return xp.where(x < -lambd, x + step, xp.where(x > lambd, x - step, 0))


def _hardmax(x: Array, axis: int) -> Array:
    if x.size == 0:
        return x
    rows = xp.moveaxis(x, axis, -1)
    chosen = xp.argmax(rows, axis=-1, keepdims=True) == xp.arange(rows.shape[-1])
    return xp.moveaxis(xp.astype(chosen, x.dtype), -1, axis)


def _register_along_axis(name: str, function: Callable[[Array, int], Array]) -> None:
    @operator(name, since=13)
    def along_axis(x: Array, *, axis: int = -1) -> Array:
        return function(x, axis)

    @operator(name)
    def from_axis_on(x: Array, *, axis: int = 1) -> Array:
        axis = checked_axis(axis, x.ndim)
        return xp.reshape(function(xp.reshape(x, (*x.shape[:axis], product(x.shape[axis:]))), -1), x.shape)


_register_along_axis("Softmax", nn.softmax)
_register_along_axis("LogSoftmax", rounded_once(nn.log_softmax))
_register_along_axis("Hardmax", _hardmax)


@operator("Dropout", since=7)
def dropout_for_inference(x: Array, *, ratio: float = 0.5, opset: int) -> tuple[Array, Array]:
    return x, xp.ones_like(x, dtype=BOOL if opset >= 10 else x.dtype)


@operator("Dropout", since=12)
def dropout(
    x: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    *,
    seed: int | None = None,
    node_seed: int,
    run_number: Array | None = None,
) -> tuple[Array, Array]:
    if training_mode is None or run_number is None or not known_scalar(training_mode):
        return x, xp.ones_like(x, dtype=BOOL)
    from anycl.onnx.operators.random import uniform

    rate = 0.5 if ratio is None else xp.astype(xp.reshape(ratio, ()), widened(x).dtype)
    kept = uniform(x.shape, node_seed if seed is None else seed, run_number) >= rate
    return xp.astype(xp.where(kept, widened(x) / (1 - rate), 0), x.dtype), kept
