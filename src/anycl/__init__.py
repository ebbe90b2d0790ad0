"""Neural networks, BLAS and array code on any OpenCL device, or on NumPy where there is none."""

from anycl.errors import DeviceError, Error, InputError, ModelError
from anycl.runtime import Device, devices, get_device

__all__ = ["Device", "DeviceError", "Error", "InputError", "ModelError", "devices", "get_device"]
