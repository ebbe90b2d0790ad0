"""The formats of block-quantised weights: what their numbers mean, and how devices and GGUF files hold them.

A matrix has a row for each output, and the weights of a row lie along the depth. In every format

    weight = scale * multiplier * (code - zero point) + offset_sign * offset * offset multiplier

Devices hold all formats in one layout. A *panel* is 16 outputs, whose numbers alternate so that a vector has
a lane for each. It holds the streams of parameters, and then the codes, a *step* of 32 at a time. A step is
one 32-bit word for each bit of a code. The same field of a word's four bytes is a *quad* of neighbouring
codes, so a shift and a mask give the operand of a 4-way dot product. Codes of 3, 5 or 6 bits have their low
bits in one plane of words, and the rest in a second.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anycl.graph.dtypes import FLOAT16, FLOAT32, computed_as

PANEL = 16
STEP = 32
SMALLEST_GROUP = 16
SMALLEST_PEAK = 1e-30  # below it, activations round to 0, since the inverse of their scale could overflow
_LINE_WORDS = 16  # of a cache line, on which the codes start


class Stream(NamedTuple):
    """One of a panel's parameters, with a value for each `span` weights of each output."""

    dtype: np.dtype
    span: int
    start: int  # in words
    length: int  # in values of one output


@dataclass(frozen=True)
class BlockFormat:
    """A `block` of weights shares a scale and an offset. A smaller `group` has multipliers for both."""

    name: str
    bits: int
    block: int
    group: int
    zero_point: int = 0
    zero_point_dtype: np.dtype | None = None  # if each group has its own instead
    offset_sign: int = 0
    scale_dtype: np.dtype = FLOAT16
    code_book: tuple[int, ...] = ()  # the byte that stands in for each code

    @property
    def planes(self) -> tuple[int, int]:
        """How many bits of a code each plane has."""
        low = 1 << self.bits.bit_length() - 1
        return low, self.bits - low

    @property
    def run(self) -> int:
        """How many weights of a step share all their parameters. So many activations share an int8 scale."""
        return math.gcd(self.group, STEP)

    def streams(self, depth: int) -> dict[str, Stream]:
        """A panel's streams, of which "codes" is the last."""
        byte, has_groups = np.dtype(np.int8), self.group < self.block
        kinds = {
            "scales": (self.scale_dtype, self.block, True),
            "offsets": (self.scale_dtype, self.block, self.offset_sign),
            "multipliers": (byte, self.group, has_groups),
            "offset_multipliers": (byte, self.group, has_groups and self.offset_sign),
            "zero_points": (self.zero_point_dtype or byte, self.group, self.zero_point_dtype is not None),
        }
        streams, start, steps = {}, 0, -(-depth // STEP)
        for name, (dtype, span, is_present) in kinds.items():
            if is_present:
                streams[name] = Stream(dtype, span, start, -(-steps * STEP // span))
                start += streams[name].length * dtype.itemsize * PANEL // 4
        start += -start % _LINE_WORDS
        return streams | {"codes": Stream(np.dtype(np.uint32), STEP, start, steps * self.bits)}

    def words_shape(self, outputs: int, depth: int) -> tuple[int, int]:
        """How many panels a matrix takes, and how many words each has."""
        codes = self.streams(depth)["codes"]
        return -(-outputs // PANEL), codes.start + codes.length * PANEL


def linear_format(
    bits: int, block: int, depth: int, scale_dtype: np.dtype, zero_point: int | np.dtype
) -> BlockFormat | None:
    """ONNX's formats: each block has a scale, and may have a zero point. None if the layout has no such."""
    name = f"{bits}-bit per-channel" if block >= depth else f"{bits}-bit block-{block}"
    block = depth + -depth % STEP if block >= depth else block
    if bits not in (2, 4, 8) or not depth or block % SMALLEST_GROUP or computed_as(scale_dtype) != FLOAT32:
        return None
    point, dtype = (zero_point, None) if isinstance(zero_point, int) else (0, zero_point)
    return BlockFormat(name, bits, block, block, point, dtype, scale_dtype=scale_dtype)


@dataclass(frozen=True)
class Codes:
    """How a matrix of bytes holds the codes of [outputs, depth] weights, with the lowest field first."""

    outputs: int
    depth: int
    bits: int  # of a field
    axis: int = 1  # along which a byte's fields are neighbours
    signed: bool = False  # they are two's complement, and so count from minus half their range


class BitFields(NamedTuple):
    """Numbers in `length` bytes from `start` of a file's block.

    The lowest fields of `run` bytes are neighbouring numbers. The next fields of the same bytes follow them.
    """

    start: int
    length: int
    bits: int = 8
    run: int = 1
    place: int = 0  # of these bits within each number
    first: int = 0  # which of the block's numbers they begin with
    shift: int | None = None  # if only the field at this bit of each byte counts


@dataclass(frozen=True)
class FileFormat:
    """Where a block of `size` bytes has each stream: a float16 at some byte, or integers in bit fields."""

    format: BlockFormat
    size: int
    streams: dict[str, int | list[BitFields]]
    added: dict[str, int]  # to a stream's integers, which wrap round at 256


def _file(
    format: BlockFormat, size: int, added: dict[str, int] | None = None, **streams: int | list[BitFields]
) -> FileFormat:
    return FileFormat(format, size, streams, added or {})


def _six_bits(start: int, shift: int) -> list[BitFields]:
    """Four of these eight numbers have a byte each, whose spare bits complete the other four."""
    return [
        BitFields(start, 4, 6, shift=0),
        BitFields(12, 4, 4, first=4, shift=shift),
        BitFields(start, 4, 2, place=4, first=4, shift=6),
    ]


_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_GGUF = [
    _file(BlockFormat("Q8_0", 8, 32, 32, 128), 34, {"codes": 128}, scales=0, codes=[BitFields(2, 32)]),
    _file(BlockFormat("Q4_0", 4, 32, 32, 8), 18, scales=0, codes=[BitFields(2, 16, 4, 16)]),
    _file(
        BlockFormat("Q4_1", 4, 32, 32, offset_sign=1), 20,
        scales=0, offsets=2, codes=[BitFields(4, 16, 4, 16)],
    ),
    _file(
        BlockFormat("Q5_0", 5, 32, 32, 16), 22,
        scales=0, codes=[BitFields(6, 16, 4, 16), BitFields(2, 4, 1, place=4)],
    ),
    _file(
        BlockFormat("Q5_1", 5, 32, 32, offset_sign=1), 24,
        scales=0, offsets=2, codes=[BitFields(8, 16, 4, 16), BitFields(4, 4, 1, place=4)],
    ),
    _file(
        BlockFormat("IQ4_NL", 4, 32, 32, 128, code_book=tuple(128 + level for level in _IQ4_LEVELS)), 18,
        scales=0, codes=[BitFields(2, 16, 4, 16)],
    ),
    _file(
        BlockFormat("Q2_K", 2, 256, 16, offset_sign=-1), 84,
        scales=80, offsets=82, codes=[BitFields(16, 64, 2, 32)],
        multipliers=[BitFields(0, 16, 4, shift=0)], offset_multipliers=[BitFields(0, 16, 4, shift=4)],
    ),
    _file(
        BlockFormat("Q3_K", 3, 256, 16, 4), 110, {"multipliers": -32},
        scales=108, codes=[BitFields(32, 64, 2, 32), BitFields(0, 32, 1, 32, place=2)],
        multipliers=[BitFields(96, 8, 4, 8), BitFields(104, 4, 2, 4, place=4)],
    ),
    _file(
        BlockFormat("Q4_K", 4, 256, 32, offset_sign=-1), 144,
        scales=0, offsets=2, codes=[BitFields(16, 128, 4, 32)],
        multipliers=_six_bits(4, 0), offset_multipliers=_six_bits(8, 4),
    ),
    _file(
        BlockFormat("Q5_K", 5, 256, 32, offset_sign=-1), 176,
        scales=0, offsets=2, codes=[BitFields(48, 128, 4, 32), BitFields(16, 32, 1, 32, place=4)],
        multipliers=_six_bits(4, 0), offset_multipliers=_six_bits(8, 4),
    ),
    _file(
        BlockFormat("Q6_K", 6, 256, 16, 32), 210,
        scales=208, codes=[BitFields(0, 128, 4, 64), BitFields(128, 64, 2, 32, place=4)],
        multipliers=[BitFields(192, 16)],
    ),
]  # fmt: skip
GGUF_FORMATS = {row.format.name: row for row in _GGUF}
