"""Sets up linear_attention.cl."""

from collections.abc import Sequence

from anycl.graph.sizes import divide_up
from anycl.kernels.codegen.accessors import reader
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Field
from anycl.kernels.recurrence import steps_in_round
from anycl.runtime import Capabilities

_INDICES = {
    "initial": ("head", "at", "column"),
    "query": ("head", "token", "part", "at"),
    "key": ("head", "token", "at"),
    "value": ("head", "token", "column"),
    "decay": ("head", "token", "at"),
    "rate": ("head", "token"),
}


def linear_attention(
    operands: Sequence[Field], result: Field, capabilities: Capabilities, *, delta: bool, keeps_states: bool
) -> Kernel:
    """The primitive of that name, into the dense tensor `result`."""
    (heads, rows, columns), (_, tokens, queries, depth) = result.shape, operands[1].shape
    queries, depth, on_gpu = int(queries), int(depth), capabilities.uses_work_groups
    width = 1 if on_gpu else vector_width(result.dtype, capabilities)
    while columns % width != 0:
        width //= 2
    group_size = min(64, capabilities.max_group_size) if on_gpu else 1
    builder = Builder("linear_attention", capabilities)
    builder.vectors(result.dtype, width, width)
    builder.define(QUERIES=queries, DEPTH=depth, DELTA=delta, KEEPS_STATES=keeps_states)
    read, write = (
        ("*(at)", "*(at) = (x)") if width == 1 else (f"vload{width}(0, at)", f"vstore{width}(x, 0, at)")
    )
    builder.define(**{"READ(at)": read, "WRITE(x, at)": write})
    builder.tensor("result", result.shape, result.term, writes=True)
    builder.divisor("vectors", columns // width)
    for (name, indices), field in zip(_INDICES.items(), operands, strict=True):
        groups = {index: [axis] for axis, index in enumerate(indices)}
        reader(builder, name, field, groups, width if indices[-1] == "column" else 1)
    work, iterations = group_size * width * depth * (6 + 2 * queries), depth * (4 + queries) + 4
    together = steps_in_round(tokens, work, iterations, capabilities)
    builder.sizes(heads=heads, rows=rows, columns=columns, tokens=tokens, tokens_in_round=together)
    tasks = divide_up(heads * (columns // width), group_size)
    return builder.finish(
        ["linear_attention"],
        extents=(heads, tokens, depth, columns),
        tasks=tasks,
        group_size=group_size,
        work=tasks * work * together,
        iterations=iterations * together,
        rounds=divide_up(tokens, together),
    )
