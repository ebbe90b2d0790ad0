"""Operators that report or change a shape, or make a tensor from one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array.context import chosen_device
from anycl.array.core import Array, from_sizes, known_values
from anycl.array.promotion import as_shape, broadcast_shapes
from anycl.errors import BoundsError, InputError
from anycl.graph.dtypes import INT64, is_float
from anycl.graph.sizes import product
from anycl.onnx.registry import operator
from anycl.onnx.values import Narrow, Tensor, Value, constant_tensor, dtype_of, known_scalar, widened


@operator("Identity")
def identity(x: Value) -> tuple[Value]:
    return (x,)


@operator("Constant")
def constant(*, value: np.ndarray) -> Tensor:
    """The reader turns every form of this node into a constant of its graph."""
    return constant_tensor(value, chosen_device())


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Array:
    return from_sizes(x.shape[start:end], INT64)


@operator("Size")
def size_of(x: Tensor) -> Array:
    return xp.full((), x.size, dtype=INT64)


@operator("Reshape", since=5, moves=True)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = known_values(shape)
    if not allowzero:
        if any(size == 0 for size in sizes[x.ndim :]):
            raise InputError(f"cannot reshape a tensor of shape {x.shape} to {tuple(sizes)}")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
        if x.size == 0 and 0 in sizes and sizes.count(-1) == 1:
            # As in ONNX Runtime, an empty batch keeps the sizes that a full one would have.
            whole, part = product(filter(None, x.shape)), -product(filter(None, sizes))
            sizes[sizes.index(-1)] = whole // part if whole % part == 0 else -1
    return xp.reshape(x, sizes)


@operator("Flatten", moves=True)
def flatten(x: Array, *, axis: int = 1) -> Array:
    if not -x.ndim <= axis <= x.ndim:
        raise BoundsError(f"axis {axis} is out of range for a tensor with {x.ndim} axes")
    return xp.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze", moves=True)
def squeeze_axes(x: Array, *, axes: Sequence[int] = ()) -> Array:
    return xp.squeeze(x, tuple(axes or [axis for axis, size in enumerate(x.shape) if size == 1]))


@operator("Squeeze", since=13, moves=True)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return squeeze_axes(x, axes=() if axes is None else known_values(axes))


@operator("Unsqueeze", moves=True)
def unsqueeze_axes(x: Array, *, axes: Sequence[int]) -> Array:
    return xp.expand_dims(x, tuple(axes))


@operator("Unsqueeze", since=13, moves=True)
def unsqueeze(x: Array, axes: Array) -> Array:
    return unsqueeze_axes(x, axes=known_values(axes))


@operator("Transpose", moves=True)
def transpose(x: Array, *, perm: Sequence[int] = ()) -> Array:
    return xp.permute_dims(x, perm or range(x.ndim)[::-1])


@operator("Expand", since=8, moves=True)
def expand(x: Array, shape: Array) -> Array:
    return xp.broadcast_to(x, broadcast_shapes(x.shape, as_shape(known_values(shape))))


@operator("Tile", since=6, moves=True)
def tile(x: Array, repeats: Array) -> Array:
    counts = as_shape(known_values(repeats))
    if len(counts) != x.ndim:
        raise InputError(f"{len(counts)} repeats do not match a tensor of shape {x.shape}")
    return xp.tile(x, counts)


def _block_axes(x: Array, blocksize: int, mode: str) -> tuple[int, ...]:
    """The order that takes channels and blocks to [batch, channels, height, block, width, block]."""
    if x.ndim != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InputError(f"blocks of {blocksize} in mode {mode!r} do not suit a tensor of shape {x.shape}")
    return (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)


@operator("DepthToSpace", moves=True)
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order = _block_axes(x, blocksize, mode)
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    parts = (blocksize, blocksize, channels) if mode == "DCR" else (channels, blocksize, blocksize)
    blocks = xp.permute_dims(xp.reshape(x, (batch, *parts, height, width)), order)
    return xp.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@operator("SpaceToDepth", moves=True)
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    order = _block_axes(x, blocksize, mode)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = xp.reshape(x, (batch, channels, height, blocksize, width, blocksize))
    return xp.reshape(xp.moveaxis(blocks, range(6), order), (batch, channels * blocksize**2, height, width))


@operator("ConstantOfShape", since=9)
def constant_of_shape(shape: Array, *, value: np.ndarray | None = None) -> Tensor:
    sizes = known_values(shape)
    element = constant_tensor(np.zeros((), np.float32) if value is None else value.reshape(()), shape.device)
    if isinstance(element, Narrow):
        return Narrow(xp.broadcast_to(element.codes, sizes), element.dtype)
    assert isinstance(element, Array)
    return xp.broadcast_to(element, sizes)


@operator("Range", since=11)
def range_of(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    if not is_float(start.dtype):
        return xp.arange(known_scalar(start), known_scalar(limit), known_scalar(delta), dtype=start.dtype)
    first, step = xp.reshape(widened(start), ()), xp.reshape(widened(delta), ())
    if known_scalar(delta) == 0:
        raise InputError("its step cannot be 0")
    # Counted on arrays, so that a limit that comes from a size stays symbolic.
    count: Any = known_scalar(xp.astype(xp.ceil((widened(limit) - first) / step), INT64))
    return xp.astype(first + xp.astype(xp.arange(max(count, 0)), first.dtype) * step, start.dtype)


@operator("EyeLike", since=9)
def eye_like(x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return xp.eye(rows, columns, k=k, dtype=dtype_of(dtype) if dtype else x.dtype)
