"""Triangular solves: substitution in small diagonal blocks, and matrix products for all the rest.

No block is inverted, so the solves are backward stable however badly the matrix is conditioned.

A complex system becomes a real one of twice the order, in which each element is [[re, -im], [im, re]]. That
is triangular too once each row has been turned so that its diagonal element is real.
"""

import anycl.array as xp
from anycl.array import Array
from anycl.array.complex_parts import from_pairs, pairs
from anycl.blas.arithmetic import is_complex, parts, product
from anycl.blas.storage import Band, grid, on_diagonal
from anycl.graph import primitives
from anycl.graph.sizes import divide_up
from anycl.kernels.triangular_solve import MOST_ROWS


def _block_size(b: Array) -> int:
    capabilities = b.device.capabilities
    # A GPU wants few launches, and a CPU wants nearly all of a wide problem's work in products.
    if capabilities.uses_work_groups:
        return max(min(MOST_ROWS, capabilities.max_group_size), 16)
    return MOST_ROWS if b.shape[1] < 8 else 64


def _solve_real(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    block = _block_size(b)

    def joined(pieces: list[Array]) -> Array:
        return xp.concat(pieces if lower else pieces[::-1])

    def solved(a: Array, b: Array) -> list[Array]:
        """Blocks of rows, in the order in which they are found."""
        order = a.shape[0]
        if order <= block:
            return [
                a.like(primitives.triangular_solve(a.node, b.node, lower=lower, unit_diagonal=unit_diagonal))
            ]
        middle = divide_up(order, block) // 2 * block
        first, second = slice(middle), slice(middle, None)
        first, second = (first, second) if lower else (second, first)
        known = joined(solved(a[first, first], b[first]))
        return [known, *solved(a[second, second], b[second] - product(a[second, first], known))]

    return joined(solved(a, b))


def _turn(diagonal: Array) -> Array:
    """The factor of size 1 that makes each element real."""
    return xp.conj(xp.sign(diagonal))


def _blocks(a: Array) -> Array:
    """[..., 2, 2] real blocks that multiply (re, im) as the elements of `a` do."""
    (real, imaginary), (row, column) = parts(a[..., None, None]), grid(a, 2, 2)
    return xp.where(row == column, real, xp.where(row > column, imaginary, -imaginary))


def _real_rows(x: Array) -> Array:
    return xp.reshape(pairs(x).mT, (-1, x.shape[1]))


def _complex_rows(x: Array) -> Array:
    return from_pairs(xp.reshape(x, (-1, 2, x.shape[1])).mT)


def solve(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    """inverse(A) @ b, where A is one triangle of `a`."""
    if b.size == 0:
        return b
    if not is_complex(a):
        return _solve_real(a, b, lower, unit_diagonal)
    if unit_diagonal:
        a = xp.where(on_diagonal(a), 1, a)
    else:
        diagonal = xp.take_along_axis(a, grid(a, *a.shape)[0], axis=1)
        turn = _turn(diagonal)
        a, b = xp.where(on_diagonal(a), abs(diagonal), a * turn), b * turn
    real = xp.reshape(xp.permute_dims(_blocks(a), (0, 2, 1, 3)), (2 * a.shape[0], -1))
    return _complex_rows(_solve_real(real, _real_rows(b), lower, False))


def solve_band(matrix: Band, x: Array, lower: bool) -> Array:
    """inverse(A) @ x, for a triangular band matrix."""
    if x.size == 0:
        return x
    a, b = matrix.diagonals, x[:, None]
    if is_complex(x):
        diagonal = a[-matrix.first]
        blocks = _blocks(xp.where(matrix.is_main(), abs(diagonal), a * _turn(diagonal)))
        even, odd = xp.reshape(xp.permute_dims(blocks, (2, 0, 3, 1)), (2, -1, x.size))
        # In each pair of rows, the diagonals of the second start a column later.
        rows = (xp.roll(even, 1, axis=0), odd) if lower else (even, xp.roll(odd, -1, axis=0))
        a, b = xp.reshape(xp.stack(rows, axis=2), (-1, 2 * x.size)), _real_rows(b * _turn(diagonal)[:, None])
    solution = a.like(primitives.triangular_solve(a.node, b.node, lower=lower, band=True))
    return (_complex_rows(solution) if is_complex(x) else solution)[:, 0]
