"""Runs a few kernels by themselves on random data, to check or to time them."""

from collections.abc import Sequence

import numpy as np

from anycl.graph.dtypes import is_float
from anycl.graph.sizes import current, substitute
from anycl.kernels.builder import Kernel, Number, Pointer
from anycl.kernels.c_types import argument_bytes
from anycl.kernels.fields import Memory, Parameter
from anycl.runtime import Buffer, Launch, OpenCLDevice

_RANDOM_ELEMENTS = 1_000_003  # repeated in larger memories; a prime, so that no two rows are alike


class Trial:
    """Keeps each memory's data, so that different kernels for the same work can be compared."""

    def __init__(self, device: OpenCLDevice) -> None:
        self.device = device
        self._buffers: dict[Memory, Buffer] = {}
        self._random = np.random.default_rng(0)

    def _buffer(self, memory: Memory, *, fill: bool) -> Buffer:
        if memory not in self._buffers:
            size = current(memory.size)
            buffer = self._buffers[memory] = self.device.allocate(size * memory.dtype.itemsize)
            if fill:
                # Integers may be indices, for which only 0 is sure to be in range.
                noise = self._random.standard_normal(min(size, _RANDOM_ELEMENTS), np.float32) * is_float(
                    memory.dtype
                )
                self.device.upload(buffer, np.resize(noise.astype(memory.dtype), size))
        return self._buffers[memory]

    def bind(self, kernels: Sequence[Kernel]) -> list[Launch]:
        """Launches at the current sizes. The buffers that they write stay until `forget`."""
        launches = []
        for kernel in kernels:
            launch, index = self.device.launch(kernel.source), 0
            for argument in kernel.arguments:
                if isinstance(argument, Pointer):
                    launch.set_buffer(index, self._buffer(argument.memory, fill=not argument.writes))
                    launch.set_value(index := index + 1, np.int64(current(argument.offset)).tobytes())
                elif isinstance(argument, Number):
                    value = (
                        1 if isinstance(argument.value, Parameter) else substitute(argument.value, current)
                    )
                    launch.set_value(index, argument_bytes(value, argument.dtype))
                else:
                    launch.set_buffer(index, self.device.fault_buffer())
                index += 1
            launch.resize(current(kernel.groups), current(kernel.work), current(kernel.iterations))
            launches.append(launch)
        return launches

    def read(self, memory: Memory) -> np.ndarray:
        value = np.empty(current(memory.size), memory.dtype)
        self.device.download(self._buffers[memory], value)
        return value

    def clear(self, memory: Memory) -> None:
        self.device.upload(self._buffer(memory, fill=False), np.zeros(current(memory.size), memory.dtype))

    def forget(self, memory: Memory) -> None:
        del self._buffers[memory]
