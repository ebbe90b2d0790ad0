import threading

import numpy as np
import pytest

import anycl
from tests.cli.models import DOUBLE, parse_model


@pytest.fixture(params=["numpy", "opencl"])
def model(request):
    device = "numpy" if request.param == "numpy" else request.getfixturevalue("real_device")
    return anycl.load(parse_model(DOUBLE), device=device)


def batch(index, rows=100):
    return np.full((rows, 3), index, np.float32)


def test_results_come_in_order_for_any_shapes(model):
    batches = [batch(index, rows) for index, rows in enumerate([100, 1, 100, 37, 100])]
    results = list(model.map([{"x": batches[0]}, *batches[1:]]))
    assert [result["y"].tolist() for result in results] == [(2 * x).tolist() for x in batches]
    assert list(model.map([])) == []


@pytest.mark.parametrize("rows", [1, 10_000])
def test_a_loader_may_reuse_its_buffer(model, rows):
    buffer = batch(0, rows)

    def load():
        for index in range(20):
            buffer[:] = index
            yield buffer

    results = list(model.map(load()))
    assert [set(result["y"].flat) for result in results] == [{2 * index} for index in range(20)]


def test_it_reads_one_batch_ahead_and_holds_no_more(model):
    loaded, held = [], []

    def load():
        while True:
            loaded.append(None)
            yield batch(0)

    threads = threading.active_count()
    results = model.map(load())
    assert not loaded
    for given in range(1, 201):
        next(results)
        assert len(loaded) == given + 1
        held.append(model.device.stats().bytes_in_use)
    assert max(held[100:]) <= max(held[:10])
    results.close()
    assert threading.active_count() <= threads


def test_a_batch_is_running_while_the_next_loads(real_device):
    model, launches = anycl.load(parse_model(DOUBLE), device=real_device), []

    def load():
        for index in range(4):
            launches.append(real_device.stats().launches)
            yield batch(index)

    next(model.map(load()))
    assert launches[1] > launches[0]


@pytest.mark.parametrize("error", [anycl.InputError, ZeroDivisionError])
def test_results_before_a_fault_are_not_lost(model, error):
    def load():
        yield from (batch(0), batch(1), batch(2))
        yield np.zeros(5, np.float32) if error is anycl.InputError else 1 / 0

    results = model.map(load())
    assert [next(results)["y"][0, 0] for _ in range(3)] == [0, 2, 4]
    with pytest.raises(error):
        next(results)


def test_wrong_arguments(model):
    with pytest.raises(anycl.InputError, match="iterable of batches"):
        model.map({"x": batch(0)})
    with pytest.raises(anycl.InputError, match="Client"):
        model.map([batch(0)], client="scheduler")
