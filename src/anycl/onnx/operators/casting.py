"""Changes of element type, and tests that apply to every float type."""

import numpy as np

import anycl.array as xp
from anycl.array.core import Array
from anycl.errors import DtypeError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, FLOAT32
from anycl.onnx.registry import operator
from anycl.onnx.values import STRING, Narrow, Tensor, dtype_of, is_narrow


def converted(x: Tensor, dtype: np.dtype, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if x.dtype == dtype:
        return x
    if STRING in (x.dtype, dtype):
        from anycl.onnx.operators.strings import cast_strings

        return cast_strings(x, dtype)
    if isinstance(x, Narrow) or is_narrow(dtype):
        from anycl.onnx.operators.narrow import cast_narrow

        return cast_narrow(x, dtype, saturate=saturate, round_mode=round_mode)
    assert isinstance(x, Array)
    return xp.astype(x, dtype)


@operator("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, dtype_of(to), saturate, round_mode)


@operator("CastLike", since=15)
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, target.dtype, saturate, round_mode)


@operator("BitCast", since=26)
def bit_cast(x: Array | Narrow, *, to: int) -> Tensor:
    dtype, bits = dtype_of(to), x.codes if isinstance(x, Narrow) else x
    if dtype == STRING or dtype.itemsize != x.dtype.itemsize:
        raise DtypeError(f"the bits of {x.dtype} cannot be read as {dtype}")
    if BOOL in (dtype, bits.dtype):
        bits = xp.astype(bits, BOOL if dtype == BOOL else np.uint8)
    if dtype == BOOL:
        return bits
    result = bits.like(primitives.bitcast(bits.node, np.dtype(np.uint8) if is_narrow(dtype) else dtype))
    return Narrow(result, dtype) if is_narrow(dtype) else result


def _computable(x: Array | Narrow) -> Array:
    result = converted(x, FLOAT32) if isinstance(x, Narrow) else x
    assert isinstance(result, Array)
    return result


@operator("IsNaN", since=9)
def is_nan(x: Array | Narrow) -> Array:
    return xp.isnan(_computable(x))


@operator("IsInf", since=10)
def is_inf(x: Array | Narrow, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    value = _computable(x)
    if detect_negative and detect_positive:
        return xp.isinf(value)
    if detect_negative or detect_positive:
        return value == (np.inf if detect_positive else -np.inf)
    return xp.zeros_like(value, dtype=BOOL)
