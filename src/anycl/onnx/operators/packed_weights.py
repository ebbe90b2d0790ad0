"""ONNX Runtime's operators on weights of a few bits, which stay packed in device memory."""

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.core import constant
from anycl.array.nn import packed
from anycl.array.nn.quantized import kept, scaled, unpacked
from anycl.array.promotion import checked_axis
from anycl.compiler.static import is_constant
from anycl.errors import InputError, ModelError
from anycl.graph.block_formats import Codes
from anycl.graph.dtypes import FLOAT32, INT64, is_float
from anycl.graph.sizes import divide_up
from anycl.onnx.operators.narrow import decode
from anycl.onnx.operators.quantization import Quantized, compact, dequantize, packed_matrix
from anycl.onnx.registry import operator
from anycl.onnx.values import Narrow

_DOMAIN = "com.microsoft"
_INT8_LEVEL = 4
# What each accuracy level lets a matrix unit multiply. bfloat16 is as fine as int8, and cannot overflow.
_TILE_TYPES = {2: "float16", 3: "bfloat16", _INT8_LEVEL: "bfloat16"}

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


def _zero_points(zeros: Array | None, scales: Array, bits: int) -> Array | int:
    """One for each of a matrix of scales, or else the middle of the codes for all."""
    if zeros is None:
        return 1 << bits - 1
    rows, blocks = scales.shape
    count = blocks if is_float(zeros.dtype) else divide_up(blocks * bits, 8)
    if zeros.size != rows * count:
        raise InputError(f"zero points {zeros.shape} do not fit {rows} rows of {blocks} blocks")
    zeros = xp.reshape(zeros, (rows, count))
    return zeros if is_float(zeros.dtype) else unpacked(xp.astype(zeros, np.uint8), bits)[:, :blocks]


def _grouping_order(groups: Array, block_size: int) -> Array | None:
    """An order of the depth in which these groups are whole blocks, if they are known and there is one."""
    if not is_constant(groups.node):
        return None
    order = np.argsort(values := np.asarray(groups), kind="stable")
    in_blocks = np.array_equal(values[order], np.arange(values.size) // block_size)
    return constant(order, groups.device) if in_blocks else None


def _linear(a: Array, weights: packed.PackedWeights, accuracy_level: int) -> Array:
    """`a` is made coarser only where that is quicker."""
    dtype, name = a.dtype, _TILE_TYPES.get(accuracy_level)
    if name and packed.has_quicker_tiles(a, name):
        import ml_dtypes  # noqa: F401  # teaches NumPy the name

        a = xp.astype(a, np.dtype(name))
    return weights.linear(a, dtype=dtype, int8=accuracy_level == _INT8_LEVEL)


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
    octets, scales = xp.reshape(b, (N, -1)), xp.reshape(scales, (N, blocks))
    points = _zero_points(zeros, scales, bits)
    codes = Codes(N, K, bits)
    if (
        groups is not None
        and is_constant(b.node)
        and (order := _grouping_order(groups[:K], block_size)) is not None
    ):
        a, octets = (xp.take(each, order, axis=-1) for each in (a, unpacked(octets, bits)))
        groups, codes = None, Codes(N, K, 8)
    weights = packed.from_codes(octets, codes, bits, block_size, scales, points)
    if weights and groups is None:
        y = _linear(a, weights, accuracy_level)
    else:
        groups = xp.arange(K) // block_size if groups is None else groups[:K]
        points = xp.full(scales.shape, points, dtype=np.uint8) if isinstance(points, int) else points
        scales, points = (xp.take(kept(parameter), groups, axis=1) for parameter in (scales, points))
        y = a @ xp.astype(scaled(unpacked(kept(octets), codes.bits)[:, :K], scales, points), a.dtype).T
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


def _table(
    data: Quantized, scales: Array, zeros: Quantized | None, bits: int, block_size: int
) -> packed.PackedWeights | None:
    """An embedding in the products' layout, so that a tied output layer shares its memory."""
    if data.ndim != 2 or scales.ndim != 2 or block_size <= 0:
        return None
    points = None if zeros is None else decode(zeros)
    if isinstance(data, Narrow):
        return packed_matrix(data, scales, points, 1, block_size)
    codes = Codes(data.shape[0], data.shape[1] * 8 // bits, bits)
    return packed.from_codes(data, codes, bits, block_size, scales, _zero_points(points, scales, bits))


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

    if not isinstance(data, Narrow) and bits not in (2, 4, 8):
        raise ModelError(f"weights must have 2, 4 or 8 bits, not {bits}")
    if (axis, blocked) == (0, 1) and (weights := _table(data, scales, zeros, bits, block_size)):
        result = xp.where(inside[:, None], xp.astype(weights.take(flat), scales.dtype), 0)
        return xp.reshape(result, (*indices.shape, weights.shape[1]))

    def rows(x: Array) -> Array:
        return xp.take(x, flat, axis=axis)

    if isinstance(data, Narrow):
        values = decode(
            Narrow(rows(data.codes), data.dtype) if axis == data.ndim - 1 else compact(data, rows)
        )
        points = None if zeros is None else decode(zeros)
    else:
        values = unpacked(rows(data), bits)
        middle = xp.full(scales.shape, 1 << bits - 1, dtype=np.uint8)
        points = middle if zeros is None else unpacked(decode(zeros), bits)[..., : scales.shape[-1]]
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
