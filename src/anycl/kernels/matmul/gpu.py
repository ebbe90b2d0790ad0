"""Matrix products and convolutions for GPUs."""

from collections.abc import Iterator
from string import Template
from typing import Any

import numpy as np

from anycl.graph.sizes import Size, always_multiple, current, derive, divide_up, product, same
from anycl.kernels.codegen.accessors import writer
from anycl.kernels.codegen.builder import LARGEST_32_BIT_SIZE, Alternative, Builder, Kernel, Tunable
from anycl.kernels.codegen.c_types import converted, decoded, storage_type
from anycl.kernels.codegen.fields import Epilogue, Field, Memory
from anycl.kernels.codegen.source import template
from anycl.kernels.matmul import nvidia
from anycl.kernels.matmul.problem import Problem, declare_operand, declare_problem
from anycl.kernels.matmul.tile_selection import Chooser, Kind
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.reduce import reduce
from anycl.kernels.teams import shuffle_templates
from anycl.kernels.tuning.results import Results
from anycl.runtime import Capabilities

PORTABLE_CHUNK = 4  # elements that the portable tile loads at once
CHUNK_BYTES = 16  # that a matrix unit's loader copies at once
_BAND_ROWS = 1024  # that large tiles take together; see skeleton.cl
_MAP_WORDS = 32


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


def _along_depth(problem: Problem) -> tuple[bool, bool]:
    return problem.patches is not None or is_along_depth(problem.a, -1), is_along_depth(problem.b, -2)


def kind_of(problem: Problem, arithmetic: str, units: tuple[str, ...]) -> Kind:
    loader = (
        "patches" if problem.patches else "".join("d" if along else "l" for along in _along_depth(problem))
    )
    return Kind(arithmetic, units, loader)


def _declare_loader(builder: Builder, name: str, problem: Problem, lines: int, on_unit: bool) -> None:
    chunk = CHUNK_BYTES // problem.a.dtype.itemsize if on_unit else PORTABLE_CHUNK
    tensor, is_images = (problem.a, problem.patches is not None) if name == "a" else (problem.b, False)
    declare_operand(builder, name, tensor, len(problem.batch))
    line_axis, depth_axis = (-2, -1) if name == "a" else (-1, -2)
    along_depth = _along_depth(problem)[name == "b"]
    inner = depth_axis if along_depth else line_axis
    aligned = is_aligned(tensor, inner, chunk)
    assert aligned or not on_unit, "a matrix unit's loader would read the wrong elements"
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


def _suits_copy_engine(problem: Problem) -> bool:
    """It takes matrices, not patches, and no stride that goes backwards or repeats a line."""
    return (
        problem.patches is None
        and all(
            tensor.memory.size <= LARGEST_32_BIT_SIZE  # its coordinates are ints
            and all(stride >= 0 for stride in tensor.strides[:-2])
            and all(
                extent > 1 and stride > 0
                for extent, stride in zip(tensor.shape[-2:], tensor.strides[-2:], strict=True)
            )
            for tensor in (problem.a, problem.b)
        )
    )


def _tile_depth(problem: Problem, tile: Tile) -> int:
    return tile.depth if tile.unit == "portable" else tile.depth // problem.a.dtype.itemsize


def _part_depth(problem: Problem, tile: Tile, parts: int) -> Size:
    depth = _tile_depth(problem, tile)
    return divide_up(problem.depth, parts * depth) * depth


def _launch(
    problem: Problem, kind: Kind, tile: Tile, part_depth: Size, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    """One kernel. With the depth in several parts, its batch index runs over the parts and then the batch."""
    builder, portable = (
        Builder("conv" if problem.patches else "matmul", capabilities),
        tile.unit == "portable",
    )
    width = 8 if not portable and epilogue.output.dtype.itemsize == 2 and problem.sums.itemsize == 4 else 4
    builder.vectors(problem.sums, width, problem.columns)
    declare_problem(builder, problem)
    _declare_loader(builder, "a", problem, tile.rows, not portable)
    _declare_loader(builder, "b", problem, tile.columns, not portable)
    depth = _tile_depth(problem, tile)
    builder.define(
        TILE_DEPTH=depth, TEAMS=tile.teams, ITEM_ROWS=tile.item_rows, ITEM_COLUMNS=tile.item_columns
    )
    builder.define(
        DEPTH_RAGGED=not always_multiple(problem.depth, depth), LOADERS=tile.loaders or tile.group_size
    )
    row_tiles, column_tiles = divide_up(problem.rows, tile.rows), divide_up(problem.columns, tile.columns)
    builder.size("part_depth", part_depth)
    builder.divisor("row_tiles", row_tiles)
    builder.divisor("column_tiles", column_tiles)
    builder.divisor("batch_count", product(problem.batch))
    tasks = product(epilogue.field.shape[axis] for axis in epilogue.groups[0]) * row_tiles * column_tiles
    if tile.loaders:
        builder.size("task_count", tasks)
        tasks = derive(min, tasks, capabilities.compute_units * max(tile.resident, 1))
        builder.size("group_count", tasks)
    bulk = tile.loaders > 0 and "bulk" in kind.units and _suits_copy_engine(problem)
    if bulk:
        builder.pointer("maps", Memory(np.dtype(np.uint32), tasks * 2 * _MAP_WORDS), writes=True)
    builder.define(BULK=bulk, BAND=_BAND_ROWS // tile.rows if tile.rows * tile.columns >= 64 * 128 else 1)
    builder.fused.append(builder.family)
    writer(builder, "store", epilogue, ["batch", "row", "column"], width)
    for name in ("patches", "skeleton", *["fragments_nvidia"] * (not portable), *["maps_nvidia"] * bulk):
        builder.function(template(f"matmul/{name}"))
    for name in ("operand", "staging" if portable else "bulk_nvidia" if bulk else "copying_nvidia"):
        for operand, count in (("a", "rows"), ("b", "columns")):
            builder.function(
                Template(template(f"matmul/{name}")).substitute(x=operand, X=operand.upper(), count=count)
            )
    templates = (
        [*shuffle_templates(capabilities), "matmul/shuffled"] if tile.shuffles else ["matmul/portable"]
    )
    return builder.finish(
        templates if portable else nvidia.define_tile(builder, tile, kind.arithmetic, _along_depth(problem)),
        extents=problem.extents,
        tasks=tasks,
        group_size=tile.group_size,
        work=problem.work // (1 if portable else 4),
        iterations=part_depth,
        standalone=True,
        resident=tile.resident or int(bulk),
        variant=str(tile),
        linkable=not portable,
    )


def multiply_with(
    problem: Problem, kind: Kind, tile: Tile, parts: int, epilogue: Epilogue, capabilities: Capabilities
) -> list[Kernel]:
    part_depth = _part_depth(problem, tile, parts)
    if parts == 1:
        return [_launch(problem, kind, tile, part_depth, epilogue, capabilities)]
    count, batch = divide_up(problem.depth, part_depth), product(problem.batch)
    partial = Field.fresh((count * batch, problem.rows, problem.columns), problem.sums)
    first = _launch(problem, kind, tile, part_depth, Epilogue.plain(partial, problem.sums), capabilities)
    source = Field.dense(partial.memory, (count, batch * problem.rows * problem.columns))
    return [first, *reduce(source, [1], "sum", epilogue.flattened(), capabilities)]


def multiply(
    problem: Problem, kind: Kind, epilogue: Epilogue, capabilities: Capabilities, results: Results
) -> list[Kernel]:
    """Operands are tensors, aligned if for a matrix unit. Images have their channels in whole chunks."""
    chooser = Chooser(kind, capabilities, results)
    tile, parts = chooser.decode(int(derive(chooser, *problem.extents)))
    kernels = multiply_with(problem, kind, tile, parts, epilogue, capabilities)

    def alternatives() -> Iterator[Alternative]:
        extents = tuple(map(current, problem.extents))
        for other, count in chooser.worth_trying(extents):
            yield Alternative(
                str(other), count, multiply_with(problem, kind, other, count, epilogue, capabilities)
            )

    kernels[0].tunable = Tunable(
        str(kind), problem.extents, Alternative(str(tile), parts, kernels), alternatives
    )
    return kernels
