"""Triangular solves by substitution, for a small dense triangle or a band of any length."""

from anycl.graph.sizes import divide_up
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field, Memory
from anycl.kernels.map import fitting_width
from anycl.runtime import Capabilities

MOST_ROWS = 256  # of a dense triangle


def _backwards(field: Field, steps: tuple[int, int]) -> Field:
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
    """The primitive of that name, into the tensor `output`."""
    order, columns = b.shape
    assert band or order <= MOST_ROWS
    row_major = a.memory_order()[-1] == 1
    if not lower:
        # Read backwards, an upper triangle is a lower one.
        a, b, output = _backwards(a, (-1, -1)), _backwards(b, (-1, 1)), _backwards(output, (-1, 1))
    group_size = min(64 if order <= 64 else MOST_ROWS, capabilities.max_group_size)
    together = capabilities.uses_work_groups and not band and order <= group_size and group_size >= 16
    width = 1 if band else fitting_width(columns, vector_width(b.dtype, capabilities))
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
    builder.define(TOGETHER=together, BAND=band, UNIT_DIAGONAL=unit_diagonal, SPAN=span, MOST_ROWS=MOST_ROWS)
    builder.sizes(order=order, columns=columns)
    reach = a.shape[0] - 1 if band else order // 2
    iterations = order * (reach + 2)
    if band:
        builder.sizes(reach=reach)
        builder.pointer("scratch", Memory(b.dtype, b.size), writes=True)
    if together:
        # Half of local memory leaves room for a second group.
        room = capabilities.local_memory // 2 // (b.dtype.itemsize * group_size)
        builder.define(STEP=next((step for step in (16, 8, 4) if step + 2 <= room), 2), ROW_MAJOR=row_major)
        iterations = order * 32
    reader(builder, "matrix", a, {"row": [0], "at": [1]}, 1)
    reader(builder, "right", b, {"row": [0], "column": [1]}, width)
    builder.fused.append("triangular_solve")
    writer(builder, "store", Epilogue.plain(output, b.dtype), ["row", "column"], 1 if together else width)
    return builder.finish(
        ["triangular_solve"],
        extents=b.shape,
        tasks=divide_up(columns, span * width),
        group_size=group_size if together else 1,
        work=4 * b.size * (reach + 1),
        iterations=iterations,
    )
