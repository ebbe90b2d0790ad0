"""`torch.autocast("anycl")` casts the same operators' arguments as on CUDA."""

from functools import reduce
from typing import Any

import torch

from anycl.aten.memory import DEVICE_TYPE
from anycl.aten.registry import operator_named

_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
# The others that CUDA casts run in float32.
_NARROW = frozenset({
    "_convolution", "_thnn_fused_gru_cell", "_thnn_fused_lstm_cell", "addbmm", "addmm", "addmv", "addr",
    "baddbmm", "bmm", "chain_matmul", "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "convolution", "einsum", "gru_cell", "linalg_multi_dot",
    "linalg_vecdot", "linear", "lstm_cell", "matmul", "mm", "mv", "prelu", "rnn_relu_cell", "rnn_tanh_cell",
    "scaled_dot_product_attention",
})  # fmt: skip
_WIDEST = frozenset({
    "addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "grid_sampler", "index_put", "scatter_add",
    "tensordot", "vdot",
})  # fmt: skip


def _is_eligible(value: Any) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_float and value.dtype != torch.float64 and value.device.type == DEVICE_TYPE


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if _is_eligible(value) else value


def call(name: str, /, *arguments: Any, **options: Any) -> Any:
    packet, dtype = name.removeprefix("aten::").partition(".")[0], torch.get_autocast_dtype(DEVICE_TYPE)
    if packet in _WIDEST:
        dtype = reduce(torch.promote_types, [x.dtype for x in arguments if _is_eligible(x)], dtype)
    elif packet not in _NARROW:
        dtype = torch.float32
    with torch._C._ExcludeDispatchKeyGuard(_KEYS):
        return operator_named(name)(*[_cast(argument, dtype) for argument in arguments], **options)
