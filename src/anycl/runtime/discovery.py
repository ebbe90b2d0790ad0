"""Finds the OpenCL devices that work, once in a process."""

import functools
from dataclasses import dataclass, field

from anycl.runtime.opencl_device import OpenCLDevice


@dataclass
class Discovery:
    """The usable devices, best first, and what was left out with the reason."""

    devices: list[OpenCLDevice] = field(default_factory=list)
    left_out: list[tuple[str, str]] = field(default_factory=list)


@functools.cache
def discover() -> Discovery:
    found = Discovery()
    try:
        from anycl.runtime import queries
    except (ImportError, OSError) as error:
        found.left_out.append(("pyopencl", str(error)))
        return found
    for handle in queries.list_devices():
        facts = queries.read_facts(handle)
        if facts.refusal:
            found.left_out.append((facts.name, facts.refusal))
        else:
            found.devices.append(OpenCLDevice(handle, facts))
    found.devices.sort(key=lambda device: device.facts.rank)
    return found
