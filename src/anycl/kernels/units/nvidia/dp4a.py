"""NVIDIA's dot product of bytes, from Pascal's second chip on."""

from anycl.kernels.units.dots import DotUnit
from anycl.runtime import Capabilities


class _Dp4a(DotUnit):
    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return capabilities.inline_ptx >= 61

    def is_proven(self, capabilities: Capabilities) -> bool:
        return capabilities.inline_ptx == 90


DP4A = _Dp4a(
    name="dp4a",
    instruction="IDP",
    statement='asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sums) : "r"(left), "r"(right))',
)
