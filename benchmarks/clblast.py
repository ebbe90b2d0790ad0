"""CLBlast as a peer, through ctypes: float32 routines on row-major pyopencl arrays.

peer = CLBlast(device.queue, library=None)
a, b, c = map(peer.array, (a, b, c))
peer.gemm(a.T, b, c)                      # enqueues; a.T is passed as a transpose
for name in peer.gemm_parameter_sets():   # as shipped, then tuned for other devices
    ...                                   # check the result, then time it
"""

import ctypes
import ctypes.util
from collections.abc import Iterator, Mapping
from ctypes import c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl.array

Array = pyopencl.array.Array

ROW_MAJOR, PLAIN, TRANSPOSED = c_int(101), c_int(111), c_int(112)
LOWER, NON_UNIT, LEFT, SINGLE = c_int(122), c_int(131), c_int(141), c_int(32)

GEMM_PARAMETERS = (
    "GEMMK", "KREG", "KWG", "KWI", "MDIMA", "MDIMC", "MWG", "NDIMB",
    "NDIMC", "NWG", "SA", "SB", "STRM", "STRN", "VWM", "VWN",
)  # fmt: skip
# From CLBlast 1.7.0's tuning database, each under one device that has it: every distinct float32 set of
# NVIDIA's devices from Volta on, and those of some CPUs.
GPU_SETS = {
    "RTX 5070 Laptop": (0, 1, 32, 2, 16, 16, 128, 32, 8, 128, 1, 1, 1, 1, 4, 4),
    "RTX 2080 Ti": (0, 1, 32, 2, 8, 32, 128, 16, 8, 128, 1, 1, 1, 1, 2, 2),
    "RTX 5080": (0, 1, 32, 2, 16, 16, 64, 8, 8, 64, 1, 1, 0, 0, 4, 4),
    "RTX 4060 Laptop": (0, 1, 32, 2, 32, 32, 128, 8, 8, 64, 0, 1, 1, 1, 4, 4),
    "RTX 3070 Laptop": (0, 1, 16, 2, 8, 8, 32, 8, 16, 128, 1, 0, 1, 1, 4, 8),
    "A100": (0, 1, 32, 2, 8, 8, 32, 16, 16, 64, 1, 1, 0, 0, 4, 4),
    "V100": (0, 1, 32, 2, 16, 16, 64, 8, 8, 32, 1, 1, 0, 0, 4, 4),
    "RTX 5060 Laptop": (0, 1, 32, 2, 8, 8, 64, 32, 16, 128, 1, 1, 1, 1, 2, 2),
    "RTX 5070 Ti": (0, 1, 32, 2, 8, 8, 32, 8, 16, 128, 1, 1, 0, 1, 4, 4),
    "RTX 5070 Ti Laptop": (1, 8, 1, 1, 16, 16, 64, 4, 4, 128, 0, 0, 0, 0, 1, 1),
    "RTX 4060 Ti": (0, 1, 32, 2, 32, 16, 128, 8, 8, 64, 0, 0, 0, 0, 4, 8),
    "RTX 3060": (0, 1, 32, 2, 8, 8, 32, 8, 8, 64, 1, 1, 0, 0, 4, 4),
    "RTX 3050 Laptop": (0, 1, 32, 2, 8, 32, 128, 32, 8, 128, 0, 1, 1, 1, 4, 4),
    "RTX 2080 Max-Q": (1, 16, 1, 1, 16, 16, 64, 8, 8, 128, 0, 0, 0, 0, 2, 2),
    "RTX 2070 Super": (0, 1, 16, 2, 8, 8, 32, 32, 16, 128, 0, 1, 1, 1, 2, 2),
    "RTX 2060": (1, 8, 1, 1, 8, 8, 64, 8, 8, 64, 0, 0, 0, 0, 4, 8),
    "GTX 1650": (0, 1, 16, 2, 32, 8, 128, 32, 16, 128, 1, 1, 1, 0, 4, 1),
    "T4": (0, 1, 16, 2, 16, 16, 128, 32, 16, 128, 1, 1, 1, 1, 1, 2),
    "Turing default": (1, 4, 1, 1, 4, 4, 64, 8, 8, 32, 0, 0, 0, 0, 4, 4),
    "Ampere default": (0, 1, 32, 2, 8, 8, 16, 8, 8, 16, 0, 0, 0, 0, 2, 2),
}
CPU_SETS = {
    "Core i7-4790K": (0, 1, 16, 2, 8, 8, 128, 8, 8, 128, 1, 1, 1, 0, 1, 8),
    "Core i7-6770HQ": (0, 1, 32, 2, 16, 32, 32, 8, 8, 64, 0, 1, 0, 0, 1, 8),
    "Core i7-12700H": (1, 4, 1, 1, 32, 32, 128, 4, 4, 128, 0, 0, 0, 0, 1, 1),
    "Core i9-9980HK": (1, 2, 1, 1, 16, 16, 64, 4, 4, 64, 0, 0, 0, 0, 1, 1),
}


class CLBlastError(RuntimeError):
    """CLBlast is missing, or refused a call."""


def _buffer(x: Array) -> tuple[c_void_p, int]:
    return c_void_p(x.base_data.int_ptr), x.offset // x.dtype.itemsize


def _vector(x: Array) -> tuple[c_void_p, int, int]:
    return *_buffer(x), x.strides[0] // x.dtype.itemsize


def _matrix(x: Array) -> tuple[c_void_p, int, int]:
    return *_buffer(x), max(x.strides[-2:]) // x.dtype.itemsize


def _form(x: Array) -> c_int:
    return PLAIN if x.strides[-1] == x.dtype.itemsize else TRANSPOSED


class CLBlast:
    """The library at the path `library`, or the system's, working on a pyopencl queue."""

    def __init__(self, queue: Any, library: str | Path | None = None) -> None:
        path = library or ctypes.util.find_library("clblast")
        if path is None:
            raise CLBlastError("CLBlast is not installed; give the path of libclblast.so")
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise CLBlastError(f"CLBlast cannot be loaded: {error}") from error
        self.name = f"CLBlast ({path})"
        self.queue = queue
        self._queue_pointer = ctypes.byref(c_void_p(queue.int_ptr))

    def array(self, value: np.ndarray) -> Array:
        return pyopencl.array.to_device(self.queue, value)

    def _call(self, name: str, *arguments: Any) -> None:
        converted = [
            c_size_t(value)
            if isinstance(value, int)
            else c_float(value)
            if isinstance(value, float)
            else value
            for value in arguments
        ]
        if status := getattr(self._library, f"CLBlast{name}")(*converted):
            raise CLBlastError(f"CLBlast{name} returned status {status}")

    def _run(self, routine: str, *arguments: Any) -> None:
        self._call(f"S{routine}", *arguments, self._queue_pointer, None)

    def override(self, kernel: str, parameters: Mapping[str, int]) -> None:
        """Replace a kernel's float32 parameters on this device, for the rest of the process."""
        names = (c_char_p * len(parameters))(*[name.encode() for name in parameters])
        values = (c_size_t * len(parameters))(*parameters.values())
        device = c_void_p(self.queue.device.int_ptr)
        self._call("OverrideParameters", device, kernel.encode(), SINGLE, len(parameters), names, values)

    def use_gemm_parameters(self, name: str) -> None:
        """Use one of `GPU_SETS` or `CPU_SETS` at every size. There is no way back to the shipped ones."""
        self.override("Xgemm", dict(zip(GEMM_PARAMETERS, (GPU_SETS | CPU_SETS)[name], strict=True)))
        # Below this size CLBlast runs another kernel, which the set does not touch.
        self.override("GemmRoutine", {"XGEMM_MIN_INDIRECT_SIZE": 0})

    def gemm_parameter_sets(self, most: int | None = None) -> Iterator[str]:
        """Yield "as shipped", then put each set for this kind of device in force and yield its name.

        Each costs a build for each routine. A set may be refused, or give wrong results, on another device.
        """
        yield "as shipped"
        is_cpu = self.queue.device.type & pyopencl.device_type.CPU
        for name in list(CPU_SETS if is_cpu else GPU_SETS)[:most]:
            self.use_gemm_parameters(name)
            yield name

    def axpy(self, x: Array, y: Array, alpha: float) -> None:
        self._run("axpy", x.size, float(alpha), *_vector(x), *_vector(y))

    def dot(self, x: Array, y: Array, result: Array) -> None:
        self._run("dot", x.size, *_buffer(result), *_vector(x), *_vector(y))

    def nrm2(self, x: Array, result: Array) -> None:
        self._run("nrm2", x.size, *_buffer(result), *_vector(x))

    def gemv(self, a: Array, x: Array, y: Array) -> None:
        stored = a.shape if _form(a) is PLAIN else a.shape[::-1]
        self._run("gemv", ROW_MAJOR, _form(a), *stored, 1.0, *_matrix(a), *_vector(x), 0.0, *_vector(y))

    def ger(self, x: Array, y: Array, a: Array, alpha: float) -> None:
        self._run("ger", ROW_MAJOR, *a.shape, float(alpha), *_vector(x), *_vector(y), *_matrix(a))

    def gemm(self, a: Array, b: Array, c: Array) -> None:
        """c = a @ b, for matrices or for equally long stacks of them."""
        first, second, third = ((*_matrix(x), *[step // 4 for step in x.strides[:-2]]) for x in (a, b, c))
        sizes = (*c.shape[-2:], a.shape[-1])
        routine = "gemm" if c.ndim == 2 else "gemmStridedBatched"
        self._run(
            routine, ROW_MAJOR, _form(a), _form(b), *sizes, 1.0, *first, *second, 0.0, *third, *c.shape[:-2]
        )

    def syrk(self, a: Array, c: Array) -> None:
        """The lower triangle of c = a @ a.T."""
        self._run("syrk", ROW_MAJOR, LOWER, _form(a), *a.shape, 1.0, *_matrix(a), 0.0, *_matrix(c))

    def trsm(self, a: Array, b: Array) -> None:
        """b = inverse(the lower triangle of a) @ b."""
        self._run("trsm", ROW_MAJOR, LEFT, LOWER, PLAIN, NON_UNIT, *b.shape, 1.0, *_matrix(a), *_matrix(b))
