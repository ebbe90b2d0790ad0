"""Selection by a mask, in two launches: one counts each block of the mask, and one moves what it selects."""

from anycl.graph.numerics import COMPRESSED_BLOCK
from anycl.graph.reuse import WORTH_A_BUILD
from anycl.graph.sizes import current, divide_up
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.runtime import Capabilities


def _finish(builder: Builder, mask: Field, *, counting: bool) -> Kernel:
    on_gpu = builder.capabilities.uses_work_groups
    group_size = min(256, builder.capabilities.max_group_size) if on_gpu else 1
    builder.define(COUNTING=counting, BLOCK=COMPRESSED_BLOCK, TILE_SPACE="local" * on_gpu)
    builder.sizes(length=mask.size)
    builder.serves_any_size = current(mask.size) < WORTH_A_BUILD
    reader(builder, "mask_lanes", mask, {"at": [0]}, 4)
    builder.fused.append("count" if counting else "compress")
    return builder.finish(
        [*["prefix"] * on_gpu, "compress"],
        extents=mask.shape,
        tasks=divide_up(mask.size, COMPRESSED_BLOCK),
        group_size=group_size,
        work=40 * mask.size,
        iterations=3 * COMPRESSED_BLOCK // group_size,
    )


def count_blocks(mask: Field, output: Field, capabilities: Capabilities) -> Kernel:
    builder = Builder("compress", capabilities)
    writer(builder, "store", Epilogue.plain(output, output.dtype), ["block"], 1)
    return _finish(builder, mask, counting=True)


def compress(source: Field, mask: Field, ends: Field, output: Field, capabilities: Capabilities) -> Kernel:
    """`source` has one column, or two for complex numbers."""
    builder, columns = Builder("compress", capabilities), int(source.shape[1])
    builder.define(COLUMNS=columns)
    builder.sizes(selected=output.shape[0])
    reader(builder, "mask", mask, {"at": [0]}, 1)
    reader(builder, "ends", ends, {"block": [0]}, 1)
    reader(builder, "source", source, {"row": [0], "column": [1]}, columns)
    writer(builder, "store", Epilogue.plain(output, output.dtype), ["row", "column"], columns)
    return _finish(builder, mask, counting=False)
