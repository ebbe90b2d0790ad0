"""Lists devices and chooses one."""

import contextlib
import copyreg
import logging
import os
import re
from collections import deque
from typing import Any

from anycl.errors import DeviceError, InputError
from anycl.runtime.device import NUMPY_DEVICE, Device
from anycl.runtime.opencl_device import OpenCLDevice, by_queue

_log = logging.getLogger(__name__)
_best: Device | None = None
# A caller holds its queue and not our device, which would lose its kernels between calls.
_recently_wrapped: deque[OpenCLDevice] = deque(maxlen=8)


def devices() -> list[Device]:
    """Every usable device, best first. The NumPy device is always there, last."""
    from anycl.runtime.discovery.search import discover

    return [*discover().devices, NUMPY_DEVICE]


def get_device(spec: "str | Device | None" = None) -> Device:
    """The device that `spec` names; for None, the one that ANYCL_DEVICE names, else the best.

    `spec` is a kind ("gpu", "accelerator", "cpu", "numpy"), a kind and a number ("gpu:1"), or part of a
    device's or platform's name. A device that was named is never replaced by another.
    """
    if isinstance(spec, Device):
        return spec
    origin = ""
    if spec is None:
        spec, origin = os.environ.get("ANYCL_DEVICE", ""), " (from ANYCL_DEVICE)"
        if not spec.strip():
            return _best or _choose_best()
    if not isinstance(spec, str):
        raise DeviceError(f"A device is chosen by a Device or by text such as 'gpu:1', not by {spec!r}")
    wanted = spec.strip().lower()
    if wanted == "numpy":
        return NUMPY_DEVICE
    if wanted.removesuffix(":0") in ("gpu", "accelerator", "cpu"):
        best = _best_alone()
        if best and best.kind == wanted.removesuffix(":0"):
            return best
    matches = _matches(wanted)
    if len(matches) > 1:
        raise DeviceError(f"{spec!r}{origin} matches more than one device:\n{_listing(matches)}")
    if not matches:
        raise DeviceError(f"No device matches {spec!r}{origin}. {_what_exists()}")
    return matches[0]


def selector(device: Device) -> str:
    """The short text that chooses a listed device, such as "gpu:1"."""
    if device.kind == "numpy":
        return "numpy"
    return f"{device.kind}:{[other for other in devices() if other.kind == device.kind].index(device)}"


def find_device(name: str, platform: str, ordinal: int) -> Device:
    """The device that a pickle names. Drivers list devices in no stable order, so numbers would not do."""
    best = _best_alone()  # which spares a probe of every other driver
    if best and (best.name, best.platform, best.ordinal) == (name, platform, ordinal):
        return best
    for device in devices():
        if (device.name, device.platform, getattr(device, "ordinal", 0)) == (name, platform, ordinal):
            return device
    raise DeviceError(f"This process has no device {name} under {platform}. {_what_exists()}")


def _pickled(device: OpenCLDevice) -> tuple[Any, ...]:
    if device.real is not None:
        return OpenCLDevice.simulating, (device.real, device.capabilities)
    return find_device, (device.name, device.platform, device.ordinal)


copyreg.pickle(OpenCLDevice, _pickled)


def device_of_queue(queue: Any) -> OpenCLDevice:
    """The device that enqueues on the caller's pyopencl queue."""
    from anycl.runtime.discovery.search import probed_facts
    from anycl.runtime.opencl import cl

    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise InputError("anycl needs an in-order command queue, and this one is out of order")
    device = by_queue.get(queue.int_ptr)
    if device is None:
        device = by_queue[queue.int_ptr] = OpenCLDevice(queue.device, probed_facts(queue.device), queue=queue)
        device.open()  # which takes hold of the queue's context
        _recently_wrapped.append(device)
    return device


def _best_alone() -> OpenCLDevice | None:
    from anycl.runtime.discovery.search import best_device

    return best_device()


def _matches(wanted: str) -> list[Device]:
    listed = devices()
    if by_kind := re.fullmatch(r"(gpu|accelerator|cpu|numpy)(?:\s*:\s*([0-9]{1,9}))?", wanted):
        number = int(by_kind[2] or 0)
        return [device for device in listed if device.kind == by_kind[1]][number : number + 1]
    exact = [device for device in listed if device.name.lower() == wanted]
    return exact or [device for device in listed if wanted and wanted in _names(device)]


def _names(device: Device) -> str:
    names = [device.name, device.platform]
    if isinstance(device, OpenCLDevice) and device.facts.driver == "pocl":
        names.append("pocl")  # what everybody calls "Portable Computing Language"
    return "\n".join(names).lower()


def _listing(listed: list[Device]) -> str:
    return "\n".join(f"  {selector(device)}: {device.name} ({device.platform})" for device in listed)


def _left_out(*, only_broken: bool = False) -> list[str]:
    from anycl.runtime.discovery.search import discover

    return [str(item) for item in discover().left_out if item.broken or not only_broken]


def _what_exists() -> str:
    left_out = "".join(f"\n  {line}" for line in _left_out())
    return f"The devices are:\n{_listing(devices())}" + (f"\nLeft out:{left_out}" if left_out else "")


def _choose_best() -> Device:
    global _best
    if best := _best_alone():
        with contextlib.suppress(DeviceError):  # met again below, where another device takes its place
            best.open()
            _best = best
            return best
    listed = devices()
    with NUMPY_DEVICE.lock:  # so that threads that start together warn once
        if _best is None:
            _best = _first_that_opens(listed)
        return _best


def _first_that_opens(listed: list[Device]) -> Device:
    failures: list[str] = []
    for device in listed:
        if not isinstance(device, OpenCLDevice):
            break
        try:
            device.open()
        except DeviceError as error:
            if device.forked:
                raise
            failures.append(str(error))
            continue
        if failures := failures + _left_out(only_broken=True):
            _log.warning(
                "Running on %s. Left out: %s. `anycl doctor` says more.", device.name, "; ".join(failures)
            )
        return device
    _log.warning(
        "No usable OpenCL device, so anycl is running on NumPy (%s). `anycl doctor` says what to install.",
        "; ".join(failures + _left_out()),
    )
    return NUMPY_DEVICE
