"""How each dtype is stored and computed in OpenCL C.

16-bit floats are stored as their bits and computed as floats, so no device needs half arithmetic. A bool is
stored as a byte and computed as an int, which is 1 for a true scalar and -1 for a true lane of a vector.
"""

from functools import cache
from typing import Any

import numpy as np

from anycl.graph.dtypes import BOOL, FLOAT16, INT32, computed_as, is_float, kind_of

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def vector_of(element: str, width: int) -> str:
    return element if width == 1 else f"{element}{width}"


def register_dtype(dtype: np.dtype) -> np.dtype:
    return INT32 if dtype == BOOL else computed_as(dtype)


@cache
def storage_type(dtype: np.dtype, width: int = 1) -> str:
    if is_float(dtype) and dtype.itemsize > 2:
        return vector_of("float" if dtype.itemsize == 4 else "double", width)
    return vector_of(("" if kind_of(dtype) == "signed" else "u") + _INTEGERS[dtype.itemsize], width)


@cache
def value_type(dtype: np.dtype, width: int = 1) -> str:
    return storage_type(register_dtype(dtype), width)


def mask_type(dtype: np.dtype, width: int) -> str:
    """The type of a comparison of two vectors of `dtype`."""
    return vector_of(_INTEGERS[register_dtype(dtype).itemsize], width)


def is_packed_float(dtype: np.dtype) -> bool:
    return is_float(dtype) and dtype.itemsize == 2


def decoded(stored: str, dtype: np.dtype, width: int) -> str:
    """The value of stored bits."""
    if dtype == BOOL:
        return f"convert_{value_type(dtype, width)}({stored}) != 0"
    if is_packed_float(dtype):
        return f"from_{'half' if dtype == FLOAT16 else 'bfloat'}_{value_type(dtype, width)}({stored})"
    return stored


def encoded(value: str, dtype: np.dtype, width: int) -> str:
    """The bits to store for a value."""
    if dtype == BOOL:
        return f"convert_{storage_type(dtype, width)}({value} & 1)"
    if is_packed_float(dtype):
        return f"to_{'half' if dtype == FLOAT16 else 'bfloat'}_{value_type(dtype, width)}({value})"
    return value


def converted(value: str, source: np.dtype, target: np.dtype, width: int) -> str:
    """A cast, leaving out the rounding to 16 bits."""
    name = value_type(target, width)
    if source == BOOL:
        return value if target == BOOL else f"convert_{name}({value} & 1)"
    if target == BOOL:
        return f"convert_{name}({value} != ({value_type(source, width)})0)"
    if is_float(source) and not is_float(target) and target.itemsize < 4:
        value = f"convert_{vector_of('int', width)}({value})"  # to wrap, as NumPy does
    return value if name == value_type(source, width) else f"convert_{name}({value})"


def argument_bytes(value: Any, dtype: np.dtype) -> bytes:
    """A number of `dtype` as a kernel takes it."""
    return np.asarray(value).astype(dtype).astype(register_dtype(dtype)).tobytes()


def literal(value: float, dtype: np.dtype) -> str:
    """An identity or an infinity as C text."""
    if np.isinf(float(value)):
        return "INFINITY" if value > 0 else "(-INFINITY)"
    if value < 0:
        return f"({int(value) + 1}L - 1)"  # the lowest long has no literal
    return f"{int(value)}{'UL' if value >= 2**31 else ''}"
