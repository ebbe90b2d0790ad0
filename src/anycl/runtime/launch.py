"""A kernel with its arguments and grid bound, ready to be enqueued again and again."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from anycl.errors import DeviceError
from anycl.runtime.capabilities import Capabilities
from anycl.runtime.memory import Buffer
from anycl.runtime.source import KernelSource

# The global size, local size and global offset of one call to the driver.
Range = tuple[tuple[int, ...], tuple[int, ...] | None, tuple[int, ...] | None]

UNKNOWN_WORK = 1 << 62
_ROUND = struct.Struct("=i")


class Launch:
    """Owns an OpenCL kernel object. It does not keep its buffers alive. Use it under the device's lock."""

    __slots__ = (
        "_capabilities",
        "_set_argument",
        "calls",
        "kernel",
        "ranges",
        "round_argument",
        "rounds",
        "source",
        "unsent",
        "work",
    )

    def __init__(self, source: KernelSource, kernel: Any, capabilities: Capabilities) -> None:
        self.source = source
        self.kernel = kernel
        self.ranges: tuple[Range, ...] = ()
        self.calls: list[tuple[Any, ...]] | None = None  # the ranges as the driver takes them, once enqueued
        self.work = 0  # of one round
        self.rounds = 1  # how many times in a row it is enqueued
        self.round_argument: int | None = None  # the index of the int that tells the kernel its round
        # Arguments that the driver gets just before the launch, while the device is busy with earlier ones.
        self.unsent: dict[int, bytes] = {}
        self._capabilities = capabilities
        self._set_argument = kernel.set_argument

    def set_buffer(self, index: int, buffer: Buffer) -> None:
        self.set_value(index, buffer.argument)

    def set_value(self, index: int, data: bytes) -> None:
        if status := self._set_argument(index, len(data), data):
            raise DeviceError(
                f"Argument {index} of {self.source.name} cannot be these {len(data)} bytes: "
                f"clSetKernelArg gave {status}"
            )

    def send(self) -> None:
        for index, data in self.unsent.items():
            self.set_value(index, data)
        self.unsent.clear()

    def set_ranges(self, ranges: Iterable[Range]) -> None:
        """Give the driver's calls outright, for work of unknown length."""
        self.ranges, self.work, self.calls = tuple(ranges), UNKNOWN_WORK, None

    def each_round(self) -> Iterator[int]:
        """Give each round's number, once the kernel has been told it."""
        for number in range(self.rounds):
            if self.round_argument is not None:
                self.set_value(self.round_argument, _ROUND.pack(number))
            yield number

    def resize(self, groups: int, work: int = 0, iterations: int = 0, rounds: int = 1) -> None:
        """Set a round's groups, its rough count of operations, and the loop trips of one work-item."""
        capabilities = self._capabilities
        if groups and capabilities.loop_limit is not None and iterations > capabilities.loop_limit:
            raise DeviceError(
                f"This work needs {iterations:,} loop iterations in one work-item, and the device's driver "
                f"silently cuts loops short; anycl allows it {capabilities.loop_limit:,}. "
                "Use smaller arrays or another device."
            )
        size = self.source.group_size
        limit = capabilities.launch_work_limit
        self.work, self.rounds = work or UNKNOWN_WORK, rounds
        ranges: tuple[Range, ...]
        if not groups:
            ranges, self.work = (), 0
        elif limit is None or work <= limit:
            ranges = (((groups * size,), (size,), None),)
        else:
            # Fewer groups than compute units would take no less time.
            step = max(groups * limit // work, capabilities.compute_units)
            ranges = tuple(
                ((min(step, groups - first) * size,), (size,), (first * size,))
                for first in range(0, groups, step)
            )
        if ranges != self.ranges:
            self.calls, self.ranges = None, ranges

    def resize_like(self, other: "Launch") -> None:
        """`other` has groups of the same size. Equal layers need their grid worked out only once."""
        self.work, self.rounds = other.work, other.rounds
        if other.ranges != self.ranges:
            self.calls, self.ranges = None, other.ranges
