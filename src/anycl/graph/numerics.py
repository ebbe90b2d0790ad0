"""The primitives behind `fft`, `linalg` and selection by a mask, each with its shape rule.

A *stack* is [matrices, parts, rows, columns], with one part if it is real and two if it is complex.
"""

import numpy as np

from anycl.graph.dtypes import INT64
from anycl.graph.node import Node
from anycl.graph.primitives import replaced
from anycl.graph.sizes import Size, divide_up

COMPRESSED_BLOCK = 4096
FFT_PRIMES = (2, 3, 5, 7, 11, 13)


def count_blocks(mask: Node) -> Node:
    """How many elements are true in each COMPRESSED_BLOCK of a vector."""
    return Node("count_blocks", (mask,), (divide_up(mask.size, COMPRESSED_BLOCK),), INT64)


def compress(x: Node, mask: Node, ends: Node, count: Size) -> Node:
    """The `count` rows of the matrix `x` that `mask` selects. `ends` is the running sum of `count_blocks`."""
    return Node("compress", (x, mask, ends), (count, x.shape[1]), x.dtype)


def roots_of_unity(turns: np.ndarray, length: int) -> np.ndarray:
    """exp(-2 pi i turns / length), exact at the quarter turns."""
    turns = turns % length
    roots = np.exp(-2j * np.pi / length * turns)
    return np.where(4 * turns % length == 0, np.round(roots), roots)


def fft(x: Node, axis: int, *, bins: int, parts: int, inverse: bool, scale: float) -> Node:
    """`scale` times the first `bins` of the transform along `axis`, whose length has only FFT_PRIMES.

    The last axis of `x` has the real part and perhaps the imaginary one. That of the result has `parts`.
    """
    shape = (*replaced(x.shape, axis, bins)[:-1], parts)
    return Node("fft", (x,), shape, x.dtype, {"axis": axis, "inverse": inverse, "scale": scale})


def cholesky(x: Node) -> Node:
    """The factor of a stack, from lower triangle to lower triangle. The rest may be anything.

    Where a matrix is not positive definite, its factor has a NaN on the diagonal.
    """
    return Node("cholesky", (x,), x.shape, x.dtype)


def lu(x: Node) -> Node:
    """A stack of [A | B] as [U | Y | p], where P A = L U and P B = L Y. Below U there may be anything.

    P exchanges each row i, in turn, with row p[i]. Where a matrix is singular, U has a 0 on the diagonal.
    """
    return Node("lu", (x,), (*x.shape[:3], x.shape[3] + 1), x.dtype)


def qr(x: Node, *, rows: Size, has_q: bool) -> Node:
    """The first `rows` of [Q^T | R] for a stack, or of R alone. Below R's diagonal there may be anything.

    The largest element of each column of `x` must be 0 or near 1.
    """
    return Node("qr", (x,), (*x.shape[:2], rows, x.shape[2] * has_q + x.shape[3]), x.dtype)


def diagonalize(x: Node, sweeps: int, noise: float = 0.0) -> Node:
    """For a stack of small Hermitian A, a unitary U for which U A U^H is diagonal, in no particular order.

    It may stop short after that many `sweeps` of Jacobi's method, and may leave elements as small as
    `noise`. No square of an element may overflow.
    """
    return Node("diagonalize", (x,), x.shape, x.dtype, {"sweeps": sweeps, "noise": noise})
