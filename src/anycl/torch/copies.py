"""Making tensors, and moving their values between devices and to and from files."""

from collections.abc import Sequence
from typing import Any

import torch

from anycl.aten import forms
from anycl.aten.dtypes import host_copy, numpy_dtype
from anycl.aten.memory import CPU_KEY, DEVICE_TYPE, Memory, Target, reach, target_of, tensor_on
from anycl.torch.calls import call

aten = torch.ops.aten
_SMALL_BYTES = 1 << 16


def empty_strided(
    shape: Sequence[int], strides: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any
) -> torch.Tensor:
    if any(size < 0 for size in shape):
        raise RuntimeError(f"Trying to create tensor with a negative dimension: {list(shape)}")
    dtype = dtype or torch.get_default_dtype()
    return tensor_on(Memory.blank(target_of(device), reach(shape, strides), dtype), shape, strides, dtype)


def _strides(shape: Sequence[int], memory_format: Any) -> tuple[int, ...]:
    if memory_format in (None, torch.contiguous_format):
        return forms.dense_strides(shape, tuple(range(len(shape))))
    return torch.empty(shape, device="meta", memory_format=memory_format).stride()


def empty(shape: Sequence[int], *, memory_format: Any = None, **options: Any) -> torch.Tensor:
    return empty_strided(shape, _strides(shape, memory_format), **options)


def set_storage(tensor: torch.Tensor, memory: Any, offset: int, *layout: Any) -> torch.Tensor:
    if type(memory) is Memory:
        memory.take_as(numpy_dtype(tensor.dtype))
    return aten.set_.source_Storage_storage_offset._op_dk(CPU_KEY, tensor, memory, offset, *layout)


def resize(tensor: torch.Tensor, shape: Sequence[int], *, memory_format: Any = None) -> torch.Tensor:
    if tensor.shape == tuple(shape) and memory_format is None:
        return tensor
    memory, offset, strides = (
        tensor.untyped_storage(),
        tensor.storage_offset(),
        _strides(shape, memory_format),
    )
    held, needed = memory.nbytes() // tensor.itemsize, offset + reach(shape, strides)
    if needed > held:
        grown = empty([needed], dtype=tensor.dtype, device=tensor.device)
        if held:
            grown[:held] = tensor.as_strided([held], [1], 0)
        memory = grown.untyped_storage()
    return set_storage(tensor, memory, offset, shape, strides)


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    """Waits for the device. The result has memory of its own, but may be a view of more than it needs."""
    if tensor.untyped_storage().nbytes() > max(_SMALL_BYTES, 2 * tensor.nbytes):
        tensor = call(aten.clone.default, (tensor,), {})
    host = torch.empty(0, dtype=tensor.dtype, device="cpu")
    host.set_(tensor.untyped_storage().cpu(), tensor.storage_offset(), tensor.shape, tensor.stride())
    host = host.conj() if tensor.is_conj() else host
    return torch._neg_view(host) if tensor.is_neg() else host


def to_device(host: torch.Tensor, target: Target, like: torch.Tensor | None = None) -> torch.Tensor:
    """With the dtype of `like`, and its order of axes if that has the same rank."""
    like = host if like is None else like
    order = forms.stride_order((like if like.ndim == host.ndim else host).stride())
    strides = forms.dense_strides(host.shape, order)
    value = host_copy(host, strides, like.dtype).reshape([host.shape[axis] for axis in order] or -1)
    return tensor_on(Memory.uploaded(target, value), host.shape, strides, like.dtype)


def copy(destination: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    if source.device != destination.device:
        if source.is_meta:
            raise NotImplementedError("Cannot copy out of meta tensor; no data!")
        host = to_host(source) if source.device.type == DEVICE_TYPE else source
        if destination.device.type != DEVICE_TYPE:
            return destination.copy_(host)
        source = to_device(host, target_of(destination.device), destination)
    call(aten.copy_.default, (destination, source), {})
    return destination


def item(tensor: torch.Tensor) -> Any:
    return to_host(tensor).item()


_wrap_plain_storage = torch.TypedStorage._new_wrapped_storage


def wrap_storage(typed: torch.TypedStorage, storage: torch.UntypedStorage) -> torch.TypedStorage:
    """`copy.deepcopy` needs this method of PyTorch's, which refuses a subclass of its storages."""
    if type(storage) is Memory:
        return torch.TypedStorage(wrap_storage=storage, dtype=typed.dtype, _internal=True)
    return _wrap_plain_storage(typed, storage)


def restore(storage: torch.UntypedStorage, location: str) -> Memory | None:
    """Puts a storage that `torch.load` has read on the device, if that is where it belongs."""
    if location.partition(":")[0] != DEVICE_TYPE:
        return None
    octets = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
    return Memory.uploaded(target_of(torch.device(location)), host_copy(octets, [1], torch.uint8))
