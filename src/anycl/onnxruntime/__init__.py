"""ONNX Runtime's Python interface, on anycl. `install()` makes it answer to `import onnxruntime`."""

import importlib
import sys
from typing import Any

from anycl.onnxruntime import imports
from anycl.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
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
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
__version__ = "1.32.0"  # of the interface that this follows; programs compare it with numbers


def get_available_providers() -> list[str]:
    return list(PROVIDERS)


get_all_providers = get_available_providers


def get_device() -> str:
    return "GPU" if _get_device().kind == "gpu" else "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"anycl, with the interface of ONNX Runtime {__version__}"


def set_seed(seed: int) -> None:
    """Fix the numbers of random operators without a seed of their own, in sessions made from now on."""
    InferenceSession._seed = seed


def _ignored(*arguments: Any, **options: Any) -> None:
    """Accepted and ignored: anycl uses `logging`, and has no telemetry, DLLs, thread pools or arenas."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignored
set_default_logger_severity = set_default_logger_verbosity = _ignored
create_and_register_allocator = set_global_thread_pool_sizes = _ignored


def install() -> None:
    """From now on, `import onnxruntime` in this process gives this module."""
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime") is not this:
        imports.answer_with(this, {name: getattr(this, name) for name in __all__})


def __getattr__(name: str) -> Any:
    """For `from onnxruntime import quantization`, which Python would look for under our own name."""
    if name in imports.SUBPACKAGES and sys.modules.get("onnxruntime") is sys.modules[__name__]:
        return importlib.import_module(f"onnxruntime.{name}")
    raise AttributeError(f"anycl's onnxruntime has no {name!r}")
