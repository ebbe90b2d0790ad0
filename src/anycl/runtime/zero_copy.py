"""A CPU device and NumPy using one piece of memory, with no copy. Callers hold the device's lock.

A garbage collection can end a loan in any thread, after a fork or at exit. It therefore only adds to a list,
and the driver is called later.
"""

from functools import partial
from typing import Any

import numpy as np

from anycl.runtime.capabilities import Capabilities
from anycl.runtime.memory import Buffer, Finalized, block_of
from anycl.runtime.opencl import cl
from anycl.runtime.stream import Stream

_SMALLEST_BYTES = 64 << 10
# Loans come back to the pool only when the device is next used, so they must not be much of the memory.
_MOST_BYTES_LENT = 256 << 20


class _Loan(Finalized):
    """What a NumPy array over a mapped buffer has as its base."""

    def __init__(self, mapped: np.ndarray, buffer: Buffer, returned: list[Any]) -> None:
        self.__del__ = partial(returned.append, (mapped, buffer))
        self.__array_interface__ = mapped.__array_interface__


class ZeroCopy:
    """Borrows the memory of callers' arrays, and lends them that of results."""

    def __init__(self, stream: Stream, capabilities: Capabilities) -> None:
        self.bytes_lent = 0
        self._stream = stream
        # Kernels for a GPU take every buffer to be aligned for their widest vector.
        self._is_possible = stream.is_cpu and not capabilities.uses_work_groups
        self._largest = capabilities.max_allocation
        self._limit = min(_MOST_BYTES_LENT, capabilities.global_memory // 8)
        self._finished: list[Any] = []  # borrowed memory that queued work may still read
        self._returned: list[tuple[np.ndarray, Buffer]] = []

    def borrow(self, array: np.ndarray) -> Buffer | None:
        """A buffer for kernels to read that is `array` itself, if that can be and is worth it."""
        is_plain = array.flags.c_contiguous and array.flags.aligned
        if not (self._is_possible and is_plain and _SMALLEST_BYTES <= array.nbytes <= self._largest):
            return None
        self._take_back()
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        try:
            handle = cl.Buffer(self._stream.context, flags, hostbuf=array.reshape(-1).view(np.uint8))
        except cl.Error:  # a driver may want more alignment
            return None
        buffer = Buffer(block_of(handle), array.nbytes)
        buffer.is_writable = False
        buffer.__del__ = partial(self._finished.append, handle)  # which keeps the array alive
        return buffer

    def can_lend(self, buffer: Buffer) -> bool:
        if not (self._is_possible and buffer.nbytes >= _SMALLEST_BYTES and buffer.pooled_bytes):
            return False
        self._take_back()
        return self.bytes_lent + buffer.pooled_bytes <= self._limit

    def lend(self, buffer: Buffer) -> np.ndarray:
        """Wait for queued work, and give the buffer's own bytes. Nothing else may hold the buffer."""
        stream = self._stream
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        try:
            stream.wait_until_brief()
            mapped, _ = cl.enqueue_map_buffer(
                stream.queue, buffer.handle, access, 0, (buffer.nbytes,), np.dtype(np.uint8)
            )
        except cl.Error as error:
            raise stream.fail(error) from error
        stream.mark_idle()
        self.bytes_lent += buffer.pooled_bytes
        return np.asarray(_Loan(mapped, buffer, self._returned))

    def forget_finished(self) -> None:
        """Let go of callers' arrays, once the queue is known to be empty."""
        self._finished.clear()

    def _take_back(self) -> None:
        while self._returned:
            mapped, buffer = self._returned.pop()
            self.bytes_lent -= buffer.pooled_bytes
            try:
                mapped.base.release()  # type: ignore[union-attr]
            except cl.Error as error:
                raise self._stream.fail(error) from error
