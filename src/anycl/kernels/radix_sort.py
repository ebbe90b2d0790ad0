"""A GPU's sort of long rows: one pass for each byte of the keys, lowest first."""

from dataclasses import replace

import numpy as np

from anycl.graph.dtypes import INT32, INT64, computed_as, identity, is_float
from anycl.graph.sizes import divide_up, product
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import LARGEST_32_BIT_SIZE, Builder, Kernel
from anycl.kernels.codegen.c_types import literal, value_type
from anycl.kernels.codegen.fields import Epilogue, Field, Term
from anycl.kernels.scan import scan
from anycl.runtime import Capabilities

SHORTEST_ROW = 1 << 15  # below which merging takes fewer launches
_GROUP_SIZE, _LONGEST_SPAN = 256, 15


def suits(source: Field, capabilities: Capabilities) -> bool:
    has_room = capabilities.max_group_size >= 32 and capabilities.local_memory >= 1 << 14
    return (
        capabilities.uses_work_groups and has_room and SHORTEST_ROW <= source.shape[-1] <= LARGEST_32_BIT_SIZE
    )


def define_keys(builder: Builder, dtype: np.dtype) -> None:
    """What sort_keys.cl needs."""
    builder.define(SCALAR=value_type(dtype), KEY="ulong" if dtype.itemsize == 8 else "uint")
    builder.define(IS_FLOAT=is_float(dtype), LOWEST=literal(identity("max", dtype), dtype))


def sort(source: Field, output: Field, capabilities: Capabilities, *, gives_order: bool) -> list[Kernel]:
    """Store the sorted rows in `output` or, if it `gives_order`, the places that their elements came from."""
    shape, dtype, last = source.shape, source.dtype, len(source.shape) - 1
    rows, columns, groups = product(shape[:-1]), shape[-1], {"row": range(last), "column": [last]}
    group_size = min(_GROUP_SIZE, capabilities.max_group_size)
    room = (capabilities.local_memory - 2048) // group_size - 42  # for each item, beside its counters
    span = min(_LONGEST_SPAN, (room // max(dtype.itemsize, 4) - 1) | 1)
    tiles = divide_up(columns, group_size * span)
    passes = computed_as(dtype).itemsize if is_float(dtype) else dtype.itemsize

    def begin(byte: int, tallies: Field, *, counting: bool) -> Builder:
        builder = Builder("radix_sort", capabilities)
        define_keys(builder, dtype)
        builder.define(COUNTING=counting, SPAN=span)
        builder.sizes(columns=columns, shift=8 * byte)
        builder.divisor("tiles", tiles)
        builder.tensor("tallies", tallies.shape, tallies.term, writes=counting)
        reader(builder, "source", source, groups, 1)
        builder.fused.append("count" if counting else "sort")
        return builder

    def write(builder: Builder, name: str, target: Field) -> None:
        epilogue = replace(Epilogue.plain(target, target.dtype), groups=list(groups.values()))
        writer(builder, name, epilogue, list(groups), 1)

    def finish(builder: Builder) -> Kernel:
        return builder.finish(
            ["sort_keys", "prefix", "radix_sort"],
            extents=(rows, columns),
            tasks=rows * tiles,
            group_size=group_size,
            work=200 * source.size,
            iterations=16 * span,
            standalone=True,
        )

    kernels, places = [], Field(shape, Term("position", INT64, strides=(*[0] * last, 1)))
    for byte in range(passes):
        counts, ends = (Field.fresh((rows, 256 * tiles), INT32) for _ in range(2))
        kernels += [finish(begin(byte, counts, counting=True)), *scan(counts, "sum", ends, capabilities)]
        builder, is_last = begin(byte, ends, counting=False), byte == passes - 1
        builder.define(GIVES_ORDER=gives_order, STORES_VALUES=not (gives_order and is_last))
        if gives_order:
            reader(builder, "place_at", places, groups, 1)
            places = output if is_last else Field.fresh(shape, INT32)
            write(builder, "store_place", places)
        if not (gives_order and is_last):
            source = output if is_last else Field.fresh(shape, dtype)
            write(builder, "store", source)
        kernels.append(finish(builder))
    return kernels
