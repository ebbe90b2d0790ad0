"""Routines on vectors."""

from functools import reduce

import numpy as np

import anycl.array as xp
from anycl.array import Array, statistics
from anycl.blas.arithmetic import Factor, combined, conjugated, is_complex, parts, require_real, times
from anycl.blas.calling import routine
from anycl.graph import primitives


@routine(x="n", y="n", writes="x y", widen=False)
def swap(x: Array, y: Array) -> tuple[Array, Array]:
    """Exchange the elements of x and y."""
    return y, x


@routine(x="n", writes="x")
def scal(x: Array, *, alpha: Factor = 1) -> Array:
    """x = alpha * x. As in the reference BLAS, an alpha of 0 leaves NaN where x is not finite."""
    return times(alpha, x)


@routine(x="n", y="n", writes="y", widen=False)
def copy(x: Array, y: Array | None = None) -> Array:
    """y = x."""
    return x


@routine(x="n", y="n", writes="y")
def axpy(x: Array, y: Array, *, alpha: Factor = 1) -> Array:
    """y += alpha * x."""
    return combined(alpha, x, 1, y)


@routine(x="n", y="n", z="n", writes="z")
def had(x: Array, y: Array, z: Array | None = None, *, alpha: Factor = 1, beta: Factor = 0) -> Array:
    """z = alpha * x * y + beta * z, element by element."""
    return combined(alpha, x * y, beta, z)


@routine(x="n", y="n")
def dot(x: Array, y: Array) -> Array:
    """The sum of x * y, for real vectors."""
    require_real("complex vectors need dotu or dotc", x)
    return xp.sum(x * y)


@routine(x="n", y="n")
def dotu(x: Array, y: Array) -> Array:
    """The sum of x * y."""
    return xp.sum(x * y)


@routine(x="n", y="n")
def dotc(x: Array, y: Array) -> Array:
    """The sum of conj(x) * y."""
    return xp.sum(conjugated(x) * y)


def _root_of_squares(pieces: list[Array]) -> Array:
    return xp.sqrt(xp.sum(reduce(xp.add, map(xp.square, pieces))))


@routine(x="n", widen=False)
def nrm2(x: Array) -> Array:
    """The Euclidean norm, with no overflow or underflow on the way to it."""
    pieces, limits = list(parts(x)), np.finfo(x.dtype)
    if limits.bits == 16 or (limits.bits == 32 and x.device.capabilities.fp64):
        # Every square fits in the next wider type, so one pass will do.
        wide = [xp.astype(piece, f"float{2 * limits.bits}") for piece in pieces]
        return xp.astype(_root_of_squares(wide), limits.dtype)
    # Otherwise a first pass finds a power of two to divide by, which loses no digits.
    peak = statistics.reduce(reduce(xp.maximum, map(abs, pieces)), "max", None, False)
    peak = xp.clip(peak, float(limits.tiny), 1 / float(limits.tiny))
    exponent = x.like(primitives.bitcast(peak.node, np.dtype(f"int{limits.bits}"))) & -(1 << limits.nmant)
    unit = x.like(primitives.bitcast(exponent.node, limits.dtype))
    return _root_of_squares([piece * (1 / unit) for piece in pieces]) * unit


def _magnitude(x: Array) -> Array:
    """BLAS's size of an element, |real| + |imaginary|."""
    return reduce(xp.add, map(abs, parts(x)))


@routine(x="n")
def asum(x: Array) -> Array:
    """The sum of |real| + |imaginary|."""
    return xp.sum(_magnitude(x))


@routine(x="n")
def sum(x: Array) -> Array:
    """The sum of the elements."""
    return xp.sum(x)


def _first(ranks: Array, *, largest: bool) -> Array:
    if ranks.size == 0:
        return xp.zeros((), dtype=np.int64, device=ranks.device)
    return xp.argmax(ranks) if largest else xp.argmin(ranks)


@routine(x="n")
def iamax(x: Array) -> Array:
    """The index of the first element with the largest |real| + |imaginary|."""
    return _first(_magnitude(x), largest=True)


@routine(x="n")
def iamin(x: Array) -> Array:
    """The index of the first element with the smallest |real| + |imaginary|."""
    return _first(_magnitude(x), largest=False)


@routine(x="n")
def imax(x: Array) -> Array:
    """The index of the first largest element. Complex elements rank as in `iamax`."""
    return _first(_magnitude(x) if is_complex(x) else x, largest=True)


@routine(x="n")
def imin(x: Array) -> Array:
    """The index of the first smallest element. Complex elements rank as in `iamin`."""
    return _first(_magnitude(x) if is_complex(x) else x, largest=False)
