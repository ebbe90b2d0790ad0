"""A kernel's launch, and the struct of numbers that it takes after its buffers."""

import struct
from collections.abc import Callable
from functools import partial
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from anycl.graph.sizes import Symbolic
from anycl.kernels.codegen.builder import Kernel, Number
from anycl.kernels.codegen.c_types import argument_bytes, register_dtype
from anycl.runtime import Buffer, OpenCLDevice

_OFFSET = struct.Struct("=q")
_SIZES = {np.dtype(code): struct.Struct("=" + code) for code in "iIq"}

Setter = Callable[[Any], None]


def _setter(number: Number, data: bytearray, start: int) -> Setter:
    dtype, place = number.dtype, slice(start, start + number.size)
    if isinstance(number.value, int | Symbolic) and dtype in _SIZES:
        return partial(_SIZES[dtype].pack_into, data, start)
    ready = dtype.type if dtype == register_dtype(dtype) else None

    def set_number(value: Any) -> None:
        data[place] = value.tobytes() if type(value) is ready else argument_bytes(value, dtype)

    return set_number


class Arguments:
    """Pointers and numbers are counted as the kernel lists them. What is set takes effect with `send`."""

    def __init__(self, kernel: Kernel, device: OpenCLDevice, fault_flag: Callable[[], Buffer]) -> None:
        self.launch = device.launch(kernel.source)
        self._position = len(kernel.pointers) + kernel.can_fault
        if kernel.rounds is not None:
            self.launch.round_argument = self._position + 1
        if kernel.can_fault:
            self.launch.set_buffer(len(kernel.pointers), fault_flag())
        *starts, end = accumulate(
            [number.size for number in kernel.numbers], initial=_OFFSET.size * len(kernel.pointers)
        )
        self._data = bytearray(end + -end % _OFFSET.size)
        self.number_setters = list(map(_setter, kernel.numbers, repeat(self._data), starts))
        self._device, self._table = device, device.allocate(len(self._data)) if kernel.table_of else None
        if self._table is not None:
            self.launch.set_buffer(self._position, self._table)

    def offset_setter(self, pointer: int) -> Setter:
        """It takes a number of elements."""
        return partial(_OFFSET.pack_into, self._data, _OFFSET.size * pointer)

    def send(self) -> None:
        if self._table is None:
            self.launch.unsent[self._position] = bytes(self._data)
        else:
            self._device.upload(self._table, np.frombuffer(self._data, np.uint8))
