"""Conversion to and from the types of 8 bits or fewer, which devices hold as uint8 codes."""

from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.core import constant
from anycl.errors import ModelError
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32, INT32, is_float
from anycl.onnx.values import Narrow, is_narrow

_MANTISSA_BITS, _BIAS = 23, 127  # of float32


def is_whole(dtype: np.dtype) -> bool:
    """Whether an ordinary or narrow type is an integer."""
    return "int" in dtype.name


def limits_of(dtype: np.dtype) -> tuple[int, int]:
    """The lowest and highest value of an ordinary or narrow integer type."""
    signed, bits = not dtype.name.startswith("u"), bits_of(dtype)
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)


def bits_of(dtype: np.dtype) -> int:
    if not is_narrow(dtype):
        return 8 * dtype.itemsize
    return int(next(filter(str.isdigit, dtype.name)))


def reinterpret(x: Array, dtype: np.dtype | type) -> Array:
    return x.like(primitives.bitcast(x.node, np.dtype(dtype)))


def decode(x: Array | Narrow) -> Array:
    """The same values in an ordinary type: int8, uint8 or float32."""
    if isinstance(x, Array):
        return x
    bits = bits_of(x.dtype)
    codes = x.codes & (1 << bits) - 1
    if not is_whole(x.dtype):
        table = np.arange(1 << bits, dtype=np.uint8).view(x.dtype).astype(FLOAT32)
        return xp.take(constant(table, codes.device), codes, axis=0)
    lowest = limits_of(x.dtype)[0]
    return xp.astype(codes ^ -lowest, np.int8) + lowest if lowest else codes


def _code_of(value: float, dtype: np.dtype) -> int:
    with np.errstate(all="ignore"):
        return int(np.array(value, FLOAT32).astype(dtype).view(np.uint8))


def _encode_float(x: Array, dtype: np.dtype, saturate: bool) -> Array:
    import ml_dtypes

    facts = ml_dtypes.finfo(dtype)
    magnitude, dropped = xp.abs(x), _MANTISSA_BITS - facts.nmant
    bits = reinterpret(xp.minimum(magnitude, 2 * float(facts.max)), INT32)
    # Rounds to even. A carry out of the mantissa rightly raises the exponent.
    rounded = (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped
    normal = rounded - (_BIAS + facts.minexp - 1 << facts.nmant)
    subnormal = xp.astype(xp.round(magnitude * (1 / float(facts.smallest_subnormal))), INT32)
    code = xp.where(magnitude < float(facts.smallest_normal), subnormal, normal)
    largest = _code_of(float(facts.max), dtype)
    code = xp.where(code > largest, largest if saturate else _code_of(np.inf, dtype), code)
    # Where there is no negative zero, its code stands for NaN.
    negative = xp.signbit(x) if _code_of(-0.0, dtype) else xp.signbit(x) & (code != 0)
    code = xp.where(negative, code | 1 << facts.bits - 1, code)
    return xp.where(xp.isnan(x), _code_of(np.nan, dtype), code)


def _encode_exponent(x: Array, saturate: bool, round_mode: str) -> Array:
    """float8e8m0 is the exponent field of float32 alone, with 2**-127 for its lowest code."""
    carries = {"up": (1 << _MANTISSA_BITS) - 1, "nearest": 1 << _MANTISSA_BITS - 1, "down": 0}
    if round_mode not in carries:
        raise ModelError(f"there is no round_mode {round_mode!r}")
    bits, lowest = reinterpret(x, INT32) & 0x7FFFFFFF, 1 << _MANTISSA_BITS - 1
    # Subnormals have one bit fewer between two powers of two.
    subnormal = xp.astype(bits - lowest + carries[round_mode] // 2 >= lowest, INT32)
    code = xp.where(bits < 2 * lowest, subnormal, (bits + carries[round_mode]) >> _MANTISSA_BITS)
    code = xp.minimum(code, 254) if saturate else xp.where(bits < lowest, 255, code)
    return xp.where(xp.isnan(x), 255, code)


def encode(x: Array, dtype: np.dtype, *, saturate: bool = True, round_mode: str = "up") -> Narrow:
    if is_whole(dtype):
        if is_float(x.dtype):
            # The standard leaves a float that does not fit undefined. It becomes 0, as in ml_dtypes.
            lowest, highest = limits_of(dtype)
            x = xp.astype(xp.where((x > lowest - 1) & (x < highest + 1), x, 0), INT32)
        code = xp.astype(x, np.uint8) & (1 << bits_of(dtype)) - 1
    elif dtype.name == "float8_e8m0fnu":
        code = _encode_exponent(xp.astype(x, FLOAT32), saturate, round_mode)
    else:
        code = _encode_float(xp.astype(x, FLOAT32), dtype, saturate)
    return Narrow(xp.astype(code, np.uint8), dtype)


def cast_narrow(x: Any, dtype: np.dtype, *, saturate: int = 1, round_mode: str = "up") -> Array | Narrow:
    """Cast, where either type may be narrow."""
    if is_narrow(dtype):
        return encode(decode(x), dtype, saturate=bool(saturate), round_mode=round_mode)
    return xp.astype(decode(x), dtype)
