"""Runs a graph as a few traced segments, cut where the host needs a value that depends on data.

A graph starts as one segment. When an operator asks for such a value during a trace, the segment is split
there for good. If the value is a small integer input of that operator, such as a count or a condition, it is
read, and the next segment starts with the operator and treats the value as sizes. Otherwise the operator runs
by itself, outside any trace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from anycl.array.context import NeedsValueError, is_tracing, using
from anycl.array.core import Array, constant, evaluate, from_numpy
from anycl.array.staging import Results, Staged
from anycl.compiler.static import SMALL, followed_sizes, is_constant
from anycl.graph.dtypes import INT64, is_float
from anycl.graph.sizes import Symbolic
from anycl.onnx.binding import in_segment
from anycl.onnx.setting import Setting
from anycl.onnx.structure import Graph
from anycl.onnx.tasks import RUN_NUMBER, Task, Values, with_count
from anycl.onnx.values import Narrow, Value, arrays_in, has_strings
from anycl.runtime.progress import Stage

# Is handed each step that is part of no plan: its name, description and place, and a function that does it.
watcher: ContextVar[Callable[[str, str, str, Callable[[], None]], None]] = ContextVar(
    "watcher", default=lambda name, description, place, step: step()
)


class _Cut(NamedTuple):
    """A segment must be split before its task number `place`, which may need the value `name`."""

    place: int
    name: str | None = None


class _Outputs(NamedTuple):
    """What the arrays that a segment's trace gives stand for."""

    layout: Any  # of the sequences among them; None if each is a plain tensor
    labels: dict[str, list[str | None]]


class _Segment:
    """Tasks that run as one plan. Only tensors of numbers come in; sequences may also go out."""

    def __init__(self, runner: GraphRunner, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self._tasks = runner.tasks[start:stop]
        self._made = [name for task in self._tasks for name in task.operation.outputs]
        inner = set(self._made)
        self._inputs = list({name: None for task in self._tasks for name in task.reads if name not in inner})
        self._outputs = [name for name in self._made if runner.last_use.get(name, -1) >= stop]
        self._finished = [name for name in self._inputs if runner.last_use[name] < stop]
        self._staged: Staged | None = None

    def run(self, values: Values, runner: GraphRunner) -> _Cut | None:
        arguments, narrow = [values[name] for name in self._inputs], []
        for place, argument in enumerate(arguments):
            if isinstance(argument, Narrow):
                arguments[place] = argument.codes
                narrow.append((place, argument.dtype))
            elif type(argument) is not Array:
                name = self._inputs[place]
                return _Cut(next(number for number, task in enumerate(self._tasks) if name in task.reads))
        is_first = self._staged is None
        if self._staged is None:
            setting = runner.setting
            self._staged = Staged(
                partial(_trace, setting, self._tasks, self._inputs, self._outputs),
                setting.device,
                precision=setting.precision,
                is_model=True,
                labels=[runner.labels_for(name, values[name]) for name in self._inputs],
                files=setting.plan_files(runner.graph, (self._inputs, self._outputs, self._made)),
            )
        results = self._staged(arguments, *narrow)  # type: ignore[arg-type]
        if isinstance(note := results.note, _Cut):
            return note
        if is_first:
            runner.labels = note.labels | runner.labels
        for name in self._finished:
            del values[name]
        values.update(
            zip(
                self._outputs,
                results if note.layout is None else _nested(note.layout, iter(results)),
                strict=True,
            )
        )
        return None


def _trace(
    setting: Setting,
    tasks: Sequence[Task],
    inputs: Sequence[str],
    outputs: Sequence[str],
    arguments: list[Array],
    *narrow: tuple[int, np.dtype],
) -> Results:
    """A cut is noted like any other result, so that a later process learns of it from the stored plan."""
    setting.before_reading_weights()
    setting.trace_count += 1
    values: Values = dict(zip(inputs, arguments, strict=True))
    values |= {inputs[place]: Narrow(arguments[place], dtype) for place, dtype in narrow}
    with Stage("tracing the model"):
        for place, task in enumerate(tasks):
            token = in_segment.set(True)
            try:
                task.apply(values)
            except NeedsValueError as error:
                return Results.noted([], _Cut(place, _readable_name(task, values, error)))
            finally:
                in_segment.reset(token)
    results = tuple(values[name] for name in outputs)
    labels = {name: _labels_of(x) for name, x in zip(outputs, results, strict=True) if isinstance(x, Array)}
    # Traces may differ in the lengths of their sequences.
    layout = None if len(labels) == len(results) else _layout_of(results)
    return Results.noted(arrays_in(results), _Outputs(layout, labels))


def _layout_of(value: Value) -> Any:
    if isinstance(value, tuple):
        return [_layout_of(item) for item in value]
    return (value.dtype,) if isinstance(value, Narrow) else value is not None


def _nested(layout: Any, arrays: Iterator[Array]) -> Any:
    if isinstance(layout, list):
        return tuple([_nested(item, arrays) for item in layout])
    if isinstance(layout, tuple):
        return Narrow(next(arrays), layout[0])
    return next(arrays) if layout else None


def _labels_of(x: Array) -> list[str | None]:
    """What is symbolic in one segment is symbolic in the next, from its first trace on."""
    sizes = followed_sizes(x.node) if x.node.static and not is_constant(x.node) else None
    return [
        "?" if isinstance(size, Symbolic) else None for size in (x.shape if sizes is None else sizes.flat)
    ]


def _readable_name(task: Task, values: Values, error: NeedsValueError) -> str | None:
    for name in task.operation.inputs:
        x = values.get(name)
        if isinstance(x, Array) and x.node is error.node and not is_float(x.dtype):
            fixed = not any(isinstance(size, Symbolic) for size in x.shape)
            return name if fixed and x.size <= SMALL else None
    return None


@dataclass(frozen=True)
class _Reading:
    """Waits for a small value, which later segments then know."""

    name: str

    def run(self, values: Values, runner: GraphRunner) -> None:
        def read() -> None:
            if isinstance(x := values[self.name], Array) and not x.node.static:
                values[self.name] = constant(np.asarray(x), x.device)

        watcher.get()("read", f"waits for {self.name!r}", "transfer", read)


@dataclass(frozen=True)
class _Alone:
    """A task outside any trace."""

    task: Task
    finished: list[str]

    def run(self, values: Values, runner: GraphRunner) -> None:
        operation, device = self.task.operation, runner.setting.device
        on_host = self.task.on_host(values)

        def apply() -> None:
            self.task.apply(values)
            results = [values[name] for name in operation.outputs if name]
            evaluate(*[x for x in arrays_in(tuple(results)) if x.node.op != "data" and not x.node.static])
            if on_host or (not operation.subgraphs() and any(map(has_strings, results))):
                device.count_host_step()

        runner.setting.before_reading_weights()
        reason = self.task.operator and self.task.operator.host
        reason = reason or ("works on strings" if on_host else "runs between plans")
        place = "host" if on_host or device.kind == "numpy" else "device"
        with using(device):
            watcher.get()(operation.op_type, f"{operation}: {reason}", place, apply)
        for name in self.finished:
            del values[name]


class GraphRunner:
    """Computes the values `outputs` of a graph from `constants` and from values given by name."""

    def __init__(
        self,
        graph: Graph,
        setting: Setting,
        constants: Mapping[str, Value],
        outputs: Sequence[str],
        labels: Mapping[str, Sequence[str | None]],
    ) -> None:
        self.graph, self.setting, self.labels = graph, setting, dict(labels)
        self._constants, self._outputs = constants, outputs
        needed, tasks = dict.fromkeys(outputs), []
        for operation in reversed(graph.operations):
            if any(name in needed for name in operation.outputs):
                for part in reversed(with_count(operation)):
                    tasks.append(Task(part, setting, constants, self.of_subgraph))
                    needed |= dict.fromkeys(tasks[-1].reads)
        self.tasks: list[Task] = tasks[::-1]
        self.last_use: dict[str, float] = {
            name: n for n, task in enumerate(self.tasks) for name in task.reads
        }
        self.last_use |= dict.fromkeys(outputs, math.inf)
        self.needed: Collection[str] = needed.keys()
        self.captures = [
            name for name in (*graph.captures, RUN_NUMBER) if name in needed and name not in constants
        ]
        self._run_numbers = count() if RUN_NUMBER in needed else None
        self._stages: list[Any] = self._segment(0, len(tasks))
        self._already_read: set[str] = set()

    @classmethod
    def of_subgraph(cls, graph: Graph, setting: Setting, outer: Mapping[str, Value]) -> GraphRunner:
        constants = {name: outer[name] for name in graph.captures if name in outer}
        constants |= setting.constants_of(graph)
        for info in graph.inputs:
            constants.pop(info.name, None)
        return cls(graph, setting, constants, [info.name for info in graph.outputs], {})

    def __call__(self, values: Values) -> list[Value]:
        """Takes over `values`, and drops each once it is no longer needed."""
        if is_tracing():
            if self._run_numbers is not None and RUN_NUMBER not in values:
                raise NeedsValueError("random operators cannot be part of a traced function")
            for task in self.tasks:
                task.apply(values)
        else:
            with self.setting.device.lock:
                self._run_stages(values)
        return [self._constants[name] if name in self._constants else values[name] for name in self._outputs]

    def labels_for(self, name: str, value: Value) -> Sequence[str | None]:
        if name in self._already_read and isinstance(value, Array) and value.node.static:
            return ["?"] * value.size
        return self.labels.get(name, ())

    def _run_stages(self, values: Values) -> None:
        if self._run_numbers is not None:
            numbers = np.array([next(self._run_numbers), self.setting.seeds.getrandbits(63)], INT64)
            values[RUN_NUMBER] = from_numpy(numbers, self.setting.device)
        stages, position = self._stages, 0
        while position < len(stages):
            if (cut := stages[position].run(values, self)) is None:
                position += 1
            else:
                stages[position : position + 1] = self._split(stages[position], cut)

    def _segment(self, start: int, stop: int) -> list[Any]:
        return [_Segment(self, start, stop)] if start < stop else []

    def _split(self, segment: _Segment, cut: _Cut) -> list[Any]:
        place = segment.start + cut.place
        before = self._segment(segment.start, place)
        if cut.name is not None and cut.name not in self._already_read:
            self._already_read.add(cut.name)
            return [*before, _Reading(cut.name), *self._segment(place, segment.stop)]
        task = self.tasks[place]
        finished = [name for name in dict.fromkeys(task.reads) if self.last_use[name] == place]
        return [*before, _Alone(task, finished), *self._segment(place + 1, segment.stop)]
