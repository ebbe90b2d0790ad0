"""Matrix products."""

from typing import Any

from anycl.array.core import Array, as_node, common_device, common_dtype
from anycl.array.promotion import broadcast_shapes
from anycl.errors import DtypeError, InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL


def matmul(x1: Any, x2: Any, /) -> Array:
    device, dtype = common_device((x1, x2)), common_dtype((x1, x2))
    a, b = as_node(x1, dtype, device), as_node(x2, dtype, device)
    if dtype == BOOL:
        raise DtypeError("matmul does not take bool arrays")
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise InputError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    a = primitives.reshape(a, (1, *a.shape)) if a.ndim == 1 else a
    b = primitives.reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
    a, b = (primitives.broadcast(operand, (*batch, *operand.shape[-2:])) for operand in (a, b))
    return Array(primitives.reshape(primitives.matmul(a, b), shape), device)
