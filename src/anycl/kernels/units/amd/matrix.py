"""WMMA on Radeons from RDNA 3 on, and MFMA on Instinct."""

import re
from dataclasses import dataclass, replace

from anycl.kernels.units.fragments import FragmentUnit
from anycl.runtime import Capabilities


@dataclass(frozen=True, eq=False, kw_only=True)
class _AmdUnit(FragmentUnit):
    chips: str  # a pattern; another chip's builtin can make the compiler end the process

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return re.fullmatch(self.chips, capabilities.amd_builtins) is not None


def _calls(float16: str, bfloat16: str, int8: str, elements: int, more: str = "") -> dict[str, str]:
    """The instructions for bytes are macros of declarations.cl."""
    builtins = ("float16", float16, f"as_half{elements}"), ("bfloat16", bfloat16, f"as_short{elements}")
    return {
        arithmetic: f"__builtin_amdgcn_{name}({cast}(left), {cast}(right), sums{more})"
        for arithmetic, name, cast in builtins
    } | {"int8": f"{int8}(left, right, sums)"}


WMMA_GFX11 = _AmdUnit(
    name="wmma-gfx11",
    chips="gfx11[05][0-9a-f]",
    instruction="v_wmma",
    calls=_calls("wmma_f32_16x16x16_f16_w32", "wmma_f32_16x16x16_bf16_w32", "GFX11_BYTES", 16),
    declarations="units/amd/declarations",
    lanes=32,
    left_lines=16,
    right_lines=16,
    run_bytes=32,
    alternates=True,
    shapes={
        (128, 128, 64, 32, 64): 0.7,
        (128, 64, 64, 32, 32): 0.55,
        (64, 64, 64, 32, 32): 0.5,
        (32, 64, 128, 16, 32): 0.3,
        (128, 128, 32, 32, 64): 0.6,
        (128, 128, 32, 64, 64): 0,
        (64, 128, 64, 32, 64): 0,
    },
    attention_sums=64,
    attention_keys=(32, 64),
    rate=512,
)
WMMA_GFX12 = replace(
    WMMA_GFX11,
    name="wmma-gfx12",
    chips="gfx120[0-9a-f]",
    calls=_calls("wmma_f32_16x16x16_f16_w32_gfx12", "wmma_f32_16x16x16_bf16_w32_gfx12", "GFX12_BYTES", 8),
    run_bytes=16,
    alternates=False,
    rate=1024,
)
MFMA = replace(
    WMMA_GFX12,
    name="mfma",
    chips="gfx90a|gfx9[45][0-9a-f]",
    instruction="v_mfma",
    calls=_calls("mfma_f32_16x16x16f16", "mfma_f32_16x16x16bf16_1k", "MFMA_BYTES", 4, ", 0, 0, 0"),
    lanes=64,
    run_bytes=8,
    shapes={
        (128, 128, 64, 64, 64): 0.6,
        (128, 64, 64, 64, 32): 0.5,
        (64, 64, 64, 32, 32): 0.4,
        (32, 64, 128, 16, 32): 0.25,
        (128, 128, 32, 64, 64): 0,
        (64, 64, 128, 32, 32): 0,
    },
)
