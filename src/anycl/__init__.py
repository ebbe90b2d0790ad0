"""Neural networks, BLAS and array code on any OpenCL device, or on NumPy where there is none."""

from anycl.errors import DeviceError, Error, InputError, ModelError

__all__ = ["DeviceError", "Error", "InputError", "ModelError"]
