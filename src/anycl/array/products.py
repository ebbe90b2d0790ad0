"""Matrix products."""

from collections.abc import Sequence
from typing import Any

from anycl.array.complex_parts import from_parts, parts, promoted
from anycl.array.core import Array, ComplexArray, on_array
from anycl.array.creation import astype
from anycl.array.elementwise import conj
from anycl.array.manipulation import concat, moveaxis, permute_dims, reshape, stack
from anycl.array.promotion import broadcast_shapes, checked_axes, checked_axis
from anycl.array.statistics import sum
from anycl.array.ufuncs import ufunc
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import BOOL, FLOAT32
from anycl.graph.sizes import current, product


@ufunc
def matmul(x1: Any, x2: Any, /) -> Array:
    a, b = promoted(x1, x2)
    if a.dtype == BOOL:
        return matmul_as(astype(a, FLOAT32), astype(b, FLOAT32), None) != 0
    return matmul_as(a, b, None)


def matmul_as(a: Array, b: Array, dtype: Any) -> Array:
    """With a `dtype` for the sums, the operands may be of any narrower types."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise InputError(f"matrices of shapes {a.shape} and {b.shape} cannot be multiplied")
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except InputError:
        raise InputError(f"stacks of shapes {a.shape} and {b.shape} cannot be broadcast together") from None
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if isinstance(a, ComplexArray) and isinstance(b, ComplexArray):
        return reshape(_complex_product(a, b), shape, copy=True)
    left, right = (primitives.broadcast(operand.node, (*batch, *operand.shape[-2:])) for operand in (a, b))
    return a.like(primitives.reshape(primitives.matmul(left, right, dtype), shape))


def _complex_product(a: ComplexArray, b: ComplexArray) -> Array:
    """One real product, which reads the larger operand as it lies in memory."""
    rows, depth, columns = *a.shape[-2:], b.shape[-1]
    if current(a.size) >= current(b.size):
        real, imaginary = parts(b)
        # Each element becomes the 2 x 2 block that multiplies a pair by it.
        blocks = stack([b.pairs, stack([-imaginary, real], axis=-1)], axis=-3)
        wide = reshape(a.pairs, (*a.shape[:-1], 2 * depth)) @ reshape(
            blocks, (*b.shape[:-2], 2 * depth, 2 * columns)
        )
        return ComplexArray(reshape(wide, (*wide.shape[:-1], columns, 2)))
    both = concat(parts(a), axis=-2) @ reshape(b.pairs, (*b.shape[:-1], 2 * columns))
    upper, lower = both[..., :rows, :], both[..., rows:, :]
    return from_parts(upper[..., ::2] - lower[..., 1::2], upper[..., 1::2] + lower[..., ::2])


@on_array
def tensordot(x1: Array, x2: Array, /, axes: int | Sequence[Any] = 2) -> Array:
    x1, x2 = promoted(x1, x2)
    if not isinstance(axes, Sequence):
        if not 0 <= axes <= min(x1.ndim, x2.ndim):
            raise InputError(
                f"arrays of shapes {x1.shape} and {x2.shape} do not have {axes} axes to sum over"
            )
        axes = range(-axes, 0), range(axes)
    left, right = checked_axes(axes[0], x1.ndim), checked_axes(axes[1], x2.ndim)
    summed = [x1.shape[axis] for axis in left]
    if summed != [x2.shape[axis] for axis in right]:
        raise InputError(f"axes {left} of shape {x1.shape} do not match axes {right} of shape {x2.shape}")
    a = moveaxis(x1, left, range(-len(left), 0))
    b = permute_dims(x2, [*right, *[axis for axis in range(x2.ndim) if axis not in right]])
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], product(summed)
    result = matmul(reshape(a, (product(rows), depth)), reshape(b, (depth, product(columns))))
    return reshape(result, (*rows, *columns), copy=True)


@on_array
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(operand, checked_axis(axis, operand.ndim), -1) for operand in promoted(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise InputError(f"shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    working = FLOAT32 if a.dtype.itemsize == 2 and a.dtype.kind not in "iu" else a.dtype
    return astype(sum(conj(astype(a, working)) * astype(b, working), axis=-1, dtype=working), a.dtype)
