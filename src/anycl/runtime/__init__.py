"""Devices, their capabilities, memory, programs and caches: the only part of anycl that calls OpenCL."""

from anycl.runtime.capabilities import Capabilities, capabilities_of
from anycl.runtime.device import Device, DeviceStats
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.launch import Launch
from anycl.runtime.memory import Buffer
from anycl.runtime.opencl_device import OpenCLDevice
from anycl.runtime.prelude import prelude
from anycl.runtime.selection import devices, get_device
from anycl.runtime.source import BuildError, KernelLimitError, KernelSource

__all__ = [
    "Buffer",
    "BuildError",
    "Capabilities",
    "Device",
    "DeviceFacts",
    "DeviceStats",
    "KernelLimitError",
    "KernelSource",
    "Launch",
    "OpenCLDevice",
    "capabilities_of",
    "devices",
    "get_device",
    "prelude",
]
