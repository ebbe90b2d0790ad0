"""Values that stay on the device between runs, and their binding to a session's inputs and outputs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anycl.errors import DeviceError, InputError
from anycl.onnx.values import STRING, dtype_of, number_of, to_host

_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def type_name(dtype: np.dtype | None) -> str:
    return "undefined" if dtype is None else _TYPE_NAMES.get(dtype.name, dtype.name.replace("_", ""))


def tensor_type(dtype: np.dtype | None) -> str:
    """As ONNX writes it, such as "tensor(float)"."""
    return f"tensor({type_name(dtype)})"


def _dtype(element_type: Any) -> np.dtype:
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def fetched(value: Any) -> Any:
    return to_host(tuple(value) if isinstance(value, list) else value)


class OrtValue:
    """An ndarray, or a result on anycl's device. `device_type` is a label for `device_name` to repeat."""

    def __init__(self, content: Any, device_type: str = "cpu") -> None:
        self._content, self._device_type = content, device_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the "cpu" it shares the array's memory, as in ONNX Runtime."""
        return cls(np.array(numpy_obj, copy=None if device_type == "cpu" else True), device_type)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return cls(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> OrtValue:
        """The array's bits as that type, as for bfloat16 in an array of uint16."""
        return cls(data.view(dtype_of(onnx_element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def _in_host_memory(self) -> np.ndarray:
        """The content moves there for good, since the caller is about to hold its address."""
        self._content = np.require(self.numpy(), requirements="C")
        return self._content

    def data_ptr(self) -> int:
        return self._in_host_memory().ctypes.data

    def __dlpack__(self, **options: Any) -> Any:
        return self._in_host_memory().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._in_host_memory().__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def numpy(self) -> Any:
        return self._content if isinstance(self._content, np.ndarray) else fetched(self._content)

    def shape(self) -> list[int]:
        return list(self._content.shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({tensor_type(self._content[0].dtype if self._content else None)})"
        return tensor_type(self._content.dtype)

    def element_type(self) -> int:
        return number_of(self._content.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._content.size * self._content.dtype.itemsize

    def device_name(self) -> str:
        return self._device_type

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, np_arr: np.ndarray) -> None:
        self._fill(np.array(np_arr))

    def _fill(self, value: Any) -> None:
        old = self._content
        if (value.shape, value.dtype) != (old.shape, old.dtype):
            raise InputError(
                f"{value.dtype} of shape {list(value.shape)} does not fit an OrtValue of "
                f"{old.dtype} and shape {list(old.shape)}"
            )
        if isinstance(old, np.ndarray) and self._device_type == "cpu":
            old[...] = np.asarray(value)
        else:
            self._content = value


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    dtype, count = _dtype(element_type), math.prod(shape)
    if device_type != "cpu":
        raise DeviceError(f"anycl cannot reach {device_type} memory by its address; bind an OrtValue instead")
    if dtype == STRING or (count and not address):
        raise InputError("only numbers at an address other than 0 can be bound")
    memory: Any = (ctypes.c_byte * (count * dtype.itemsize)).from_address(address) if count else bytearray()
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._targets: dict[str, OrtValue | str] = {}  # the caller's value, or the device label for a new one
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._targets[name] = device_type
        elif element_type is None or shape is None:
            raise InputError("an output that is bound to an address needs its element_type and shape")
        else:
            self._targets[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def _receive(self, results: dict[str, Any]) -> None:
        self._results = []
        for name, target in self._targets.items():
            if isinstance(target, str):
                target = OrtValue(results[name], target)
            else:
                target._fill(results[name])
            self._results.append(target)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [fetched(result._content) for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        self._session._synchronize_device()

    synchronize_outputs = synchronize_inputs
