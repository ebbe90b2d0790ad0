"""AMD's fdot2, which adds the products of two pairs of halves to a float, in the portable tile."""

import re

import numpy as np

from anycl.kernels.codegen.builder import Builder
from anycl.kernels.matmul.portable import Portable
from anycl.kernels.matmul.tiling import Tiling
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities

_CHIPS = r"gfx90[68a]|gfx9[45][0-9a-f]|gfx101[12]|gfx1(03|1[05]|20)[0-9a-f]"


class Fdot2(Portable, Unit):
    """A pair of neighbours along the depth takes the place of one float."""

    name = "fdot2"
    arithmetics = ("float16",)
    instruction = r"v_(dual_)?dot2\w*_f32_f16"
    packing = step_depth = 2

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return re.fullmatch(_CHIPS, capabilities.amd_builtins) is not None

    def loads_across_lines(self, dtype: np.dtype) -> bool:
        return False

    def declare_arithmetic(self, builder: Builder, tiling: Tiling) -> list[str]:
        builder.define(STAGED="uint4", STAGED_ELEMENT="uint", ADD_PRODUCTS="add_pairs", SHORT_SUMS=False)
        builder.define(**{f"{name}_DECODE(chunk)": "as_uint4(chunk)" for name in "AB"})
        return ["units/amd/fdot2"]
