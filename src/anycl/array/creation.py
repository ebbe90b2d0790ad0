"""Making arrays, and changing their dtype."""

import math
from typing import Any

import numpy as np

from anycl.array.context import chosen_device
from anycl.array.core import Array, as_node, common_dtype, from_numpy
from anycl.array.elementwise import where
from anycl.array.manipulation import broadcast_to, reshape
from anycl.array.promotion import as_dtype, as_shape, category, real_dtype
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


def empty(shape: Any, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    return zeros(shape, dtype=dtype, device=device)


def empty_like(x: Array, /, *, dtype: Any = None, device: Device | str | None = None) -> Array:
    return zeros_like(x, dtype=dtype, device=device)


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


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Device | str | None = None,
    endpoint: bool = True,
) -> Array:
    (count,) = as_shape(num)
    dtype = common_dtype([0.0, start, stop]) if dtype is None else as_dtype(dtype)
    if category(dtype) not in ("float", "complex"):
        raise DtypeError(f"linspace does not make {dtype} arrays")
    places = arange(count, device=device)
    steps = max(count - 1, 1) if endpoint else max(count, 1)
    # Each half counts from its own end, so both ends are exact and a wide range does not overflow.
    step = stop / int(steps) - start / int(steps)
    working = computed_as(real_dtype(dtype))
    early = places * 2 <= steps
    distances = astype(where(early, places, places - steps), working)
    offsets = distances * step if steps > 1 else zeros_like(distances)
    return astype(where(early, offsets + start, offsets + stop), dtype)


def _diagonal_numbers(rows: Any, columns: Any, device: Device | str | None) -> Array:
    """For each element of a matrix, how far above the main diagonal it lies."""
    return arange(columns, device=device) - reshape(arange(rows, device=device), (rows, 1))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: Device | str | None = None,
) -> Array:
    rows, columns = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    return astype(_diagonal_numbers(rows, columns, device) == k, FLOAT32 if dtype is None else dtype)


def _diagonals_of(x: Array) -> Array:
    if x.ndim < 2:
        raise InputError(f"a triangle needs matrices, got shape {x.shape}")
    return _diagonal_numbers(x.shape[-2], x.shape[-1], x.device)


def tril(x: Array, /, *, k: int = 0) -> Array:
    return where(_diagonals_of(x) <= k, x, False)


def triu(x: Array, /, *, k: int = 0) -> Array:
    return where(_diagonals_of(x) >= k, x, False)


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise InputError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [arrays[axis].size for axis in axes]
    lines = [
        reshape(array, primitives.replaced((1,) * len(arrays), axis, array.size))
        for array, axis in zip(arrays, axes, strict=True)
    ]
    return tuple(+broadcast_to(line, shape) for line in lines)
