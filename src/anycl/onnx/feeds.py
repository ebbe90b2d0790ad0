"""Checks what a caller passes to a model against what the model declares."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anycl.array.context import is_tracing
from anycl.array.core import Array, from_stored
from anycl.compiler.static import SMALL
from anycl.errors import DeviceError, DtypeError, InputError
from anycl.execution.lazy import realize
from anycl.execution.stored import Stored
from anycl.graph import primitives
from anycl.onnx.structure import ValueInfo
from anycl.onnx.values import STRING, Map, Narrow, Tensor, Value, data_tensor, is_narrow
from anycl.runtime import Device


def describe(info: ValueInfo) -> str:
    dtype = "any dtype" if info.dtype is None else "str" if info.dtype == STRING else info.dtype
    if info.keys is not None:
        dtype = f"a dict of {dtype} by {'str' if info.keys == STRING else 'int'}"
    sizes = ", ".join("?" if size is None else str(size) for size in info.shape or ())
    tensor = f"{dtype}" if info.shape is None else f"{dtype}[{sizes}]"
    return f"a list of {tensor}" if info.sequence else tensor


def _lossless(given: np.dtype, wanted: np.dtype) -> bool:
    # NumPy counts int64 to float64 as safe.
    rounds = given.kind in "iu" and wanted.kind not in "iu" and given.itemsize >= wanted.itemsize
    return wanted != STRING and given.kind not in "OSUT" and np.can_cast(given, wanted) and not rounds


def _as_strings(value: np.ndarray) -> np.ndarray | None:
    items = value.reshape(-1).tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        return None
    texts = [item if isinstance(item, str) else item.decode(errors="replace") for item in items]
    return np.array(texts, STRING).reshape(value.shape)


def _converted(value: np.ndarray, wanted: np.dtype, typed: bool) -> np.ndarray | None:
    """Python's numbers, which have no dtype of their own, take the one that is wanted."""
    if wanted == STRING:
        return _as_strings(value)
    if _lossless(value.dtype, wanted) or (not typed and not value.size):
        return value.astype(wanted)
    if value.dtype.kind in "iu" and wanted.kind in "iu":
        narrowed = value.astype(wanted)
        return narrowed if np.array_equal(narrowed, value) else None
    if not typed and value.dtype.kind in "iuf" and wanted.kind not in "iub":
        return value.astype(wanted)
    return None


def _from_host(info: ValueInfo, given: Any, device: Device, keep: bool) -> Tensor:
    try:
        value = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DtypeError(f"input {info.name!r} must be {describe(info)}, but is no array: {error}") from error
    wanted = info.dtype
    if wanted is None:
        wanted = STRING if value.dtype.kind in "OSUT" else value.dtype.newbyteorder("=")
    if value.dtype != wanted or wanted == STRING:
        converted = _converted(value, wanted, hasattr(given, "dtype"))
        if converted is None:
            got = value.dtype if value.ndim or hasattr(given, "dtype") else type(given).__name__
            raise DtypeError(
                f"input {info.name!r} must be {describe(info)}, "
                f"but got {got}, which does not convert without loss"
            )
        value = converted
    _check_shape(info, value.shape)
    if not keep and wanted != STRING:
        if device.kind == "numpy" or value.size <= SMALL or is_narrow(wanted) or is_tracing():
            value = value.copy()
        else:
            return from_stored(Stored(device, value.shape, wanted, buffer=Stored.of(value, device).buffer))
    elif wanted.kind in "biuf" and not is_narrow(wanted) and not is_tracing():
        return from_stored(Stored.borrowing(value, device))
    return data_tensor(value, device)


def _from_device(info: ValueInfo, x: Array, device: Device) -> Array:
    if x.device is not device:
        raise DeviceError(f"input {info.name!r} is on {x.device.name!r}, but the model is on {device.name!r}")
    if info.dtype is not None and x.dtype != info.dtype:
        if not _lossless(x.dtype, info.dtype):
            raise DtypeError(f"input {info.name!r} must be {describe(info)}, but got {x.dtype}")
        x = x.like(primitives.cast(x.node, info.dtype))
    _check_shape(info, x.shape)
    # A view, or a constant such as zeros(), would get a plan of its own.
    if (x._base is not None or x.node.static) and not is_tracing():
        return from_stored(realize([x.node], device)[0])
    return x


def _check_shape(info: ValueInfo, shape: tuple[int, ...]) -> None:
    if info.shape is None or info.shape == shape:
        return
    if len(shape) != len(info.shape):
        raise InputError(
            f"input {info.name!r} must be {describe(info)}, of rank {len(info.shape)}, "
            f"but got shape {list(shape)}, of rank {len(shape)}"
        )
    for axis, wanted in enumerate(info.shape):
        # Some exporters write 0 for a size that may vary.
        if type(wanted) is int and wanted and wanted != shape[axis]:
            raise InputError(
                f"input {info.name!r} must be {describe(info)}, but got shape {list(shape)}: "
                f"axis {axis} must have size {wanted}"
            )


def _as_map(info: ValueInfo, given: Any) -> Map:
    if isinstance(given, Mapping) and info.keys is not None and info.dtype is not None:
        keys, values = (
            _converted(np.array(list(part), STRING if dtype == STRING else None), dtype, typed=False)
            for part, dtype in ((given, info.keys), (given.values(), info.dtype))
        )
        if keys is not None and values is not None and keys.shape == values.shape:
            result = Map(zip(keys.tolist(), values.tolist(), strict=True))
            result.dtype = info.dtype
            return result
    raise DtypeError(f"input {info.name!r} must be {describe(info)}, but got {reprlib.repr(given)}")


def as_value(info: ValueInfo, given: Any, device: Device, *, keep: bool) -> Value:
    """`keep` says that the caller's arrays will not change until the results have been read."""
    if given is None:
        if not info.optional:
            raise DtypeError(f"input {info.name!r} must be {describe(info)}, but got None")
        return None
    if info.sequence:
        if not isinstance(given, list | tuple):
            raise DtypeError(f"input {info.name!r} must be {describe(info)}, but got {type(given).__name__}")
        each = ValueInfo(info.name, info.dtype, keys=info.keys)
        return tuple(as_value(each, item, device, keep=keep) for item in given)
    if info.keys is not None:
        return _as_map(info, given)
    if isinstance(given, Array):
        return _from_device(info, given, device)
    if isinstance(given, Narrow) and given.dtype == info.dtype:
        return Narrow(_from_device(ValueInfo(info.name, None, info.shape), given.codes, device), given.dtype)
    return _from_host(info, given, device, keep)


def disagreement(infos: Sequence[ValueInfo], feeds: Mapping[str, Any]) -> str | None:
    """Where sizes of one name differ. Models misuse names too often for this alone to be an error."""
    seen: dict[str, tuple[str, int]] = {}
    for info in infos:
        for label, size in zip(info.shape or (), getattr(feeds.get(info.name), "shape", ()), strict=False):
            if isinstance(label, str) and label != "?":
                name, first = seen.setdefault(label, (info.name, size))
                if first != size:
                    return (
                        f"the size {label!r} is {first} in input {name!r} but {size} in input {info.name!r}"
                    )
    return None
