"""`make vendors` itself, without its compilers: that it gets real plans' kernels, and that it can fail."""

from dataclasses import replace

import pytest

from tests.vendors import compilers
from tests.vendors.__main__ import faults
from tests.vendors.compilers import Compiled, CompilerError
from tests.vendors.plans import kernels_of
from tests.vendors.targets import TARGETS

pytestmark = pytest.mark.on_numpy

FITTING = Compiled(
    96, 0, 16640, 32, 10, {"v_wmma_f32_16x16x16_f16": 8}, {"v_fmac_f32": 70, "ds_load_b128": 30}
)


@pytest.mark.parametrize(
    ("chip", "precision", "changes", "fault"),
    [
        ("gfx1100", "native", {}, None),
        ("gfx1100", "float16", {}, None),
        ("tgllp", "native", {"scratch": 4}, "4 bytes of scratch"),
        ("gfx1100", "native", {"waves": 7}, "fewer than 8 waves"),
        ("gfx803", "native", {"waves": 1}, "fewer than 2 waves"),
        ("gfx942", "native", {"main_loop": {"v_fmac_f32": 69, "v_mad_u64_u32": 31}}, "under 70%"),
        ("gfx1100", "float16", {"instructions": {"v_fmac_f32": 512}}, "no v_wmma"),
    ],
)
def test_each_rule_can_fail(chip, precision, changes, fault):
    (kernel,) = (each for each in kernels_of("gemm", precision, TARGETS[chip]) if each.family == "matmul")
    found = list(faults(chip, (kernel, "gemm", precision), replace(FITTING, **changes)))
    assert [fault in text for text in found] == [True] if fault else not found


def test_the_sum_of_a_split_product_need_not_multiply():
    _, reduction = kernels_of("gemm", "native", TARGETS["gfx942"])
    assert not list(faults("gfx942", (reduction, "gemm", "native"), replace(FITTING, main_loop={})))


def test_the_main_loop_is_the_innermost_with_the_most_multiply_adds():
    lines = ".LBB0:", "\tv_mov_b32", ".LBB1:", "\tv_dual_fmac_f32 a :: v_dual_fmac_f32 b", "\ts_cbranch .LBB1"
    lines += "\ts_cbranch .LBB0", ".LBB2:", "\tv_fmac_f32", "\ts_cbranch .LBB2"
    _, loop = compilers._count("\n".join(lines), r"\t([a-z]+_\w+)", r"\.LBB\w+")
    assert loop == {"v_dual_fmac_f32": 2, "s_cbranch": 1}


def test_a_missing_installer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(compilers, "FOLDER", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CompilerError, match="micromamba is not on the PATH"):
        compilers.install("amd")
