"""Every derivative against central differences in float64, on the NumPy device."""

import math

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import nn
from anycl.array import nn as layers
from anycl.array.core import apply
from anycl.array.nn.attention import linear_attention
from anycl.graph import primitives
from anycl.graph.derivatives import attention
from anycl.graph.functions import FUNCTIONS
from tests.comparing import random

pytestmark = pytest.mark.usefixtures("on_numpy")


def weighed(function):
    def total(*arrays):
        nn.seed(0)
        result = function(*arrays)
        return xp.sum(result * random(*result.shape, dtype=np.float64, seed=9))

    return total


def check_slopes(function, values, *, jit=False):
    total = weighed(function)
    gradient = anycl.grad(total, argnums=range(len(values)))
    nn.seed(0)
    gradients = (anycl.jit(gradient) if jit else gradient)(*map(xp.asarray, values))
    for number, (value, found) in enumerate(zip(values, gradients, strict=True)):
        assert (found.shape, found.dtype) == (value.shape, value.dtype)
        for seed in range(2):
            step = random(*value.shape, dtype=np.float64, seed=seed + 20) * 1e-6
            ends = [
                float(total(*map(xp.asarray, [*values[:number], value + sign * step, *values[number + 1 :]])))
                for sign in (1, -1)
            ]
            expected = (ends[0] - ends[1]) / 2e-6
            assert np.sum(np.asarray(found) * step) / 1e-6 == pytest.approx(expected, rel=1e-6, abs=1e-6)


def normal(*shapes):
    return [random(*shape, dtype=np.float64, seed=seed) for seed, shape in enumerate(shapes)]


OF_FLOATS = [name for name, row in FUNCTIONS.items() if "float" in row.forms and not row.predicate]


@pytest.mark.parametrize("name", sorted(set(OF_FLOATS) - {"where", "round_tf32"}))
def test_scalar_functions(name):
    count = 1 + max(place for place in range(3) if f"{{{place}}}" in FUNCTIONS[name].forms["float"])
    values = [np.random.default_rng(seed).uniform(0.1, 0.9, 12) + (name == "acosh") for seed in range(count)]
    if name not in ("acosh", "pow", "sqrt") and not name.startswith("log"):
        values = [value * np.resize([1, -1, 1][: 2 + place], 12) for place, value in enumerate(values)]
    check_slopes(lambda *arrays: apply(name, *arrays), values)


def written(x, y):
    x = x * 2
    view = x[1:]
    view[:, ::2] += y[0, :2]
    x[0] = xp.sin(x[2])
    x[xp.asarray([2, 0, 2])] = y
    x[x > 1] = 0
    return x * view[0]


def scattered(combine):
    index = np.array([2, 0, 2, 2])
    return lambda x, y: x.like(primitives.scatter(x.node, xp.asarray(index).node, y.node, combine))


def solved(a, b):
    return a.like(primitives.triangular_solve((a + 4 * xp.eye(3, dtype=a.dtype)).node, b.node, lower=True))


IMAGES, HEADS = (2, 4, 7, 6), (2, 2, 5, 3)
LABELS = np.array([1, -100, 3])
CASES = {
    "broadcasting": (lambda x, y: xp.where(x > y, x * y, x - y), (3, 1, 4), (2, 1)),
    "views": (lambda x: xp.reshape(x.T[::-1, 1:], (2, 4)) * xp.flip(x, axis=0)[:2], (3, 4)),
    "joins": (lambda x, y: xp.roll(xp.concat([x, xp.stack([y, y])]), 1, axis=1) ** 2, (3, 4), (4,)),
    "splits": (lambda x: x[:, :2] * xp.sin(x[:, 2:]), (3, 4)),
    "writes": (written, (3, 4), (3, 4)),
    "gathers": (lambda x: x[xp.asarray([0, 2, 0]), xp.asarray([1, -1, 1])] * x[:, [3, 3]].T, (3, 4)),
    "masks": (lambda x: x[x > 0] ** 2, (3, 4)),
    "sorting": (lambda x: xp.sort(x, axis=0) + xp.tile(xp.repeat(x[:1, :1], 2, axis=1), (1, 2)), (3, 4)),
    "reductions": (lambda x: xp.max(x, axis=0) * xp.prod(x, axis=0) + xp.std(x) * xp.min(x), (3, 4)),
    "scans": (lambda x: xp.cumulative_sum(x, axis=0) * xp.cumulative_prod(x, axis=1), (3, 4)),
    "products": (lambda x, y, z: (x @ y) @ z.mT @ y[0, :3], (2, 3, 4), (4, 5), (2, 3, 5)),
    "einsum": (lambda x, y: xp.einsum("iij,kj->ki", x, y), (3, 3, 4), (2, 4)),
    "complex": (lambda x: xp.abs(xp.exp(x * (1 + 2j)) + 1j), (5,)),
    "logaddexp": (lambda x: xp.logaddexp(x, x[::-1]), (5,)),
    "solve": (solved, (3, 3), (3, 2)),
    "linear systems": (lambda a, b: xp.linalg.solve(a, b) + xp.linalg.inv(a) @ b, (2, 3, 3), (3, 2)),
    "determinants": (lambda a: xp.linalg.det(a) + math.prod(xp.linalg.slogdet(a)), (2, 3, 3)),
    "cholesky": (lambda a: xp.linalg.cholesky(a + 9 * xp.eye(3), upper=True), (2, 3, 3)),
    "fft": (
        lambda x: xp.fft.irfft(xp.fft.rfft(x, axis=0) ** 2, axis=0) + abs(xp.fft.fft(x, 67)[:, :2]),
        (70, 2),
    ),
    **{f"scatter {name}": (scattered(name), (3, 2), (4, 2)) for name in (None, "sum", "prod", "max", "min")},
    "conv": (lambda x, w, b: nn.conv(x, w, b, padding=1), IMAGES, (3, 4, 3, 3), (3,)),
    "pointwise": (nn.conv, IMAGES, (3, 4, 1, 1)),
    "strided": (lambda x, w: nn.conv(x, w, stride=(2, 3), padding=(3, 0)), IMAGES, (3, 4, 3, 2)),
    "skipping": (lambda x, w: nn.conv(x, w, stride=2), IMAGES, (3, 4, 1, 1)),
    "grouped": (lambda x, w: nn.conv(x, w, stride=2, dilation=(2, 3), groups=2), IMAGES, (6, 2, 3, 2)),
    "depthwise": (lambda x, w: nn.conv(x, w, stride=2, padding=1, groups=4), IMAGES, (8, 1, 3, 3)),
    "transposed": (
        lambda x, w: nn.conv_transpose(x, w, stride=2, padding=1, output_padding=1, groups=2),
        IMAGES,
        (4, 3, 3, 3),
    ),
    "conv 1-d": (lambda x, w: nn.conv(x, w, stride=2), (2, 3, 8), (2, 3, 3)),
    "conv 3-d": (lambda x, w: nn.conv(x, w, padding=1), (1, 2, 3, 4, 3), (2, 2, 2, 3, 2)),
    "max pool": (lambda x: nn.max_pool(x, 3, stride=2, padding=1), IMAGES),
    "max pool apart": (lambda x: nn.max_pool(x, 2, stride=(2, 3)), IMAGES),
    "average pool": (lambda x: nn.average_pool(x, 3, stride=2, padding=1), IMAGES),
    "whole pool": (lambda x: nn.average_pool(x, (7, 6)), IMAGES),
    "layer norm": (nn.layer_norm, (3, 5), (5,), (5,)),
    "rms norm": (nn.rms_norm, (3, 5), (5,)),
    "group norm": (lambda x, w: nn.group_norm(x, 2, w), IMAGES, (4,)),
    "batch norm": (lambda x, w, b: nn.batch_norm(x, None, None, w, b, training=True), IMAGES, (4,), (4,)),
    "embedding": (lambda table: nn.embedding(xp.asarray([[1, 3], [1, 0]]), table), (5, 3)),
    "activations": (lambda x: nn.gelu(x) + nn.silu(x) * nn.softplus(x) + nn.leaky_relu(x) * nn.relu(x), (9,)),
    "softmax": (lambda x: nn.softmax(x, 0) + nn.log_softmax(x), (3, 4)),
    "dropout": (lambda x: nn.dropout(x * x), (5, 4)),
    "cross entropy": (lambda x: nn.cross_entropy(x, LABELS, label_smoothing=0.1), (3, 4)),
    "soft labels": (nn.cross_entropy, (3, 4), (3, 4)),
    "other losses": (lambda x, y: nn.binary_cross_entropy(x, y) * nn.mean_squared_error(x, y), (4,), (4,)),
    "attention": (lambda *qkv: nn.attention(*qkv, causal=True, dropout=0.3), HEADS, HEADS, HEADS),
    "biased attention": (lambda *qkvm: nn.attention(*qkvm[:3], mask=qkvm[3]), HEADS, HEADS, HEADS, (2, 5, 5)),
    "blind queries": (lambda *qkv: nn.attention(*qkv, mask=np.tri(5, k=-2, dtype=bool)), HEADS, HEADS, HEADS),
    "shared heads": (nn.attention, (2, 4, 5, 3), HEADS, HEADS),
    "linear attention": (lambda *qkv: linear_attention(*qkv)[0], HEADS, HEADS, HEADS),
    "padding": (lambda x: layers.pad(x, [(1, 0), (-1, 2)]), (3, 4)),
}


@pytest.mark.parametrize("name", CASES)
def test_functions(name):
    function, *shapes = CASES[name]
    check_slopes(function, normal(*shapes))


@pytest.mark.parametrize("name", sorted(set(CASES) - {"masks", "dropout", "attention"}))
def test_functions_under_jit(name):
    function, *shapes = CASES[name]
    check_slopes(function, normal(*shapes), jit=True)


@pytest.mark.parametrize(
    "name", ["grouped", "max pool", "batch norm", "layer norm", "softmax", "attention", "embedding", "writes"]
)
def test_second_derivatives(name):
    function, *shapes = CASES[name]
    gradient = anycl.grad(lambda *arrays: weighed(function)(*arrays) ** 2, argnums=range(len(shapes)))
    check_slopes(lambda *xs: xp.concat([xp.reshape(g, (-1,)) for g in gradient(*xs)]), normal(*shapes))


@pytest.mark.parametrize("name", ["qr", "eigh", "svd"])
def test_factorisations_with_no_derivative_are_named(name):
    with pytest.raises(anycl.InputError, match=f"{name} has no derivative"):
        anycl.grad(lambda x: getattr(xp.linalg, name)(x)[0].sum())(xp.eye(3))


def spelt_attention(visible, after=lambda weights: weights):
    def function(q, k, v, bias):
        lag = xp.arange(40)[:, None] + 8 - xp.arange(48)
        return after(nn.softmax(xp.where(visible(lag), q @ k.mT + bias, -math.inf))) @ v

    return function


BLIND = np.arange(40)[:, None] > 5
# Each form, and how many keys its first block of 16 queries is multiplied by.
LONG_ATTENTION = {
    "causal": (lambda q, k, v, bias: nn.attention(q, k, v, mask=bias, causal=True), 24),
    "dropout": (lambda q, k, v, _: nn.attention(q, k, v, causal=True, dropout=0.2), 24),
    "blind queries": (lambda q, k, v, _: nn.attention(q, k, v, mask=BLIND), 48),
    "shared heads": (lambda q, k, v, _: nn.attention(q, k[:, :1], v[:, :1], causal=True), 24),
    "after a past": (spelt_attention(lambda lag: ~(lag < 0) & (lag < 20)), 24),
    "one key ahead": (spelt_attention(lambda lag: lag >= -1), 48),
    "either of two masks": (spelt_attention(lambda lag: (lag >= 0) | (lag == -20)), 48),
    "squared weights": (spelt_attention(lambda lag: lag >= 0, lambda weights: weights * weights), 24),
}


@pytest.mark.parametrize("name", LONG_ATTENTION)
def test_attention_in_several_blocks_of_queries(monkeypatch, name):
    monkeypatch.setattr(attention, "_BLOCK_SCORES", 1)
    monkeypatch.setattr(attention, "_FEWEST_BLOCK_QUERIES", 13)
    found, visible_keys = [], attention.visible_keys
    monkeypatch.setattr(attention, "visible_keys", lambda *at: found.append(visible_keys(*at)) or found[-1])
    function, keys = LONG_ATTENTION[name]
    check_slopes(function, normal((1, 2, 40, 3), (1, 2, 48, 3), (1, 2, 48, 3), (40, 48)))
    assert found[0] == keys


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: nn.cross_entropy(x[None], np.array([0])), [0.0, 0.0], [-0.5, 0.5]),
        (lambda x: xp.sum(nn.softplus(x) + xp.logaddexp(x, 0)), [0.0, 1000.0], [1.0, 2.0]),
        (lambda x: xp.sum(nn.sigmoid(x)), [-1000.0, 1000.0], [0.0, 0.0]),
        (lambda x: xp.sum(nn.relu(x)), [0.0, 1.0], [0.0, 1.0]),
        (xp.max, [1.0, 1.0], [0.5, 0.5]),
        (xp.prod, [0.0, 3.0], [3.0, 0.0]),
        (lambda x: xp.sum(nn.max_pool(x[None, None], 2)), [1.0, 1.0], [1.0, 0.0]),
    ],
)
def test_ties_and_extremes(function, at, expected):
    np.testing.assert_allclose(np.asarray(anycl.grad(function)(np.array(at))), expected, atol=1e-12)
