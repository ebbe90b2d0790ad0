"""Checks a routine's arguments, and brings NumPy's and pyopencl's arrays into the array layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anycl.array.core import Array, from_numpy
from anycl.array.external import from_pyopencl, is_pyopencl
from anycl.array.manipulation import permute_dims
from anycl.array.promotion import real_dtype
from anycl.errors import DtypeError, InputError
from anycl.graph.dtypes import FLOAT32, computed_as
from anycl.graph.primitives import inverse
from anycl.runtime import Device

Operand = Array | np.ndarray

_DTYPES = frozenset(map(np.dtype, ("float16", "float32", "float64", "complex64", "complex128")))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def as_operand(name: str, value: Any) -> Operand:
    """The same memory, as an anycl array or a NumPy one."""
    if isinstance(value, Array):
        return value
    if is_pyopencl(value):
        return from_pyopencl(value)
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray):
        return np.asarray(value)
    raise DtypeError(f"{name} must be an anycl, NumPy or pyopencl array, got {type(value).__name__}")


def common_dtype(operands: Mapping[str, Any]) -> np.dtype:
    """The one dtype of all the arrays. Python's numbers, where they may stand for arrays, adapt to it."""
    first, dtype = "", None
    for name, operand in operands.items():
        if not is_number(operand):
            own = operand.dtype if operand.dtype.isnative else operand.dtype.newbyteorder()
            if own not in _DTYPES:
                raise DtypeError(f"{name} must hold real or complex floats, got {own}")
            if dtype is None:
                first, dtype = name, own
            elif own != dtype:
                raise DtypeError(f"{first} is {dtype} but {name} is {own}")
    dtype = FLOAT32 if dtype is None else dtype
    if any(isinstance(operand, complex) for operand in operands.values()):
        if dtype.kind != "c" and first:
            raise DtypeError(f"{first} is {dtype}, which does not go with a complex number")
        return np.promote_types(dtype, np.complex64)
    return dtype


def check_shapes(operands: Mapping[str, Any], axes: Mapping[str, str]) -> None:
    """`axes` has a letter for each axis of each operand, and axes with the same letter must be equal."""
    seen: dict[str, tuple[str, Any]] = {}
    for name, operand in operands.items():
        # A leading "?" is an axis that may be left out.
        letters = axes[name][operand.ndim < len(axes[name]) and axes[name][0] == "?" :]
        if operand.ndim != len(letters):
            count = f"{len(axes[name]) - 1} or {len(axes[name])}" if "?" in axes[name] else len(letters)
            raise InputError(
                f"{name} must have {count} ax{'i' if count == 1 else 'e'}s, got shape {operand.shape}"
            )
        for letter, size in zip(letters, operand.shape, strict=True):
            other, other_size = seen.setdefault(letter, (name, size))
            if size != other_size:
                if other == name:
                    raise InputError(f"{name} must be square, got shape {operand.shape}")
                raise InputError(
                    f"{other} of shape {operands[other].shape} does not match {name} of shape {operand.shape}"
                )


def as_factor(name: str, value: Any, dtype: np.dtype, *, listed: bool) -> int | np.generic | Operand:
    """0 or 1 as an int, another number as a NumPy scalar of the working precision, or else an array."""
    precision = computed_as(real_dtype(dtype))
    if not is_number(value):
        value = value if isinstance(value, Array) or is_pyopencl(value) else np.asarray(value)
        value = as_operand(name, value)
        if value.dtype.kind not in "biufc" or value.ndim > listed:
            wanted = "a number, or one for each item" if listed else "a number"
            raise DtypeError(f"{name} must be {wanted}, got {value.dtype} of shape {value.shape}")
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value.item()
    if isinstance(value, complex) and not value.imag:
        value = value.real
    if isinstance(value, complex) or (not is_number(value) and value.dtype.kind == "c"):
        if dtype.kind != "c":
            raise DtypeError(f"{name} is complex but the arrays are {dtype}")
        precision = dtype
    if is_number(value):
        return int(value) if value in (0, 1) else precision.type(value)
    return value.astype(precision) if isinstance(value, np.ndarray) else value


def uploaded(value: np.ndarray, device: Device, *, copy: bool) -> Array:
    """An array that lies on the device in the order that it has on the host, so nothing is transposed."""
    order = sorted(range(value.ndim), key=lambda axis: -abs(value.strides[axis]))
    dense = np.array(value.transpose(order), value.dtype.newbyteorder("="), copy=copy or None, order="C")
    array = from_numpy(dense, device)
    return array if order == sorted(order) else permute_dims(array, inverse(order))
