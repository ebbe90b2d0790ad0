"""Packed half arithmetic in the portable tile, which many GPUs run at twice the rate of floats.

Halves cannot hold a long sum, so each slice of the depth is summed as halves and then added to float sums.
"""

from anycl.kernels.codegen.builder import Builder
from anycl.kernels.matmul.portable import Portable
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Tiling
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities

# Their drivers do not list cl_khr_fp16. NVIDIA's compiles halves anyway, and the probe tries Apple's.
_UNLISTED = ("nvidia", "apple")


class Half(Portable, Unit):
    name = "half"
    arithmetics = ("float16-fast",)
    instruction = r"v_(pk_)?(fma|mad|mac)\w*_f16|mad:hf|HFMA2"
    packing = 2

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return capabilities.uses_work_groups and (capabilities.fp16 or capabilities.vendor in _UNLISTED)

    def registers(self, tile: Tile, arithmetic: str) -> int:
        """The short sums take half as many again as the sums, and the operands only half as many."""
        short_sums, operands = tile.item_rows * tile.item_columns // 2, tile.item_rows + tile.item_columns
        return super().registers(tile, arithmetic) + short_sums - operands

    def declare_arithmetic(self, builder: Builder, tiling: Tiling) -> list[str]:
        builder.function("#pragma OPENCL EXTENSION cl_khr_fp16 : enable")
        builder.define(STAGED="half4", STAGED_ELEMENT="half", ADD_PRODUCTS="fma")
        builder.define(SHORT_SUMS=True, WIDENED="convert_float4")
        builder.define(**{f"{name}_DECODE(chunk)": "as_half4(chunk)" for name in "AB"})
        return []
