"""Products of matrices, and triangular solves for many vectors."""

from collections.abc import Sequence
from typing import Literal

import anycl.array as xp
from anycl.array import Array
from anycl.array.linalg.triangular import solve_triangular
from anycl.blas.arithmetic import (
    Factor,
    combined,
    conjugated,
    is_complex,
    is_zero,
    product,
    require_real,
    scaled,
    times,
    unless_zero,
    without_imaginary,
)
from anycl.blas.calling import routine
from anycl.blas.storage import in_triangle, mirrored, on_diagonal, triangular
from anycl.errors import InputError

Side = Literal["left", "right"]
Conjugate = bool | Sequence[bool]  # for a alone, or for a and for b


def general_product(a: Array, b: Array, conjugate: Conjugate) -> Array:
    flags = tuple(conjugate) if isinstance(conjugate, Sequence) else (conjugate, False)
    if len(flags) != 2 or any(flag not in (False, True) for flag in flags):
        raise InputError(f"conjugate must be a bool for a, or two bools for a and b, got {conjugate!r}")
    return product(conjugated(a, flags[0]), conjugated(b, flags[1]))


@routine(a="mk", b="kn", c="mn", writes="c", widen=False)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    conjugate: Conjugate = False,
) -> Array:
    """c = alpha * a @ b + beta * c. `conjugate` is a bool for a, or a pair of them for a and b."""
    return combined(alpha, general_product(a, b, conjugate), beta, c)


@routine(a="mn", b="mn", writes="b")
def omatcopy(a: Array, b: Array | None = None, *, alpha: Factor = 1, conjugate: bool = False) -> Array:
    """b = alpha * a."""
    return scaled(alpha, conjugated(a, conjugate))


def _is_left(side: Side, a: Array, b: Array) -> bool:
    if side not in ("left", "right"):
        raise InputError(f"side must be 'left' or 'right', got {side!r}")
    if a.shape[0] != b.shape[side == "right"]:
        raise InputError(f"a of shape {a.shape} does not match b of shape {b.shape} from the {side}")
    return side == "left"


def _sided_product(a: Array, b: Array, side: Side) -> Array:
    return product(a, b) if _is_left(side, a, b) else product(b, a)


@routine(a="kk", b="mn", c="mn", writes="c", widen=False)
def symm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    side: Side = "left",
    lower: bool = False,
) -> Array:
    """c = alpha * A @ b + beta * c, or with b @ A, where A is symmetric and `a` holds one triangle of it."""
    return combined(alpha, _sided_product(mirrored(a, lower, hermitian=False), b, side), beta, c)


@routine(a="kk", b="mn", c="mn", writes="c", widen=False)
def hemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    side: Side = "left",
    lower: bool = False,
) -> Array:
    """As `symm`, for a Hermitian matrix."""
    return combined(alpha, _sided_product(mirrored(a, lower, hermitian=True), b, side), beta, c)


def _rank_update(
    a: Array, b: Array | None, c: Array | None, alpha: Factor, beta: Factor, lower: bool, *, hermitian: bool
) -> Array:
    """Update one triangle with a alone, or with a and b."""
    if hermitian:
        require_real("beta must be real", beta)
    needed = "lower" if lower else "upper"
    term = product(a, conjugated(a if b is None else b, hermitian).T, needed=needed)
    if b is None:
        new = combined(alpha, term, beta, c)
    else:
        # The second product is the transpose of the first, but neither is computed outside the triangle.
        mirror = product(b, conjugated(a, hermitian).T, needed=needed)
        weight = conjugated(alpha, hermitian) if isinstance(alpha, Array) else alpha
        new = combined(0 if is_zero(alpha) else 1, scaled(alpha, term) + scaled(weight, mirror), beta, c)
    if hermitian and is_complex(new):
        # BLAS returns at once if there is nothing to do, and so leaves even the diagonal as it is.
        new = xp.where(on_diagonal(new) & ((alpha != 0) | (beta != 1)), without_imaginary(new), new)
    return xp.where(in_triangle(new, lower), new, 0 if c is None else c)


@routine(a="nk", c="nn", writes="c", widen=False)
def syrk(
    a: Array, c: Array | None = None, *, alpha: Factor = 1, beta: Factor = 0, lower: bool = False
) -> Array:
    """c = alpha * a @ a.T + beta * c, in one triangle."""
    return _rank_update(a, None, c, alpha, beta, lower, hermitian=False)


@routine(a="nk", c="nn", writes="c", widen=False)
def herk(
    a: Array,
    c: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    lower: bool = False,
    conjugate: bool = False,
) -> Array:
    """c = alpha * a @ conj(a.T) + beta * c, in one triangle, for a real alpha and beta."""
    require_real("alpha must be real", alpha)
    return _rank_update(conjugated(a, conjugate), None, c, alpha, beta, lower, hermitian=True)


@routine(a="nk", b="nk", c="nn", writes="c", widen=False)
def syr2k(
    a: Array, b: Array, c: Array | None = None, *, alpha: Factor = 1, beta: Factor = 0, lower: bool = False
) -> Array:
    """c = alpha * a @ b.T, plus its transpose, plus beta * c, in one triangle."""
    return _rank_update(a, b, c, alpha, beta, lower, hermitian=False)


@routine(a="nk", b="nk", c="nn", writes="c", widen=False)
def her2k(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    lower: bool = False,
    conjugate: bool = False,
) -> Array:
    """c = alpha * a @ conj(b.T), plus its conjugate transpose, plus beta * c, in one triangle.

    beta is real. `conjugate` applies to both a and b.
    """
    a, b = conjugated(a, conjugate), conjugated(b, conjugate)
    return _rank_update(a, b, c, alpha, beta, lower, hermitian=True)


@routine(a="kk", b="mn", writes="b", widen=False)
def trmm(
    a: Array,
    b: Array,
    *,
    alpha: Factor = 1,
    side: Side = "left",
    lower: bool = False,
    unit_diagonal: bool = False,
    conjugate: bool = False,
) -> Array:
    """b = alpha * A @ b, or alpha * b @ A, where A is one triangle of `a`."""
    return scaled(alpha, _sided_product(triangular(conjugated(a, conjugate), lower, unit_diagonal), b, side))


@routine(a="kk", b="mn", writes="b")
def trsm(
    a: Array,
    b: Array,
    *,
    alpha: Factor = 1,
    side: Side = "left",
    lower: bool = False,
    unit_diagonal: bool = False,
    conjugate: bool = False,
) -> Array:
    """b = alpha * inverse(A) @ b, or alpha * b @ inverse(A), where A is one triangle of `a`."""
    a = conjugated(a, conjugate)
    if _is_left(side, a, b):
        solution = solve_triangular(a, times(alpha, b), lower, unit_diagonal)
    else:
        solution = solve_triangular(a.T, times(alpha, b).T, not lower, unit_diagonal).T
    return unless_zero(alpha, solution, xp.zeros_like(b))
