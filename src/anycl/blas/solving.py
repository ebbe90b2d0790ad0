"""Triangular solves with a band matrix. A complex one becomes real as in `array/linalg/triangular.py`."""

import anycl.array as xp
from anycl.array import Array
from anycl.array.linalg.triangular import complex_rows, real_blocks, real_rows, turn
from anycl.blas.arithmetic import is_complex
from anycl.blas.storage import Band
from anycl.graph import primitives


def solve_band(matrix: Band, x: Array, lower: bool) -> Array:
    """inverse(A) @ x, for a triangular band matrix."""
    if x.size == 0:
        return x
    a, b = matrix.diagonals, x[:, None]
    if is_complex(x):
        diagonal = a[-matrix.first]
        blocks = real_blocks(xp.where(matrix.is_main(), abs(diagonal), a * turn(diagonal)))
        even, odd = xp.reshape(xp.permute_dims(blocks, (2, 0, 3, 1)), (2, -1, x.size))
        # In each pair of rows, the diagonals of the second start a column later.
        rows = (xp.roll(even, 1, axis=0), odd) if lower else (even, xp.roll(odd, -1, axis=0))
        a, b = xp.reshape(xp.stack(rows, axis=2), (-1, 2 * x.size)), real_rows(b * turn(diagonal)[:, None])
    solution = a.like(primitives.triangular_solve(a.node, b.node, lower=lower, band=True))
    return (complex_rows(solution) if is_complex(x) else solution)[:, 0]
