"""Inputs and outputs of a model that share memory with a CPU device."""

import pickle
import tracemalloc
import weakref

import numpy as np
import onnx
import pytest

import anycl
import anycl.array as xp

SIZE = 1 << 15
pytestmark = pytest.mark.large


def load(graph, device):
    text = f'<ir_version: 9, opset_import: ["": 19]> main {graph}'
    return anycl.load(onnx.parser.parse_model(text), device=device)


@pytest.fixture
def double(real_device):
    return load("(float[n] x) => (float[n] y) { y = Add(x, x) }", real_device)


def ramp(start=0):
    return np.arange(start, start + SIZE, dtype=np.float32)


def test_a_cpu_copies_neither_inputs_nor_outputs(double, monkeypatch):
    if double.device.kind != "cpu" or double.device.capabilities.uses_work_groups:
        pytest.skip("memory is not shared")
    x = ramp()
    double.run(x)
    monkeypatch.setattr(double.device, "uploaded", None)
    tracemalloc.start()
    try:
        y = double.run(x)["y"]
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 2
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(y, 2 * x)


def test_results_outlive_later_runs_and_the_limit_on_loans(double, monkeypatch):
    loans = double.device.open().zero_copy
    monkeypatch.setattr(loans, "_limit", loans.bytes_lent + 5 * 4 * SIZE)
    double.run(ramp())
    before, kept = double.device.stats().bytes_in_use, {}
    for start in range(24):
        y = double.run(ramp(start))["y"]
        y += 1
        if start % 2:
            kept[start] = y[1:]
    for start, y in kept.items():
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(y)), 2 * ramp(start)[1:] + 1)
    assert loans.bytes_lent <= loans._limit
    assert double.device.stats().bytes_in_use <= before


def test_an_output_can_be_the_next_input(double):
    y = ramp()
    for _ in range(5):
        y = double.run(y)["y"]
    np.testing.assert_array_equal(y, 32 * ramp())


def test_inputs_of_any_layout_are_read_and_let_go(double):
    longer = np.arange(2 * SIZE, dtype=np.float32)
    read_only = np.frombuffer(longer.tobytes(), np.float32)
    unaligned = np.frombuffer(b"\0" + longer.tobytes(), np.float32, offset=1)
    for x in (longer[1 : SIZE + 1], longer[::2], read_only, unaligned):
        np.testing.assert_array_equal(double.run(x)["y"], 2 * x)
    alive = weakref.ref(x := ramp())
    double.run(x)
    del x
    assert alive() is None


def test_outputs_share_with_nothing_else(real_device):
    graph = "(float[n] x) => (float[n] x, float[n] a, float[n] b) { a = Add(x, x)  b = Identity(a) }"
    model = load(graph, real_device)
    for x in (ramp(), xp.asarray(ramp(), device=real_device) + 0):
        outputs = model.run(x)
        for number, y in enumerate(outputs.values()):
            y += number + 1
        np.testing.assert_array_equal(np.asarray(x), ramp())
        np.testing.assert_array_equal(list(outputs.values()), [ramp() + 1, 2 * ramp() + 2, 2 * ramp() + 3])


def test_a_bad_index_is_still_reported(real_device):
    model = load("(float[n] x, int64[n] at) => (float[n] y) { y = Gather(x, at) }", real_device)
    with pytest.raises(anycl.InputError, match="out of range"):
        model.run({"x": ramp(), "at": np.arange(SIZE) + 1})
    np.testing.assert_array_equal(model.run({"x": ramp(), "at": np.arange(SIZE)})["y"], ramp())
