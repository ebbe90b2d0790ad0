"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.core import apply
from anycl.array.nn.quantized import is_zero, matmul_to_float, quantize_by_range
from anycl.array.nn.recurrent import GRU, LSTM, RNN, Activation, Cell, recurrent_layer
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import INT64, computed_as
from anycl.onnx.operators import activations as functions
from anycl.onnx.registry import operator


def _affine(x: Array, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return alpha * x + beta


def _scaled_tanh(x: Array, alpha: float = 1.0, beta: float = 1.0) -> Array:
    return alpha * xp.tanh(beta * x)


# Each with how many of the parameters alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], int]] = {
    "relu": (functions.relu, 0),
    "tanh": (xp.tanh, 0),
    "sigmoid": (functions.sigmoid, 0),
    "affine": (_affine, 2),
    "leakyrelu": (functions.leaky_relu, 1),
    "thresholdedrelu": (functions.thresholded_relu, 1),
    "scaledtanh": (_scaled_tanh, 2),
    "hardsigmoid": (functions.hard_sigmoid, 2),
    "elu": (functions.elu, 1),
    "softsign": (functions.softsign, 0),
    "softplus": (functions.softplus, 0),
}
# The number of gates, and the default activations.
_KINDS = {RNN: (1, ["tanh"]), GRU: (3, ["sigmoid", "tanh"]), LSTM: (4, ["sigmoid", "tanh", "tanh"])}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activation(clip: float | None, name: str, *parameters: tuple[str, float]) -> Activation:
    return lambda x: _ACTIVATIONS[name][0](xp.clip(x, -clip, clip) if clip else x, **dict(parameters))


def _cells(
    make: Callable[..., Cell],
    usual: Sequence[str],
    directions: int,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] | None = None,
    clip: float | None = None,
) -> list[Cell]:
    """The cell of each direction. Those with equal activations are equal."""
    count = len(usual) * directions
    names = [name.lower() for name in activations or [*usual] * directions][:count]
    if len(names) < count or not set(names) <= _ACTIVATIONS.keys():
        raise ModelError(f"it needs {count} activations out of {', '.join(_ACTIVATIONS)}, got {names}")
    # The activations that take a parameter use up its values in turn.
    supplies = zip(repeat("alpha"), activation_alpha), zip(repeat("beta"), activation_beta)
    made: dict[tuple[Any, ...], Activation] = {}
    chosen = []
    for number, name in enumerate(names):
        parameters = filter(None, [next(supply, None) for supply in supplies[: _ACTIVATIONS[name][1]]])
        # An LSTM's third activation is of its cell, which is not clipped.
        key: Any = (None if number % len(usual) == 2 else clip, name, *parameters)
        chosen.append(made.setdefault(key, _activation(*key)))
    return [make(*chosen[first : first + len(usual)]) for first in range(0, count, len(usual))]


def _layer(
    kind: type[Cell],
    variant: dict[str, bool],
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    cell: Array | None = None,
    peepholes: Array | None = None,
    *quantization: Array,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    **activations: Any,
) -> list[Array]:
    """`quantization` holds the scales and zero points of integer weights, which come transposed."""
    if x.ndim != 3 or w.ndim != 3 or r.ndim != 3:
        raise InputError(f"sequences {x.shape} and weights {w.shape} and {r.shape} must each have three axes")
    if direction not in _BACKWARDS:
        raise ModelError(f"there is no direction {direction!r}")
    (gates, usual), backwards = _KINDS[kind], _BACKWARDS[direction]
    directions, size = len(backwards), hidden_size or r.shape[1 if quantization else 2]
    batch, columns, real = x.shape[0 if layout else 1], gates * size, computed_as(x.dtype)
    state_shape = (batch, directions, size) if layout else (directions, batch, size)
    order = -1 if quantization else 1
    for name, given, shape in (
        ("W", w, (directions, *(columns, x.shape[2])[::order])),
        ("R", r, (directions, *(columns, size)[::order])),
        ("B", bias, (directions, 2 * columns)),
        ("sequence_lens", lengths, (batch,)),
        ("initial_h", hidden, state_shape),
        ("initial_c", cell, state_shape),
        ("P", peepholes, (directions, 3 * size)),
    ):
        if given is not None and (given.shape != shape or size < 1):
            raise InputError(
                f"the input {name!r} of shape {given.shape} does not fit sequences of shape {x.shape}, "
                f"{directions} directions and a hidden size of {size}"
            )

    def laid_out(array: Array) -> Array:
        return xp.moveaxis(array, 0, 1) if layout else array

    parameters = {} if peepholes is None else {"peepholes": peepholes}
    if bias is not None:
        bias, recurrent = xp.astype(bias[:, :columns], real), bias[:, columns:]
        if variant.get("reset_after"):
            parameters["bias"] = recurrent[:, 2 * size :]
            recurrent = xp.where(xp.arange(columns) < 2 * size, recurrent, 0)
        bias = (bias + recurrent)[:, None]
    if quantization:
        w_scale, w_zero, r_scale, r_zero = (xp.reshape(each, (directions, 1, -1)) for each in quantization)
        parameters["scales"] = xp.broadcast_to(r_scale[:, 0], (directions, columns))
        r = r if is_zero(r_zero) else xp.astype(r, np.int16) - r_zero

    def project(rows: Array) -> Array:
        if quantization:
            values, scale, zero = quantize_by_range(rows, (1, 2))
            return matmul_to_float(values, w, scale, w_scale, zero, w_zero, bias)
        product = xp.astype(rows, real) @ xp.astype(w.mT, real)
        return product if bias is None else product + bias

    if lengths is not None:
        lengths, past_end = xp.astype(lengths, INT64), laid_out(x).shape[0] + 1
        lengths = apply("checked_index", xp.where(lengths < 0, past_end, lengths), past_end)
    states = [
        xp.zeros((directions, batch, size), dtype=real) if state is None else xp.astype(laid_out(state), real)
        for state in (hidden, cell)[: 1 + (kind is LSTM)]
    ]
    cells, r = _cells(partial(kind, **variant), usual, directions, **activations), r if quantization else r.mT
    y, *last = recurrent_layer(
        cells, laid_out(x), project, r, states, backwards=backwards, parameters=parameters, lengths=lengths
    )
    last = [
        laid_out(state if lengths is None else xp.where(lengths[:, None] > 0, state, 0)) for state in last
    ]
    return [xp.astype(result, x.dtype) for result in (xp.moveaxis(y, 2, 0) if layout else y, *last)]


@operator("RNN", since=7, passes_to=[_layer, _cells])
def rnn(*inputs: Any, **options: Any) -> list[Array]:
    return _layer(RNN, {}, *inputs, **options)


@operator("GRU", since=7, passes_to=[_layer, _cells])
def gru(*inputs: Any, linear_before_reset: int = 0, **options: Any) -> list[Array]:
    return _layer(GRU, {"reset_after": bool(linear_before_reset)}, *inputs, **options)


@operator("LSTM", since=7, passes_to=[_layer, _cells])
@operator("DynamicQuantizeLSTM", domain="com.microsoft", passes_to=[_layer, _cells])
def lstm(*inputs: Any, input_forget: int = 0, **options: Any) -> list[Array]:
    return _layer(LSTM, {"coupled": bool(input_forget)}, *inputs, **options)
