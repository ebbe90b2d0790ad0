"""Matrix products, factorisations and distances."""

import math
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.gathering import scatter, scatter_along_axis
from anycl.array.linalg.stacks import adjoint, on_stack
from anycl.array.linalg.triangular import solve_triangular
from anycl.array.products import matmul_as
from anycl.aten.operators.arithmetic import scaled
from anycl.aten.operators.reductions import vector_norm
from anycl.aten.registry import cast, operator, widened
from anycl.graph import numerics
from anycl.graph.dtypes import INT32, INT64, computed_as
from anycl.graph.sizes import product


@operator("mm", "bmm", "mv", "dot")
def matmul(a: Array, b: Array, *_: Any) -> Array:
    """Products of 16-bit floats are summed in float32, and rounded after any bias."""
    if a.dtype != b.dtype:
        raise RuntimeError(f"expected both matrices to have the same dtype, but got {a.dtype} and {b.dtype}")
    return a @ b if a.dtype.kind == "c" else matmul_as(a, b, computed_as(a.dtype))


operator("vdot")(lambda a, b: matmul(xp.conj(a), b))
operator("_int_mm")(lambda a, b: matmul_as(a, b, INT32))


@operator("addmm", "baddbmm", "addmv")
def add_matmul(bias: Array, a: Array, b: Array, *_: Any, beta: Any = 1, alpha: Any = 1) -> Array:
    result = scaled(matmul(a, b), alpha)
    return result if beta == 0 else result + scaled(widened(bias), beta)


@operator("addbmm")
def add_summed_products(bias: Array, a: Array, b: Array, **factors: Any) -> Array:
    depth = a.shape[0] * a.shape[2]
    rows = xp.reshape(xp.moveaxis(a, 0, 1), (a.shape[1], depth))
    return add_matmul(bias, rows, xp.reshape(b, (depth, b.shape[2])), **factors)


def _solved(a: Array, b: Array, *, lower: bool, unit: bool = False) -> Array:
    batch = xp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (
        xp.reshape(xp.broadcast_to(x, (*batch, *x.shape[-2:])), (product(batch), *x.shape[-2:]))
        for x in (a, b)
    )
    return xp.reshape(solve_triangular(a, b, lower, unit), (*batch, *b.shape[-2:]))


@operator("linalg_solve_triangular")
def solve_with_triangle(
    a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    if left:
        return _solved(a, b, lower=not upper, unit=unitriangular)
    return _solved(a.mT, b.mT, lower=upper, unit=unitriangular).mT


@operator("triangular_solve")
def solve_and_copy(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unit: bool = False
) -> tuple[Array, Array]:
    x = _solved(a.mT if transpose else a, b, lower=upper == transpose, unit=unit)
    return x, xp.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))


def _first_failure(failures: Array) -> Array:
    """LAPACK's `info`: 0, or the number from 1 of the first step that failed."""
    if failures.shape[-1] == 0:
        return xp.zeros(failures.shape[:-1], INT32)
    return xp.where(xp.any(failures, -1), xp.argmax(failures, -1) + 1, 0)


def _checked(info: Array, check_errors: bool) -> Array:
    if check_errors and xp.any(info):
        raise xp.linalg.LinAlgError("the matrix could not be factorised")
    return info


@operator("linalg_cholesky_ex")
def cholesky(a: Array, *, upper: bool = False, check_errors: bool = False) -> tuple[Array, Array]:
    factor = xp.tril(on_stack(numerics.cholesky, adjoint(a) if upper else a)) if a.size else a
    info = _first_failure(~(xp.real(xp.linalg.diagonal(factor)) > 0))
    return adjoint(factor) if upper else factor, _checked(info, check_errors)


@operator("cholesky_solve")
def cholesky_solve(b: Array, factor: Array, upper: bool = False) -> Array:
    factor = adjoint(factor) if upper else factor
    return _solved(adjoint(factor), _solved(factor, b, lower=True), lower=False)


@operator("cholesky_inverse")
def cholesky_inverse(factor: Array, upper: bool = False) -> Array:
    return cholesky_solve(xp.eye(factor.shape[-1], dtype=factor.dtype), factor, upper)


def _row_order(pivots: Array, rows: Any) -> Array:
    """Which row stands where, after each in turn is exchanged with its pivot's row. Pivots count from 1."""
    places = xp.arange(rows)
    order = xp.broadcast_to(places, (*pivots.shape[:-1], rows))
    for step in range(pivots.shape[-1]):
        other = cast(pivots[..., step, None], INT64) - 1
        order = xp.take_along_axis(
            order, xp.where(places == step, other, xp.where(places == other, step, places))
        )
    return order


@operator("linalg_lu_factor_ex")
def lu_factor(a: Array, *, pivot: bool = True, check_errors: bool = False) -> tuple[Array, Array, Array]:
    if not pivot:
        raise NotImplementedError("anycl lacks linalg_lu_factor_ex without pivoting")
    (*batch, rows, columns), steps = a.shape, min(a.shape[-2:])
    if a.size == 0:
        return a, xp.zeros((*batch, steps), INT32), xp.zeros(tuple(batch), INT32)
    # The primitive wants no fewer columns than rows. It turns an identity beside them into inverse(L) @ P.
    identity = xp.broadcast_to(xp.eye(rows, dtype=a.dtype), (*batch, rows, rows))
    filler = xp.zeros((*batch, rows, rows - steps), a.dtype)
    reduced = on_stack(numerics.lu, xp.concat([a, filler, identity], -1))
    pivots = cast(xp.real(reduced[..., :steps, -1]), INT64) + 1
    inverse = xp.take_along_axis(reduced[..., -rows - 1 : -1], _row_order(pivots, rows)[..., None, :])
    lower = _solved(inverse, identity, lower=True, unit=True)[..., :steps]
    lower = xp.concat([lower, xp.zeros((*batch, rows, columns - steps), a.dtype)], -1)
    factors = xp.where(xp.arange(rows)[:, None] > xp.arange(columns), lower, reduced[..., :columns])
    return factors, pivots, _checked(_first_failure(xp.linalg.diagonal(factors) == 0), check_errors)


@operator("lu_unpack")
def lu_unpack(factors: Array, pivots: Array, data: bool = True, order: bool = True) -> list[Array | None]:
    rows, steps = factors.shape[-2], min(factors.shape[-2:])
    permutation = xp.arange(rows)[:, None] == _row_order(pivots, rows)[..., None, :]
    lower = xp.tril(factors[..., :steps], -1) + xp.eye(rows, steps, dtype=factors.dtype)
    return [
        permutation if order else None,
        *([lower, xp.triu(factors[..., :steps, :])] if data else [None] * 2),
    ]


operator("linalg_lu")(lambda a, *, pivot=True: lu_unpack(*lu_factor(a, pivot=pivot)[:2]))


@operator("linalg_lu_solve")
def lu_solve(factors: Array, pivots: Array, b: Array, *, left: bool = True, adjoint: bool = False) -> Array:
    if not left:
        return xp.conj(lu_solve(factors, pivots, xp.conj(b.mT), adjoint=not adjoint).mT)
    shape = (*xp.broadcast_shapes(factors.shape[:-2], b.shape[:-2]), *b.shape[-2:])
    b, order = (xp.broadcast_to(x, shape) for x in (b, _row_order(pivots, shape[-2])[..., None]))
    if b.size == 0:
        return b
    if not adjoint:
        b = xp.take_along_axis(b, order, -2)
        return _solved(factors, _solved(factors, b, lower=True, unit=True), lower=False)
    turned = xp.conj(factors.mT)
    x = _solved(turned, _solved(turned, b, lower=True), lower=False, unit=True)
    return scatter_along_axis(xp.zeros_like(x), order, x, axis=-2)


@operator("_linalg_solve_ex")
def solve(a: Array, b: Array, *, left: bool = True, check_errors: bool = False) -> list[Array]:
    factors, pivots, info = lu_factor(a, check_errors=check_errors)
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    x = lu_solve(factors, pivots, b[..., None] if is_vector else b, left=left)
    return [x[..., 0] if is_vector else x, factors, pivots, info]


@operator("linalg_inv_ex")
def inverse(a: Array, *, check_errors: bool = False) -> tuple[Array, Array]:
    factors, pivots, info = lu_factor(a, check_errors=check_errors)
    return lu_solve(factors, pivots, xp.eye(a.shape[-1], dtype=a.dtype)), info


operator("cholesky")(lambda a, upper=False: cholesky(a, upper=upper, check_errors=True)[0])


@operator("linalg_qr")
def qr(a: Array, mode: str = "reduced") -> Any:
    return (None, xp.linalg.qr(a, "r")) if mode == "r" else xp.linalg.qr(a, mode)


@operator("_linalg_eigh")
def eigh(a: Array, triangle: str = "L", has_vectors: bool = True) -> Any:
    return xp.linalg.eigh(a, triangle.upper())


@operator("_linalg_svd")
def svd(a: Array, full: bool = False, has_vectors: bool = True, *, driver: str | None = None) -> Any:
    return xp.linalg.svd(a, full) if has_vectors else (None, xp.linalg.svdvals(a), None)


@operator("linalg_householder_product")
def householder_product(reflectors: Array, factors: Array) -> Array:
    rows, columns = reflectors.shape[-2:]
    result = xp.broadcast_to(xp.eye(rows, columns, dtype=reflectors.dtype), reflectors.shape)
    vectors = xp.tril(reflectors, -1) + result
    for step in reversed(range(factors.shape[-1])):
        vector = vectors[..., step, None]
        result = result - factors[..., step, None, None] * vector * (adjoint(vector) @ result)
    return result


@operator("_cdist_forward")
def distances(a: Array, b: Array, order: float, _: Any = None) -> Array:
    differences = a[..., :, None, :] - b[..., None, :, :]
    return vector_norm(differences, order, -1) if a.shape[-1] else xp.sum(differences, -1)


def _pairs(count: Any) -> tuple[Array, ...]:
    return tuple(xp.asarray(each) for each in np.triu_indices(int(count), 1))


operator("_pdist_forward")(lambda x, order=2: distances(x, x, order)[_pairs(len(x))])


@operator("_pdist_backward")
def pair_distances_backward(g: Array, x: Array, order: float, _: Array) -> Array:
    upper = scatter(xp.zeros((len(x), len(x)), g.dtype), _pairs(len(x)), g)
    return distances_backward(upper + upper.T, x, x, order, distances(x, x, order))


@operator("_cdist_backward")
def distances_backward(g: Array, a: Array, b: Array, order: float, lengths: Array) -> Array:
    differences, lengths = a[..., :, None, :] - b[..., None, :, :], lengths[..., None]
    ratios = xp.where(differences == 0, 0, abs(differences) / lengths)
    if math.isinf(order):
        slopes = cast(ratios == 1, a.dtype)
    else:
        slopes = xp.where(ratios == 0, 0, ratios ** (order - 1)) * (order != 0)
    return xp.sum(g[..., None] * xp.sign(differences) * slopes, -2)
