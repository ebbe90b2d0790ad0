"""The products and norms of the standard's `linalg` extension. Factorisations and solvers are absent."""

import math
from typing import Any

import anycl.array.statistics as statistics
from anycl.array.complex_parts import inexact, promoted
from anycl.array.core import Array, on_array
from anycl.array.creation import astype, eye
from anycl.array.elementwise import isfinite, sqrt, where
from anycl.array.manipulation import broadcast_to, matrix_transpose, moveaxis, reshape, stack
from anycl.array.products import matmul, tensordot, vecdot
from anycl.array.promotion import real_dtype
from anycl.array.statistics import Axes, reduce
from anycl.errors import InputError
from anycl.graph.dtypes import computed_as

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def _require_matrices(name: str, x: Array) -> None:
    if x.ndim < 2:
        raise InputError(f"{name} needs a matrix or a stack of them, got shape {x.shape}")


@on_array
def outer(x1: Array, x2: Array, /) -> Array:
    if x1.ndim != 1 or x2.ndim != 1:
        raise InputError(f"outer needs two vectors, got shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


@on_array
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(operand, axis, -1) for operand in promoted(x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise InputError(f"cross needs 3 elements along axis {axis}, got shapes {x1.shape} and {x2.shape}")
    components = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(components, axis=axis)


@on_array
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    _require_matrices("diagonal", x)
    rows, columns = x.shape[-2:]
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    flat = reshape(x, (*x.shape[:-2], rows * columns))
    return +flat[..., offset if offset >= 0 else -offset * columns :: int(columns) + 1][..., :count]


@on_array
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@on_array
def matrix_power(x: Array, n: int, /) -> Array:
    _require_matrices("matrix_power", x)
    if x.shape[-1] != x.shape[-2]:
        raise InputError(f"matrix_power needs square matrices, got shape {x.shape}")
    if n < 0:
        raise InputError(f"a power of {n} needs a matrix inverse, which anycl does not have")
    if n == 0:
        return +broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape)
    result = +x
    for digit in f"{n:b}"[1:]:
        result = result @ result @ x if digit == "1" else result @ result
    return result


def _magnitudes(x: Array) -> Array:
    return abs(x) if x.dtype.kind == "c" else abs(astype(x, computed_as(inexact(x.dtype))))


@on_array
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """No step overflows or underflows unless the result does."""
    sizes = _magnitudes(x)
    if ord == 0:
        result = statistics.count_nonzero(sizes, axis=axis, keepdims=keepdims)
    elif ord == 1:
        result = reduce(sizes, "sum", axis, keepdims)
    else:
        extreme = reduce(sizes, "max" if ord > 0 else "min", axis, True)
        result = where(extreme < 0, 0, extreme)  # the largest of no elements
        if not math.isinf(ord):
            scale = where(isfinite(extreme) & (extreme > 0), extreme, 1)
            total = reduce((sizes / scale) ** ord, "sum", axis, True)
            result = scale * (sqrt(total) if ord == 2 else total ** (1 / ord))
        result = reduce(result, "sum", axis, keepdims)  # which only drops the axes
    return astype(result, real_dtype(inexact(x.dtype)))


@on_array
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    _require_matrices("matrix_norm", x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise InputError(
            f"matrix_norm takes 'fro', 1, -1, inf or -inf, and has no singular values; got {ord!r}"
        )
    sums = reduce(_magnitudes(x), "sum", -2 if abs(ord) == 1 else -1, True)
    result = vector_norm(sums, axis=(-2, -1), keepdims=keepdims, ord=math.copysign(math.inf, ord))
    return astype(result, real_dtype(inexact(x.dtype)))
