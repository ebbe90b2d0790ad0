"""What every plan offers, and the plan of the NumPy device."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from anycl import reference
from anycl.compiler.constants import folded, should_fold
from anycl.compiler.stored import Stored
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS
from anycl.graph.sizes import Scope, Size, Symbolic, expressions_in, substitute, text_of
from anycl.runtime import Device


@dataclass(frozen=True)
class StepReport:
    name: str  # the kernel family or primitive
    description: str  # its sizes, and what it fused
    place: str  # "device" or "host"
    output_bytes: int


@dataclass(frozen=True)
class PlanReport:
    steps: list[StepReport]
    arena_bytes: int  # set aside for intermediates
    live_bytes: int  # the largest set of intermediates that is live at once
    constant_bytes: int

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(slots=True)
class Call:
    """The arguments of one run."""

    inputs: Sequence[Stored]
    symbols: tuple[int, ...] = ()
    parameters: Sequence[np.generic] = ()


class Plan(ABC):
    """A compiled graph. It serves every call whose symbols pass its guards."""

    def __init__(self, scope: Scope, sizes: Sequence[Size], extra_sizes: Sequence[Size]) -> None:
        expressions = {text_of(size): size for size in (*sizes, *extra_sizes) if isinstance(size, Symbolic)}
        self._positions = {text: position for position, text in enumerate(expressions)}
        self._evaluate = scope.evaluator(expressions.values())
        self._extra_sizes = tuple(extra_sizes)
        self._symbols: tuple[int, ...] | None = None
        self.values: list[int] = []  # of the expressions, by position
        self.sizes_changed = True

    def accepts(self, symbols: tuple[int, ...]) -> bool:
        """Check the guards and, if they hold, take these symbols as current. Needs the device's lock."""
        if symbols != self._symbols:
            values = self._evaluate(*symbols)
            if values is None:
                return False
            self._symbols, self.values[:], self.sizes_changed = symbols, values, True
        return True

    def position(self, size: Symbolic) -> int:
        return self._positions[text_of(size)]

    def resolve(self, size: Symbolic) -> int:
        return self.values[self.position(size)]

    def extra_sizes(self) -> tuple[int, ...]:
        return substitute(self._extra_sizes, self.resolve)

    @abstractmethod
    def run(self, call: Call) -> list[Stored]:
        """Start the work for an accepted call. Needs the device's lock."""

    @abstractmethod
    def profile(self, call: Call) -> tuple[list[Stored], list[float]]:
        """Run, and give the seconds of each step in `report` too."""

    @abstractmethod
    def report(self) -> PlanReport: ...

    def check(self, call: Call) -> tuple[list[Stored], str | None]:
        """Run, and name the first step whose result differs from the NumPy reference."""
        return self.run(call), None


class NumPyPlan(Plan):
    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        scope: Scope,
        device: Device,
        extra_sizes: Sequence[Size],
    ) -> None:
        nodes = in_order(outputs, should_fold)
        self._device, self._inputs, self._outputs = device, inputs, outputs
        self._bound = {node: folded(node, device) for node in nodes if should_fold(node)}
        self._bound |= {node: node.payload for node in nodes if node.op == "data"}
        self._numbers = [node for node in nodes if node.op == "parameter"]
        self._nodes = [n for n in nodes if n not in self._bound and n.op not in ("placeholder", "parameter")]
        self._uses = Counter([source for node in self._nodes for source in node.inputs] + list(outputs))
        self._steps = [node for node in self._nodes if node.op not in (*VIEWS, "fill", "keep")]
        sizes = [size for node in self._nodes for size in expressions_in((node.shape, node.attributes))]
        super().__init__(scope, sizes, extra_sizes)

    def run(self, call: Call) -> list[Stored]:
        return self.profile(call)[0]

    def profile(self, call: Call) -> tuple[list[Stored], list[float]]:
        given = self._bound | dict(zip(self._inputs, call.inputs, strict=True))
        values: dict[Node, Any] = {node: stored.host for node, stored in given.items()}
        for node in self._numbers:
            values[node] = np.full(substitute(node.shape, self.resolve), call.parameters[node["number"]])
        uses, seconds = self._uses.copy(), {}
        for node in self._nodes:
            start = time.perf_counter()
            values[node] = reference.compute(node, [values[source] for source in node.inputs], self.resolve)
            seconds[node] = time.perf_counter() - start
            for source in node.inputs:
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
        # Copies, as a result may be a view of an input that its owner goes on to change.
        results = [Stored.of(np.array(values[node], order="C"), self._device) for node in self._outputs]
        return results, [seconds[node] for node in self._steps]

    def report(self) -> PlanReport:
        steps = []
        for node in self._steps:
            shape = substitute(node.shape, self.resolve)
            name = node.attributes.get("function", node.op)
            steps.append(StepReport(name, f"{node.dtype}{list(shape)}", "host", _bytes(shape, node.dtype)))
        return PlanReport(
            steps, 0, 0, sum(_bytes(stored.shape, stored.dtype) for stored in self._bound.values())
        )


def _bytes(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return int(np.prod(shape)) * dtype.itemsize
