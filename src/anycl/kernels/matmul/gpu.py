"""Matrix products and convolutions for GPUs."""

from functools import cache
from string import Template
from typing import Any

from anycl.graph.sizes import Size, always_multiple, current, derive, divide_up, product, same
from anycl.kernels.accessors import writer
from anycl.kernels.builder import Builder, Kernel
from anycl.kernels.c_types import converted, decoded, storage_type
from anycl.kernels.fields import Epilogue, Field
from anycl.kernels.matmul.problem import Problem, declare_operand, declare_problem
from anycl.kernels.matmul.tiles import Tile, best_choice, candidates
from anycl.kernels.reduce import reduce
from anycl.kernels.source import template
from anycl.runtime import Capabilities

CHUNK = 4  # elements that the portable tile loads at once


def _for_both_operands(builder: Builder, name: str) -> None:
    for operand, count in (("a", "rows"), ("b", "columns")):
        builder.function(Template(template(name)).substitute(x=operand, X=operand.upper(), count=count))


def _declare_loader(builder: Builder, name: str, problem: Problem, lines: int, chunk: int) -> None:
    tensor, is_images = (problem.a, problem.patches is not None) if name == "a" else (problem.b, False)
    declare_operand(builder, name, tensor, len(problem.batch))
    line_axis, depth_axis = (-2, -1) if name == "a" else (-1, -2)
    along_depth = is_images or abs(current(tensor.strides[depth_axis])) < abs(
        current(tensor.strides[line_axis])
    )
    along_depth = along_depth or tensor.shape[line_axis] == 1
    inner = depth_axis if along_depth else line_axis
    others = [
        stride
        for axis, stride in enumerate(tensor.strides, -len(tensor.shape))
        if axis != inner and tensor.shape[axis] != 1
    ]
    aligned = same(tensor.strides[inner], 1) and all(
        always_multiple(size, chunk) for size in (tensor.term.offset, *others)
    )
    definitions: dict[str, Any] = {
        "LINES": lines,
        "CHUNK": chunk,
        "PATCHES": is_images,
        "ALONG_DEPTH": along_depth,
        "ALIGNED": aligned,
        "WHOLE_CHUNKS": always_multiple(tensor.shape[inner], chunk),
        "STORED": storage_type(tensor.dtype),
        "STORED_CHUNK": storage_type(tensor.dtype, chunk),
        "DECODE(chunk)": converted(decoded("chunk", tensor.dtype, chunk), tensor.dtype, problem.sums, chunk),
    }
    for role, axis in (("line", line_axis), ("depth", depth_axis)):
        stride = tensor.strides[axis]
        unit = is_images or same(stride, 1)
        definitions[f"{role.upper()}_STRIDE"] = 1 if unit else builder.size(f"{name}_{role}_stride", stride)
    builder.define(**{f"{name.upper()}_{key}": value for key, value in definitions.items()})


def launch(
    problem: Problem, tile: Tile, parts: Size, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    """One kernel. With several `parts` of the depth, its batch index runs over the parts and then the batch."""
    builder = Builder("conv" if problem.patches else "matmul", capabilities)
    builder.vectors(problem.sums, 4, problem.columns)
    declare_problem(builder, problem)
    _declare_loader(builder, "a", problem, tile.rows, CHUNK)
    _declare_loader(builder, "b", problem, tile.columns, CHUNK)
    builder.define(TILE_DEPTH=tile.depth, ITEM_ROWS=tile.item_rows, ITEM_COLUMNS=tile.item_columns)
    builder.define(DEPTH_RAGGED=not always_multiple(problem.depth, tile.depth))
    row_tiles, column_tiles = divide_up(problem.rows, tile.rows), divide_up(problem.columns, tile.columns)
    part_depth = _part_depth(problem.depth, tile, parts)
    builder.size("part_depth", part_depth)
    builder.divisor("row_tiles", row_tiles)
    builder.divisor("column_tiles", column_tiles)
    builder.divisor("batch_count", product(problem.batch))
    builder.fused.append(builder.family)
    writer(builder, "store", epilogue, ["batch", "row", "column"], 4)
    builder.function(template("matmul/patches"))
    builder.function(template("matmul/skeleton"))
    _for_both_operands(builder, "matmul/operand")
    _for_both_operands(builder, "matmul/staging")
    return builder.finish(
        ["matmul/portable"],
        extents=problem.extents,
        tasks=parts * product(problem.batch) * row_tiles * column_tiles,
        group_size=tile.group_size,
        work=problem.work,
        iterations=part_depth,
        standalone=True,
        variant=str(tile),
    )


def _part_depth(depth: Size, tile: Tile, parts: Size) -> Size:
    return divide_up(depth, parts * tile.depth) * tile.depth


@cache
def _chooser(tiles: tuple[Tile, ...], units: int, item: int) -> Any:
    return lambda *sizes: best_choice(tiles, units, *sizes)[item]


def multiply_with(
    problem: Problem, tile: Tile, parts: Size, epilogue: Epilogue, capabilities: Capabilities
) -> list[Kernel]:
    if parts == 1:
        return [launch(problem, tile, 1, epilogue, capabilities)]
    parts = divide_up(problem.depth, _part_depth(problem.depth, tile, parts))
    batch = product(problem.batch)
    partial = Field.fresh((parts * batch, problem.rows, problem.columns), problem.sums)
    first = launch(problem, tile, parts, Epilogue.plain(partial, problem.sums), capabilities)
    whole = Epilogue(epilogue.field, epilogue.output, [[axis for group in epilogue.groups for axis in group]])
    source = Field.dense(partial.memory, (parts, batch * problem.rows * problem.columns))
    return [first, *reduce(source, [1], "sum", whole, capabilities)]


def multiply(problem: Problem, epilogue: Epilogue, capabilities: Capabilities) -> list[Kernel]:
    """Both operands are tensors. Images have their channels at unit stride, in whole chunks."""
    tiles = candidates(problem.sums.itemsize, capabilities)
    number, parts = (
        derive(_chooser(tiles, capabilities.compute_units, item), *problem.extents) for item in (0, 1)
    )
    return multiply_with(problem, tiles[number], parts, epilogue, capabilities)
