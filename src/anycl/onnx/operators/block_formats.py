"""DequantizePacked: the block layouts of GGUF files.

Each decoder takes the bytes as [blocks, bytes] and gives float32 values, in order, with the blocks first.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.nn.quantized import kept
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT16, FLOAT32, INT32
from anycl.onnx.operators.narrow import decode, reinterpret
from anycl.onnx.registry import operator
from anycl.onnx.values import Narrow, dtype_of

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_FLOAT8 = 17  # the type number of float8e4m3fn


def _float(block: Array, start: int, dtype: np.dtype = FLOAT16) -> Array:
    """A little-endian float of each block, as a column."""
    word = np.dtype(f"u{dtype.itemsize}")
    parts = [xp.astype(block[:, start + place, None], word) << 8 * place for place in range(dtype.itemsize)]
    return xp.astype(reinterpret(sum(parts[1:], parts[0]), dtype), FLOAT32)


def _in_runs(x: Array, length: int) -> Array:
    return xp.reshape(x, (x.shape[0], -1, length))


def _planes(x: Array, bits: int, run: int) -> Array:
    """For each `run` of bytes, the lowest field of all of them, then the next field of all, and so on."""
    fields = _in_runs(x, run)[:, :, None] >> xp.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return xp.reshape(xp.astype(fields & (1 << bits) - 1, INT32), (x.shape[0], -1))


def _looked_up(table: Sequence[int], codes: Array) -> Array:
    return xp.take(xp.asarray(table, dtype=FLOAT32), codes, axis=0)


def _by_runs(codes: Array, scales: Array, offsets: Array | None = None) -> Array:
    values = scales[..., None] * _in_runs(codes, codes.shape[1] // scales.shape[1])
    return values if offsets is None else values - offsets[..., None]


def _plain(block: Array, *, bits: int, has_offset: bool) -> Array:
    codes = _planes(block[:, -16:], 4, 16)
    codes = codes if bits == 4 else codes | _planes(block[:, -20:-16], 1, 1) << 4
    if has_offset:
        return _float(block, 0) * codes + _float(block, 2)
    return _float(block, 0) * (codes - (1 << bits - 1))


def _bytes(block: Array, *, start: int, count: int, scale: np.dtype = FLOAT16) -> Array:
    return _float(block, 0, scale) * reinterpret(block[:, start : start + count], np.int8)


def _two_bit_superblock(block: Array) -> Array:
    scales, offsets = _float(block, 80) * (block[:, :16] & 15), _float(block, 82) * (block[:, :16] >> 4)
    return _by_runs(_planes(block[:, 16:80], 2, 32), scales, offsets)


def _three_bit_superblock(block: Array) -> Array:
    codes = _planes(block[:, 32:96], 2, 32) | _planes(block[:, :32], 1, 32) << 2
    scales = _planes(block[:, 96:104], 4, 8) | _planes(block[:, 104:108], 2, 4) << 4
    return _by_runs(codes - 4, _float(block, 108) * (scales - 32))


def _superblock_with_offsets(block: Array, *, bits: int) -> Array:
    codes = _planes(block[:, -128:], 4, 32)
    codes = codes if bits == 4 else codes | _planes(block[:, 16:48], 1, 32) << 4

    def six_bit(first: Array, low_halves: Array) -> Array:
        return xp.concat([first & 63, low_halves | first >> 6 << 4], axis=1)

    scales, offsets = (
        six_bit(block[:, 4:8], block[:, 12:16] & 15),
        six_bit(block[:, 8:12], block[:, 12:16] >> 4),
    )
    return _by_runs(codes, _float(block, 0) * scales, _float(block, 2) * offsets)


def _six_bit_superblock(block: Array) -> Array:
    codes = _planes(block[:, :128], 4, 64) | _planes(block[:, 128:192], 2, 32) << 4
    return _by_runs(codes - 32, _float(block, 208) * reinterpret(block[:, 192:208], np.int8))


def _nonlinear_superblock(block: Array) -> Array:
    scales = _planes(block[:, 4:8], 4, 1) | _planes(block[:, 2:4], 2, 1) << 4
    return _by_runs(_looked_up(_NONLINEAR, _planes(block[:, 8:], 4, 16)), _float(block, 0) * (scales - 32))


def _ternary(block: Array) -> Array:
    """A byte is a fraction in base 3, so each multiplication by 3 brings the next digit to the top."""
    digits = []
    for start, stop, count in ((0, 32, 5), (32, 48, 5), (48, 52, 4)):
        raised = block[:, None, start:stop] * xp.asarray(
            [[3**place] for place in range(count)], dtype=np.uint8
        )
        digits.append(xp.reshape(xp.astype(raised, INT32) * 3 >> 8, (block.shape[0], -1)))
    return _float(block, 52) * (xp.concat(digits, axis=1) - 1)


def _microscaled(block: Array) -> Array:
    # Half the scale, as the table holds twice the values; the two lowest are subnormal.
    exponent = xp.astype(block[:, :1], INT32)
    scale = reinterpret(xp.where(exponent < 2, 1 << 21 << exponent, exponent - 1 << 23), FLOAT32)
    return scale * _looked_up(_TWICE_FLOAT4, _planes(block[:, 1:], 4, 16))


def _float8_scaled(block: Array) -> Array:
    codes = block[:, :4]
    scales = xp.where(
        codes == 255, 480, decode(Narrow(xp.where(codes == 127, 0, codes & 127), dtype_of(_FLOAT8)))
    )
    return _by_runs(_looked_up(_TWICE_FLOAT4, _planes(block[:, 4:], 4, 8)), scales * 0.5)


# Elements in a block, bytes in a block, and the decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Array], Array]]] = {
    "gguf:q4_0": (32, 18, partial(_plain, bits=4, has_offset=False)),
    "gguf:q4_1": (32, 20, partial(_plain, bits=4, has_offset=True)),
    "gguf:q5_0": (32, 22, partial(_plain, bits=5, has_offset=False)),
    "gguf:q5_1": (32, 24, partial(_plain, bits=5, has_offset=True)),
    "gguf:q8_0": (32, 34, partial(_bytes, start=2, count=32)),
    "gguf:q8_1": (32, 36, partial(_bytes, start=4, count=32)),
    "gguf:q2_k": (256, 84, _two_bit_superblock),
    "gguf:q3_k": (256, 110, _three_bit_superblock),
    "gguf:q4_k": (256, 144, partial(_superblock_with_offsets, bits=4)),
    "gguf:q5_k": (256, 176, partial(_superblock_with_offsets, bits=5)),
    "gguf:q6_k": (256, 210, _six_bit_superblock),
    "gguf:q8_k": (256, 292, partial(_bytes, start=4, count=256, scale=FLOAT32)),
    "gguf:iq4_nl": (
        32,
        18,
        lambda block: _float(block, 0) * _looked_up(_NONLINEAR, _planes(block[:, 2:], 4, 16)),
    ),
    "gguf:iq4_xs": (256, 136, _nonlinear_superblock),
    "gguf:tq1_0": (256, 54, _ternary),
    "gguf:tq2_0": (256, 66, lambda block: _float(block, 64) * (_planes(block[:, :64], 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _microscaled),
    "gguf:nvfp4": (64, 36, _float8_scaled),
    "gguf:q1_0": (128, 18, lambda block: _float(block, 0) * (2 * _planes(block[:, 2:], 1, 1) - 1)),
    "gguf:q2_0": (64, 18, lambda block: _float(block, 0) * (_planes(block[:, 2:], 2, 1) - 1)),
}


@operator("DequantizePacked", since=29)
def dequantize_blocks(x: Array, *, format: str, shape: Sequence[int], output_dtype: int = 1) -> Array:
    if format not in _FORMATS:
        raise ModelError(f"the format {format!r} is not supported; those that are: {', '.join(_FORMATS)}")
    elements, size, decoder = _FORMATS[format]
    blocks = math.prod(shape) // elements
    if not shape or shape[-1] % elements or x.shape != (blocks * size,):
        raise InputError(f"bytes of shape {x.shape} do not hold a {format} tensor of shape {tuple(shape)}")
    values = decoder(kept(xp.reshape(x, (blocks, size)))) if blocks else x
    return xp.astype(xp.reshape(values, shape), dtype_of(output_dtype))
