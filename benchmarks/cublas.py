"""cuBLAS as a peer: the routines of `clblast.CLBlast` on row-major PyTorch tensors, in true float32.

PyTorch has no syrk and wraps the others in copies, so it supplies only the memory and the library.
cuBLAS is column-major, and so is given each matrix as its transpose.
"""

import ctypes
from ctypes import byref, c_float, c_longlong, c_void_p
from typing import Any

import numpy as np
import torch

PLAIN, TRANSPOSED, UPPER, RIGHT, NON_UNIT, DEVICE_POINTERS = 0, 1, 1, 1, 0, 1


def _form(x: torch.Tensor) -> int:
    return PLAIN if x.stride(-1) == 1 else TRANSPOSED


def _leading(x: torch.Tensor) -> int:
    return max(x.stride()[-2:])


class CuBLAS:
    def __init__(self) -> None:
        torch.zeros(1, device="cuda")  # makes the context
        self.name = f"cuBLAS (CUDA {torch.version.cuda}) on {torch.cuda.get_device_name()}"
        self._library = ctypes.CDLL(f"libcublas.so.{torch.version.cuda.split('.')[0]}")
        # The second handle leaves scalar results on the device, so that it does not wait for them.
        self._handle, self._reducing = c_void_p(), c_void_p()
        self._call("Create_v2", byref(self._handle))
        self._call("Create_v2", byref(self._reducing))
        self._call("SetPointerMode_v2", self._reducing, DEVICE_POINTERS)

    def array(self, value: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(value).cuda()

    def _call(self, name: str, *arguments: Any) -> None:
        converted = [
            c_void_p(value.data_ptr())
            if isinstance(value, torch.Tensor)
            else byref(c_float(value))
            if isinstance(value, float)
            else value
            for value in arguments
        ]
        if status := getattr(self._library, f"cublas{name}")(*converted):
            raise RuntimeError(f"cublas{name} returned status {status}")

    def axpy(self, x: torch.Tensor, y: torch.Tensor, alpha: float) -> None:
        self._call("Saxpy_v2", self._handle, len(x), float(alpha), x, 1, y, 1)

    def dot(self, x: torch.Tensor, y: torch.Tensor, result: torch.Tensor) -> None:
        self._call("Sdot_v2", self._reducing, len(x), x, 1, y, 1, result)

    def nrm2(self, x: torch.Tensor, result: torch.Tensor) -> None:
        self._call("Snrm2_v2", self._reducing, len(x), x, 1, result)

    def gemv(self, a: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> None:
        form, stored = (TRANSPOSED, a.shape[::-1]) if _form(a) == PLAIN else (PLAIN, a.shape)
        self._call("Sgemv_v2", self._handle, form, *stored, 1.0, a, _leading(a), x, 1, 0.0, y, 1)

    def ger(self, x: torch.Tensor, y: torch.Tensor, a: torch.Tensor, alpha: float) -> None:
        self._call("Sger_v2", self._handle, len(y), len(x), float(alpha), y, 1, x, 1, a, _leading(a))

    def gemm(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
        first, second, third = ((x, _leading(x), *map(c_longlong, x.stride()[:-2])) for x in (b, a, c))
        sizes = (c.shape[-1], c.shape[-2], a.shape[-1])
        name = "Sgemm_v2" if c.ndim == 2 else "SgemmStridedBatched"
        self._call(
            name, self._handle, _form(b), _form(a), *sizes, 1.0, *first, *second, 0.0, *third, *c.shape[:-2]
        )

    def syrk(self, a: torch.Tensor, c: torch.Tensor) -> None:
        self._call(
            "Ssyrk_v2", self._handle, UPPER, TRANSPOSED, *a.shape, 1.0, a, _leading(a), 0.0, c, _leading(c)
        )

    def trsm(self, a: torch.Tensor, b: torch.Tensor) -> None:
        sizes = b.shape[::-1]
        self._call(
            "Strsm_v2",
            self._handle,
            RIGHT,
            UPPER,
            PLAIN,
            NON_UNIT,
            *sizes,
            1.0,
            a,
            _leading(a),
            b,
            _leading(b),
        )
