"""Views, writes and laziness behave as NumPy's eager arrays do."""

import copy
import pickle

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.execution import lazy
from anycl.graph.node import in_order


def random_view(random, shape):
    """A function that takes the same view of a NumPy array and of ours."""
    kind = random.integers(4)
    if kind == 0:
        order = random.permutation(len(shape)).tolist()
        return lambda x: x.__array_namespace__().permute_dims(x, order)
    if kind == 1:
        size = int(np.prod(shape))
        factor = int(random.choice([number for number in range(1, size + 1) if size % number == 0]))
        return lambda x: x.__array_namespace__().reshape(x, (factor, -1))
    key = [slice(random.integers(extent), None, random.choice([1, 1, 2, -1])) for extent in shape]
    if kind == 2 and shape:
        key[random.integers(len(shape))] = -1
    return lambda x: x[(*key, ...)]


def run_random_program(device, seed, dtype, steps):
    random = np.random.default_rng(seed)
    values = np.arange(48).reshape(2, 4, 6).astype(dtype)
    arrays = [(xp.asarray(values, device=device), values)]
    for step in range(steps):
        ours, theirs = arrays[random.integers(len(arrays))]
        action = random.integers(8)
        if action < 4:
            view = random_view(random, theirs.shape)
            taken = view(theirs)
            arrays.append((view(ours), taken if np.shares_memory(taken, theirs) else taken.copy()))
        elif action == 4:
            arrays.append((ours + 1, np.array(theirs + 1, order="C")))
        elif action == 5:
            ours += step
            theirs += step
        elif action == 6 and theirs.ndim:
            ours[:] = ours[::-1]
            theirs[:] = theirs[::-1]
        elif theirs.ndim:
            ours[[0, -1]] = theirs[[0, -1]] = -step
    for ours, theirs in arrays:
        np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_random_views_and_writes_agree_with_numpy(dtype):
    for seed in range(150):
        run_random_program("numpy", seed, dtype, 25)


def test_views_and_writes_on_opencl(opencl_device):
    run_random_program(opencl_device, 0, np.float32, 14)


def test_views_of_any_depth():
    base = view = xp.zeros(3001, device="numpy")
    for _ in range(3000):
        view = view[1:]
    view[0] = 7
    assert float(base[-1]) == 7 and float(xp.sum(base)) == 7
    assert len(in_order([view.node])) < 20


def test_one_element_is_a_value():
    x = xp.asarray([1, 2], device="numpy")
    x[0], x[1] = x[1], x[0]
    assert np.asarray(x).tolist() == [2, 1]


def test_a_broadcast_view_refuses_writes():
    with pytest.raises(anycl.InputError, match="broadcast"):
        xp.broadcast_to(xp.ones(3, device="numpy"), (2, 3))[:, 0] = 1


def test_a_reshape_that_must_copy_can_be_refused():
    with pytest.raises(anycl.InputError, match="without a copy"):
        xp.reshape(xp.ones((2, 3), device="numpy").T, (6,), copy=False)


def test_a_long_loop_keeps_the_graph_small(any_device):
    x = xp.zeros(4, device=any_device)
    for _ in range(1000):
        x += 1
    assert len(in_order([x.node])) < 300
    assert np.asarray(x).tolist() == [1000] * 4


def test_another_number_of_trips_builds_no_kernel(real_device):
    x, total, plans = xp.asarray([0.0, 0.0], device=real_device), 0, []
    for trips in (110, 150, 203):
        for _ in range(trips):
            x = x + 1
        total += trips
        assert np.asarray(x).tolist() == [total] * 2
        plans.append(real_device.staged[lazy.__name__].traces)
    assert plans[0] == plans[2]


def memory_of(x):
    stored = x.node.payload
    return stored.host.ctypes.data if x.device.kind == "numpy" else stored.buffer.serial


def test_writes_in_a_loop_reuse_the_memory(device):
    x = xp.asarray(np.zeros(100_000, np.float32), device=device)
    row = x[10:]
    x[0] = 1
    memory = memory_of(x)
    for place in range(1, 5):
        before = x[place - 1]
        x[place] = before + 1
        row[place] += 2
        x[[50 + place]] = 3
        assert memory_of(x) == memory
    assert np.asarray(x[:5]).tolist() == [1, 2, 3, 4, 5]
    assert np.asarray(x).sum() == 15 + 8 + 12


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_write_never_changes_an_earlier_result(device, size):
    values = np.zeros(size, np.float32)
    x = xp.asarray(values, device=device)
    earlier = [x + 1, +x, xp.reshape(x, (2, -1), copy=True), copy.copy(x), x[1]]
    np.asarray(earlier[2])
    read = np.asarray(x)
    x[1] = 5
    assert [np.asarray(each).max() for each in (*earlier, read, values, x)] == [1, 0, 0, 0, 0, 0, 0, 5]


def test_synchronize_computes_what_is_pending_and_raises_its_error(device):
    x = xp.asarray([1.0, 2.0], device=device)
    y = x + 1
    device.synchronize()
    assert y.node.op == "data"
    wrong = x[xp.asarray([2], device=device)]
    with pytest.raises(IndexError):
        device.synchronize()
    device.synchronize()
    assert wrong.shape == (1,)


def test_a_referenced_result_is_not_computed_again_and_again():
    x = xp.ones((4, 4), device="numpy")
    chain, product = xp.exp(x), xp.exp(x @ x)
    float(xp.sum(chain + product))
    assert (chain.node.op, product.node.op) == ("map", "data")
    float(xp.max(chain))
    assert chain.node.op == "data"


def test_a_running_sum_lets_go_of_its_terms(monkeypatch):
    monkeypatch.setattr("anycl.array.pending._MOST_HELD_BYTES", 1 << 20)
    total = xp.zeros(1 << 16, device="numpy")
    for _ in range(60):
        total += xp.asarray(np.ones(1 << 16, np.float32), device="numpy")
        assert sum(node.op == "data" for node in in_order([total.node])) < 20
    assert float(total[0]) == 60


def test_pickle_keeps_values_and_device():
    z = pickle.loads(pickle.dumps(xp.asarray([1j, 2], device="numpy")[::-1]))
    assert np.asarray(z).tolist() == [2, 1j] and z.device.kind == "numpy"
