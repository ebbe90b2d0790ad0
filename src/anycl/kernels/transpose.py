"""The kernel that stores a field whose memory runs along another axis than the output's does."""

from anycl.graph.sizes import Symbolic, divide_up, product, same
from anycl.kernels.codegen.accessors import can_vectorize, reader, runs_of, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import Grouping, groupings, tuned
from anycl.runtime import Capabilities

_SHORTEST_SIDE = 16  # below this a map wastes less than a block does


def transposed_store(
    field: Field, output: Field, capabilities: Capabilities, results: Results
) -> list[Kernel]:
    """No kernel unless every tensor that moves along the output's rows lies across them."""
    strided = [term for term in (*field.terms(), output.term) if term.is_strided]
    order = [axis for axis in output.memory_order() if field.shape[axis] != 1]
    runs, loads = runs_of(field.shape, order, strided), field.loads()
    if len(runs) < 2 or any(term.op == "beside" for term in field.terms()):
        return []
    crossing = [load for load in loads if not same(load.strides[order[-1]], 0)]
    ends = [order.index(run.axis) + 1 for run in runs]
    stretches = [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    along = [all(same(load.strides[run.axis], 1) for load in crossing) for run in runs[:-1]]
    if not crossing or not any(along):
        return []
    rows, row_axes = runs[along.index(True)].extent, stretches[along.index(True)]
    columns, column_axes = runs[-1].extent, stretches[-1]
    if any(not isinstance(side, Symbolic) and side < _SHORTEST_SIDE for side in (rows, columns)):
        return []
    width = vector_width(field.dtype, capabilities)
    if not can_vectorize([field.term], field.shape, row_axes, width):
        return []
    batch_axes = [axis for axis in order if axis not in row_axes and axis not in column_axes]
    batch = product(field.shape[axis] for axis in batch_axes)

    def make(grouping: Grouping) -> list[Kernel]:
        side = grouping.share  # of a group's square
        builder = Builder("transpose", capabilities)
        builder.vectors(field.dtype, width, columns)
        builder.define(BLOCK=side, WHOLE_ROWS=builder.counts_on_multiple(rows, width))
        builder.sizes(rows=rows, columns=columns)
        builder.divisor("row_blocks", row_blocks := divide_up(rows, side))
        builder.divisor("column_blocks", column_blocks := divide_up(columns, side))
        reader(builder, "source", field, {"batch": batch_axes, "column": column_axes, "row": row_axes}, width)
        plain = Epilogue(
            Field(field.shape, Term("value", field.dtype)), output, [batch_axes, row_axes, column_axes]
        )
        writer(builder, "store", plain, ["batch", "row", "column"], width)
        kernel = builder.finish(
            ["turn", "transpose"],
            extents=(batch, rows, columns),
            tasks=batch * row_blocks * column_blocks,
            group_size=grouping.size,
            work=field.size * len(field.terms()) * 4,
            iterations=side * side // grouping.size,
            linkable=True,
        )
        return [kernel]

    options = groupings(256, 64, (32, 64, 128), capabilities)
    return tuned(f"transpose {output.dtype.name}", (batch, rows, columns), options, make, results)
