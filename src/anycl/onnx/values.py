"""What flows between operators.

    tensor                       an Array
    tensor of 8 bits or fewer    a Narrow, if the graph lacks its type: float8, float4, int4, int2
    tensor of strings            an ndarray of str objects, on the host; its operators run outside traces
    map                          a dict, on the host; a model's input is a Map, which knows its dtype
    sequence                     a tuple of tensors, or of maps
    optional                     its value, or None

An operator may also return a numeric ndarray, which is moved to the device.
"""

from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from anycl.array.core import Array, constant, from_numpy, known_values
from anycl.errors import InputError, ModelError
from anycl.execution.references import held_once
from anycl.graph import primitives
from anycl.graph.dtypes import computed_as
from anycl.onnx.structure import PackedTensor
from anycl.runtime import Device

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
    """A tensor of an ml_dtypes type. `codes` is uint8, with one element in the low bits of each byte."""

    codes: Array
    dtype: np.dtype
    octets: Array | None = None  # of a weight, from which its codes are unpacked when they are needed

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


class Map(dict[Any, Any]):
    dtype: np.dtype  # of its values


Tensor: TypeAlias = Array | Narrow | np.ndarray
Value: TypeAlias = Tensor | dict[Any, Any] | tuple[Any, ...] | None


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


def widened(x: Array) -> Array:
    """`x` in the type that it is computed in: float32 for a 16-bit float."""
    return x.like(primitives.cast(x.node, computed_as(x.dtype)))


def known_scalar(x: Array) -> Any:
    """The one element of `x` on the host: see `known_values`."""
    if x.size != 1:
        raise InputError(f"expected one value, got a tensor of shape {x.shape}")
    return known_values(x)[0]


def constant_tensor(value: np.ndarray | PackedTensor, device: Device) -> Tensor:
    """A tensor that is known ahead of time. `value` is kept, not copied."""
    if isinstance(value, PackedTensor):
        from anycl.array.nn.quantized import unpacked

        octets = constant(value.octets, device)
        return Narrow(unpacked(octets, value.bits), value.dtype, octets)
    if value.dtype == STRING:
        return value
    if is_narrow(value.dtype):
        return Narrow(constant(value.view(np.uint8), device), value.dtype)
    if value.size == 1:
        return Array(primitives.fill(value.flat[0], value.shape, value.dtype), device)
    return constant(value, device)


def data_tensor(value: np.ndarray, device: Device) -> Tensor:
    """A tensor that may differ in each run. `value` is kept, not copied."""
    if value.dtype.kind in "OUT":
        return value.astype(STRING, copy=False)
    if is_narrow(value.dtype):
        return Narrow(from_numpy(value.view(np.uint8), device), value.dtype)
    return from_numpy(value, device)


def to_host(value: Value) -> Any:
    """An ndarray that the caller owns, a list of them for a sequence, or None."""
    if isinstance(value, tuple):
        return list(value) if value and isinstance(value[0], dict) else [to_host(item) for item in value]
    if isinstance(value, dict):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    return None if value is None else np.asarray(value)


def take_to_host(values: dict[str, Value]) -> dict[str, Any]:
    """As `to_host` on each, but it empties `values`, so that what nothing else holds need not be copied."""
    results = {}
    for name in list(values):
        holder = SimpleNamespace(value=values.pop(name))
        if type(holder.value) is Array and holder.value.node.op == "data":
            holder.value = holder.value.node.payload
            results[name] = holder.value.give_up() if held_once(holder, "value") else holder.value.read()
        else:
            results[name] = to_host(holder.value)
    return results


def arrays_in(value: Value) -> list[Array]:
    if isinstance(value, tuple) and not (value and isinstance(value[0], dict)):
        return [array for item in value for array in arrays_in(item)]
    if isinstance(value, Narrow):
        return [value.codes]
    return [value] if isinstance(value, Array) else []


def has_strings(value: Value) -> bool:
    """Or maps, which live on the host too."""
    if isinstance(value, tuple):
        return any(map(has_strings, value[:1]))
    return isinstance(value, np.ndarray | dict)
