"""Every conformance case on NumPy, and a fixed sample on OpenCL. `make conformance` runs all anywhere."""

import zlib

import pytest

import anycl
from tests.onnx.conformance import all_cases, is_plain, listed_failures, run_case, surprise

ONE_IN = 16  # cases is run on OpenCL, where each builds kernels


def surprises(names, device):
    found = (surprise(name, run_case(all_cases()[name], device)) for name in names)
    return [problem for problem in found if problem]


def test_every_case_on_numpy():
    assert surprises(all_cases(), anycl.get_device("numpy")) == []


@pytest.mark.parametrize("part", range(4))
def test_a_sample_on_opencl(real_device, part):
    names = [name for name in all_cases() if zlib.crc32(name.encode()) % (4 * ONE_IN) == part]
    assert names
    assert surprises(names, real_device) == []


def test_few_cases_are_listed_as_failing():
    cases, failing = all_cases(), listed_failures().keys()
    plain = {name for name, case in cases.items() if is_plain(case)}
    assert failing <= cases.keys()
    assert len(failing & plain) <= 0.03 * len(plain)
    assert len(failing) <= 0.1 * len(cases)
