"""Making arrays, and changing their dtype."""

import math
from typing import Any

import numpy as np

from anycl.array.complex_parts import as_array, from_parts, inexact
from anycl.array.context import chosen_device, is_tracing
from anycl.array.core import Array, as_arrays, as_node, common_device, common_dtype, from_numpy, on_array
from anycl.array.elementwise import where
from anycl.array.external import from_pyopencl, is_pyopencl
from anycl.array.manipulation import broadcast_to, moveaxis, reshape, stack
from anycl.array.promotion import COMPLEX64, COMPLEX128, as_dtype, as_shape, as_size, real_dtype
from anycl.errors import DtypeError, InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, FLOAT64, INT64, computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import Symbolic
from anycl.graph.stand_ins import NumberStandIn
from anycl.runtime import Device

_PYTHON_TYPES: dict[np.dtype, type] = {FLOAT64: float, COMPLEX128: complex}


def asarray(
    value: Any,
    /,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Array:
    """An array from NumPy's or pyopencl's, from numbers or nested lists, or from another device.

    Here and below NumPy's `order` has no effect, since the compiler chooses how values lie in memory.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if is_pyopencl(value):
        value = from_pyopencl(value)
    if isinstance(value, Array) and (device is None or chosen_device(device) is value.device):
        if dtype is None or dtype == value.dtype:
            return +value if copy else value
        if copy is False:
            raise InputError(f"an array of {value.dtype} cannot become {dtype} without a copy")
        return astype(value, dtype)
    if isinstance(value, Symbolic | NumberStandIn):
        return full((), value, dtype=dtype, device=device)
    if copy is False:
        raise InputError("an array cannot be moved to a device without a copy")
    if isinstance(value, list | tuple) and (inner := _first_array(value)) is not None:
        place = device or inner.device
        # Python's floats take their dtype from the arrays beside them.
        kept = () if dtype is not None else (float, complex)
        items: list[Any] = [x if isinstance(x, kept) else asarray(x, dtype, device=place) for x in value]
        return stack(items)
    return from_numpy(_on_host(value, dtype), chosen_device(device))


def _first_array(items: Any) -> Array | None:
    while isinstance(items, list | tuple) and items:
        items = items[0]
    return items if isinstance(items, Array) else None


def _holds_doubles(items: Any) -> bool:
    """Whether an array of float64 or complex128 is among these nested lists."""
    if not any(issubclass(kind, list | tuple | Array) for kind in set(map(type, items))):
        return False
    return any(
        item.dtype in _PYTHON_TYPES
        if isinstance(item, Array)
        else isinstance(item, list | tuple) and _holds_doubles(item)
        for item in items
    )


def _on_host(value: Any, dtype: np.dtype | None) -> np.ndarray:
    """A copy. Python's own floats take the default types, and what has a type keeps it."""
    if isinstance(value, np.ma.MaskedArray):
        raise DtypeError("a masked array would lose its mask; use its `filled` method first")
    if (
        dtype is not None
        and dtype.kind not in "cb"
        and getattr(value, "dtype", dtype) in (COMPLEX64, COMPLEX128)
    ):
        raise DtypeError(f"a complex value does not fit in {dtype}; take its real part or its abs")
    try:
        with np.errstate(over="ignore"):
            host = np.array(value, dtype, order="C")
            first = value
            while isinstance(first, list | tuple) and first:
                first = first[0]
            if dtype is None and first.__class__ in (bool, int, float, complex, list, tuple):
                default = as_dtype(_PYTHON_TYPES.get(host.dtype, host.dtype))
                host = host if default == host.dtype or _holds_doubles([value]) else host.astype(default)
    except (TypeError, ValueError, OverflowError) as error:
        raise DtypeError(f"cannot make an array from {type(value).__name__}: {error}") from error
    return host.astype(as_dtype(host.dtype), copy=False)


def from_dlpack(x: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Array:
    """Another library's array is copied through the host."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    if copy is False:
        raise BufferError("anycl takes arrays through DLPack as a copy from host memory")
    on_host = x.__dlpack_device__()[0] == 1
    return asarray(np.from_dlpack(x) if on_host else np.from_dlpack(x, device="cpu"), device=device)


@on_array
def astype(
    x: Array,
    /,
    dtype: Any,
    order: Any = None,
    casting: Any = "unsafe",
    *,
    copy: bool = True,
    device: Device | str | None = None,
) -> Array:
    dtype = as_dtype(dtype)
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        raise DtypeError(f"the rule {casting!r} does not let {x.dtype} become {dtype}")
    if device is not None:
        x = asarray(x, device=device)
    if x.dtype == dtype:
        return +x if copy else x
    return x != 0 if dtype == BOOL and x.dtype.kind == "c" else as_array(x, dtype, x.device)


def _varying(node: Node, device: Device) -> Array:
    """Outside a trace nothing is folded ahead of time, so what follows from `node` runs on the device."""
    node.static = node.static and is_tracing()
    return Array(node, device)


def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = None, *, device: Device | str | None = None
) -> Array:
    if isinstance(fill_value, list | tuple):
        fill_value = asarray(fill_value, device=device)
    shape, dtype = as_shape(shape), common_dtype([fill_value]) if dtype is None else as_dtype(dtype)
    if isinstance(fill_value, Array):
        return +broadcast_to(asarray(fill_value, dtype=dtype, device=device), shape)
    device = chosen_device(device)
    if dtype.kind == "c":
        real, imaginary = np.real(fill_value), np.imag(fill_value)
        return from_parts(
            *[full(shape, part, dtype=real_dtype(dtype), device=device) for part in (real, imaginary)]
        )
    return _varying(primitives.broadcast(as_node(fill_value, dtype, device), shape), device)


def zeros(shape: Any, dtype: Any = None, order: Any = None, *, device: Device | str | None = None) -> Array:
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: Any, dtype: Any = None, order: Any = None, *, device: Device | str | None = None) -> Array:
    return full(shape, 1.0, dtype=dtype, device=device)


@on_array
def full_like(
    x: Array, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Device | str | None = None
) -> Array:
    shape = x.shape if shape is None else shape
    return full(shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device or x.device)


@on_array
def zeros_like(
    x: Array, /, dtype: Any = None, *, shape: Any = None, device: Device | str | None = None
) -> Array:
    return full_like(x, 0, dtype=dtype, shape=shape, device=device)


@on_array
def ones_like(
    x: Array, /, dtype: Any = None, *, shape: Any = None, device: Device | str | None = None
) -> Array:
    return full_like(x, 1, dtype=dtype, shape=shape, device=device)


def empty(shape: Any, dtype: Any = None, order: Any = None, *, device: Device | str | None = None) -> Array:
    return zeros(shape, dtype=dtype, device=device)


@on_array
def empty_like(
    x: Array, /, dtype: Any = None, *, shape: Any = None, device: Device | str | None = None
) -> Array:
    return zeros_like(x, dtype=dtype, shape=shape, device=device)


def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Device | str | None = None
) -> Array:
    start, stop, step = (each.item() if isinstance(each, Array) else each for each in (start, stop, step))
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise InputError("arange needs a step other than 0")
    whole = not any(isinstance(number, float | np.floating) for number in (start, stop, step))
    dtype = as_dtype((INT64 if whole else float) if dtype is None else dtype)
    count = as_size(-((start - stop) // step)) if whole else math.ceil((stop - start) / step)
    result = _varying(primitives.iota(max(count, 0)), chosen_device(device))
    if count <= 1:
        return full(max(count, 0), start if count > 0 else 0, dtype=dtype, device=device)
    if whole and dtype.kind == "u" and dtype.itemsize == 8:
        result, start, step = astype(result, dtype), start % 2**64, step % 2**64
    elif not whole or (dtype.kind not in "iu" and max(abs(start), abs(stop)) >= 2**62):
        result = astype(result, computed_as(real_dtype(inexact(dtype))))
    result = result if step == 1 else result * step
    return astype(result if isinstance(start, int) and start == 0 else result + start, dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Device | str | None = None,
) -> Any:
    """With `retstep`, also the distance between the samples."""
    start, stop = (
        asarray(end, device=device) if isinstance(end, list | tuple) else end for end in (start, stop)
    )
    (count,) = as_shape(num)
    samples = _spaced(start, stop, count, endpoint, dtype, device)
    samples = +moveaxis(samples, 0, axis) if axis else samples
    steps = count - bool(endpoint)
    return (samples, (stop - start) / steps if steps > 0 else math.nan) if retstep else samples


def _spaced(
    start: Any, stop: Any, count: Any, endpoint: bool, dtype: Any, device: Device | str | None
) -> Array:
    dtype = common_dtype([0.0, start, stop]) if dtype is None else as_dtype(dtype)
    if dtype.kind in "biu":  # where a last digit decides the result
        return asarray(
            np.linspace(float(start), float(stop), int(count), endpoint, dtype=dtype), device=device
        )
    rank = max(getattr(end, "ndim", 0) for end in (start, stop))
    places = arange(count, device=device or common_device((start, stop)))[(..., *[None] * rank)]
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


def _nearby(diagonal: Any) -> Any:
    """A Python int may be past the range of int64."""
    return max(-(2**62), min(diagonal, 2**62)) if isinstance(diagonal, int) else diagonal


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    *,
    device: Device | str | None = None,
) -> Array:
    rows, columns = as_shape((N, N if M is None else M))
    return astype(_diagonal_numbers(rows, columns, device) == _nearby(k), float if dtype is None else dtype)


def _diagonals_of(x: Array) -> Array:
    if x.ndim < 2:
        raise InputError(f"a triangle needs matrices, got shape {x.shape}")
    return _diagonal_numbers(x.shape[-2], x.shape[-1], x.device)


@on_array
def tril(x: Array, /, k: int = 0) -> Array:
    return where(_diagonals_of(x) <= _nearby(k), x, False)


@on_array
def triu(x: Array, /, k: int = 0) -> Array:
    return where(_diagonals_of(x) >= _nearby(k), x, False)


def meshgrid(
    *arrays: Array, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise InputError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    arrays, axes = as_arrays(*arrays), list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [arrays[axis].size for axis in axes]
    lines = [
        reshape(array, primitives.replaced((1,) * len(arrays), axis, array.size))
        for array, axis in zip(arrays, axes, strict=True)
    ]
    return tuple(+(line if sparse else broadcast_to(line, shape)) for line in lines)
