"""Other vendors' instructions in plain OpenCL C, so that their kernels run on any device.

The layouts are the vendors' own: for lane `l` and element `e`, its row and column in A, B and C. They agree
with ROCm's amd_matrix_instruction_calculator and with cl_intel_subgroup_matrix_multiply_accumulate, and
share nothing with the units' descriptions. Only the builtins are replaced.
"""

import dataclasses
from string import Template

import numpy as np

from anycl.kernels.codegen.fields import Memory
from anycl.kernels.units.dots import DotUnit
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
    builtins: tuple[str, ...]  # for float16 and bfloat16, or the one for bytes
    lanes: int
    elements: tuple[int, int, int]  # of A, B and C in a lane
    a: str
    b: str
    c: str
    copy: str = "0"  # gfx11's upper lanes multiply their own copy of the operands
    depth: int = 16
    parameters: str = "a, b, c"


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
        parameters="a, b, c, cbsz, abid, blgp",
    ),
    "xmx8": Instruction(_INTEL, 8, (16, 16, 8), "e / 2, 2 * l + e % 2", "e, l", "e, l"),
    "xmx16": Instruction(_INTEL, 16, (8, 16, 8), "e, l", "e, l", "e, l"),
}


def _for_bytes(name, builtin, elements, **changes):
    return dataclasses.replace(INSTRUCTIONS[name], builtins=builtin, elements=elements, **changes)


_EIGHT_DEEP = {"a": "l % 16, 8 * (l / 16) + e", "b": "8 * (l / 16) + e, l % 16"}
_SIGNED = "a_is_signed, a, b_is_signed, b, c, clamps"
_INTEL_BYTES = ("intel_sub_group_i8_i8_matrix_mad_k32",)
BYTE_INSTRUCTIONS = {
    "wmma-gfx11": _for_bytes(
        "wmma-gfx11", _amd("wmma_i32_16x16x16_iu8_w32"), (16, 16, 8), parameters=_SIGNED
    ),
    "wmma-gfx12": _for_bytes(
        "wmma-gfx12", _amd("wmma_i32_16x16x16_iu8_w32_gfx12"), (8, 8, 8), parameters=_SIGNED, **_EIGHT_DEEP
    ),
    "mfma": _for_bytes("mfma", _amd("mfma_i32_16x16x32_i8"), (8, 8, 4), depth=32, **_EIGHT_DEEP),
    "xmx8": _for_bytes("xmx8", _INTEL_BYTES, (32, 32, 8), depth=32, a="e / 4, 4 * l + e % 4"),
    "xmx16": _for_bytes("xmx16", _INTEL_BYTES, (16, 32, 8), depth=32, a="e / 2, 2 * l + e % 2"),
}

# Lanes meet in global memory, where each sub-group has room for A and B as floats.
_ROOM, _MOST_SUB_GROUPS = 1024, 4096
_SOURCE = Template("""
#define EMULATED_LANE (ITEM % $lanes)
#define MEETING (meetings + meetings_offset + (GROUP_INDEX * GROUP_SIZE + ITEM) / $lanes * $room)
#define APART static __attribute__((noinline))

APART float element(const uint *operand, int e, int kind) {
    const ushort *const bits = (const ushort *)operand + e;
    if (kind < 2) return kind ? as_float((uint)*bits << 16) : vload_half(0, (const half *)bits);
    return kind == 2 ? ((const uchar *)operand)[e] : ((const char *)operand)[e];
}

APART void deposit(global float *meeting, int l, $a_words a, $b_words b, int a_kind, int b_kind) {
    global float *const left = meeting + ($copy) * 512, *const right = left + 16 * $depth;
    for (int e = 0; e < $a_count; e++)
        left[((int2)($a)).x * $depth + ((int2)($a)).y] = element((uint *)&a, e, a_kind);
    for (int e = 0; e < $b_count; e++)
        right[((int2)($b)).x * 16 + ((int2)($b)).y] = element((uint *)&b, e, b_kind);
}

APART $sum$c_count collect(global const float *meeting, int l, $sum$c_count c) {
    global const float *const a = meeting + ($copy) * 512, *const b = a + 16 * $depth;
    for (int e = 0; e < $c_count; e++) {
        const int2 at = (int2)($c);
        for (int k = 0; k < $depth; k++) (($sum *)&c)[e] += ($sum)(a[at.x * $depth + k] * b[k * 16 + at.y]);
    }
    return c;
}

INLINE $sum$c_count multiplied(global float *meeting, $a_words a, $b_words b, $sum$c_count c, int a_kind,
    int b_kind) {
    deposit(meeting, EMULATED_LANE, a, b, a_kind, b_kind);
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

#define $builtin($parameters) multiplied(MEETING, as_$a_words(a), as_$b_words(b), c, $kinds)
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


def _source(name, arithmetic):
    of_bytes, is_bfloat = arithmetic == "int8", arithmetic == "bfloat16"
    instruction = (BYTE_INSTRUCTIONS if of_bytes else INSTRUCTIONS)[name]
    a_count, b_count, c_count = instruction.elements
    # Kinds 0 to 3 are float16, bfloat16, unsigned bytes and signed ones.
    kinds = "2 + a_is_signed, 2 + b_is_signed" if instruction.parameters == _SIGNED else "3, 3"
    return _SOURCE.substitute(
        dataclasses.asdict(instruction),
        builtin=instruction.builtins[is_bfloat],
        kinds=kinds if of_bytes else f"{is_bfloat:d}, {is_bfloat:d}",
        sum="int" if of_bytes else "float",
        a_words=f"uint{a_count // (2 + 2 * of_bytes)}",
        b_words=f"uint{b_count // (2 + 2 * of_bytes)}",
        a_count=a_count,
        b_count=b_count,
        c_count=c_count,
        room=_ROOM,
    )


class Emulated(FragmentUnit):
    """A unit whose kernels are unchanged, but for what its builtins mean."""

    def exists(self, arithmetic, capabilities):
        return True

    def declare_instruction(self, builder, arithmetic):
        super().declare_instruction(builder, arithmetic)
        builder.pointer("meetings", Memory(np.dtype(np.float32), _MOST_SUB_GROUPS * _ROOM), writes=True)
        builder.function(_source(self.name, arithmetic))


_DOTS = """
#define WIDENED(is_signed, word) (is_signed ? convert_int4(as_char4(word)) : convert_int4(as_uchar4(word)))
INLINE int summed(int4 terms) { return terms.x + terms.y + terms.z + terms.w; }
#define __builtin_amdgcn_sudot4(a_is_signed, a, b_is_signed, b, c, clamps) \\
    (summed(WIDENED(a_is_signed, a) * WIDENED(b_is_signed, b)) + (c))
#define __builtin_amdgcn_sdot4(a, b, c, clamps) __builtin_amdgcn_sudot4(true, a, true, b, c, clamps)
#undef arm_dot
#define arm_dot(a, b) summed(convert_int4(a) * convert_int4(b))
int __attribute__((overloadable)) dot_4x8packed_ss_int(uint a, uint b) {
    return summed(WIDENED(true, a) * WIDENED(true, b));
}
"""


class EmulatedDot(DotUnit):
    def exists(self, arithmetic, capabilities):
        return True

    def declare(self, builder, width):
        builder.function(_DOTS)
        super().declare(builder, width)


def emulated(name, **changes):
    """The unit of that name, with `changes` to its description."""
    kind = EmulatedDot if isinstance(UNITS[name], DotUnit) else Emulated
    return kind(
        **{field.name: getattr(UNITS[name], field.name) for field in dataclasses.fields(kind)} | changes
    )
