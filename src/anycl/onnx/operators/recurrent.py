"""Recurrent layers. Both directions advance together, in one matrix product and one cell update a step."""

from collections.abc import Callable, Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.core import apply
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import INT64, computed_as
from anycl.onnx.operators.quantization import quantize_by_range
from anycl.onnx.operators.quantized_products import matmul_to_float
from anycl.onnx.recurrence import Arrays, Recurrence
from anycl.onnx.registry import operator

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: xp.maximum(x, 0), ()),
    "tanh": (xp.tanh, ()),
    "sigmoid": (nn.sigmoid, ()),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda alpha, x: xp.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: xp.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda alpha, beta, x: alpha * xp.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: xp.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda alpha, x: xp.where(x < 0, alpha * xp.expm1(x), x), (1.0,)),
    "softsign": (lambda x: x / (1 + xp.abs(x)), ()),
    "softplus": (lambda x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))), ()),
}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Layer(Recurrence):
    """States are [directions, batch, hidden]. A backward direction reads its sequence reversed."""

    gates: int
    default_activations: tuple[str, ...]
    states: tuple[str, ...] = ("hidden",)

    def __init__(
        self,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] | None = None,
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
        variant: int = 0,
    ) -> None:
        if direction not in _BACKWARDS:
            raise ModelError(f"there is no direction {direction!r}")
        self.backwards, self.clip, self.size, self.variant = _BACKWARDS[direction], clip, hidden_size, variant
        self.batch_first, self.time_axes = bool(layout), {"x": int(bool(layout))}
        usual = self.default_activations * len(self.backwards)
        names = [name.lower() for name in activations or usual][: len(usual)]
        if len(names) < len(usual) or not set(names) <= _ACTIVATIONS.keys():
            raise ModelError(
                f"it needs {len(usual)} activations out of {', '.join(_ACTIVATIONS)}, got {names}"
            )
        supplies = iter(activation_alpha), iter(activation_beta)
        self.activations: list[Any] = [(name, *map(next, supplies, _ACTIVATIONS[name][1])) for name in names]

    def activate(self, number: int, x: Array, *, clipped: bool = True) -> Array:
        x = xp.clip(x, -self.clip, self.clip) if clipped and self.clip else x
        choices = dict.fromkeys(self.activations[number :: len(self.default_activations)])
        results = [_ACTIVATIONS[name][0](*parameters, x) for name, *parameters in choices]
        return results[0] if len(results) == 1 else xp.where(self._is_backward(), results[1], results[0])

    def _is_backward(self) -> Array:
        return xp.asarray(self.backwards)[:, None, None]

    def weights(self, given: Arrays, name: str) -> Array:
        """As [directions, inputs, gates * hidden]."""
        return given[name].mT

    def times(self, x: Array, given: Arrays, name: str, columns: slice = slice(None)) -> Array:
        return x @ xp.astype(self.weights(given, name)[..., columns], x.dtype)

    def split(self, x: Array, count: int) -> list[Array]:
        size = x.shape[-1] // count
        return [x[..., part * size : (part + 1) * size] for part in range(count)]

    def input_bias(self, bias: Array) -> Array:
        return xp.add(*self.split(bias, 2))

    def _lengths(self, given: Arrays) -> Any:
        length = self._length(given)
        if "lengths" not in given:
            return length
        lengths = xp.astype(given["lengths"], INT64)[:, None]
        return apply("checked_index", xp.where(lengths < 0, length + 1, lengths), length + 1)

    def _in_reading_order(self, given: Arrays, x: Array) -> Array:
        """Reverse each row of the backward direction within its own length. Doing it twice undoes it."""
        if not any(self.backwards):
            return x
        time, lengths = xp.arange(x.shape[0])[:, None, None, None], self._lengths(given)
        return xp.take_along_axis(
            x, xp.where(self._is_backward() & (time < lengths), lengths - 1 - time, time), axis=0
        )

    def start(self, given: Arrays) -> tuple[Arrays, Arrays]:
        x, real = given["x"], computed_as(given["x"].dtype)
        length, batch, width = (x := xp.moveaxis(x, 0, 1) if self.batch_first else x).shape
        directions, size = len(self.backwards), self.size or self.weights(given, "r").shape[1]
        columns = self.gates * size
        shapes = {"w": (directions, width, columns), "r": (directions, size, columns), "lengths": (batch,)}
        shapes |= {"bias": (directions, 2 * columns), "peepholes": (directions, 3 * size)}
        shapes |= dict.fromkeys(
            self.states, (batch, directions, size) if self.batch_first else (directions, batch, size)
        )
        for name in given.keys() & shapes.keys():
            if (self.weights(given, name) if name in "wr" else given[name]).shape != shapes[name]:
                raise InputError(
                    f"the input {name!r} of shape {given[name].shape} does not fit sequences of shape "
                    f"{given['x'].shape}, {directions} directions and a hidden size of {size}"
                )
        projected = self.times(xp.reshape(xp.astype(x, real), (1, length * batch, width)), given, "w")
        if "bias" in given:
            projected = projected + self.input_bias(xp.astype(given["bias"], real))[:, None]
        projected = xp.moveaxis(xp.reshape(projected, (directions, length, batch, columns)), 0, 1)
        state = {name: xp.zeros((directions, batch, size), dtype=real) for name in self.states}
        state |= {name: xp.astype(self._laid_out(given[name]), real) for name in self.states if name in given}
        live = xp.ones((length, 1, 1), dtype=bool)
        live = live if "lengths" not in given else xp.arange(length)[:, None, None] < self._lengths(given)
        return state, {"projected": self._in_reading_order(given, projected), "live": live}

    def _laid_out(self, state: Array) -> Array:
        return xp.moveaxis(state, 0, 1) if self.batch_first else state

    def cell(self, given: Arrays, state: Arrays, now: Arrays) -> Arrays:
        """The next state. Only its hidden part is put back afterwards where the step is not live."""
        return {"hidden": self.activate(0, now["projected"] + self.times(state["hidden"], given, "r"))}

    def step(self, given: Arrays, state: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
        new = self.cell(given, state, now)
        hidden = xp.where(now["live"], new["hidden"], state["hidden"])
        return new | {"hidden": hidden}, {"y": hidden}

    def finish(self, given: Arrays, state: Arrays, outputs: Arrays) -> Arrays:
        y, last = self._in_reading_order(given, outputs["y"]), {name: state[name] for name in self.states}
        if "lengths" in given:
            lengths = self._lengths(given)
            y = xp.where(xp.arange(y.shape[0])[:, None, None, None] < lengths, y, 0)
            last = {name: xp.where(lengths > 0, x, 0) for name, x in last.items()}
        results = {"y": xp.moveaxis(y, 2, 0) if self.batch_first else y}
        results |= {name: self._laid_out(x) for name, x in last.items()}
        return {name: xp.astype(x, given["x"].dtype) for name, x in results.items()}


class _Plain(_Layer):
    gates, default_activations = 1, ("tanh",)


class _Gated(_Layer):
    """`variant` is linear_before_reset."""

    gates, default_activations = 3, ("sigmoid", "tanh")

    def input_bias(self, bias: Array) -> Array:
        if not self.variant:
            return super().input_bias(bias)
        parts = self.split(bias, 6)
        return xp.concat([parts[0] + parts[3], parts[1] + parts[4], parts[2]], axis=-1)

    def cell(self, given: Arrays, state: Arrays, now: Arrays) -> Arrays:
        hidden, inputs = state["hidden"], self.split(now["projected"], 3)
        edge = 2 * hidden.shape[-1]
        if self.variant:
            recurrent = self.split(self.times(hidden, given, "r"), 3)
        else:
            recurrent = self.split(self.times(hidden, given, "r", slice(edge)), 2)
        update, reset = (self.activate(0, inputs[gate] + recurrent[gate]) for gate in (0, 1))
        if not self.variant:
            carried = self.times(reset * hidden, given, "r", slice(edge, None))
        elif "bias" in given:
            carried = reset * (recurrent[2] + self.split(given["bias"], 6)[5][:, None])
        else:
            carried = reset * recurrent[2]
        return {"hidden": (1 - update) * self.activate(1, inputs[2] + carried) + update * hidden}


class _LongShortTerm(_Layer):
    """`variant` is input_forget."""

    gates, default_activations, states = 4, ("sigmoid", "tanh", "tanh"), ("hidden", "cell")

    def cell(self, given: Arrays, state: Arrays, now: Arrays) -> Arrays:
        gates = self.split(now["projected"] + self.times(state["hidden"], given, "r"), 4)

        def gate(number: int, cell: Array) -> Array:
            if "peepholes" not in given:
                return self.activate(0, gates[number])
            return self.activate(0, gates[number] + self.split(given["peepholes"], 3)[number][:, None] * cell)

        admit = gate(0, state["cell"])
        retain = 1 - admit if self.variant else gate(2, state["cell"])
        cell = xp.where(
            now["live"], retain * state["cell"] + admit * self.activate(1, gates[3]), state["cell"]
        )
        return {"hidden": gate(1, cell) * self.activate(2, cell, clipped=False), "cell": cell}


class _QuantizedLongShortTerm(_LongShortTerm):
    def weights(self, given: Arrays, name: str) -> Array:
        return given[name]

    def times(self, x: Array, given: Arrays, name: str, columns: slice = slice(None)) -> Array:
        values, scale, zero = quantize_by_range(x, (1, 2))
        parameters = (given[f"{name}_scale"], given[f"{name}_zero"])
        weight_scale, weight_zero = (xp.reshape(each, (len(self.backwards), 1, -1)) for each in parameters)
        return matmul_to_float(values, given[name], scale, weight_scale, zero, weight_zero)


_INPUTS = (
    "x",
    "w",
    "r",
    "bias",
    "lengths",
    "hidden",
    "cell",
    "peepholes",
    "w_scale",
    "w_zero",
    "r_scale",
    "r_zero",
)


def _run(
    layer: type[_Layer],
    x: Array,
    w: Array,
    r: Array,
    *others: Array | None,
    node_state: dict[Any, Any],
    **options: Any,
) -> tuple[Array, ...]:
    if x.ndim != 3 or w.ndim != 3 or r.ndim != 3:
        raise InputError(f"sequences {x.shape} and weights {w.shape} and {r.shape} must each have three axes")
    return tuple(
        layer(**options).run(dict(zip(_INPUTS, (x, w, r, *others), strict=False)), node_state).values()
    )


@operator("RNN", since=7)
def plain_layer(*inputs: Any, node_state: dict[Any, Any], **options: Any) -> tuple[Array, ...]:
    return _run(_Plain, *inputs, node_state=node_state, **options)


@operator("GRU", since=7)
def gated_layer(
    *inputs: Any, linear_before_reset: int = 0, node_state: dict[Any, Any], **options: Any
) -> tuple[Array, ...]:
    return _run(_Gated, *inputs, node_state=node_state, variant=linear_before_reset, **options)


@operator("LSTM", since=7)
def long_short_term_layer(
    *inputs: Any, input_forget: int = 0, node_state: dict[Any, Any], **options: Any
) -> tuple[Array, ...]:
    return _run(_LongShortTerm, *inputs, node_state=node_state, variant=input_forget, **options)


@operator("DynamicQuantizeLSTM", domain="com.microsoft")
def quantized_long_short_term_layer(
    *inputs: Any, input_forget: int = 0, node_state: dict[Any, Any], **options: Any
) -> tuple[Array, ...]:
    return _run(_QuantizedLongShortTerm, *inputs, node_state=node_state, variant=input_forget, **options)
