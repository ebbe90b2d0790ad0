"""Sizes past what 32 bits can index, and loops past what llvmpipe will finish."""

import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import evaluate

pytestmark = pytest.mark.large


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


@pytest.mark.parametrize("work", ["sum", "matmul", "scan", "softmax"])
def test_long_loops_are_right_or_refused(opencl_device, work):
    """Where they are refused, the hook in conftest.py skips."""
    count = 1 << 22
    ones = xp.asarray(np.ones((2, count), np.float32), device=opencl_device)
    result = {
        "sum": lambda: xp.sum(ones, axis=1),
        "matmul": lambda: ones @ ones.T,
        "scan": lambda: xp.cumulative_sum(ones, axis=1),
        "softmax": lambda: 1 / nn.softmax(ones),
    }[work]()
    np.testing.assert_allclose(np.asarray(result)[..., -1], count, rtol=1e-6)
