"""NVIDIA's mma.sync, with which a warp multiplies fragments that it holds in registers."""

from dataclasses import replace
from functools import partial
from typing import Any

from anycl.graph.dtypes import FLOAT16, is_float
from anycl.graph.sizes import current
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.builder import Builder, Kernel
from anycl.kernels.codegen.c_types import storage_type
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Tiling
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities

ITEMSIZES = {"float16": 2, "bfloat16": 2, "tf32": 4, "float64": 8, "int8": 1}
_FORMS = {
    "float16": "m16n8k16.row.col.f32.f16.f16.f32",
    "bfloat16": "m16n8k16.row.col.f32.bf16.bf16.f32",
    "tf32": "m16n8k8.row.col.f32.tf32.tf32.f32",
    "float64": "m16n8k8.row.col.f64.f64.f64.f64",
    "int8": "m16n8k32.row.col.s32.s8.s8.s32",
}
_TURING_FORMS = {"float16": "m16n8k8.row.col.f32.f16.f16.f32", "int8": "m8n8k16.row.col.s32.s8.s8.s32"}
SUM_REGISTERS = {"float64": "d", "int8": "r"}  # the letter that assembly has for a sum, where that is not "f"
_TURING, _AMPERE, _HOPPER = 75, 80, 90
# Hopper's driver allows a kernel more local memory than it reports. Other chips' may, so the tuner tries it.
_UNREPORTED_LOCAL_MEMORY = 96 << 10
_RESERVED_BYTES = 1024  # of local memory, for the driver, a ballot and a chain's ticket

_tile = partial(Tile, "mma", lanes=32)
_LARGE_TILES = {
    _tile(128, 128, 128, 64, 64, stages=3): 0.5,
    _tile(128, 64, 128, 64, 32, stages=3): 0.4,
    _tile(64, 64, 128, 32, 32, stages=4): 0.3,
}
# Within the 48 KB that the driver reports, of which it takes a few bytes itself.
_SMALL_TILES = {
    _tile(128, 128, 64, 64, 64, stages=2): 0.45,
    _tile(128, 64, 64, 64, 32, stages=3): 0.38,
    _tile(64, 64, 64, 32, 32, stages=4): 0.28,
    _tile(128, 128, 64, 64, 32, stages=2): 0,
    _tile(64, 128, 64, 32, 64, stages=3): 0,
    _tile(64, 64, 128, 32, 32, stages=2): 0,
}
# Turing cannot copy to local memory in the background, so more than two stages gain nothing.
_TURING_TILES = {replace(tile, stages=2): share for tile, share in _SMALL_TILES.items()}
_FLOAT64_TILES = {
    _tile(128, 64, 128, 32, 64, stages=3): 0.8,
    _tile(64, 64, 128, 32, 32, stages=3): 0.75,
    _tile(128, 128, 128, 64, 32, stages=3): 0,
}


def templates(*names: str) -> list[str]:
    return [f"units/nvidia/{name}" for name in names]


def define_fragments(builder: Builder, arithmetic: str) -> None:
    """What fragments.cl needs."""
    is_double, is_turing = arithmetic == "float64", builder.capabilities.inline_ptx < _AMPERE
    form = (_TURING_FORMS if is_turing else _FORMS)[arithmetic]
    builder.define(MMA_FORM=f'"{form}"', IS_TURING=is_turing, OF_BYTES=arithmetic == "int8")
    builder.define(SUMS_ARE_DOUBLE=is_double, SUM_BYTES=8 if is_double else 4)
    builder.define(SUM_REGISTER=f'"{SUM_REGISTERS.get(arithmetic, "f")}"')
    builder.define(FRAGMENT_REGISTER='"d"' if is_double else '"r"')


def unpacking(builder: Builder, tiling: Tiling) -> list[str]:
    """The template that fills the ring with block-quantised weights, if the product has those."""
    if not (packed := tiling.problem.packed):
        return []
    points = packed.format.zero_point_dtype
    in_halves = tiling.problem.b.dtype == packed.format.scale_dtype == FLOAT16
    builder.define(UNPACKS_IN_HALVES=in_halves and not (points is not None and is_float(points)))
    return templates("matmul/unpacking")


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
    instruction = "[HDI]MMA"
    can_be_chained = True
    arithmetics: tuple[str, ...] = tuple(_FORMS)

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        if arithmetic == "float64":
            # Other generations lack this shape, or have few float64 units of any kind.
            return capabilities.inline_ptx in (90, 100)
        return capabilities.inline_ptx >= (_TURING if arithmetic in _TURING_FORMS else _AMPERE)

    def is_proven(self, capabilities: Capabilities) -> bool:
        return capabilities.inline_ptx == _HOPPER

    def tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        if arithmetic == "float64":
            return _FLOAT64_TILES
        if capabilities.inline_ptx < _AMPERE:
            return _TURING_TILES
        return _LARGE_TILES if self.is_proven(capabilities) else _SMALL_TILES | dict.fromkeys(_LARGE_TILES, 0)

    def pace(
        self, tile: Tile, arithmetic: str, turns: int, capabilities: Capabilities
    ) -> tuple[float, float]:
        return {1: 8192, 2: 4096, 4: 2048, 8: 128}[ITEMSIZES[arithmetic]], 200 * (1 + (arithmetic == "int8"))

    def product_kernel(self, tiling: Tiling) -> Kernel:
        width = self.store_width(tiling)
        builder = tiling.start(width)
        define_fragments(builder, tiling.arithmetic)
        builder.define(STAGES=tiling.tile.stages, SLICE_BYTES=tiling.tile.depth)
        names = templates("shuffle", "matmul/mma", "matmul/ring", "matmul/finish")
        options: dict[str, Any] = {"work": tiling.problem.work // 4, "linkable": True}
        options["before_loader"] = templates("fragments")
        if tiling.capabilities.inline_ptx < _AMPERE:
            names += templates("matmul/turing")
            return tiling.finish_staged(builder, width, "units/nvidia/matmul/copying", names, **options)
        names += [*unpacking(builder, tiling), *templates("matmul/pipeline")]
        return tiling.finish(builder, width, templates("matmul/copying"), names, **options)

    def store_width(self, tiling: Tiling) -> int:
        """The epilogue stores 16 bytes at a time where it can."""
        return 8 if tiling.epilogue.output.dtype.itemsize <= 2 and tiling.problem.sums.itemsize == 4 else 4

    def attention_blocks(self, attention: Attention, capabilities: Capabilities) -> list[Blocks]:
        sizes = [(64, 32), (64, 64), (128, 32)]
        if attention.values.dtype.itemsize == 2:
            sizes = [(64, 64), (64, 32), (128, 64), (32, 64)]
        large = blocks_that_fit(attention, "mma", sizes, _UNREPORTED_LOCAL_MEMORY)
        if self.is_proven(capabilities):
            return large
        room = capabilities.local_memory - _RESERVED_BYTES
        small = blocks_that_fit(attention, "mma", [*sizes, (32, 32), (32, 16)], room)
        has_more = small and capabilities.inline_ptx >= _AMPERE
        return list(dict.fromkeys(small + large)) if has_more else small

    def declare_attention(self, builder: Builder, attention: Attention, blocks: Blocks) -> list[str]:
        dtype, arithmetic = attention.values.dtype, attention.arithmetic(blocks.on_unit)
        define_fragments(builder, arithmetic)
        builder.define(STORED=storage_type(dtype), ELEMENT_BYTES=dtype.itemsize)
        builder.define(PAIR_TYPE='"f16x2"' if arithmetic == "float16" else '"bf16x2"')
        builder.define(COLUMNS=padded_value_depth(attention))
        names = "attention/tiles", f"attention/{blocks.form}", "attention/skeleton"
        return templates("shuffle", "fragments", *names)
