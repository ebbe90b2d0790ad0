"""Nine float32 BLAS routines at large sizes, against CLBlast and, on NVIDIA's GPUs, cuBLAS.

Every library's first result is checked against NumPy. Data stays on the device.
Targets: 1.0 of CLBlast (0.95 where memory sets the pace), and a geometric mean of 0.8 of cuBLAS.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from clblast import CPU_SETS, GPU_SETS, CLBlast
from timing import alternating, geometric_mean, require_close

import anycl
import anycl.array as xp
from anycl import blas

TOLERANCE = 1e-4  # of the peak


@dataclass
class Case:
    name: str
    routine: str
    arrays: list[np.ndarray]  # the last one is the output
    compared: Callable[[np.ndarray], tuple[Any, Any]]  # from a result, what was found and what is expected
    amount: float  # of bytes or of operations
    unit: str
    transposed: bool = False  # the first array is passed as its transpose
    scalars: tuple[float, ...] = ()


class Anycl:
    """anycl behind the peers' interface."""

    def __init__(self, device: anycl.Device) -> None:
        self.device = device

    def array(self, value: np.ndarray) -> Any:
        return xp.asarray(value, device=self.device)

    def axpy(self, x: Any, y: Any, alpha: float) -> Any:
        return blas.axpy(x, y, alpha=alpha)

    def dot(self, x: Any, y: Any, result: Any) -> Any:
        return blas.dot(x, y)

    def nrm2(self, x: Any, result: Any) -> Any:
        return blas.nrm2(x)

    def gemv(self, a: Any, x: Any, y: Any) -> Any:
        return blas.gemv(a, x, y)

    def ger(self, x: Any, y: Any, a: Any, alpha: float) -> Any:
        return blas.ger(x, y, a, alpha=alpha)

    def gemm(self, a: Any, b: Any, c: Any) -> Any:
        return (blas.gemm if c.ndim == 2 else blas.gemm_strided_batched)(a, b, c)

    def syrk(self, a: Any, c: Any) -> Any:
        return blas.syrk(a, c, lower=True)

    def trsm(self, a: Any, b: Any) -> Any:
        return blas.trsm(a, b, lower=True)


def cases(side: int, order: int, batch: tuple[int, int]) -> Iterator[Case]:
    """Vectors have side * side elements. Large results are checked at a sample, or through a product."""
    random = np.random.default_rng(0)
    x, y = random.random((2, side * side), np.float32)
    x -= 0.25
    result, sample = np.zeros(1, np.float32), np.arange(x.size - 1, -1, -61)

    def against(expected: Any) -> Callable[[np.ndarray], tuple[Any, Any]]:
        return lambda found: (found.reshape(-1)[sample] if found.size == x.size else found, expected)

    sums = against(0.5 * x[sample] + y[sample])
    yield Case("axpy", "axpy", [x, y], sums, 12 * x.size, "GB/s", scalars=(0.5,))
    yield Case("dot", "dot", [x, y, result], against(np.einsum("i,i", x, y, dtype=float)), 8 * x.size, "GB/s")
    norm = np.einsum("i,i", x, x, dtype=float) ** 0.5
    yield Case("nrm2", "nrm2", [x, result], against(norm), 4 * x.size, "GB/s")

    matrix = x.reshape(side, side)
    u, v = random.standard_normal((2, side), np.float32)
    yield Case("gemv", "gemv", [matrix, u, v], against(matrix @ u), 4 * x.size, "GB/s")
    yield Case("gemv, transposed", "gemv", [matrix, u, v], against(u @ matrix), 4 * x.size, "GB/s", True)
    outer = against(x[sample] + 0.5 * u[sample // side] * v[sample % side])
    yield Case("ger", "ger", [u, v, matrix], outer, 8 * x.size, "GB/s", scalars=(0.5,))

    a, b = random.standard_normal((2, order, order), np.float32)
    probe, work = random.standard_normal((order, 8), np.float32), order**3
    c = np.zeros_like(a)
    yield Case("gemm", "gemm", [a, b, c], lambda c: (c @ probe, a @ (b @ probe)), 2 * work, "GFLOP/s")

    def check_syrk(c: np.ndarray) -> tuple[Any, Any]:
        # Nothing was written above the diagonal, if all is well.
        return c @ probe + c.T @ probe - c.diagonal()[:, None] * probe, a @ (a.T @ probe)

    yield Case("syrk", "syrk", [a, c], check_syrk, work, "GFLOP/s")
    # Near the identity, so that solving again and again in place neither overflows nor underflows.
    t = np.tril(a) / np.float32(30 * order**0.5) + np.eye(order, dtype=np.float32)
    yield Case("trsm", "trsm", [t, b], lambda x: (t @ (x @ probe), b @ probe), work, "GFLOP/s")

    count, size = batch
    left, right = random.standard_normal((2, count, size, size), np.float32)

    def check_batch(c: np.ndarray) -> tuple[Any, Any]:
        return (c @ probe[:size], left @ (right @ probe[:size]))

    arrays = [left, right, np.zeros_like(left)]
    yield Case("batched gemm", "gemm", arrays, check_batch, 2 * count * size**3, "GFLOP/s")


@dataclass
class Library:
    name: str
    routines: Any
    read: Callable[[Any], np.ndarray]
    wait: Callable[[], object]

    def prepare(self, case: Case) -> Callable[[], object]:
        """Upload the arrays, check one result, and give the call to be timed."""
        arrays = [self.routines.array(value) for value in case.arrays]
        if case.transposed:
            arrays[0] = arrays[0].T
        call = partial(getattr(self.routines, case.routine), *arrays, *case.scalars)
        result = call()
        found = self.read(arrays[-1] if result is None else result)
        require_close(case.name, *case.compared(found), TOLERANCE)
        return call


def measure(case: Case, libraries: list[Library], rounds: int) -> dict[str, float]:
    """Each library's seconds a call. One that fails is reported and left out, so the other rows still run."""
    contenders = {}
    for library in libraries:
        try:
            contenders[library.name] = library.prepare(case), library.wait
        except (Exception, SystemExit) as failure:
            print(f"{case.name}: {library.name} failed: {failure!r}", flush=True)
    return alternating(contenders, rounds=rounds)


def peers(device: Any, options: argparse.Namespace) -> Iterator[Library]:
    if "clblast" in options.peers:
        try:
            clblast = CLBlast(device.queue, options.clblast)
        except RuntimeError as failure:
            print(f"No CLBlast: {failure}")
        else:
            if options.gemm_parameters:
                clblast.use_gemm_parameters(options.gemm_parameters)
            print(f"Peer: {clblast.name}, with GEMM parameters: {options.gemm_parameters or 'as shipped'}")
            yield Library("CLBlast", clblast, lambda x: x.get(), device.queue.finish)
    if "cublas" in options.peers and device.capabilities.vendor == "nvidia":
        try:
            import torch
            from cublas import CuBLAS

            cublas = CuBLAS()
        except Exception as failure:
            print(f"No cuBLAS: {failure!r}")
        else:
            print(f"Peer: {cublas.name}")
            yield Library("cuBLAS", cublas, lambda x: x.cpu().numpy(), torch.cuda.synchronize)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="as for anycl.get_device")
    parser.add_argument("--clblast", metavar="PATH", help="libclblast.so, if not the system's")
    parser.add_argument("--gemm-parameters", choices=[*GPU_SETS, *CPU_SETS], help="a set for CLBlast to use")
    parser.add_argument("--peers", nargs="*", choices=["clblast", "cublas"], default=["clblast", "cublas"])
    parser.add_argument("--only", nargs="+", metavar="ROUTINE", help="such as gemv or trsm")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # anycl turns this off to build sooner, but CLBlast's kernels need it on PoCL.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "1")
    device = anycl.get_device(options.device)
    if device.kind == "numpy":
        parser.error("this benchmark needs an OpenCL device")
    side, order, batch = (4096, 1024, (16, 256)) if device.kind == "cpu" else (8192, 4096, (64, 512))
    print(f"Device: {device.name} ({device.kind})")
    print(f"Level 1: n = {side**2:,}. Level 2: {side}. Level 3: {order}. Batch: {batch[0]} of {batch[1]}.")
    ours = Library("anycl", Anycl(device), np.asarray, device.synchronize)
    others = list(peers(device, options))
    ratios: dict[str, dict[str, float]] = {peer.name: {} for peer in others}
    complete = True
    for case in cases(side, order, batch):
        if options.only and case.routine not in options.only:
            continue
        seconds = measure(case, [ours, *others], options.rounds)
        complete &= len(seconds) == 1 + len(others)
        line = f"{case.name:17}{case.unit:8}"
        for name, taken in seconds.items():
            line += f"  {name} {case.amount / taken / 1e9:8.1f}"
            if name in ratios and ours.name in seconds:
                ratio = taken / seconds[ours.name]
                line += f" (anycl is {ratio:.2f}x)"
                if not case.transposed:
                    ratios[name][case.name] = ratio
        print(line, flush=True)
    for name, found in ratios.items():
        if found:
            mean, worst = geometric_mean([*found.values()]), min(found, key=found.__getitem__)
            print(
                f"Against {name}, {len(found)} routines: geometric mean {mean:.2f}, "
                f"lowest {found[worst]:.2f} ({worst})"
            )
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
