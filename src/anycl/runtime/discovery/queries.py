"""Asks the loader for its devices, and each device for its facts."""

import contextlib
import ctypes
import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from anycl.runtime.discovery import pocl
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.opencl import cl, loader

_log = logging.getLogger(__name__)
_SUB_GROUP_SIZES_INTEL = 0x4108


def list_devices(settings: Mapping[str, str | None]) -> list[tuple[Any, DeviceFacts]]:
    """Every device of every type on every platform that answers, with its facts.

    The loader looks for drivers once, at its first call; `settings` are environment variables for that call.
    """
    settings = {**settings, **pocl.thread_settings()}
    before = {name: os.environ.get(name) for name in settings}
    threads = pocl.native_threads()
    _set_variables(settings)
    try:
        devices = _listed()
    finally:
        _set_variables(before)
    for handle, facts in devices:
        pocl.name_unknown_processor(handle.int_ptr, facts)
    if [facts.driver for _, facts in devices] == ["pocl"]:  # so that the new threads are no other driver's
        pocl.pin(pocl.native_threads() - threads, devices[0][1].max_compute_units)
    return devices


def _listed() -> list[tuple[Any, DeviceFacts]]:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        _log.info("The OpenCL loader lists no platform: %s", error)
        return []
    by_platform = {}
    for platform in platforms:
        handles = {}
        for device_type in (cl.device_type.ALL, cl.device_type.CUSTOM):  # ALL leaves out custom devices
            with contextlib.suppress(cl.Error):
                handles.update({handle.int_ptr: handle for handle in platform.get_devices(device_type)})
        listed = [(handle, read_facts(handle)) for handle in handles.values()]
        # A driver that is registered twice gives the same platform twice.
        by_platform[tuple(facts.identity for _, facts in listed)] = listed
    return [device for listed in by_platform.values() for device in listed]


def best_of(listed: list[tuple[Any, DeviceFacts]]) -> list[tuple[Any, DeviceFacts]]:
    """The best device that anycl would not refuse, if there is one."""
    return sorted((entry for entry in listed if not entry[1].refusal), key=lambda entry: entry[1].rank)[:1]


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _ask(subject: Any, name: str) -> Any:
    query = getattr(
        cl.device_info if isinstance(subject, cl.Device) else cl.platform_info, name.upper(), None
    )
    try:
        return query and subject.get_info(query)
    except (cl.Error, UnicodeDecodeError):  # drivers refuse optional queries with all sorts of codes
        return None


def _sub_group_sizes(device: Any, name: str) -> tuple[int, ...]:
    """pyopencl does not know this query, so it goes straight to the loader that pyopencl has loaded."""
    sizes = (ctypes.c_size_t * 16)()
    room = ctypes.c_size_t(ctypes.sizeof(sizes))
    status = loader.clGetDeviceInfo(
        ctypes.c_void_p(device.int_ptr), _SUB_GROUP_SIZES_INTEL, room, sizes, None
    )
    if status or not any(sizes):
        message = "%s does not give its sub-group sizes (status %d), so no matrix unit of it is used."
        _log.warning(message, name, status)
        return ()
    return tuple(filter(None, sizes))


def read_facts(device: Any) -> DeviceFacts:
    record = {field.name: _ask(device, field.name) for field in fields(DeviceFacts)}
    record["name"] = record["name"] or "unnamed device"
    kinds = (name for name in ("GPU", "ACCELERATOR", "CPU") if record["type"] & getattr(cl.device_type, name))
    record["type"] = next(kinds, "CUSTOM")
    record["platform_name"] = _ask(_ask(device, "platform"), "name")
    record["platform_version"] = _ask(_ask(device, "platform"), "version")
    if record["type"] == "CPU" and sys.platform == "linux":
        with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
            record["processor_flags"] = next((line for line in lines if line.startswith("flags")), "")
    for flag in ("host_unified_memory", "endian_little"):
        record[flag] = None if record[flag] is None else bool(record[flag])
    # PoCL 7 lists this extension for a CPU, and refuses its query.
    if record["type"] != "CPU" and "cl_intel_required_subgroup_size" in (record["extensions"] or "").split():
        record["sub_group_sizes"] = _sub_group_sizes(device, record["name"])
    if "cl_nv_device_attribute_query" in (record["extensions"] or "").split():
        major, minor = (
            _ask(device, "compute_capability_major_nv"),
            _ask(device, "compute_capability_minor_nv"),
        )
        record["compute_capability"] = 10 * (major or 0) + (minor or 0)
        record["kernel_exec_timeout"] = _ask(device, "kernel_exec_timeout_nv") != 0
    return DeviceFacts.from_record(record)
