"""Adding the outer products of vectors to a matrix."""

import anycl.array as xp
from anycl.array import Array
from anycl.blas.arithmetic import (
    Factor,
    conjugated,
    is_complex,
    require_real,
    times,
    unless_zero,
    without_imaginary,
)
from anycl.blas.calling import routine
from anycl.blas.storage import grid, packed_places


def _general(x: Array, y: Array, a: Array | None, alpha: Factor) -> Array:
    term = times(alpha, x)[:, None] * y
    return unless_zero(alpha, term, xp.zeros_like(term)) if a is None else unless_zero(alpha, a + term, a)


@routine(x="m", y="n", a="mn", writes="a")
def ger(x: Array, y: Array, a: Array | None = None, *, alpha: Factor = 1) -> Array:
    """a += alpha * outer(x, y), for real vectors."""
    require_real("complex vectors need geru or gerc", x)
    return _general(x, y, a, alpha)


@routine(x="m", y="n", a="mn", writes="a")
def geru(x: Array, y: Array, a: Array | None = None, *, alpha: Factor = 1) -> Array:
    """a += alpha * outer(x, y)."""
    return _general(x, y, a, alpha)


@routine(x="m", y="n", a="mn", writes="a")
def gerc(x: Array, y: Array, a: Array | None = None, *, alpha: Factor = 1) -> Array:
    """a += alpha * outer(x, conj(y))."""
    return _general(x, conjugated(y), a, alpha)


def _triangle(
    x: Array, y: Array | None, a: Array | None, alpha: Factor, lower: bool, *, hermitian: bool, packed: bool
) -> Array:
    """Update one triangle with x alone, or with x and y."""
    order = x.size
    if hermitian and y is None:
        require_real("alpha must be real", alpha)
    if a is None:
        a = xp.zeros(order * (order + 1) // 2 if packed else (order, order), dtype=x.dtype, device=x.device)
    rows, columns = packed_places(a, order, lower) if packed else grid(a, order, order)

    def outer(left: Array, right: Array) -> Array:
        right = conjugated(right, hermitian)
        return xp.take(left, rows) * xp.take(right, columns) if packed else left[:, None] * right

    weighted = times(alpha, x)
    new = a + (outer(weighted, x) if y is None else outer(weighted, y) + outer(y, weighted))
    if hermitian and is_complex(new):
        new = xp.where(rows == columns, without_imaginary(new), new)
    if not packed:
        new = xp.where(rows >= columns if lower else rows <= columns, new, a)
    # BLAS returns at once if alpha is zero, and so leaves even a Hermitian diagonal as it is.
    return unless_zero(alpha, new, a)


@routine(x="n", a="nn", writes="a")
def syr(x: Array, a: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """a += alpha * outer(x, x), in one triangle."""
    return _triangle(x, None, a, alpha, lower, hermitian=False, packed=False)


@routine(x="n", a="nn", writes="a")
def her(x: Array, a: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """a += alpha * outer(x, conj(x)), in one triangle, for a real alpha."""
    return _triangle(x, None, a, alpha, lower, hermitian=True, packed=False)


@routine(x="n", y="n", a="nn", writes="a")
def syr2(x: Array, y: Array, a: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """a += alpha * outer(x, y) plus its transpose, in one triangle."""
    return _triangle(x, y, a, alpha, lower, hermitian=False, packed=False)


@routine(x="n", y="n", a="nn", writes="a")
def her2(x: Array, y: Array, a: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """a += alpha * outer(x, conj(y)) plus its conjugate transpose, in one triangle."""
    return _triangle(x, y, a, alpha, lower, hermitian=True, packed=False)


@routine(x="n", ap="p", writes="ap")
def spr(x: Array, ap: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """As `syr`, with the triangle packed column by column."""
    return _triangle(x, None, ap, alpha, lower, hermitian=False, packed=True)


@routine(x="n", ap="p", writes="ap")
def hpr(x: Array, ap: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """As `her`, with the triangle packed column by column."""
    return _triangle(x, None, ap, alpha, lower, hermitian=True, packed=True)


@routine(x="n", y="n", ap="p", writes="ap")
def spr2(x: Array, y: Array, ap: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """As `syr2`, with the triangle packed column by column."""
    return _triangle(x, y, ap, alpha, lower, hermitian=False, packed=True)


@routine(x="n", y="n", ap="p", writes="ap")
def hpr2(x: Array, y: Array, ap: Array | None = None, *, alpha: Factor = 1, lower: bool = False) -> Array:
    """As `her2`, with the triangle packed column by column."""
    return _triangle(x, y, ap, alpha, lower, hermitian=True, packed=True)
