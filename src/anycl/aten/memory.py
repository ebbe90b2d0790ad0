"""The storage behind a tensor on the device, which holds a lazy value, and when such values are computed."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import count
from typing import Any

import numpy as np
import torch

from anycl.array.pending import WeakList
from anycl.array.promotion import real_dtype
from anycl.array.storage import data_node
from anycl.aten.dtypes import host_tensor, numpy_dtype
from anycl.aten.forms import Form
from anycl.errors import DeviceError
from anycl.execution.lazy import realize
from anycl.execution.stored import Stored
from anycl.graph import primitives
from anycl.graph.node import Node
from anycl.runtime import Device, devices, get_device

DEVICE_TYPE = "anycl"
CPU_KEY = torch._C.DispatchKey.CPU

# Programs tell tied weights by their addresses. These are distinct, and no memory lies at them.
_addresses = count(1 << 56, 1 << 8)
_as_strided = torch.ops.aten.as_strided.default._op_dk
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._op_dk


class Target:
    """One numbered device, and the storages on it whose values are still to be computed."""

    def __init__(self, index: int, device: Device) -> None:
        self.index, self.device = index, device
        self.pending, self.pending_nodes = WeakList(), 0

    @cached_property
    def torch_device(self) -> torch.device:
        return torch.device(DEVICE_TYPE, self.index)

    def flush(self) -> None:
        """Start computing, as one plan, every value that a tensor still stands for."""
        with self.device.lock:
            self.pending_nodes = 0
            memories = [memory for memory in self.pending.take() if memory.node.op not in ("data", "fill")]
            values = realize([memory.node for memory in memories], self.device)
            for memory, stored in zip(memories, values, strict=True):
                if memory.node.op != "data":
                    memory.node = data_node(stored)


_targets: dict[int, Target] = {}


def numbered_devices() -> list[Device]:
    """The default device, and then the others, best first."""
    first = get_device()
    return [first, *[device for device in devices() if device is not first]]


def target_at(index: int) -> Target:
    if index not in _targets:
        listed = numbered_devices() if index else [get_device()]
        if not 0 <= index < len(listed):
            names = ", ".join(f"{DEVICE_TYPE}:{number} ({each.name})" for number, each in enumerate(listed))
            raise DeviceError(f"there is no {DEVICE_TYPE}:{index}; the devices are {names}")
        _targets.setdefault(index, Target(index, listed[index]))
    return _targets[index]


def target_of(device: torch.device) -> Target:
    return target_at(device.index or 0)


def targets_in_use() -> list[Target]:
    return list(_targets.values())


def flush(device: Device | None = None) -> None:
    for target in targets_in_use():
        if device is None or target.device is device:
            target.flush()


Device.before_synchronize.append(flush)


class Memory(torch.UntypedStorage):
    """PyTorch has no allocator for our device, so it cannot make, copy or resize a storage itself."""

    target: Target
    node: Node  # never a reshape
    form: Form

    @staticmethod
    def of(target: Target, node: Node, form: Form, nbytes: int) -> "Memory":
        memory: Any = torch._C._construct_storage_from_data_pointer(
            next(_addresses), target.torch_device, nbytes
        )
        memory.__class__, memory.target = Memory, target
        memory.hold(node, form)
        return memory

    @staticmethod
    def blank(target: Target, size: int, dtype: torch.dtype) -> "Memory":
        node = primitives.fill(0, (size * (1 + dtype.is_complex),), real_dtype(numpy_dtype(dtype)))
        return Memory.of(target, node, Form.plain(node), size * dtype.itemsize)

    @staticmethod
    def uploaded(target: Target, value: np.ndarray) -> "Memory":
        node = data_node(Stored.of(value.view(real_dtype(value.dtype)), target.device))
        return Memory.of(target, node, Form.plain(node), value.nbytes)

    def hold(self, node: Node, form: Form) -> None:
        self.node, self.form = node, form
        if node.op != "data":
            self.target.pending.add(self)

    def computed(self) -> Node:
        if self.node.op != "data":
            self.target.flush()
            self.node = data_node(realize([self.node], self.target.device)[0])
        return self.node

    def take_as(self, dtype: np.dtype) -> None:
        """The bytes that a file gave learn their dtype here, so that no kernel need put them together."""
        host, part = self.node.payload.host if self.node.op == "data" else None, real_dtype(dtype)
        if host is not None and host.ndim == 1 and host.dtype != part and host.nbytes % part.itemsize == 0:
            node = data_node(Stored.of(host.view(part), self.target.device))
            self.hold(node, Form.plain(node))

    def _write_file(self, *arguments: Any) -> None:
        self.cpu()._write_file(*arguments)

    def _set_from_file(self, *arguments: Any) -> None:
        host = host_tensor(value := np.empty(self.nbytes(), np.uint8))
        host.untyped_storage()._set_from_file(*arguments)
        loaded = Memory.uploaded(self.target, value)
        self.hold(loaded.node, loaded.form)

    def cpu(self) -> torch.UntypedStorage:
        value = self.computed().payload.read().reshape(self.form.shape).transpose(self.form.axes)
        return host_tensor(np.ascontiguousarray(value)).untyped_storage()

    def clone(self) -> "Memory":
        return Memory.of(self.target, self.node, self.form, self.nbytes())


class _Seed(torch.Tensor):
    """Only a subclass can be made for any number of device. A view of one is a plain tensor."""

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        return NotImplemented

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


@cache
def _seed(target: Target, dtype: torch.dtype, for_inference: bool) -> torch.Tensor:
    with torch.inference_mode(for_inference):
        return torch.Tensor._make_wrapper_subclass(_Seed, (0,), dtype=dtype, device=target.torch_device)


def tensor_on(
    memory: Memory, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    if memory.target.index:
        # PyTorch believes in one such device, and keeps a thread of the backward pass only for that.
        torch._C._set_multithreading_enabled(False)
    seed = _seed(memory.target, dtype, torch.is_inference_mode_enabled())
    tensor = _as_strided(CPU_KEY, seed, (0,), (1,))
    _set_storage(CPU_KEY, tensor, memory, 0, shape, strides)
    return tensor


def place_of(tensor: torch.Tensor, form: Form | None) -> tuple[Any, ...]:
    """The fields of a `Place`."""
    return (
        form,
        tensor.shape,
        tensor.stride(),
        tensor.storage_offset(),
        tensor.dtype,
        tensor.is_conj(),
        tensor.is_neg(),
    )


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of storage a tensor spans."""
    if math.prod(shape) == 0:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
