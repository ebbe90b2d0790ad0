"""Weights that stay block-quantised in device memory, and products with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anycl.array.core import Array, from_stored
from anycl.array.gathering import index_node
from anycl.compiler.probes import matrix_unit
from anycl.compiler.static import is_constant
from anycl.errors import DtypeError, InputError
from anycl.execution.constants import kept_on
from anycl.graph import primitives
from anycl.graph.block_formats import GGUF_FORMATS, BlockFormat, Codes, linear_format
from anycl.graph.dtypes import FLOAT32, computed_as
from anycl.graph.sizes import product
from anycl.kernels import streamed_product
from anycl.reference import blocks
from anycl.runtime import Device, OpenCLDevice

_QUANTIZED_AS = {"int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """A matrix of `shape` [outputs, depth], in the layout of `graph.block_formats`."""

    words: Array
    format: BlockFormat
    shape: tuple[int, int]

    def linear(self, x: Array, *, dtype: Any = None, int8: bool = False) -> Array:
        """`x` times the transpose, summed in float32.

        With `int8`, each block of `x` is rounded to 8 bits. A GPU's tiles would gain nothing, and do not.
        """
        outputs, depth = self.shape
        if computed_as(x.dtype) != FLOAT32:
            raise DtypeError(f"{self.format.name} weights take float32, float16 or bfloat16, not {x.dtype}")
        if not x.ndim or x.shape[-1] != depth:
            raise InputError(f"an array of shape {x.shape} does not fit weights of shape {self.shape}")
        rows = primitives.reshape(x.node, (product(x.shape[:-1]), depth))
        int8 = int8 and streamed_product.suits(rows.shape[0], int8, x.device.capabilities)
        y = primitives.block_matmul(
            rows, self.words.node, self.format, outputs, np.dtype(dtype or x.dtype), int8=int8
        )
        return x.like(primitives.reshape(y, (*x.shape[:-1], outputs)))

    def take(self, indices: Array) -> Array:
        """The float32 rows at `indices`."""
        flat = primitives.reshape(index_node(self.words, indices), (indices.size,))
        rows = primitives.block_rows(self.words.node, flat, self.format, *self.shape)
        return indices.like(primitives.reshape(rows, (*indices.shape, self.shape[1])))

    def unpack(self) -> Array:
        """The whole matrix. A product with its transpose, or a gather of its rows, never computes it."""
        rows = primitives.iota(self.shape[0])
        return self.words.like(
            primitives.block_rows(primitives.keep(self.words.node), rows, self.format, *self.shape)
        )


def has_quicker_tiles(x: Array, dtype_name: str) -> bool:
    """Whether a product of `x` with packed weights would reach a matrix unit only in this 16-bit type."""
    device, capabilities = x.device, x.device.capabilities
    if x.dtype != FLOAT32 or not isinstance(device, OpenCLDevice) or not capabilities.uses_work_groups:
        return False
    is_streamed = streamed_product.suits(product(x.shape[:-1]), False, capabilities)
    return not is_streamed and matrix_unit(device, dtype_name, capabilities) is not None


def from_codes(
    octets: Array, codes: Codes, bits: int, block: int, scales: Array, zero_points: Array | int
) -> PackedWeights | None:
    """Weights of (code - zero point) * scale, with parameters of [outputs, blocks], packed when folded.

    None unless all are constants, in a format that the kernels hold.
    """
    parameters = [scales.node] if isinstance(zero_points, int) else [scales.node, zero_points.node]
    point = zero_points if isinstance(zero_points, int) else zero_points.dtype
    if not all(map(is_constant, [octets.node, *parameters])) or not codes.outputs:
        return None
    if any(each.shape != (codes.outputs, -(-codes.depth // block)) for each in parameters):
        return None
    if not (format := linear_format(bits, block, codes.depth, scales.dtype, point)):
        return None
    words = primitives.pack_blocks(octets.node, parameters, format, codes)
    return PackedWeights(octets.like(words), format, (codes.outputs, codes.depth))


def _width_of(parts: Sequence[Any]) -> int:
    shapes = [tuple(part.shape) for part in parts]
    if not shapes or any(len(shape) != 2 or 0 in shape or shape[1] != shapes[0][1] for shape in shapes):
        raise InputError(f"packed weights must be matrices with rows of one length, got shapes {shapes}")
    return int(shapes[0][1])


def _packed(
    format: BlockFormat,
    parts: Sequence[Any],
    depth: int,
    streams_of: Callable[[np.ndarray], blocks.Streams],
    device: Device,
) -> PackedWeights:
    *starts, outputs = np.cumsum([0, *[part.shape[0] for part in parts]]).tolist()

    def read(wanted: slice) -> blocks.Streams:
        pieces = [
            np.asarray(part[max(wanted.start - start, 0) : min(wanted.stop - start, part.shape[0])])
            for start, part in zip(starts, parts, strict=True)
            if start < wanted.stop and wanted.start < start + part.shape[0]
        ]
        return streams_of(np.concatenate(pieces) if pieces[1:] else pieces[0])

    stored = kept_on(device, blocks.pack(format, outputs, depth, read), in_place=True)
    return PackedWeights(from_stored(stored), format, (outputs, depth))


def from_gguf(name: str, parts: Sequence[Any], device: Device) -> PackedWeights:
    """From uint8 matrices, one above another, in which a row is the blocks of one output.

    A part needs only a `shape`, and to give slices of its rows.
    """
    if name not in GGUF_FORMATS:
        raise InputError(f"weights in {name} are not supported; these are: {', '.join(GGUF_FORMATS)}")
    file, width = GGUF_FORMATS[name], _width_of(parts)
    if width % file.size:
        raise InputError(f"a row of {width} bytes is not whole blocks of {name}, which have {file.size}")
    depth = width // file.size * file.format.block
    return _packed(file.format, parts, depth, partial(blocks.read_blocks, file), device)


def quantize(parts: Sequence[Any], kind: str, device: Device) -> PackedWeights:
    """Round float matrices, given as to `from_gguf`, to "int8" or "int4" with a scale for every 32."""
    if kind not in _QUANTIZED_AS:
        raise InputError(f"weights can be quantised to 'int8' or 'int4', not {kind!r}")
    format = GGUF_FORMATS[_QUANTIZED_AS[kind]].format
    return _packed(format, parts, _width_of(parts), partial(blocks.quantize_blocks, format), device)
