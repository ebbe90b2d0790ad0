"""Making arrays, and changing their dtype."""

import math
from typing import Any

import numpy as np

from anycl.array.context import chosen_device
from anycl.array.core import Array, as_node, common_dtype, from_numpy
from anycl.array.promotion import as_shape
from anycl.errors import DtypeError, InputError
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32, FLOAT64, INT64, computed_as, is_float
from anycl.graph.sizes import Symbolic
from anycl.runtime import Device


def asarray(
    value: Any, /, *, dtype: Any = None, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """An array from NumPy's, from numbers or nested lists of them, or from another device."""
    if isinstance(value, Array) and (device is None or chosen_device(device) is value.device):
        return astype(value, value.dtype if dtype is None else dtype, copy=bool(copy))
    if isinstance(value, Symbolic):
        return full((), value, dtype=dtype, device=device)
    if copy is False:
        raise InputError("an array cannot be moved to a device without a copy")
    try:
        host = np.array(value, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise DtypeError(f"cannot make an array from {type(value).__name__}: {error}") from error
    if dtype is None and host.dtype == FLOAT64 and not hasattr(value, "dtype"):
        host = host.astype(FLOAT32)
    return from_numpy(host.astype(host.dtype.newbyteorder("="), copy=False), chosen_device(device))


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Device | str | None = None) -> Array:
    if device is not None:
        x = asarray(x, device=device)
    return x if x.dtype == dtype and not copy else x.like(primitives.cast(x.node, np.dtype(dtype)))


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    device = chosen_device(device)
    value = as_node(fill_value, common_dtype([fill_value]) if dtype is None else np.dtype(dtype), device)
    return Array(primitives.broadcast(value, as_shape(shape)), device)


def zeros(shape: Any, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: Any, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    return full(shape, 1.0, dtype=dtype, device=device)


def full_like(
    x: Array, /, fill_value: Any, *, dtype: Any = None, device: Device | str | None = None
) -> Array:
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device or x.device)


def zeros_like(x: Array, /, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Array, /, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    return full_like(x, 1, dtype=dtype, device=device)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Device | str | None = None
) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise InputError("arange needs a step other than 0")
    whole = not any(isinstance(number, float | np.floating) for number in (start, stop, step))
    dtype = (INT64 if whole else FLOAT32) if dtype is None else np.dtype(dtype)
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    result = Array(primitives.iota(max(count, 0)), chosen_device(device))
    if not whole:
        result = astype(result, computed_as(dtype) if is_float(dtype) else FLOAT32)
    result = result if step == 1 else result * step
    return astype(result if isinstance(start, int) and start == 0 else result + start, dtype)
