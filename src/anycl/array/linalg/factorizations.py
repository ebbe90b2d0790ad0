"""What Cholesky's factorisation, LU and QR give."""

from functools import partial
from typing import Any, NamedTuple

from anycl.array import statistics
from anycl.array.complex_parts import from_parts, parts, promoted
from anycl.array.context import is_tracing
from anycl.array.core import Array, evaluate, on_array
from anycl.array.creation import arange, asarray, astype, eye, tril, triu, zeros
from anycl.array.custom_derivatives import stop_gradient, with_derivative
from anycl.array.elementwise import atan2, cos, exp, isfinite, isnan, log, real, sign, sin, where
from anycl.array.linalg.products import diagonal
from anycl.array.linalg.stacks import (
    LinAlgError,
    adjoint,
    as_floats,
    magnitude,
    matrices,
    on_stack,
    require_matrices,
)
from anycl.array.linalg.triangular import solve_triangular
from anycl.array.manipulation import broadcast_to, concat, reshape
from anycl.array.promotion import as_size, broadcast_shapes
from anycl.errors import InputError
from anycl.graph import numerics
from anycl.graph.sizes import product


class QR(NamedTuple):
    Q: Array
    R: Array


class Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


def _unless(failures: Array, message: str, result: Array) -> Array:
    """Waits for the device. A trace cannot, so there the result shows a failure by NaN or infinities."""
    if not is_tracing():
        has_failed = statistics.any(failures)
        evaluate(result, has_failed)
        if has_failed:
            raise LinAlgError(message)
    return result


@on_array
def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    x = matrices("cholesky", x, square=True, has_derivative=True)
    if x.size == 0:
        return +x
    x = adjoint(x) if upper else x
    factor = on_stack(numerics.cholesky, x)
    result, failures = with_derivative(tril(factor), [x], _cholesky_slopes), isnan(real(diagonal(factor)))
    del factor  # or it would be kept as a result of its own
    return _unless(failures, "Matrix is not positive definite", adjoint(result) if upper else result)


def _cholesky_slopes(factor: Array, g: Array) -> list[Array]:
    upper = reshape(factor.mT, (-1, *factor.shape[-2:]))
    halved = 1 - eye(upper.shape[-1], dtype=upper.dtype, device=upper.device) / 2
    inner = tril(upper @ tril(reshape(g, upper.shape))) * halved
    both = solve_triangular(upper, solve_triangular(upper, inner, False, False).mT, False, False)
    return [reshape(tril(both + both.mT) * halved, g.shape)]


@on_array
def solve(x1: Array, x2: Array, /) -> Array:
    a, b = map(
        as_floats,
        promoted(matrices("solve", x1, square=True, has_derivative=True), asarray(x2, device=x1.device)),
    )
    if b.ndim == 1:
        return reshape(x := solve(a, b[:, None]), x.shape[:-1], copy=True)
    order = a.shape[-1]
    if b.ndim == 0 or b.shape[-2] != order:
        raise InputError(f"right-hand sides of shape {b.shape} do not match matrices of shape {a.shape}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *b.shape[-2:])
    if product(shape) == 0:
        return zeros(shape, dtype=a.dtype, device=a.device)
    a, b = broadcast_to(a, (*batch, order, order)), broadcast_to(b, shape)
    system = concat([a, b], axis=-1)
    reduced = on_stack(numerics.lu, reshape(system, (-1, *system.shape[-2:])))
    x = reshape(
        solve_triangular(reduced[..., :order], reduced[..., order:-1], False, False), shape, copy=True
    )
    failures = diagonal(reduced[..., :order]) == 0
    del system, reduced  # or they would be kept as results of their own

    def slopes(x: Array, g: Array) -> list[Array]:
        share = solve(a.mT, g)
        return [-share @ x.mT, share]

    return _unless(failures, "Singular matrix", with_derivative(x, [a, b], slopes))


@on_array
def inv(x: Array, /) -> Array:
    x = matrices("inv", x, square=True, has_derivative=True)
    return solve(x, eye(x.shape[-1], dtype=x.dtype, device=x.device))


def _pivots(x: Array) -> Array:
    """Numbers whose product is the determinant."""
    reduced = on_stack(numerics.lu, x)
    pivots, chosen_rows = diagonal(reduced), real(reduced[..., -1])
    return where(chosen_rows == arange(x.shape[-1], device=x.device), pivots, -pivots)


def _signed_logarithm(pivots: Array) -> Slogdet:
    logarithm = statistics.sum(log(abs(pivots)), axis=-1)
    if pivots.dtype.kind != "c":
        return Slogdet(statistics.prod(sign(pivots), axis=-1) + 0.0, logarithm)
    angle = statistics.sum(atan2(*parts(pivots)[::-1]), axis=-1)
    return Slogdet(
        where(statistics.any(pivots == 0, axis=-1), 0, from_parts(cos(angle), sin(angle))), logarithm
    )


@on_array
def slogdet(x: Array, /) -> Slogdet:
    x = matrices("slogdet", x, square=True, has_derivative=True)
    phase, logarithm = _signed_logarithm(_pivots(x))
    logarithm = with_derivative(logarithm, [x], lambda _, g: [inv(x).mT * g[..., None, None]])
    result = Slogdet(stop_gradient(phase), logarithm)
    evaluate(*result)
    return result


@on_array
def det(x: Array, /) -> Array:
    x = matrices("det", x, square=True, has_derivative=True)
    pivots = _pivots(x)
    phase, logarithm = _signed_logarithm(pivots)
    rough, direct = phase * exp(logarithm), statistics.prod(pivots, axis=-1)
    # The plain product has more digits, unless it has left the range of floats on its way.
    result = where(isfinite(direct) & (abs(direct - rough) < abs(rough) / 256), direct, rough)
    return with_derivative(result, [x], lambda result, g: [inv(x).mT * (result * g)[..., None, None]])


@on_array
def matrix_power(x: Array, n: int, /) -> Array:
    require_matrices("matrix_power", x, square=True)
    if as_size(n) == 0:
        return +broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape)
    result = x = inv(x) if n < 0 else +x
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if digit == "1" else result @ result
    return result


@on_array
def qr(x: Array, /, mode: str = "reduced") -> Any:
    """A `QR`, or for the mode "r" only R."""
    if mode not in ("reduced", "complete", "r"):
        raise InputError(f"mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    x = matrices("qr", x)
    *batch, rows, columns = x.shape
    kept = rows if mode == "complete" else min(rows, columns)
    if x.size == 0:
        q = +broadcast_to(eye(rows, kept, dtype=x.dtype, device=x.device), (*batch, rows, kept))
        r = zeros((*batch, kept, columns), dtype=x.dtype, device=x.device)
    else:
        scales = magnitude(x, -2)
        both = on_stack(partial(numerics.qr, rows=kept, has_q=mode != "r"), x * (1 / scales))
        q, r = astype(both[..., :-columns].mT, x.dtype), triu(both[..., -columns:]) * scales
        del both, scales
    if mode == "r":
        return r
    evaluate(q, r)
    return QR(q, r)
