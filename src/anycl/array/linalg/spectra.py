"""Eigenvalues and singular values, and what follows from them."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anycl.array import statistics
from anycl.array.complex_parts import promoted
from anycl.array.context import is_tracing
from anycl.array.core import Array, as_arrays, evaluate, from_numpy, on_array
from anycl.array.creation import asarray, astype, eye, tril, zeros
from anycl.array.elementwise import real, sqrt, where
from anycl.array.gathering import take_along_axis
from anycl.array.linalg.factorizations import qr
from anycl.array.linalg.jacobi import diagonalizer
from anycl.array.linalg.products import diagonal
from anycl.array.linalg.stacks import LinAlgError, adjoint, as_floats, magnitude, matrices, widest
from anycl.array.manipulation import concat, reshape
from anycl.array.promotion import complex_dtype, real_dtype
from anycl.array.sorting import argsort
from anycl.errors import InputError
from anycl.graph.dtypes import BOOL

# Up to this many elements in all, LAPACK is done long before the device has had its dozens of launches.
_MOST_ON_HOST = 1024


class Eig(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVD(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _on_host(function: Callable[[np.ndarray], Any], x: Array) -> list[Array]:
    if x.device.kind != "numpy":
        x.device.count_host_step()
    try:
        results = function(np.asarray(x))
    except np.linalg.LinAlgError as error:
        raise LinAlgError(str(error)) from None
    results = results if isinstance(results, tuple) else [results]
    return [from_numpy(np.ascontiguousarray(result), x.device) for result in results]


def _suits_host(x: Array) -> bool:
    return not is_tracing() and (x.device.kind == "numpy" or x.size <= _MOST_ON_HOST)


def _flat(x: Array) -> Array:
    return reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


def _triangle(name: str, x: Array, triangle: str) -> Array:
    if triangle not in ("L", "U", "l", "u"):
        raise InputError(f"UPLO must be 'L' or 'U', got {triangle!r}")
    x = matrices(name, x, square=True)
    return x if triangle in "Ll" else adjoint(x)


def _completed(x: Array) -> Array:
    """The Hermitian matrices that have the lower triangles of `x`."""
    below = tril(x, k=-1)
    return where(eye(x.shape[-1], dtype=BOOL, device=x.device), real(x), below + adjoint(below))


@on_array
def eigh(x: Array, /, UPLO: str = "L") -> Eig:
    x = _triangle("eigh", x, UPLO)
    if _suits_host(x):
        return Eig(*_on_host(np.linalg.eigh, x))
    full = _completed(_flat(x))
    scale = magnitude(full, (1, 2))
    u, a = diagonalizer(full * (1 / scale), is_one_sided=False)
    values = real(diagonal(a)) * scale[:, 0]
    order = argsort(values)
    vectors = adjoint(take_along_axis(u, order[..., None], axis=1))
    return Eig(reshape(take_along_axis(values, order), x.shape[:-1]), reshape(vectors, x.shape))


@on_array
def eigvalsh(x: Array, /, UPLO: str = "L") -> Array:
    x = _triangle("eigvalsh", x, UPLO)
    return _on_host(np.linalg.eigvalsh, x)[0] if _suits_host(x) else eigh(x).eigenvalues


@on_array
def eig(x: Array, /) -> Eig:
    """Always complex, and computed on the host."""
    x = matrices("eig", x, square=True)
    return Eig(*(astype(part, complex_dtype(x.dtype)) for part in _on_host(np.linalg.eig, x)))


@on_array
def eigvals(x: Array, /) -> Array:
    x = matrices("eigvals", x, square=True)
    return astype(_on_host(np.linalg.eigvals, x)[0], complex_dtype(x.dtype))


def _orthogonal_rows(r: Array) -> tuple[Array, Array, Array]:
    """U, the rows of U R, which are orthogonal, and their lengths, which fall."""
    u, rows = diagonalizer(r, is_one_sided=True)
    lengths = sqrt(statistics.sum(abs(rows) ** 2, axis=-1, keepdims=True))
    order = argsort(-lengths, axis=1)
    u, rows, lengths = (take_along_axis(each, order, axis=1) for each in (u, rows, lengths))
    return u, rows, lengths[..., 0]


@on_array
def svd(x: Array, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """An `SVD`, or without `compute_uv` only the singular values."""
    x = _completed(matrices("svd", x, square=True)) if hermitian else matrices("svd", x)
    *batch, rows, columns = x.shape
    if _suits_host(x):
        results = _on_host(partial(np.linalg.svd, full_matrices=full_matrices, compute_uv=compute_uv), x)
        return SVD(*results) if compute_uv else results[0]
    if rows < columns:
        result = svd(adjoint(x), full_matrices, compute_uv)
        return SVD(adjoint(result.Vh), result.S, adjoint(result.U)) if compute_uv else result
    scale = magnitude(_flat(x), (1, 2))
    # A triangle is smaller, and its rows need fewer sweeps.
    if not compute_uv:
        return reshape(_orthogonal_rows(qr(_flat(x) * (1 / scale), "r"))[2] * scale[:, 0], (*batch, columns))
    q, r = qr(_flat(x) * (1 / scale), "complete" if full_matrices else "reduced")
    u, orthogonal, values = _orthogonal_rows(r[:, :columns])
    # Unlike a division by their lengths, this gives orthonormal vectors also for rows that are all but zero.
    right, lengths = qr(adjoint(orthogonal))
    right = adjoint(where(real(diagonal(lengths))[:, None] < 0, -right, right))
    left = concat([q[..., :columns] @ adjoint(u), q[..., columns:]], axis=-1)
    result = SVD(*(reshape(each, (*batch, *each.shape[1:])) for each in (left, values * scale[:, 0], right)))
    evaluate(*result)
    return result


@on_array
def svdvals(x: Array, /) -> Array:
    return svd(x, compute_uv=False)


def _are_significant(values: Array, x: Array, rtol: Any) -> Array:
    rtol = max(x.shape[-2:]) * float(np.finfo(values.dtype).eps) if rtol is None else rtol
    return values > values[..., :1] * asarray(rtol, dtype=values.dtype, device=x.device)[..., None]


def _reciprocals(values: Array, x: Array, rtol: Any) -> Array:
    return where(_are_significant(values, x, rtol), 1 / values, 0)


@on_array
def matrix_rank(x: Array, /, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if tol is not None and rtol is not None:
        raise InputError("matrix_rank takes tol or rtol, not both")
    x = x[None] if x.ndim == 1 else x
    values = svd(x, compute_uv=False, hermitian=hermitian)
    counted = (
        _are_significant(values, x, rtol)
        if tol is None
        else values > asarray(tol, device=x.device)[..., None]
    )
    return statistics.count_nonzero(counted, axis=-1)


@on_array
def pinv(x: Array, /, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if rcond is not None and rtol is not None:
        raise InputError("pinv takes rcond or rtol, not both")
    u, values, vh = svd(x, full_matrices=False, hermitian=hermitian)
    return adjoint(vh) * _reciprocals(values, x, rtol if rcond is None else rcond)[..., None, :] @ adjoint(u)


@on_array
def lstsq(a: Array, /, b: Any, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The shortest best solution, the sums of squared residuals, the rank and the singular values."""
    a, b = as_arrays(a, b)
    dtype = as_floats(promoted(a, b)[0]).dtype
    # As in NumPy. In float32 the cutoff, which grows with the rows, would drop much of a tall matrix.
    a, b = promoted(matrices("lstsq", widest(a)), widest(b))
    sides = b[:, None] if b.ndim == 1 else b
    if sides.ndim < 2 or sides.shape[-2] != a.shape[-2]:
        raise LinAlgError(f"right-hand sides of shape {b.shape} do not match matrices of shape {a.shape}")
    u, values, vh = svd(a, full_matrices=False)
    rcond = float(np.finfo(values.dtype).eps) if rcond is not None and rcond < 0 else rcond
    x = adjoint(vh) @ (_reciprocals(values, a, rcond)[..., None] * (adjoint(u) @ sides))
    rank = statistics.count_nonzero(_are_significant(values, a, rcond), axis=-1)
    is_coarse = rcond is None and values.dtype == np.float32 and not is_tracing()
    if is_coarse and statistics.any(rank < values.shape[-1]):
        message = "in float32 the matrix lacks full rank; centre and scale its columns, or give rcond"
        warnings.warn(message, np.exceptions.RankWarning, stacklevel=3)
    residuals = zeros(0, dtype=values.dtype, device=a.device)
    if a.shape[-2] > a.shape[-1] and statistics.all(rank == a.shape[-1]):
        residuals = statistics.sum(abs(sides - a @ x) ** 2, axis=-2)
    residuals, values = (astype(each, real_dtype(dtype)) for each in (residuals, values))
    return astype(x[..., 0] if b.ndim == 1 else x, dtype), residuals, astype(rank, np.int32), values
