"""Device buffers, and the pool that makes allocating one take about a microsecond.

The pool takes no lock, as a garbage collection can return a buffer at any point in any thread. It relies on
a list's `append` and `pop` being atomic.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from anycl.errors import DeviceError
from anycl.runtime.capabilities import Capabilities

_SMALLEST_BLOCK = 64
_SMALLEST_POOL = 64 << 20

_serials = itertools.count(1)


def format_bytes(count: int) -> str:
    """A size for people to read."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >> shift:
            return f"{count / (1 << shift):.4g} {unit}"
    return f"{count} bytes"


class Buffer:
    """Device memory. `serial` names the OpenCL buffer `handle`, and never another."""

    __slots__ = ("__weakref__", "_capacity", "_pool", "handle", "nbytes", "serial")
    is_writable = True

    def __init__(
        self, handle: Any, nbytes: int, serial: int = 0, capacity: int = 0, pool: "Pool | None" = None
    ) -> None:
        self._pool = pool
        self._capacity = capacity
        self.handle = handle
        self.nbytes = nbytes
        self.serial = serial or next(_serials)

    def __del__(self) -> None:
        # The queue is in order, so work that is already queued ends before the next owner's begins.
        try:
            pool = self._pool
            if pool is None:
                return
            capacity = self._capacity
            pool.free[capacity].append((self.serial, self.handle))
        except AttributeError:  # Ctrl-C landed inside __init__
            return
        pool.bytes_in_use -= capacity
        pool.bytes_free += capacity
        if pool.bytes_free > pool.free_limit:
            pool.trim(pool.free_limit * 7 // 8)  # with room to spare, as trimming looks at every block

    @property
    def pooled_bytes(self) -> int:
        """What it counts for in the pool, or 0 if it is not the pool's."""
        return 0 if self._pool is None else self._capacity

    def leave_pool(self) -> None:
        """Never reuse this memory, since somebody else is to hold its handle."""
        if self._pool is not None:
            self._pool.bytes_in_use -= self._capacity
            self._pool = None

    def __reduce__(self) -> str:
        raise TypeError("device memory cannot be copied or pickled; download it first")


class Pool:
    """Hands out buffers in size classes an eighth apart, last in first out."""

    def __init__(self, create: Callable[[int], Any], device_name: str, capabilities: Capabilities) -> None:
        self._create = create  # gives None when memory has run out
        self._exact = capabilities.checks_bounds
        self._device_name = device_name
        self._max_allocation = capabilities.max_allocation
        self._global_memory = capabilities.global_memory
        self.free: defaultdict[int, list[tuple[int, Any]]] = defaultdict(list)
        self.free_limit = min(_SMALLEST_POOL, self._global_memory // 4)
        self.bytes_in_use = 0
        self.bytes_free = 0

    def allocate(self, nbytes: int) -> Buffer:
        if self._exact:
            capacity = max(nbytes, 1)
        elif nbytes <= _SMALLEST_BLOCK:
            capacity = _SMALLEST_BLOCK
        else:
            capacity = ((nbytes - 1) | ((1 << (nbytes.bit_length() - 4)) - 1)) + 1
        if capacity > self._max_allocation:
            if nbytes > self._max_allocation:
                raise DeviceError(
                    f"A tensor of {format_bytes(nbytes)} is past the limit of "
                    f"{format_bytes(self._max_allocation)} for one allocation on {self._device_name}. "
                    "Use a smaller batch or another device."
                )
            capacity = self._max_allocation
        try:
            serial, handle = self.free[capacity].pop()
        except IndexError:
            handle, serial = self._new_block(capacity), 0
        else:
            self.bytes_free -= capacity
        self.bytes_in_use += capacity
        return Buffer(handle, nbytes, serial, capacity, self)

    def trim(self, limit: int) -> None:
        """Give free blocks back to the driver, oldest first, until they total at most `limit` bytes."""
        blocks = [(block[0], size, block) for size, stack in list(self.free.items()) for block in stack[:]]
        for _, capacity, block in sorted(blocks, key=lambda entry: entry[0]):
            if self.bytes_free <= limit:
                return
            try:
                self.free[capacity].remove(block)
            except ValueError:  # another thread took it
                continue
            self.bytes_free -= capacity

    def out_of_memory(self, wanted: str) -> DeviceError:
        return DeviceError(
            f"{self._device_name} is out of memory: it has no room for {wanted}, with "
            f"{format_bytes(self.bytes_in_use)} of {format_bytes(self._global_memory)} in use. "
            "Free some arrays or use a smaller batch."
        )

    def _new_block(self, capacity: int) -> Any:
        handle = self._create_within_memory(capacity)
        if handle is None:
            import gc

            gc.collect()  # arrays in reference cycles
            self.trim(0)
            handle = self._create_within_memory(capacity)
        if handle is None:
            raise self.out_of_memory(format_bytes(capacity))
        # The pool must hold all that a run frees, or every run would allocate afresh.
        wanted = (self.bytes_in_use + capacity) * 3 // 2
        self.free_limit = max(self.free_limit, min(wanted, self._global_memory // 2))
        return handle

    def _create_within_memory(self, capacity: int) -> Any:
        # Drivers overcommit, and then the system ends the process at first use.
        if self.bytes_in_use + self.bytes_free + capacity > self._global_memory:
            return None
        return self._create(capacity)
