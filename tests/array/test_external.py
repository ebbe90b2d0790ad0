"""Exchange with pyopencl, without a copy, and by DLPack."""

import gc

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import anycl
import anycl.array as xp
from anycl.array.external import fused

VALUES = np.arange(48, dtype=np.float32).reshape(6, 8)


@pytest.fixture
def queue(real_device):
    return cl.CommandQueue(real_device.queue.context)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1:5, 1::3].T, lambda x: x[::-2, 3]])
def test_writes_land_at_once_and_only_in_the_view(queue, view, dtype):
    expected = VALUES.astype(dtype)
    theirs = cla.to_device(queue, expected)
    x = xp.asarray(view(theirs), copy=False)
    np.testing.assert_array_equal(np.asarray(x), view(expected))
    x += 100
    view(expected)[...] += 100
    x[:] = x[::-1]
    view(expected)[:] = view(expected)[::-1]
    np.testing.assert_array_equal(theirs.get(), expected)


def test_the_callers_later_writes_are_seen_but_change_no_earlier_result(queue):
    theirs = cla.to_device(queue, VALUES)
    x = xp.asarray(theirs)
    row, earlier = (
        x[1],
        [x + 0, +x, xp.reshape(xp.reshape(x.T, (-1,)), (8, 6)).T, xp.asarray(theirs, copy=True)],
    )
    np.asarray(row)
    theirs.set(-VALUES)
    np.testing.assert_array_equal(np.asarray(row), -VALUES[1])
    for result in earlier:
        np.testing.assert_array_equal(np.asarray(result), VALUES)


def test_a_fused_update_is_one_launch_and_a_swap_is_safe(queue):
    @fused
    def update(x, y):
        y[...] = 2 * x + y

    @fused
    def swap(x, y):
        old = +x
        x[...] = y
        y[...] = old

    theirs = cla.to_device(queue, VALUES), cla.to_device(queue, VALUES)
    x, y = map(xp.asarray, theirs)
    launches = x.device.stats().launches
    update(x, y)
    assert x.device.stats().launches == launches + 1
    swap(x, y)
    np.testing.assert_array_equal([each.get() for each in theirs], [3 * VALUES, VALUES])


def test_an_indexed_write_and_a_jit_function_reach_the_callers_buffer(queue):
    theirs = cla.to_device(queue, np.arange(4, dtype=np.float32))
    x = xp.asarray(theirs)
    x[[3, 2, 1, 0]] = x
    x[[0]] = 7
    anycl.jit(lambda y: y.__imul__(2))(theirs)
    assert theirs.get().tolist() == [14, 4, 2, 0]


def test_our_array_can_be_given_to_pyopencl(real_device):
    x = xp.asarray(VALUES, device=real_device)
    earlier = x + 1
    theirs = xp.to_pyopencl(x[2])
    theirs.set(np.zeros(8, np.float32))
    x[2, 0] = 5
    assert float(xp.sum(x[2] + xp.asarray(theirs))) == 10
    np.testing.assert_array_equal(np.asarray(earlier), VALUES + 1)
    del x
    gc.collect()
    np.asarray(xp.asarray(VALUES, device=real_device) + 1)  # would take the memory, had it gone to the pool
    assert theirs.get().tolist() == [5, 0, 0, 0, 0, 0, 0, 0]


def test_another_queue_is_another_device(queue, real_device):
    with pytest.raises(anycl.DeviceError, match="queues differ"):
        xp.asarray(cla.to_device(queue, VALUES)) + xp.asarray(VALUES, device=real_device)


def test_dlpack_goes_both_ways(any_device):
    x = xp.from_dlpack(VALUES[::2], device=any_device)
    np.testing.assert_array_equal(np.from_dlpack(x), VALUES[::2])
    with pytest.raises(BufferError):
        np.from_dlpack(x, copy=False)
