"""`torch.anycl`, which is to this device what `torch.cuda` is to CUDA."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from anycl.aten import memory, seeds
from anycl.errors import DeviceError
from anycl.runtime import Device, OpenCLDevice
from anycl.runtime.memory import Pool

_initialized = True  # or `torch.utils.checkpoint` would not draw the same random numbers again


def _device(device: Any) -> Device:
    index = device if isinstance(device, int) or device is None else torch.device(device).index
    return memory.target_at(index or 0).device


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return len(memory.numbered_devices())


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    if _device(device) is not _device(0):
        raise DeviceError(
            'PyTorch takes "anycl" for "anycl:0". Name another in full, as "anycl:1", or set ANYCL_DEVICE'
        )


def device(_: Any) -> AbstractContextManager[None]:
    """PyTorch enters this around work on a tensor's device."""
    return nullcontext()


def get_device_name(device: Any = None) -> str:
    return _device(device).name


def synchronize(device: Any = None) -> None:
    _device(device).synchronize()


def memory_allocated(device: Any = None) -> int:
    return _device(device).stats().bytes_in_use


def _pool(device: Any) -> Pool | None:
    """NumPy has none."""
    return found.open().stream.pool if isinstance(found := _device(device), OpenCLDevice) else None


def memory_reserved(device: Any = None) -> int:
    return pool.bytes_held if (pool := _pool(device)) else 0


def max_memory_reserved(device: Any = None) -> int:
    return pool.most_bytes_held if (pool := _pool(device)) else 0


# An upper bound. To count the bytes in use at each allocation would slow every operator.
max_memory_allocated = max_memory_reserved


def reset_peak_memory_stats(device: Any = None) -> None:
    if pool := _pool(device):
        pool.trim(0)  # or the free blocks would count towards the next peak
        pool.most_bytes_held = pool.bytes_held


def empty_cache() -> None:
    for target in memory.targets_in_use():
        if pool := _pool(target.index):
            pool.trim(0)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The bytes that this process has left, and the total. OpenCL does not tell what others have taken."""
    found = _device(device)
    # accelerate spreads a model over every device for which this does not raise, and a CPU would slow a GPU.
    if found.kind != "gpu" and found is not _device(0):
        raise DeviceError(f"{found.name} has no memory of its own: it uses the host's")
    total = found.capabilities.global_memory
    return total - memory_allocated(device), total


def manual_seed_all(seed: int) -> None:
    seeds.seed_all(seed)


manual_seed = manual_seed_all


def get_rng_state(device: Any = None) -> torch.Tensor:
    return seeds.generator_of(_device(device)).get_state()


def set_rng_state(state: torch.Tensor, device: Any = None) -> None:
    seeds.generator_of(_device(device)).set_state(state.cpu())


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    return False
