"""Neural networks, BLAS and array code on any OpenCL device, or on NumPy where there is none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anycl.errors import DeviceError, Error, InputError, ModelError
from anycl.runtime import Device, devices, get_device

if TYPE_CHECKING:
    from anycl import nn as nn
    from anycl import optimizers as optimizers
    from anycl.array.gradients import grad, value_and_grad
    from anycl.array.jit.function import jit
    from anycl.array.user_kernel import kernel
    from anycl.model import Model, load

__all__ = [
    "Device",
    "DeviceError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "devices",
    "get_device",
    "grad",
    "jit",
    "kernel",
    "load",
    "value_and_grad",
]

# Imported at first use, so that `import anycl` stays quick.
_LAZY = {
    "Model": "anycl.model",
    "load": "anycl.model",
    "grad": "anycl.array.gradients",
    "value_and_grad": "anycl.array.gradients",
    "jit": "anycl.array.jit.function",
    "kernel": "anycl.array.user_kernel",
}


def __getattr__(name: str) -> Any:
    if name in ("language", "nn", "optimizers", "sheet"):
        return import_module(f"anycl.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'anycl' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_LAZY[name]), name)
    return value
