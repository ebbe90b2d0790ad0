"""The optimisers against the rules in PyTorch's documentation, and what a long run costs."""

import copy
import gc
import re

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import nn, optimizers
from tests.comparing import random

pytestmark = pytest.mark.usefixtures("on_numpy")


def sgd(x, g, a, b, rate, step):
    a = 0.9 * a + g + 0.1 * x
    return x - rate * a, a, b


def nesterov(x, g, a, b, rate, step):
    a = 0.9 * a + g
    return x - rate * (g + 0.9 * a), a, b


def adagrad(x, g, a, b, rate, step):
    a = a + g**2
    return x - rate * g / (a**0.5 + 1e-10), a, b


def adadelta(x, g, a, b, rate, step):
    a = 0.9 * a + 0.1 * g**2
    change = ((b + 1e-6) / (a + 1e-6)) ** 0.5 * g
    return x - rate * change, a, 0.9 * b + 0.1 * change**2


def rmsprop(x, g, a, b, rate, step):
    a = 0.99 * a + 0.01 * g**2
    return x - rate * g / (a**0.5 + 1e-8), a, b


def adam(x, g, a, b, rate, step):
    a, b = 0.9 * a + 0.1 * g, 0.999 * b + 0.001 * g**2
    return x - rate * a / (1 - 0.9**step) / ((b / (1 - 0.999**step)) ** 0.5 + 1e-8), a, b


def adamw(x, g, a, b, rate, step):
    return adam(x * (1 - rate * 0.01), g, a, b, rate, step)


RULES = {
    sgd: lambda: optimizers.SGD(momentum=0.9, weight_decay=0.1),
    nesterov: lambda: optimizers.SGD(momentum=0.9, nesterov=True),
    adagrad: optimizers.AdaGrad,
    adadelta: optimizers.AdaDelta,
    rmsprop: optimizers.RMSProp,
    adam: optimizers.Adam,
    adamw: optimizers.AdamW,
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
@pytest.mark.parametrize("under_jit", [False, True])
def test_fifty_steps_with_a_changing_rate(rule, under_jit):
    def update(parameters, gradients):
        traces.append(1)
        optimizer.update(parameters, gradients)

    traces, optimizer, update = [], RULES[rule](), anycl.jit(update) if under_jit else update
    x, a, b = random(5, dtype=np.float64), 0, 0
    parameters = {"x": xp.asarray(x), "frozen": xp.ones(2)}
    for step in range(1, 51):
        optimizer.learning_rate = rate = 0.1 / step
        g = random(5, dtype=np.float64, seed=step)
        update(parameters, {"x": xp.asarray(g)})
        x, a, b = rule(x, g, a, b, rate, step)
    np.testing.assert_allclose(parameters["x"], x, rtol=1e-12)
    assert len(traces) == (1 if under_jit else 50)


def test_an_update_leaves_copies_alone_and_sums_tied_gradients(any_device):
    x, ones = (xp.asarray(np.float32([1, 1]), device=any_device) for _ in range(2))
    earlier, lazy, view = +x, x * 2, x[:1]
    optimizer = optimizers.SGD(0.25, momentum=0.5)
    optimizer.update([x, x], [ones, ones])
    twin, other = copy.deepcopy(optimizer), +x
    assert [float(each[0]) for each in (earlier, lazy, view)] == [1, 2, 0.5]
    optimizer.update([x], [ones])
    twin.update([other], [ones])
    assert float(x[1]) == float(other[1]) == 0


def test_clipping():
    gradients = {"a": xp.asarray([3.0]), "b": xp.asarray([[4.0]])}
    for limit, expected in ((1, 0.8), (10, 4)):
        assert float(optimizers.clip_by_global_norm(gradients, limit)["b"]) == pytest.approx(expected)


def test_refusals():
    optimizer, two, three = optimizers.Adam(), xp.ones(2), xp.ones(3)
    optimizer.update({"w": two}, {"w": xp.ones(2)})
    for parameters, gradients, cause in (
        ({"w": two}, {"v": two}, "no parameters['v']"),
        ({"w": two}, {"w": three}, "its gradient has (3,)"),
        ({"w": three}, {"w": three}, "an optimiser of their own"),
    ):
        with pytest.raises(anycl.InputError, match=re.escape(cause)):
            optimizer.update(parameters, gradients)
    with pytest.raises(anycl.InputError, match="learning_rate"):
        optimizer.learning_rate = float("nan")


@pytest.mark.parametrize(
    ("staged", "steps"), [(lambda function: function, 250), (anycl.jit, 1000)], ids=["plain", "jit"]
)
def test_many_steps_build_trace_and_keep_nothing(any_device, staged, steps, monkeypatch):
    def step(weights, x):
        loss, gradients = anycl.value_and_grad(lambda w: xp.mean(nn.dropout(nn.linear(x, w)) ** 2))(weights)
        optimizer.update(weights, gradients)
        return loss

    optimizer, step, weights = optimizers.Adam(), staged(step), xp.asarray(random(4, 8), device=any_device)
    counts = []
    for number in range(steps):
        optimizer.learning_rate = 10 / steps + 0.01 / (1 + number)
        loss = float(step(weights, random(16, 8, seed=number)))
        if number in (5, steps - 1):
            gc.collect()
            monkeypatch.setattr("anycl.execution.cache.PlanCache.add", None)
            counts.append((any_device.stats().builds, any_device.stats().bytes_in_use, len(gc.get_objects())))
    assert counts[0][:2] == counts[1][:2] and counts[1][2] - counts[0][2] < steps / 2
    assert loss < 1e-3
