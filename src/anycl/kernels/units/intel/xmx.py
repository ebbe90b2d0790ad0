"""XMX, in sub-groups of 8 lanes on Arc A, and of 16 on Xe2 and Data Center GPU Max."""

from dataclasses import replace

from anycl.kernels.units.fragments import FragmentUnit
from anycl.runtime import Capabilities


class _Xmx(FragmentUnit):
    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        # Arc A builds the 16-lane form too, but with no matrix instruction.
        return capabilities.xmx_lanes == self.lanes


def _calls(left: str) -> dict[str, str]:
    forms = {"float16": "f16_f16_matrix_mad_k16", "bfloat16": "bf16_bf16_matrix_mad_k16"}
    return {
        arithmetic: f"intel_sub_group_{form}(as_{left}(left), as_int8(right), sums)"
        for arithmetic, form in (forms | {"int8": "i8_i8_matrix_mad_k32"}).items()
    }


# A lane has 128 registers at either size. Tiles with 64 sums in a lane spill, so only the tuner tries them.
XMX_8 = _Xmx(
    name="xmx8",
    instruction="dpas",
    calls=_calls("int8"),
    declarations="units/intel/declarations",
    lanes=8,
    left_lines=8,
    right_lines=8,
    run_bytes=32,
    block_read="intel_sub_group_block_read8((local const uint *)(from))",
    shapes={
        (128, 128, 64, 16, 16): 0.45,
        (64, 128, 64, 16, 16): 0.4,
        (64, 64, 64, 16, 16): 0.35,
        (32, 64, 64, 8, 16): 0.2,
        (128, 128, 32, 16, 32): 0,
    },
    attention_sums=32,
    attention_keys=(16, 32),
    rate=2048,
)
XMX_16 = replace(
    XMX_8,
    name="xmx16",
    calls=_calls("short8"),
    lanes=16,
    right_lines=16,
    block_read="as_uint4(intel_sub_group_block_read_us8((local const ushort *)(from)))",
    shapes={
        (128, 128, 64, 16, 32): 0.45,
        (64, 128, 64, 16, 32): 0.4,
        (64, 64, 64, 16, 16): 0.3,
        (32, 64, 64, 16, 16): 0.2,
        (128, 128, 32, 32, 32): 0,
    },
)
