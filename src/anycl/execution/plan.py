"""What every plan offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.errors import InputError
from anycl.execution.stored import Stored
from anycl.execution.trace import Trace
from anycl.graph.node import Node
from anycl.graph.sizes import Symbolic, expressions_in, substitute, text_of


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


class Plan(ABC):
    """A compiled trace. It serves each call whose symbols pass its guards. Use it under the device's lock."""

    def __init__(self, trace: Trace, sizes: Iterable[Symbolic]) -> None:
        scope, expressions = trace.scope, {}
        for size in (*sizes, *expressions_in(trace.sizes)):
            if size.scope is not scope:
                raise InputError("a size from the trace of one function was kept, and then used in another")
            expressions[text_of(size)] = size
        self.trace, self.last_used, self.is_from_disk = trace, 0, False
        self._positions = {text: position for position, text in enumerate(expressions)}
        self._evaluate = scope.evaluator([*expressions.values(), *scope.numbers])
        # Floats are never taken for those of the last call, since 0.0 equals -0.0.
        self._has_floats = any(type(value) is not int for value in scope.values)
        self.symbols: tuple[Any, ...] | None = None
        self.values: list[int] = []  # of the expressions, by position
        self.numbers: list[Any] = []  # of the "parameter" nodes
        self.sizes_changed = True

    def accepts(self, symbols: tuple[Any, ...]) -> bool:
        """Check the guards and, if they hold, take these symbols as current."""
        if self._has_floats or symbols != self.symbols:
            try:
                results = self._evaluate(*symbols)
            except (ArithmeticError, ValueError):  # a new trace raises it again, where the user can see why
                return False
            if results is None:
                return False
            count, values = len(self._positions), list(results)
            self.symbols, self.numbers = symbols, values[count:]
            if (sizes := values[:count]) != self.values:
                self.values[:], self.sizes_changed = sizes, True
        return True

    def position(self, size: Symbolic) -> int:
        return self._positions[text_of(size)]

    def resolve(self, size: Symbolic) -> int:
        return self.values[self.position(size)]

    def trace_sizes(self) -> tuple[int, ...]:
        return substitute(self.trace.sizes, self.resolve)

    def parameters_in(self, nodes: Iterable[Node]) -> dict[Node, np.ndarray]:
        return {
            node: np.broadcast_to(self.numbers[node["number"]], substitute(node.shape, self.resolve))
            for node in nodes
            if node.op == "parameter"
        }

    @abstractmethod
    def run(self, inputs: Sequence[Stored]) -> list[Stored]:
        """Start the work for the call that was last accepted."""

    @abstractmethod
    def profile(self, inputs: Sequence[Stored]) -> tuple[list[Stored], list[float]]:
        """Run, and give the seconds of each step in `report` too."""

    @abstractmethod
    def report(self) -> PlanReport: ...
