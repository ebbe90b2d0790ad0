"""Sizes past what 32 bits can index, and loops past what llvmpipe will finish."""

import dataclasses

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.array.core import evaluate
from anycl.cli.self_test import self_test
from anycl.kernels.codegen import builder

pytestmark = pytest.mark.large


@pytest.mark.slow
def test_indexing_past_two_to_the_31(opencl_device):
    rows, columns = 32771, 65539
    capabilities = opencl_device.capabilities
    if capabilities.max_allocation < rows * columns or capabilities.global_memory < 8 << 30:
        pytest.skip("needs 8 GiB of device memory")
    down, across = (np.arange(rows) % 97).astype(np.uint8), (np.arange(columns) % 101).astype(np.uint8)
    down[-1] = 150
    table = xp.asarray(down[:, None], device=opencl_device) + xp.asarray(across, device=opencl_device)
    evaluate(table)
    flat = xp.reshape(table, (-1,))
    places = np.array([0, 2**31 - 1, 2**31, rows * columns - 1])
    taken = xp.take(flat, xp.asarray(places, device=opencl_device))
    np.testing.assert_array_equal(np.asarray(taken), down[places // columns] + across[places % columns])
    np.testing.assert_array_equal(np.asarray(table[-1]), 150 + across)
    assert int(xp.max(flat)) == 250


@pytest.mark.sweep
@pytest.mark.parametrize("uses_work_groups", [False, True])
@pytest.mark.slow
def test_every_family_with_64_bit_indices(real_device, monkeypatch, uses_work_groups):
    monkeypatch.setattr(builder, "LARGEST_32_BIT_SIZE", 0)
    changes = {"uses_work_groups": uses_work_groups, "max_group_size": 256, "vendor": "with no plans yet"}
    device = real_device.simulating(dataclasses.replace(real_device.capabilities, **changes))
    assert [outcome for outcome in self_test(device) if not outcome.passed] == []


def pooled(x):
    window = {"window": (1, x.shape[1]), "strides": (1, 1), "dilations": (1, 1), "pads": [(0, 0), (0, 1)]}
    return nn.pool(x[None, None], "sum", **window)[..., :1]


def attended(x):
    keys = xp.reshape(x, (1, -1, 8))
    values = xp.where(xp.arange(keys.shape[1], device=x.device)[:, None] == keys.shape[1] - 1, keys, 0)
    return x.shape[1] / keys.shape[1] / (nn.softmax(keys[:, :4] @ keys.mT) @ values)


# Given rows of ones, each has the rows' length as its last column.
LONG_LOOPS = {
    "sum": lambda x: xp.sum(x, axis=1),
    "matmul": lambda x: x @ x.T,
    "scan": lambda x: xp.cumulative_sum(x, axis=1),
    "scan of columns": lambda x: xp.cumulative_sum(x.T, axis=0).T,
    "softmax": lambda x: 1 / nn.softmax(x),
    "sort": lambda x: xp.argsort(x) + 1,
    "pooling": pooled,
    "attention": attended,
}


@pytest.mark.parametrize("work", LONG_LOOPS)
def test_long_loops_are_right_or_refused(real_device, work):
    if real_device.capabilities.loop_limit is None:
        pytest.skip("the driver has no cap on loops")
    answered = 0
    for count in (2000, 7000, 15_000, 30_000, 45_000, 70_000, 300_000):
        try:
            result = np.asarray(
                LONG_LOOPS[work](xp.asarray(np.ones((8, count), np.float32), device=real_device))
            )
        except anycl.DeviceError as error:
            assert "cuts loops short" in str(error)
        else:
            np.testing.assert_allclose(result[..., -1], count, rtol=1e-5)
            answered += 1
    assert answered
