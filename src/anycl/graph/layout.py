"""Where the elements of a view lie among those of its base, which count in row-major order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anycl.graph import primitives
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, Size, current


def _equal(left: Size, right: Size) -> bool:
    # Sizes that differ only make a reshape a copy, which is no reason to guard a plan.
    return current(left) == current(right) and left == right


class Layout(NamedTuple):
    offset: Size
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, shape: Shape, offset: Size = 0) -> Layout:
        return cls(offset, shape, primitives.dense_strides(shape))

    @property
    def is_dense(self) -> bool:
        return primitives.is_dense(self.shape, self.strides)

    @property
    def repeats(self) -> bool:
        """Whether an axis is broadcast."""
        return 0 not in self.shape and any(
            current(stride) == 0 and count != 1
            for count, stride in zip(self.shape, self.strides, strict=True)
        )

    def sliced(self, starts: Shape, steps: Sequence[int], counts: Shape) -> Layout:
        offset, strides = self.offset, []
        for start, step, stride in zip(starts, steps, self.strides, strict=True):
            offset += start * stride
            strides.append(step * stride)
        return Layout(offset, counts, tuple(strides))

    def permuted(self, order: Sequence[int]) -> Layout:
        shape, strides = self.shape, self.strides
        return Layout(
            self.offset, tuple([shape[axis] for axis in order]), tuple([strides[axis] for axis in order])
        )

    def broadcast(self, shape: Shape) -> Layout:
        kept = [0 if count == 1 else stride for count, stride in zip(self.shape, self.strides, strict=True)]
        return Layout(self.offset, shape, (*[0] * (len(shape) - len(kept)), *kept))

    def reshaped(self, shape: Shape) -> Layout | None:
        """None where no strides can say it, and NumPy's reshape copies too."""
        if 0 in shape:
            return Layout.dense(shape)
        runs: list[tuple[Size, Size]] = []  # the count and stride of each evenly spaced group of axes
        for count, stride in zip(self.shape, self.strides, strict=True):
            if count == 1:
                continue
            if runs and _equal(runs[-1][1], count * stride):
                count *= runs.pop()[0]
            runs.append((count, stride))
        strides: list[Size] = []
        left: Size = 1
        stride = 1
        for count in reversed(shape):
            if left == 1 and count != 1:
                left, stride = runs.pop()
            if current(left) % current(count) or left % count != 0:
                return None
            strides.append(stride)
            left, stride = left // count, stride * count
        return Layout(self.offset, shape, tuple(reversed(strides)))

    def read(self, base: Node) -> Node:
        return primitives.strided(base, self.offset, self.strides, self.shape)

    def write(self, base: Node, value: Node) -> Node:
        return primitives.strided_update(base, value, self.offset, self.strides)
