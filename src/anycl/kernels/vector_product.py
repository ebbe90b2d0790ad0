"""One row times a matrix of weights, as in decoding. The epilogue's indices are batch, row and column."""

from dataclasses import dataclass

from anycl.graph.dtypes import FLOAT32
from anycl.graph.sizes import Size, Symbolic, current, divide_up
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import converted, decoded, storage_type
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.teams import power_of_two, teams
from anycl.kernels.tuning.results import Results
from anycl.kernels.tuning.spaces import Grouping, groupings, tuned
from anycl.runtime import Capabilities

FAMILY = "matvec"
_GPU_WIDTH = 8
_DEEPEST = 1 << 15  # a CPU keeps the vector on its stack, and a GPU's group sums a whole column


@dataclass(frozen=True, eq=False)
class Vector:
    """A [1, depth] field of float32 or, with `norm_weights`, its RMS norm times those."""

    values: Field
    norm_weights: Field | None = None
    epsilon: float = 0.0

    def declare(self, builder: Builder, width: int) -> str:
        """Define what vector.cl needs, and give that template's name."""
        builder.define(VECTOR_LENGTH=self.values.shape[1], NORMALIZES=self.norm_weights is not None)
        reader(builder, "unweighted_at", self.values, {"at": [1]}, width)
        if self.norm_weights is not None:
            builder.number("epsilon", self.epsilon, FLOAT32)
            builder.fused.append("normalize")
            reader(builder, "norm_weights_at", self.norm_weights, {"at": [1]}, width)
        return "vector"


def suits(depth: Size, columns: Size) -> bool:
    """The depth is compiled in. A few columns are better shared out along the depth, by a reduction."""
    if isinstance(depth, Symbolic) or isinstance(columns, Symbolic):
        return False
    return depth % 16 == 0 and depth <= _DEEPEST and columns >= 16


def on_gpu(
    vector: Vector, matrix: Field, epilogue: Epilogue, capabilities: Capabilities, results: Results
) -> list[Kernel]:
    """`matrix` is a [depth, columns] field whose columns lie along the depth."""
    depth, columns = map(current, matrix.shape)

    def make(grouping: Grouping) -> list[Kernel]:
        """A group's share is its number of columns."""
        builder = Builder(FAMILY, capabilities)
        builder.vectors(FLOAT32, _GPU_WIDTH, depth)
        builder.define(COLUMNS=grouping.share)
        builder.sizes(columns=columns)
        templates = [*teams(builder, FLOAT32, _GPU_WIDTH, grouping.size), vector.declare(builder, _GPU_WIDTH)]
        reader(builder, "matrix_at", matrix.cast(FLOAT32), {"column": [1], "at": [0]}, _GPU_WIDTH)
        builder.fused.append("matmul")
        writer(builder, "store", epilogue, ["batch", "row", "column"], 2)
        kernel = builder.finish(
            [*templates, "vector_product"],
            extents=(columns, depth),
            tasks=divide_up(columns, grouping.share),
            group_size=grouping.size,
            work=16 * depth * columns,
            iterations=divide_up(depth, grouping.size * _GPU_WIDTH) * grouping.share + grouping.size,
            linkable=True,
        )
        return [kernel]

    size = min(max(power_of_two(depth // (2 * _GPU_WIDTH)), 32), 256)
    options = groupings(size, 4, (2, 4, 8), capabilities)
    return tuned(f"{FAMILY} {matrix.dtype.name}", (columns, depth), options, make, results)


def on_cpu(
    vector: Vector, panels: Field, columns: Size, epilogue: Epilogue, capabilities: Capabilities
) -> Kernel:
    """`panels` are the weights as a product of many rows packs them, so that both share one copy."""
    builder, depth = Builder(FAMILY, capabilities), vector.values.shape[1]
    width, panel = vector_width(FLOAT32, capabilities), current(panels.shape[-1])
    builder.vectors(FLOAT32, width, columns)
    builder.tensor("panels", panels.shape, panels.term)
    stored = decoded(f"vload{width}(0, at)", panels.dtype, width)
    builder.define(**{"DECODED(at)": converted(stored, panels.dtype, FLOAT32, width)})
    builder.define(VECTORS=panel // width, STORED=storage_type(panels.dtype))
    builder.sizes(columns=columns)
    templates = [*teams(builder, FLOAT32, width, 1), vector.declare(builder, width)]
    builder.fused.append("matmul")
    writer(builder, "store", epilogue, ["batch", "row", "column"], width)
    return builder.finish(
        [*templates, "prefetch", "vector_product"],
        extents=(columns, depth),
        tasks=divide_up(columns, panel),
        work=16 * depth * columns,
        linkable=True,
    )
