"""Probabilities of classes from those of their pairs. The epilogue's indices are the row and the class."""

from anycl.graph.sizes import divide_up
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.runtime import Capabilities


def couple(
    forms: Field, epilogue: Epilogue, capabilities: Capabilities, *, tolerance: float, most_sweeps: int
) -> Kernel:
    """The primitive of that name."""
    rows, classes = forms.shape[0], int(forms.shape[1])
    builder = Builder("coupling", capabilities)
    builder.vectors(forms.dtype, 1, classes)
    builder.define(CLASSES=classes, MOST_SWEEPS=most_sweeps)
    builder.sizes(rows=rows)
    builder.number("tolerance", tolerance, forms.dtype)
    reader(builder, "form", forms, {"row": [0], "i": [1], "j": [2]}, 1)
    builder.fused.append("couple")
    writer(builder, "store", epilogue, ["row", "column"], 1)
    group_size = min(64, capabilities.max_group_size) if capabilities.uses_work_groups else 1
    # Ten sweeps are more than any but a degenerate row takes.
    iterations = 10 * 2 * classes**2
    return builder.finish(
        ["coupling"],
        extents=(rows, classes),
        tasks=divide_up(rows, group_size),
        group_size=group_size,
        work=4 * rows * iterations,
        iterations=iterations,
    )
