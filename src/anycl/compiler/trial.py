"""Runs a few kernels by themselves on random data, to check or to time them."""

from collections.abc import Sequence

import numpy as np

from anycl.compiler.arguments import Arguments
from anycl.graph.dtypes import INT32, is_float
from anycl.graph.sizes import current, substitute
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Memory, Parameter
from anycl.runtime import Buffer, Launch, OpenCLDevice

_RANDOM_ELEMENTS = 1_000_003  # repeated in larger memories; a prime, so that no two rows are alike


class Trial:
    """Keeps each memory's data, so that different kernels for the same work can be compared."""

    def __init__(self, device: OpenCLDevice) -> None:
        self.device = device
        self._buffers: dict[Memory, Buffer] = {}
        self._random = np.random.default_rng(0)
        # Indices that are computed from made-up data may be out of range, which is nobody's error.
        self._unread_flag = Memory(INT32, 1)

    def _buffer(self, memory: Memory, *, fill: bool) -> Buffer:
        if memory not in self._buffers:
            size = current(memory.size)
            buffer = self._buffers[memory] = self.device.allocate(size * memory.dtype.itemsize)
            if fill:
                noise = self._random.standard_normal(min(size, _RANDOM_ELEMENTS), np.float32)
                # Integers are mostly ones, so that a mask leaves something to compare.
                values = noise if is_float(memory.dtype) else noise > -1
                self.device.upload(buffer, np.resize(values.astype(memory.dtype), size))
        return self._buffers[memory]

    def bind(self, kernels: Sequence[Kernel]) -> list[Launch]:
        """Launches at the current sizes. The buffers that they write stay until `forget`."""
        launches = []
        for kernel in kernels:
            arguments = Arguments(kernel, self.device, lambda: self._buffer(self._unread_flag, fill=True))
            launch = arguments.launch
            for index, pointer in enumerate(kernel.pointers):
                launch.set_buffer(index, self._buffer(pointer.memory, fill=not pointer.writes))
                arguments.offset_setter(index)(current(pointer.offset))
            for number, set_number in zip(kernel.numbers, arguments.number_setters, strict=True):
                is_given = isinstance(number.value, Parameter)
                set_number(1 if is_given else substitute(number.value, current))
            arguments.send()
            launch.resize(*map(current, kernel.grid))
            launches.append(launch)
        return launches

    def read(self, memory: Memory) -> np.ndarray:
        value = np.empty(current(memory.size), memory.dtype)
        self.device.download(self._buffers[memory], value)
        return value

    def clear(self, memory: Memory) -> None:
        self.device.upload(self._buffer(memory, fill=False), np.zeros(current(memory.size), memory.dtype))

    def scramble(self, memory: Memory) -> None:
        """Give integers their whole range."""
        bits = self._random.bytes(current(memory.size) * memory.dtype.itemsize)
        self.device.upload(self._buffer(memory, fill=False), np.frombuffer(bits, memory.dtype))

    def forget(self, memory: Memory) -> None:
        del self._buffers[memory]
