"""AMD's dot products of bytes. RDNA 3 replaced sdot4 by one that is told each operand's sign."""

import re
from dataclasses import dataclass

from anycl.kernels.units.dots import DotUnit
from anycl.runtime import Capabilities


@dataclass(frozen=True, eq=False, kw_only=True)
class _AmdDot(DotUnit):
    chips: str  # a pattern

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return re.fullmatch(self.chips, capabilities.amd_builtins) is not None


SDOT4 = _AmdDot(
    name="sdot4",
    chips="gfx90[68a]|gfx9[45][0-9a-f]|gfx101[12]|gfx103[0-9a-f]",
    instruction="v_dot4c?_i32_i8",
    statement="sums = __builtin_amdgcn_sdot4(left, right, sums, false)",
)
SUDOT4 = _AmdDot(
    name="sudot4",
    chips="gfx1(1[05]|20)[0-9a-f]",
    instruction="v_dot4_i32_iu8",
    statement="sums = __builtin_amdgcn_sudot4(true, left, true, right, sums, false)",
)
