"""What every device has, and the NumPy device."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from anycl.runtime.capabilities import Capabilities


@dataclass(frozen=True)
class DeviceStats:
    """A device's running counts, at one moment."""

    builds: int = 0  # kernels built from source
    launches: int = 0
    host_steps: int = 0
    bytes_in_use: int = 0


class Device:
    """A place where arrays live and work runs. Get one from `anycl.devices` or `anycl.get_device`."""

    # The array layer is lazy, and starts its remaining work here.
    before_synchronize: ClassVar[list[Callable[["Device"], None]]] = []

    def __init__(self, name: str, kind: str, capabilities: Capabilities, platform: str) -> None:
        self.name = name
        self.kind = kind
        self.capabilities = capabilities
        self.platform = platform
        self.lock = threading.RLock()
        self.staged: dict[Any, Any] = {}  # the library's own staged functions, which end with the device
        self.has_fallen_back = False  # from a faster way that it should have, after a warning
        self._host_steps = 0

    def synchronize(self) -> None:
        """Wait for all queued work, and raise any error that it met."""
        for start_work in self.before_synchronize:
            start_work(self)

    def stats(self) -> DeviceStats:
        """Running counts of kernels built, launches and host steps, and the bytes that arrays hold."""
        return DeviceStats(host_steps=self._host_steps)

    def count_host_step(self) -> None:
        with self.lock:
            self._host_steps += 1

    def after_fork(self) -> None:
        """Called in a forked child, where the thread that held the lock may not exist."""
        self.lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<Device {self.name} ({self.kind})>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "NUMPY_DEVICE"


NUMPY_DEVICE = Device("NumPy", "numpy", Capabilities(fp16=True, fp64=True), platform="NumPy")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=NUMPY_DEVICE.after_fork)
