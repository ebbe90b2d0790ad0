"""Values that exist, as opposed to those that a graph describes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anycl.execution.references import held_once
from anycl.runtime import Buffer, Device, OpenCLDevice


class Stored:
    """A dense row-major value on one device. It is uploaded when a kernel first needs it."""

    __slots__ = ("__weakref__", "_buffer", "device", "dtype", "host", "shape")

    def __init__(
        self,
        device: Device,
        shape: tuple[int, ...],
        dtype: np.dtype,
        buffer: Buffer | None = None,
        host: np.ndarray | None = None,
    ) -> None:
        self.device = device
        self.shape = shape
        self.dtype = dtype
        self.host = host
        self._buffer = buffer

    @classmethod
    def of(cls, value: np.ndarray, device: Device) -> "Stored":
        """Hold `value` itself: the caller must not change it until it has been uploaded or used."""
        return cls(device, value.shape, value.dtype, host=value)

    @classmethod
    def borrowing(cls, value: np.ndarray, device: Device) -> "Stored":
        """As `of`, but kernels may read `value` where it lies, so it must not change until they have run."""
        buffer = device.borrow(value) if isinstance(device, OpenCLDevice) else None
        return cls(device, value.shape, value.dtype, host=value, buffer=buffer)

    @property
    def buffer(self) -> Buffer:
        if self._buffer is None:
            assert isinstance(self.device, OpenCLDevice) and self.host is not None
            self._buffer = self.device.uploaded(self.host)
            # Small values are often sizes or conditions, which the host will ask for again.
            if self.host.size > 64:
                self.host = None
        return self._buffer

    @property
    def is_unshared(self) -> bool:
        """Whether nothing but this object can see its memory, which may therefore be changed."""
        if isinstance(self.device, OpenCLDevice):
            return self._buffer is None or (held_once(self, "_buffer") and self._buffer.is_writable)
        if self.host is None or not held_once(self, "host"):
            return False
        owned = self.host.flags.owndata or (
            held_once(self.host, "base")
            and isinstance(self.host.base, np.ndarray)
            and self.host.base.flags.owndata
        )
        return owned and self.host.flags.writeable and self.host.flags.c_contiguous

    def reshaped(self, shape: tuple[Any, ...]) -> "Stored":
        """The same memory."""
        host = self.host
        return Stored(
            self.device,
            shape,
            self.dtype,
            host=host if host is None else host.reshape(shape),
            buffer=self._buffer,
        )

    def copy(self) -> "Stored":
        if isinstance(self.device, OpenCLDevice):
            return Stored(self.device, self.shape, self.dtype, buffer=self.device.duplicate(self.buffer))
        return Stored.of(self.read(), self.device)

    def read(self, offset: int = 0, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """A copy that the caller owns, of all or of a run of elements. Waits for the device."""
        if (host := self.host) is not None and shape is None:
            return np.array(host, order="C")
        value = np.empty(self.shape if shape is None else shape, self.dtype)
        if host is not None:
            value.reshape(-1)[:] = host.reshape(-1)[offset : offset + value.size]
        else:
            assert isinstance(self.device, OpenCLDevice)
            self.device.download(self.buffer, value, offset * self.dtype.itemsize)
        return value

    def read_soon(self) -> Callable[[], np.ndarray]:
        """As `read`, in two halves. The function that it gives waits for no work that is queued meanwhile."""
        if self.host is not None or not isinstance(self.device, OpenCLDevice):
            return self.read
        return self.device.download_soon(self.buffer, np.empty(self.shape, self.dtype))

    def give_up(self) -> np.ndarray:
        """As `read`, for the last holder of this object, who may get the device's own memory."""
        if isinstance(self.device, OpenCLDevice) and self.host is None and self.is_unshared:
            fills_buffer = math.prod(self.shape) * self.dtype.itemsize == self.buffer.nbytes
            if fills_buffer and (memory := self.device.lend(self.buffer)) is not None:
                return memory.view(self.dtype).reshape(self.shape)
        return self.read()
