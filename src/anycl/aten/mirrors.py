"""Copies on the device of host tensors, so that a compiled module on the host sends its weights once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from anycl.array.promotion import real_dtype
from anycl.array.storage import data_node
from anycl.aten import forms
from anycl.aten.dtypes import host_copy, host_tensor
from anycl.aten.forms import Form, Place
from anycl.aten.memory import place_of
from anycl.execution.stored import Stored
from anycl.graph.node import Node
from anycl.runtime import Device

_MIRRORS = "anycl_mirrors"  # an attribute of a storage, and so gone when that is


@dataclass
class _Mirror:
    node: Node
    place: Place
    snapshot: np.ndarray | None  # of a storage that PyTorch cannot watch


def _watch(tensor: torch.Tensor) -> bool:
    """Have PyTorch notice any write, even one through `.data`, which a tensor's version does not count.

    It cannot where the memory is also NumPy's, a file's or another process's, and those cannot be resized.
    """
    if not tensor.untyped_storage().resizable() or tensor.is_shared():
        return False
    torch._lazy_clone(tensor.detach())
    return True


def _has_changed(mirror: _Mirror, tensor: torch.Tensor) -> bool:
    if mirror.snapshot is None:
        return not torch._C._is_cow_tensor(tensor)
    flat = tensor.detach().permute(forms.stride_order(tensor.stride())).reshape(-1)
    bits = torch.int32 if flat.itemsize % 4 == 0 else torch.uint8
    return not torch.equal(flat.contiguous().view(bits), host_tensor(mirror.snapshot).view(bits))


def _uploaded(tensor: torch.Tensor, device: Device) -> tuple[Node, Place]:
    strides = forms.dense_strides(tensor.shape, forms.stride_order(tensor.stride()))
    value = host_copy(tensor, strides, tensor.dtype)
    node = data_node(Stored.of(value.view(real_dtype(value.dtype)), device))
    return node, Place(Form.plain(node), tuple(tensor.shape), strides, 0, tensor.dtype, False, False)


def mirrored(tensor: torch.Tensor, device: Device, *, keep: bool) -> tuple[Node, Place]:
    """A host tensor's present value. With `keep` it stays on the device until the tensor changes."""
    storage: Any = tensor.untyped_storage()
    mirrors, key = vars(storage).get(_MIRRORS, {}), (device, place_of(tensor, None))
    if mirror := mirrors.get(key):
        if not _has_changed(mirror, tensor):
            return mirror.node, mirror.place
        del mirrors[key]
    node, place = _uploaded(tensor, device)
    if keep and tensor.numel():
        if not torch._C._is_cow_tensor(tensor):
            # Watching again would hide a write from the storage's other mirrors.
            mirrors = {other: mirror for other, mirror in mirrors.items() if mirror.snapshot is not None}
        snapshot = None if _watch(tensor) else node.payload.host
        setattr(storage, _MIRRORS, mirrors | {key: _Mirror(node, place, snapshot)})
    return node, place
