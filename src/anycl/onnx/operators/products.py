"""Matrix products."""

import anycl.array as xp
from anycl.array.core import Array
from anycl.errors import InputError
from anycl.graph.dtypes import is_float
from anycl.onnx.operators.arithmetic import as_float
from anycl.onnx.registry import operator


@operator("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return a @ b


def _scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    return x * int(factor) if not is_float(x.dtype) and factor == int(factor) >= 0 else as_float(x) * factor


@operator("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Array:
    if b.ndim != 2:
        raise InputError(f"B must be a matrix, got shape {b.shape}")
    result = _scaled((a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b), alpha)
    if c is not None and beta != 0:
        result = result + xp.broadcast_to(_scaled(c, beta), result.shape)
    return xp.astype(result, a.dtype)
