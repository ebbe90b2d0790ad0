"""What flows between operators.

    tensor                       an Array
    tensor of 8 bits or fewer    a Narrow, if the graph lacks its type: float8, float4, int4, int2
    tensor of strings            an ndarray of str objects, on the host; its operators run outside traces
    sequence                     a tuple of tensors
    optional                     its value, or None

An operator may also return a numeric ndarray, which becomes a constant.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from anycl.array.core import Array, known_values
from anycl.errors import InputError, ModelError

STRING = np.dtype(object)

# By their numbers in TensorProto.DataType. Names that NumPy lacks are ml_dtypes'.
_TYPE_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "object",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16",
    17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4",
    22: "int4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
    27: "float6_e2m3fn", 28: "float6_e3m2fn",
}  # fmt: skip
_TYPE_NUMBERS = {name: number for number, name in _TYPE_NAMES.items()}


@dataclass(frozen=True, eq=False)
class Narrow:
    """A tensor of an ml_dtypes type. `codes` is uint8, with one element's bits at the low end of each byte."""

    codes: Array
    dtype: np.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.codes.shape

    @property
    def ndim(self) -> int:
        return self.codes.ndim

    @property
    def size(self) -> Any:
        return self.codes.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        value = np.asarray(self.codes).view(self.dtype)
        return value if dtype is None else value.astype(dtype)


Tensor: TypeAlias = Array | Narrow | np.ndarray
Value: TypeAlias = Tensor | tuple[Any, ...] | None


@cache
def dtype_of(number: int) -> np.dtype:
    """The dtype for a TensorProto.DataType, such as Cast's `to`."""
    if number not in _TYPE_NAMES:
        kind = "complex tensors are" if number in (14, 15) else f"element type {number} is"
        raise ModelError(f"{kind} not supported")
    if number < 16:
        return np.dtype(_TYPE_NAMES[number])
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, _TYPE_NAMES[number]))


def number_of(dtype: np.dtype) -> int:
    return _TYPE_NUMBERS[dtype.name]


def is_narrow(dtype: np.dtype) -> bool:
    return dtype.itemsize == 1 and dtype.type.__module__ != "numpy"


def known_scalar(x: Array) -> Any:
    """The one element of `x` on the host: see `known_values`."""
    if x.size != 1:
        raise InputError(f"expected one value, got a tensor of shape {x.shape}")
    return known_values(x)[0]
