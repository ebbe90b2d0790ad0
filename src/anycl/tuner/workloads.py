"""The work to tune: a model's kernels, or a general set of products."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.staging import Staged
from anycl.execution.cache import running_with
from anycl.execution.device_plan import DevicePlan
from anycl.execution.plan import Plan
from anycl.kernels.codegen.builder import Kernel, Tunable
from anycl.model import load
from anycl.runtime import Device


@dataclass(frozen=True)
class ModelWorkload:
    source: str
    weights: str | None
    inputs: dict[str, np.ndarray]
    precision: str

    def run(self, device: Device) -> None:
        load(self.source, weights=self.weights, device=device, precision=self.precision).run(self.inputs)


@dataclass(frozen=True)
class ProductWorkload:
    """`layout` has "N" or "T" for each operand, as in BLAS. `precision` may also be "float64"."""

    batch: int
    rows: int
    columns: int
    depth: int
    layout: str = "NN"
    precision: str = "native"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(
            self.precision.removesuffix("-fast") if self.precision.startswith("float") else np.float32
        )

    @property
    def stored_shapes(self) -> list[tuple[int, ...]]:
        shapes = zip([(self.rows, self.depth), (self.depth, self.columns)], self.layout, strict=True)
        return [
            (self.batch,) * (self.batch > 1) + (shape if form == "N" else shape[::-1])
            for shape, form in shapes
        ]

    def viewed(self, operands: Sequence[Any]) -> list[Any]:
        return [
            operand if form == "N" else operand.mT
            for operand, form in zip(operands, self.layout, strict=True)
        ]

    def traced(self, device: Device) -> Staged:
        precision = self.precision if self.precision in ("tf32", "float16-fast") else "native"
        return Staged(lambda operands: [xp.matmul(*self.viewed(operands))], device, precision=precision)

    def run(self, device: Device) -> None:
        self.traced(device)(
            [xp.asarray(np.zeros(shape, self.dtype), device=device) for shape in self.stored_shapes]
        )


Workload = ModelWorkload | ProductWorkload


def general_products(precision: str) -> list[Workload]:
    """Squares, and the shapes of a transformer's layers at a small and a large batch."""
    squares = [(side, side, side) for side in (2048, 1024, 512, 256)]
    layers = [(rows, *sizes) for rows in (128, 4096) for sizes in ((768, 768), (3072, 768), (768, 3072))]
    return [ProductWorkload(1, *sizes, precision=precision) for sizes in squares + layers]


def tunables(run: Callable[[], None]) -> Iterator[Tunable]:
    """Each piece of work with a choice to make, in the plans that `run` replays."""
    plans: dict[Plan, None] = {}

    def runner(plan: Plan, inputs: Any) -> Any:
        plans[plan] = None
        return plan.run(inputs)

    with running_with(runner):
        run()
    for plan in plans:
        if isinstance(plan, DevicePlan):
            yield from (
                step.tunable for step in plan.program.steps if isinstance(step, Kernel) and step.tunable
            )
