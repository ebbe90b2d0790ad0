"""Triangular solves by substitution, for a small dense triangle or a band of any length."""

from dataclasses import replace

from anycl.graph.sizes import divide_up
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field, Memory
from anycl.kernels.map import fitting_width
from anycl.runtime import Capabilities

MOST_ROWS = 256  # of a dense triangle
_FEW_ROWS = 16  # up to which a GPU's item takes a system alone


def _backwards(field: Field, *axes: int) -> Field:
    steps = [-1 if axis in axes else 1 for axis in range(len(field.shape))]
    starts = tuple(0 if step > 0 else extent - 1 for extent, step in zip(field.shape, steps, strict=True))
    return field.sliced(starts, steps, field.shape)


def triangular_solve(
    a: Field,
    b: Field,
    output: Field,
    capabilities: Capabilities,
    *,
    lower: bool,
    unit_diagonal: bool,
    band: bool,
) -> Kernel:
    """The primitive of that name, into the tensor `output`, which may be `b`.

    `a` is [systems, rows, parts, columns, parts] and `b` is [systems, rows, parts, columns]. Each part counts
    as a row or a column of its own, which is how a complex system becomes a real one.
    """
    systems, order, columns = b.shape[0], b.shape[1] * b.shape[2], b.shape[3]
    assert band or order <= MOST_ROWS
    row_major = a.memory_order()[-1] >= 3
    if not lower:
        # Read backwards, an upper triangle is a lower one.
        a, b, output = _backwards(a, 1, 2, 3, 4), _backwards(b, 1, 2), _backwards(output, 1, 2)
    group_size = min(64 if order <= 64 else MOST_ROWS, capabilities.max_group_size)
    is_few = capabilities.uses_work_groups and not band and order <= _FEW_ROWS
    together = capabilities.uses_work_groups and not (band or is_few) and order <= group_size
    width = 1 if band or is_few else fitting_width(columns, vector_width(b.dtype, capabilities))
    span = (
        1
        if width == 1
        else 4
        if together
        else 1
        if capabilities.uses_work_groups or columns < 4 * width
        else 8
    )
    builder = Builder("triangular_solve", capabilities)
    builder.vectors(b.dtype, width, columns)
    builder.define(TOGETHER=together, BAND=band, UNIT_DIAGONAL=unit_diagonal, SPAN=span)
    builder.define(MOST_ROWS=_FEW_ROWS if is_few else MOST_ROWS)
    builder.sizes(systems=systems, order=order, columns=columns)
    builder.divisor("blocks", blocks := divide_up(columns, span * width))
    reach = a.shape[1] - 1 if band else order // 2
    iterations = order * (reach + 2)
    if band:
        builder.sizes(reach=reach)
        builder.pointer("scratch", Memory(b.dtype, b.size), writes=True)
    if together:
        # Half of local memory leaves room for a second group.
        room = capabilities.local_memory // 2 // (b.dtype.itemsize * group_size)
        builder.define(STEP=next((step for step in (16, 8, 4) if step + 2 <= room), 2), ROW_MAJOR=row_major)
        iterations = order * 32
    reader(builder, "matrix", a, {"system": [0], "row": [1, 2], "at": [3, 4]}, 1)
    reader(builder, "right", b, {"system": [0], "row": [1, 2], "column": [3]}, width)
    builder.fused.append("triangular_solve")
    epilogue = replace(Epilogue.plain(output, b.dtype), groups=[[0], [1, 2], [3]])
    writer(builder, "store", epilogue, ["system", "row", "column"], 1 if together else width)
    return builder.finish(
        ["triangular_solve"],
        extents=(systems, order, columns),
        tasks=divide_up(systems * blocks, group_size if is_few else 1),
        group_size=group_size if together or is_few else 1,
        work=4 * b.size * (reach + 1),
        iterations=iterations,
    )
