"""How values are combined, and in which dtypes."""

import numpy as np

from anycl.graph.dtypes import FLOAT32, FLOAT64, computed_as

Array = np.ndarray

COMBINE = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_LONGEST_SUM = 64  # terms that are added up in float32


def widened(x: Array) -> Array:
    return x.astype(computed_as(x.dtype), copy=False) if x.itemsize == 2 else x


def summed_as(dtype: np.dtype, terms: int) -> np.dtype:
    """NumPy adds one term at a time along most axes, and a long sum of that kind drifts in float32."""
    dtype = computed_as(dtype)
    return FLOAT64 if dtype == FLOAT32 and terms > _LONGEST_SUM else dtype


def row_sums(x: Array) -> Array:
    return x.sum(-1, summed_as(x.dtype, x.shape[-1]), keepdims=True)


def row_means(x: Array) -> Array:
    return (row_sums(x) / x.shape[-1]).astype(x.dtype)
