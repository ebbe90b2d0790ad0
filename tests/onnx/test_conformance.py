"""Every conformance case on NumPy, and a fixed sample on OpenCL. `make conformance` runs all anywhere."""

import zlib
from copy import deepcopy
from dataclasses import replace

import pytest
from onnx import defs, numpy_helper

import anycl
from anycl.onnx.limits import NEWEST_OPSET
from tests.onnx.conformance import (
    REVISED,
    all_cases,
    as_numpy,
    is_older,
    is_plain,
    listed_failures,
    run_case,
    surprise,
)
from tests.onnx.operator_table import PAGE, page

ONE_IN = 16  # cases is run on OpenCL, where each builds kernels


with_every_case = pytest.mark.skipif(
    defs.onnx_opset_version() != NEWEST_OPSET or any(is_older(*version) for version in REVISED),
    reason="these versions of onnx and ml_dtypes have other cases",
)


def surprises(cases, device):
    found = (surprise(case.name, run_case(case, device)) for case in cases)
    return [problem for problem in found if problem]


def test_every_case_on_numpy():
    assert surprises(all_cases().values(), anycl.get_device("numpy")) == []


def with_symbolic_sizes(case):
    model = deepcopy(case.model)
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_param = f"{value.name} {axis}"
    return replace(case, model=model)


def with_weights(case):
    """Every tensor input but the first becomes an initialiser, as it would be in a real model."""
    model, (inputs, expected) = deepcopy(case.model), case.data_sets[0]
    inputs = as_numpy(list(inputs))
    for place in range(len(inputs) - 1, 0, -1):
        if model.graph.input[place].type.HasField("tensor_type"):
            name = model.graph.input.pop(place).name
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(place), name))
    return replace(case, model=model, data_sets=[(inputs, expected)])


@pytest.mark.parametrize("change", [with_symbolic_sizes, with_weights])
def test_the_same_cases_in_other_forms(change):
    cases = [change(case) for name, case in all_cases().items() if "expanded" not in name]
    assert surprises(cases, anycl.get_device("numpy")) == []


@pytest.mark.sweep
@pytest.mark.parametrize("part", range(4))
def test_a_sample_on_opencl(real_device, part):
    cases = [case for name, case in all_cases().items() if zlib.crc32(name.encode()) % (4 * ONE_IN) == part]
    assert cases
    assert surprises(cases, real_device) == []


@with_every_case
def test_few_cases_are_listed_as_failing():
    cases, failing = all_cases(), listed_failures().keys()
    plain = {name for name, case in cases.items() if is_plain(case)}
    assert failing <= cases.keys()
    assert len(failing & plain) <= 0.03 * len(plain)
    assert len(failing) <= 0.1 * len(cases)


@with_every_case
def test_the_page_of_operators_is_current():
    assert PAGE.read_text("utf-8") == page(), "run: python -m tests.onnx.operator_table"
