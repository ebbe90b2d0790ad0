"""Products of a matrix and a vector, and triangular solves for one vector."""

import anycl.array as xp
from anycl.array import Array
from anycl.array.linalg.triangular import solve_triangular
from anycl.blas.arithmetic import Factor, combined, conjugated, product, without_imaginary
from anycl.blas.calling import routine
from anycl.blas.solving import solve_band
from anycl.blas.storage import Band, band, half_band, in_triangle, unpacked, with_real_diagonal
from anycl.errors import InputError


@routine(a="mn", x="n", y="m", writes="y")
def gemv(
    a: Array,
    x: Array,
    y: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    conjugate: bool = False,
) -> Array:
    """y = alpha * a @ x + beta * y."""
    # Conjugating two vectors costs less than conjugating the matrix.
    term = conjugated(product(a, conjugated(x, conjugate)[:, None])[:, 0], conjugate)
    return combined(alpha, term, beta, y)


@routine(a="dn", x="x", y="y", writes="y")
def gbmv(
    a: Array,
    x: Array,
    y: Array | None = None,
    *,
    subdiagonals: int,
    superdiagonals: int,
    alpha: Factor = 1,
    beta: Factor = 0,
    transpose: bool = False,
    conjugate: bool = False,
) -> Array:
    """y = alpha * A @ x + beta * y, where A[i, j] is a[superdiagonals + i - j, j]. Without y, A is square."""
    along, across = (y, x) if transpose else (x, y)
    if along is not None and along.size != a.shape[1]:
        raise InputError(f"a of shape {a.shape} does not match {'xy'[transpose]} of shape {along.shape}")
    rows = a.shape[1] if across is None else across.size
    matrix = band(conjugated(a, conjugate), rows, subdiagonals, superdiagonals, transpose=transpose)
    return combined(alpha, matrix.times(x), beta, y)


def _triangle_times(a: Array, x: Array, lower: bool, *, strict: bool = False) -> Array:
    # The products are masked, not the matrix, since zero times an infinite x is NaN.
    return xp.sum(xp.where(in_triangle(a, lower, strict=strict), a * x, 0), axis=1)


def _mirrored_times(a: Array, x: Array, lower: bool, *, hermitian: bool) -> Array:
    # Two sums, so that each reads the matrix in the order in which it is stored.
    stored = _triangle_times(with_real_diagonal(a) if hermitian else a, x, lower)
    return stored + _triangle_times(conjugated(a.T, hermitian), x, not lower, strict=True)


def _mirrored_band_times(a: Array, x: Array, lower: bool, width: int | None, *, hermitian: bool) -> Array:
    widths = (width, None) if lower else (None, width)
    stored = half_band(a, lower, widths, transpose=False)
    if hermitian:
        real = without_imaginary(stored.diagonals)
        stored = stored.holding(xp.where(stored.is_main(), real, stored.diagonals))
    mirror = half_band(conjugated(a, hermitian), lower, widths, transpose=True)
    return stored.times(x) + mirror.times(x, strict=True)


def _width(subdiagonals: int | None, superdiagonals: int | None) -> int | None:
    if None not in (subdiagonals, superdiagonals) and subdiagonals != superdiagonals:
        raise InputError(f"subdiagonals={subdiagonals} and superdiagonals={superdiagonals} must be equal")
    return superdiagonals if subdiagonals is None else subdiagonals


@routine(a="nn", x="n", y="n", writes="y")
def symv(
    a: Array, x: Array, y: Array | None = None, *, alpha: Factor = 1, beta: Factor = 0, lower: bool = False
) -> Array:
    """y = alpha * A @ x + beta * y, where A is symmetric and `a` holds one triangle of it."""
    return combined(alpha, _mirrored_times(a, x, lower, hermitian=False), beta, y)


@routine(a="nn", x="n", y="n", writes="y")
def hemv(
    a: Array, x: Array, y: Array | None = None, *, alpha: Factor = 1, beta: Factor = 0, lower: bool = False
) -> Array:
    """As `symv`, for a Hermitian matrix."""
    return combined(alpha, _mirrored_times(a, x, lower, hermitian=True), beta, y)


@routine(ap="p", x="n", y="n", writes="y")
def spmv(
    ap: Array, x: Array, y: Array | None = None, *, alpha: Factor = 1, beta: Factor = 0, lower: bool = False
) -> Array:
    """As `symv`, with the triangle packed column by column."""
    return combined(alpha, xp.sum(unpacked(ap, x.size, lower) * x, axis=1), beta, y)


@routine(ap="p", x="n", y="n", writes="y")
def hpmv(
    ap: Array, x: Array, y: Array | None = None, *, alpha: Factor = 1, beta: Factor = 0, lower: bool = False
) -> Array:
    """As `hemv`, with the triangle packed column by column."""
    a = with_real_diagonal(unpacked(ap, x.size, lower))
    return combined(alpha, xp.sum(xp.where(in_triangle(a, lower), a, conjugated(a)) * x, axis=1), beta, y)


@routine(a="dn", x="n", y="n", writes="y")
def sbmv(
    a: Array,
    x: Array,
    y: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    lower: bool = False,
    subdiagonals: int | None = None,
    superdiagonals: int | None = None,
) -> Array:
    """As `symv`, with the triangle in band storage. By default each row of `a` is a diagonal."""
    term = _mirrored_band_times(a, x, lower, _width(subdiagonals, superdiagonals), hermitian=False)
    return combined(alpha, term, beta, y)


@routine(a="dn", x="n", y="n", writes="y")
def hbmv(
    a: Array,
    x: Array,
    y: Array | None = None,
    *,
    alpha: Factor = 1,
    beta: Factor = 0,
    lower: bool = False,
    subdiagonals: int | None = None,
    superdiagonals: int | None = None,
) -> Array:
    """As `hemv`, with the triangle in band storage. By default each row of `a` is a diagonal."""
    term = _mirrored_band_times(a, x, lower, _width(subdiagonals, superdiagonals), hermitian=True)
    return combined(alpha, term, beta, y)


def _triangular_times(a: Array, x: Array, lower: bool, unit_diagonal: bool) -> Array:
    term = _triangle_times(a, x, lower, strict=unit_diagonal)
    return term + x if unit_diagonal else term


@routine(a="nn", x="n", writes="x")
def trmv(
    a: Array, x: Array, *, lower: bool = False, unit_diagonal: bool = False, conjugate: bool = False
) -> Array:
    """x = A @ x, where A is one triangle of `a`."""
    return _triangular_times(conjugated(a, conjugate), x, lower, unit_diagonal)


@routine(a="nn", x="n", writes="x")
def trsv(
    a: Array, x: Array, *, lower: bool = False, unit_diagonal: bool = False, conjugate: bool = False
) -> Array:
    """x = inverse(A) @ x, where A is one triangle of `a`."""
    return solve_triangular(conjugated(a, conjugate), x[:, None], lower, unit_diagonal)[:, 0]


@routine(ap="p", x="n", writes="x")
def tpmv(
    ap: Array,
    x: Array,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose: bool = False,
    conjugate: bool = False,
) -> Array:
    """As `trmv`, with the triangle packed column by column."""
    a = unpacked(conjugated(ap, conjugate), x.size, lower)
    return _triangular_times(a, x, lower != transpose, unit_diagonal)


@routine(ap="p", x="n", writes="x")
def tpsv(
    ap: Array,
    x: Array,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose: bool = False,
    conjugate: bool = False,
) -> Array:
    """As `trsv`, with the triangle packed column by column."""
    a = unpacked(conjugated(ap, conjugate), x.size, lower)
    return solve_triangular(a, x[:, None], lower != transpose, unit_diagonal)[:, 0]


def _with_unit_diagonal(matrix: Band) -> Band:
    return matrix.holding(xp.where(matrix.is_main(), 1, matrix.diagonals))


@routine(a="dn", x="n", writes="x")
def tbmv(
    a: Array,
    x: Array,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose: bool = False,
    conjugate: bool = False,
    subdiagonals: int | None = None,
    superdiagonals: int | None = None,
) -> Array:
    """As `trmv`, with the triangle in band storage. By default each row of `a` is a diagonal."""
    matrix = half_band(conjugated(a, conjugate), lower, (subdiagonals, superdiagonals), transpose=transpose)
    term = matrix.times(x, strict=unit_diagonal)
    return term + x if unit_diagonal else term


@routine(a="dn", x="n", writes="x")
def tbsv(
    a: Array,
    x: Array,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose: bool = False,
    conjugate: bool = False,
    subdiagonals: int | None = None,
    superdiagonals: int | None = None,
) -> Array:
    """As `trsv`, with the triangle in band storage. By default each row of `a` is a diagonal."""
    matrix = half_band(conjugated(a, conjugate), lower, (subdiagonals, superdiagonals), transpose=transpose)
    return solve_band(_with_unit_diagonal(matrix) if unit_diagonal else matrix, x, lower != transpose)
