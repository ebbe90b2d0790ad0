"""The one cache of plans. It is bounded over all functions, and a function's plans end when it does."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import count
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from anycl.compiler.steps import Program
from anycl.errors import InputError
from anycl.execution.device_plan import DevicePlan
from anycl.execution.plan import Plan
from anycl.execution.stored import Stored
from anycl.execution.trace import Trace
from anycl.runtime import Device, OpenCLDevice
from anycl.runtime.progress import Stage

if TYPE_CHECKING:
    from anycl.execution.plan_files import PlanFiles

Runner = Callable[[Plan, Sequence[Stored]], list[Stored]]

MOST_PLANS = 1024
PRECISIONS = ("native", "tf32", "float16", "float16-fast")

_caches: WeakSet["PlanCache"] = WeakSet()
_lock = Lock()  # since a new plan on one device may drop one on another
_clock = count()
_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)
current_runner = _runner.get


@contextmanager
def running_with(runner: Runner) -> Iterator[None]:
    """Hand every replay of a staged function to `runner`, which can explain, profile or check the plan."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def checked_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}")
    return precision


class PlanCache:
    """One function's share of the cache. Use it under the device's lock.

    A key says all that a trace depends on but its symbols. Plans with the same key differ in their guards.
    `options` are those of `compile_programs`. With `files`, plans are also kept on disk.
    """

    def __init__(self, device: Device, files: "PlanFiles | None" = None, **options: Any) -> None:
        self.device, self.traces = device, 0
        self._files, self._options = files, options
        self._plans: dict[Hashable, list[Plan]] = {}

    def find(self, key: Hashable, symbols: tuple[Any, ...]) -> Plan | None:
        """A plan that has accepted these symbols, and is ready to run."""
        # A plan from disk lacks the graph and the alternatives that a runner may ask for.
        is_inspected = _runner.get() is not None
        for plan in self._plans.get(key, ()):
            if not (is_inspected and plan.is_from_disk) and plan.accepts(symbols):
                plan.last_used = next(_clock)
                return plan
        if self._files and (found := self._files.load(key, symbols, skip=is_inspected)):
            plan = self._keep(key, *found)
            plan.is_from_disk = True
            return plan if plan.accepts(symbols) else None
        return None

    def add(self, key: Hashable, trace: Trace) -> Plan:
        return self.add_together({key: trace})[0]

    def add_together(self, traces: Mapping[Hashable, Trace]) -> list[Plan]:
        """Compile the traces. Their kernels share one build, which is quicker."""
        from anycl.compiler.compile import compile_programs  # a process that finds its plans never needs it

        graphs = [(trace.inputs, trace.outputs, trace.overwritable) for trace in traces.values()]
        with Stage("compiling"):
            compiled = compile_programs(graphs, self.device, **self._options)
        plans = []
        for (key, trace), (outputs, program) in zip(traces.items(), compiled, strict=True):
            self.traces += 1
            trace = replace(trace, outputs=outputs)
            plans.append(self._keep(key, trace, program))
            is_accepted = plans[-1].accepts(trace.scope.symbol_values())
            assert is_accepted, "a plan must pass its guards at the sizes that it was traced with"
            # A later process must try the faster way again, or say again that it cannot.
            if self._files and not self.device.has_fallen_back:
                self._files.save(key, trace, program)
        return plans

    def _keep(self, key: Hashable, trace: Trace, program: Program | None) -> Plan:
        if program is None:
            from anycl.execution.numpy_plan import NumPyPlan

            plan: Plan = NumPyPlan(trace, self.device)
        else:
            assert isinstance(self.device, OpenCLDevice)
            plan = DevicePlan(trace, program, self.device)
        plan.last_used = next(_clock)
        with _lock:
            _caches.add(self)
            _make_room()
            self._plans[key] = [plan, *self._plans.get(key, ())]
        return plan

    def clear(self) -> None:
        self._plans = {}


def _make_room() -> None:
    """If the cache is full, drop the plan that was used least recently."""
    tables = [cache._plans for cache in _caches]
    held = [(plan, table, key) for table in tables for key, plans in table.items() for plan in plans]
    if len(held) >= MOST_PLANS:
        oldest, table, key = min(held, key=lambda place: place[0].last_used)
        table[key] = [plan for plan in table[key] if plan is not oldest]
        if not table[key]:
            del table[key]
