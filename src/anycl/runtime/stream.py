"""An in-order command queue: launches, and waits that Ctrl-C can end. Callers hold the device's lock."""

import _thread
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from anycl.errors import DeviceError
from anycl.runtime.capabilities import Capabilities
from anycl.runtime.launch import UNKNOWN_WORK, Launch
from anycl.runtime.memory import Pool
from anycl.runtime.opencl import cl, enqueue_barrier, enqueue_copy, enqueue_kernel, enqueue_marker, loader

# A host that runs further ahead than this only piles up commands in the driver.
_BATCHES_IN_FLIGHT = 256
_LAUNCHES_IN_A_BATCH = 16  # at least; a batch ends with an event
# A compute unit does this many operations so soon that a plain, blocking wait does not hold up Ctrl-C.
_BRIEF_WORK = 5 * 10**8
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.OUT_OF_RESOURCES,
)


def is_complete(event: Any) -> bool:
    return event.get_info(cl.event_info.COMMAND_EXECUTION_STATUS) <= 0


def _ticks(event: Any) -> int:
    return event.get_profiling_info(cl.profiling_info.END) - event.get_profiling_info(cl.profiling_info.START)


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
    _thread.start_new_thread(wait, ())  # a Thread runs Python code when it is freed, which could drop Ctrl-C
    while not done.acquire(timeout=0.1):  # on Windows, only a timeout lets Ctrl-C through
        pass


class Stream:
    """A queue and the memory that its commands use."""

    def __init__(self, queue: Any, name: str, capabilities: Capabilities, *, has_other_users: bool) -> None:
        self.queue = queue
        self.context = queue.get_info(cl.command_queue_info.CONTEXT)
        self.device = queue.get_info(cl.command_queue_info.DEVICE)
        self.pool = Pool(self._create_buffer, name, capabilities)
        self.launches = 0
        self.failure: str | None = None
        self._name = name
        self.has_other_users = has_other_users  # who add work to the queue that we do not see
        is_cpu = self.device.get_info(cl.device_info.TYPE) & cl.device_type.CPU
        self.is_cpu = capabilities.unified_memory and bool(is_cpu)
        self._brief_work = _BRIEF_WORK * capabilities.compute_units
        self._work_limit = capabilities.launch_work_limit or UNKNOWN_WORK
        self._tick = capabilities.profiling_tick
        self._queued_work = 0
        self._batches: deque[Any] = deque()
        self._after_event = 0  # launches since the last batch ended
        self._profiling_queue: Any = None

    @property
    def is_idle(self) -> bool:
        return (
            not self.has_other_users
            and not self._after_event
            and (not self._batches or is_complete(self._batches[-1]))
        )

    def enqueue(self, launches: Sequence[Launch]) -> None:
        if self.failure:
            raise DeviceError(self.failure)
        enqueue, queue = loader.clEnqueueNDRangeKernel, self.queue
        event, count, work = None, 0, 0
        last = None
        # The last launch gets an event if it ends a batch. On a CPU it always does, for `is_idle`.
        if self.is_cpu or self._after_event + len(launches) >= _LAUNCHES_IN_A_BATCH:
            for last in reversed(launches):
                if last.ranges and last.rounds:
                    break
        try:
            for launch in launches:
                if not launch.ranges:
                    continue
                if launch.unsent:
                    launch.send()
                calls = launch.calls or self._prepare(launch)
                if launch.round_argument is not None and not self._all_but_last_round(launch, calls):
                    continue
                work += launch.work
                # An event is a fifth of a launch's cost. A launch that fails here fails again below.
                if launch is not last and len(calls) == 1 and not enqueue(*calls[0]):
                    count += 1
                    self._after_event += 1
                else:
                    event = self._with_events(launch, calls) or event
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

    def _with_events(self, launch: Launch, calls: Sequence[tuple[Any, ...]]) -> Any:
        """Make the calls, and give the last one's event."""
        event = None
        for call in calls:
            try:
                event = enqueue_kernel(call)
            except cl.Error as error:
                event = self._enqueue_again(launch, call, error)
            self.launches += 1
            self._after_event = 0
            if len(calls) > 1:
                self.queue.flush()  # a watchdog times whatever is submitted together
        return event

    def _all_but_last_round(self, launch: Launch, calls: Sequence[tuple[Any, ...]]) -> bool:
        """Gives whether there is a last round. If so, the kernel has been told its number."""
        enqueue, together = loader.clEnqueueNDRangeKernel, self._work_limit // max(launch.work, 1) or 1
        for number in launch.each_round():
            if number + 1 == launch.rounds:
                return True
            self._queued_work += launch.work
            if len(calls) != 1 or enqueue(*calls[0]):
                self._with_events(launch, calls)
            else:
                self.launches += 1
            self._after_event += 1
            if (number + 1) % together == 0:
                self.queue.flush()
        return False

    def _prepare(self, launch: Launch) -> list[tuple[Any, ...]]:
        launch.calls = [launch.kernel.call(self.queue, extent) for extent in launch.ranges]
        return launch.calls

    def time(self, launches: Sequence[Launch]) -> list[float]:
        """Run the launches and give each one's seconds on the device."""
        self.finish()
        try:
            if self._profiling_queue is None:  # profiling slows every launch, so the main queue has none
                profiling = cl.command_queue_properties.PROFILING_ENABLE
                self._profiling_queue = cl.CommandQueue(self.context, self.device, profiling)
            events: list[list[Any]] = []
            try:
                for launch in launches:
                    events.append([])
                    launch.send()
                    for extent in (extent for _ in launch.each_round() for extent in launch.ranges):
                        events[-1].append(enqueue_kernel(launch.kernel.call(self._profiling_queue, extent)))
                        self.launches += 1
                        if extent[2] is not None:
                            self._profiling_queue.flush()
            finally:
                # Even after Ctrl-C, later work must not overtake these.
                done = enqueue_marker(self._profiling_queue)
                self._profiling_queue.flush()
                self._batches.append(enqueue_barrier(self.queue, wait_for=[done]))
                self._queued_work += UNKNOWN_WORK
            self.finish()
            return [sum(map(_ticks, parts)) * self._tick for parts in events]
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
        if self.has_other_users or (self._after_event and not self._is_brief):
            self.wait_for(enqueue_marker(self.queue))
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
        return not self.has_other_users and self._queued_work <= self._brief_work

    def _enqueue_again(self, launch: Launch, call: tuple[Any, ...], error: Any) -> Any:
        """A driver may put off allocating until a launch, so make room and try once more."""
        if error.code in _OUT_OF_MEMORY:
            self.pool.trim(0)
            self.finish()
            try:
                return enqueue_kernel(call)
            except cl.Error as again:
                error = again
        if error.code in _OUT_OF_MEMORY:
            raise self.pool.out_of_memory(f"the kernel {launch.source.name} ({error})") from error
        raise DeviceError(f"{self._name} cannot launch the kernel {launch.source.name}: {error}") from error

    def _create_buffer(self, nbytes: int) -> Any:
        # The flag on a CPU, and a small copy elsewhere, make the driver find the memory now, not later.
        flags = cl.mem_flags.READ_WRITE | (cl.mem_flags.ALLOC_HOST_PTR if self.is_cpu else 0)
        try:
            handle = cl.Buffer(self.context, flags, nbytes)
            if not self.is_cpu and nbytes >= 1 << 20:
                enqueue_copy(self.queue, handle, handle, 4, 0, 4)
        except cl.Error as error:
            if error.code not in _OUT_OF_MEMORY:
                raise DeviceError(f"{self._name} cannot allocate {nbytes:,} bytes: {error}") from error
            self.queue.finish()  # released buffers are freed only when the work on them has ended
            return None
        return handle
