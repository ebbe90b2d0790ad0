"""Answers `torch.accelerator`, through which libraries such as accelerate reach a device of any kind.

PyTorch would ask an allocator, which only a device in C++ can give it, and then fail or crash.
"""

import os
from typing import Any

import torch

from anycl.aten.memory import DEVICE_TYPE
from anycl.torch import device_module


def _statistics(index: int) -> dict[str, Any]:
    peak = device_module.max_memory_reserved(index)
    return {
        "allocated_bytes": {"all": {"current": device_module.memory_allocated(index), "peak": peak}},
        "reserved_bytes": {"all": {"current": device_module.memory_reserved(index), "peak": peak}},
    }


def install() -> None:
    answers = {
        "setDeviceIndex": device_module.set_device,
        "synchronizeDevice": device_module.synchronize,
        "isAllocatorInitialized": device_module.is_initialized,
        "emptyCache": device_module.empty_cache,
        "emptyHostCache": lambda: None,  # no memory is pinned
        "getDeviceStats": _statistics,
        "resetPeakStats": device_module.reset_peak_memory_stats,
        "resetAccumulatedStats": lambda _: None,  # no totals are kept
        "getMemoryInfo": device_module.mem_get_info,
    }
    for name, answer in answers.items():
        setattr(torch._C, f"_accelerator_{name}", answer)
    # transformers knows devices from a list. It would keep batches on the host while the model is here, and
    # refuse to load a model onto a device for which it can fetch no compiled layers.
    os.environ.setdefault("ACCELERATE_TORCH_DEVICE", DEVICE_TYPE)
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
