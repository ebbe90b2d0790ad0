"""Triangular solves: substitution in small diagonal blocks, and matrix products for all the rest.

No block is inverted, so the solves are backward stable however badly the matrix is conditioned.

A complex system becomes a real one of twice the order, in which each element is [[re, -im], [im, re]]. That
is triangular too once each row has been turned so that its diagonal element is real.
"""

from anycl.array.complex_parts import from_pairs, pairs, parts
from anycl.array.core import Array
from anycl.array.creation import arange, eye
from anycl.array.elementwise import conj, sign, where
from anycl.array.linalg.products import diagonal
from anycl.array.manipulation import concat, moveaxis, reshape
from anycl.array.products import matmul_as
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, computed_as
from anycl.graph.sizes import divide_up
from anycl.kernels.triangular_solve import MOST_ROWS


def _block_size(b: Array) -> int:
    capabilities = b.device.capabilities
    # A GPU wants few launches, and a CPU wants nearly all of a wide problem's work in products.
    if capabilities.uses_work_groups:
        return max(min(MOST_ROWS, capabilities.max_group_size), 16)
    return MOST_ROWS if b.shape[-1] < 8 else 64


def _solve_real(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    block = _block_size(b)

    def joined(pieces: list[Array]) -> Array:
        return concat(pieces if lower else pieces[::-1], axis=-2)

    def solved(a: Array, b: Array) -> list[Array]:
        """Blocks of rows, in the order in which they are found."""
        order = a.shape[-1]
        if order <= block:
            return [
                a.like(primitives.triangular_solve(a.node, b.node, lower=lower, unit_diagonal=unit_diagonal))
            ]
        middle = divide_up(order, block) // 2 * block
        first, second = slice(middle), slice(middle, None)
        first, second = (first, second) if lower else (second, first)
        known = joined(solved(a[..., first, first], b[..., first, :]))
        rest = b[..., second, :] - matmul_as(a[..., second, first], known, computed_as(a.dtype))
        return [known, *solved(a[..., second, second], rest)]

    return joined(solved(a, b))


def turn(elements: Array) -> Array:
    """The factor of size 1 that makes each element real."""
    return conj(sign(elements))


def real_blocks(a: Array) -> Array:
    """[..., 2, 2] real blocks that multiply (re, im) as the elements of `a` do."""
    (real, imaginary), column = parts(a[..., None, None]), arange(2, device=a.device)
    return where(column[:, None] == column, real, where(column[:, None] > column, imaginary, -imaginary))


def real_rows(x: Array) -> Array:
    return reshape(pairs(x).mT, (*x.shape[:-2], -1, x.shape[-1]))


def complex_rows(x: Array) -> Array:
    return from_pairs(reshape(x, (*x.shape[:-2], -1, 2, x.shape[-1])).mT)


def solve_triangular(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    """inverse(A) @ b, where A is one triangle of `a`. Both are matrices, or have one more axis in front."""
    if b.size == 0:
        return b
    if a.dtype.kind != "c":
        return _solve_real(a, b, lower, unit_diagonal)
    on_diagonal = eye(a.shape[-1], dtype=BOOL, device=a.device)
    if unit_diagonal:
        a = where(on_diagonal, 1, a)
    else:
        pivots = diagonal(a)[..., None]
        factors = turn(pivots)
        a, b = where(on_diagonal, abs(pivots), a * factors), b * factors
    real = reshape(moveaxis(real_blocks(a), -2, -3), (*a.shape[:-2], 2 * a.shape[-1], -1))
    return complex_rows(_solve_real(real, real_rows(b), lower, False))
