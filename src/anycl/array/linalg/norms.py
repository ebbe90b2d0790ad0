"""Norms of vectors and matrices."""

import math
from typing import Any

from anycl.array import statistics
from anycl.array.complex_parts import inexact
from anycl.array.core import Array, on_array
from anycl.array.creation import astype, eye
from anycl.array.elementwise import isfinite, where
from anycl.array.linalg.factorizations import inv, slogdet
from anycl.array.linalg.spectra import svdvals
from anycl.array.linalg.stacks import as_floats, require_matrices
from anycl.array.manipulation import expand_dims, moveaxis
from anycl.array.promotion import checked_axes, real_dtype
from anycl.array.statistics import Axes, norm_root, reduce
from anycl.errors import InputError


@on_array
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """No step overflows or underflows unless the result does."""
    sizes = abs(as_floats(x))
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
            result = scale * norm_root(total, ord)
        result = reduce(result, "sum", axis, keepdims)  # which only drops the axes
    return astype(result, real_dtype(inexact(x.dtype)))


@on_array
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    require_matrices("matrix_norm", x)
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(x)[..., None]
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = reduce(abs(as_floats(x)), "sum", -2 if abs(ord) == 1 else -1, True)
    else:
        raise InputError(f"a matrix's norm is 'fro', 'nuc', 1, -1, 2, -2, inf or -inf, got {ord!r}")
    result = vector_norm(sizes, axis=(-2, -1), keepdims=keepdims, ord=1 if ord == "nuc" else ord * math.inf)
    return astype(result, real_dtype(inexact(x.dtype)))


@on_array
def norm(x: Array, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    axes = checked_axes(axis, x.ndim)
    if ord is None or (len(axes) == 1 and not isinstance(ord, str)):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise InputError(f"the norm {ord!r} is not defined over axes {axes} of an array of shape {x.shape}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(result, axes) if keepdims else result


@on_array
def cond(x: Array, /, p: Any = None) -> Array:
    if p not in (None, 2, -2):
        is_singular = slogdet(x).sign == 0
        regular = where(is_singular[..., None, None], eye(x.shape[-1], dtype=x.dtype, device=x.device), x)
        return where(is_singular, math.inf, matrix_norm(x, ord=p) * matrix_norm(inv(regular), ord=p))
    values = svdvals(x)
    largest, smallest = values[..., 0], values[..., -1]
    return smallest / largest if p == -2 else where(smallest == 0, math.inf, largest / smallest)
