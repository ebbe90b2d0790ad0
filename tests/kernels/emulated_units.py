"""AMD's and Intel's matrix instructions in plain OpenCL C, so that their kernels run on any device.

The layouts are the vendors' own: for lane `l` and element `e`, its row and column in A, B and C. They agree
with ROCm's amd_matrix_instruction_calculator and with cl_intel_subgroup_matrix_multiply_accumulate, and
share nothing with the units' descriptions. Only the builtins are replaced.
"""

import dataclasses
from string import Template

import numpy as np

from anycl.kernels.codegen.fields import Memory
from anycl.kernels.units.fragments import FragmentUnit
from anycl.kernels.units.registry import UNITS

# Two sub-groups with few instructions, since a CPU's driver is slow to build the emulation's barriers.
SMALL = {(32, 16, 32, 16, 16): 1}

_GFX12_DEPTH = "8 * (e / 4) + 4 * (l / 16) + e % 4"
_MFMA_DEPTH = "4 * (l / 16) + e"
_INTEL = "intel_sub_group_f16_f16_matrix_mad_k16", "intel_sub_group_bf16_bf16_matrix_mad_k16"


def _amd(*names):
    return tuple(f"__builtin_amdgcn_{name}" for name in names)


@dataclasses.dataclass(frozen=True)
class Instruction:
    builtins: tuple[str, str]  # for float16 and bfloat16
    lanes: int
    elements: tuple[int, int, int]  # of A, B and C in a lane
    a: str
    b: str
    c: str
    copy: str = "0"  # gfx11's upper lanes multiply their own copy of the operands


INSTRUCTIONS = {
    "wmma-gfx11": Instruction(
        _amd("wmma_f32_16x16x16_f16_w32", "wmma_f32_16x16x16_bf16_w32"),
        *(32, (16, 16, 8), "l % 16, e", "e, l % 16", "2 * e + l / 16, l % 16", "l / 16"),
    ),
    "wmma-gfx12": Instruction(
        _amd("wmma_f32_16x16x16_f16_w32_gfx12", "wmma_f32_16x16x16_bf16_w32_gfx12"),
        *(32, (8, 8, 8), f"l % 16, {_GFX12_DEPTH}", f"{_GFX12_DEPTH}, l % 16", "8 * (l / 16) + e, l % 16"),
    ),
    "mfma": Instruction(
        _amd("mfma_f32_16x16x16f16", "mfma_f32_16x16x16bf16_1k"),
        *(64, (4, 4, 4), f"l % 16, {_MFMA_DEPTH}", f"{_MFMA_DEPTH}, l % 16", f"{_MFMA_DEPTH}, l % 16"),
    ),
    "xmx8": Instruction(_INTEL, 8, (16, 16, 8), "e / 2, 2 * l + e % 2", "e, l", "e, l"),
    "xmx16": Instruction(_INTEL, 16, (8, 16, 8), "e, l", "e, l", "e, l"),
}

# Lanes meet in global memory, where each sub-group has two copies of A and B as 16 by 16 floats.
_ROOM, _MOST_SUB_GROUPS = 1024, 4096
_SOURCE = Template("""
#define EMULATED_LANE (ITEM % $lanes)
#define MEETING (meetings + meetings_offset + (GROUP_INDEX * GROUP_SIZE + ITEM) / $lanes * $room)
#define APART static __attribute__((noinline))

APART void deposit(global float *meeting, int l, ushort$a_count a, ushort$b_count b, int is_bfloat) {
    for (int e = 0; e < $a_count + $b_count; e++) {
        const ushort bits = e < $a_count ? ((ushort *)&a)[e] : ((ushort *)&b)[e - $a_count];
        const float value = is_bfloat ? as_float((uint)bits << 16) : vload_half(0, (const half *)&bits);
        meeting[($copy) * 512 + (e < $a_count ? a_place(l, e) : 256 + b_place(l, e - $a_count))] = value;
    }
}

APART float$c_count collect(global const float *meeting, int l, float$c_count c) {
    global const float *const a = meeting + ($copy) * 512, *const b = a + 256;
    for (int e = 0; e < $c_count; e++) {
        const int2 at = (int2)($c);
        for (int k = 0; k < 16; k++) ((float *)&c)[e] += a[at.x * 16 + k] * b[k * 16 + at.y];
    }
    return c;
}

INLINE float$c_count multiplied(global float *meeting, ushort$a_count a, ushort$b_count b, float$c_count c,
    int is_bfloat) {
    deposit(meeting, EMULATED_LANE, a, b, is_bfloat);
    barrier(CLK_GLOBAL_MEM_FENCE);
    c = collect(meeting, EMULATED_LANE, c);
    barrier(CLK_GLOBAL_MEM_FENCE);
    return c;
}

INLINE int permuted(global float *meeting, int byte, int value) {
    ((global int *)meeting)[EMULATED_LANE] = value;
    barrier(CLK_GLOBAL_MEM_FENCE);
    value = ((global int *)meeting)[byte / 4 % $lanes];
    barrier(CLK_GLOBAL_MEM_FENCE);
    return value;
}

#define $float16(a, b, $rest) multiplied(MEETING, as_ushort$a_count(a), as_ushort$b_count(b), c, 0)
#define $bfloat16(a, b, $rest) multiplied(MEETING, as_ushort$a_count(a), as_ushort$b_count(b), c, 1)
#define __builtin_amdgcn_ds_bpermute(byte, value) permuted(MEETING, byte, value)
#undef as_half$a_count
#define as_half$a_count as_ushort$a_count

#define IN_BLOCK(from, e) (from)[(e) * $lanes + EMULATED_LANE]
#define BLOCK_OF(type, from) (type)(IN_BLOCK(from, 0), IN_BLOCK(from, 1), IN_BLOCK(from, 2), \\
    IN_BLOCK(from, 3), IN_BLOCK(from, 4), IN_BLOCK(from, 5), IN_BLOCK(from, 6), IN_BLOCK(from, 7))
#define intel_sub_group_block_read8(from) BLOCK_OF(uint8, from)
#define intel_sub_group_block_read_us8(from) BLOCK_OF(ushort8, from)
#define intel_reqd_sub_group_size(lanes)
""")
_PLACE = "INLINE int {}_place(int l, int e) {{ const int2 at = (int2)({}); return at.x * 16 + at.y; }}\n"


def _source(instruction):
    counts = dict(zip(("a_count", "b_count", "c_count"), instruction.elements, strict=True))
    names = dict(zip(("float16", "bfloat16"), instruction.builtins, strict=True))
    rest = "c, cbsz, abid, blgp" if instruction.lanes == 64 else "c"
    places = _PLACE.format("a", instruction.a) + _PLACE.format("b", instruction.b)
    return places + _SOURCE.substitute(
        dataclasses.asdict(instruction) | counts | names, rest=rest, room=_ROOM
    )


class Emulated(FragmentUnit):
    """A unit whose kernels are unchanged, but for what its builtins mean."""

    def exists(self, arithmetic, capabilities):
        return True

    def declare_instruction(self, builder, arithmetic):
        super().declare_instruction(builder, arithmetic)
        builder.pointer("meetings", Memory(np.dtype(np.float32), _MOST_SUB_GROUPS * _ROOM), writes=True)
        builder.function(_source(INSTRUCTIONS[self.name]))


def emulated(name, **changes):
    """The unit of that name, with `changes` to its description."""
    fields = {field.name: getattr(UNITS[name], field.name) for field in dataclasses.fields(FragmentUnit)}
    return Emulated(**fields | changes)
