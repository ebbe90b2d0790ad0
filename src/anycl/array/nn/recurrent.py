"""Recurrent layers. All directions advance together, and states are [directions, batch, hidden]."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import anycl.array as xp
from anycl.array.context import using
from anycl.array.core import Array
from anycl.array.nn.activations import sigmoid
from anycl.graph import primitives
from anycl.graph.dtypes import is_float
from anycl.graph.sizes import same

Arrays = Sequence[Array]
Activation = Callable[[Array], Array]
# By name, what a cell reads at one step: an array for each gate, or other part.
Operands = Mapping[str, Arrays]
# From the first state's product with each gate's weights, the states and the operands, to the new states.
Update = Callable[[Arrays, Arrays, Operands], Arrays]


class Cell(ABC):
    """The operand "inputs" holds the input's share of each gate, with the biases."""

    @abstractmethod
    def update(self, phase: int, products: Arrays, states: Arrays, now: Operands) -> list[Array]:
        """The new states, element by element."""

    def phases(self, weights: Array, states: Arrays) -> tuple[Array, Arrays]:
        """The weights of each product that a step makes in turn, and all the states that those need."""
        return weights[None], states


@dataclass(frozen=True)
class RNN(Cell):
    activation: Activation = xp.tanh

    def update(self, phase: int, products: Arrays, states: Arrays, now: Operands) -> list[Array]:
        return [self.activation(now["inputs"][0] + products[0])]


@dataclass(frozen=True)
class GRU(Cell):
    """The gates are update, reset and candidate.

    With `reset_after`, the reset gate scales the candidate's product and its parameter "bias". Otherwise it
    scales the state, so that product is a second phase, and the state and the update gate are carried to it.
    """

    gate: Activation = sigmoid
    candidate: Activation = xp.tanh
    reset_after: bool = True

    def phases(self, weights: Array, states: Arrays) -> tuple[Array, Arrays]:
        if self.reset_after:
            return weights[None], states
        return xp.stack([weights[:, :, :2], weights[:, :, 1:]]), [states[0]] * 3

    def update(self, phase: int, products: Arrays, states: Arrays, now: Operands) -> list[Array]:
        def blend(hidden: Array, update: Array, product: Array) -> Array:
            return (1 - update) * self.candidate(now["inputs"][2] + product) + update * hidden

        if phase == 1:
            return [blend(states[1], states[2], products[1]), *states[1:]]
        update, reset = (self.gate(now["inputs"][gate] + products[gate]) for gate in (0, 1))
        if not self.reset_after:
            return [reset * states[0], states[0], update]
        return [
            blend(states[0], update, reset * (products[2] + now["bias"][0] if "bias" in now else products[2]))
        ]


@dataclass(frozen=True)
class LSTM(Cell):
    """The gates are input, output, forget and candidate. With `coupled`, forget is 1 - input.

    The optional parameters are "peepholes" for the first three gates, and "scales" for integer weights.
    """

    gate: Activation = sigmoid
    candidate: Activation = xp.tanh
    output: Activation = xp.tanh
    coupled: bool = False

    def update(self, phase: int, products: Arrays, states: Arrays, now: Operands) -> list[Array]:
        products = list(map(xp.multiply, products, now["scales"])) if "scales" in now else products
        sums = list(map(xp.add, now["inputs"], products))

        def gate(number: int, cell: Array) -> Array:
            return self.gate(
                sums[number] + now["peepholes"][number] * cell if "peepholes" in now else sums[number]
            )

        admit = gate(0, states[1])
        retain = 1 - admit if self.coupled else gate(2, states[1])
        cell = retain * states[1] + admit * self.candidate(sums[3])
        return [gate(1, cell) * self.output(cell), cell]


def _traced(update: Update, gates: int, states: Arrays, operands: Mapping[str, Array]) -> primitives.Cell:
    like = states[0]
    with using(like.device, tracing=True):
        counts = [gates, len(states), *[x.shape[3] for x in operands.values()]]
        groups = [
            [like.like(primitives.placeholder((), like.dtype)) for _ in range(count)] for count in counts
        ]
        results = update(groups[0], groups[1], dict(zip(operands, groups[2:], strict=True)))
    return primitives.Cell.of([x.node for group in groups for x in group], [x.node for x in results])


def _recur(
    updates: Sequence[Update], states: Arrays, weights: Array, operands: Mapping[str, Array]
) -> Arrays:
    """The first state after each step, and then the last states. Shapes are those of the primitive."""
    length, (directions, batch, hidden), gates = (
        operands["inputs"].shape[0],
        states[0].shape,
        weights.shape[3],
    )
    if same(length, 1) and is_float(weights.dtype):
        # As plain arithmetic, one step fuses with the work around it.
        now = {name: xp.unstack(x[0], axis=2) for name, x in operands.items()}
        for update, matrix in zip(updates, xp.unstack(weights), strict=True):
            product = states[0] @ xp.astype(xp.reshape(matrix, (directions, hidden, -1)), states[0].dtype)
            states = update(
                xp.unstack(xp.reshape(product, (directions, batch, gates, hidden)), axis=2), states, now
            )
        return [states[0][None], *states]
    # Unlike a concatenation, a choice between the states needs no kernel for each.
    initial = xp.broadcast_to(states[0], (len(states), *states[0].shape))
    for number, state in enumerate(states[1:], 1):
        initial = xp.where(xp.arange(len(states))[:, None, None, None] == number, state, initial)
    cells = [_traced(update, gates, states, operands) for update in updates]
    nodes = [
        primitives.broadcast(x.node, (length, directions, batch, *x.shape[3:])) for x in operands.values()
    ]
    history = initial.like(primitives.recur(initial.node, weights.node, nodes, cells))
    after_steps = history.like(
        primitives.slice_(
            history.node, (0, len(cells), 0, 0, 0), (1, len(cells), 1, 1, 1), (1, length, *initial.shape[1:])
        )
    )
    return [after_steps[0], *xp.unstack(history[:, length * len(cells)])]


def recurrent_layer(
    cells: Sequence[Cell],
    x: Array,
    project: Callable[[Array], Array],
    weights: Array,
    states: Arrays,
    *,
    backwards: Sequence[bool] = (False,),
    parameters: Mapping[str, Array] | None = None,
    lengths: Array | None = None,
) -> Arrays:
    """The [time, directions, batch, hidden] outputs and the last states, for a [time, batch, features] `x`.

    `cells` and `backwards` have an entry for each direction. `project` maps [directions, rows, features] to
    the inputs' share of the gates, for all steps at once. That, the [directions, hidden, columns] `weights`
    and the [directions, columns] `parameters` have one gate's columns after another's. Past its `lengths`,
    a row of the batch keeps its states and gives zeros. Integer weights meet a state that is quantised to
    8 bits at each step.
    """
    (length, batch, features), (directions, _, hidden), real = x.shape, states[0].shape, states[0].dtype
    is_second = xp.arange(directions)[:, None, None] == 1

    def in_reading_order(sequence: Array) -> Array:
        """Reverse the time of the backward directions of [time, directions or 1, batch, columns]."""
        first, last = (xp.flip(sequence, axis=0) if backwards[end] else sequence for end in (0, -1))
        return first if backwards[0] == backwards[-1] else xp.where(is_second, last, first)

    def by_gate(columns: Array) -> Array:
        return xp.reshape(columns, (*columns.shape[:-1], columns.shape[-1] // hidden, hidden))

    def for_all_units(flags: Array) -> Array:
        return xp.broadcast_to(xp.astype(flags, real)[..., None], (*flags.shape, hidden))

    def update(phase: int, products: Arrays, old: Arrays, now: Operands) -> list[Array]:
        new = cells[0].update(phase, products, old, now)
        if "is_second" in now:
            new = list(
                map(
                    partial(xp.where, now["is_second"][0] > 0),
                    cells[1].update(phase, products, old, now),
                    new,
                )
            )
        return list(map(partial(xp.where, now["is_live"][0] > 0), new, old)) if "is_live" in now else new

    ordered = xp.moveaxis(in_reading_order(x[:, None]), 1, 0)
    projected = project(xp.reshape(ordered, (ordered.shape[0], length * batch, features)))
    projected = xp.moveaxis(xp.reshape(projected, (directions, length, batch, projected.shape[2])), 0, 1)
    operands = {"inputs": by_gate(projected)}
    operands |= {
        name: by_gate(xp.astype(value, real)[None, :, None]) for name, value in (parameters or {}).items()
    }
    if cells[0] != cells[-1]:
        operands["is_second"] = for_all_units(is_second[None])
    is_live = None if lengths is None else xp.arange(length)[:, None, None, None] < lengths[:, None]
    if is_live is not None:
        operands["is_live"] = for_all_units(in_reading_order(is_live))
    phases, carried = cells[0].phases(by_gate(weights), states)
    outputs, *last = _recur(
        [partial(update, phase) for phase in range(phases.shape[0])], carried, phases, operands
    )
    outputs = in_reading_order(outputs)
    return [outputs if is_live is None else xp.where(is_live, outputs, 0), *last[: len(states)]]
