"""A CPU runs a long plan of small kernels as a few launches."""

from dataclasses import replace

import numpy as np
import pytest

import anycl
from anycl.compiler import chaining
from anycl.kernels import cpu_chain
from tests.onnx.graphs import assert_same, parsed

LAYERS, WIDTH = 70, 32


@pytest.fixture
def cpu(real_device):
    if not real_device.capabilities.is_pocl_cpu:
        pytest.skip("the device has no chains of this kind")
    return real_device


def network(rows=300):
    """Each layer reads what other groups wrote in the last one. It has more buffers than a launch takes."""
    random = np.random.default_rng(0)
    weights, lines = {}, []
    for n in range(LAYERS):
        weights[f"w{n}"] = np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0].astype(np.float32)
        lines.append(f"a{n} = Gather(x{n}, order)  x{n + 1} = MatMul(a{n}, w{n})")
    ends = f"(float[{rows}, {WIDTH}] x0, int64[{rows}] order) => (float[{rows}, {WIDTH}] x{LAYERS})"
    return parsed(f"g {ends} {{ {' '.join(lines)} }}", **weights).SerializeToString()


def feeds(seed):
    random = np.random.default_rng(seed)
    return {"x0": random.standard_normal((300, WIDTH), np.float32), "order": random.permutation(300)}


def launches_of_right_runs(model):
    reference, before = anycl.load(network(), device="numpy"), model.device.stats().launches
    for seed in range(3):
        assert_same(*[list(each.run(feeds(seed)).values()) for each in (model, reference)])
    return (model.device.stats().launches - before) / 3


@pytest.mark.parametrize("workers", [1, 2, 7, 64])
def test_any_number_of_workers_does_all_the_work(cpu, workers):
    device = cpu.simulating(replace(cpu.capabilities, compute_units=workers))
    assert launches_of_right_runs(anycl.load(network(), device=device)) == 2


def test_workers_that_never_wait_leave_nothing_undone(cpu, stored_plans, monkeypatch):
    monkeypatch.setattr(cpu_chain, "_patience", lambda *_: 0)
    assert launches_of_right_runs(anycl.load(network(), device=cpu)) == 2


def test_a_stored_plan_keeps_its_chains(cpu, stored_plans):
    for _ in range(2):
        assert launches_of_right_runs(anycl.load(network(), device=cpu)) == 2


def test_a_bad_index_is_reported_and_the_next_run_is_right(cpu):
    model = anycl.load(network(), device=cpu)
    with pytest.raises(anycl.errors.BoundsError):
        model.run(feeds(0) | {"order": np.full(300, 300)})
    assert launches_of_right_runs(model) == 2


def test_links_share_memory_as_launches_do(cpu, monkeypatch):
    chained = anycl.load(network(), device=cpu).explain(feeds(0))
    monkeypatch.setattr(chaining, "_FEWEST_CPU_LINKS", 1000)
    plain = anycl.load(network(), device=cpu)
    assert launches_of_right_runs(plain) == len(chained.steps) == 2 * LAYERS
    assert plain.explain(feeds(0)).arena_bytes == chained.arena_bytes


def test_a_check_runs_the_links_one_by_one_and_leaves_the_chains_working(cpu):
    model = anycl.load(network(), device=cpu)
    assert model._check(feeds(0)) is None
    assert launches_of_right_runs(model) == 2


def test_a_driver_that_cannot_build_a_chain_launches_the_links(cpu, stored_plans, monkeypatch, caplog):
    monkeypatch.setattr(cpu_chain, "template", lambda _: "#error unknown to this compiler\n")
    device = cpu.simulating(cpu.capabilities)
    assert launches_of_right_runs(anycl.load(network(), device=device)) == 2 * LAYERS
    assert "cannot chain launches" in caplog.text


def test_a_decoders_step_is_chained_while_its_cache_grows(cpu):
    random, layers = np.random.default_rng(0), range(30)
    weights = {f"w{n}": np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0].astype("f") for n in layers}
    lines = " ".join(
        f"a{n} = MatMul(x{n}, w{n})  b{n} = Add(a{n}, past)  x{n + 1} = ReduceMax(b{n}, axes)" for n in layers
    )
    ends = f"(float[1, {WIDTH}] x0, float[length, {WIDTH}] past) => (float[1, {WIDTH}] x30)"
    source = parsed(f"g {ends} {{ {lines} }}", axes=np.array([0]), **weights).SerializeToString()
    model, reference = anycl.load(source, device=cpu), anycl.load(source, device="numpy")
    for length in (5, 6, 300, 7):
        inputs = [random.standard_normal((rows, WIDTH), np.float32) for rows in (1, length)]
        inputs, before = dict(zip(["x0", "past"], inputs, strict=True)), cpu.stats().launches
        assert_same(*[list(each.run(inputs).values()) for each in (model, reference)])
        assert cpu.stats().launches - before == 1
