"""One description for matrix products and convolutions, and the loader of their left operand."""

from dataclasses import dataclass, replace

import numpy as np

from anycl.graph.dtypes import FLOAT32, INT32, INT64, computed_as
from anycl.graph.primitives import Window
from anycl.graph.sizes import Shape, Size, product
from anycl.kernels.blocks.format import Packed
from anycl.kernels.codegen.accessors import reader
from anycl.kernels.codegen.builder import Builder
from anycl.kernels.codegen.fields import Field, Term
from anycl.kernels.matmul.prologue import Prologue

GPU_BORDER_LENGTH = 1 << 14


@dataclass(frozen=True, eq=False)
class Patches:
    """Makes [groups, images, height, width, channels] a left operand with a row for each window.

    If it `is_transposed`, the windows make up the depth instead, and the taps and channels the rows.
    """

    window: Window
    before: Shape
    extents: Shape
    outside: int = 0  # what lies round the images; for bytes, their zero point
    is_transposed: bool = False


@dataclass(frozen=True, eq=False)
class Problem:
    """`a` is a [*batch, rows, depth] tensor, or images. The epilogue's indices are batch, row and column."""

    a: Field
    b: Field  # [*batch, depth, columns]
    dtype: np.dtype  # of the result
    patches: Patches | None = None
    needed: str | None = None  # "lower" or "upper", if the rest of the result may be anything
    prologue: Prologue | None = None  # for the portable GPU tiles alone
    border: Field | None = None  # a run of the patches' `outside`, for a loader that can only copy
    packed: Packed | None = None  # if given, `b` only says what these weights are unpacked to

    def with_operands(self, a: Field, b: Field) -> "Problem":
        """The same product of other tensors, which are repeated over the batch where they have sizes of 1."""
        a, b = (tensor.broadcast((*self.batch, *tensor.shape[len(self.batch) :])) for tensor in (a, b))
        return replace(self, a=a, b=b)

    @property
    def sums(self) -> np.dtype:
        return computed_as(self.dtype)

    @property
    def batch(self) -> Shape:
        return self.b.shape[:-2]

    @property
    def rows(self) -> Size:
        if self.patches and self.patches.is_transposed:
            return product(self.patches.window.size) * self.a.shape[4]
        return self.a.shape[1] * product(self.patches.extents) if self.patches else self.a.shape[-2]

    @property
    def depth(self) -> Size:
        return self.b.shape[-2]

    @property
    def columns(self) -> Size:
        return self.b.shape[-1]

    @property
    def extents(self) -> Shape:
        return product(self.batch), self.rows, self.columns, self.depth

    @property
    def work(self) -> Size:
        return 2 * product(self.extents)


def declare_operand(builder: Builder, name: str, tensor: Field, batch_rank: int) -> None:
    """Declare the pointer `name`, and `name`_start, which gives the offset of one matrix of the batch."""
    builder.tensor(name, tensor.shape, tensor.term)
    starts = Field(tensor.shape[:batch_rank], Term("position", INT64, strides=tensor.strides[:batch_rank]))
    reader(builder, f"{name}_start", starts, {"batch": range(batch_rank)}, 1)


def declare_problem(builder: Builder, problem: Problem) -> None:
    """Declare the sizes, and what patches.cl needs if the left operand is images."""
    builder.sizes(rows=problem.rows, columns=problem.columns, depth=problem.depth)
    plain = "((a) * (b) + (c))"
    builder.define(**{"ACCUMULATE(a, b, c)": "MULTIPLY_ADD(a, b, c)" if problem.sums == FLOAT32 else plain})
    builder.define(PATCHES=problem.patches is not None)
    builder.define(PATCHES_TRANSPOSED=problem.patches is not None and problem.patches.is_transposed)
    reaches = {None: "1", "lower": "((left) < (top) + (height))", "upper": "((top) < (left) + (width))"}
    builder.define(**{"IS_NEEDED(top, height, left, width)": reaches[problem.needed]})
    if patches := problem.patches:
        (_, _, height, width, channels), window = problem.a.shape, patches.window
        _, image_stride, y_stride, x_stride, _ = problem.a.strides
        builder.sizes(
            height=height, width=width, image_stride=image_stride, y_stride=y_stride, x_stride=x_stride
        )
        builder.sizes(top=patches.before[0], left=patches.before[1])
        builder.sizes(step_y=window.strides[0], step_x=window.strides[1])
        builder.sizes(dilation_y=window.dilations[0], dilation_x=window.dilations[1])
        builder.define(HAS_OUTSIDE=patches.outside != 0, BORDER_LENGTH=GPU_BORDER_LENGTH)
        if patches.outside:
            builder.number("outside_value", patches.outside, INT32)
        if problem.border:
            builder.pointer("border", problem.border.memory)
        builder.divisor("out_height", patches.extents[0])
        builder.divisor("out_width", patches.extents[1])
        builder.divisor("channels", channels)
        builder.divisor("window_width", window.size[1])
