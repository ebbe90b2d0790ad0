from dataclasses import replace

import numpy as np
import pytest

import anycl.array as xp
from anycl.graph import primitives
from tests.comparing import Compiled, check, random


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((70, 5), 1), ((9, 300), 1), ((2, 2100), 1), ((40001,), 0), ((150, 37), 0), ((3, 7, 40), 1)],
)
def test_running_sums_of_a_fused_source(opencl_device, shape, axis):
    check(lambda x: xp.cumulative_sum(x + 1, axis=axis), opencl_device, random(*shape, dtype=np.int64))


@pytest.mark.large
def test_a_row_is_cut_for_many_cores(real_device):
    device = real_device.simulating(replace(real_device.capabilities, compute_units=4))
    assert len(check(xp.cumulative_sum, device, random(270_001, dtype=np.int64)).steps) >= 3


def test_nan_spreads_through_a_running_maximum(opencl_device):
    x = random(3, 100)
    x[1, 50] = np.nan
    check(lambda x: x.like(primitives.scan(x.node, "max")), opencl_device, x, tolerance=0)


def test_halves_are_summed_as_floats(opencl_device):
    check(xp.cumulative_sum, opencl_device, np.ones(5000, np.float16), tolerance=0)


def test_one_plan_serves_many_lengths(opencl_device):
    compiled = Compiled(xp.cumulative_sum, opencl_device, labels=[["length"]])
    for length in (100, 300, 33):
        compiled.check(random(length, dtype=np.int64))
    assert compiled.traced.plans.traces == 1
