"""The dtypes' names, and questions about dtypes."""

import builtins
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.array.core import NUMBERS, Array
from anycl.array.promotion import as_dtype, category, promote, real_dtype, with_number
from anycl.errors import DtypeError, InputError

bool = np.dtype(np.bool_)
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
complex64, complex128 = np.dtype(np.complex64), np.dtype(np.complex128)

_CATEGORIES = {
    "bool": {"bool"},
    "signed integer": {"signed"},
    "unsigned integer": {"unsigned"},
    "integral": {"signed", "unsigned"},
    "real floating": {"float"},
    "complex floating": {"complex"},
    "numeric": {"signed", "unsigned", "float", "complex"},
}


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype

    @property
    def tiny(self) -> float:
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: np.dtype


def _dtype_of(value: Any) -> np.dtype:
    return value.dtype if isinstance(value, Array | np.ndarray | np.generic) else as_dtype(value)


def finfo(type: Any, /) -> FloatInfo:
    dtype = real_dtype(_dtype_of(type))
    if category(dtype) != "float":
        raise DtypeError(f"finfo does not take {dtype}")
    if dtype.name == "bfloat16":
        from ml_dtypes import finfo as limits_of
    else:
        limits_of = np.finfo  # type: ignore[assignment,misc,unused-ignore]
    limits = limits_of(dtype)
    eps, largest, smallest = float(limits.eps), float(limits.max), float(limits.smallest_normal)
    return FloatInfo(limits.bits, eps, largest, -largest, smallest, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    dtype = _dtype_of(type)
    if not isdtype(dtype, "integral"):
        raise DtypeError(f"iinfo does not take {dtype}")
    limits = np.iinfo(dtype)
    return IntegerInfo(limits.bits, limits.max, limits.min, dtype)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, member) for member in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _CATEGORIES:
        raise InputError(f"{kind!r} is not a kind of dtype; the kinds are {', '.join(_CATEGORIES)}")
    return category(as_dtype(dtype)) in _CATEGORIES[kind]


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    result, numbers = None, []
    for value in arrays_and_dtypes:
        if isinstance(value, NUMBERS) and not isinstance(value, np.generic):
            numbers.append(value)
        else:
            result = _dtype_of(value) if result is None else promote(result, _dtype_of(value))
    if result is None:
        raise InputError("result_type needs at least one array or dtype")
    for number in numbers:
        result = with_number(result, number)
    return result


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether promotion leads from one to the other, as it does from any integer to any float."""
    source, target = _dtype_of(from_), as_dtype(to)
    try:
        return promote(source, target) == target
    except DtypeError:
        return False
