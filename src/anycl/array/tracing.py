"""Trace a function once, and replay its plan."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.array.context import is_tracing, using
from anycl.array.core import Array, constant, from_sizes, from_stored
from anycl.compiler.compile import compile_plan
from anycl.compiler.eager import realize
from anycl.compiler.plan import Call, Plan
from anycl.compiler.static import SMALL, fingerprint, followed_sizes, is_constant, static_values
from anycl.compiler.stored import Stored
from anycl.graph import primitives
from anycl.graph.dtypes import is_float
from anycl.graph.node import Node
from anycl.graph.sizes import Scope, Size
from anycl.runtime import Device

Runner = Callable[[Plan, Call], list[Stored]]

_MOST_PLANS = 32  # of one function
_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)


@contextmanager
def running_with(runner: Runner) -> Iterator[None]:
    """Hand every replay to `runner`, which can explain, profile or check the plan as it runs it."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


@dataclass
class _Trace:
    signature: tuple[Any, ...]
    plan: Plan
    # For each result: None if the plan computes it, its node if it is constant, else its shape and dtype.
    results: list[Node | tuple[Any, np.dtype] | None]
    note: Any


class Traced:
    """A function from arrays to arrays that runs as one plan.

    A size is symbolic from the start if `labels[argument][axis]` names it, and otherwise once it has been
    seen to vary; 0 and 1 never are. Static arguments stay known to the function: small integer ones element
    by element, like sizes (so their labels name elements), and others as constants for as long as they do
    not vary.
    """

    def __init__(
        self,
        function: Callable[[list[Array]], Sequence[Array]],
        device: Device,
        *,
        precision: str = "native",
        labels: Sequence[Sequence[Hashable | None]] = (),
    ) -> None:
        self._function, self._device, self._precision = function, device, precision
        self._labels = {
            (number, axis): label for number, axes in enumerate(labels) for axis, label in enumerate(axes)
        }
        self._first_seen: dict[Hashable, Any] = {}
        self._varying: set[Hashable] = {place for place, label in self._labels.items() if label is not None}
        self._traces: list[_Trace] = []
        self._last: tuple[Any, Any, tuple[int, ...]] = None, None, ()
        self.trace_count = 0
        self.note: Any = None  # the function may set it, and each replay of that trace sets it again

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        if is_tracing():
            return list(self._function(list(arguments)))
        nodes = [argument.node for argument in arguments]
        with self._device.lock:
            # Most calls have computed arrays of the same kind as the last call had.
            kinds = [(node.shape, node.dtype) for node in nodes if node.op == "data"]
            if kinds == self._last[0] and len(kinds) == len(nodes):
                _, trace, values = self._last
                call = Call([node.payload for node in nodes], values)
            else:
                trace, call = self._prepare(nodes, kinds)
            self.note, plan, runner = trace.note, trace.plan, _runner.get()
            if not any(trace.results):
                return list(map(from_stored, runner(plan, call) if runner else plan.run(call)))
            sizes = iter(plan.extra_sizes())
            computed = iter(runner(plan, call) if runner else plan.run(call))
        results = []
        for result in trace.results:
            if result is None:
                results.append(from_stored(next(computed)))
            elif isinstance(result, Node):
                results.append(Array(result, self._device))
            else:
                shape, dtype = result
                results.append(
                    constant(np.fromiter(sizes, dtype, int(np.prod(shape))).reshape(shape), self._device)
                )
        return results

    def _prepare(self, nodes: Sequence[Node], kinds: list[Any]) -> tuple[_Trace, Call]:
        self._last = None, None, ()
        symbols: dict[Any, int] = {}
        signature = tuple([self._describe(number, node, symbols) for number, node in enumerate(nodes)])
        values = tuple([value for _, value in symbols])
        trace = self._find(signature, values) or self._trace(signature, values, nodes)
        if len(kinds) == len(nodes):
            self._last = kinds, trace, values
        data = [node for node, (role, *_) in zip(nodes, signature, strict=True) if role == "data"]
        return trace, Call(realize(data, self._device), values)

    def _varies(self, place: Hashable, value: Any) -> bool:
        if self._first_seen.setdefault(place, value) != value:
            self._varying.add(place)
        return place in self._varying

    def _size(self, place: Any, value: int, symbols: dict[Hashable, int]) -> int | tuple[int]:
        """The value, or a tuple with the number of its symbol, which equal sizes of one label share."""
        if self._varies(place, value) and value > 1:
            return (symbols.setdefault((self._labels.get(place), value), len(symbols)),)
        return value

    def _describe(self, number: int, node: Node, symbols: dict[Hashable, int]) -> tuple[Any, ...]:
        if node.static:
            if (
                not is_float(node.dtype)
                and node.size <= SMALL
                and not self._varies((number, "shape"), node.shape)
            ):
                elements = enumerate(static_values(node).reshape(-1).tolist())
                sizes = [self._size((number, place), value, symbols) for place, value in elements]
                return "sizes", node.dtype, tuple(sizes), node.shape
            if not self._varies((number, "value"), fingerprint(node)):
                return "constant", fingerprint(node)
        shape: Any = node.shape
        return (
            "data",
            node.dtype,
            tuple([self._size((number, axis), size, symbols) for axis, size in enumerate(shape)]),
        )

    def _find(self, signature: tuple[Any, ...], values: tuple[int, ...]) -> _Trace | None:
        for place, trace in enumerate(self._traces):
            if trace.signature == signature and trace.plan.accepts(values):
                self._traces.insert(0, self._traces.pop(place))
                return trace
        return None

    def _trace(self, signature: tuple[Any, ...], values: tuple[int, ...], given: Sequence[Node]) -> _Trace:
        scope = Scope()
        symbols = [scope.symbol(value) for value in values]
        arguments = []
        for node, (role, *details) in zip(given, signature, strict=True):
            if role != "constant":
                sizes = tuple(symbols[size[0]] if isinstance(size, tuple) else size for size in details[1])
                if role == "data":
                    node = primitives.placeholder(sizes, node.dtype)
                else:
                    node = primitives.reshape(from_sizes(sizes, node.dtype, self._device).node, node.shape)
            arguments.append(node)
        with using(self._device, tracing=True):
            nodes = [
                result.node for result in self._function([Array(node, self._device) for node in arguments])
            ]
        outputs: list[Node] = []
        extra_sizes: list[Size] = []
        results: list[Any] = []
        for node in nodes:
            if is_constant(node):
                results.append(node)
            elif node.static and (elements := followed_sizes(node)) is not None:
                results.append((node.shape, node.dtype))
                extra_sizes += elements.reshape(-1).tolist()
            else:
                results.append(None)
                outputs.append(node)
        inputs = [node for node in arguments if node.op == "placeholder"]
        plan = compile_plan(
            inputs, outputs, scope, self._device, precision=self._precision, extra_sizes=extra_sizes
        )
        accepted = plan.accepts(values)
        assert accepted, "a plan must pass its guards at the sizes that it was traced with"
        self.trace_count += 1
        self._traces = [_Trace(signature, plan, results, self.note), *self._traces[: _MOST_PLANS - 1]]
        return self._traces[0]
