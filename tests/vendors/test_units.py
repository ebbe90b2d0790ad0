"""What the vendors' compilers make of the matrix units' kernels. `make vendors` installs them."""

import re

import pytest

from anycl.compiler import unit_checks
from anycl.compiler.probes import _subjects
from anycl.runtime import prelude
from tests.vendors.compilers import FOLDER, compile_kernel, vendor_of
from tests.vendors.targets import TARGETS

pytestmark = [pytest.mark.slow, pytest.mark.on_numpy]

CASES = [
    pytest.param(chip, subject, id=f"{chip} {subject.name} {arithmetic}")
    for chip, capabilities in TARGETS.items()
    for arithmetic in ("float16", "bfloat16", "int8", "int8-dot")
    for subject in _subjects(arithmetic, capabilities)
]


def compiled_for(chip, text):
    if not (FOLDER / vendor_of(chip) / ".installed").exists():
        pytest.skip("the vendor's compiler is not installed")
    return compile_kernel(prelude(TARGETS[chip]) + text, chip)


@pytest.mark.parametrize(("chip", "subject"), CASES)
def test_the_probes_kernels_use_the_instruction_and_no_scratch(chip, subject):
    for check in unit_checks.checks_of(subject, TARGETS[chip]):
        compiled = compiled_for(chip, check.kernel.source.text)
        assert any(re.match(subject.unit.instruction, name) for name in compiled.instructions)
        assert compiled.scratch == 0


@pytest.mark.parametrize("chip", ["gfx1100", "gfx1201", "gfx942", "acm-g10", "pvc"])
def test_attention_with_the_deepest_heads_uses_no_scratch(chip, monkeypatch):
    monkeypatch.setattr(unit_checks, "_HEAD_DEPTH", 256)
    _, attention = unit_checks.checks_of(_subjects("float16", TARGETS[chip])[0], TARGETS[chip])
    assert compiled_for(chip, attention.kernel.source.text).scratch == 0


@pytest.mark.parametrize("chip", ["gfx803", "gfx1100", "tgllp", "pvc", "sm_86"])
def test_an_array_in_scratch_is_seen(chip):
    text = """kernel __attribute__((reqd_work_group_size(64, 1, 1))) void f(global int *x) {
        int counts[1024] = {0};
        for (int at = 0; at < x[0]; at++) counts[x[at + get_local_id(0)]]++;
        x[get_local_id(0)] = counts[x[1]];
    }"""
    assert compiled_for(chip, text).scratch >= 4096
