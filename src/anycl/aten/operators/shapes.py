"""Making tensors, and rearranging them. On the device a view is only new strides, so those serve graphs."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array, nn
from anycl.array.complex_parts import from_pairs, from_parts, pairs
from anycl.array.core import ComplexArray
from anycl.aten.dtypes import result_dtype
from anycl.aten.registry import adjoint, cast, operator
from anycl.graph.dtypes import INT64, computed_as


@operator("full")
def full(shape: Sequence[Any], value: Any, *, dtype: np.dtype) -> Array:
    return xp.broadcast_to(cast(value, dtype), tuple(shape))


operator("zeros", "empty", "_efficientzerotensor")(lambda shape, *, dtype: full(shape, 0, dtype=dtype))
operator("ones")(lambda shape, *, dtype: full(shape, 1, dtype=dtype))
operator("empty_strided", "empty_permuted")(lambda shape, _, *, dtype: full(shape, 0, dtype=dtype))
operator("scalar_tensor")(lambda value, *, dtype: cast(value, dtype))
operator("full_like")(lambda x, value, *, dtype: full(x.shape, value, dtype=dtype))
operator("zeros_like", "empty_like")(lambda x, *, dtype: full(x.shape, 0, dtype=dtype))
operator("ones_like")(lambda x, *, dtype: full(x.shape, 1, dtype=dtype))
operator("new_full")(lambda _, shape, value, *, dtype: full(shape, value, dtype=dtype))
operator("new_zeros", "new_empty", "new_empty_strided")(
    lambda _, shape, *__, dtype: full(shape, 0, dtype=dtype)
)
operator("new_ones")(lambda _, shape, *, dtype: full(shape, 1, dtype=dtype))
operator("fill", "copy")(lambda x, value: full(x.shape, value, dtype=x.dtype))
operator("zero")(xp.zeros_like)
operator("eye")(lambda rows, columns=None, *, dtype: xp.eye(rows, columns, dtype=dtype))
operator("alias", "detach", "clone", "lift_fresh", "lift_fresh_copy")(xp.positive)
operator("_to_copy")(lambda x, *, dtype: cast(x, dtype))
operator("view", "_unsafe_view", "_reshape_alias")(lambda x, shape, *_: xp.reshape(x, tuple(shape)))
operator("permute")(xp.permute_dims)
operator("t")(lambda x: x.T)
operator("transpose")(lambda x, first, second: xp.swapaxes(x, first, second) if x.ndim else x)
operator("unsqueeze")(xp.expand_dims)
operator("flip")(lambda x, axes: xp.flip(x, tuple(axes)) if x.ndim else x)
operator("repeat")(xp.tile)
operator("tril")(xp.tril)
operator("triu")(xp.triu)
operator("view_as_real")(pairs)
operator("view_as_complex")(from_pairs)
operator("unbind")(lambda x, axis=0: xp.unstack(x, axis=axis))


@operator("arange")
def arange(start: Any, stop: Any = None, step: Any = 1, *, dtype: np.dtype) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    if dtype == INT64 and any(isinstance(number, float) for number in (start, stop, step)):
        return xp.arange(math.ceil((stop - start) / step)) * int(step) + int(start)
    return xp.arange(start, stop, step, dtype=computed_as(dtype))


@operator("view.dtype")
def view_as_dtype(x: Array, dtype: np.dtype) -> Array:
    return x.view(dtype)


@operator("expand")
def expand(x: Array, shape: Sequence[Any], *, implicit: bool = False) -> Array:
    old = (*[1] * (len(shape) - x.ndim), *x.shape)
    return xp.broadcast_to(
        x, tuple(was if size == -1 else size for was, size in zip(old, shape, strict=True))
    )


@operator("squeeze")
def squeeze(x: Array, axes: Any = None) -> Array:
    axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
    return xp.squeeze(x, tuple(axis for axis in axes if x.ndim and x.shape[axis] == 1))


def on_axis(x: Array, axis: int, key: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), key, ...)


@operator("slice")
def slice_(x: Array, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Array:
    return x[on_axis(x, axis, slice(start, end, step))]


@operator("select")
def select(x: Array, axis: int, index: Any) -> Array:
    return x[on_axis(x, axis, index)]


@operator("slice_scatter")
def slice_scatter(
    x: Array, values: Array, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Array:
    result = +x
    result[on_axis(x, axis, slice(start, end, step))] = cast(values, x.dtype)
    return result


@operator("select_scatter")
def select_scatter(x: Array, values: Array, axis: int, index: Any) -> Array:
    result = +x
    result[on_axis(x, axis, index)] = cast(values, x.dtype)
    return result


operator("slice_backward")(lambda g, shape, *place: slice_scatter(xp.zeros(tuple(shape), g.dtype), g, *place))
operator("select_backward")(
    lambda g, shape, *place: select_scatter(xp.zeros(tuple(shape), g.dtype), g, *place)
)


@operator("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Array, sizes: Sequence[Any], axis: int = 0) -> list[Array]:
    return [slice_(x, axis, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@operator("split.Tensor", "unsafe_split")
def split(x: Array, size: Any, axis: int = 0) -> list[Array]:
    count = (x.shape[axis] + size - 1) // size if x.shape[axis] else 1
    return [slice_(x, axis, number * size, (number + 1) * size) for number in range(count)]


@operator("diagonal")
def diagonal(x: Array, offset: int = 0, first: int = 0, second: int = 1) -> Array:
    return xp.linalg.diagonal(xp.moveaxis(x, (first, second), (-2, -1)), offset=offset)


@operator("diagonal_scatter")
def diagonal_scatter(x: Array, values: Array, offset: int = 0, first: int = 0, second: int = 1) -> Array:
    if values.size == 0:
        return x
    matrices = xp.moveaxis(x, (first, second), (-2, -1))
    rows, columns = xp.arange(matrices.shape[-2])[:, None], xp.arange(matrices.shape[-1])
    spread = xp.take(cast(values, x.dtype), xp.minimum(rows, columns), axis=-1, mode="clip")
    return xp.moveaxis(xp.where(columns - rows == offset, spread, matrices), (-2, -1), (first, second))


@operator("unfold")
def unfold(x: Array, axis: int, size: Any, step: int) -> Array:
    if x.ndim == 0:
        return x[None][:size]
    places = xp.arange((x.shape[axis] - size) // step + 1)[:, None] * step + xp.arange(size)
    return xp.moveaxis(xp.take(x, places, axis=axis), axis % x.ndim + 1, -1)


@operator("unfold_backward")
def unfold_backward(g: Array, shape: Sequence[Any], *window: Any) -> Array:
    return adjoint(lambda x: unfold(x, *window), shape, g)


@operator("cat")
def concatenate(arrays: Sequence[Array], axis: int = 0) -> Array:
    dtype = result_dtype(arrays)
    # An empty vector may be joined to tensors of any shape.
    parts = [cast(x, dtype) for x in arrays if x.ndim != 1 or x.size != 0]
    return xp.concat(parts, axis) if parts else arrays[0]


operator("stack")(lambda arrays, axis=0: concatenate([xp.expand_dims(x, axis) for x in arrays], axis))


def paired(pads: Sequence[Any], rank: int) -> list[tuple[Any, Any]]:
    """PyTorch lists the two sides of the last axis first."""
    return [*[(0, 0)] * (rank - len(pads) // 2), *zip(pads[-2::-2], pads[::-2], strict=True)]


@operator("constant_pad_nd")
def pad(x: Array, pads: Sequence[Any], value: Any = 0) -> Array:
    if isinstance(x, ComplexArray):
        return from_parts(pad(xp.real(x), pads, value.real), pad(xp.imag(x), pads, value.imag))
    return nn.pad(x, paired(pads, x.ndim), value) if pads else x


def _bordered(x: Array, pads: Sequence[Any], *, reflects: bool) -> Array:
    for axis, (before, after) in enumerate(paired(pads, x.ndim)):
        if before or after:
            last, places = x.shape[axis] - 1, xp.arange(x.shape[axis] + before + after) - before
            x = xp.take(
                x, last - abs(last - abs(places)) if reflects else xp.clip(places, 0, last), axis=axis
            )
    return x


def _register_border(name: str, *, reflects: bool) -> None:
    names = [f"{name}_pad{rank}d" for rank in (1, 2, 3)]
    forward = operator(*names)(lambda x, pads: _bordered(x, pads, reflects=reflects))
    operator(*[f"{name}_backward" for name in names])(
        lambda g, x, pads: adjoint(lambda x: forward(x, pads), x.shape, g)
    )


_register_border("reflection", reflects=True)
_register_border("replication", reflects=False)
