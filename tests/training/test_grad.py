"""What `grad` takes, gives and refuses, alone and with `jit`."""

import re
from collections import namedtuple

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import nn
from anycl.execution.cache import running_with
from anycl.graph import primitives
from tests.comparing import assert_close, random
from tests.conftest import device_named

pytestmark = pytest.mark.usefixtures("on_numpy")
Pair = namedtuple("Pair", "first second")
JITS = pytest.mark.parametrize("staged", [lambda function: function, anycl.jit], ids=["plain", "jit"])


@JITS
def test_gradients_are_nested_as_the_arguments_are(staged):
    def loss(scale, tree, *, shift):
        value = xp.sum(tree["pair"].first * tree["list"][0]) * scale + shift
        return value, {"double": tree["list"][0] * 2, "note": "text"}

    x = xp.asarray([1.0, 2.0])
    tree = {"pair": Pair(x, xp.ones(3)), "list": [x, None]}
    (value, aux), (of_tree, of_scale) = staged(anycl.value_and_grad(loss, argnums=(1, 0), has_aux=True))(
        3.0, tree, shift=1
    )
    assert (float(value), float(of_scale), aux["note"]) == (16, 5, "text")
    assert np.asarray(aux["double"]).tolist() == [2, 4]
    found = [np.asarray(g).tolist() for g in (*of_tree["pair"], of_tree["list"][0])]
    assert found == [[3, 6], [0, 0, 0], [3, 6]] and of_tree["list"][1] is None


def test_transforms_compose():
    cube = anycl.jit(lambda x: x**3)
    assert float(anycl.grad(anycl.jit(anycl.grad(cube)))(2.0)) == 12
    # The inner derivative must not take the outer x for its own.
    assert float(anycl.grad(lambda x: x * anycl.grad(lambda y: x + y)(x))(1.0)) == 1


def test_python_may_branch_on_values_and_loop_for_long():
    def halved(x):
        while x > 1:
            x = x / 2
        for _ in range(300):
            x = x + 1
        return x * float(nn.stop_gradient(x) > 0)

    assert float(anycl.grad(halved)(5.0)) == 1 / 8


def test_a_trace_serves_other_batches():
    def loss(weights, x):
        traces.append(x.shape)
        x = nn.batch_norm(nn.conv(x, weights, stride=2), None, None, training=True)
        return xp.mean(nn.max_pool(x, 2) ** 3)

    traces, weights, jitted = [], xp.asarray(random(4, 2, 3, 3)), anycl.jit(anycl.grad(loss))
    for batch in (2, 3, 5, 7):
        x, before = xp.asarray(random(batch, 2, 9, 9)), len(traces)
        found = np.asarray(jitted(weights, x))
        assert batch < 5 or len(traces) == before
        assert_close(found, np.asarray(anycl.grad(loss)(weights, x)), 1e-4)


@JITS
def test_batch_norm_moves_its_running_statistics(staged):
    def loss(x, statistics):
        return xp.sum(nn.batch_norm(x, *statistics, training=True, momentum=0.25) ** 3)

    x, statistics = random(6, 3, 2) + 1000, (xp.zeros(3), xp.ones(3))
    staged(anycl.grad(loss))(xp.asarray(x), statistics)
    mean, variance = 0.25 * x.mean((0, 2)), 0.75 + 0.25 * x.astype(float).var((0, 2), ddof=1)
    np.testing.assert_allclose(np.stack(statistics), [mean, variance], rtol=1e-5)
    expected = (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    np.testing.assert_allclose(nn.batch_norm(x, *statistics), expected, rtol=1e-5)


def test_dropout_draws_anew_under_jit_and_follows_the_seed():
    def masks(x):
        return nn.dropout(x, 0.25), nn.dropout(x, 0.25)

    jitted, x, series = anycl.jit(masks), xp.ones(20000), []
    for function in (jitted, jitted, masks):
        nn.seed(5)
        series.append(np.stack([*function(x), *function(x)]))
    assert np.array_equal(series[0], series[1]) and np.array_equal(series[0], series[2])
    assert set(np.unique(series[0])) == {0, np.float32(4 / 3)}
    np.testing.assert_allclose(series[0].mean(axis=1), 1, atol=0.02)
    neighbours = np.roll(series[0], 1, axis=1)
    np.testing.assert_allclose(np.corrcoef(series[0], neighbours), np.eye(8), atol=0.03)


def bits(x):
    integers = x.like(primitives.bitcast(x.node, np.dtype(np.int32)))
    return xp.sum(x.like(primitives.bitcast((integers + 1).node, x.dtype)))


@pytest.mark.parametrize(
    ("function", "argument", "cause"),
    [
        (bits, np.float32([1]), "reading a float's bits has no derivative"),
        (lambda x: xp.asarray(float(x)), 1.0, "read on the host have no derivative"),
        (lambda x: xp.sum(xp.asarray(np.asarray(x))), 1.0, "read on the host have no derivative"),
        (lambda x: x * 2, np.ones(2), "not float64 of shape (2,)"),
        (lambda x: (x, x), 1.0, "has_aux=True"),
        (xp.sum, {"count": np.arange(2)}, "argument 0['count'] is int64"),
        (lambda x: nn.cross_entropy(x, np.array([-1])), np.ones((1, 2)), "out of range"),
    ],
)
def test_refusals(function, argument, cause):
    with pytest.raises(anycl.Error, match=re.escape(cause)):
        anycl.value_and_grad(function)(argument)


def planned_bytes(function, *arguments):
    def runner(plan, inputs):
        raise StopIteration(plan.report().arena_bytes)

    with running_with(runner), pytest.raises(StopIteration) as planned:
        anycl.jit(function)(*arguments)
    return planned.value.value


def test_cross_entropy_is_accurate_near_zero_and_with_masked_classes():
    logits = np.float32([[30, 0, -np.inf], [0, 200, -np.inf], [1, 1, -np.inf]])
    found = nn.cross_entropy(logits, np.array([0, 0, 1]), reduction="none")
    np.testing.assert_allclose(np.asarray(found), [np.exp(-30), 200, np.log(2)], rtol=1e-6)
    slopes = anycl.grad(nn.cross_entropy)(logits, np.array([0, 0, 1]), reduction="sum")
    np.testing.assert_allclose(np.asarray(slopes), [[0, 0, 0], [-1, 1, 0], [0.5, -0.5, 0]], atol=1e-7)


@pytest.mark.slow
def test_cross_entropy_keeps_no_probabilities(real_device):
    logits, labels = xp.zeros((64, 4096), device=real_device), xp.arange(64, device=real_device)
    assert planned_bytes(anycl.grad(nn.cross_entropy), logits, labels) < logits.size


def test_attention_keeps_no_score_matrix(real_device):
    tokens = 4096
    x = xp.zeros((1, 2, tokens, 16), device=real_device)
    gradient = anycl.grad(lambda x: xp.sum(nn.attention(x, x, x, causal=True) ** 2))
    assert planned_bytes(gradient, x) < 2 * tokens * tokens * 4 / 6


@pytest.mark.gpu_form
def test_mixed_precision_keeps_tiny_gradients_and_survives_an_overflow():
    def step(weights, x, factor):
        def loss(weights):
            return xp.sum((x @ weights[0]) @ weights[1] * factor)

        gradients = anycl.grad(loss)(weights)
        optimizer.update(weights, gradients)
        return gradients[0]

    device, optimizer = device_named("opencl-gpu-form"), anycl.optimizers.SGD(0.0)
    jitted, x = anycl.jit(step, precision="float16"), random(8, 8)
    for gain, overflows in ((1, False), (3000, True), (3000, False)):
        second = np.ones((8, 8), np.float32) * gain
        weights = [xp.asarray(each, device=device) for each in (random(8, 8, seed=1), second)]
        found = np.asarray(jitted(weights, xp.asarray(x, device=device), 1e-12))
        for _ in range(3 * overflows):
            jitted(weights, xp.asarray(x, device=device), 1e-12)
        assert np.isfinite(np.asarray(weights[0])).all() and np.isfinite(found).all() != overflows
        if not overflows:
            assert_close(found, x.T @ np.full((8, 8), 1e-12, np.float32) @ second.T, 2e-3)


@pytest.mark.parametrize(
    "norm",
    [
        lambda x: xp.linalg.vector_norm(x, axis=1),
        lambda x: xp.linalg.vector_norm(x, axis=1, ord=3),
        lambda x: xp.std(x, axis=1),
        lambda x: xp.hypot(x[:, 0], x[:, 1]),
    ],
)
def test_a_norm_of_zeros_has_the_gradient_zero(norm):
    gradient = np.asarray(anycl.grad(lambda x: xp.sum(norm(x)))(np.array([[0.0, 0], [3, 4]])))
    assert gradient[0].tolist() == [0, 0] and np.abs(gradient[1]).min() > 0.4


@pytest.mark.parametrize("options", [{"padding": "same"}, {"stride": 1.5}])
def test_a_layers_sizes_are_whole_numbers(options):
    with pytest.raises(anycl.InputError, match="must be a size"):
        nn.conv(random(1, 1, 4, 4), random(1, 1, 3, 3), **options)
