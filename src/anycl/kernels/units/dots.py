"""Units that add the products of four pairs of bytes to an int. They are rows of data over dots.cl."""

from dataclasses import dataclass, replace

import numpy as np

from anycl.graph.dtypes import INT8, INT32, UINT8
from anycl.kernels.codegen.builder import Builder
from anycl.kernels.codegen.c_types import value_type
from anycl.kernels.codegen.source import template
from anycl.kernels.matmul.portable import Portable
from anycl.kernels.matmul.tiling import Tiling
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities

DOT_ARITHMETIC = "int8-dot"
DOT_DEPTH = 4
_LARGEST_SMALL_RIGHT = 64


def left_dtype(capabilities: Capabilities) -> np.dtype:
    """Every GPU's unit takes two signed operands. On a CPU the left one is unsigned."""
    return INT8 if capabilities.uses_work_groups else UINT8


@dataclass(frozen=True, eq=False, kw_only=True)
class DotUnit(Portable, Unit):
    """In a product's tile, four neighbours along the depth take the place of one float."""

    name: str
    instruction: str
    feature: str = ""  # the one of `Capabilities.dot_features` that it needs
    # Adds the products of the bytes of `left` and `right` to `sums`: ints on a GPU, and vectors on a CPU.
    statement: str
    small_statement: str = ""  # a quicker one for left bytes of 0 to 127, or right ones of -64 to 64
    declarations: str = ""  # the template that those need
    unpacks: bool = False  # it widens the bytes first, and so needs more registers
    has_halves: bool = False  # its declarations can multiply a word in two halves, as matmul/cpu.cl asks

    arithmetics = (DOT_ARITHMETIC,)
    packing = step_depth = DOT_DEPTH

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return self.feature in capabilities.dot_features

    def is_proven(self, capabilities: Capabilities) -> bool:
        return not capabilities.uses_work_groups

    def for_weights(self, weights: np.ndarray) -> "DotUnit":
        """Quantisers keep weights to 7 bits on request, just so that the quicker statement is exact."""
        if max(-int(weights.min()), int(weights.max())) > _LARGEST_SMALL_RIGHT:
            return self
        return replace(self, statement=self.small_statement, unpacks=True, has_halves=False)

    def declare(self, builder: Builder, width: int) -> None:
        """Define `add_dots` and `add_small_dots` for `width` ints: on a CPU, one of its whole vectors."""
        builder.define(DOTS=value_type(INT32, width), DOT_WIDTH=width, ADD_DOTS=self.statement)
        builder.define(ADD_SMALL_DOTS=self.small_statement or "sums = add_dots(left, right, sums)")
        builder.lanes("EACH_DOT", width)
        for name in filter(None, (self.declarations, "units/dots")):
            builder.function(template(name))

    def declare_arithmetic(self, builder: Builder, tiling: Tiling) -> list[str]:
        self.declare(builder, 4)
        builder.define(STAGED="int4", STAGED_ELEMENT="int", ADD_PRODUCTS="add_dots", SHORT_SUMS=False)
        builder.define(**{f"{name}_DECODE(chunk)": "as_int4(chunk)" for name in "AB"})
        return []
