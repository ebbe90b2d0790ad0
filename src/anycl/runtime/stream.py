"""An in-order command queue: launches, and waits that Ctrl-C can end. Callers hold the device's lock."""

import ctypes
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import pyopencl as cl
from pyopencl._cl import _enqueue_copy_buffer

from anycl.errors import DeviceError
from anycl.runtime.capabilities import Capabilities
from anycl.runtime.launch import UNKNOWN_WORK, Launch
from anycl.runtime.memory import Pool

# A host that runs further ahead than this only piles up commands in the driver.
_BATCHES_IN_FLIGHT = 256
_LAUNCHES_IN_A_BATCH = 16  # at least; a batch ends with an event
# Operations that a compute unit ends within a moment, so that waiting needs no thread.
_BRIEF_WORK = 5 * 10**8
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)


def is_complete(event: Any) -> bool:
    return event.get_info(cl.event_info.COMMAND_EXECUTION_STATUS) <= 0


def _wait_interruptibly(event: Any) -> None:
    """Python handles no signal while the driver waits, so another thread does the waiting."""

    def wait() -> None:
        try:
            event.wait()
        except cl.Error:
            pass  # raised again by the caller's own wait
        finally:
            done.release()

    done = threading.Lock()
    done.acquire()
    threading.Thread(target=wait, name="anycl-wait", daemon=True).start()
    while not done.acquire(timeout=0.1):  # on Windows, only a timeout lets Ctrl-C through
        pass


class Stream:
    """A queue and the memory that its commands use."""

    def __init__(self, queue: Any, name: str, capabilities: Capabilities, *, shared: bool) -> None:
        self.queue = queue
        self.context = queue.context
        self.pool = Pool(self._create_buffer, name, capabilities)
        self.launches = 0
        self.failure: str | None = None
        self._name = name
        self._shared = shared  # the queue's owner adds work that we do not see
        self.is_cpu = capabilities.unified_memory and bool(queue.device.type & cl.device_type.CPU)
        self._brief_work = _BRIEF_WORK * capabilities.compute_units
        self._work_limit = capabilities.launch_work_limit
        self._tick = capabilities.profiling_tick
        self._queued_work = 0
        self._batches: deque[Any] = deque()
        self._after_event = 0  # launches since the last batch ended
        self._profiling_queue: Any = None
        # pyopencl makes an event for every launch, which is a fifth of a launch's cost. Where the system
        # lets us reach the loader through pyopencl's module, launches can do without.
        self._bare_enqueue = getattr(ctypes.CDLL(cl._cl.__file__), "clEnqueueNDRangeKernel", None)

    def share(self) -> None:
        """From now on, others add work to the queue too."""
        self._shared = True

    @property
    def is_idle(self) -> bool:
        return (
            not self._shared
            and not self._after_event
            and (not self._batches or is_complete(self._batches[-1]))
        )

    def enqueue(self, launches: Sequence[Launch]) -> None:
        if self.failure:
            raise DeviceError(self.failure)
        enqueue, queue = cl.enqueue_nd_range_kernel, self.queue
        event, count, work, bare = None, 0, 0, self._bare_enqueue
        last = None
        # A CPU's transfers depend on knowing at once whether it is idle.
        if self.is_cpu or self._after_event + len(launches) >= _LAUNCHES_IN_A_BATCH:
            last = next((launch for launch in reversed(launches) if launch.ranges and launch.rounds), None)
        try:
            for launch in self._in_rounds(launches):
                work += launch.work
                # A launch that fails here fails again below, with its reason.
                is_plain = launch is not last and len(launch.ranges) == 1
                if bare and is_plain and not bare(*(launch.bare or self._bare_arguments(launch))):
                    count += 1
                    self._after_event += 1
                    continue
                for size, group, offset in launch.ranges:
                    try:
                        event = enqueue(queue, launch.kernel, size, group, offset)
                    except cl.Error as error:
                        event = self._enqueue_again(launch, (size, group, offset), error)
                    count += 1
                    self._after_event = 0
                    if offset is not None:
                        queue.flush()  # a watchdog times whatever is submitted together
            queue.flush()
        except cl.Error as error:
            raise self.fail(error) from error
        finally:
            self.launches += count
            self._queued_work += work
            if event is not None:
                self._batches.append(event)
        if len(self._batches) > _BATCHES_IN_FLIGHT:
            for _ in range(_BATCHES_IN_FLIGHT // 2):
                event = self._batches.popleft()
            self.wait_for(event)

    def _in_rounds(self, launches: Sequence[Launch]) -> Iterator[Launch]:
        for launch in launches:
            if launch.round_argument is None:
                yield launch
                continue
            # A watchdog times whatever is submitted together.
            together = max(1, (self._work_limit or UNKNOWN_WORK) // max(launch.work, 1))
            for number in launch.each_round():
                yield launch
                if (number + 1) % together == 0:
                    self.queue.flush()

    def _bare_arguments(self, launch: Launch) -> tuple[Any, ...]:
        size, group, offset = (part and (ctypes.c_size_t * len(part))(*part) for part in launch.ranges[0])
        handles = ctypes.c_void_p(self.queue.int_ptr), ctypes.c_void_p(launch.kernel.int_ptr)
        launch.bare = *handles, len(launch.ranges[0][0]), offset, size, group, 0, None, None
        return launch.bare

    def time(self, launches: Sequence[Launch]) -> list[float]:
        """Run the launches and give each one's seconds on the device."""
        self.finish()
        try:
            if self._profiling_queue is None:  # profiling slows every launch, so the main queue has none
                profiling = cl.command_queue_properties.PROFILING_ENABLE
                self._profiling_queue = cl.CommandQueue(self.context, self.queue.device, profiling)
            events: list[list[Any]] = []
            try:
                for launch in launches:
                    events.append([])
                    for extent in (extent for _ in launch.each_round() for extent in launch.ranges):
                        event = cl.enqueue_nd_range_kernel(self._profiling_queue, launch.kernel, *extent)
                        events[-1].append(event)
                        self.launches += 1
                        if extent[2] is not None:
                            self._profiling_queue.flush()
            finally:
                # Even after Ctrl-C, later work must not overtake these.
                done = cl.enqueue_marker(self._profiling_queue)
                self._profiling_queue.flush()
                self._batches.append(cl.enqueue_barrier(self.queue, wait_for=[done]))
                self._queued_work += UNKNOWN_WORK
            self.finish()
            return [
                sum(event.profile.end - event.profile.start for event in parts) * self._tick
                for parts in events
            ]
        except cl.Error as error:
            raise self.fail(error) from error

    def wait_for(self, event: Any) -> None:
        try:
            if not self._is_brief and not is_complete(event):
                self.queue.flush()
                _wait_interruptibly(event)
            event.wait()
        except cl.Error as error:
            raise self.fail(error) from error

    def wait_until_brief(self) -> None:
        """Wait until a blocking call would not keep Ctrl-C waiting."""
        if self.failure:
            raise DeviceError(self.failure)
        if self._shared or (self._after_event and not self._is_brief):
            self.wait_for(cl.enqueue_marker(self.queue))
        elif self._batches and not self._is_brief:
            self.wait_for(self._batches[-1])

    def finish(self) -> None:
        try:
            self.wait_until_brief()
            self.queue.finish()
        except cl.Error as error:
            raise self.fail(error) from error
        self.mark_idle()

    def mark_idle(self) -> None:
        """Note that a blocking call has emptied the queue."""
        self._batches.clear()
        self._queued_work = self._after_event = 0

    def create_flag(self) -> Any:
        """A buffer of one int, zero, outside the pool."""
        try:
            return cl.Buffer(self.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytearray(4))
        except cl.Error as error:
            raise self.fail(error) from error

    def fail(self, error: Any) -> DeviceError:
        """The error to raise for one that queued work met."""
        if error.code in (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY):
            self.pool.trim(0)
            return self.pool.out_of_memory("this work")
        # After a fault or a reset, further calls can hang or give stale data.
        self.failure = (
            f"{self._name} failed while it ran queued work ({error}). A kernel faulted or the system reset "
            "the device. Its arrays are lost; start a new process to use it again."
        )
        return DeviceError(self.failure)

    @property
    def _is_brief(self) -> bool:
        return not self._shared and self._queued_work <= self._brief_work

    def _enqueue_again(self, launch: Launch, extent: Any, error: Any) -> Any:
        """A driver may put off allocating until a launch, so make room and try once more."""
        if error.code in _OUT_OF_MEMORY:
            self.pool.trim(0)
            self.finish()
            try:
                return cl.enqueue_nd_range_kernel(self.queue, launch.kernel, *extent)
            except cl.Error as again:
                error = again
        if error.code in _OUT_OF_MEMORY:
            raise self.pool.out_of_memory(f"the kernel {launch.source.name} ({error})") from error
        raise DeviceError(f"{self._name} cannot launch the kernel {launch.source.name}: {error}") from error

    def _create_buffer(self, nbytes: int) -> Any:
        # Both paths make the driver find the memory now, while running out is still easy to survive.
        flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if self.is_cpu else 0)
        try:
            handle = cl.Buffer(self.context, flags, nbytes)
            if not self.is_cpu and nbytes >= 1 << 20:
                _enqueue_copy_buffer(self.queue, handle, handle, 4, 0, 4)
        except cl.Error as error:
            if error.code not in _OUT_OF_MEMORY:
                raise DeviceError(f"{self._name} cannot allocate {nbytes:,} bytes: {error}") from error
            self.queue.finish()  # released buffers are freed only when the work on them has ended
            return None
        return handle
