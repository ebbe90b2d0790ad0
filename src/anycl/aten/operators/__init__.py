"""Importing this fills the table."""

from anycl.aten.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bags,
    convolution,
    encoders,
    fourier,
    indexing,
    linear_algebra,
    losses,
    norms,
    pooling,
    random,
    recurrent,
    reductions,
    resampling,
    shapes,
    special,
)
