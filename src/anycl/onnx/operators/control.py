"""Branches and loops. A loop runs on the host's side of a cut, and replays its body's plan on each turn.

Under a user's `jit` or `grad` it is unrolled.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import nn
from anycl.array.context import is_tracing
from anycl.array.core import Array, evaluate, from_numpy, from_stored, known_values
from anycl.errors import InputError
from anycl.execution.lazy import realize
from anycl.graph.dtypes import FLOAT32, INT64, is_float
from anycl.onnx.binding import leave_segment
from anycl.onnx.operators.sequences import joined
from anycl.onnx.registry import operator
from anycl.onnx.structure import ValueInfo
from anycl.onnx.tasks import Subgraph
from anycl.onnx.values import STRING, Value, known_scalar

_MOST_COUNTERS = 4


@operator("If")
def if_(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return (then_branch if known_scalar(condition) else else_branch)()


def _carried(value: Value) -> Value:
    """Only counters stay known to the host. Any other constant would cost a plan for each of its values."""
    if (
        isinstance(value, Array)
        and value.node.static
        and not is_tracing()
        and (is_float(value.dtype) or value.size > _MOST_COUNTERS)
    ):
        return from_stored(realize([value.node], value.device)[0])
    return value


def _stacked(steps: list[Any], declared: ValueInfo, axis: int = 0) -> Any:
    if steps:
        return joined(steps, axis, new_axis=True)
    shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    shape.insert(axis % (len(shape) + 1), 0)
    if declared.dtype == STRING:
        return np.empty(shape, STRING)
    return xp.zeros(shape, dtype=FLOAT32 if declared.dtype is None else declared.dtype)


@operator("Loop")
def loop(
    limit: Array | None = None, condition: Array | None = None, *initial: Value, body: Subgraph
) -> list[Value]:
    leave_segment()
    state, declared = list(initial), body.graph.outputs[1 + len(initial) :]
    histories: list[list[Value]] = [[] for _ in declared]
    going: Any = xp.full((), True) if condition is None else condition
    only_counts = condition is None and limit is not None
    # Some exporters declare the turn's number as a vector of one element.
    turn_shape = (1,) * len(body.graph.inputs[0].shape or ())
    for turn in count() if limit is None else range(known_scalar(limit)):
        if not only_counts:
            if not known_scalar(going):
                break
            going = xp.ones_like(going)
        going, *results = body(xp.full(turn_shape, turn, dtype=INT64), going, *map(_carried, state))
        state = results[: len(state)]
        for history, value in zip(histories, results[len(state) :], strict=True):
            history.append(_carried(value))
    return [*state, *map(_stacked, histories, declared)]


def _step(x: Any, place: int, axis: int) -> Value:
    if isinstance(x, np.ndarray):
        return np.asarray(x.take(place, axis), STRING)
    if is_tracing():
        return xp.moveaxis(x, axis, 0)[place]
    # With the place as data, all steps share a plan.
    return xp.take(x, from_numpy(np.array(place, INT64), x.device), axis=axis)


@operator("Scan", since=9)
def scan(
    *inputs: Any,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    leave_segment()
    if not 0 < num_scan_inputs <= len(inputs):
        raise InputError(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs")
    state, scanned = list(inputs[:-num_scan_inputs]), list(map(_carried, inputs[-num_scan_inputs:]))
    evaluate(*[x for x in scanned if isinstance(x, Array)])
    declared, forwards = body.graph.outputs[len(state) :], (0,) * num_scan_inputs
    sources: list[Any] = list(
        zip(scanned, scan_input_axes or forwards, scan_input_directions or forwards, strict=True)
    )
    lengths = {x.shape[axis] for x, axis, _ in sources}
    if len(lengths) != 1:
        raise InputError(f"its scanned inputs differ in length: {sorted(lengths)}")
    length = lengths.pop()
    histories: list[list[Value]] = [[] for _ in declared]
    for turn in range(length):
        steps = [_step(x, length - 1 - turn if backwards else turn, axis) for x, axis, backwards in sources]
        results = body(*map(_carried, state), *steps)
        state = results[: len(state)]
        for history, value in zip(histories, results[len(state) :], strict=True):
            history.append(value)
    for history, backwards in zip(histories, scan_output_directions, strict=False):
        if backwards:
            history.reverse()
    return [*state, *map(_stacked, histories, declared, scan_output_axes or [0] * len(declared))]


@operator("Scan", since=8)
def scan_batches(
    lengths: Array | None,
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Array]:
    """Axis 0 is a batch, and axis 1 is scanned."""
    leave_segment()
    states = len(inputs) - num_scan_inputs
    batch, longest = inputs[-1].shape[:2]
    rows = []
    for row, length in zip(
        range(batch), [longest] * batch if lengths is None else known_values(lengths), strict=True
    ):
        arguments = [x[row] for x in inputs[:states]] + [x[row, :length] for x in inputs[states:]]
        results = scan(
            *arguments, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        padded = [nn.pad(x, [(0, longest - length), *[(0, 0)] * (x.ndim - 1)]) for x in results[states:]]
        rows.append(results[:states] + padded)
    return [joined(list(column), 0, new_axis=True) for column in zip(*rows, strict=True)]


@operator("SequenceMap", since=17)
def sequence_map(sequence: tuple[Any, ...], *others: Value, body: Subgraph) -> list[Value]:
    leave_segment()
    columns = [other if isinstance(other, tuple) else (other,) * len(sequence) for other in others]
    if any(len(column) != len(sequence) for column in columns):
        raise InputError("its sequences differ in length")
    rows = [body(*arguments) for arguments in zip(sequence, *columns, strict=True)]
    return [tuple(row[place] for row in rows) for place in range(len(body.graph.outputs))]
