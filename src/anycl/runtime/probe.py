"""Tries drivers in a child process with a time limit, and remembers the verdicts.

A pass stands until the driver or its surroundings change. A crash or a wrong answer is cheap to see again,
so it is never stored. A hang is dear, so it is believed for some minutes.
"""

import dataclasses
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anycl.runtime import disk_cache, pocl, trial
from anycl.runtime.child import Child
from anycl.runtime.drivers import Driver, System, loader_settings
from anycl.runtime.facts import DeviceFacts

# Seconds allowed for the step that the child has announced.
TIME_LIMITS = {"start": 120.0, "list": 20.0, "try": 45.0, "tried": 20.0}

_VERSION = 3  # of the stored report, and of the checks behind it
_HANG_SECONDS = 600
_EMPTY_SECONDS = 24 * 3600
_DRIVER_VARIABLES = re.compile(
    r"(POCL|RUSTICL|OCLGRIND|CLVK|CUDA|NVIDIA|HSA|ROCR?|HIP|GPU|AMD|MESA|LP|ZE|NEO|OCL|CL_CONFIG|LD|DYLD)_"
)


@dataclass
class Verdict:
    """One device's facts, and why it cannot be used if it cannot."""

    facts: DeviceFacts
    fault: str | None = None


@dataclass
class Report:
    """What a probe saw. `fault` says why the drivers themselves cannot be loaded."""

    verdicts: list[Verdict] = field(default_factory=list)
    fault: str | None = None
    hung: bool = False

    @property
    def usable(self) -> list[DeviceFacts]:
        good = [verdict.facts for verdict in self.verdicts if not (verdict.fault or verdict.facts.refusal)]
        return [] if self.fault else good


def probe(
    drivers: Sequence[Driver],
    system: System,
    *,
    refresh: bool = False,
    best_only: bool = False,
    on_step: Callable[[dict[str, Any]], object] = lambda message: None,
) -> Report:
    """The report on these drivers, loaded together: on all their devices, or on the best alone.

    `on_step` is told of each step that the child begins, so that the caller can work meanwhile.
    """
    entry = disk_cache.entry_name("probe", _VERSION, best_only, _fingerprint(drivers, system))
    if not refresh and (stored := disk_cache.read(entry)):
        record = json.loads(stored)
        if record["lifetime"] is None or 0 <= time.time() - record["time"] < record["lifetime"]:
            verdicts = [
                Verdict(DeviceFacts.from_record(item["facts"]), item["fault"]) for item in record["verdicts"]
            ]
            return Report(verdicts, record["fault"], record["hung"])
    report = Report()
    while _run_child(drivers, report, best_only, on_step) and not best_only:
        pass
    lifetime: float | None = None if report.verdicts else _EMPTY_SECONDS
    if report.fault or any(verdict.fault for verdict in report.verdicts):
        lifetime = _HANG_SECONDS if report.hung else 0
    record = {**dataclasses.asdict(report), "time": time.time(), "lifetime": lifetime}
    disk_cache.write(entry, json.dumps(record).encode(), quiet=True)
    return report


def _fingerprint(drivers: Sequence[Driver], system: System) -> object:
    """Everything cheap to read whose change could change a verdict."""
    files = [file for driver in drivers for file in driver.files]
    # Some drivers link with the system's linker, and any may depend on a library that an update replaced.
    files += [
        shutil.which("ld") or "",
        str(system.root / "etc/ld.so.cache"),
        f"{system.pyopencl}/__init__.py",
    ]
    nodes = [
        node
        for pattern in ("dri/*", "nvidia*", "kfd", "dxg", "mali*")
        for node in system.root.glob(f"dev/{pattern}")
    ]
    variables = {
        name: value
        for name, value in system.environment.items()
        if _DRIVER_VARIABLES.match(name) and name not in pocl.MANAGED_VARIABLES
    }
    return (
        [(driver.name, driver.library) for driver in drivers],
        [_stamp(file) for file in files],
        sorted((str(node), os.access(node, os.R_OK | os.W_OK)) for node in nodes),
        sorted(variables.items()),
        system.release,
    )


def _stamp(file: str) -> object:
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return status.st_size, int(status.st_mtime)  # no more than survives in a container image


def _run_child(
    drivers: Sequence[Driver], report: Report, best_only: bool, on_step: Callable[[dict[str, Any]], object]
) -> bool:
    """Add to the report. True if a device ended the child, so that those after it are still to try."""
    step, limits = "start", dict(TIME_LIMITS)
    if best_only:  # giving up early costs little, since each driver is then tried alone
        limits["list"] /= 3
    with loader_settings(drivers) as settings:
        request = {
            "settings": settings,
            "libraries": [driver.library for driver in drivers if driver.library],
            "first": len(report.verdicts),
            "best_only": best_only,
        }
        with Child(trial.main, request) as child:
            while message := child.next_message(limits[step]):
                step = message["step"]
                on_step(message)
                if step == "try":
                    report.verdicts.append(Verdict(DeviceFacts.from_record(message["facts"])))
                elif step == "tried":
                    facts = dataclasses.replace(
                        report.verdicts[-1].facts, failed_probes=tuple(message["lacks"])
                    )
                    report.verdicts[-1] = Verdict(facts, message["reason"])
                elif step != "list":
                    report.fault = message.get("reason")
                    return False
            report.hung |= child.hung
            ending = f"it hung for {limits[step]:g} seconds" if child.hung else child.describe_crash()
    if step == "try":
        report.verdicts[-1].fault = ending
    else:
        report.fault = ending
    return step == "try"
