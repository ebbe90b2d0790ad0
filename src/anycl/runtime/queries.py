"""Asks the loader for its devices, and each device for its facts."""

import contextlib
import logging
import os
from dataclasses import fields
from typing import Any

import pyopencl as cl

from anycl.runtime.facts import DeviceFacts

_log = logging.getLogger(__name__)


def list_devices() -> list[Any]:
    """Every device of every type on every platform that answers."""
    # PoCL otherwise compiles a kernel once for its binary, and again for each kind of grid that it meets.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        _log.info("The OpenCL loader lists no platform: %s", error)
        return []
    found = []
    for platform in platforms:
        for device_type in (cl.device_type.ALL, cl.device_type.CUSTOM):  # ALL leaves out custom devices
            with contextlib.suppress(cl.Error):
                found += platform.get_devices(device_type)
    return list({device.int_ptr: device for device in found}.values())


def _ask(subject: Any, name: str) -> Any:
    try:
        return getattr(subject, name, None)
    except cl.Error:  # drivers refuse optional queries with all sorts of codes
        return None


def _host_simd() -> str:
    from numpy._core._multiarray_umath import __cpu_features__ as features

    names = {"AVX512_SKX": "avx512", "AVX": "avx2", "SSE2": "sse", "ASIMD": "neon"}
    return next((simd for feature, simd in names.items() if features.get(feature)), "")


def read_facts(device: Any) -> DeviceFacts:
    record = {field.name: _ask(device, field.name) for field in fields(DeviceFacts)}
    kinds = (name for name in ("GPU", "ACCELERATOR", "CPU") if device.type & getattr(cl.device_type, name))
    record["type"] = next(kinds, "CUSTOM")
    record["platform_name"] = _ask(device.platform, "name")
    record["platform_version"] = _ask(device.platform, "version")
    for flag in ("host_unified_memory", "endian_little"):
        record[flag] = None if record[flag] is None else bool(record[flag])
    if record["type"] == "CPU":
        record["host_simd"] = _host_simd()
    if "cl_nv_device_attribute_query" in (record["extensions"] or "").split():
        major, minor = (
            _ask(device, "compute_capability_major_nv"),
            _ask(device, "compute_capability_minor_nv"),
        )
        record["compute_capability"] = 10 * (major or 0) + (minor or 0)
        record["kernel_exec_timeout"] = _ask(device, "kernel_exec_timeout_nv") != 0
    return DeviceFacts.from_record(record)
