"""How a tensor's elements are found in the value that its storage holds.

PyTorch sees a storage as a row of elements, and a tensor as strides over it. The value may lie in another
order: images stay channels-last, as our kernels want them, whatever their strides say.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import anycl.array as xp
from anycl.array.core import Array, ComplexArray
from anycl.array.promotion import real_dtype
from anycl.aten.dtypes import numpy_dtype
from anycl.graph import primitives
from anycl.graph.layout import Layout
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Shape

Axes = tuple[int, ...]

_KEEP_AXES = frozenset({"map", "cast", "concat", "update", "slice", "gather", "overwrite"})


class Form(NamedTuple):
    """A node of `stored_shape`, taken in `shape` and transposed by `axes`, is the row-major storage."""

    stored_shape: Shape
    dtype: np.dtype
    shape: Shape
    axes: Axes

    @classmethod
    def plain(cls, node: Node) -> "Form":
        return cls(node.shape, node.dtype, node.shape, tuple(range(node.ndim)))

    def storage(self, node: Node) -> Node:
        return primitives.transpose(primitives.reshape(node, self.shape), self.axes)


class Place(NamedTuple):
    """All that says how a tensor is read, but for the values. A plain tuple of these is quicker to make."""

    form: Form
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_conjugated: bool
    is_negated: bool

    def real_layout(self) -> Layout:
        if not self.dtype.is_complex:
            return Layout(self.offset, tuple(self.shape), self.strides)
        return Layout(2 * self.offset, (*self.shape, 2), (*[2 * stride for stride in self.strides], 1))

    def storage(self, x: Array) -> Node:
        whole, dtype = self.form.storage(x.node), real_dtype(numpy_dtype(self.dtype))
        if whole.dtype == dtype:
            return whole
        flat = xp.reshape(x.like(whole), -1)
        spare = flat.size % max(dtype.itemsize // flat.dtype.itemsize, 1)
        return flat[: flat.size - spare].view(dtype).node

    def signed(self, x: Array) -> Array:
        x = xp.conj(x) if self.is_conjugated else x
        return -x if self.is_negated else x


def _viewed(whole: Node, layout: Layout) -> Node:
    """As `layout.read`, but with broadcasts and slices spelt as such, since transposes pass through those."""
    offset, shape, strides = layout
    if 0 in shape:
        return primitives.fill(0, shape, whole.dtype)
    if layout.repeats:
        distinct = tuple(count if stride else 1 for count, stride in zip(shape, strides, strict=True))
        return primitives.broadcast(_viewed(whole, Layout(offset, distinct, strides)), shape)
    if len(shape) == whole.ndim > 0 and strides == primitives.dense_strides(whole.shape):
        starts = tuple(map(int, np.unravel_index(offset, whole.shape)))  # type: ignore[arg-type]
        if all(start + count <= size for start, count, size in zip(starts, shape, whole.shape, strict=True)):
            return primitives.slice_(whole, starts, (1,) * whole.ndim, shape)
    return layout.read(whole)


def read(place: Place, stored: Array) -> Array:
    view = stored.like(_viewed(place.storage(stored), place.real_layout()))
    return place.signed(ComplexArray(view) if place.dtype.is_complex else view)


def stride_order(strides: Sequence[Any]) -> Axes:
    """The axes from the outermost to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def dense_strides(shape: Sequence[int], order: Axes) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill a stretch of memory, in any order of the axes."""
    expected = dense_strides(shape, stride_order(strides))
    return all(count == 1 or a == b for count, a, b in zip(shape, strides, expected, strict=True))


def natural_order(node: Node) -> Axes:
    """The order of axes in which `node` is cheapest to store: channels-last if it comes of such images."""
    rank = node.ndim
    if rank >= 3:
        channels_first = (0, rank - 1, *range(1, rank - 1))
        for source in in_order([node], lambda other: other.op not in _KEEP_AXES or other.static):
            if source.op == "transpose" and source["axes"] == channels_first and not source.static:
                return primitives.inverse(channels_first)
    return tuple(range(rank))


def permuted(node: Node, order: Axes) -> Node:
    """A transpose, which is done ahead of any element-wise work, where it is likely to cancel."""
    if order == tuple(range(node.ndim)):
        return node
    copies: dict[Node, Node] = {}
    for member in in_order([node], lambda other: other.op not in ("map", "cast")):
        if member.op in ("map", "cast"):
            inputs = [copies[source] for source in member.inputs]
            copies[member] = Node(member.op, inputs, inputs[0].shape, member.dtype, member.attributes)
        else:
            copies[member] = primitives.transpose(member, order)
    return copies[node]


def form_of(stored: Node, order: Axes, strides: Sequence[int]) -> tuple[Node, Form]:
    """For a value whose axes were put in `order`, to be seen through dense `strides`."""
    inverse, base = primitives.inverse(order), primitives.unreshaped(stored)
    axes = (*[inverse[axis] for axis in stride_order(strides)], *range(len(strides), stored.ndim))
    return base, Form(base.shape, base.dtype, stored.shape, axes)


def whole(value: Array, strides: Sequence[int]) -> tuple[Node, Form]:
    """What a storage holds if `value`, with dense `strides`, is all of it."""
    node = value._real.node
    order = tuple(range(node.ndim)) if isinstance(value, ComplexArray) else natural_order(node)
    return form_of(permuted(node, order), order, strides)


def written(place: Place, stored: Array, value: Array) -> tuple[Node, Form]:
    """What a storage holds after a write to one of its tensors."""
    layout, value = place.real_layout(), place.signed(value)
    if value.size == 0:
        return stored.node, place.form
    if layout.repeats:
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory "
            "location. Please clone() the tensor before performing the operation."
        )
    nbytes = stored.size * stored.dtype.itemsize
    if value.size * value.dtype.itemsize == nbytes and is_dense(place.shape, place.strides):
        return whole(value, place.strides)
    node = layout.write(place.storage(stored), value._real.node)
    return node, Form.plain(node)
