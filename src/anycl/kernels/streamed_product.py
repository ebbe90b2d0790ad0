"""Products that stream block-quantised weights straight into registers: for few rows, and for int8 ones."""

from functools import lru_cache

import numpy as np

from anycl.graph.block_formats import PANEL, SMALLEST_PEAK, STEP
from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Size, derive, divide_up, same
from anycl.kernels.blocks.format import Packed, declare_packed
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Memory
from anycl.kernels.codegen.source import template
from anycl.kernels.teams import power_of_two, teams
from anycl.kernels.units.dots import DOT_DEPTH, DotUnit
from anycl.kernels.vector_product import FAMILY, Vector
from anycl.runtime import Capabilities

_SECOND_LEVEL_BYTES = 256 << 10  # of activations, in one task of a CPU
_MOST_ROWS = 8
_AHEAD_BYTES = 4096
_STAGED_BYTES = 200  # on a GPU, for a step of a row: its floats, and their rounded form
_GROUP_SIZE = 256
_MOST_STAGED_STEPS = 128
_GROUPS_PER_CORE = 2
_TILE = 6, 2


def suits(rows: Size, int8: bool, capabilities: Capabilities) -> bool:
    """Whether a product takes these kernels. More rows take the ordinary tiles, which multiply floats."""
    return bool((int8 and not capabilities.uses_work_groups) or rows <= _MOST_ROWS)


def _start(
    a: Vector, packed: Packed, unit: DotUnit | None, epilogue: Epilogue, capabilities: Capabilities
) -> Builder:
    rows, width = a.values.shape[0], vector_width(FLOAT32, capabilities)
    builder = Builder(FAMILY if same(rows, 1) else "matmul", capabilities)
    builder.vectors(FLOAT32, width, packed.outputs)
    builder.sizes(rows=rows, columns=packed.outputs, depth=packed.depth)
    builder.size("step_count", divide_up(packed.depth, STEP))
    builder.define(INT8=bool(unit), RUN_WEIGHTS=packed.format.run, DEPTH_RAGGED=packed.depth % width != 0)
    builder.repeat("EACH_RUN", STEP // packed.format.run)
    builder.repeat("EACH_QUAD", packed.format.run // DOT_DEPTH)
    if a.norm_weights is None:
        builder.define(NORMALIZES=False)
        reader(builder, "source", a.values, {"row": [0], "at": [1]}, width)
    else:
        builder.function(template(a.declare(builder, width)))
    declare_packed(builder, packed, width)
    if unit:
        quads = f"vstore{width // 4}(as_uint{width // 4}(bytes), 0, to)"
        builder.define(**{"STORE_QUADS(bytes, to)": quads if width > 4 else "*(to) = as_uint(bytes)"})
        builder.define(SMALLEST_PEAK=f"{SMALLEST_PEAK}f")
        unit.declare(builder, width)
        builder.function(template("units/short_dots"))
    builder.fused.append("matmul")
    writer(builder, "store", epilogue, ["row", "column"], width)
    return builder


@lru_cache(maxsize=4096)
def _blocks(rows: int, strips: int, row_bytes: int, tile_rows: int, cores: int) -> tuple[int, int]:
    """The rows and the strips of columns in one task. Each task prepares its rows, so they are few."""
    tiles = max(1, -(-rows // tile_rows))
    row_blocks = -(-tiles // max(1, _SECOND_LEVEL_BYTES // (row_bytes * tile_rows)))
    row_blocks = max(row_blocks, min(2 * cores, tiles // 6))
    column_blocks = -(-4 * cores // row_blocks) if row_blocks % cores else 1
    return -(-tiles // row_blocks) * tile_rows, -(-strips // column_blocks)


def _block_rows(*sizes: int) -> int:
    return _blocks(*sizes)[0]


def _block_strips(*sizes: int) -> int:
    return _blocks(*sizes)[1]


def _on_cpu(builder: Builder, rows: Size, packed: Packed, unit: DotUnit | None) -> Kernel:
    int8 = unit is not None
    capabilities, steps = builder.capabilities, divide_up(packed.depth, STEP)
    width = vector_width(FLOAT32, capabilities)
    tile_rows, vectors = 1 if same(rows, 1) else 2 if rows <= 2 else 4, PANEL // width
    if int8 and capabilities.vector_registers >= 32 and width == PANEL and rows > _TILE[0]:
        tile_rows, vectors = _TILE
    runs = STEP // packed.format.run
    summary_words, floats = (STEP // 4 + 3 * runs, 0) if int8 else (runs, STEP)
    strips = divide_up(packed.outputs, vectors * width)
    sizes = rows, strips, 4 * steps * (summary_words + floats), tile_rows, capabilities.compute_units
    block_rows, block_strips = derive(_block_rows, *sizes), derive(_block_strips, *sizes)
    builder.sizes(block_rows=block_rows, block_columns=block_strips * vectors * width)
    builder.divisor("column_blocks", column_blocks := divide_up(strips, block_strips))
    tasks = divide_up(rows, block_rows) * column_blocks
    slots = tasks * block_rows * steps
    builder.pointer("summary_words", Memory(np.dtype(np.uint32), slots * summary_words), writes=True)
    builder.pointer("staged", Memory(FLOAT32, slots * floats + 1), writes=True)
    strip_bytes = 4 * packed.words.shape[1] * vectors * width // PANEL
    # A single tile asks for what lies just ahead of its codes, and several share out the next strip.
    is_single = rows <= tile_rows
    codes_bytes = 4 * packed.format.streams(packed.depth)["codes"].start
    builder.size("ahead_bytes", codes_bytes + _AHEAD_BYTES if is_single else strip_bytes)
    builder.size("ahead_step", divide_up(strip_bytes * tile_rows, steps * block_rows))
    lines = -(-(packed.format.bits + 1) * vectors * width // PANEL)
    builder.define(AHEAD_LINES=lines if is_single else 2)
    builder.define(ROWS=tile_rows, VECTORS=vectors, VALUE_PITCH=STEP)
    builder.define(ROW_SPACE="global")
    return builder.finish(
        [*teams(builder, FLOAT32, width, 1), "prefetch", "blocks/step", "blocks/cpu"],
        extents=(rows, packed.outputs, packed.depth),
        tasks=tasks,
        work=2 * rows * packed.outputs * packed.depth,
        linkable=bool(same(rows, 1)),
        variant=f"{unit.name + ' ' if unit else ''}{tile_rows}x{vectors * width}",
    )


def _on_gpu(builder: Builder, rows: Size, packed: Packed, unit: DotUnit | None) -> Kernel:
    capabilities, steps = builder.capabilities, -(-packed.depth // STEP)
    # Intel's items have few registers, and its many threads hide the wait for memory without them.
    has_room = not capabilities.narrowest_sub_group
    builder.define(FETCHES_AHEAD=has_room)
    tile_rows = 1 if same(rows, 1) else 4 if has_room and rows > 2 else 2
    group_size = min(_GROUP_SIZE, capabilities.max_group_size)
    # The wider a group, the fewer times the activations are read. But every core needs a few groups.
    most_groups = _GROUPS_PER_CORE * capabilities.cores
    across = min((count for count in (4, 8) if packed.outputs <= 4 * count * most_groups), default=16)
    across = min(max(across, 2 * tile_rows), group_size)
    stretch = min(_MOST_STAGED_STEPS, power_of_two(steps))
    room = capabilities.local_memory * 2 // 3 - 20 * group_size  # less each item's sums and squares
    while stretch > 1 and stretch * tile_rows * _STAGED_BYTES > room:
        stretch //= 2
    team = min(group_size // across, stretch)
    builder.define(ROWS=tile_rows, VECTORS=1, STAGED_STEPS=stretch, VALUE_PITCH=stretch * (STEP + 4))
    builder.define(ROW_SPACE="local")
    builder.divisor("row_blocks", row_blocks := divide_up(rows, tile_rows))
    builder.needs_registers(8 * packed.format.bits + 24 * tile_rows + 24)
    return builder.finish(
        [*teams(builder, FLOAT32, 4, team, across), "blocks/step", "blocks/gpu"],
        extents=(rows, packed.outputs, packed.depth),
        tasks=row_blocks * divide_up(packed.outputs, 4 * across),
        group_size=team * across,
        work=2 * (rows + 2) * packed.outputs * packed.depth,
        iterations=-(-steps // team) * STEP * (tile_rows + 2),
        linkable=bool(same(rows, 1)),
        variant=f"{unit.name + ' ' if unit else ''}{tile_rows}x{4 * across}",
    )


def multiply(
    a: Vector, packed: Packed, unit: DotUnit | None, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    """With a norm, `a` is one row of whole steps. With a `unit`, it is rounded to int8.

    The epilogue's indices are row and column.
    """
    builder = _start(a, packed, unit, epilogue, capabilities)
    if capabilities.uses_work_groups:
        return _on_gpu(builder, a.values.shape[0], packed, unit)
    return _on_cpu(builder, a.values.shape[0], packed, unit)
