"""Checks of matrices, and their passage to the primitives and back."""

from collections.abc import Callable

import numpy as np

from anycl.array.complex_parts import from_pairs, inexact, pairs
from anycl.array.core import Array
from anycl.array.creation import astype
from anycl.array.custom_derivatives import require_constant
from anycl.array.elementwise import clip, conj, imag, maximum, real
from anycl.array.manipulation import moveaxis, reshape
from anycl.array.statistics import Axes, reduce
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import product


class LinAlgError(InputError, np.linalg.LinAlgError):
    """A matrix has the wrong shape, or is singular or indefinite where it must not be."""


def require_matrices(name: str, x: Array, *, square: bool = False) -> None:
    if x.ndim < 2:
        raise LinAlgError(f"{name} needs a matrix or a stack of them, got shape {x.shape}")
    if square and x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"{name} needs square matrices, got shape {x.shape}")


def as_floats(x: Array) -> Array:
    """Real or complex floats of 32 bits or more."""
    return x if x.dtype.kind == "c" else astype(x, computed_as(inexact(x.dtype)), copy=False)


def widest(x: Array) -> Array:
    """With 64 bits to a part, if the device has them."""
    if not x.device.capabilities.fp64:
        return as_floats(x)
    return astype(x, np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def matrices(name: str, x: Array, *, square: bool = False, has_derivative: bool = False) -> Array:
    """A copy, which later writes to `x` do not reach."""
    require_matrices(name, x, square=square)
    if not has_derivative or x.dtype.kind == "c":
        require_constant(f"{name} of {x.dtype} matrices" if has_derivative else name, x)
    return +as_floats(x)


def adjoint(x: Array) -> Array:
    return conj(x.mT)


def on_stack(primitive: Callable[[Node], Node], x: Array) -> Array:
    """A primitive of `graph/numerics.py`, on matrices with any leading axes."""
    flat = reshape(x, (product(x.shape[:-2]), *x.shape[-2:]))
    is_complex = x.dtype.kind == "c"
    stack = x.like(primitive((moveaxis(pairs(flat), -1, 1) if is_complex else flat[:, None]).node))
    result = from_pairs(moveaxis(stack, 1, -1)) if is_complex else stack
    return reshape(result, (*x.shape[:-2], *stack.shape[2:]))


def magnitude(x: Array, axis: Axes) -> Array:
    """A power of two near the largest element. Dividing by it is exact, and keeps squares in range."""
    sizes = maximum(abs(real(x)), abs(imag(x))) if x.dtype.kind == "c" else abs(x)
    limits, bits = np.finfo(sizes.dtype), np.dtype(f"i{sizes.dtype.itemsize}")
    peak = clip(reduce(sizes, "max", axis, True), float(limits.smallest_normal), float(limits.max / 4))
    exponent = x.like(primitives.bitcast(peak.node, bits)) >> limits.nmant << limits.nmant
    return x.like(primitives.bitcast(exponent.node, sizes.dtype))
