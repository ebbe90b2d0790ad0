import dataclasses
from functools import partial

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import reference
from anycl.array.context import using
from anycl.array.nn.attention import linear_attention
from anycl.array.nn.recurrent import GRU, LSTM, RNN, recurrent_layer
from anycl.compiler import chaining
from anycl.compiler.lowering import recurrences
from anycl.compiler.passes.simplify import simplify
from anycl.compiler.passes.wavefront import join_stacked_layers
from anycl.graph import primitives
from anycl.graph.node import in_order
from anycl.kernels import recurrence
from anycl.runtime import Capabilities
from tests.comparing import Compiled, assert_close, check, random, weights

CELLS = {"rnn": (RNN(), 1), "gru": (GRU(), 3), "two phases": (GRU(reset_after=False), 3), "lstm": (LSTM(), 4)}


def layer(name, hidden, backwards=(False,), dtype=np.float32):
    """A function of the inputs' share of the gates, and of the first state."""
    (cell, gates), count = CELLS[name], len(backwards)

    def run(x, state, lengths=None):
        matrix = xp.astype(weights(count, hidden, gates * hidden) * hidden**-0.5, dtype)
        return recurrent_layer(
            [cell] * count,
            x,
            lambda rows: rows,
            matrix,
            [state, -state][: 1 + (name == "lstm")],
            backwards=backwards,
            lengths=lengths,
        )

    return run


def stacked(name, x, state, change=None):
    (cell, gates), hidden = CELLS[name], state.shape[2]

    def run(seed, x, project, state):
        matrix, states = (
            weights(1, hidden, gates * hidden, seed=seed) / 4,
            [state, -state][: 1 + (name == "lstm")],
        )
        parameters = {"bias": weights(1, hidden, seed=seed)} if name == "gru" else {}
        return recurrent_layer([cell], x, project, matrix, states, parameters=parameters)

    def project(rows):
        product = rows @ (weights(1, hidden, gates * hidden, seed=4) / 4)
        return product if change == "has no bias" else product + weights(gates * hidden)

    y, *last = run(2, x, lambda rows: rows, state)
    y = y[::-1, 0] if change == "reversed" else y[:, 0]
    return [*run(3, y, project, last[0] if change == "starts from the last state" else state / 2), *last]


def inputs(name, length, batch, hidden, directions=1, dtype=np.float32):
    return random(length, batch, CELLS[name][1] * hidden, dtype=dtype), random(
        directions, batch, hidden, dtype=dtype
    )


def changed(device, **changes):
    return device.simulating(dataclasses.replace(device.capabilities, **changes))


def launches(compiled, *arrays):
    compiled.check(*arrays)
    before = compiled.device.stats().launches
    compiled.run(*arrays)
    return compiled.device.stats().launches - before - sum(name != "recurrence" for name in compiled.steps)


@pytest.fixture
def in_blocks(monkeypatch):
    """Small layers are shared out as large ones are."""
    monkeypatch.setattr(recurrence, "_MOST_WEIGHTS_OF_A_GROUP", 0)
    monkeypatch.setattr(recurrence, "_MOST_WEIGHTS_OF_A_CORE", 0)
    monkeypatch.setattr(chaining, "can_chain", lambda *_: False)  # as on all drivers but NVIDIA's


def test_a_small_layer_runs_all_its_steps_in_one_launch(opencl_device):
    device = changed(opencl_device, launch_work_limit=None)
    compiled = Compiled(layer("two phases", 13, (False, True)), device)
    assert launches(compiled, *inputs("two phases", 9, 5, 13, 2), np.int64([9, 0, 3, 8, 1])) == 1


@pytest.mark.parametrize(("name", "phases"), [("lstm", 1), ("gru", 1), ("rnn", 1), ("two phases", 2)])
def test_a_large_layer_takes_one_launch_a_step(opencl_device, in_blocks, name, phases):
    hidden = 12 if opencl_device.capabilities.uses_work_groups else 68  # more than one block
    compiled = Compiled(layer(name, hidden), opencl_device, labels=[["time"]])
    for length in (7, 2):
        assert launches(compiled, *inputs(name, length, 3, hidden)) == phases * length


@pytest.mark.parametrize("name", ["lstm", pytest.param("gru", marks=pytest.mark.slow)])
def test_stacked_layers_share_their_launches_on_a_gpu(opencl_device, in_blocks, name):
    if not opencl_device.capabilities.uses_work_groups:
        pytest.skip("a CPU gains nothing from it")
    compiled = Compiled(partial(stacked, name), opencl_device, labels=[["time", "batch"], [None, "batch"]])
    assert [launches(compiled, *inputs(name, length, 3, 12)) for length in (7, 2)] == [8, 3]


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("change", [None, "reversed", "starts from the last state", "has no bias"])
def test_joining_stacked_layers_keeps_their_results(in_blocks, name, change):
    with using(anycl.get_device("numpy"), tracing=True):
        given = {primitives.placeholder(x.shape, x.dtype): x for x in inputs(name, 5, 5, 6)}
        arrays = [xp.Array(node, anycl.get_device("numpy")) for node in given]
        outputs = simplify([x.node for x in stacked(name, *arrays, change)], fold=True)
    joined = join_stacked_layers(outputs, Capabilities(False, False, uses_work_groups=True))
    can_join = name != "two phases" and change in (None, "has no bias")
    assert sum(node.op == "recur" for node in in_order(joined)) == 2 - can_join
    for pair in zip(reference.evaluate(joined, given), reference.evaluate(outputs, given), strict=True):
        assert_close(*pair)


def test_an_upper_layer_that_overflows_leaves_the_lower_alone(in_blocks):
    def relu_layer(x, project, gain):
        matrix, state = xp.ones((1, 6, 6)) * gain, xp.zeros((1, 5, 6))
        return recurrent_layer([RNN(lambda x: xp.maximum(x, 0))], x, project, matrix, [state])[0][:, 0]

    device, x = anycl.get_device("numpy"), primitives.placeholder((9, 5, 6), np.dtype(np.float32))
    with using(device, tracing=True):
        lower = relu_layer(xp.Array(x, device), lambda rows: rows, 0.1)
        upper = relu_layer(lower, lambda rows: rows @ abs(weights(1, 6, 6)), 1e10)
        outputs = simplify([lower.node, upper.node], fold=True)
    joined = join_stacked_layers(outputs, Capabilities(False, False, uses_work_groups=True))
    lower, upper = reference.evaluate(joined, {x: np.ones(x.shape, x.dtype)})
    np.testing.assert_allclose(lower[:, 0, 0], np.cumsum(0.6 ** np.arange(9)), rtol=1e-5)
    assert np.isinf(upper[-1]).all()


@pytest.mark.parametrize("batch", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_integer_weights_meet_a_quantized_state(opencl_device, batch):
    def run(x, state):
        matrix, cells = weights(2, 8, 8, dtype=np.int8), [RNN(lambda x: x / 16)] * 2
        return recurrent_layer(cells, x, lambda rows: rows, matrix, [state], backwards=(False, True))

    check(run, opencl_device, *inputs("rnn", 3, batch, 8, 2))


def test_a_watchdog_limits_the_steps_of_a_launch(opencl_device):
    device = changed(opencl_device, launch_work_limit=10**6, compute_units=1)
    assert 1 < launches(Compiled(layer("rnn", 8), device), *inputs("rnn", 30, 1, 8)) < 30


def test_weights_held_in_registers(opencl_device, monkeypatch):
    if not opencl_device.capabilities.uses_work_groups or opencl_device.capabilities.max_group_size < 32:
        pytest.skip("only groups hold weights")
    blocking = recurrence.Blocking(units=20, rows=1, tile_rows=1, slices=2, group_size=32, held_weights=16)
    monkeypatch.setattr(recurrences, "blocking_for", lambda *arguments: blocking)
    check(layer("gru", 20), opencl_device, *inputs("gru", 5, 2, 20))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_any_size_on_any_group(opencl_device, seed, request):
    choose = np.random.default_rng(seed).choice
    name, hidden, batch = (
        choose(list(CELLS)),
        int(choose([1, 6, 32, 75, 136])),
        int(choose([1, 2, 7, 37, 70])),
    )
    backwards = [(False,), (True,), (False, True)][seed % 3]
    real, stored = [(np.float32,) * 2, (np.float32, np.float16), (np.float64,) * 2][choose(3)]
    if seed % 2:
        request.getfixturevalue("in_blocks")
    limit = min(int(choose([1, 32, 256])), opencl_device.capabilities.max_group_size)
    device = changed(opencl_device, max_group_size=limit, local_memory=int(choose([4, 16])) << 10)
    check(
        layer(name, hidden, backwards, stored), device, *inputs(name, 4, batch, hidden, len(backwards), real)
    )


@pytest.mark.parametrize("keeps_states", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_linear_attention_carries_its_state_between_launches(opencl_device, keeps_states):
    def attend(q, k, v, decay, rate):
        return linear_attention(q, k, v, decay=decay, rate=rate, keeps_states=keeps_states)

    shapes = (2, 4, 19, 3), (2, 2, 19, 3), (2, 2, 19, 6), (2, 2, 19, 1), (2, 2, 19)
    device = changed(opencl_device, launch_work_limit=10**6, compute_units=1)
    check(attend, device, *[0.5 * np.sin(random(*shape)) for shape in shapes])
