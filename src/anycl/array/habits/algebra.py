"""Products, polynomials, and calculus on samples."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.complex_parts import from_parts, parts, promoted
from anycl.array.context import is_tracing
from anycl.array.core import Array, as_arrays, on_array, written
from anycl.array.habits.arithmetic import as_inexact, from_origin
from anycl.array.linalg.stacks import widest
from anycl.array.promotion import checked_axes
from anycl.errors import InputError
from anycl.graph.layout import Layout


def dot(a: Any, b: Any, out: Any = None) -> Array:
    a, b = promoted(a, b)
    return written(xp.tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else a * b, out)


def inner(a: Any, b: Any, /) -> Array:
    a, b = promoted(a, b)
    return xp.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def vdot(a: Any, b: Any, /) -> Array:
    return xp.vecdot(*[x.ravel() for x in promoted(a, b)])


def matvec(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    return +(a @ b[..., None])[..., 0]


def vecmat(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    return matvec(b.mT, xp.conj(a))


def outer(a: Any, b: Any, out: Any = None) -> Array:
    return written(xp.linalg.outer(*[x.ravel() for x in promoted(a, b)]), out)


def kron(a: Any, b: Any) -> Array:
    a, b = promoted(a, b)
    a, b = (xp.array(x, ndmin=max(a.ndim, b.ndim)) for x in (a, b))
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def cross(a: Any, b: Any, *, axis: int = -1) -> Array:
    return xp.linalg.cross(*promoted(a, b), axis=axis)


@on_array
def diagonal(x: Array, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return xp.linalg.diagonal(xp.moveaxis(x, (axis1, axis2), (-2, -1)), offset=offset)


@on_array
def trace(x: Array, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return xp.sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def _slid(a: Array, v: Array, before: int, count: int) -> Array:
    """`count` sums of products with `v`, of which the first begins `before` places ahead of `a`."""
    if a.dtype.kind == "c":
        (real, imaginary), (c, d) = parts(a), parts(v)
        products = [
            _slid(*pair, before, count) for pair in ((real, c), (imaginary, d), (real, d), (imaginary, c))
        ]
        return from_parts(products[0] - products[1], products[2] + products[3])
    if a.dtype == bool:
        return _slid(a.astype(int), v.astype(int), before, count) != 0

    def windows(x: Array) -> Array:
        padded = xp.pad(x, (before, count + v.size - 1 - before - x.size))
        return x.like(Layout(0, (count, v.size), (1, 1)).read(padded.node))

    is_padded = count + v.size - 1 > a.size
    if is_padded and a.dtype.kind == "f" and (is_tracing() or not xp.all(xp.isfinite(v))):
        # The padding's zeros must not meet a NaN or an infinity.
        return xp.sum(xp.where(windows(xp.ones_like(a, bool)), windows(a) * v, 0), -1)
    return windows(a) @ v


def _convolved(a: Any, v: Any, mode: str, *, leans_right: bool = False) -> Array:
    shorter, longer = sorted(map(xp.atleast_1d, promoted(a, v)), key=len)
    if shorter.ndim != 1 or longer.ndim != 1 or not shorter.size:
        raise InputError(f"expected two vectors with elements, got shapes {longer.shape} and {shorter.shape}")
    reach = shorter.size - 1
    spans = {"full": (reach, reach), "same": ((reach + (not leans_right)) // 2, 0), "valid": (0, -reach)}
    if mode not in spans:
        raise InputError(f"mode must be 'full', 'same' or 'valid', got {mode!r}")
    return _slid(longer, shorter[::-1], spans[mode][0], longer.size + spans[mode][1])


def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    return _convolved(a, v, mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = promoted(a, v)
    return _convolved(a, xp.flip(xp.conj(v)), mode, leans_right=a.size < v.size)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: float | None = None
) -> Array:
    x, known, values = as_arrays(x, xp, fp)
    return _interpolated(x, known, values, left, right, period)


def _interpolated(
    x: Array, known: Array, values: Array, left: Any, right: Any, period: float | None
) -> Array:
    (x, known), values = promoted(x, known), as_inexact(values)
    if known.ndim != 1 or known.shape != values.shape or not known.size:
        raise InputError(f"points of shape {known.shape} do not match values of shape {values.shape}")
    origin = known[0] if period is None else 0
    x, known = from_origin(x, origin), from_origin(known, origin)
    if period is not None:
        if not (period := abs(period)):
            raise InputError("a period cannot be 0")
        order = xp.argsort(known % period)
        x, known, values = x % period, (known % period)[order], xp.pad(values[order], 1, "wrap")
        known = xp.concat([known[-1:] - period, known, known[:1] + period])
    after = xp.searchsorted(known, x, "right")
    x0, x1, y0, y1 = (
        xp.take(table, after + step, mode="clip") for table in (known, values) for step in (-1, 0)
    )
    between = xp.where((x0 == x1) | (x == x0) | (y0 == y1), y0, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    between = between if left is None else xp.where(x < known[0], left, between)
    return xp.where(xp.isnan(x), x, between if right is None else xp.where(x > known[-1], right, between))


def _slopes(f: Array, spacing: Any, edge_order: int) -> Array:
    """Along the last axis."""
    if edge_order not in (1, 2) or f.shape[-1] <= edge_order:
        raise InputError(f"an axis of {f.shape[-1]} elements has no gradient with edge_order={edge_order}")
    if np.ndim(spacing) == 0:
        steps = xp.full(f.shape[-1] - 1, spacing, f.real.dtype, device=f.device)
    elif np.shape(spacing) == f.shape[-1:]:
        places = as_arrays(f, spacing)[1]
        steps = xp.diff(places.astype(int) if places.dtype.kind == "u" else places).astype(f.real.dtype)
    else:
        raise InputError(
            f"coordinates of shape {np.shape(spacing)} do not match an axis of {f.shape[-1]} elements"
        )
    # The parabola through three neighbours, in Newton's form.
    slopes = xp.diff(f) / steps
    bends, first, last = xp.diff(slopes) / (steps[:-1] + steps[1:]), slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    is_even = np.ndim(spacing) == 0
    middle = (
        (f[..., 2:] - f[..., :-2]) / (2 * steps[1:]) if is_even else slopes[..., :-1] + bends * steps[:-1]
    )
    return xp.concat([first, middle, last], -1)


@on_array
def gradient(f: Array, /, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = checked_axes(axis, f.ndim)
    spacings = (spacings or (1,)) * len(axes) if len(spacings) <= 1 else spacings
    if len(spacings) != len(axes):
        raise InputError(f"{len(spacings)} spacings do not match {len(axes)} axes")
    f = from_origin(f, f.ravel()[0] if f.size else 0)
    results = [
        xp.moveaxis(_slopes(xp.moveaxis(f, place, -1), spacing, edge_order), -1, place)
        for place, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    if x is not None:
        y, x = as_arrays(y, x)
        dx = xp.diff(x if x.ndim == 1 else xp.moveaxis(x, axis, -1))
    y = xp.moveaxis(as_inexact(y), axis, -1)
    return xp.sum(dx * (y[..., 1:] + y[..., :-1]) / 2, -1)


@on_array
def vander(x: Array, /, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise InputError(f"vander takes a vector, got shape {x.shape}")
    count = x.size if N is None else N
    powers = xp.cumulative_prod(xp.where(xp.arange(count, device=x.device) == 0, 1, x[:, None]), axis=1)
    return powers if increasing else +powers[:, ::-1]


def polyval(p: Any, x: Any) -> Array:
    p, x = promoted(p, x)
    result = xp.zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


def polyder(p: Any, m: int = 1) -> Array:
    (p,) = as_arrays(p)
    for _ in range(m):
        p = p[:-1] * xp.arange(len(p) - 1, 0, -1, device=p.device)
    return p


def polyint(p: Any, m: int = 1, k: Any = 0) -> Array:
    p = as_inexact(*as_arrays(p))
    for constant in xp.broadcast_to(xp.asarray(k, p.dtype, device=p.device), (m,)):
        p = xp.concat([p / xp.arange(len(p), 0, -1, device=p.device), constant[None]])
    return p


def polyfit(
    x: Any, y: Any, deg: int, rcond: float | None = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y = as_arrays(x, y)
    dtype = as_inexact(promoted(x, y)[0]).dtype
    # Powers are so nearly parallel that float32 cannot fit even a parabola to years.
    x, y = widest(x), widest(y)
    weights = 1 if w is None else as_arrays(x, w)[1]
    powers = vander(x, deg + 1).T * weights
    scales = xp.linalg.vector_norm(powers, axis=1)
    rcond = len(x) * xp.finfo(x).eps if rcond is None else rcond
    system = powers.T / scales
    solution, residuals, rank, values = xp.linalg.lstsq(system, (y.T * weights).T, rcond)
    coefficients = (solution.T / scales).T.astype(dtype)
    if full:
        real = coefficients.real.dtype
        return coefficients, residuals.astype(real), rank, values.astype(real), rcond
    if rank <= deg:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= deg + 1:
        raise InputError(f"{len(x)} points are too few for the covariance of {deg + 1} coefficients")
    covariance = xp.linalg.inv(system.T @ system) / outer(scales, scales)
    variance = 1 if cov == "unscaled" else residuals / (len(x) - deg - 1)
    covariance = (covariance if y.ndim == 1 else covariance[..., None]) * variance
    return coefficients, covariance.astype(dtype if covariance.dtype.kind == "c" else coefficients.real.dtype)


@on_array
def ediff1d(x: Array, /, to_end: Any = (), to_begin: Any = ()) -> Array:
    first, last = (xp.asarray(end, x.dtype, device=x.device) for end in (to_begin, to_end))
    return xp.concat([first, xp.diff(x.ravel()), last], None)


@on_array
def unwrap(
    p: Array, /, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Array:
    steps = xp.diff(as_inexact(p), axis=axis)
    # Whole turns are summed exactly, so a long signal does not drift.
    turns = xp.sign(steps) * xp.ceil(abs(steps) / period - 0.5)
    turns = xp.where(abs(steps) < (discont or 0), 0, turns)
    return p - xp.cumulative_sum(turns, axis=axis, include_initial=True) * period


def _window(theirs: Callable[[int], np.ndarray]) -> Callable[..., Array]:
    return lambda M, *, device=None: xp.asarray(theirs(M), float, device=device)


bartlett, blackman, hamming, hanning = map(_window, (np.bartlett, np.blackman, np.hamming, np.hanning))
