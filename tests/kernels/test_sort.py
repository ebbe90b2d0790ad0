import numpy as np
import pytest

import anycl.array as xp
from anycl.kernels import radix_sort
from tests.comparing import Compiled, check, random


@pytest.mark.parametrize(
    "shape", [(1,), (300, 3), (5, 41), (2048,), (3, 2049), pytest.param((40_001,), marks=pytest.mark.large)]
)
def test_ties_keep_their_order_and_nan_is_last(opencl_device, shape):
    x = np.round(random(*shape) * 30) / 7
    x.flat[::11], x.flat[1::13], x.flat[2::17], x.flat[3::19] = np.nan, -np.nan, -0.0, np.inf
    check(xp.argsort, opencl_device, x)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint32])
def test_integers_over_their_whole_range(opencl_device, dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (100, 3), dtype, endpoint=True)
    x[5], x[9] = limits.max, limits.min
    check(lambda x: xp.argsort(x, axis=0), opencl_device, x)


def test_one_plan_serves_many_lengths(opencl_device):
    compiled = Compiled(xp.argsort, opencl_device, labels=[["length"]])
    capabilities = opencl_device.capabilities
    one_tile = 8 * capabilities.max_group_size if capabilities.uses_work_groups else 1500
    for length in (100, 2, min(1500, one_tile)):
        compiled.check(random(length))
    assert compiled.traced.plans.traces == 1


@pytest.mark.parametrize(
    ("function", "dtype"),
    [pytest.param(xp.sort, np.float32, marks=pytest.mark.large), (xp.argsort, np.int16)],
)
def test_long_rows(opencl_device, function, dtype):
    x = (random(2, radix_sort.SHORTEST_ROW + 77) * 999).astype(dtype)
    if dtype == np.float32:
        x.flat[::11], x.flat[1::13], x.flat[2::17], x.flat[3::19] = np.nan, -0.0, 0.0, -np.inf
    compiled = Compiled(function, opencl_device)
    (found,) = compiled.run(x)
    assert found.tobytes() == getattr(np, function.__name__)(x, kind="stable").tobytes()
    assert ("radix_sort" in compiled.steps) == opencl_device.capabilities.uses_work_groups


def test_a_mask_that_selects_another_number_builds_nothing(opencl_device):
    values = random(3, 3001)
    x, builds = xp.asarray(values, device=opencl_device), []
    for limit in (0.5, -9, 3, 9):
        np.testing.assert_array_equal(np.asarray(x[x > limit]), values[values > limit])
        builds.append(opencl_device.stats().builds)
    assert builds[0] == builds[-1]
