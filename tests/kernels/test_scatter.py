import numpy as np
import pytest

import anycl.array as xp
from anycl.array.gathering import partition, scatter
from tests.comparing import check, random


def indices(count, rows):
    return np.random.default_rng(0).integers(-rows, rows, count)


@pytest.mark.parametrize("columns", [1, 19])
def test_the_last_write_wins(opencl_device, columns):
    inputs = random(50, columns), indices(300, 50), random(300, columns)
    check(lambda x, index, rows: scatter(x, [index], rows * 2), opencl_device, *inputs, tolerance=0)


@pytest.mark.parametrize(("count", "rows"), [(100, 40), pytest.param(17_000, 3, marks=pytest.mark.large)])
def test_sums_over_repeated_indices(opencl_device, count, rows):
    inputs = random(rows, 2, dtype=np.int32), indices(count, rows), random(count, 2, dtype=np.int32)
    check(lambda x, index, rows: scatter(x, [index], rows, combine="sum"), opencl_device, *inputs)


def test_maxima_of_halves(opencl_device):
    inputs = random(9, dtype=np.float16), indices(30, 9), random(30, dtype=np.float16)
    inputs[2][4] = np.nan
    check(
        lambda x, index, rows: scatter(x, [index], rows, combine="max"), opencl_device, *inputs, tolerance=0
    )


def test_distinct_indices(opencl_device):
    check(lambda x: partition(x > 0), opencl_device, random(100))


def test_an_index_out_of_range_is_reported_and_writes_nothing(opencl_device):
    x = xp.asarray(np.zeros((2, 3), np.float32), device=opencl_device)
    x[xp.asarray([0, 1, -3], device=opencl_device), xp.asarray([3, 1, 0], device=opencl_device)] = 1
    with pytest.raises(IndexError):
        np.asarray(x)
    assert np.asarray(x).tolist() == [[0, 0, 0], [0, 1, 0]]


def test_a_chain_of_writes_in_a_trace_copies_once(opencl_device):
    def function(x):
        x = +x
        for row in range(1, 4):
            x[row] = row
        earlier = x[::-1] + 1
        x[1:] = x[:-1]
        return x, earlier

    compiled = check(function, opencl_device, random(5, 8))
    assert len(compiled.steps) <= 7
