"""Watches one run of a model, to explain, profile or check it."""

import time
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from anycl.execution.cache import running_with
from anycl.execution.plan import Plan, StepReport
from anycl.execution.stored import Stored
from anycl.onnx.runner import watcher
from anycl.runtime import Device


def _size(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


@dataclass
class Explanation:
    """The steps of one run. Printing it gives a table."""

    device: str
    steps: list[StepReport] = field(default_factory=list)
    arena_bytes: int = 0  # set aside for intermediates, by the plan that needs most
    live_bytes: int = 0  # the largest set of intermediates that is live at once
    constant_bytes: int = 0

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"steps": [vars(step).copy() for step in self.steps]}

    def __str__(self) -> str:
        width = max((len(step.name) for step in self.steps), default=0)
        lines = [f"{len(self.steps)} steps on {self.device}"]
        lines += [
            f"{number:4}  {step.place:8}  {step.name:{width}}  {step.description}"
            for number, step in enumerate(self.steps, 1)
        ]
        lines.append(
            f"Memory: {_size(self.constant_bytes)} of weights, {_size(self.arena_bytes)} for intermediates "
            f"({_size(self.live_bytes)} live at once)"
        )
        return "\n".join(lines)

    __repr__ = __str__


class Inspection:
    """Runs `run` once. `mode` is "explain", "profile" or "check"."""

    def __init__(self, run: Callable[[], Any], device: Device, mode: str) -> None:
        self.explanation = Explanation(device.name)
        self.seconds: list[float] = []
        self.difference: str | None = None
        self._device, self._mode = device, mode
        self._plans: set[Plan] = set()
        with running_with(self._run_plan):
            context = copy_context()
            context.run(watcher.set, self._run_step)
            context.run(run)
        device.synchronize()

    def _run_plan(self, plan: Plan, inputs: Sequence[Stored]) -> list[Stored]:
        report, explanation = plan.report(), self.explanation
        explanation.steps += report.steps
        explanation.arena_bytes = max(explanation.arena_bytes, report.arena_bytes)
        explanation.live_bytes = max(explanation.live_bytes, report.live_bytes)
        if plan not in self._plans:
            self._plans.add(plan)
            explanation.constant_bytes += report.constant_bytes
        if self._mode == "profile":
            results, seconds = plan.profile(inputs)
            self.seconds += seconds
            return results
        if self._mode == "check" and self.difference is None:
            from anycl.execution.check import check

            results, self.difference = check(plan, inputs)
            return results
        return plan.run(inputs)

    def _run_step(self, name: str, description: str, place: str, step: Callable[[], None]) -> None:
        self.explanation.steps.append(StepReport(name, description, place, 0))
        if self._mode != "profile":
            step()
            return
        number, start = len(self.seconds), time.perf_counter()
        self.seconds.append(0.0)
        step()
        self._device.synchronize()
        # A loop's own time leaves out the steps of its body, which follow it.
        self.seconds[number] = max(time.perf_counter() - start - sum(self.seconds[number:]), 0.0)
