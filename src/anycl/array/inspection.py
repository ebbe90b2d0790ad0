"""What the standard lets a program ask of a namespace."""

from typing import Any

import numpy as np

import anycl.array.data_types as types
from anycl.array.context import chosen_device
from anycl.array.promotion import as_dtype, real_dtype
from anycl.runtime import Device, devices

_STANDARD_DTYPES = [
    types.bool,
    *(types.int8, types.int16, types.int32, types.int64),
    *(types.uint8, types.uint16, types.uint32, types.uint64),
    *(types.float32, types.float64, types.complex64, types.complex128),
]


class Info:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 31}

    def default_device(self) -> Device:
        return chosen_device()

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, np.dtype]:
        return {
            "real floating": as_dtype(float),
            "complex floating": as_dtype(complex),
            "integral": types.int64,
            "indexing": types.int64,
        }

    def dtypes(self, *, device: Device | None = None, kind: Any = None) -> dict[str, np.dtype]:
        has_float64 = chosen_device(device).capabilities.fp64
        return {
            dtype.name: dtype
            for dtype in _STANDARD_DTYPES
            if (has_float64 or real_dtype(dtype) != types.float64)
            and (kind is None or types.isdtype(dtype, kind))
        }

    def devices(self) -> tuple[Device, ...]:
        return tuple(devices())


def __array_namespace_info__() -> Info:
    return Info()
