"""One bounded cache serves every front end, and what varies from call to call needs no new plan."""

import gc
from weakref import WeakSet

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import blas
from anycl.array.staging import Staged
from anycl.execution import cache
from tests.onnx.graphs import parsed


def costs(device):
    plans = [getattr(staged, "plans", staged) for staged in device.staged.values()]
    return sum(each.traces for each in plans), device.stats().builds


def test_lazy_arrays_and_blas_take_numbers_and_offsets_as_arguments(opencl_device):
    expected = np.arange(2000, dtype=np.float32).reshape(40, 50)
    x, counts = xp.asarray(expected, device=opencl_device), set()
    for start in range(34):
        factor = 0.5 + start
        np.testing.assert_allclose(
            np.asarray(x[start, start : start + 5] * factor), expected[start, start : start + 5] * factor
        )
        x[start, start : start + 3] = factor
        blas.axpy(x[start + 1], x[start + 2], alpha=factor)
        expected[start, start : start + 3] = factor
        expected[start + 2] += factor * expected[start + 1]
        x[start + 2] = expected[start + 2] = factor  # which keeps the numbers small
        counts.add(costs(opencl_device))
    np.testing.assert_allclose(np.asarray(x), expected, rtol=1e-6)
    assert len(counts) == 1


def test_the_least_recently_used_plans_of_all_functions_go_first(monkeypatch):
    monkeypatch.setattr(cache, "MOST_PLANS", 8)
    monkeypatch.setattr(cache, "_caches", WeakSet())
    device = anycl.get_device("numpy")
    x = xp.ones(2, device=device) + 0
    often, many = (Staged(lambda arrays, name: [arrays[0] + len(name)], device) for _ in range(2))
    for count in range(30):
        assert float(many([x], "a" * count)[0][0]) == 1 + count
        assert float(often([x], "ab"[count % 2])[0][0]) == 2
        assert sum(len(plans) for each in (many, often) for plans in each.plans._plans.values()) <= 8
    assert (often.plans.traces, many.plans.traces) == (2, 30)
    assert float(many([x], "")[0][0]) == 1 and many.plans.traces == 31


@pytest.mark.parametrize("front_end", ["model", "model with a cut", "jit"])
def test_what_is_dropped_gives_its_memory_back_at_once(real_device, front_end):
    weights, x = np.ones((256, 256), np.float32), np.ones((2, 256), np.float32)
    output = "z" if "cut" in front_end else "y"
    model = parsed(f"g (float[n, 256] x) => ({output}) {{y = MatMul(x, w) z = NonZero(y)}}", w=weights)
    gc.collect()
    gc.disable()
    try:
        before = real_device.stats().bytes_in_use
        if front_end == "jit":
            run = anycl.jit(lambda x: x @ xp.asarray(weights))
            run(xp.asarray(x, device=real_device))
        else:
            run = anycl.load(model, device=real_device).run
            run(x)
        assert real_device.stats().bytes_in_use >= before + weights.nbytes
        del run
        assert real_device.stats().bytes_in_use <= before
    finally:
        gc.enable()
