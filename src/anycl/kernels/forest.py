"""Ensembles of decision trees. The epilogue's indices are the row, the group of trees and the column."""

from anycl.graph.dtypes import identity
from anycl.graph.sizes import divide_up
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import literal, value_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.map import fitting_width
from anycl.kernels.teams import teams
from anycl.runtime import Capabilities

_CPU_ROWS, _CPU_LANES = 256, 8


def forest(
    keys: Field,
    nodes: Field,
    roots: Field,
    leaves: Field,
    epilogue: Epilogue,
    capabilities: Capabilities,
    *,
    reduction: str,
    depth: int,
) -> Kernel:
    """The primitive of that name. `nodes` is a dense tensor."""
    rows, (groups, trees), columns, dtype = keys.shape[0], roots.shape, leaves.shape[1], leaves.dtype
    width = fitting_width(columns, vector_width(dtype, capabilities))
    group_size, own_rows, lanes = 1, _CPU_ROWS, _CPU_LANES
    if capabilities.uses_work_groups:
        group_size, own_rows, lanes = min(128, capabilities.max_group_size), 1, 1
    builder = Builder("forest", capabilities)
    builder.vectors(dtype, width, columns)
    builder.define(ROWS=own_rows, LANES=lanes, COMBINE=reduction.upper())
    builder.define(IDENTITY=f"({value_type(dtype)}){literal(identity(reduction, dtype), dtype)}")
    builder.define(KEY=value_type(keys.dtype), UNSIGNED_KEY=f"u{value_type(keys.dtype)}")
    builder.sizes(rows=rows, trees=trees, columns=columns)
    row_blocks, column_vectors = divide_up(rows, group_size * own_rows), divide_up(columns, width)
    builder.divisor("row_blocks", row_blocks)
    builder.divisor("column_vectors", column_vectors)
    builder.tensor("nodes", nodes.shape, nodes.term)
    reader(builder, "key", keys, {"row": [0], "feature": [1]}, 1)
    reader(builder, "root", roots, {"group": [0], "tree": [1]}, 1)
    reader(builder, "leaf", leaves, {"number": [0], "column": [1]}, width)
    builder.fused.append("forest")
    writer(builder, "store", epilogue, ["row", "group", "column"], width)
    steps = trees * (depth + 1)
    return builder.finish(
        [*teams(builder, dtype, width, 1), "forest"],
        extents=(rows, groups * trees, columns),
        tasks=row_blocks * groups * column_vectors,
        group_size=group_size,
        work=32 * rows * groups * column_vectors * steps,
        iterations=steps * (own_rows // lanes),
    )
