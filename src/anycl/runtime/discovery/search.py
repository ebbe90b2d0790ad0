"""Finds the OpenCL devices that work, once in a process. Only drivers that passed a probe are loaded."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from anycl.runtime.child import can_start_child
from anycl.runtime.discovery import pocl
from anycl.runtime.discovery.drivers import Driver, System, find_drivers, loader_settings
from anycl.runtime.discovery.probe import Report, probe
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.opencl_device import OpenCLDevice


@dataclass(frozen=True)
class LeftOut:
    """A driver or a device that is not used. It is `broken` if it crashed, hung or answered wrongly."""

    subject: str
    reason: str
    broken: bool = False

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"


@dataclass
class Discovery:
    """The drivers that were found, the usable devices, best first, and what was left out."""

    system: System
    drivers: list[Driver] = field(default_factory=list)
    devices: list[OpenCLDevice] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)


_lock = threading.RLock()
_found: Discovery | None = None
_best: OpenCLDevice | None = None  # from `best_device`, which runs before the other drivers are probed


def discover(*, refresh: bool = False) -> Discovery:
    """This process's devices. If this is the first call, `refresh` tries every driver afresh."""
    global _found
    with _lock:
        if _found is None:
            _found = search(System.current(), refresh=refresh, best=_best)
        return _found


def best_device() -> OpenCLDevice | None:
    """The best device, by one probe that leaves the others untried.

    None if anything is amiss, or if `discover` has run: its list is then the answer.
    """
    global _best
    with _lock:
        if _best is None and _found is None:
            with contextlib.suppress(ImportError, OSError):  # `discover` meets it again, and reports it
                _best = _search_for_best(System.current())
        return _best if _found is None else None


def probed_facts(handle: Any) -> DeviceFacts:
    """The facts of a caller's pyopencl device, with what a probe found if the device has passed one."""
    from anycl.runtime.discovery.queries import read_facts

    facts, best = read_facts(handle), best_device()
    known = [best] if best and best.facts.identity == facts.identity else discover().devices
    probed = (device.facts for device in known if device.facts.identity == facts.identity)
    return facts.with_findings(next(probed, facts))


def _search_for_best(system: System) -> OpenCLDevice | None:
    if system.pyopencl is None or not can_start_child():
        return None
    drivers = find_drivers(system)
    pocl.prepare_environment()

    def work_meanwhile(message: dict[str, Any]) -> None:
        """Save time by repeating in this process each step that the child has just survived."""
        if message["step"] == "list":
            import_module("anycl.runtime.discovery.queries")
        elif message["step"] == "try" and DeviceFacts.from_record(message["facts"]).driver == "nvidia":
            _load(drivers)  # it is slow to start; any other driver is loaded only after it has passed

    for passed in probe(drivers, system, best_only=True, on_step=work_meanwhile).usable:
        from anycl.runtime.discovery.queries import best_of

        for handle, facts in best_of(_load(drivers)):
            if facts.identity == passed.identity:
                return OpenCLDevice(handle, facts.with_findings(passed))
    return None


def search(system: System, *, refresh: bool = False, best: OpenCLDevice | None = None) -> Discovery:
    """Probe the system's drivers, then load those that passed. `best` is in use already, and is kept."""
    found = Discovery(system, find_drivers(system), [best] if best else [])
    if system.pyopencl is None:
        found.left_out.append(LeftOut("pyopencl", "it is not installed"))
        return found
    try:
        pocl.prepare_environment()
        if can_start_child():
            usable = _load_probed(found, refresh)
        else:
            usable = [(handle, facts) for handle, facts in _load(found.drivers) if not facts.refusal]
    except (ImportError, OSError) as error:
        found.left_out.append(LeftOut("OpenCL", f"it cannot be started: {error}", broken=True))
        return found
    ordinals = Counter((device.name, device.platform) for device in found.devices)
    usable = [device for device in usable if best is None or device[0] != best.handle]
    for handle, facts in sorted(usable, key=lambda device: device[1].rank):
        found.devices.append(OpenCLDevice(handle, facts, ordinal=ordinals[facts.name, facts.platform_name]))
        ordinals[facts.name, facts.platform_name] += 1
    return found


def _load(drivers: Sequence[Driver]) -> list[tuple[Any, DeviceFacts]]:
    from anycl.runtime.discovery import queries

    with loader_settings(drivers) as settings:
        return queries.list_devices(settings)


def _load_probed(found: Discovery, refresh: bool) -> list[tuple[Any, DeviceFacts]]:
    reports = _probe_each(found, refresh)
    found.left_out = [item for driver, report in reports.items() for item in _left_out_of(driver, report)]
    drivers = _compatible(found, reports, refresh)
    listed = _load(drivers) if drivers else []
    judged = {verdict.facts.identity for report in reports.values() for verdict in report.verdicts}
    if not refresh and any(facts.identity not in judged for _, facts in listed):
        return _load_probed(found, refresh=True)  # a driver changed in a way that its files did not show
    usable = []
    # A driver that is installed twice gives the same verdicts twice, but the loader lists its devices once.
    distinct = {
        tuple(v.facts.identity for v in reports[driver].verdicts): reports[driver] for driver in drivers
    }
    for verdict in (verdict for report in distinct.values() for verdict in report.verdicts):
        match = next((device for device in listed if device[1].identity == verdict.facts.identity), None)
        if match is not None:
            listed = [device for device in listed if device is not match]
        if verdict.fault or verdict.facts.refusal:
            continue
        if match is None:
            reason = "it works in a new process, but this one's OpenCL loader does not list it"
            found.left_out.append(LeftOut(verdict.facts.name, reason, broken=True))
        else:
            usable.append((match[0], match[1].with_findings(verdict.facts)))
    return usable


def _probe_each(found: Discovery, refresh: bool) -> dict[Driver, Report]:
    """Probe side by side, so that several hangs cost one wait. Daemon threads do not hold up Ctrl-C."""
    results: dict[Driver, Report | Exception] = {}

    def probe_one(driver: Driver) -> None:
        try:
            results[driver] = probe([driver], found.system, refresh=refresh)
        except Exception as error:  # raised again below, in the caller's thread
            results[driver] = error

    threads = [threading.Thread(target=probe_one, args=(driver,), daemon=True) for driver in found.drivers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    reports = {}
    for driver in found.drivers:
        result = results[driver]
        if isinstance(result, Exception):
            raise result
        reports[driver] = result
    return reports


def _left_out_of(driver: Driver, report: Report) -> list[LeftOut]:
    if report.fault:
        return [LeftOut(driver.name, report.fault, broken=not report.fault.startswith("it does not load"))]
    if not report.verdicts:
        return [LeftOut(driver.name, "it has no device" if driver.library else "no driver lists a device")]
    return [
        LeftOut(verdict.facts.name, reason, broken=verdict.fault is not None)
        for verdict in report.verdicts
        if (reason := verdict.fault or verdict.facts.refusal)
    ]


def _compatible(found: Discovery, reports: dict[Driver, Report], refresh: bool) -> list[Driver]:
    """The best set of working drivers that also work in one process, where two copies of LLVM may not."""
    working = [driver for driver, report in reports.items() if report.usable]
    working.sort(key=lambda driver: min(facts.rank for facts in reports[driver].usable))

    def work_together(drivers: list[Driver]) -> bool:
        if len(drivers) < 2:
            return True
        alone = {facts.identity for driver in drivers for facts in reports[driver].usable}
        return alone <= {facts.identity for facts in probe(drivers, found.system, refresh=refresh).usable}

    if work_together(working):
        return working
    kept: list[Driver] = []
    for driver in working:
        if work_together([*kept, driver]):
            kept.append(driver)
        else:
            others = " and ".join(other.name for other in kept)
            reason = f"it fails beside {others}; to use it alone, set OCL_ICD_VENDORS={driver.library}"
            found.left_out.append(LeftOut(driver.name, reason, broken=True))
    return kept


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
