"""Jacobi's method by blocks, which leaves nearly all its work to products.

It looks for a unitary U that makes U A U^H diagonal or, from one side, the rows of U A orthogonal. A round
pairs the blocks of rows off, and rotates each pair by the eigenvectors of a small matrix. In a sweep each
block meets every other. Each sweep starts afresh from A and U, so rounding errors do not pile up.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from anycl.array import statistics
from anycl.array.complex_parts import from_pairs, pairs
from anycl.array.context import is_tracing
from anycl.array.core import Array, evaluate
from anycl.array.creation import asarray, astype, eye
from anycl.array.elementwise import maximum, real, where
from anycl.array.gathering import take
from anycl.array.linalg.products import diagonal
from anycl.array.linalg.stacks import LinAlgError, adjoint, on_stack
from anycl.array.manipulation import broadcast_to, moveaxis, reshape
from anycl.array.staging import replayed
from anycl.graph import numerics, primitives
from anycl.graph.dtypes import BOOL
from anycl.kernels.factorization.panels import tile_order

_MOST_SWEEPS = 60
_TRACED_SWEEPS = 4  # for a small matrix, of which each sweep resolves half the digits


def _pair_rows(x: Array) -> int:
    capabilities = x.device.capabilities
    is_on_host = x.device.kind == "numpy" or not (capabilities.fp64 or real(x).dtype.itemsize == 4)
    return int(x.shape[-1]) if is_on_host else tile_order(x.dtype.itemsize, capabilities)


@replayed
def _round(arrays: Sequence[Array], is_one_sided: bool, is_complex: bool) -> list[Array]:
    a, u = (from_pairs(x) if is_complex else x for x in arrays)
    size = _pair_rows(a)
    count, order = a.shape[0], int(a.shape[1])
    blocks = 2 * order // size
    # As in a round-robin tournament, the first block stays and the others go round.
    ring, places = np.r_[2:blocks:2, blocks - 1 : 0 : -2], np.arange(blocks)
    places[ring] = np.roll(ring, 1)
    origins = asarray(places, device=a.device)

    def paired(x: Array) -> Array:
        return reshape(x, (count, -1, size, order))

    if is_one_sided:
        small = paired(a) @ adjoint(paired(a))
    else:
        squares = moveaxis(reshape(a, (count, -1, size, order // size, size)), (1, 3), (3, 4))
        small = moveaxis(diagonal(squares), 3, 1)
    # Rotating by rounding errors would keep stirring the rows of a null space, and undo the other rotations.
    noise = 0.0 if is_one_sided else float(np.finfo(a.dtype).eps) / 2
    rotations = on_stack(partial(numerics.diagonalize, sweeps=1, noise=noise), small)

    def rotated(x: Array) -> Array:
        return reshape(take(reshape(rotations @ paired(x), (count, blocks, -1)), origins, axis=1), x.shape)

    results = rotated(a) if is_one_sided else rotated(adjoint(rotated(a))), rotated(u)
    return [pairs(x) if is_complex else x for x in results]


def _swept(a: Array, u: Array, is_one_sided: bool) -> Array:
    order, size, is_complex = a.shape[-1], _pair_rows(a), a.dtype.kind == "c"
    if order <= size:
        return on_stack(partial(numerics.diagonalize, sweeps=30), a @ adjoint(a) if is_one_sided else a) @ u
    if not is_one_sided:
        # A round takes the eigenvalues to have a mean square of 1.
        squares = statistics.sum(abs(a) ** 2, axis=(1, 2), keepdims=True)
        a = a * (order / maximum(squares, 1.0)) ** 0.5
    # Rows of zeros are never rotated, and after a whole sweep each block is back in its place.
    extra, state = -order % size, [x._real for x in (a, u)]
    state = [x.like(primitives.pad(x.node, (0,) * x.ndim, (0, extra, extra, 0)[: x.ndim])) for x in state]
    for _ in range(2 * (order + extra) // size - 1):
        state = list(_round(state, is_one_sided, is_complex))
    return (from_pairs(state[1]) if is_complex else state[1])[:, :order, :order]


def _error(a: Array, is_one_sided: bool) -> float:
    """The largest share of a matrix's norm that would be lost by stopping now."""
    on_diagonal, squares = eye(a.shape[-1], dtype=BOOL, device=a.device), abs(a) ** 2
    tiny = float(np.finfo(a.dtype).smallest_normal)
    lost = squares
    if is_one_sided:
        lengths = statistics.sum(squares, axis=-1, keepdims=True) + tiny
        lost = abs(a @ adjoint(a)) ** 2 / maximum(lengths, lengths.mT)
    lost = statistics.sum(where(on_diagonal, 0, lost), axis=(1, 2))
    return float(statistics.max(lost / (statistics.sum(squares, axis=(1, 2)) + tiny))) ** 0.5


def diagonalizer(x: Array, *, is_one_sided: bool) -> tuple[Array, Array]:
    """U, and U A U^H or U A, for [matrices, order, order] whose largest elements are near 1."""
    order = int(x.shape[-1])
    u = astype(broadcast_to(eye(order, dtype=BOOL, device=x.device), x.shape), x.dtype)
    rounding = float(np.finfo(x.dtype).eps) * (2 + order**0.5 / 4)
    a, previous = x, np.inf
    for sweep in range(_MOST_SWEEPS):
        u = _swept(a, u, is_one_sided)
        # One step of Newton and Schulz makes the rows orthonormal again.
        u = u + (eye(order, dtype=x.dtype, device=x.device) - u @ adjoint(u)) @ u * 0.5
        a = u @ x if is_one_sided else u @ x @ adjoint(u)
        evaluate(u, a)
        if is_tracing() and order <= _pair_rows(x):
            if sweep == _TRACED_SWEEPS or not is_one_sided:
                return u, a
            continue
        error = _error(a, is_one_sided)
        if error <= rounding or previous * 0.95 < error <= 16 * rounding:
            return u, a
        if np.isnan(error):
            break
        previous = error
    raise LinAlgError(f"{'SVD' if is_one_sided else 'Eigenvalues'} did not converge")
