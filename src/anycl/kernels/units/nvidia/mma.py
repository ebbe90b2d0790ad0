"""NVIDIA's mma.sync, with which a warp multiplies fragments that it holds in registers."""

from functools import partial

from anycl.graph.sizes import current
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import storage_type
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Tiling
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities

ITEMSIZES = {"float16": 2, "bfloat16": 2, "tf32": 4, "float64": 8}
_FORMS = {
    "float16": "m16n8k16.row.col.f32.f16.f16.f32",
    "bfloat16": "m16n8k16.row.col.f32.bf16.bf16.f32",
    "tf32": "m16n8k8.row.col.f32.tf32.tf32.f32",
    "float64": "m16n8k8.row.col.f64.f64.f64.f64",
}
_ATTENTION_LOCAL_MEMORY = 96 << 10  # that every chip with the unit has

_tile = partial(Tile, "mma", lanes=32)
_TILES = {
    _tile(128, 128, 128, 64, 64, stages=3): 0.5,
    _tile(128, 64, 128, 64, 32, stages=3): 0.4,
    _tile(64, 64, 128, 32, 32, stages=4): 0.3,
}
_FLOAT64_TILES = {
    _tile(128, 64, 128, 32, 64, stages=3): 0.8,
    _tile(64, 64, 128, 32, 32, stages=3): 0.75,
    _tile(128, 128, 128, 64, 32, stages=3): 0,
}


def templates(*names: str) -> list[str]:
    return [f"units/nvidia/{name}" for name in names]


def define_fragments(builder: Builder, arithmetic: str) -> None:
    """What fragments.cl needs."""
    is_double = arithmetic == "float64"
    builder.define(
        MMA_FORM=f'"{_FORMS[arithmetic]}"', SUMS_ARE_DOUBLE=is_double, SUM_BYTES=8 if is_double else 4
    )
    builder.define(
        SUM_REGISTER='"d"' if is_double else '"f"', FRAGMENT_REGISTER='"d"' if is_double else '"r"'
    )


def blocks_that_fit(attention: Attention, form: str, sizes: list[tuple[int, int]], room: int) -> list[Blocks]:
    """Those counts of queries and keys whose tiles fit the registers, and `room` bytes of local memory."""
    itemsize, depths = attention.values.dtype.itemsize, (attention.extents[3], attention.values.shape[-1])
    # Local memory holds rows of 128 bytes.
    row, value_row = (-(-current(depth) * itemsize // 128) * 128 for depth in depths)
    return [
        Blocks(form, queries, keys, 2 * queries, on_unit=True)
        for queries, keys in sizes
        if (queries + keys) * row + keys * value_row <= room and keys + depths[1] <= 320
    ]


def padded_value_depth(attention: Attention) -> int:
    return -(-current(attention.values.shape[-1]) // 16) * 16


class Mma(Unit):
    name = "mma"
    arithmetics: tuple[str, ...] = tuple(_FORMS)

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        if arithmetic == "float64":
            # Other generations lack this shape, or have few float64 units of any kind.
            return capabilities.inline_ptx in (90, 100)
        return capabilities.inline_ptx >= 80

    def tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        return _FLOAT64_TILES if arithmetic == "float64" else _TILES

    def pace(
        self, tile: Tile, arithmetic: str, turns: int, capabilities: Capabilities
    ) -> tuple[float, float]:
        return {2: 4096, 4: 2048, 8: 128}[ITEMSIZES[arithmetic]], 200

    def product_kernel(self, tiling: Tiling) -> Kernel:
        builder = tiling.start(self.store_width(tiling))
        define_fragments(builder, tiling.arithmetic)
        builder.define(STAGES=tiling.tile.stages)
        return tiling.finish(
            builder,
            self.store_width(tiling),
            "units/nvidia/matmul/copying",
            templates("shuffle", "matmul/mma", "matmul/ring", "matmul/finish", "matmul/pipeline"),
            before_loader=templates("fragments"),
            work=tiling.problem.work // 4,
            linkable=True,
        )

    def store_width(self, tiling: Tiling) -> int:
        """The epilogue stores 16 bytes at a time where it can."""
        return 8 if tiling.epilogue.output.dtype.itemsize == 2 and tiling.problem.sums.itemsize == 4 else 4

    def attention_blocks(self, attention: Attention, capabilities: Capabilities) -> list[Blocks]:
        sizes = [(64, 32), (64, 64), (128, 32)]
        if attention.values.dtype.itemsize == 2:
            sizes = [(64, 64), (64, 32), (128, 64), (32, 64)]
        return blocks_that_fit(attention, "mma", sizes, _ATTENTION_LOCAL_MEMORY)

    def declare_attention(self, builder: Builder, attention: Attention, blocks: Blocks) -> list[str]:
        dtype, arithmetic = attention.values.dtype, attention.arithmetic(blocks.on_unit)
        define_fragments(builder, arithmetic)
        builder.define(STORED=storage_type(dtype), ELEMENT_BYTES=dtype.itemsize)
        builder.define(PAIR_TYPE='"f16x2"' if arithmetic == "float16" else '"bf16x2"')
        builder.define(COLUMNS=padded_value_depth(attention))
        names = "attention/tiles", f"attention/{blocks.form}", "attention/skeleton"
        return templates("shuffle", "fragments", *names)
