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

_IN_VECTORS = {
    "STAGED": "half4",
    "STAGED_ELEMENT": "half",
    "A_DECODE(chunk)": "as_half4(chunk)",
    "B_DECODE(chunk)": "as_half4(chunk)",
    "ADD_PRODUCTS(a, b, c)": "fma(a, b, c)",  # Intel's compiler fuses nothing else
    "WIDENED": "convert_float4",
}
# NVIDIA's compiler has halves' operators but none of their functions, and it fails on vectors of four.
_IN_PAIRS = {
    "STAGED": "ushort4",
    "STAGED_ELEMENT": "ushort",
    "A_DECODE(chunk)": "chunk",
    "B_DECODE(chunk)": "chunk",
    "PAIR(bits)": "__builtin_astype(bits, half2)",
    "PAIR_SUM(a, b, c)": "__builtin_astype(PAIR(a) * PAIR(b) + PAIR(c), ushort2)",
    "ADD_PRODUCTS(a, b, c)": "(ushort4)(PAIR_SUM((a).lo, (b).lo, (c).lo), PAIR_SUM((a).hi, (b).hi, (c).hi))",
    "WIDENED": "from_half_float4",
}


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
        builder.define(SHORT_SUMS=True, **_IN_VECTORS if builder.capabilities.fp16 else _IN_PAIRS)
        builder.function("#pragma OPENCL EXTENSION cl_khr_fp16 : enable")
        return []
