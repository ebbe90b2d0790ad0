"""What products, convolution and attention ask of a matrix or dot-product unit."""

from abc import abstractmethod

import numpy as np

from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.builder import Builder
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Multiplier
from anycl.runtime import Capabilities

CHUNK_BYTES = 16  # that a unit's loader copies at once


class Unit(Multiplier):
    """An instruction that multiplies many numbers at once, with the kernels that use it.

    Its operands are brought into whole, aligned chunks first. An `arithmetic` is the name of the operands'
    dtype, the precision "tf32" or "float16-fast", or "int8-dot" for a dot product of bytes.
    """

    arithmetics: tuple[str, ...]
    instruction: str  # a pattern for its name in the machine code
    builds_on: tuple[str, ...] = ()  # other units whose kernels it also offers, and which must work too
    can_be_chained = False  # its products may be links of a chain
    score_width = 1  # for how many keys at once its attention evaluates the scores' expression

    @abstractmethod
    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        """Whether the chip and its driver should have it for one of its `arithmetics`. A probe follows."""

    def is_proven(self, capabilities: Capabilities) -> bool:
        """Whether the tests and benchmarks have run on such a chip. Its probe then checks only a product."""
        return False

    def chunk(self, dtype: np.dtype) -> int:
        return CHUNK_BYTES // dtype.itemsize

    def tile_depth(self, tile: Tile, dtype: np.dtype) -> int:
        return tile.depth // dtype.itemsize

    def loads_across_lines(self, dtype: np.dtype) -> bool:
        """Whether an operand's chunks may lie across its lines. Otherwise it is first copied, transposed."""
        return dtype.itemsize == 2

    def probe_tile(self, arithmetic: str, capabilities: Capabilities) -> Tile:
        """The tile that stands for all: the best, or where the probe times none, the quickest to build."""
        tiles = self.tiles(arithmetic, capabilities)
        if self.is_proven(capabilities):
            return min(tiles, key=lambda tile: tile.rows * tile.columns)
        return max(tiles, key=tiles.__getitem__)

    def attention_blocks(self, attention: Attention, capabilities: Capabilities) -> list[Blocks]:
        """The valid choices, the default first. With none, attention takes the portable kernel."""
        return []

    def declare_attention(self, builder: Builder, attention: Attention, blocks: Blocks) -> list[str]:
        """Define what the kernel for one of its `attention_blocks` needs, and give the templates' names."""
        raise NotImplementedError
