"""Fields: arrays that are described by an expression over strided memory, and need not be stored.

Views change a field's strides and element-wise functions grow its expression, so neither costs a kernel. A
field with one plain load is an ordinary strided tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from anycl.graph.dtypes import INT64
from anycl.graph.primitives import reach, replaced
from anycl.graph.sizes import Shape, Size, current, product, same


@dataclass(eq=False)
class Memory:
    """A buffer of `size` elements, aligned for any vector. The plan decides where it lives."""

    dtype: np.dtype
    size: Size


@dataclass(frozen=True)
class Parameter:
    """A number that each run supplies."""

    number: int


@dataclass(frozen=True, eq=False)
class Displacement:
    """What is known of the operands that are added to a load's address."""

    strides: Shape  # each operand is a multiple of its own
    reach: tuple[Size, Size]  # the lowest and the highest element that the load can come to
    is_gather: bool  # so its strides no longer show how the memory is laid out


@dataclass(frozen=True, eq=False)
class Term:
    """A node of an element-wise expression. `op` is a scalar function, "cast", "bitcast" or one of these:

    load      the element of `memory` at offset + strides . coordinates, plus its operands, which
              `displacement` describes
    position  offset + strides . coordinates itself
    number    `value`: a number, a size or a Parameter
    literal   `value`: a float64 or an int64 that is written into the source
    value     what the kernel has just computed, in an epilogue; of several, the one numbered `value`
    beside    its first operand, after storing its second in `memory` where a load would read
    last      its last operand, after evaluating the others
    """

    op: str
    dtype: np.dtype
    operands: tuple[Term, ...] = ()
    memory: Memory | None = None
    strides: Shape = ()
    offset: Size = 0
    value: Any = None
    displacement: Displacement | None = None

    @property
    def is_strided(self) -> bool:
        return self.op in ("load", "position", "beside")


def integer(value: Size) -> Term:
    return Term("number", INT64, value=value)


def terms_of(roots: Iterable[Term]) -> list[Term]:
    """Every term once, each after its operands."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for operand in term.operands:
                visit(operand)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a dense array whose axes lie in memory in `order`, outermost first."""
    strides: list[Size] = [0] * len(shape)
    stride: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride = stride * shape[axis]
    return tuple(strides)


def _reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """The strides that show the same elements in the shape `new`, if any do."""
    runs: list[tuple[Size, Size]] = []  # the extent and stride of each evenly spaced stretch
    for extent, stride in zip(old, strides, strict=True):
        if extent != 1:
            if runs and same(runs[-1][1], extent * stride):
                extent = runs.pop()[0] * extent
            runs.append((extent, stride))
    result: list[Size] = []
    covered: Size = 1
    for extent in reversed(new):
        if extent == 1:
            result.append(0)
            continue
        result.append(runs[-1][1] * covered)
        covered = covered * extent
        if current(covered) >= current(runs[-1][0]):
            if covered != runs.pop()[0]:
                return None
            covered = 1
    return tuple(reversed(result))


@dataclass(frozen=True, eq=False)
class Field:
    shape: Shape
    term: Term

    @classmethod
    def dense(cls, memory: Memory, shape: Shape, order: Sequence[int] | None = None) -> Field:
        return cls(shape, Term("load", memory.dtype, memory=memory, strides=dense_strides(shape, order)))

    @classmethod
    def fresh(cls, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> Field:
        """A dense tensor in memory of its own."""
        return cls.dense(Memory(dtype, product(shape)), shape, order)

    @property
    def dtype(self) -> np.dtype:
        return self.term.dtype

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_tensor(self) -> bool:
        return self.term.op == "load" and not self.term.operands

    @property
    def memory(self) -> Memory:
        assert self.term.memory is not None
        return self.term.memory

    @property
    def strides(self) -> Shape:
        return self.term.strides

    def terms(self) -> list[Term]:
        return terms_of([self.term])

    def loads(self) -> list[Term]:
        return [term for term in self.terms() if term.op == "load"]

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether this is the whole of its memory, with its axes in `order`."""
        if not (self.is_tensor and same(self.term.offset, 0) and same(self.size, self.memory.size)):
            return False
        pairs = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
        return all(extent == 1 or same(stride, wanted) for extent, stride, wanted in pairs)

    def has_unit_stride(self, axis: int) -> bool:
        return self.is_tensor and (self.shape[axis] == 1 or same(self.strides[axis], 1))

    def memory_order(self) -> list[int]:
        """The axes, outermost first, as they lie in the largest tensor that the field reads."""

        def elements(load: Term) -> int:
            return product_now(
                extent for extent, stride in zip(self.shape, load.strides, strict=True) if current(stride)
            )

        order = list(range(len(self.shape)))
        loads = [load for load in self.loads() if not (load.displacement and load.displacement.is_gather)]
        if loads:
            strides = [abs(current(stride)) for stride in max(loads, key=elements).strides]
            moving = [axis for axis in order if strides[axis] and current(self.shape[axis]) != 1]
            for place, axis in zip(moving, sorted(moving, key=lambda axis: -strides[axis]), strict=True):
                order[place] = axis
            # An axis that does not move must not come between a vector's lanes.
            order.sort(key=lambda axis: current(self.shape[axis]) != 1)
        return order

    def cast(self, dtype: np.dtype) -> Field:
        return self if self.dtype == dtype else Field(self.shape, Term("cast", dtype, (self.term,)))

    def rewritten(self, shape: Shape, change: Callable[[Term], Term]) -> Field:
        """A field of `shape` in which each term has been through `change`."""
        copies: dict[Term, Term] = {}
        for term in self.terms():
            operands = tuple([copies[operand] for operand in term.operands])
            copies[term] = change(replace(term, operands=operands) if operands else term)
        return Field(shape, copies[self.term])

    def _restrided(self, shape: Shape, change: Callable[[Shape], Any], shift: Shape = ()) -> Field:
        def restride(term: Term) -> Term:
            if not term.is_strided:
                return term
            offset = term.offset + sum(
                start * stride for start, stride in zip(shift, term.strides, strict=False)
            )
            return replace(term, strides=tuple(change(term.strides)), offset=offset)

        return self.rewritten(shape, restride)

    def beside(self, other: Field, output: Field) -> Field:
        """This field, whose kernel also stores `other` in the tensor `output`, from the same terms."""
        operands = self.term, other.term
        return Field(self.shape, replace(output.term, op="beside", dtype=self.dtype, operands=operands))

    def transposed(self, axes: Sequence[int]) -> Field:
        return self._restrided(
            tuple(self.shape[axis] for axis in axes), lambda old: [old[axis] for axis in axes]
        )

    def broadcast(self, shape: Shape) -> Field:
        repeated = [extent == 1 for extent in self.shape]
        return self._restrided(
            shape, lambda old: [0 if flag else stride for flag, stride in zip(repeated, old, strict=True)]
        )

    def sliced(self, starts: Shape, steps: Sequence[int], shape: Shape) -> Field:
        return self._restrided(
            shape, lambda old: [stride * step for stride, step in zip(old, steps, strict=True)], starts
        )

    def _displaced(self, term: Term, steps: Mapping[int, Term], *, is_gather: bool) -> Term:
        """A load or a position of this field, taken further along each axis by its `steps`."""
        strides = [term.strides[axis] for axis in steps]
        distances = [
            step if same(stride, 1) else Term("multiply", INT64, (step, integer(stride)))
            for step, stride in zip(steps.values(), strides, strict=True)
        ]
        if term.op == "position":
            return reduce(lambda *pair: Term("add", INT64, pair), distances, term)
        old = term.displacement or Displacement((), reach(term.offset, term.strides, self.shape), False)
        displacement = Displacement((*old.strides, *strides), old.reach, old.is_gather or is_gather)
        return replace(term, operands=(*term.operands, *distances), displacement=displacement)

    def gathered(self, axis: int, index: Term, shape: Shape) -> Field:
        """The elements at `index` along `axis`. No position or earlier index may vary along that axis."""

        def gather(term: Term) -> Term:
            if term.op != "load":
                return term
            moved = self._displaced(term, {axis: index}, is_gather=True)
            return replace(moved, strides=replaced(term.strides, axis, 0))

        return Field(shape, gather(self.term)) if self.term.op == "load" else self.rewritten(shape, gather)

    def shifted(self, corrections: Mapping[int, Term]) -> Field:
        """This field, with a correction added to the coordinate of each of these axes.

        A slice of the result may overhang, as long as the corrections lead back inside.
        """

        def shift(term: Term) -> Term:
            axes = [axis for axis in corrections if term.is_strided and not same(term.strides[axis], 0)]
            steps = {axis: corrections[axis] for axis in axes}
            return self._displaced(term, steps, is_gather=False) if steps else term

        return self.rewritten(self.shape, shift)

    def reshaped(self, shape: Shape) -> Field | None:
        """None if some tensor of the field cannot be seen in that shape."""
        if any(
            term.is_strided and _reshaped_strides(self.shape, term.strides, shape) is None
            for term in self.terms()
        ):
            return None
        return self._restrided(shape, lambda old: _reshaped_strides(self.shape, old, shape))

    def split(self, shape: Shape) -> Field:
        """A reshape that only splits axes or adds and drops ones of size 1, and so always works."""
        field = self.reshaped(shape)
        assert field is not None
        return field


def product_now(sizes: Iterable[Size]) -> int:
    return current(product(map(current, sizes)))


@dataclass(frozen=True, eq=False)
class Epilogue:
    """What a kernel does with each value that it computes: it stores `field` in `output`.

    `field` holds the term "value". `groups` says which of its axes make up each of the kernel's own indices.
    A *paired* one holds values 0 and 1 instead, those of columns 2i and 2i + 1, and has half as many columns.
    """

    field: Field
    output: Field
    groups: Sequence[Sequence[int]]

    @property
    def is_paired(self) -> bool:
        return any(term.op == "value" and term.value is not None for term in self.field.terms())

    def flattened(self) -> Epilogue:
        """The same, for a kernel with a single index that runs over all of these."""
        return replace(self, groups=[[axis for group in self.groups for axis in group]])

    @classmethod
    def plain(cls, output: Field, dtype: np.dtype) -> Epilogue:
        """Store the values of `dtype` as they are, in a tensor with one axis for each index."""
        return cls(
            Field(output.shape, Term("value", dtype)), output, [[axis] for axis in range(len(output.shape))]
        )
