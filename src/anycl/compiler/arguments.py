"""A kernel's launch, and the struct of numbers that it takes after its buffers."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from anycl.graph.sizes import Symbolic
from anycl.kernels.codegen.builder import Kernel, Number
from anycl.kernels.codegen.c_types import argument_bytes, register_dtype
from anycl.runtime import Buffer, OpenCLDevice

_OFFSET = struct.Struct("=q")
_SIZE_PACKERS = {np.dtype(code): struct.Struct("=" + code).pack for code in "iIq"}


def _packer(number: Number) -> Callable[[Any], bytes]:
    dtype = number.dtype
    if isinstance(number.value, int | Symbolic) and dtype in _SIZE_PACKERS:
        return _SIZE_PACKERS[dtype]
    ready = dtype.type if dtype == register_dtype(dtype) else None
    return lambda value: value.tobytes() if type(value) is ready else argument_bytes(value, dtype)


class Arguments:
    """Pointers and numbers are counted as the kernel lists them. What is set takes effect with `send`."""

    def __init__(self, kernel: Kernel, device: OpenCLDevice, fault_flag: Callable[[], Buffer]) -> None:
        self.launch = device.launch(kernel.source)
        self._position = len(kernel.pointers) + kernel.can_fault
        if kernel.rounds is not None:
            self.launch.round_argument = self._position + 1
        if kernel.can_fault:
            self.launch.set_buffer(len(kernel.pointers), fault_flag())
        self._places: list[tuple[slice, Callable[[Any], bytes]]] = []
        end = _OFFSET.size * len(kernel.pointers)
        for number in kernel.numbers:
            start, end = end, end + number.size
            self._places.append((slice(start, end), _packer(number)))
        self._data = bytearray(end + -end % _OFFSET.size)
        self._device, self._table = device, device.allocate(len(self._data)) if kernel.table_of else None
        if self._table is not None:
            self.launch.set_buffer(self._position, self._table)

    def set_offset(self, pointer: int, elements: int) -> None:
        _OFFSET.pack_into(self._data, _OFFSET.size * pointer, elements)

    def set_number(self, number: int, value: Any) -> None:
        place, pack = self._places[number]
        self._data[place] = pack(value)

    def send(self) -> None:
        if self._table is None:
            self.launch.set_value(self._position, bytes(self._data))
        else:
            self._device.upload(self._table, np.frombuffer(self._data, np.uint8))
