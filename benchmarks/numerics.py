"""Fourier transforms, factorisations, sorting and masks: against CuPy on a GPU, and against SciPy on a CPU.

    python benchmarks/numerics.py [ROW ...] [--device gpu]

A ROW is the start of some rows' names. Exits with 1 if a target is missed. All is float32 or complex64, the
data is on the device, and each call is waited for. SciPy has every core.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
from arrays import report, waiting
from timing import alternating, nothing, require_close

import anycl
import anycl.array as xp


def real(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def signal(*shape):
    return [real(*shape, 2).view(np.complex64)[..., 0]]


def definite(order):
    a = real(order, order)
    return [a + a.T + 4 * order**0.5 * np.eye(order, dtype=np.float32)]


def system(*shape):
    """Well conditioned, so that solutions can be compared, but with the rows shuffled, so that it pivots."""
    a = real(*shape, shape[-1]) + 4 * shape[-1] ** 0.5 * np.eye(shape[-1], dtype=np.float32)
    return [np.random.default_rng(0).permutation(a, axis=-2), real(*shape, 1)]


@dataclass
class Row:
    work: Callable  # of a module and the operands
    operands: Callable[[], list[np.ndarray]]
    target: float | None = None
    compared: Callable = lambda result: result  # the part that does not depend on a choice of signs


def rows(on_gpu):
    count, side, order, spectral = (1 << 26, 8192, 4096, 2048) if on_gpu else (1 << 22, 2048, 2048, 512)
    fourier, solving, ordering = (0.6, 0.5, 0.6) if on_gpu else (0.7, 0.7, None)
    found = {}
    for length in (256, 1024, 4096, 1 << 16, 1000, 1009):
        shape, target = (count // length, length), fourier if length != 1009 else None
        found[f"fft {shape}"] = Row(lambda m, x: m.fft.fft(x), partial(signal, *shape), target)
    for shape in ((side, side), (side // 2, side // 2)):
        found[f"fft2 {shape}"] = Row(lambda m, x: m.fft.fft2(x), partial(signal, *shape), fourier)
    return found | {
        f"rfft {count // 2048, 2048}": Row(lambda m, x: m.fft.rfft(x), lambda: [real(count // 2048, 2048)]),
        f"cholesky {order}": Row(lambda m, a: m.linalg.cholesky(a), partial(definite, order), solving),
        f"solve {order}": Row(lambda m, a, b: m.linalg.solve(a, b), partial(system, order), solving),
        "solve 100,000 of 4": Row(lambda m, a, b: m.linalg.solve(a, b), partial(system, 100_000, 4)),
        f"sort {count}": Row(lambda m, x: m.sort(x), lambda: [real(count)], ordering),
        f"argsort {count}": Row(lambda m, x: m.argsort(x, kind="stable"), lambda: [real(count)], ordering),
        f"unique {count}": Row(lambda m, x: m.unique(x), lambda: [np.round(real(count) * 1e5)], ordering),
        f"mask {count}": Row(lambda m, x: x[x > 0], lambda: [real(count)], ordering),
        f"nonzero {count}": Row(lambda m, x: m.nonzero(x)[0], lambda: [real(count) > 0], ordering),
        f"qr {spectral}": Row(
            lambda m, a: m.linalg.qr(a), partial(definite, spectral), compared=lambda result: abs(result[1])
        ),
        f"eigh {spectral}": Row(
            lambda m, a: m.linalg.eigh(a), partial(definite, spectral), compared=lambda result: result[0]
        ),
        f"svd {spectral}": Row(
            lambda m, a: m.linalg.svd(a),
            lambda: [real(spectral, spectral)],
            compared=lambda result: result[1],
        ),
    }


def scipy_peer():
    import scipy.fft
    import scipy.linalg

    fft = {name: partial(getattr(scipy.fft, name), workers=-1) for name in ("fft", "fft2", "rfft")}
    linalg = {
        name: partial(getattr(scipy.linalg, name), check_finite=False) for name in ("qr", "eigh", "svd")
    }
    linalg["cholesky"] = partial(scipy.linalg.cholesky, lower=True, check_finite=False)
    linalg["solve"] = partial(scipy.linalg.solve, assume_a="general", check_finite=False)
    return SimpleNamespace(**vars(np) | {"fft": SimpleNamespace(**fft), "linalg": SimpleNamespace(**linalg)})


def measure(name, row, device, peer):
    host, on_gpu = row.operands(), device.kind == "gpu"
    ours = waiting(partial(row.work, xp, *[xp.asarray(x, device=device) for x in host]), device.synchronize)
    wait = peer.cuda.Device().synchronize if on_gpu else nothing
    theirs = waiting(partial(row.work, peer, *map(peer.asarray, host)), wait)
    found, expected = (row.compared(contender[0]()) for contender in (ours, theirs))
    found, expected = np.asarray(found), expected.get() if on_gpu else expected
    for part in (np.real, np.imag)[: 1 + np.iscomplexobj(found)]:
        require_close(name, part(found), part(expected), 1e-3 * name.startswith(("qr", "eigh", "svd")) + 2e-5)
    is_long = on_gpu and name.startswith(("eigh", "svd"))
    seconds = alternating(
        {"ours": ours, "peer": theirs}, rounds=1 if is_long else 5, pause=0.15 * (not on_gpu)
    )
    ratio = seconds["peer"] / seconds["ours"]
    label = f"{name}: {seconds['ours'] * 1e3:.2f} ms against {seconds['peer'] * 1e3:.2f} ms"
    return report(
        label + f" (target {row.target})" * bool(row.target),
        f"{ratio:.2f}",
        row.target and ratio >= row.target,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[""])
    parser.add_argument("--device")
    arguments = parser.parse_args()
    chosen = anycl.get_device(arguments.device)
    print(f"Device: {chosen.name} ({chosen.platform}), against {'CuPy' if chosen.kind == 'gpu' else 'SciPy'}")
    other = __import__("cupy") if chosen.kind == "gpu" else scipy_peer()
    passed = [
        measure(name, row, chosen, other)
        for name, row in rows(chosen.kind == "gpu").items()
        if name.startswith(tuple(arguments.rows))
    ]
    raise SystemExit(not all(passed))
