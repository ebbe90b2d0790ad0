"""Chains run only on NVIDIA's driver. The choice of links is tested anywhere, with no build."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import constant
from anycl.compiler import chaining
from anycl.compiler.chaining import add_chains, links_of_chains
from anycl.compiler.probes import matrix_unit
from anycl.compiler.steps import Program
from anycl.errors import DeviceError
from anycl.execution.cache import running_with
from anycl.graph.dtypes import FLOAT16, FLOAT32
from anycl.graph.primitives import Cell
from anycl.kernels import gpu_products, recurrence
from anycl.kernels import map as maps
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.tuning.results import Results
from anycl.runtime import Capabilities
from tests.comparing import Compiled, random
from tests.kernels.test_recurrence import inputs, layer

AMPERE = Capabilities(
    False,
    True,
    uses_work_groups=True,
    compute_units=80,
    max_group_size=1024,
    local_memory=48 << 10,
    inline_ptx=80,
)


@pytest.fixture(autouse=True)
def passed_probe(request, monkeypatch):
    if "real_device" not in request.fixturenames:
        monkeypatch.setattr(chaining, "can_chain", lambda *_: True)


def layers(count, rows=64, unit="mma", in_place=False):
    """A product and a copy, over and over."""
    x, steps = Field.fresh((rows, 64), FLOAT16), []
    for _ in range(count):
        problem, y = Problem(x, Field.fresh((64, 64), FLOAT16), FLOAT16), Field.fresh((1, rows, 64), FLOAT16)
        kind = gpu_products.kind_of(problem, "float32" if unit == "portable" else "float16", unit)
        steps += gpu_products.multiply(problem, kind, Epilogue.plain(y, problem.sums), AMPERE, Results())
        x = x if in_place else Field.fresh((rows, 64), FLOAT16)
        steps += maps.store(y.split(x.shape), x, AMPERE, Results())
    return steps


def lengths(steps):
    chains = links_of_chains(steps, AMPERE)
    assert all(links == steps[steps.index(links[0]) :][: len(links)] for links in chains)
    assert len({link for links in chains for link in links}) == sum(map(len, chains))
    return [len(links) for links in chains]


def test_each_repeated_layer_is_one_launch():
    assert lengths(layers(6)[1:]) == [2] * 5


@pytest.mark.parametrize(
    "options",
    [{"count": 2}, {"count": 9, "rows": 1 << 16}, {"count": 9, "unit": "portable"}],
)
def test_what_is_unique_or_large_or_portable_stays_apart(options):
    assert lengths(layers(**options)) == []


def test_no_link_writes_what_an_earlier_one_read():
    chains = links_of_chains(layers(9, in_place=True), AMPERE)
    assert {tuple(link.family for link in links) for links in chains} == {("map", "matmul")}


def chained(steps, capabilities=AMPERE):
    program = Program("float16", steps=steps)
    add_chains(program, SimpleNamespace(build=list), capabilities)
    return list(dict.fromkeys(program.chains.values()))


def test_equal_layers_keep_one_copy_of_their_text():
    steps = layers(64)
    chains = chained(steps)
    assert len(chains) > 2
    for texts in ([step.link.text for step in steps], [chain.source.text for chain in chains]):
        assert len(set(map(id, texts))) == len(set(texts))


def test_a_chain_is_never_launched_in_parts():
    assert chained(layers(9), replace(AMPERE, launch_work_limit=10**9))
    assert not chained(layers(9), replace(AMPERE, launch_work_limit=10**4))


def test_a_driver_that_rejects_a_chain_runs_its_links(caplog):
    def refuse(sources):
        raise DeviceError(f"no such instruction in {next(iter(sources)).name}")

    program = Program("float16", steps=layers(6))
    add_chains(program, SimpleNamespace(name="A GPU", build=refuse), AMPERE)
    assert not program.chains and "no such instruction in chain_" in caplog.text


def test_chains_that_fail_their_probe_are_not_used(monkeypatch):
    asked = []
    monkeypatch.setattr(chaining, "can_chain", lambda device, arithmetic, _: asked.append(arithmetic))
    assert not chained(layers(9)) and asked == ["float16"]


def steps_of_a_layer(length, hidden=512, capabilities=AMPERE):
    blocking = recurrence.blocking_for((1, 1, hidden, 1, hidden), 64, FLOAT32, capabilities)
    history, packed = Field.fresh((1, length + 1, 1, 64, hidden), FLOAT32), Field.fresh((hidden**2,), FLOAT32)
    cell = Cell(inputs=2, numbers=(), calls=(("tanh", (0,)),), results=(2,))
    return [recurrence.recur(history, packed, [], [cell], 1, blocking, capabilities)]


def test_the_small_steps_of_a_recurrence_are_one_launch():
    (steps,) = steps_of_a_layer(100)
    (joined,) = chained([steps])
    assert (steps.rounds, joined.rounds, joined.groups) == (100, None, steps.groups)
    assert not chained(steps_of_a_layer(100, hidden=4096))


def test_a_long_recurrence_is_not_chained_under_a_watchdog():
    watched = replace(AMPERE, launch_work_limit=80 * 8 * 10**9)
    assert chained(steps_of_a_layer(100), watched) and not chained(steps_of_a_layer(10_000), watched)


@pytest.mark.large
@pytest.mark.parametrize(("name", "hidden"), [("lstm", 301), ("two phases", 900)])
def test_chained_steps_give_the_results_of_separate_launches(real_device, name, hidden):
    if not chaining.can_chain(real_device, "float16", real_device.capabilities):
        pytest.skip("the device has no chains")
    compiled = Compiled(layer(name, hidden, (False, True)), real_device, labels=[["time"]])
    for length in [40, 40, 1, 7, 150, 40]:
        given = inputs(name, length, 5, hidden, 2)
        compiled.check(*given)
        before = real_device.stats().launches
        together = compiled.run(*given)
        assert real_device.stats().launches - before == len(compiled.steps)
        with running_with(lambda plan, call: plan.profile(call)[0]):
            one_by_one = compiled.traced([xp.asarray(x, device=real_device) for x in given])
        for pair in zip(together, one_by_one, strict=True):
            np.testing.assert_array_equal(*map(np.asarray, pair))


def encoder(x):
    for number in range(6):
        first, second, third = (constant(random(64, 64, seed=3 * number + seed) / 8) for seed in range(3))
        queries = x @ first
        x = nn.normalize(x + (nn.softmax(queries @ queries.mT / 8) @ x) @ second, 2, 1e-5)
        x = nn.normalize(x + nn.gelu(x @ third), 2, 1e-5)
    return x


@pytest.mark.large
@pytest.mark.parametrize("precision", ["float16", "tf32"])
def test_chains_give_the_results_of_their_links(real_device, precision):
    if not matrix_unit(real_device, precision, real_device.capabilities):
        pytest.skip("the device has no matrix unit")
    compiled = Compiled(encoder, real_device, precision=precision, labels=[["batch", "tokens"]])
    for seed, tokens in enumerate([100, 100, 37, 128] * 5):
        x = random(2, tokens, 64, seed=seed)
        compiled.check(x, tolerance=1e-2)
        before = real_device.stats().launches
        (together,) = compiled.run(x)
        assert real_device.stats().launches - before < len(compiled.steps) * 0.6
        with running_with(lambda plan, call: plan.profile(call)[0]):
            (one_by_one,) = compiled.traced([xp.asarray(x, device=real_device)])
        np.testing.assert_array_equal(together, np.asarray(one_by_one))
