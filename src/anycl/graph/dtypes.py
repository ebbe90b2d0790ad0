"""The element types that nodes may have. They are NumPy's own dtypes."""

from functools import cache
from typing import Any, Literal

import numpy as np

from anycl.errors import DtypeError

Kind = Literal["bool", "signed", "unsigned", "float"]

BOOL = np.dtype(np.bool_)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
# Weights in bfloat16 that only kernels compute with. Importing ml_dtypes can take most of a second.
BFLOAT16_BITS = np.dtype("V2")

_KINDS: dict[str, Kind] = {"b": "bool", "i": "signed", "u": "unsigned", "f": "float"}


@cache
def kind_of(dtype: np.dtype) -> Kind:
    # By name, so that ml_dtypes, which is slow to import, loads only where bfloat16 is used.
    if dtype.name == "bfloat16" or dtype == BFLOAT16_BITS:
        return "float"
    if dtype.kind not in _KINDS or dtype.itemsize > 8 or dtype.type.__module__ != "numpy":
        raise DtypeError(f"arrays of {dtype} are not supported")
    return _KINDS[dtype.kind]


def is_float(dtype: np.dtype) -> bool:
    return kind_of(dtype) == "float"


def is_integer(dtype: np.dtype) -> bool:
    return kind_of(dtype) in ("signed", "unsigned")


def computed_as(dtype: np.dtype) -> np.dtype:
    """The type that arithmetic on `dtype` is done in: 16-bit floats are only a way to store float32."""
    return FLOAT32 if dtype.itemsize == 2 and is_float(dtype) else dtype


def identity(reduction: str, dtype: np.dtype) -> Any:
    """The result of a "sum", "prod", "max" or "min" over no elements."""
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if is_float(dtype):
        return -np.inf if reduction == "max" else np.inf
    if dtype == BOOL:
        return reduction == "min"
    return np.iinfo(dtype).min if reduction == "max" else np.iinfo(dtype).max
