"""Sets up the multiply tiles of NVIDIA's matrix units."""

from anycl.kernels.codegen.builder import Builder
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
    """The units that are worth a probe, and after them the copy engine."""
    generation = capabilities.inline_ptx
    if arithmetic == "float64":
        # Other generations lack this shape, or have few float64 units of any kind.
        return ["mma"] if generation in (90, 100) else []
    if arithmetic not in _MMA_FORMS or generation < 80:
        return []
    return ["mma", "wgmma", "bulk"] if generation == 90 else ["mma"]


def define_fragments(builder: Builder, arithmetic: str) -> None:
    """What fragments_nvidia.cl needs."""
    is_double = arithmetic == "float64"
    builder.define(
        MMA_FORM=f'"{_MMA_FORMS[arithmetic]}"', SUMS_ARE_DOUBLE=is_double, SUM_BYTES=8 if is_double else 4
    )
    builder.define(
        SUM_REGISTER='"d"' if is_double else '"f"', FRAGMENT_REGISTER='"d"' if is_double else '"r"'
    )


def define_wgmma(builder: Builder, name: str, arithmetic: str, columns: int, rest: str) -> None:
    """Define the instruction `name`_WGMMA, which has `rest` after its sums, and their `name`_OPERANDS."""
    numbers = range(columns // 2)
    instruction = f"wgmma.mma_async.sync.aligned.m64n{columns}{_WGMMA_FORMS[arithmetic]}"
    registers = ", ".join(f"%{number}" for number in numbers)
    operands = ", ".join(f'"+f"(band[{number // 4}][{number % 4}])' for number in numbers)
    builder.define(**{f"{name}_WGMMA": f'"{instruction} {{{registers}}}, {rest};"'})
    builder.define(**{f"{name}_OPERANDS(band)": operands})


def define_tile(builder: Builder, tile: Tile, arithmetic: str, along_depth: tuple[bool, bool]) -> list[str]:
    """Define what the tile's templates need, and give their names."""
    define_fragments(builder, arithmetic)
    builder.define(STAGES=tile.stages)
    if tile.unit == "wgmma":
        count = tile.columns // 2
        transposes = "" if arithmetic == "tf32" else "".join(f", {int(not along)}" for along in along_depth)
        define_wgmma(builder, "SUM", arithmetic, tile.columns, f"%{count}, %{count + 1}, 1, 1, 1{transposes}")
    schedule = "specialised" if tile.loaders else "pipeline"
    return ["shuffle_nvidia", *[f"matmul/{name}_nvidia" for name in (tile.unit, "ring", "finish", schedule)]]
