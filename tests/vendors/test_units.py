"""Each matrix unit's instruction is in its kernels' machine code. `make vendors` installs the compilers."""

import re

import pytest

from anycl.compiler.probes import _subjects
from anycl.compiler.unit_checks import checks_of
from anycl.runtime import prelude
from tests.vendors.compilers import FOLDER, compile_kernel, vendor_of
from tests.vendors.targets import TARGETS

CASES = [
    pytest.param(chip, subject, id=f"{chip} {subject.name} {arithmetic}")
    for chip, capabilities in TARGETS.items()
    for arithmetic in ("float16", "bfloat16")
    for subject in _subjects(arithmetic, capabilities)
]


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "subject"), CASES)
def test_the_probes_kernels_use_the_instruction_and_no_scratch(chip, subject):
    if not (FOLDER / vendor_of(chip) / ".installed").exists():
        pytest.skip("the vendor's compiler is not installed")
    for check in checks_of(subject, TARGETS[chip]):
        compiled = compile_kernel(prelude(TARGETS[chip]) + check.kernel.source.text, chip)
        assert any(re.match(subject.unit.instruction, name) for name in compiled.instructions)
        assert compiled.scratch == 0
