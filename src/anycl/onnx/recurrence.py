"""Runs a recurrence over a sequence of any length with a fixed set of plans.

A short sequence of fixed length is unrolled into the model's own plan. Any other cuts that plan, and replays
one plan of a few steps as often as it needs, so a new length costs neither a trace nor a build.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import anycl.array as xp
from anycl.array import Array
from anycl.array.context import is_tracing
from anycl.array.tracing import Traced
from anycl.graph import primitives
from anycl.graph.dtypes import INT64
from anycl.graph.sizes import Size, Symbolic
from anycl.onnx.binding import leave_trace

Arrays = dict[str, Array]

_STEPS_IN_A_PLAN = 16
_LONGEST_UNROLLED = 32


class Recurrence(ABC):
    """`given` holds an operator's inputs by name. Sequences have time as their first axis."""

    time_axes: dict[str, int]  # of the inputs that are sequences

    @abstractmethod
    def start(self, given: Arrays) -> tuple[Arrays, Arrays]:
        """The first state, and sequences with all that can be computed for every step at once.

        The sequence "live" says which steps count. It is made false for steps past the end.
        """

    @abstractmethod
    def step(self, given: Arrays, state: Arrays, now: Arrays) -> tuple[Arrays, Arrays]:
        """The next state, which must be `state` where `now["live"]` is false, and this step's outputs."""

    @abstractmethod
    def finish(self, given: Arrays, state: Arrays, outputs: Arrays) -> Arrays:
        """The results, from the last state and the outputs of all steps."""

    def run(self, given: dict[str, Array | None], plans: dict[Any, Any]) -> Arrays:
        """`plans` is kept by the caller from one run to the next."""
        inputs = {name: x for name, x in given.items() if x is not None}
        length = self._length(inputs)
        if is_tracing() and not isinstance(length, Symbolic) and length <= _LONGEST_UNROLLED:
            return self._unrolled(inputs)[0]
        leave_trace()
        timed = {name: axis for name, axis in self.time_axes.items() if name in inputs}
        if length <= 1:
            return _replay(plans, self._unrolled, [inputs], [{}])[0]
        state, sequences = _replay(plans, self._started, [inputs], [timed])
        fixed, parts = {name: x for name, x in inputs.items() if name not in timed}, []
        for _ in range(0, int(length), _STEPS_IN_A_PLAN):
            state, outputs = _replay(
                plans, self._advanced, [fixed, state, sequences], [{}, {}, _first(sequences)]
            )
            parts.append(outputs)
        # Joining in pairs takes one plan, where joining all at once would take one for each count.
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=False)
            joined = [_replay(plans, _joined, pair, [_first(outputs)] * 2)[0] for pair in pairs]
            parts = joined + parts[2 * len(joined) :]
        return _replay(plans, self._finished, [inputs, state, parts[0]], [timed, {}, _first(outputs)])[0]

    def _steps(self, given: Arrays, state: Arrays, sequences: Arrays, count: int) -> tuple[Arrays, Arrays]:
        outputs = []
        for time in range(count):
            state, output = self.step(given, state, {name: x[time] for name, x in sequences.items()})
            outputs.append(output)
        return state, {name: xp.stack([output[name] for output in outputs]) for name in outputs[0]}

    def _length(self, given: Arrays) -> Size:
        name, axis = next(iter(self.time_axes.items()))
        return given[name].shape[axis]

    def _unrolled(self, given: Arrays) -> tuple[Arrays]:
        (state, sequences), length = self.start(given), int(self._length(given))
        if length == 0:
            # One idle step gives the outputs their shapes.
            sequences = {name: xp.zeros((1, *x.shape[1:]), dtype=x.dtype) for name, x in sequences.items()}
        return self._finished(given, *self._steps(given, state, sequences, max(length, 1)))

    def _started(self, given: Arrays) -> tuple[Arrays, Arrays]:
        state, sequences = self.start(given)
        return state | {"time": xp.zeros((), dtype=INT64)}, sequences

    def _advanced(self, given: Arrays, state: Arrays, sequences: Arrays) -> tuple[Arrays, Arrays]:
        times, live = state["time"] + xp.arange(_STEPS_IN_A_PLAN), sequences["live"]
        rows = {name: xp.take(x, xp.minimum(times, x.shape[0] - 1), axis=0) for name, x in sequences.items()}
        rows["live"] = rows["live"] & (times < live.shape[0])[(..., *[None] * (live.ndim - 1))]
        last, outputs = self._steps(given, state, rows, _STEPS_IN_A_PLAN)
        return last | {"time": state["time"] + _STEPS_IN_A_PLAN}, outputs

    def _finished(self, given: Arrays, state: Arrays, outputs: Arrays) -> tuple[Arrays]:
        length = self._length(given)
        cut = {name: x.like(primitives.narrow(x.node, 0, 0, length)) for name, x in outputs.items()}
        return (self.finish(given, state, cut),)


def _first(sequences: Arrays) -> dict[str, int]:
    return dict.fromkeys(sequences, 0)


def _joined(early: Arrays, late: Arrays) -> tuple[Arrays]:
    return ({name: xp.concat([x, late[name]]) for name, x in early.items()},)


def _replay(
    plans: dict[Any, Any],
    function: Callable[..., Sequence[Arrays]],
    groups: Sequence[Arrays],
    time_axes: Sequence[dict[str, int]],
) -> list[Arrays]:
    """`function(*groups)` as one plan, in which the `time_axes` of each group are symbolic."""
    names = tuple(tuple(group) for group in groups)
    key = (function.__name__, names)
    if key not in plans:
        result_names: list[list[str]] = []

        def flat(arrays: list[Array]) -> list[Array]:
            results = function(*_grouped(names, arrays))
            result_names[:] = map(list, results)
            # A state of zeros must be data like any later one, or the first steps would be traced apart.
            return [x.like(primitives.keep(x.node)) for result in results for x in result.values()]

        labels: list[list[Hashable | None]] = [
            [number if axis == axes.get(name) else None for axis in range(x.ndim)]
            for number, (group, axes) in enumerate(zip(groups, time_axes, strict=True))
            for name, x in group.items()
        ]
        plans[key] = Traced(flat, next(iter(groups[-1].values())).device, labels=labels), result_names
    traced, result_names = plans[key]
    results = traced([x for group in groups for x in group.values()])
    return _grouped(result_names, results)


def _grouped(names: Sequence[Sequence[str]], arrays: Sequence[Array]) -> list[Arrays]:
    remaining = iter(arrays)
    return [{name: next(remaining) for name in group} for group in names]
