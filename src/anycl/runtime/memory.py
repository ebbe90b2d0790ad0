"""Device buffers, and the pool that makes allocating one take about a microsecond.

The pool takes no lock, as a garbage collection can return a buffer at any point in any thread. It relies on
a list's methods being atomic.
"""

import itertools
import struct
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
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


class Finalized:
    """An object whose `__del__` is a slot, to be set to a callable that runs no Python code.

    Python drops a Ctrl-C that arrives while a finalizer's code runs, but never interrupts a built-in.
    """

    __slots__ = ("__del__",)
    __del__: Callable[[], object]


# A number that is never used again, an OpenCL buffer, and the bytes that pass it to a kernel.
Block = tuple[int, Any, bytes]


def block_of(handle: Any) -> Block:
    return next(_serials), handle, struct.pack("P", handle.int_ptr)


class Buffer(Finalized):
    """Device memory. `serial` names the OpenCL buffer `handle`, and never another."""

    __slots__ = (
        "__weakref__",
        "_pool",
        "argument",
        "handle",
        "is_writable",
        "nbytes",
        "pooled_bytes",
        "serial",
    )

    def __init__(self, block: Block, nbytes: int, pool: "Pool | None" = None, pooled_bytes: int = 0) -> None:
        self.serial, self.handle, self.argument = block
        self.nbytes = nbytes
        self.is_writable = True
        self.pooled_bytes = pooled_bytes  # what it counts for in the pool, or 0 if it is not the pool's
        self._pool = pool

    def leave_pool(self) -> None:
        """Never reuse this memory, since somebody else is to hold its handle."""
        if self._pool is not None:
            self._pool.bytes_held -= self.pooled_bytes
            self._pool, self.pooled_bytes = None, 0
            del self.__del__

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
        self.free: defaultdict[int, list[Block]] = defaultdict(list)
        self.free_limit = min(_SMALLEST_POOL, self._global_memory // 4)
        self.bytes_held = 0  # in use or free
        self.most_bytes_held = 0

    @property
    def bytes_free(self) -> int:
        return sum([capacity * len(stack) for capacity, stack in list(self.free.items())])

    @property
    def bytes_in_use(self) -> int:
        return self.bytes_held - self.bytes_free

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
        # One call moves the block to `taken`, so that Ctrl-C at any point here can give it back.
        stack = self.free[capacity]
        taken: list[Block] = []
        try:
            try:
                taken.extend(map(list.pop, (stack,)))
            except IndexError:
                block = block_of(self._new_handle(capacity))
                self.bytes_held += capacity
                taken.append(block)
                self.most_bytes_held = max(self.most_bytes_held, self.bytes_held)
            buffer = Buffer(taken[0], nbytes, self, capacity)
            # The queue is in order, so work that is already queued ends before the next owner's begins.
            buffer.__del__ = partial(stack.extend, taken)
        except BaseException:
            stack.extend(taken)
            raise
        return buffer

    def trim(self, limit: int) -> None:
        """Give free blocks back to the driver, oldest first, until they total at most `limit` bytes."""
        blocks = [(block, capacity) for capacity, stack in list(self.free.items()) for block in stack[:]]
        excess = sum([capacity for _, capacity in blocks]) - limit
        for block, capacity in sorted(blocks, key=lambda entry: entry[0][0]):
            if excess <= 0:
                return
            excess -= capacity
            with suppress(ValueError):  # another thread took it
                self.free[capacity].remove(block)
                self.bytes_held -= capacity

    def keep_within_limit(self, coming: int = 0) -> None:
        """Trim the free blocks if they would pass their limit with `coming` bytes more."""
        if self.bytes_held + coming > self.free_limit and self.bytes_free + coming > self.free_limit:
            self.trim(
                self.free_limit * 7 // 8 - coming
            )  # with room to spare, as trimming looks at every block

    def out_of_memory(self, wanted: str) -> DeviceError:
        return DeviceError(
            f"{self._device_name} is out of memory: it has no room for {wanted}, with "
            f"{format_bytes(self.bytes_in_use)} of {format_bytes(self._global_memory)} in use. "
            "Free some arrays or use a smaller batch."
        )

    def _new_handle(self, capacity: int) -> Any:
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
        self.keep_within_limit(capacity)
        return handle

    def _create_within_memory(self, capacity: int) -> Any:
        # Drivers overcommit, and then the system ends the process at first use.
        if self.bytes_held + capacity > self._global_memory:
            return None
        return self._create(capacity)
