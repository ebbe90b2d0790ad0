"""ONNX Runtime's Python interface, on anycl. `install()` makes it answer to `import onnxruntime`."""

import logging
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from anycl.errors import DeviceError, Error, InputError, ModelError
from anycl.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from anycl.onnxruntime.session import PROVIDERS, InferenceSession, ModelMetadata, NodeArg
from anycl.onnxruntime.values import IOBinding, OrtValue
from anycl.runtime import get_device as _get_device

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
__version__ = "1.32.0"  # of the interface that this follows; programs compare it with numbers

_log = logging.getLogger(__name__)
_ERRORS = {
    "Fail": Error,
    "RuntimeException": Error,
    "EPFail": DeviceError,
    "InvalidArgument": InputError,
    "InvalidGraph": ModelError,
    "InvalidProtobuf": ModelError,
    "NoSuchFile": ModelError,
    "NotImplemented": ModelError,
}


def get_available_providers() -> list[str]:
    return list(PROVIDERS)


get_all_providers = get_available_providers


def get_device() -> str:
    return "GPU" if _get_device().kind == "gpu" else "CPU"


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    """Fix the numbers of random operators without a seed of their own, in sessions made from now on."""
    InferenceSession._seed = seed


def _ignored(*arguments: Any, **options: Any) -> None:
    """Accepted and ignored: anycl has no telemetry or DLLs, and logs through `logging`."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignored
set_default_logger_severity = set_default_logger_verbosity = _ignored


def install() -> None:
    """From now on, `import onnxruntime` in this process gives this module."""
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime") is this:
        return
    if sys.modules.get("onnxruntime") is not None:
        _log.warning(
            "onnxruntime was imported before install(); modules that already hold it go on using it."
        )
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = this
    # Programs take ONNX Runtime's exceptions, and sometimes its classes, from these.
    contents = {name: getattr(this, name) for name in __all__} | _ERRORS
    for name in ("", ".onnxruntime_pybind11_state", "._pybind_state", ".onnxruntime_inference_collection"):
        spec = ModuleSpec(f"onnxruntime.capi{name}", None, is_package=not name)
        module = sys.modules[spec.name] = module_from_spec(spec)
        vars(module).update(contents)
        parent, _, child = spec.name.rpartition(".")
        setattr(sys.modules[parent], child, module)
