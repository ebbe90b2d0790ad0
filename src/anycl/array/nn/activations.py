"""Activation functions."""

import math

from anycl.array.core import Array, apply
from anycl.array.custom_derivatives import with_derivative
from anycl.array.elementwise import exp, log1p, tanh


def erf(x: Array) -> Array:
    return apply("erf", x)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + exp(-x))


def softplus(x: Array) -> Array:
    x = +x
    return with_derivative(apply("maximum", x, 0) + log1p(exp(-abs(x))), [x], lambda _, g: [g * sigmoid(x)])


def gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
