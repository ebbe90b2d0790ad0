"""The positions that sort a field's last axis: sorted runs first, and then rounds of merging.

A GPU's long rows go to `radix_sort` instead.
"""

import numpy as np

from anycl.graph.sizes import Size, derive, divide_up, product
from anycl.kernels import radix_sort
from anycl.kernels.codegen.accessors import reader
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import storage_type
from anycl.kernels.codegen.fields import Field, Memory
from anycl.kernels.teams import power_of_two
from anycl.runtime import Capabilities

_GPU_SPAN, _CPU_SPAN = 8, 8192  # the results that one item merges
_SHORT_RUN = 40  # up to which a CPU inserts instead of counting
_LONGEST_CPU_RUN = 1 << 20

Elements = tuple[Memory, Memory]  # keys, and their first places


def _gpu_run(columns: int, tile: int) -> int:
    return min(power_of_two(columns), tile)


def _cpu_run(columns: int, rows: int, cores: int) -> int:
    """A whole row, unless cores would stand idle or the row is far larger than their caches."""
    runs = power_of_two(max(cores // max(rows, 1), -(-columns // _LONGEST_CPU_RUN)))
    return max(-(-columns // (runs * _CPU_SPAN)), 2) * _CPU_SPAN


def _bits_below(power: int) -> int:
    return power.bit_length() - 1


def argsort(source: Field, output: Field, capabilities: Capabilities) -> list[Kernel]:
    """`output` is dense."""
    if radix_sort.suits(source, capabilities):
        return radix_sort.sort(source, output, capabilities, gives_order=True)
    dtype, last = source.dtype, len(source.shape) - 1
    rows, columns = product(source.shape[:-1]), source.shape[-1]
    key = np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)
    place = np.dtype(np.uint32 if columns < 2**32 else np.uint64)
    uses_work_groups = capabilities.uses_work_groups
    group_size = min(256, capabilities.max_group_size) if uses_work_groups else 1
    span = _GPU_SPAN if uses_work_groups else _CPU_SPAN
    tile = group_size * span
    while uses_work_groups and tile > span and tile * (key.itemsize + 2) > capabilities.local_memory:
        tile //= 2
    if uses_work_groups:
        run = derive(_gpu_run, columns, tile)
    else:
        run = derive(_cpu_run, columns, rows, capabilities.compute_units)

    def elements() -> Elements:
        return Memory(key, source.size), Memory(place, source.size)

    def declare(builder: Builder, prefix: str, memories: Elements, *, writes: bool = True) -> None:
        builder.pointer(f"{prefix}keys", memories[0], writes=writes)
        builder.pointer(f"{prefix}places", memories[1], writes=writes)

    def start(merging: bool, final: bool, run: Size) -> Builder:
        builder = Builder("sort", capabilities)
        builder.define(
            MERGING=merging, FINAL=final, KEY=storage_type(key), PLACE=storage_type(place), SPAN=span
        )
        builder.sizes(rows=rows, columns=columns)
        builder.divisor("run", run)
        builder.counts_to(2 * source.size)  # rows are padded to a power of two
        if final:
            builder.tensor("order", source.shape, output.term, writes=True)
        return builder

    final, held = run >= columns, elements()
    builder, runs = start(False, final, run), divide_up(columns, run)
    radix_sort.define_keys(builder, dtype)
    builder.divisor("row_runs", runs)
    reader(builder, "source", source, {"row": range(last), "column": [last]}, 1)
    builder.fused.append("sort")
    if not (uses_work_groups and final):
        declare(builder, "", held)
    if uses_work_groups:
        builder.define(TILE=tile)
        builder.sizes(run_bits=derive(_bits_below, run))
        tasks, iterations = divide_up(rows * runs * run, tile), 70 * span
    else:
        builder.define(SHORT_RUN=_SHORT_RUN)
        declare(builder, "spare_", elements())
        tasks, iterations = rows * runs, 20 * run
    extents, work = (rows, columns), 400 * source.size
    kernels = [
        builder.finish(
            ["sort_keys", "sort"],
            extents=extents,
            tasks=tasks,
            group_size=group_size,
            work=work,
            iterations=iterations,
        )
    ]
    while not final:
        final = 2 * run >= columns
        builder, pieces = start(True, final, run), divide_up(columns, span)
        builder.divisor("row_pieces", pieces)
        builder.fused.append("merge")
        declare(builder, "old_", held, writes=False)
        held, run = elements(), 2 * run
        if not final:
            declare(builder, "", held)
        tasks, work = divide_up(rows * pieces, group_size), 100 * source.size
        kernels.append(
            builder.finish(
                ["sort"], extents=extents, tasks=tasks, group_size=group_size, work=work, iterations=span + 64
            )
        )
    return kernels
