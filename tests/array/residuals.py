"""The residuals of linalg's routines, over those of LAPACK at the same precision.

    python -m tests.array.residuals [ROUTINE ...] [--dtypes float32 ...]

Prints the worst ratio for each shape, and exits with 1 if one is above 10.
"""

import argparse
import itertools

import numpy as np
import scipy.linalg

import anycl.array as xp

KINDS = ("random", "ill-conditioned", "rank-deficient", "clustered", "tiny")
SQUARES = [(1, 1), (200, 3, 3), (9, 13, 13), (2, 33, 33), (131, 131), (2, 0, 0), (600, 600)]
OBLONGS = [(200, 4, 2), (2, 37, 90), (5000, 21), (0, 4), (3, 0)]


def matrices(shape, dtype, kind):
    random, limits = np.random.default_rng(shape), np.finfo(dtype)
    x = random.standard_normal(shape)
    x = x + 1j * random.standard_normal(shape) if np.dtype(dtype).kind == "c" else x
    u, values, vh = np.linalg.svd(x, full_matrices=False)
    count = values.shape[-1]
    values = {
        "random": values,
        "ill-conditioned": np.geomspace(1, limits.eps * 100, count),
        "rank-deficient": values * (np.arange(count) <= count // 3),
        "clustered": 1.0 + np.arange(count) % 2,
        "tiny": values * limits.smallest_normal**0.6,
    }[kind]
    return (u * values[..., None, :] @ vh).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.complex128)


def precise(x):
    return x.astype(np.result_type(x, float))


def adjoint(x):
    return x.conj().mT


def size(x):
    peak = np.abs(x).max(initial=np.finfo(float).tiny)
    return np.linalg.norm(x / peak) * peak


def error(found, expected):
    return size(found - expected) / max(size(expected), np.finfo(float).tiny)


def skew(q):
    return error(
        adjoint(q) @ q, np.broadcast_to(np.eye(q.shape[-1]), (*q.shape[:-2], q.shape[-1], q.shape[-1]))
    )


def hermitian(x, *, floor=None):
    """A matrix with the same singular values. With a `floor` it is positive definite, and else indefinite."""
    u, values, _ = np.linalg.svd(precise(x))
    values = (
        np.maximum(values, values[..., :1] * floor)
        if floor
        else values * (-1) ** (np.arange(x.shape[-1]) // 2)
    )
    a = u * values[..., None, :] @ adjoint(u)
    return ((a + adjoint(a)) / 2).astype(x.dtype)


def solve(x, run):
    # A matrix that is singular to the last digit may raise.
    u, values, vh = np.linalg.svd(precise(x))
    a = (u * np.maximum(values, values[..., :1] * 8 * np.finfo(x.dtype).eps)[..., None, :] @ vh).astype(
        x.dtype
    )
    b = a @ matrices((*x.shape[:-1], 3), x.dtype, "random")
    found = wide(run(xp.linalg.solve, lambda a, b: scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b), a, b))
    return [size(wide(a) @ found - b) / max(size(a) * size(found), np.finfo(float).tiny) * len(a) ** 0.5]


def cholesky(x, run):
    a = hermitian(x, floor=np.finfo(x.dtype).eps * 300)
    factor = wide(run(xp.linalg.cholesky, lambda a: scipy.linalg.cholesky(a, lower=True), a))
    return [error(factor @ adjoint(factor), a)]


def qr(x, run):
    q, r = map(wide, run(xp.linalg.qr, lambda a: scipy.linalg.qr(a, mode="economic"), x))
    return [error(q @ np.triu(r), x), skew(q)]


def eigh(x, run):
    a = hermitian(x)
    values, vectors = map(wide, run(xp.linalg.eigh, lambda a: scipy.linalg.eigh(a, driver="evd"), a))
    assert (np.diff(values.real) >= 0).all()
    return [error(vectors * values[..., None, :], a @ vectors), skew(vectors)]


def svd(x, run):
    u, values, vh = map(wide, run(lambda a: xp.linalg.svd(a, False), lambda a: scipy.linalg.svd(a, False), x))
    assert (np.diff(values.real) <= 0).all()
    return [error(u * values[..., None, :] @ vh, x), skew(u), skew(adjoint(vh))]


ROUTINES = {routine.__name__: routine for routine in (solve, cholesky, qr, eigh, svd)}


def ratio(routine, x, device=None):
    """The largest of the routine's residuals over LAPACK's, which counts as one rounding error at least."""

    def on_device(ours, theirs, *operands):
        return ours(*[xp.asarray(operand, device=device) for operand in operands])

    def by_lapack(ours, theirs, *operands):
        if x.ndim == 2:
            return theirs(*operands)
        results = list(map(theirs, *operands))
        return (
            list(map(np.stack, zip(*results, strict=True)))
            if type(results[0]) is tuple
            else np.stack(results)
        )

    found, lapack = (np.array(ROUTINES[routine](x, run)) for run in (on_device, by_lapack))
    return float(np.max(found / np.maximum(lapack, np.finfo(x.dtype).eps / 2)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routines", nargs="*", default=list(ROUTINES))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64", "complex64", "complex128"])
    arguments, passed = parser.parse_args(), True
    for dtype, name in itertools.product(arguments.dtypes, arguments.routines):
        for shape in SQUARES + OBLONGS * (name in ("qr", "svd")):
            ratios = [ratio(name, matrices(shape, dtype, kind)) for kind in KINDS]
            passed &= all(each <= 10 for each in ratios)
            print(
                f"{name:9}{dtype:11}{shape!s:14}{np.max(ratios):5.1f}  {KINDS[np.argmax(ratios)]}", flush=True
            )
    raise SystemExit(not passed)
