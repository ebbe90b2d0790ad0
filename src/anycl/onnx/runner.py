"""Runs a graph as a few traced segments, cut where the host needs a value that depends on data.

A graph starts as one segment. When an operator asks for such a value during a trace, the segment is split
there for good. If the value is a small integer input of that operator, such as a count or a condition, it is
read, and the next segment starts with the operator and treats the value as sizes. Otherwise the operator runs
by itself, outside any trace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from anycl.array.context import NeedsValueError, is_tracing, using
from anycl.array.core import Array, constant, evaluate, from_numpy
from anycl.array.tracing import Traced
from anycl.compiler.static import SMALL, followed_sizes, is_constant
from anycl.graph.dtypes import INT64, is_float
from anycl.graph.sizes import Symbolic
from anycl.onnx.structure import Graph
from anycl.onnx.tasks import RUN_NUMBER, Setting, Task, Values, with_count
from anycl.onnx.values import Narrow, Value, arrays_in, constant_tensor, has_strings
from anycl.runtime import Device

# Takes a step's name, description and place, and a function that does the step.
Watcher = Callable[[str, str, str, Callable[[], None]], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Hand `watcher` each step that is part of no plan."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


class _CutError(Exception):
    """A segment must be split before its task number `place`, which may need the value `name`."""

    def __init__(self, place: int, name: str | None = None) -> None:
        self.place, self.name = place, name


class _Segment:
    """Tasks that run as one plan. Only tensors of numbers come in; sequences may also go out."""

    def __init__(self, runner: GraphRunner, start: int, stop: int) -> None:
        self.start, self.stop, self._runner = start, stop, runner
        self._tasks = runner.tasks[start:stop]
        made = [name for task in self._tasks for name in task.operation.outputs]
        inner = set(made)
        self._inputs = list({name: None for task in self._tasks for name in task.reads if name not in inner})
        self._outputs = [name for name in made if runner.last_use.get(name, -1) >= stop]
        self._finished = [name for name in self._inputs if runner.last_use[name] < stop]
        self._narrow: dict[str, np.dtype] = {}
        self._traced: Traced | None = None

    def run(self, values: Values) -> None:
        arguments = [values[name] for name in self._inputs]
        for place, argument in enumerate(arguments):
            if type(argument) is not Array:
                arguments[place] = self._codes_of(self._inputs[place], argument)
        if self._traced is None:
            setting, labels = (
                self._runner.setting,
                [self._runner.labels_for(name, values[name]) for name in self._inputs],
            )
            self._traced = Traced(self._trace, setting.device, precision=setting.precision, labels=labels)
        results = self._traced(arguments)  # type: ignore[arg-type]
        for name in self._finished:
            del values[name]
        layout = self._traced.note
        values.update(
            zip(self._outputs, results if layout is None else _nested(layout, iter(results)), strict=True)
        )

    def _codes_of(self, name: str, argument: Value) -> Array:
        if not isinstance(argument, Narrow):
            raise _CutError(self.start + next(n for n, task in enumerate(self._tasks) if name in task.reads))
        self._narrow[name] = argument.dtype
        return argument.codes

    def _trace(self, arguments: list[Array]) -> list[Array]:
        setting = self._runner.setting
        setting.files.check_unchanged()
        setting.trace_count += 1
        values: Values = {
            name: Narrow(x, self._narrow[name]) if name in self._narrow else x
            for name, x in zip(self._inputs, arguments, strict=True)
        }
        for place, task in enumerate(self._tasks, self.start):
            try:
                task.apply(values)
            except NeedsValueError as error:
                raise _CutError(place, _readable_name(task, values, error)) from None
        results = tuple(values[name] for name in self._outputs)
        for name, result in zip(self._outputs, results, strict=True):
            if isinstance(result, Array):
                self._runner.labels.setdefault(name, _labels_of(result))
        # Traces may differ in the lengths of their sequences, so each notes the layout of its results.
        assert self._traced is not None
        self._traced.note = None if all(isinstance(x, Array) for x in results) else _layout_of(results)
        return arrays_in(results)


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
    device: Device

    def run(self, values: Values) -> None:
        def read() -> None:
            if isinstance(x := values[self.name], Array) and not x.node.static:
                values[self.name] = constant(np.asarray(x), self.device)

        watcher = _watcher.get()
        watcher("read", f"waits for {self.name!r}", "transfer", read) if watcher else read()


@dataclass(frozen=True)
class _Alone:
    """A task outside any trace."""

    task: Task
    finished: list[str]
    setting: Setting

    def run(self, values: Values) -> None:
        operation, device = self.task.operation, self.setting.device
        on_host = self.task.on_host(values)

        def apply() -> None:
            self.task.apply(values)
            results = [values[name] for name in operation.outputs if name]
            evaluate(*[x for x in arrays_in(tuple(results)) if x.node.op != "data" and not x.node.static])
            if on_host or (not operation.subgraphs() and any(map(has_strings, results))):
                device.count_host_step()

        self.setting.files.check_unchanged()
        with using(device):
            if (watcher := _watcher.get()) is None:
                apply()
            else:
                reason = self.task.operator and self.task.operator.host
                reason = reason or ("works on strings" if on_host else "runs between plans")
                place = "host" if on_host or device.kind == "numpy" else "device"
                watcher(operation.op_type, f"{operation}: {reason}", place, apply)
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
        self.setting, self.labels = setting, dict(labels)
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
        constants |= {name: constant_tensor(value, setting.device) for name, value in graph.constants.items()}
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
            values[RUN_NUMBER] = from_numpy(np.array(next(self._run_numbers), INT64), self.setting.device)
        stages, position = self._stages, 0
        while position < len(stages):
            try:
                stages[position].run(values)
                position += 1
            except _CutError as cut:
                stages[position : position + 1] = self._split(stages[position], cut)

    def _segment(self, start: int, stop: int) -> list[Any]:
        return [_Segment(self, start, stop)] if start < stop else []

    def _split(self, segment: _Segment, cut: _CutError) -> list[Any]:
        before = self._segment(segment.start, cut.place)
        if cut.name is not None and cut.name not in self._already_read:
            self._already_read.add(cut.name)
            reading = _Reading(cut.name, self.setting.device)
            return [*before, reading, *self._segment(cut.place, segment.stop)]
        task = self.tasks[cut.place]
        finished = [name for name in dict.fromkeys(task.reads) if self.last_use[name] == cut.place]
        return [*before, _Alone(task, finished, self.setting), *self._segment(cut.place + 1, segment.stop)]
