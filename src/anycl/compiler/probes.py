"""Finds out which of a device's matrix units work and are worth using, and remembers the verdicts.

A probe runs in a child process with a time limit, since a driver may hang on a unit's kernel, or end the
process while it builds one. unit_checks.py has what the child runs.
"""

import json
import logging
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from threading import Thread
from typing import ParamSpec, TypeVar

from anycl.compiler.unit_checks import (
    Outcome,
    Subject,
    Timer,
    build_together,
    checks_of,
    judge,
    shortest_seconds,
)
from anycl.errors import DeviceError
from anycl.kernels.units.dots import DOT_ARITHMETIC, DotUnit
from anycl.kernels.units.registry import PORTABLE_DOT, UNITS, candidates
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities, Device, OpenCLDevice, disk_cache
from anycl.runtime.child import Child, can_start_child, say
from anycl.runtime.progress import Stage

_log = logging.getLogger(__name__)
_VERSION = 1  # of the stored verdicts, and of the checks behind them
_TIME_LIMIT = 120.0  # seconds for the child to start, and then for each subject
_FAULT_SECONDS = 24 * 3600  # for which a fault is believed, since a GPU may only have been busy or full

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Verdict:
    """What the probe of one unit found in one arithmetic. Chains have one too, under the name "chains"."""

    name: str
    arithmetic: str
    fault: str | None = None  # why it is not used
    speedup: float | None = None  # over the portable tile, where that was timed

    def __str__(self) -> str:
        speed = f", at {self.speedup:.1f} times the portable tile's speed" if self.speedup else ""
        return f"{self.name}, {self.arithmetic}: " + (
            f"not used: {self.fault}" if self.fault else f"works{speed}"
        )


def _subjects(arithmetic: str, capabilities: Capabilities) -> list[Subject]:
    units = candidates(arithmetic, capabilities)
    chains = [Subject(unit, arithmetic, chained=True) for unit in units[:1] if unit.can_be_chained]
    return [*[Subject(unit, arithmetic) for unit in units], *chains]


def _judge_in_child(
    pickled_device: bytes, capabilities: Capabilities, subjects: Sequence[Subject], timer: Timer
) -> None:
    device = pickle.loads(pickled_device)
    device.open()
    say(opened=True)
    build_together(subjects, device, capabilities)
    for subject in subjects:
        say(outcome=judge(subject, device, capabilities, timer))


@dataclass(frozen=True)
class _Choice:
    unit: Unit | None
    can_chain: bool


class _Probe:
    """Starts at once on the subjects that have no stored outcome. Asking for its result waits for it."""

    def __init__(
        self,
        device: OpenCLDevice,
        capabilities: Capabilities,
        subjects: list[Subject],
        *,
        refresh: bool = False,
    ) -> None:
        self._device, self._capabilities, self._subjects = device, capabilities, subjects
        self._entries = {subject: self._entry(subject) for subject in subjects}
        self._outcomes: dict[Subject, Outcome] = {}
        self._unused_before: set[Subject] = set()
        for subject, entry in self._entries.items():
            if stored := disk_cache.read(entry):
                fault, speedup, when = json.loads(stored)
                if fault:
                    self._unused_before.add(subject)
                if not refresh and (not fault or 0 <= time.time() - when < _FAULT_SECONDS):
                    self._outcomes[subject] = fault, speedup
        self._thread = Thread(target=self._run_children, daemon=True)  # which does not hold up Ctrl-C
        self._thread.start()

    @property
    def untried(self) -> list[Subject]:
        return [subject for subject in self._subjects if subject not in self._outcomes]

    def _entry(self, subject: Subject) -> str:
        kernels = [check.kernel.source.name for check in checks_of(subject, self._capabilities)]
        return disk_cache.entry_name("probe", _VERSION, self._device.facts.identity, subject.name, kernels)

    def _store(self, subject: Subject, outcome: Outcome) -> None:
        disk_cache.write(self._entries[subject], json.dumps([*outcome, time.time()]).encode())

    def _record(self, subject: Subject, outcome: Outcome) -> None:
        self._store(subject, outcome)
        self._outcomes[subject] = outcome
        if bool(outcome[0]) != (subject in self._unused_before):  # stored plans follow the other verdict
            with suppress(OSError):
                disk_cache.clear("plan")

    def _run_children(self) -> None:
        """One child takes all the subjects. Where one of them ends it, another child takes the rest."""
        while (rest := self.untried) and can_start_child():
            arguments = pickle.dumps(self._device), self._capabilities, rest, shortest_seconds
            with Child(_judge_in_child, *arguments) as child:
                if not child.next_message(_TIME_LIMIT):
                    return
                for subject in rest:
                    if not (message := child.next_message(_TIME_LIMIT)):
                        hang = f"it hung for {_TIME_LIMIT:g} seconds"
                        self._record(subject, (hang if child.hung else child.describe_crash(), None))
                        break
                    self._record(subject, tuple(message["outcome"]))

    def _judge_here(self, subject: Subject) -> None:
        _log.info("No child process can open %s, so %s is probed here.", self._device.name, subject.name)
        # This comes first, so that a driver which ends the process does not end the next one too.
        self._store(subject, ("it ended the process that probed it", None))
        try:
            self._record(subject, judge(subject, self._device, self._capabilities, shortest_seconds))
        except BaseException:
            disk_cache.write(self._entries[subject], b"")
            raise

    @cached_property
    def verdicts(self) -> list[Verdict]:
        with Stage("checking the matrix units"):
            self._thread.join()
            # A frozen program can start no child, and a GPU may be set to serve one process at a time.
            for subject in self.untried:
                self._judge_here(subject)
        failed = {(each.name, each.arithmetic) for each, (fault, _) in self._outcomes.items() if fault}
        verdicts = []
        for subject in self._subjects:
            fault, speedup = self._outcomes[subject]
            lacking = [name for name in subject.unit.builds_on if (name, subject.arithmetic) in failed]
            fault = fault or (f"it builds on {lacking[0]}" if lacking else None)
            verdicts.append(Verdict(subject.name, subject.arithmetic, fault, speedup))
        return verdicts

    @cached_property
    def choice(self) -> _Choice:
        """For the subjects of one arithmetic. It warns of each that had to be passed over."""
        unit, can_chain = None, False
        for subject, verdict in zip(self._subjects, self.verdicts, strict=True):
            if unit and not subject.chained:
                continue
            if verdict.fault:
                message = "%s falls back from %s for %s: %s. `anycl doctor` tries it again."
                _log.warning(message, self._device.name, verdict.name, verdict.arithmetic, verdict.fault)
                # To lose the race is no defect, and must not keep the device's plans from being stored.
                self._device.has_fallen_back |= verdict.speedup is None
            elif subject.chained:
                can_chain = True
            else:
                unit = subject.unit
        return _Choice(unit, can_chain)


@cache
def _probe(device: OpenCLDevice, arithmetic: str, capabilities: Capabilities) -> _Probe:
    return _Probe(device, capabilities, _subjects(arithmetic, capabilities))


def unit_verdicts(device: Device, *, refresh: bool = False) -> list[Verdict]:
    """Every unit that the device should have, in each arithmetic, the best first. `refresh` probes afresh."""
    if not isinstance(device, OpenCLDevice):
        return []
    if refresh:
        _probe.cache_clear()
    arithmetics = dict.fromkeys(name for unit in UNITS.values() for name in unit.arithmetics)
    subjects = [subject for name in arithmetics for subject in _subjects(name, device.capabilities)]
    return _Probe(device, device.capabilities, subjects, refresh=refresh).verdicts


# While `overlapping_probes` is in force, the choices that were assumed before their probes had ended.
_assumed: ContextVar[dict[_Probe, _Choice] | None] = ContextVar("assumed", default=None)


def _chosen(device: OpenCLDevice, arithmetic: str, capabilities: Capabilities) -> _Choice:
    if not (units := candidates(arithmetic, capabilities)):
        return _Choice(None, can_chain=False)
    probe, assumed = _probe(device, arithmetic, capabilities), _assumed.get()
    if assumed is not None and units[0].is_proven(capabilities) and (probe in assumed or probe.untried):
        return assumed.setdefault(probe, _Choice(units[0], units[0].can_be_chained))
    return probe.choice


def matrix_unit(device: Device, arithmetic: str, capabilities: Capabilities) -> Unit | None:
    """The best unit that passes its probe on this device, if any does."""
    assert isinstance(device, OpenCLDevice)
    return _chosen(device, arithmetic, capabilities).unit


def dot_unit(device: Device, capabilities: Capabilities) -> DotUnit:
    """The best dot product of bytes that passes its probe, or else the one in plain C."""
    unit = matrix_unit(device, DOT_ARITHMETIC, capabilities)
    return unit if isinstance(unit, DotUnit) else PORTABLE_DOT


def can_chain(device: OpenCLDevice, arithmetic: str, capabilities: Capabilities) -> bool:
    """Whether a chain with a product in this arithmetic passes its probe."""
    return _chosen(device, arithmetic, capabilities).can_chain


def overlapping_probes(compile: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a function that builds kernels, and runs none, go ahead as if the proven units had passed.

    Their probes then add nothing to a cold start. Should one fail, the function is called again.
    """

    @wraps(compile)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        assumed: dict[_Probe, _Choice] = {}

        def all_held() -> bool:
            return all(probe.choice == choice for probe, choice in assumed.items())

        token = _assumed.set(assumed)
        try:
            result = compile(*arguments, **options)
            if all_held():
                return result
        except DeviceError:
            if all_held():
                raise
        finally:
            _assumed.reset(token)
        return wrapper(*arguments, **options)

    return wrapper
