"""Hopper's wgmma, with which four warps multiply from local memory, and the TMA that can feed it."""

from functools import partial

import numpy as np

from anycl.graph.sizes import derive
from anycl.kernels.attention.blocks import Blocks
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.builder import LARGEST_32_BIT_SIZE, Builder, Kernel
from anycl.kernels.codegen.fields import Memory
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Tiling, along_depth
from anycl.kernels.units.nvidia.mma import (
    ITEMSIZES,
    SUM_REGISTERS,
    Mma,
    blocks_that_fit,
    define_fragments,
    padded_value_depth,
    templates,
    unpacking,
)
from anycl.runtime import Capabilities

_FORMS = {
    "float16": "k16.f32.f16.f16",
    "bfloat16": "k16.f32.bf16.bf16",
    "tf32": "k8.f32.tf32.tf32",
    "int8": "k32.s32.s8.s8",
}
_MAP_WORDS = 32  # of a TMA's description of a tensor
_ATTENTION_LOCAL_MEMORY = 224 << 10

_tile = partial(Tile, "wgmma", lanes=128)
_TALL_TILE = _tile(256, 128, 128, 128, 128, stages=4, loaders=128)
_TILES = {
    _tile(128, 256, 128, 64, 256, stages=4, loaders=128): 0.9,
    _tile(128, 192, 128, 64, 192, stages=4, loaders=128): 0.84,
    _tile(128, 128, 128, 128, 128, stages=6, teams=2, loaders=128): 0.8,
    _tile(128, 64, 128, 128, 64, stages=8, teams=2, loaders=128): 0.7,
    _tile(64, 128, 128, 64, 128, stages=8, teams=2, loaders=128): 0.66,
    _tile(64, 64, 128, 64, 64, stages=6, loaders=128, resident=2): 0.52,
    _tile(64, 256, 128, 64, 256, stages=4, teams=2, loaders=128): 0,
    _TALL_TILE: 0,
    _tile(128, 128, 128, 64, 128, stages=6, loaders=128): 0,
    _tile(64, 128, 128, 64, 128, stages=4, loaders=128, resident=2): 0,
    _tile(128, 128, 128, 64, 128, stages=3, resident=2): 0,
    _tile(128, 64, 128, 64, 64, stages=3, resident=3): 0,
    _tile(128, 64, 128, 64, 64, stages=4, resident=2): 0,
    _tile(64, 128, 128, 64, 128, stages=3, resident=3): 0,
    _tile(64, 64, 128, 64, 64, stages=5): 0,
    _tile(64, 64, 128, 64, 64, stages=3, resident=4): 0,
}


def _suits_tma(problem: Problem) -> bool:
    """It takes matrices, not patches, and no stride that goes backwards or repeats a line."""
    return (
        problem.patches is None
        and all(
            tensor.memory.size <= LARGEST_32_BIT_SIZE  # its coordinates are ints
            and all(stride >= 0 for stride in tensor.strides[:-2])
            and all(
                extent > 1 and stride > 0
                for extent, stride in zip(tensor.shape[-2:], tensor.strides[-2:], strict=True)
            )
            for tensor in (problem.a, problem.b)
        )
    )


def _define_wgmma(builder: Builder, name: str, arithmetic: str, columns: int, rest: str) -> None:
    """Define the instruction `name`_WGMMA, which has `rest` after its sums, and their `name`_OPERANDS."""
    numbers = range(columns // 2)
    instruction = f"wgmma.mma_async.sync.aligned.m64n{columns}{_FORMS[arithmetic]}"
    registers = ", ".join(f"%{number}" for number in numbers)
    letter = SUM_REGISTERS.get(arithmetic, "f")
    operands = ", ".join(f'"+{letter}"(band[{number // 4}][{number % 4}])' for number in numbers)
    builder.define(**{f"{name}_WGMMA": f'"{instruction} {{{registers}}}, {rest};"'})
    builder.define(**{f"{name}_OPERANDS(band)": operands})


class Wgmma(Mma):
    """It offers mma's tiles and attention too, to the tuner and for TF32."""

    arithmetics = tuple(_FORMS)
    label = "wgmma"
    instruction = "[HI]G?MMA"

    def __init__(self, *, tma: bool) -> None:
        self.name = "wgmma with TMA" if tma else "wgmma"
        self.builds_on = ("mma", "wgmma") if tma else ("mma",)
        self._has_tma = tma

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return capabilities.inline_ptx == 90

    def tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        return _TILES | dict.fromkeys(super().tiles(arithmetic, capabilities), 0)

    def unpacking_tiles(self, arithmetic: str, capabilities: Capabilities) -> dict[Tile, float]:
        # The more rows a tile has, the fewer times each weight is unpacked.
        return self.tiles(arithmetic, capabilities) | {_TALL_TILE: 1.05}

    def probe_tile(self, arithmetic: str, capabilities: Capabilities) -> Tile:
        return min((tile for tile in _TILES if tile.loaders), key=lambda tile: tile.rows * tile.columns)

    def pace(
        self, tile: Tile, arithmetic: str, turns: int, capabilities: Capabilities
    ) -> tuple[float, float]:
        # Where teams or groups take turns, only the last tile's epilogue is not hidden.
        overlaps = tile.teams > 1 or tile.resident > 1
        overhead = 50 + 150 // (max(turns, 1) if overlaps else 1)
        return 4096 // ITEMSIZES[arithmetic], overhead * (1 + (arithmetic == "int8"))

    def product_kernel(self, tiling: Tiling) -> Kernel:
        problem, tile, tasks = tiling.problem, tiling.tile, tiling.tasks
        if tile.unit != self.label:
            return super().product_kernel(tiling)
        builder = tiling.start(self.store_width(tiling))
        if tile.loaders:  # whose groups go on from tile to tile
            builder.size("task_count", tasks)
            tasks = derive(min, tasks, tiling.capabilities.compute_units * max(tile.resident, 1))
            builder.size("group_count", tasks)
        tma = tile.loaders > 0 and self._has_tma and _suits_tma(problem)
        if tma:
            builder.pointer("maps", Memory(np.dtype(np.uint32), tasks * 2 * _MAP_WORDS), writes=True)
        define_fragments(builder, tiling.arithmetic)
        builder.define(TMA=tma, STAGES=tile.stages, SLICE_BYTES=tile.depth)
        transposes = "".join(f", {int(not along)}" for along in along_depth(problem))
        rest = f"%{tile.columns // 2}, %{tile.columns // 2 + 1}, 1"
        rest += {"int8": "", "tf32": ", 1, 1"}.get(tiling.arithmetic, f", 1, 1{transposes}")
        _define_wgmma(builder, "SUM", tiling.arithmetic, tile.columns, rest)
        schedule = "matmul/specialised" if tile.loaders else "matmul/pipeline"
        names = templates("shuffle", "matmul/wgmma", "matmul/ring", "matmul/finish", schedule)
        return tiling.finish(
            builder,
            self.store_width(tiling),
            templates("matmul/tma" if tma else "matmul/copying"),
            [*unpacking(builder, tiling), *names],
            before_loader=templates("fragments", *["matmul/maps"] * tma),
            tasks=tasks,
            work=problem.work // 4,
            resident=tile.resident or int(tma),
            linkable=True,
        )

    def attention_blocks(self, attention: Attention, capabilities: Capabilities) -> list[Blocks]:
        sizes = [(64, 128), (64, 64), (128, 64), (128, 128)] if attention.values.dtype.itemsize == 2 else []
        own = blocks_that_fit(attention, self.label, sizes, _ATTENTION_LOCAL_MEMORY)
        return own + super().attention_blocks(attention, capabilities)

    def declare_attention(self, builder: Builder, attention: Attention, blocks: Blocks) -> list[str]:
        names = super().declare_attention(builder, attention, blocks)
        if blocks.form == self.label:
            arithmetic, columns = attention.arithmetic(blocks.on_unit), padded_value_depth(attention)
            first = blocks.keys // 2
            _define_wgmma(builder, "SCORE", arithmetic, blocks.keys, f"%{first}, %{first + 1}, 1, 1, 1, 0, 0")
            *weights, values = (f"%{columns // 2 + number}" for number in range(5))
            rest = f"{{{', '.join(weights)}}}, {values}, 1, 1, 1, 1"
            _define_wgmma(builder, "SUM", arithmetic, columns, rest)
        return names
