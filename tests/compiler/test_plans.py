import dataclasses
import gc
from dataclasses import replace

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.array.core import constant
from anycl.compiler import memory
from anycl.execution.cache import running_with
from anycl.execution.check import check as check_plan
from tests.comparing import Compiled, check, random, weights


def test_new_sizes_need_neither_a_trace_nor_a_build(opencl_device):
    def layer(x):
        return nn.normalize(xp.tanh(x @ weights(32, 32)) + x, 1, 1e-5)[1:]

    compiled = Compiled(layer, opencl_device, labels=[["rows"]]).check(random(9, 32))
    builds = opencl_device.stats().builds
    for rows in (3, 30, 17, 4):
        compiled.check(random(rows, 32))
    assert (compiled.traced.plans.traces, opencl_device.stats().builds) == (1, builds)


def test_plans_share_their_packed_weights_and_let_go_of_them(real_device):
    # A device of its own, on which no earlier test's plan can be dropped meanwhile.
    device = real_device.simulating(replace(real_device.capabilities, architecture="sharing weights"))
    matrix = constant(random(256, 256), device)
    gc.collect()
    before = device.stats().bytes_in_use
    plans = [Compiled(lambda x: x @ matrix, device) for _ in range(3)]
    for rows, compiled in enumerate(plans, 2):
        compiled.run(random(rows, 256))
    assert 256 * 256 * 4 <= device.stats().bytes_in_use - before < 2 * 256 * 256 * 4
    del plans, compiled
    gc.collect()
    assert device.stats().bytes_in_use <= before


def test_results_that_repeat_an_input_or_each_other_are_separate(device):
    def function(x):
        doubled = x * 2
        return x, doubled, doubled, xp.reshape(doubled, (-1,)), doubled.T

    check(function, device, random(3, 4))


@pytest.mark.parametrize("seed", range(20))
def test_memories_that_live_together_never_overlap(seed):
    generator = np.random.default_rng(seed)
    sizes = generator.integers(0, 5000, 40).tolist()
    lifetimes = [
        (first, first + int(generator.integers(6))) for first in generator.integers(0, 30, 40).tolist()
    ]
    placement = memory.place(sizes, memory.overlaps(lifetimes), limit=9000)
    assert max(placement.arena_bytes) <= 9000
    for step in range(36):
        taken = np.zeros((len(placement.arena_bytes), 9000), int)
        for size, (first, last), (arena, offset) in zip(sizes, lifetimes, placement.places, strict=True):
            assert offset % memory.ALIGNMENT == 0 and offset + size <= placement.arena_bytes[arena]
            taken[arena, offset : offset + size] += first <= step <= last
        assert taken.max() <= 1


def test_float64_runs_on_the_host_where_the_device_lacks_it(real_device):
    device = real_device.simulating(dataclasses.replace(real_device.capabilities, fp64=False))
    before = device.stats().host_steps

    def function(x, wide):
        total = xp.sum(xp.astype(x * 2, np.float64) + wide * 1e-12, axis=0)
        return total, xp.astype(total, np.float32) + 1

    compiled = check(function, device, random(5, 8), random(5, 8, dtype=np.float64), tolerance=1e-15)
    assert [step.place for step in compiled.report.steps] == ["device", "host", "device", "host"]
    assert device.stats().host_steps == before + 2


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_lower_precision_keeps_masks_and_statistics_in_float32(opencl_device, precision):
    def block(x, mask):
        hidden = nn.normalize(x * 1e4, 2, 1e-5) @ (weights(32, 32) / 6)
        return nn.softmax(hidden @ hidden.mT / 6 + mask * np.finfo(np.float32).min) @ hidden

    mask = np.float32(random(2, 1, 20) > 0)
    mask[1] = 1
    check(block, opencl_device, random(2, 20, 32), mask, tolerance=5e-3, precision=precision)


def test_float16_halves_the_weights(opencl_device):
    sizes = [
        check(
            lambda x: x @ weights(64, 64), opencl_device, random(8, 64), tolerance=2e-3, precision=precision
        ).report.constant_bytes
        for precision in ("native", "float16")
    ]
    assert sizes[1] < 0.6 * sizes[0]


def test_the_checker_names_the_step_that_is_wrong(real_device):
    compiled, findings = (
        Compiled(lambda x: nn.softmax(xp.tanh(x @ weights(8, 8)) @ weights(8, 8, seed=2)), real_device),
        [],
    )

    def checking(plan, call):
        findings.append(check_plan(plan, call)[1])
        spoilt = list(plan.bound.values())[-1]
        real_device.upload(spoilt.buffer, np.ones(4, np.float32))
        results, finding = check_plan(plan, call)
        findings.append(finding)
        return results

    with running_with(checking):
        compiled.traced([xp.asarray(random(4, 8), device=real_device)])
    assert findings[0] is None and findings[1].startswith("step ") and "differ" in findings[1]
    assert not findings[1].startswith("step 1 ")


def test_many_light_outputs_share_launches(opencl_device):
    @anycl.jit
    def function(table, state):
        before = [state * row for row in table]
        state[:2] = 0
        return [*before, *[xp.sqrt(row) for row in xp.cumulative_sum(table, axis=0)]]

    rows, values = np.arange(30 * 8, dtype=np.float32).reshape(30, 8), np.arange(1, 9, dtype=np.float32)
    table, state = (xp.asarray(x, device=opencl_device) for x in (rows, values))
    before = opencl_device.stats().launches
    results = function(table, state)
    assert opencl_device.stats().launches - before < 40
    expected = [*(values * rows), *np.sqrt(rows.cumsum(0))]
    np.testing.assert_allclose([np.asarray(x) for x in results], expected, rtol=1e-6)
    assert np.asarray(state).tolist() == [0, 0, *values[2:]]
