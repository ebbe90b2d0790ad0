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
        """The short sums add half as many again, the operands take half, and there are twice the chunks."""
        short_sums, operands = tile.item_rows * tile.item_columns // 2, tile.item_rows + tile.item_columns
        addresses = (tile.rows + tile.columns) * tile.depth // tile.group_size // 2
        return super().registers(tile, arithmetic) + short_sums - operands + addresses

    def declare_arithmetic(self, builder: Builder, tiling: Tiling) -> list[str]:
        builder.define(STAGED="half4", STAGED_ELEMENT="half", SHORT_SUMS=True)
        # NVIDIA's compiler has halves' operators and casts, but no functions. Intel's fuses only fma().
        halves = "as_half4(chunk)" if builder.capabilities.fp16 else "__builtin_astype(chunk, half4)"
        builder.define(**{f"{name}_DECODE(chunk)": halves for name in "AB"})
        products = "fma(a, b, c)" if builder.capabilities.fp16 else "((a) * (b) + (c))"
        widened = ", ".join(f"(float)(halves).{lane}" for lane in "xyzw")
        builder.define(**{"ADD_PRODUCTS(a, b, c)": products, "WIDENED(halves)": f"(float4)({widened})"})
        builder.function("#pragma OPENCL EXTENSION cl_khr_fp16 : enable")
        return []
