"""`anycl devices`: the devices, best first."""

import json
from dataclasses import asdict
from typing import Any

from anycl.cli.options import JsonOption
from anycl.runtime import Device, OpenCLDevice, devices
from anycl.runtime.discovery.search import discover
from anycl.runtime.memory import format_bytes
from anycl.runtime.selection import selector


def describe(device: Device) -> dict[str, Any]:
    record = {
        "name": device.name,
        "kind": device.kind,
        "selector": selector(device),
        "platform": device.platform,
    }
    if isinstance(device, OpenCLDevice):
        return {**record, "driver_version": device.facts.driver_version, **asdict(device.capabilities)}
    return {**record, "fp16": device.capabilities.fp16, "fp64": device.capabilities.fp64}


def print_device(device: Device) -> None:
    print(f"{selector(device):<8} {device.name}")
    if not isinstance(device, OpenCLDevice):
        print(f"{'':<8} on the host, without OpenCL")
        return
    capabilities = device.capabilities
    details = [
        f"{capabilities.compute_units} compute units",
        format_bytes(capabilities.global_memory),
        f"at most {format_bytes(capabilities.max_allocation)} an array",
        "float64" if capabilities.fp64 else "no float64",
        "float16 arithmetic" if capabilities.fp16 else "float16 storage",
    ]
    print(
        f"{'':<8} {device.platform} {device.facts.driver_version}"
        + ", an emulator" * device.facts.is_emulator
    )
    print(f"{'':<8} {', '.join(details)}")
    if device.facts.failed_probes:
        print(f"{'':<8} uses simpler kernels, since it failed its check of {device.facts.failures}")


def command(as_json: JsonOption = False) -> None:
    """List the devices, best first. The first column is what --device and ANYCL_DEVICE take."""
    listed = devices()
    if as_json:
        print(json.dumps([describe(device) for device in listed], indent=2))
        return
    for device in listed:
        print_device(device)
    broken = [item for item in discover().left_out if item.broken]
    for item in broken:
        print(f"\nLeft out: {item}")
    if broken or len(listed) == 1:
        print("\n`anycl doctor` says why a device is missing, and what to install.")
