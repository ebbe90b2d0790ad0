"""Copies between NumPy arrays and device buffers. Callers hold the device's lock."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anycl.runtime.memory import Buffer
from anycl.runtime.opencl import cl, enqueue_copy, enqueue_read, enqueue_write
from anycl.runtime.stream import Stream, is_complete

_SMALL_BYTES = 64 << 10
_HELD_BYTES = 128 << 20
_STAGE_BYTES = 4 << 20
_STAGES = 16
_COPIERS = 6  # threads; one copies at a fraction of the bus's speed


def _bytes_of(array: np.ndarray, buffer: Buffer, byte_offset: int) -> np.ndarray:
    """A view that any dtype allows; bfloat16 has no buffer format of its own."""
    if not array.flags.c_contiguous:
        raise ValueError("a transfer needs a contiguous array")
    if not 0 <= byte_offset <= buffer.nbytes - array.nbytes:
        raise ValueError(f"{array.nbytes} bytes at {byte_offset} lie outside a buffer of {buffer.nbytes}")
    return np.asarray(array).reshape(-1).view(np.uint8)


def _new_copiers() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_COPIERS - 1, "anycl-copy")


@dataclass
class _Stage:
    """Page-locked host memory, which a discrete GPU reaches ten times as fast as ordinary memory."""

    memory: np.ndarray
    event: Any = None  # the last transfer that used it


class Transfers:
    """Uploads that do not wait for earlier work, and downloads that do."""

    def __init__(self, stream: Stream, *, staged: bool) -> None:
        self._stream = stream
        self._staged = staged
        self._stages: deque[_Stage] = deque()  # least recently used first
        self._small_stages: list[np.ndarray] = []  # that are free
        # Dropping a transfer's event blocks until it ends, so events are held until then.
        self._held: deque[tuple[Any, int]] = deque()
        self._held_bytes = 0
        self._copiers: Any = None  # until a transfer has several parts

    def upload(self, buffer: Buffer, array: np.ndarray, byte_offset: int) -> None:
        if not array.size:
            return
        data = _bytes_of(array, buffer, byte_offset)
        stream = self._stream
        try:
            if data.size > _SMALL_BYTES and self._staged:
                self._upload_staged(buffer, data, byte_offset)
            elif data.size > _SMALL_BYTES and (data.size > _HELD_BYTES or stream.is_idle):
                stream.wait_until_brief()
                enqueue_write(stream.queue, buffer.handle, data, byte_offset, None, True)
            else:
                event = enqueue_write(stream.queue, buffer.handle, data.copy(), byte_offset, None, False)
                self._hold(event, data.size)
        except cl.Error as error:
            raise stream.fail(error) from error

    def upload_strided(self, buffer: Buffer, array: np.ndarray) -> None:
        """Fill `buffer` in row-major order from any view.

        A CPU waits for its queue and is written in place, so that the host holds no copy of packed weights.
        """
        stream = self._stream
        if array.flags.c_contiguous or array.nbytes <= _SMALL_BYTES or not stream.is_cpu:
            self.upload(buffer, np.ascontiguousarray(array), 0)
            return
        try:
            stream.wait_until_brief()
            memory, _ = cl.enqueue_map_buffer(
                stream.queue, buffer.handle, cl.map_flags.WRITE, 0, (array.nbytes,), np.dtype(np.uint8)
            )
            try:
                memory.view(array.dtype).reshape(array.shape)[...] = array
            finally:
                memory.base.release()  # unmaps
        except cl.Error as error:
            raise stream.fail(error) from error

    def download(self, buffer: Buffer, array: np.ndarray, byte_offset: int) -> None:
        stream = self._stream
        if not array.size:
            stream.finish()
            return
        data = _bytes_of(array, buffer, byte_offset)
        try:
            stream.wait_until_brief()
            if data.size > _SMALL_BYTES and self._staged:
                self._download_staged(buffer, data, byte_offset)
            else:
                enqueue_read(stream.queue, buffer.handle, data, byte_offset, None, True)
        except cl.Error as error:
            raise stream.fail(error) from error
        stream.mark_idle()

    def copy(self, target: Buffer, source: Buffer) -> None:
        try:
            if source.nbytes:
                enqueue_copy(self._stream.queue, source.handle, target.handle, source.nbytes)
        except cl.Error as error:
            raise self._stream.fail(error) from error

    def download_later(self, buffer: Buffer, array: np.ndarray) -> Any:
        """Have `array` filled by the end of the next wait, or of the event that this gives."""
        stream = self._stream
        try:
            event = enqueue_read(stream.queue, buffer.handle, array, 0, None, False)
        except cl.Error as error:
            raise stream.fail(error) from error
        self._hold(event, array.nbytes)
        return event

    def download_soon(self, buffer: Buffer, array: np.ndarray) -> Callable[[], None]:
        """Queue the copy, and give a function that waits for it and for nothing that is queued meanwhile.

        A discrete GPU's driver holds later launches back until it has filled ordinary memory.
        """
        if not self._staged or array.nbytes > _SMALL_BYTES:
            return partial(self._stream.wait_for, self.download_later(buffer, array))
        data = _bytes_of(array, buffer, 0)
        try:
            memory = self._small_stages.pop() if self._small_stages else self._page_locked(_SMALL_BYTES)
        except cl.Error as error:
            raise self._stream.fail(error) from error
        event = self.download_later(buffer, memory[: data.size])

        def wait() -> None:
            self._stream.wait_for(event)
            data[:] = memory[: data.size]
            self._small_stages.append(memory)

        return wait

    def forget_finished(self) -> None:
        """Drop the copies kept for transfers, once the queue is known to be empty."""
        self._held.clear()
        self._held_bytes = 0

    def _hold(self, event: Any, nbytes: int) -> None:
        held = self._held
        cost = max(nbytes, _SMALL_BYTES)  # so that tiny transfers are bounded in number
        held.append((event, cost))
        self._held_bytes += cost
        while len(held) > 8 and is_complete(held[0][0]) or self._held_bytes > _HELD_BYTES:  # noqa: RUF021
            self._stream.wait_for(held[0][0])
            self._held_bytes -= held.popleft()[1]

    def _page_locked(self, nbytes: int) -> np.ndarray:
        stream = self._stream
        pinned = cl.Buffer(stream.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        # On a queue of its own, since mapping on the main one would wait for all its work.
        queue = cl.CommandQueue(stream.context, stream.device)
        return cl.enqueue_map_buffer(queue, pinned, access, 0, (nbytes,), np.dtype(np.uint8))[0]

    def _next_stage(self, together: int) -> _Stage:
        """That many calls in a row give different stages."""
        stages, stream = self._stages, self._stream
        busy = bool(stages) and stages[0].event is not None and not is_complete(stages[0].event)
        if len(stages) < max(together, 2) or (busy and len(stages) < _STAGES):
            stages.append(_Stage(self._page_locked(_STAGE_BYTES)))
        else:
            if stages[0].event is not None:
                stream.wait_for(stages[0].event)
            stages.rotate(-1)
        return stages[-1]

    def _copy(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Iterator[None]:
        """Fill each target from its source, all at once. Yields as each one is done, in order."""
        if len(pairs) > 1 and self._copiers is None:
            self._copiers = _new_copiers()
        try:
            copies = [self._copiers.submit(np.copyto, *pair) for pair in pairs[1:]]
        except RuntimeError:  # Python is exiting, or the process may start no more threads
            self._copiers.shutdown(cancel_futures=True)  # so that no part is copied later
            copies = []
        except BaseException:  # after Ctrl-C, only a shutdown can wait for the parts that were handed over
            copiers, self._copiers = self._copiers, None
            copiers.shutdown(cancel_futures=True)
            raise
        try:
            for number, pair in enumerate(pairs):
                if number and copies:
                    copies[number - 1].result()
                else:
                    np.copyto(*pair)
                yield
        finally:
            for copy in copies:
                copy.exception()  # waits: even after Ctrl-C, a stage must not change once it is free

    def _rounds(self, data: np.ndarray) -> Iterator[list[tuple[int, np.ndarray, _Stage]]]:
        """The start, bytes and stage of each part, for as many parts at a time as there are copiers."""
        starts = range(0, data.size, _STAGE_BYTES)
        for first in range(0, len(starts), _COPIERS):
            these = starts[first : first + _COPIERS]
            yield [
                (start, data[start : start + _STAGE_BYTES], self._next_stage(len(these))) for start in these
            ]

    def _upload_staged(self, buffer: Buffer, data: np.ndarray, byte_offset: int) -> None:
        queue = self._stream.queue
        for parts in self._rounds(data):
            pairs = [(stage.memory[: part.size], part) for _, part, stage in parts]
            for _, (start, _, stage), (memory, _) in zip(self._copy(pairs), parts, pairs, strict=True):
                stage.event = enqueue_write(queue, buffer.handle, memory, byte_offset + start, None, False)
                queue.flush()

    def _download_staged(self, buffer: Buffer, data: np.ndarray, byte_offset: int) -> None:
        queue = self._stream.queue
        for parts in self._rounds(data):
            for start, part, stage in parts:
                memory = stage.memory[: part.size]
                stage.event = enqueue_read(queue, buffer.handle, memory, byte_offset + start, None, False)
            stage.event.wait()
            list(self._copy([(part, stage.memory[: part.size]) for _, part, stage in parts]))
