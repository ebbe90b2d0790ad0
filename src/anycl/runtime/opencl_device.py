"""An OpenCL device: its memory, kernels and queue behind one object. It opens its context at first use."""

import atexit
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from anycl.errors import BoundsError, DeviceError, InputError
from anycl.runtime import multiply_add
from anycl.runtime.capabilities import Capabilities, shuffle_extensions
from anycl.runtime.device import Device, DeviceStats
from anycl.runtime.facts import DeviceFacts
from anycl.runtime.launch import Launch
from anycl.runtime.memory import Buffer, block_of
from anycl.runtime.source import KernelDescription, KernelSource

if TYPE_CHECKING:
    import numpy as np

    from anycl.runtime.programs import Programs
    from anycl.runtime.stream import Stream
    from anycl.runtime.transfers import Transfers
    from anycl.runtime.zero_copy import ZeroCopy

FORK_MESSAGE = (
    "OpenCL cannot be used in a process that was forked after its parent had used it. Start processes "
    "with multiprocessing.get_context('spawn'), or use the device 'numpy' here."
)


@dataclass(frozen=True, slots=True)
class _Parts:
    stream: "Stream"
    transfers: "Transfers"
    programs: "Programs"
    zero_copy: "ZeroCopy"


_every_device: "weakref.WeakSet[OpenCLDevice]" = weakref.WeakSet()
by_queue: "weakref.WeakValueDictionary[int, OpenCLDevice]" = weakref.WeakValueDictionary()


class OpenCLDevice(Device):
    """A device with an in-order queue.

    `handle` is pyopencl's device, `ordinal` tells equal ones apart, and `queue` is a caller's own to work on.
    """

    def __init__(
        self,
        handle: Any,
        facts: DeviceFacts,
        capabilities: Capabilities | None = None,
        *,
        ordinal: int = 0,
        queue: Any = None,
    ) -> None:
        capabilities = capabilities or multiply_add.chosen_capabilities(facts)
        super().__init__(facts.name, facts.kind, capabilities, facts.platform_name)
        self.handle = handle
        self.facts = facts
        self.ordinal = ordinal
        self._parts: _Parts | None = None
        self._callers_queue = queue
        self.real: OpenCLDevice | None = None  # the device on which this one simulates another
        self._simulations: dict[Capabilities, OpenCLDevice] = {}
        self.forked = False
        self._fault: Buffer | None = None
        self._fault_possible = False
        _every_device.add(self)

    def simulating(self, capabilities: Capabilities) -> "OpenCLDevice":
        """The same hardware under other capabilities, less any feature or room that it lacks."""
        real = self.real or self
        own, shuffle = real.capabilities, capabilities.shuffle_extension
        usable_dots = own.dot_features if capabilities.uses_work_groups == own.uses_work_groups else ()
        capabilities = replace(
            capabilities,
            fp16=capabilities.fp16 and own.fp16,
            fp64=capabilities.fp64 and own.fp64,
            shuffle_extension=shuffle if shuffle in shuffle_extensions(real.facts) else "",
            is_pocl_cpu=capabilities.is_pocl_cpu and own.is_pocl_cpu,
            hides_widening=own.hides_widening,
            narrowest_sub_group=own.narrowest_sub_group,
            checks_bounds=own.checks_bounds,
            profiling_tick=own.profiling_tick,
            inline_ptx=min(capabilities.inline_ptx, own.inline_ptx),
            amd_builtins=capabilities.amd_builtins if capabilities.amd_builtins == own.amd_builtins else "",
            xmx_lanes=capabilities.xmx_lanes if capabilities.xmx_lanes == own.xmx_lanes else 0,
            dot_features=tuple(name for name in capabilities.dot_features if name in usable_dots),
            max_group_size=min(capabilities.max_group_size, own.max_group_size),
            local_memory=min(capabilities.local_memory, own.local_memory),
            max_allocation=min(capabilities.max_allocation, own.max_allocation),
            loop_limit=min(filter(None, (capabilities.loop_limit, own.loop_limit)), default=None),
        )
        with real.lock:
            if capabilities not in real._simulations:
                device = OpenCLDevice(real.handle, real.facts, capabilities)
                device.name += " (simulating another)"
                device.real = real
                real._simulations[capabilities] = device
            return real._simulations[capabilities]

    @property
    def is_simulated(self) -> bool:
        return self.real is not None

    def open(self) -> _Parts:
        """Create the context and the queue, unless that is done."""
        if self.forked:
            raise DeviceError(FORK_MESSAGE)
        from anycl.runtime.opencl import cl
        from anycl.runtime.programs import Programs
        from anycl.runtime.stream import Stream
        from anycl.runtime.transfers import Transfers
        from anycl.runtime.zero_copy import ZeroCopy

        with self.lock:
            if self._parts is None:
                queue = self._callers_queue
                try:
                    if queue is None:
                        context = self.real.open().stream.context if self.real else cl.Context([self.handle])
                        queue = cl.CommandQueue(context, self.handle)
                except cl.Error as error:
                    raise DeviceError(f"{self.name} cannot be opened: {error}") from error
                stream = Stream(
                    queue, self.name, self.capabilities, has_other_users=queue is self._callers_queue
                )
                self._parts = _Parts(
                    stream,
                    Transfers(stream, staged=not self.capabilities.unified_memory),
                    Programs(stream.context, self.handle, self.facts, self.capabilities),
                    ZeroCopy(stream, self.capabilities),
                )
            return self._parts

    @property
    def queue(self) -> Any:
        """The pyopencl queue, with all of pyopencl's interface."""
        import pyopencl  # noqa: F401

        return self.open().stream.queue

    def allocate(self, nbytes: int) -> Buffer:
        """Uninitialised memory, which returns to the pool when the buffer is collected."""
        return (self._parts or self.open()).stream.pool.allocate(nbytes)

    def adopt(self, handle: Any) -> Buffer:
        """Wrap the caller's pyopencl buffer, which stays the caller's."""
        if handle.context != self.open().stream.context:
            raise InputError("The buffer belongs to another OpenCL context than the queue does")
        return Buffer(block_of(handle), handle.size)

    def pyopencl_array(
        self, buffer: Buffer, shape: tuple[int, ...], dtype: "np.dtype", offset: int, strides: tuple[Any, ...]
    ) -> Any:
        """A pyopencl array on this queue, for which `by_queue` gives this device. Counts are in bytes."""
        from pyopencl.array import Array

        stream = self.open().stream
        stream.has_other_users = True
        by_queue[stream.queue.int_ptr] = self
        return Array(stream.queue, shape, dtype, data=buffer.handle, offset=offset, strides=strides)

    def upload(self, buffer: Buffer, array: "np.ndarray", byte_offset: int = 0) -> None:
        """Copy a contiguous array to the device. The array is free to change on return."""
        with self.lock:
            (self._parts or self.open()).transfers.upload(buffer, array, byte_offset)

    def uploaded(self, array: "np.ndarray") -> Buffer:
        """A new buffer with the elements of any array, in row-major order."""
        buffer = self.allocate(array.nbytes)
        with self.lock:
            (self._parts or self.open()).transfers.upload_strided(buffer, array)
        return buffer

    def download(self, buffer: Buffer, array: "np.ndarray", byte_offset: int = 0) -> None:
        """Wait for queued work and fill a contiguous array."""
        with self.lock:
            parts = self._parts or self.open()
            flag = self._request_fault()
            parts.transfers.download(buffer, array, byte_offset)
            self._after_waiting(parts, flag)

    def download_soon(self, buffer: Buffer, array: "np.ndarray") -> "Callable[[], np.ndarray]":
        """Queue the copy, and give a function that waits for it, once. A later wait finds a bad index."""
        with self.lock:
            finish = (self._parts or self.open()).transfers.download_soon(buffer, array)

        def wait() -> "np.ndarray":
            with self.lock:
                finish()
            return array

        return wait

    def borrow(self, array: "np.ndarray") -> Buffer | None:
        """On a CPU, a read-only buffer that is `array` itself. The array must not change."""
        with self.lock:
            return (self._parts or self.open()).zero_copy.borrow(array)

    def lend(self, buffer: Buffer) -> "np.ndarray | None":
        """On a CPU, wait for queued work and give the bytes of a buffer that nothing needs."""
        with self.lock:
            parts = self._parts or self.open()
            if not parts.zero_copy.can_lend(buffer):
                return None
            flag = self._request_fault()
            memory = parts.zero_copy.lend(buffer)
            self._after_waiting(parts, flag)
            return memory

    def duplicate(self, buffer: Buffer) -> Buffer:
        """A new buffer that will hold what this one holds once queued work has run."""
        copy = self.allocate(buffer.nbytes)
        with self.lock:
            self.open().transfers.copy(copy, buffer)
        return copy

    def synchronize(self) -> None:
        super().synchronize()
        with self.lock:
            parts = self._parts or self.open()
            flag = self._request_fault()
            parts.stream.finish()
            self._after_waiting(parts, flag)

    def build(self, sources: Iterable[KernelSource]) -> None:
        """Make these kernels ready, building the ones that no cache holds."""
        self.open().programs.build(sources)

    def describe(self, source: KernelSource) -> KernelDescription:
        return self.open().programs.describe(source)

    def launch(self, source: KernelSource) -> Launch:
        return Launch(source, (self._parts or self.open()).programs.kernel(source), self.capabilities)

    def enqueue(self, launches: Sequence[Launch]) -> None:
        """Queue the launches in order, and do not wait for them."""
        with self.lock:
            (self._parts or self.open()).stream.enqueue(launches)

    def time(self, launches: Sequence[Launch]) -> list[float]:
        """Run the launches and give each one's seconds on the device."""
        with self.lock:
            return self.open().stream.time(launches)

    def fault_buffer(self) -> Buffer:
        """An int that a kernel sets to 1 on an index out of range. The next wait then raises BoundsError."""
        with self.lock:
            if self._fault is None:
                self._fault = Buffer(block_of(self.open().stream.create_flag()), 4)
            self._fault_possible = True
            return self._fault

    def stats(self) -> DeviceStats:
        if self._parts is None:
            return super().stats()
        stream = self._parts.stream
        in_use = stream.pool.bytes_in_use - self._parts.zero_copy.bytes_lent
        return DeviceStats(self._parts.programs.builds, stream.launches, self._host_steps, in_use)

    def after_fork(self) -> None:
        super().after_fork()
        self._abandon()
        self._parts = None
        self.forked = True

    def _abandon(self) -> None:
        """Never release the driver's objects: after a fork or at exit, that can hang or crash."""
        if self._parts is not None:
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._parts, self._fault)))

    def _request_fault(self) -> "np.ndarray | None":
        if not self._fault_possible or self._fault is None:
            return None
        import numpy as np

        flag = np.zeros(1, np.int32)
        self.open().transfers.download_later(self._fault, flag)
        return flag

    def _after_waiting(self, parts: _Parts, flag: "np.ndarray | None") -> None:
        parts.transfers.forget_finished()
        parts.zero_copy.forget_finished()
        parts.stream.pool.keep_within_limit()
        self._fault_possible = False
        if flag is not None and self._fault is not None and flag[0]:
            flag[0] = 0
            self.upload(self._fault, flag)
            raise BoundsError(f"An index was out of range in work that ran on {self.name}")


def _after_fork() -> None:
    for device in list(_every_device):
        device.after_fork()


@atexit.register
def _at_exit() -> None:
    for device in list(_every_device):
        device._abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
