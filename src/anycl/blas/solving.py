"""Triangular solves: substitution in small diagonal blocks, and matrix products for all the rest.

No block is inverted, so the solves are backward stable however badly the matrix is conditioned.
"""

import anycl.array as xp
from anycl.array import Array
from anycl.array.complex_parts import from_parts
from anycl.blas.arithmetic import is_complex, parts, product
from anycl.blas.storage import Band, on_diagonal
from anycl.graph import primitives
from anycl.graph.sizes import divide_up


def solve(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    """inverse(A) @ b, where A is one triangle of `a`."""
    if b.size == 0:
        return b
    capabilities = a.device.capabilities
    # A GPU wants few launches, and a CPU wants nearly all of the work in products.
    block = (
        min(256, capabilities.max_group_size) if capabilities.cooperative else 256 if b.shape[1] < 8 else 64
    )
    block = max(block // len(parts(a)), 16)

    def joined(pieces: list[Array]) -> Array:
        return xp.concat(pieces if lower else pieces[::-1])

    def solved(a: Array, b: Array) -> list[Array]:
        """Blocks of rows, in the order in which they are found."""
        order = a.shape[0]
        if order <= block:
            return [_substitute(a, b, lower, unit_diagonal)]
        middle = divide_up(order, block) // 2 * block
        first, second = slice(middle), slice(middle, None)
        first, second = (first, second) if lower else (second, first)
        known = joined(solved(a[first, first], b[first]))
        return [known, *solved(a[second, second], b[second] - product(a[second, first], known))]

    return joined(solved(a, b))


def _real_rows(x: Array) -> Array:
    """Each complex row as two real ones."""
    return xp.reshape(xp.stack(parts(x), axis=1), (-1, x.shape[1]))


def _complex_rows(x: Array) -> Array:
    return from_parts(x[0::2], x[1::2])


def _substitute(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    if not is_complex(a):
        return a.like(primitives.substitute(a.node, b.node, lower=lower, unit_diagonal=unit_diagonal))
    # With ones on its diagonal, a complex triangle is a real one of 2 x 2 blocks [[re, -im], [im, re]].
    if not unit_diagonal:
        diagonal = xp.reshape(a, (-1, 1))[:: a.shape[0] + 1]
        a, b = a / diagonal, b / diagonal
    real, imaginary = parts(xp.where(on_diagonal(a), 1, a))
    blocks = xp.stack([xp.stack(row, axis=2) for row in ((real, -imaginary), (imaginary, real))], axis=1)
    return _complex_rows(_substitute(xp.reshape(blocks, (2 * a.shape[0], -1)), _real_rows(b), lower, True))


def solve_band(matrix: Band, x: Array, lower: bool) -> Array:
    """inverse(A) @ x, for a triangular band matrix."""
    if x.size == 0:
        return x
    a, b = matrix.diagonals, x[:, None]
    if is_complex(x):
        # As in `_substitute`. The diagonals of one row in each pair start a place later than the other's.
        diagonal = a[-matrix.first]
        real, imaginary = parts(xp.where(matrix.is_main(), 1, a / diagonal))
        even, odd = _real_rows(from_parts(real, -imaginary)), _real_rows(from_parts(imaginary, real))
        rows = (xp.roll(even, 1, axis=0), odd) if lower else (even, xp.roll(odd, -1, axis=0))
        a, b = xp.reshape(xp.stack(rows, axis=2), (even.shape[0], -1)), _real_rows(b / diagonal[:, None])
    solution = a.like(primitives.substitute(a.node, b.node, lower=lower, band=True))
    return (_complex_rows(solution) if is_complex(x) else solution)[:, 0]
