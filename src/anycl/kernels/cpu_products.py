"""Matrix products and convolutions for CPU devices."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from anycl.graph.block_formats import PANEL, STEP
from anycl.graph.dtypes import computed_as
from anycl.graph.primitives import Window
from anycl.graph.reuse import BRIEF_PRODUCT, favours_reuse
from anycl.graph.sizes import Size, Symbolic, derive, divide_up, product, same
from anycl.kernels.blocks.format import declare_packed
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import converted, decoded, storage_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.codegen.source import template
from anycl.kernels.matmul.problem import Problem, declare_operand, declare_problem
from anycl.kernels.units.dots import DotUnit
from anycl.runtime import Capabilities

_MOST_ROWS = 264  # of a task; a multiple of every tile's rows
_FIRST_LEVEL_BYTES = 32 * 1024  # of B, in one block
_SECOND_LEVEL_BYTES = 400 * 1024  # of A, in one task
# Rows and vectors, by whether there are 32 registers, and whether unpacked operands take some of them.
_SHAPES = {
    (True, False): [(6, 4), (8, 3), (8, 2), (8, 1)],
    (True, True): [(4, 4), (6, 3), (8, 2), (8, 1)],
    (False, False): [(6, 2), (4, 3), (8, 1)],
    (False, True): [(4, 2), (8, 1)],
}


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    width: int
    unit: DotUnit | None = None  # for bytes, of which a step of the depth takes four

    @property
    def panel(self) -> int:
        return self.vectors * self.width

    @property
    def step_depth(self) -> int:
        return self.unit.step_depth if self.unit else 1

    def longest_run(self, packed: np.dtype) -> int:
        """The depth of the largest block of B that stays in the first-level cache."""
        return _FIRST_LEVEL_BYTES // (self.panel * packed.itemsize) * self.step_depth

    def __str__(self) -> str:
        return (f"{self.unit.name} " if self.unit else "") + f"{self.rows}x{self.panel}"

    @classmethod
    def choose(
        cls,
        rows: Size,
        columns: Size,
        dtype: np.dtype,
        capabilities: Capabilities,
        unit: DotUnit | None = None,
    ) -> "Tile":
        """The widest tile that fills the registers and pads the columns little."""
        width = vector_width(computed_as(dtype), capabilities)
        shapes = _SHAPES[capabilities.vector_registers >= 32, bool(unit and unit.unpacks)]
        tiles = [cls(1 if same(rows, 1) else height, vectors, width, unit) for height, vectors in shapes]
        if isinstance(columns, Symbolic) or favours_reuse(BRIEF_PRODUCT):
            return tiles[0]
        # A narrow tile makes more loads for each multiplication.
        slowness = {4: 1.0, 3: 1.04, 2: 1.12, 1: 1.6}
        if capabilities.vector_registers < 32:
            slowness[3] = 1.2  # with 4 rows it loads B more often, so it must save padding to win
        return min(tiles, key=lambda tile: -(-columns // tile.panel) * tile.panel * slowness[tile.vectors])


def pack(b: Field, tile: Tile, sums: np.dtype, capabilities: Capabilities) -> tuple[Kernel, Field]:
    """A kernel that lays out [*batch, depth, columns], and its result: [*batch, panels, depth, panel]."""
    *batch, depth, columns = b.shape
    panels = divide_up(columns, tile.panel)
    packed = Field.fresh((*batch, panels, depth, tile.panel), sums)
    builder = Builder("pack", capabilities)
    rank = len(batch)
    along_depth = b.memory_order()[-1] == rank
    builder.vectors(sums, tile.width, depth if along_depth else columns)
    builder.define(VECTORS=tile.vectors, ALONG_DEPTH=along_depth)
    builder.pointer("packed", packed.memory, writes=True)
    builder.sizes(depth=depth, columns=columns, panels=panels)
    blocks = panels * tile.vectors if along_depth else divide_up(depth, tile.width)
    builder.divisor("blocks", blocks)
    indices = {"column": [rank + 1], "at": [rank]} if along_depth else {"at": [rank], "column": [rank + 1]}
    reader(builder, "source", b, {"batch": range(rank), **indices}, tile.width)
    kernel = builder.finish(
        ["turn", "matmul/pack"], extents=b.shape, tasks=product(batch) * blocks, work=b.size * 4
    )
    return kernel, packed


@lru_cache(maxsize=4096)
def _blocks(
    batch: int, rows: int, panels: int, row_bytes: int, tile_rows: int, cores: int
) -> tuple[int, int]:
    """The rows and panels of one task: as many rows as the cache holds, in enough tasks for every core."""
    tiles = max(1, -(-rows // tile_rows))
    most_tiles = min(_MOST_ROWS, max(48, _SECOND_LEVEL_BYTES // max(row_bytes, 1))) // tile_rows
    row_blocks, wanted = -(-tiles // most_tiles), -(-4 * cores // max(batch, 1))
    # Few rows in a task would leave it waiting for B, so then the columns are shared out instead.
    row_blocks = max(row_blocks, min(wanted, tiles // 16), min(-(-wanted // max(panels, 1)), tiles))
    if row_blocks > cores:
        row_blocks += -row_blocks % cores
    block_tiles = -(-tiles // row_blocks)
    column_blocks = max(1, min(panels, -(-wanted // -(-tiles // block_tiles))))
    return block_tiles * tile_rows, max(1, panels // column_blocks)


def _block_rows(*sizes: int) -> int:
    return _blocks(*sizes)[0]


def _block_panels(*sizes: int) -> int:
    return _blocks(*sizes)[1]


def _even_block(depth: int, most: int, unit: int) -> int:
    """The size of equal blocks, in whole `unit`s where they fit."""
    unit = unit if unit <= most else 1
    units = -(-depth // unit)
    return -(-units // -(-units // (most // unit))) * unit


def _ahead_step(block_rows: int, tile_rows: int, line_bytes: int) -> int:
    """How far to prefetch at each step, so that a task's tiles between them cover the next block."""
    return -(-line_bytes * tile_rows // block_rows)


def _overhangs(problem: Problem, axis: int) -> bool:
    """Whether a window reaches past the images, along their height (0) or their width (1)."""
    assert problem.patches
    window, before, extent = (
        problem.patches.window,
        problem.patches.before[axis],
        problem.patches.extents[axis],
    )
    return not same(before, 0) or window.reach(axis, extent) > problem.a.shape[2 + axis]


def _with_joined_taps(problem: Problem) -> Problem:
    """Where no window overhangs a side, a row of its taps is contiguous: one tap with more channels."""
    patches, a = problem.patches, problem.a
    if (
        patches is None
        or patches.is_transposed
        or patches.window.dilations[1] != 1
        or not same(a.strides[3], a.shape[4])
    ):
        return problem
    if _overhangs(problem, 1):
        return problem
    window = patches.window
    joined = Window((window.size[0], 1), window.strides, window.dilations)
    a = Field((*a.shape[:3], a.shape[3] - window.size[1] + 1, a.shape[4] * window.size[1]), a.term)
    return replace(problem, a=a, patches=replace(patches, window=joined))


def multiply(
    problem: Problem,
    packed: Field,
    tile: Tile,
    epilogue: Epilogue,
    capabilities: Capabilities,
) -> Kernel:
    """`problem.a` has a contiguous depth, and the sums' type or bytes. `packed` stands for `problem.b`."""
    is_convolution = problem.patches and not problem.patches.is_transposed
    overhangs = bool(is_convolution) and (_overhangs(problem, 1) or _overhangs(problem, 0))
    problem = _with_joined_taps(problem)
    sums, rank = problem.sums, len(problem.batch)
    builder = Builder("conv" if problem.patches else "matmul", capabilities)
    builder.vectors(sums, tile.width, problem.columns)
    declare_problem(builder, problem)
    builder.define(OVERHANGS=overhangs)
    declare_operand(builder, "a", problem.a, rank)
    declare_operand(builder, "b", packed, rank)
    dtype, steps = (sums, problem.depth) if problem.packed else (packed.dtype, packed.shape[-2])
    line_bytes, step_depth = tile.panel * dtype.itemsize, tile.step_depth
    most_steps = tile.longest_run(dtype) // step_depth
    tap_steps: Size = problem.a.shape[4] // step_depth if problem.patches else 1
    builder.define(B_PACKED=bool(problem.packed), B_SPACE="private" if problem.packed else "global")
    if weights := problem.packed:
        tap_steps, line_bytes = STEP, -(-4 * tile.panel * int(packed.shape[1]) // (PANEL * weights.depth))
        builder.define(MOST_STEPS=most_steps)
        builder.size("packed_line_bytes", line_bytes)
        declare_packed(builder, weights, tile.width)
        builder.function(template("blocks/panel"))
    is_transposed = problem.patches is not None and problem.patches.is_transposed
    builder.define(A_STEP_STRIDE="(step_x * x_stride)" if is_transposed else 1)
    if problem.patches and is_transposed:
        tap_steps = problem.patches.extents[1]
    if not problem.patches:
        builder.size("a_row_stride", problem.a.strides[-2])
    if tile.unit:
        tile.unit.declare(builder, tile.width)
    builder.define(IN_HALVES=bool(tile.unit and tile.unit.has_halves))
    builder.define(STEP_DEPTH=step_depth, A_STORED=storage_type(problem.a.dtype))
    builder.size("steps", steps)
    stored = decoded(f"vload{tile.width}(0, at)", dtype, tile.width)
    builder.define(**{"B_VECTOR(at)": converted(stored, dtype, sums, tile.width)})
    builder.define(
        TILE_ROWS=tile.rows, VECTORS=tile.vectors, MOST_ROWS=_MOST_ROWS, B_STORED=storage_type(dtype)
    )
    row_bytes = (tap_steps * 2 if problem.patches else steps) * sums.itemsize
    panels = divide_up(problem.columns, tile.panel)
    sizes = product(problem.batch), problem.rows, panels, row_bytes, tile.rows, capabilities.compute_units
    block_rows, block_panels = derive(_block_rows, *sizes), derive(_block_panels, *sizes)
    builder.sizes(block_rows=block_rows, block_columns=block_panels * tile.panel)
    builder.size("block_steps", derive(_even_block, steps, most_steps, tap_steps))
    builder.size("ahead_step", derive(_ahead_step, block_rows, tile.rows, line_bytes))
    row_blocks, column_blocks = divide_up(problem.rows, block_rows), divide_up(panels, block_panels)
    builder.divisor("row_blocks", row_blocks)
    builder.divisor("column_blocks", column_blocks)
    # A single row does nothing but stream B, and so asks for every cache line of it.
    builder.define(AHEAD_LINES=-(-line_bytes // 64) if tile.rows == 1 else 1)
    builder.fused.append(builder.family)
    writer(builder, "store", epilogue, ["batch", "row", "column"], tile.width)
    return builder.finish(
        ["prefetch", "matmul/patches", "matmul/cpu"],
        extents=problem.extents,
        tasks=product(problem.batch) * row_blocks * column_blocks,
        work=problem.work,
        standalone=True,
        variant=str(tile),
    )
