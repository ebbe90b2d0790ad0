"""Values that exist, as opposed to those that a graph describes."""

import numpy as np

from anycl.runtime import Buffer, Device, OpenCLDevice


class Stored:
    """A dense row-major value on one device. It is uploaded when a kernel first needs it."""

    __slots__ = ("__weakref__", "_buffer", "device", "dtype", "host", "shape")

    def __init__(
        self,
        device: Device,
        shape: tuple[int, ...],
        dtype: np.dtype,
        *,
        host: np.ndarray | None = None,
        buffer: Buffer | None = None,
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

    @property
    def buffer(self) -> Buffer:
        if self._buffer is None:
            assert isinstance(self.device, OpenCLDevice) and self.host is not None
            buffer = self.device.allocate(self.host.nbytes)
            self.device.upload(buffer, np.ascontiguousarray(self.host))
            self._buffer = buffer
            # Small values are often sizes or conditions, which the host will ask for again.
            if self.host.size > 64:
                self.host = None
        return self._buffer

    def read(self) -> np.ndarray:
        """A copy that the caller owns. Waits for the device."""
        if (host := self.host) is not None:
            return np.array(host, order="C")
        assert isinstance(self.device, OpenCLDevice)
        value = np.empty(self.shape, self.dtype)
        self.device.download(self.buffer, value)
        return value
