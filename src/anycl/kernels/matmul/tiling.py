"""What every GPU product kernel shares: its loaders, how a group finds its block, and its epilogue."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from string import Template
from typing import Any

import numpy as np

from anycl.graph.reuse import BRIEF_PRODUCT, favours_reuse
from anycl.graph.sizes import Size, always_multiple, current, divide_up, product, same
from anycl.kernels.blocks.format import Packed, declare_packed
from anycl.kernels.codegen.accessors import writer
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import converted, decoded, encoded, storage_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.codegen.source import template
from anycl.kernels.matmul.problem import Problem, declare_operand, declare_problem
from anycl.kernels.matmul.prologue import declare_prologue
from anycl.kernels.matmul.tiles import Tile
from anycl.runtime import Capabilities

_BAND_ROWS = 1024  # that large tiles take together; see skeleton.cl


def is_along_depth(tensor: Field, depth_axis: int) -> bool:
    """Whether an operand's depth, its axis -1 or -2, is more nearly contiguous than its lines are."""
    line_axis = -3 - depth_axis
    if tensor.shape[line_axis] == 1 or tensor.shape[depth_axis] == 1:  # whose stride may be anything
        return True
    return abs(current(tensor.strides[depth_axis])) < abs(current(tensor.strides[line_axis]))


def is_aligned(tensor: Field, inner: int, chunk: int) -> bool:
    """Whether every stretch of the negative axis `inner` is contiguous and starts on a whole chunk."""
    axes = [axis for axis in range(-len(tensor.shape), 0) if axis != inner and tensor.shape[axis] != 1]
    starts = tensor.term.offset, *[tensor.strides[axis] for axis in axes]
    return tensor.has_unit_stride(inner) and all(always_multiple(size, chunk) for size in starts)


def along_depth(problem: Problem) -> tuple[bool, bool]:
    """`is_along_depth` of both operands."""
    left = not problem.patches.is_transposed if problem.patches else is_along_depth(problem.a, -1)
    return left, is_along_depth(problem.b, -2)


def _declare_loader(builder: Builder, name: str, problem: Problem, lines: int, chunk: int) -> None:
    tensor, is_images = (problem.a, problem.patches is not None) if name == "a" else (problem.b, False)
    packed = problem.packed if name == "b" else None
    declare_operand(builder, name, packed.words if packed else tensor, len(problem.batch))
    line_axis, depth_axis = (-2, -1) if name == "a" else (-1, -2)
    is_along = along_depth(problem)[name == "b"]
    inner = depth_axis if is_along or is_images else line_axis
    definitions: dict[str, Any] = {
        "LINES": lines,
        "CHUNK": chunk,
        "PATCHES": is_images,
        "PACKED": packed is not None,
        "PROLOGUE": name == "a" and problem.prologue is not None,
        "ALONG_DEPTH": is_along,
        "ALIGNED": is_aligned(tensor, inner, chunk) and not builder.serves_any_size,
        "WHOLE_CHUNKS": builder.counts_on_multiple(tensor.shape[inner], chunk),
        "STORED": storage_type(packed.words.dtype if packed else tensor.dtype),
        "STORED_CHUNK": storage_type(tensor.dtype, chunk),
        "DECODE(chunk)": converted(decoded("chunk", tensor.dtype, chunk), tensor.dtype, problem.sums, chunk),
    }
    for role, axis in (("line", line_axis), ("depth", depth_axis)):
        stride = tensor.strides[axis]
        is_one = is_images or same(stride, 1)
        definitions[f"{role.upper()}_STRIDE"] = 1 if is_one else builder.size(f"{name}_{role}_stride", stride)
    builder.define(**{f"{name.upper()}_{key}": value for key, value in definitions.items()})


class Multiplier(ABC):
    """What multiplies a tile: a GPU's ordinary arithmetic, or a matrix unit."""

    name: str
    loads_any_operand = False  # rather than only whole, aligned chunks

    @property
    def label(self) -> str:
        """Its name in tuning results."""
        return self.name

    @abstractmethod
    def chunk(self, dtype: np.dtype) -> int:
        """How many neighbouring elements its loader takes at once."""

    @abstractmethod
    def tile_depth(self, tile: Tile, dtype: np.dtype) -> int:
        """The tile's depth in elements."""

    @abstractmethod
    def tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        """The valid tiles, each with its expected share of the peak rate. Only the tuner tries those at 0."""

    def unpacking_tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        """Like `tiles`, for block-quantised weights."""
        return self.tiles(arithmetic, capabilities)

    @abstractmethod
    def pace(
        self, tile: Tile, arithmetic: str, turns: int, capabilities: Capabilities
    ) -> tuple[float, float]:
        """Roughly what a tile costs when each compute unit gets `turns` of them.

        That is a compute unit's peak rate, in multiply-adds a cycle, and the steps of the depth that take as
        long as a tile's start and epilogue.
        """

    @abstractmethod
    def product_kernel(self, tiling: "Tiling") -> Kernel:
        """Made with `tiling.start` and `tiling.finish`."""


@dataclass(frozen=True, eq=False)
class Tiling:
    """One launch of a product. Where the depth is split, its batch index runs over splits, then the batch."""

    problem: Problem
    multiplier: Multiplier
    arithmetic: str
    tile: Tile
    part_depth: Size  # of one split
    epilogue: Epilogue
    capabilities: Capabilities

    @property
    def tasks(self) -> Size:
        """How many tiles there are."""
        slots = product(self.epilogue.field.shape[axis] for axis in self.epilogue.groups[0])
        row_tiles = divide_up(self.problem.rows, self.tile.rows)
        return slots * row_tiles * divide_up(self.problem.columns, self.tile.columns)

    def start(self, width: int) -> Builder:
        """Declare the operands and the tile, for an epilogue that stores `width` columns at a time."""
        problem, tile, dtype = self.problem, self.tile, self.problem.a.dtype
        builder = Builder("conv" if problem.patches else "matmul", self.capabilities)
        is_plain = self.multiplier.loads_any_operand and not (
            problem.prologue or problem.packed or problem.patches
        )
        builder.serves_any_size = is_plain and dtype.itemsize >= 4 and favours_reuse(BRIEF_PRODUCT)
        builder.vectors(problem.sums, width, problem.columns)
        declare_problem(builder, problem)
        if problem.prologue:
            declare_prologue(builder, problem.prologue)
        _declare_loader(builder, "a", problem, tile.rows, self.multiplier.chunk(dtype))
        _declare_loader(builder, "b", problem, tile.columns, self.multiplier.chunk(dtype))
        depth = self.multiplier.tile_depth(tile, dtype)
        builder.define(
            TILE_DEPTH=depth, TEAMS=tile.teams, ITEM_ROWS=tile.item_rows, ITEM_COLUMNS=tile.item_columns
        )
        builder.define(
            DEPTH_RAGGED=not builder.counts_on_multiple(problem.depth, depth),
            LOADERS=tile.loaders or tile.group_size,
        )
        if problem.packed:
            self._declare_unpacking(builder, problem.packed)
        builder.size("part_depth", self.part_depth)
        builder.divisor("row_tiles", divide_up(problem.rows, tile.rows))
        builder.divisor("column_tiles", divide_up(problem.columns, tile.columns))
        builder.divisor("batch_count", product(problem.batch))
        return builder

    def _declare_unpacking(self, builder: Builder, packed: Packed) -> None:
        tile, dtype = self.tile, self.problem.a.dtype
        chunk, loaders = self.multiplier.chunk(dtype), tile.loaders or tile.group_size
        across = self.multiplier.tile_depth(tile, dtype) // chunk
        turns, rest = divmod(tile.columns * across, loaders)
        builder.define(B_RUN=1 if rest else math.gcd(turns, across))
        # A unit cuts a float's last 13 bits off, so half their worth is added first.
        floats = "as_float4(as_uint4(weights) + 0x1000u)" if self.arithmetic == "tf32" else "weights"
        builder.define(**{"B_ENCODE(weights)": encoded(floats, self.problem.b.dtype, chunk)})
        declare_packed(builder, packed, 1)

    def finish(
        self,
        builder: Builder,
        width: int,
        loaders: Sequence[str],
        templates: Sequence[str],
        *,
        before_loader: Sequence[str] = (),
        **options: Any,
    ) -> Kernel:
        """The `loaders` templates are written out for each operand. `options` go to `Builder.finish`."""
        tile = self.tile
        builder.define(BAND=_BAND_ROWS // tile.rows if tile.rows * tile.columns >= 64 * 128 else 1)
        builder.fused.append(builder.family)
        writer(builder, "store", self.epilogue, ["batch", "row", "column"], width)
        for name in ("turns", "matmul/patches", "matmul/skeleton", *before_loader):
            builder.function(template(name))
        for name in ("matmul/operand", *loaders):
            for operand, count in (("a", "rows"), ("b", "columns")):
                text = Template(template(name)).substitute(x=operand, X=operand.upper(), count=count)
                builder.function(text)
        if self.problem.packed:
            builder.function(template("blocks/fetching"))
        options = {"tasks": self.tasks, "work": self.problem.work, "resident": tile.resident} | options
        return builder.finish(
            templates,
            extents=self.problem.extents,
            group_size=tile.group_size,
            iterations=self.part_depth,
            standalone=True,
            variant=str(tile),
            **options,
        )

    def finish_staged(
        self, builder: Builder, width: int, staging: str, templates: Sequence[str], **options: Any
    ) -> Kernel:
        """For a tile that moves its operands through registers, and then stores them by `staging`."""
        tile, dtype = self.tile, self.problem.a.dtype
        chunk, depth = self.multiplier.chunk(dtype), self.multiplier.tile_depth(tile, dtype)
        builder.lanes("EACH_IN_CHUNK", chunk)
        for name, lines in (("A", tile.rows), ("B", tile.columns)):
            builder.repeat(f"EACH_{name}_TURN", -(-lines * depth // (chunk * tile.group_size)))
        loaders = "matmul/fetching", staging
        return self.finish(builder, width, loaders, ["matmul/two_stages", *templates], **options)
