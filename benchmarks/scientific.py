"""Transforms, factorisations, sorts and masks, against CuPy on a GPU and against SciPy and NumPy on a CPU.

    python benchmarks/scientific.py [--device gpu] [--only fft solve ...]

Each call waits for its result. Exits with 1 if a target is missed.
"""

import argparse
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
from arrays import waiting
from timing import alternating, nothing, require_close

import anycl
import anycl.array as xp


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def signal(*shape):
    return normal(*shape, 2).view(np.complex64)[..., 0]


def spectrum(*shape):
    """Of real rows. cuFFT does not ignore the imaginary parts of the first and last bins, as SciPy does."""
    x = signal(*shape)
    x.imag[..., [0, -1]] = 0
    return x


def definite(*shape):
    """Symmetric, with eigenvalues from about 3 to 7."""
    x, order = normal(*shape), shape[-1]
    return (x + x.mT) / (2 * order) ** 0.5 + 5 * np.eye(order, dtype=np.float32)


def system(*shape):
    """Well conditioned, with its rows shuffled so that each column needs a pivot."""
    rows = np.random.default_rng(0).permutation(shape[-1])
    return definite(*shape)[..., rows, :], normal(*shape[:-1], 1)


def labels(count):
    return np.random.default_rng(0).integers(0, count // 16, count, np.int32)


class Routine(NamedTuple):
    operands: Callable
    run: Callable  # takes a namespace and the operands
    gpu_shapes: list
    cpu_shapes: list
    gpu_target: float = 0  # for the first `targeted` shapes
    cpu_target: float = 0
    targeted: int = 1
    compared: Callable = lambda result: result  # what does not depend on a choice of signs


ROUTINES = {
    "fft": Routine(
        signal,
        lambda m, x: m.fft.fft(x),
        [(65536, 1024), (16384, 4096), (65536, 1000), (64, 1 << 20), (16384, 1009)],
        [(4096, 1024), (1024, 4096), (4096, 1000), (4, 1 << 20), (1024, 1009)],
        0.6,
        0.7,
        targeted=4,
    ),
    "fft2": Routine(
        signal,
        lambda m, x: m.fft.fft2(x),
        [(4096, 4096), (256, 512, 512)],
        [(2048, 2048), (16, 512, 512)],
        0.6,
        0.7,
        targeted=2,
    ),
    "rfft": Routine(normal, lambda m, x: m.fft.rfft(x), [(65536, 2048)], [(4096, 2048)], 0.6, 0.7),
    "irfft": Routine(spectrum, lambda m, x: m.fft.irfft(x), [(65536, 1025)], [(4096, 1025)]),
    "cholesky": Routine(
        definite,
        lambda m, x: m.linalg.cholesky(x),
        [(4096, 4096), (100_000, 8, 8)],
        [(2048, 2048)],
        0.5,
        0.7,
    ),
    "solve": Routine(
        system,
        lambda m, a, b: m.linalg.solve(a, b),
        [(4096, 4096), (100_000, 8, 8)],
        [(2048, 2048)],
        0.5,
        0.7,
    ),
    "sort": Routine(normal, lambda m, x: m.sort(x), [(1 << 26,)], [(1 << 22,)], 0.6),
    "argsort": Routine(normal, lambda m, x: m.argsort(x, kind="stable"), [(1 << 26,)], [(1 << 21,)], 0.6),
    "unique": Routine(labels, lambda m, x: m.unique(x), [(1 << 26,)], [(1 << 21,)], 0.6),
    "mask": Routine(normal, lambda m, x: x[x > 0], [(1 << 26,)], [(1 << 22,)], 0.6),
    "nonzero": Routine(normal, lambda m, x: m.nonzero(x > 0)[0], [(1 << 26,)], [(1 << 22,)], 0.6),
    "qr": Routine(
        definite, lambda m, x: m.linalg.qr(x), [(4096, 4096)], [(1024, 1024)], compared=lambda qr: abs(qr[1])
    ),
    "eigh": Routine(
        definite, lambda m, x: m.linalg.eigh(x), [(2048, 2048)], [(512, 512)], compared=lambda pair: pair[0]
    ),
    "svd": Routine(
        definite, lambda m, x: m.linalg.svd(x), [(2048, 2048)], [(512, 512)], compared=lambda usv: usv[1]
    ),
}

# NumPy's own linalg would work in float64. SciPy's is given its quickest options.
SCIPY = SimpleNamespace(
    fft=scipy.fft,
    linalg=SimpleNamespace(
        cholesky=partial(scipy.linalg.cholesky, lower=True, check_finite=False),
        solve=partial(scipy.linalg.solve, assume_a="general", check_finite=False),
        qr=partial(scipy.linalg.qr, check_finite=False),
        eigh=partial(scipy.linalg.eigh, driver="evd", check_finite=False),
        svd=partial(scipy.linalg.svd, check_finite=False),
    ),
    **{name: getattr(np, name) for name in ("sort", "argsort", "unique", "nonzero")},
)


def measure(name, shape, target, device):
    routine = ROUTINES[name]
    operands = routine.operands(*shape)
    operands = operands if isinstance(operands, tuple) else (operands,)
    if device.kind == "gpu":
        import cupy

        theirs = partial(routine.run, cupy, *map(cupy.asarray, operands))
        wait, to_host = cupy.cuda.Device().synchronize, cupy.asnumpy
    else:
        # LAPACK gets its matrices by columns, so that it need not transpose them.
        copies = map(np.asfortranarray if hasattr(SCIPY.linalg, name) else np.asarray, operands)
        theirs, wait, to_host = partial(routine.run, SCIPY, *copies), nothing, np.asarray
    ours = partial(routine.run, xp, *[xp.asarray(operand, device=device) for operand in operands])
    found, expected = np.asarray(routine.compared(ours())), to_host(routine.compared(theirs()))
    tolerance = 0 if name in ("sort", "argsort", "unique", "mask", "nonzero") else 1e-4
    for part in (np.real, np.imag)[: 1 + np.iscomplexobj(expected)]:
        require_close(name, part(found), part(expected), tolerance)
    contenders = {"ours": waiting(ours, device.synchronize), "theirs": waiting(theirs, wait)}
    seconds = alternating(contenders, rounds=5, pause=0 if device.kind == "gpu" else 0.12)
    ratio = seconds["theirs"] / seconds["ours"]
    verdict = f"target {target}: {'ok' if ratio >= target else 'MISSED'}" if target else ""
    times = f"{seconds['ours'] * 1e3:10.2f}{seconds['theirs'] * 1e3:10.2f}"
    print(f"{name:10}{shape!s:18}{times}{ratio:8.2f}  {verdict}", flush=True)
    return ratio >= target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--only", nargs="+", choices=ROUTINES, default=list(ROUTINES))
    arguments, results = parser.parse_args(), []
    chosen = anycl.get_device(arguments.device)
    print(f"Device: {chosen.name} ({chosen.platform})\n{'':28} anycl, ms  Peer, ms   Ratio")
    with scipy.fft.set_workers(-1):
        for name in arguments.only:
            routine, on_gpu = ROUTINES[name], chosen.kind == "gpu"
            for place, shape in enumerate(routine.gpu_shapes if on_gpu else routine.cpu_shapes):
                target = (routine.gpu_target if on_gpu else routine.cpu_target) * (place < routine.targeted)
                results.append(measure(name, shape, target, chosen))
    raise SystemExit(not all(results))
