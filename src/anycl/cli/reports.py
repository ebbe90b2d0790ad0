"""What commands print: JSON, and the device and inputs."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from anycl.cli.saving import standard_array
from anycl.cli.shapes import shape_text
from anycl.runtime import Device


def print_json(report: Any) -> None:
    print(json.dumps(_plain(report), allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that float() and JavaScript's Number() read."""
    if isinstance(value, np.ndarray | np.generic):
        value = standard_array(np.asarray(value)).tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def device_json(device: Device) -> dict[str, str]:
    return {"name": device.name, "kind": device.kind}


def device_text(device: Device) -> str:
    return "NumPy, without OpenCL" if device.kind == "numpy" else f"{device.name} ({device.kind})"


def array_json(array: np.ndarray) -> dict[str, Any]:
    return {"dtype": str(array.dtype), "shape": array.shape}


def array_text(array: np.ndarray) -> str:
    return f"{array.dtype} {shape_text(array.shape)}"


def print_setting(device: Device, inputs: Mapping[str, np.ndarray]) -> None:
    print(f"Device: {device_text(device)}")
    for name, array in inputs.items():
        print(f"Input {name}: {array_text(array)}")


def setting_json(device: Device, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return {
        "device": device_json(device),
        "inputs": {name: array_json(array) for name, array in inputs.items()},
    }
