"""Sets up the multiply tiles of NVIDIA's matrix units."""

from anycl.kernels.builder import Builder
from anycl.kernels.matmul.tiles import Tile
from anycl.runtime import Capabilities

_MMA_FORMS = {
    "float16": "m16n8k16.row.col.f32.f16.f16.f32",
    "bfloat16": "m16n8k16.row.col.f32.bf16.bf16.f32",
    "tf32": "m16n8k8.row.col.f32.tf32.tf32.f32",
    "float64": "m16n8k8.row.col.f64.f64.f64.f64",
}
_WGMMA_FORMS = {"float16": "k16.f32.f16.f16", "bfloat16": "k16.f32.bf16.bf16", "tf32": "k8.f32.tf32.tf32"}


def possible_units(arithmetic: str, capabilities: Capabilities) -> list[str]:
    """The units that are worth a probe, slowest first."""
    generation = capabilities.inline_ptx
    if arithmetic == "float64":
        # Other generations lack this shape, or have few float64 units of any kind.
        return ["mma"] if generation in (90, 100) else []
    if arithmetic not in _MMA_FORMS or generation < 80:
        return []
    return ["mma", "wgmma"] if generation == 90 else ["mma"]


def define_fragments(builder: Builder, arithmetic: str) -> None:
    """What fragments_nvidia.cl needs."""
    is_double = arithmetic == "float64"
    builder.define(
        MMA_FORM=f'"{_MMA_FORMS[arithmetic]}"', SUMS_ARE_DOUBLE=is_double, SUM_BYTES=8 if is_double else 4
    )
    builder.define(
        SUM_REGISTER='"d"' if is_double else '"f"', FRAGMENT_REGISTER='"d"' if is_double else '"r"'
    )


def define_tile(builder: Builder, tile: Tile, arithmetic: str, along_depth: tuple[bool, bool]) -> list[str]:
    """Define what the tile's templates need, and give their names."""
    define_fragments(builder, arithmetic)
    builder.define(STAGES=tile.stages, SPECIALISED=tile.loaders > 0)
    if tile.unit == "wgmma":
        count = tile.columns // 2
        registers = ", ".join(f"%{number}" for number in range(count))
        transposes = "" if arithmetic == "tf32" else "".join(f", {int(not along)}" for along in along_depth)
        name = f"wgmma.mma_async.sync.aligned.m64n{tile.columns}{_WGMMA_FORMS[arithmetic]}"
        operands = ", ".join(f'"+f"(band[{number // 4}][{number % 4}])' for number in range(count))
        builder.define(WGMMA=f'"{name} {{{registers}}}, %{count}, %{count + 1}, 1, 1, 1{transposes};"')
        builder.define(**{"SUM_OPERANDS(band)": operands})
    return [f"matmul/{tile.unit}_nvidia", "matmul/pipeline_nvidia"]
