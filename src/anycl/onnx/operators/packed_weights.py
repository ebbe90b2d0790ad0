"""ONNX Runtime's operators on weights of a few bits, which stay packed in device memory."""

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.core import constant
from anycl.array.nn.quantized import kept, matmul_blocks, scaled, unpacked
from anycl.array.promotion import checked_axis
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT32, INT64, is_float
from anycl.graph.sizes import divide_up
from anycl.onnx.operators.narrow import decode
from anycl.onnx.operators.quantization import Quantized, compact, dequantize
from anycl.onnx.registry import operator
from anycl.onnx.values import Narrow

_DOMAIN = "com.microsoft"

# The values of bitsandbytes' codes: FP4, and NF4 (Dettmers and others, 2023).
_FP4 = (0, 0.0625 / 12, 8 / 12, 1, 4 / 12, 6 / 12, 2 / 12, 3 / 12)
_CODE_VALUES = (
    (*_FP4, *[-value for value in _FP4]),
    (
        -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
        -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
        0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
        0.7229568362236023, 1.0,
    ),
)  # fmt: skip


@operator("MatMulNBits", domain=_DOMAIN)
def matmul_packed(
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Array:
    """`accuracy_level` allows a coarser `a`, which is always taken as it is."""
    if bits not in (2, 4, 8) or block_size < 8 or weight_prepacked:
        raise ModelError("weights must have 2, 4 or 8 bits, in blocks of 8 or more, and not be prepacked")
    blocks = divide_up(K, block_size)
    if a.shape[-1] != K or (
        b.size != 0 and (b.size * 8, scales.size) != (N * blocks * block_size * bits, N * blocks)
    ):
        raise InputError(
            f"rows {a.shape}, weights {b.shape} and scales {scales.shape} do not fit K={K}, N={N}"
        )
    if b.size == 0:
        return xp.zeros((*a.shape[:-1], N), dtype=a.dtype) + (0 if bias is None else bias)
    # Weights are laid out [block, byte, field, column], so that every kernel walks along the columns.
    packed = kept(xp.moveaxis(xp.reshape(b, (N, blocks, -1, 1)), 0, -1))
    codes = (packed >> xp.arange(0, 8, bits, dtype=np.uint8)[:, None]) & (1 << bits) - 1
    scales = kept(xp.reshape(scales, (N, blocks)).T)
    if zeros is None:
        zeros = xp.full(scales.shape, 1 << bits - 1, dtype=FLOAT32)
    else:
        zeros = xp.reshape(zeros, (N, -1))
        zeros = kept((zeros if is_float(zeros.dtype) else unpacked(zeros, bits))[:, :blocks].T)
    if groups is not None:
        scales, zeros = (xp.take(parameter, groups[:K], axis=0) for parameter in (scales, zeros))
        y = a @ xp.astype(scaled(xp.reshape(codes, (-1, N))[:K], scales, zeros), a.dtype)
    else:
        y = matmul_blocks(a, (xp.astype(codes, FLOAT32) - zeros[:, None, None]) * scales[:, None, None])
    return y if bias is None else y + bias


@operator("MatMulBnb4", domain=_DOMAIN)
def matmul_by_code_book(
    a: Array,
    b: Array,
    largest: Array,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Array:
    if quant_type not in (0, 1):
        raise ModelError(f"there is no quant_type {quant_type}")
    codes = unpacked(kept((b >> 4) | (b << 4)), 4)[: N * K]  # the high half comes first here
    values = xp.take(constant(np.array(_CODE_VALUES[quant_type], FLOAT32), a.device), codes, axis=0)
    weights = xp.reshape(dequantize(values, largest, block_size=block_size), (N, K))
    return a @ (weights.mT if transB else weights)


@operator("GatherBlockQuantized", domain=_DOMAIN)
def gather_packed(
    data: Quantized,
    indices: Array,
    scales: Array,
    zeros: Quantized | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    axis, blocked = checked_axis(gather_axis, data.ndim), checked_axis(quantize_axis, data.ndim)
    size, flat = data.shape[axis], xp.reshape(xp.astype(indices, INT64), (indices.size,))
    # This operator gives zeros for an index that is out of range.
    inside = (flat >= -size) & (flat < size)
    flat = xp.where(inside, xp.where(flat < 0, flat + size, flat), 0)

    def rows(x: Array) -> Array:
        return xp.take(x, flat, axis=axis)

    if isinstance(data, Narrow):
        values = decode(
            Narrow(rows(data.codes), data.dtype) if axis == data.ndim - 1 else compact(data, rows)
        )
        points = None if zeros is None else decode(zeros)
    elif bits in (2, 4, 8):
        values = unpacked(rows(data), bits)
        middle = xp.full(scales.shape, 1 << bits - 1, dtype=np.uint8)
        points = middle if zeros is None else unpacked(decode(zeros), bits)[..., : scales.shape[-1]]
    else:
        raise ModelError(f"weights must have 2, 4 or 8 bits, not {bits}")
    block_size = block_size or data.shape[blocked]

    def spread(parameter: Array) -> Array:
        if parameter.shape[axis] != 1:
            parameter = xp.take(parameter, flat // block_size if axis == blocked else flat, axis=axis)
        if axis == blocked or parameter.shape[blocked] == 1:
            return parameter
        return xp.take(parameter, xp.arange(values.shape[blocked]) // block_size, axis=blocked)

    result = scaled(values, spread(scales), None if points is None else spread(points))
    result = xp.where(inside[(..., *[None] * (data.ndim - 1 - axis))], xp.astype(result, scales.dtype), 0)
    return xp.reshape(result, (*values.shape[:axis], *indices.shape, *values.shape[axis + 1 :]))
