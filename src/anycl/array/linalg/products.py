"""Products of vectors, and diagonals."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from anycl.array import statistics
from anycl.array.complex_parts import promoted
from anycl.array.core import Array, on_array
from anycl.array.creation import arange
from anycl.array.gathering import take_along_axis
from anycl.array.linalg.stacks import require_matrices
from anycl.array.manipulation import moveaxis, reshape, stack
from anycl.errors import InputError


@on_array
def outer(x1: Array, x2: Array, /) -> Array:
    if x1.ndim != 1 or x2.ndim != 1:
        raise InputError(f"outer needs two vectors, got shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


@on_array
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(operand, axis, -1) for operand in promoted(x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise InputError(f"cross needs 3 elements along axis {axis}, got shapes {x1.shape} and {x2.shape}")
    components = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(components, axis=axis)


@on_array
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    require_matrices("diagonal", x)
    rows, columns = x.shape[-2:]
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    # A gather reads any view where it lies, which a reshape would first have to copy.
    top, left = min(max(-offset, 0), rows), min(max(offset, 0), columns)
    square = x[..., top : top + count, left : left + count]
    places = reshape(arange(count, device=x.device), (*[1] * (x.ndim - 2), count, 1))
    return reshape(take_along_axis(square, places), (*x.shape[:-2], count), copy=True)


@on_array
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def multi_dot(arrays: Sequence[Any], /) -> Array:
    """Each step takes the neighbours whose product is smallest."""
    factors = list(promoted(*arrays))
    if (
        len(factors) < 2
        or any(x.ndim not in (1, 2) for x in factors)
        or any(x.ndim == 1 for x in factors[1:-1])
    ):
        raise InputError(
            "multi_dot takes two or more matrices, of which the first and the last may be vectors"
        )
    while len(factors) > 1:
        sizes = [math.prod(a.shape[:-1] + b.shape[1:]) for a, b in itertools.pairwise(factors)]
        at = sizes.index(min(sizes))
        factors[at : at + 2] = [factors[at] @ factors[at + 1]]
    return factors[0]
