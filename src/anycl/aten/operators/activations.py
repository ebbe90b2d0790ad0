"""The commonest activations and their backward forms. PyTorch's decompositions give the others."""

import math
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.aten.registry import pointwise

pointwise("sigmoid", to="float")(nn.sigmoid)
pointwise("relu")(lambda x: xp.maximum(x, 0))
pointwise("silu")(lambda x: x * nn.sigmoid(x))
pointwise("hardsigmoid")(lambda x: xp.clip(x + 3, 0, 6) / 6)
pointwise("hardswish")(lambda x: x * xp.clip(x + 3, 0, 6) / 6)
pointwise("sigmoid_backward", operands=2)(lambda g, y: g * xp.conj(y * (1 - y)))
pointwise("tanh_backward", operands=2)(lambda g, y: g * xp.conj(1 - y * y))
pointwise("threshold_backward", operands=2)(lambda g, x, threshold: xp.where(x <= threshold, 0, g))
pointwise("hardsigmoid_backward", operands=2)(lambda g, x: xp.where(abs(x) < 3, g / 6, 0))
pointwise("hardshrink_backward", "softshrink_backward", operands=2)(
    lambda g, x, limit: xp.where(abs(x) <= limit, 0, g)
)


@pointwise("hardswish_backward", operands=2)
def hardswish_backward(g: Array, x: Array) -> Array:
    return xp.where(x <= -3, 0, xp.where(x < 3, g * (x / 3 + 0.5), g))


@pointwise("silu_backward", operands=2)
def silu_backward(g: Array, x: Array) -> Array:
    gate = nn.sigmoid(x)
    return g * gate * (1 + x * (1 - gate))


@pointwise("hardtanh")
def hardtanh(x: Array, low: Any = -1, high: Any = 1) -> Array:
    return xp.clip(x, low, high)


@pointwise("gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return nn.gelu(x, approximate=approximate == "tanh")


@pointwise("gelu_backward", operands=2)
def gelu_backward(g: Array, x: Array, *, approximate: str = "none") -> Array:
    factor = math.sqrt(2 / math.pi)
    if approximate == "tanh":
        inner = xp.tanh(factor * (x + 0.044715 * x**3))
        return g * 0.5 * (1 + inner + x * (1 - inner * inner) * factor * (1 + 3 * 0.044715 * x * x))
    return g * 0.5 * (1 + nn.erf(x * math.sqrt(0.5)) + x * factor * xp.exp(-0.5 * x * x))
