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
from anycl.kernels import gpu_products, recurrence, vector_product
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


def decoder_layers(count, width=64, in_place=False):
    """Three products of one row, and then a copy that stands for attention."""
    x, steps = Field.fresh((1, width), FLOAT32), []
    for _ in range(count):
        for _ in range(3):
            y = Field.dense(x.memory, (1, 1, width)) if in_place else Field.fresh((1, 1, width), FLOAT32)
            matrix, epilogue = Field.fresh((width, width), FLOAT16, (1, 0)), Epilogue.plain(y, FLOAT32)
            steps += vector_product.on_gpu(vector_product.Vector(x), matrix, epilogue, AMPERE, Results())
            x = y.split(x.shape)
        steps += maps.store(x, x := Field.fresh(x.shape, FLOAT32), AMPERE, Results())
    return steps


@pytest.mark.parametrize(
    ("options", "launches"),
    [
        ({"count": 6}, 12),
        ({"count": 2}, 8),
        ({"count": 6, "width": 8192}, 24),
        ({"count": 6, "in_place": True}, 24),
    ],
)
def test_a_small_decoders_products_in_a_row_are_one_launch(options, launches):
    program = Program("native", steps=decoder_layers(**options))
    chaining.add_decoder_chains(program, SimpleNamespace(build=list), AMPERE)
    assert len(program.launched) == launches


@pytest.mark.large
def test_a_decoders_chains_give_the_results_of_their_links(real_device):
    if not chaining.can_chain(real_device, "float16", real_device.capabilities):
        pytest.skip("the device has no chains")

    def decoder(x):
        for number in range(5):
            up, down = (constant(random(*shape, seed=number) / 32).T for shape in ((2048, 512), (512, 2048)))
            x = nn.softmax(x + nn.gelu(nn.normalize(x, 1, 1e-5, center=False) @ up) @ down)
        return x

    compiled = Compiled(decoder, real_device)
    for seed in range(20):
        compiled.check(x := random(1, 512, seed=seed), tolerance=1e-4)
        before = real_device.stats().launches
        compiled.run(x)
        assert real_device.stats().launches - before == len(compiled.steps) - 5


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
