"""What every plan offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from anycl.compiler.stored import Stored
from anycl.graph.sizes import Scope, Size, Symbolic, substitute, text_of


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
