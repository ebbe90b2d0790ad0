"""PyTorch's dtypes, and its rules of promotion."""

from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import ml_dtypes
import numpy as np
import torch

from anycl.array.core import Array
from anycl.errors import DtypeError
from anycl.graph.sizes import Symbolic

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_NUMPY = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_NUMPY[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)
_TORCH = {dtype: torch_dtype for torch_dtype, dtype in _NUMPY.items()}


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    if dtype not in _NUMPY:
        raise DtypeError(f"anycl has no tensors of {dtype}")
    return _NUMPY[dtype]


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return _TORCH[dtype]


def default_float() -> np.dtype:
    return _NUMPY[torch.get_default_dtype()]


def _number_dtype(number: Any) -> torch.dtype:
    if isinstance(number, bool):
        return torch.bool
    if isinstance(number, int | Symbolic):
        return torch.int64
    return (
        torch.get_default_dtype().to_complex() if isinstance(number, complex) else torch.get_default_dtype()
    )


@cache
def _category(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def result_dtype(operands: Sequence[Any]) -> np.dtype:
    """Arrays with axes count first, then those without, then numbers. Later ones only raise the category."""
    arrays = [x for x in operands if isinstance(x, Array)]
    ranks = (
        [_TORCH[x.dtype] for x in arrays if x.ndim],
        [_TORCH[x.dtype] for x in arrays if not x.ndim],
        [_number_dtype(x) for x in operands if x is not None and not isinstance(x, Array)],
    )
    result, *others = (reduce(torch.promote_types, dtypes) for dtypes in ranks if dtypes)
    for other in others:
        if _category(other) > _category(result):
            result = torch.promote_types(result, torch.complex64) if result.is_floating_point else other
    return _NUMPY[result]


def host_tensor(value: np.ndarray) -> torch.Tensor:
    """A flat tensor of bytes in the memory of a row-major array."""
    return torch.from_numpy(value.reshape(-1).view(np.uint8))


def host_copy(tensor: torch.Tensor, strides: Sequence[int], dtype: torch.dtype) -> np.ndarray:
    """A host tensor's elements as a vector, in the order that the dense `strides` give."""
    value = np.empty(tensor.numel(), numpy_dtype(dtype))
    if value.size:
        host_tensor(value).view(dtype).as_strided(tensor.shape, strides).copy_(tensor.detach())
    return value
