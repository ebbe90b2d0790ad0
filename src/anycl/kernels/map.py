"""The kernel that stores a field: any expression of element-wise functions, views and gathers."""

from anycl.graph.reuse import favours_reuse
from anycl.graph.sizes import Size, Symbolic, current, derive, divide_up, product
from anycl.kernels.codegen.accessors import can_vectorize, runs_of, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field, terms_of
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import Grouping, groupings, tuned
from anycl.runtime import Capabilities

_TINY = 1 << 14  # elements
_CPU_BLOCK = 4096  # elements of one task
_BEYOND_CACHES = 1 << 22  # elements


def fitting_width(extent: Size, widest: int) -> int:
    """The vector width for rows of `extent` elements. Few widths are used, as each is another kernel."""
    if isinstance(extent, Symbolic) or extent >= widest or (extent > 1 and favours_reuse(_TINY)):
        return widest
    return 4 if extent >= 4 else 1


def _block_rows(columns: int) -> int:
    return max(1, _CPU_BLOCK // max(columns, 1))


def store(field: Field, output: Field, capabilities: Capabilities, results: Results) -> list[Kernel]:
    """An item's share is the number of vectors that it stores."""
    return tuned(
        f"map {output.dtype.name}",
        (field.size, len(field.loads())),
        groupings(128, 1, (1, 2, 4), capabilities),
        lambda grouping: [_launch(field, output, grouping, capabilities)],
        results,
    )


def _launch(field: Field, output: Field, grouping: Grouping, capabilities: Capabilities) -> Kernel:
    terms = terms_of([field.term, output.term])
    strided = [term for term in terms if term.is_strided]
    order = output.memory_order()
    runs = runs_of(field.shape, order, strided)
    split = order.index(runs[-2].axis) + 1 if len(runs) > 1 else 0
    row_axes, column_axes = order[:split], order[split:]
    rows, columns = (product(field.shape[axis] for axis in axes) for axes in (row_axes, column_axes))
    widest = max((term.dtype for term in terms if term.op == "load"), key=lambda dtype: dtype.itemsize)
    width = fitting_width(columns, vector_width(widest, capabilities))
    if not can_vectorize([field.term, output.term], field.shape, column_axes, width):
        width = 1
    builder = Builder("map", capabilities)
    builder.vectors(field.dtype, width, columns)
    builder.sizes(rows=rows, columns=columns)
    builder.counts_to(rows * columns)
    writer(builder, "store", Epilogue(field, output, [row_axes, column_axes]), ["row", "column"], width)
    work = field.size * len(terms) * 4
    if capabilities.uses_work_groups:
        group_size, span = grouping.size, grouping.share * (1 if width > 1 else 2)
        builder.define(SPAN=span)
        builder.divisor("row_vectors", divide_up(columns, width))
        tasks = divide_up(rows * divide_up(columns, width), group_size * span)
        return builder.finish(
            ["map"], extents=(rows, columns), tasks=tasks, group_size=group_size, work=work, linkable=True
        )
    block_rows = derive(_block_rows, columns)
    streams = 4 if width > 1 and current(columns) >= _BEYOND_CACHES else 1
    builder.define(STREAMS=streams, BLOCK=_CPU_BLOCK, PIECE=32)
    builder.sizes(block_rows=block_rows)
    builder.divisor("column_blocks", divide_up(columns, _CPU_BLOCK))
    tasks = divide_up(rows, block_rows) * divide_up(columns, _CPU_BLOCK)
    return builder.finish(
        ["map"], extents=(rows, columns), tasks=tasks, work=work, iterations=_CPU_BLOCK, linkable=True
    )
