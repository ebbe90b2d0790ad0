"""Tries drivers in a child process with a time limit, and remembers the verdicts.

A pass stands until the driver or its surroundings change. A crash or a wrong answer is quick to see again,
so every process tries again. Probing a driver that hangs takes 20 s, so that verdict is kept for ten minutes.
"""

import dataclasses
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anycl.runtime import disk_cache
from anycl.runtime.child import Child
from anycl.runtime.discovery import pocl
from anycl.runtime.discovery.drivers import Driver, System, libraries_of, loader_settings
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.progress import Stage

# Seconds allowed for the step that the child has announced.
TIME_LIMITS = {"start": 120.0, "list": 20.0, "listed": 20.0, "try": 45.0, "check": 45.0, "tried": 20.0}

_log = logging.getLogger(__name__)
_VERSION = 4  # of the stored report, and of the checks behind it
_HANG_SECONDS = 600
_DOUBT_SECONDS = 24 * 3600
_LOADER_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")  # which only choose the drivers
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
    files: list[str] = field(default_factory=list)  # the libraries that the drivers loaded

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
    report = None if refresh else _stored(entry)
    if report is None:
        report = Report()
        fatal: list[list[str]] = []
        with Stage("checking the OpenCL drivers"):
            while _run_child(drivers, report, fatal, best_only, on_step):
                pass
        _store(entry, report)
        for facts in report.usable:
            if facts.failed_probes:
                _log.warning(
                    "%s failed its check of %s, so anycl uses simpler kernels there.",
                    facts.name,
                    facts.failures,
                )
    for facts in report.usable:
        pocl.link_built_ins(libraries_of(drivers), facts)
    return report


def _stored(entry: str) -> Report | None:
    record = json.loads(disk_cache.read(entry) or "null")
    if not record or record["stamps"] != list(map(_stamp, record["files"])):
        return None
    if record["lifetime"] is not None and not 0 <= time.time() - record["time"] < record["lifetime"]:
        return None
    verdicts = [Verdict(DeviceFacts.from_record(item["facts"]), item["fault"]) for item in record["verdicts"]]
    return Report(verdicts, record["fault"], record["hung"], record["files"])


def _store(entry: str, report: Report) -> None:
    # A device may yet appear, and a feature that hung may only have met a busy machine.
    lifetime = _DOUBT_SECONDS if report.hung or not report.verdicts else None
    if report.fault or any(verdict.fault for verdict in report.verdicts):
        lifetime = _HANG_SECONDS if report.hung else 0
    validity = {"time": time.time(), "lifetime": lifetime, "stamps": list(map(_stamp, report.files))}
    disk_cache.write(entry, json.dumps(dataclasses.asdict(report) | validity).encode(), quiet=True)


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
        if _DRIVER_VARIABLES.match(name) and name not in (*pocl.MANAGED_VARIABLES, *_LOADER_VARIABLES)
    }
    return (
        [(driver.name, driver.library) for driver in drivers],
        # The links to PyPI's PoCL lie in a folder that is named for the processor.
        [library.split(os.sep)[-4:] for library in libraries_of(drivers)],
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
    return [status.st_size, int(status.st_mtime)]  # no more than survives in a container image


def _run_child(
    drivers: Sequence[Driver],
    report: Report,
    fatal: list[list[str]],
    best_only: bool,
    on_step: Callable[[dict[str, Any]], object],
) -> bool:
    """Add to the report. True if the child ended early, and another is to carry on.

    `fatal` collects the sets of features that ended a child on the device that is next to try.
    """
    from anycl.runtime.discovery import checks

    last: dict[str, Any] = {"step": "start"}
    limits = dict(TIME_LIMITS)
    if best_only:  # giving up early costs little, since each driver is then tried alone
        limits["list"] /= 3
    with loader_settings(drivers) as settings:
        request = {
            "settings": settings,
            "libraries": libraries_of(drivers),
            "first": len(report.verdicts),
            "fatal": fatal,
            "best_only": best_only,
        }
        with Child(checks.main, request) as child:
            while message := child.next_message(limits[last["step"]]):
                last = message
                on_step(message)
                match message["step"]:
                    case "listed":
                        report.files = message["files"]
                    case "try":
                        facts = DeviceFacts.from_record(message["facts"])
                    case "tried":
                        report.verdicts.append(
                            Verdict(DeviceFacts.from_record(message["facts"]), message["reason"])
                        )
                        fatal.clear()
                    case "done" | "failed":
                        report.fault = message.get("reason")
                        return False
            report.hung |= child.hung
            ending = f"it hung for {limits[last['step']]:g} seconds" if child.hung else child.describe_crash()
    if last.get("features"):
        fatal.append(last["features"])
        return True
    if last["step"] not in ("try", "check"):
        report.fault = ending
        return False
    report.verdicts.append(Verdict(facts, ending))
    fatal.clear()
    return not best_only
