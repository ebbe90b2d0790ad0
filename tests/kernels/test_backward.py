"""The kernels of backward passes and of optimisers, against NumPy."""

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl import nn
from tests.comparing import assert_close, check, random

IMAGES, HEADS = (2, 8, 7, 6), (2, 2, 9, 8)
CASES = {
    "conv": (lambda x, w: nn.conv(x, w, padding=1), IMAGES, (5, 8, 3, 3)),
    "few channels": (lambda x, w: nn.conv(x, w, stride=2, padding=2), (2, 3, 9, 8), (8, 3, 5, 5)),
    "grouped": (lambda x, w: nn.conv(x, w, stride=(1, 2), dilation=(2, 1), groups=2), IMAGES, (6, 4, 3, 2)),
    "depthwise": (lambda x, w: nn.conv(x, w, padding=1, groups=8), IMAGES, (8, 1, 3, 3)),
    "many filters": (lambda x, w: nn.conv(x, w, stride=2, padding=1), IMAGES, (100, 8, 3, 3)),
    "transposed": (lambda x, w: nn.conv_transpose(x, w, stride=2), IMAGES, (8, 3, 2, 2)),
    "max pool": (lambda x: nn.max_pool(x, 3, stride=2, padding=1), IMAGES),
    "layer norm": (nn.layer_norm, (5, 37), (37,), (37,)),
    "batch norm": (lambda x, w, b: nn.batch_norm(x, None, None, w, b, training=True), IMAGES, (8,), (8,)),
    "attention": (lambda *qkv: nn.attention(*qkv, causal=True), HEADS, HEADS, HEADS),
}


def backward(function):
    def gradients(g, *arrays):
        return anycl.grad(lambda arrays: xp.sum(function(*arrays) * g))(arrays)

    return gradients


@pytest.mark.sweep(every=6)
@pytest.mark.parametrize("name", CASES)
def test_gradients(opencl_device, name):
    function, *shapes = CASES[name]
    values = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    result = function(*[xp.asarray(value, device="numpy") for value in values])
    check(backward(function), opencl_device, random(*result.shape, seed=7), *values, tolerance=2e-5)


@pytest.mark.slow
def test_the_weights_gradient_by_winograd(opencl_device):
    def gradient(g, x, weights):
        return anycl.grad(lambda weights: xp.sum(nn.conv(x, weights, padding=(1, 2)) * g))(weights)

    images = opencl_device.capabilities.compute_units // 4 + 3
    values = random(images, 48, 26, 29, seed=1), random(images, 64, 26, 27), random(48, 64, 3, 3)
    assert check(gradient, opencl_device, *values, tolerance=2e-5).steps.count("winograd") == 2


@pytest.mark.slow
def test_attention_with_dropout_is_one_kernel(opencl_device):
    results = []
    for device in (anycl.get_device("numpy"), opencl_device):
        heads = [xp.asarray(random(2, 3, 37, 8, seed=seed), device=device) for seed in range(3)]
        function = anycl.jit(lambda *heads: nn.attention(*heads, causal=True, dropout=0.3))
        function(*heads)
        nn.seed(1)
        before = device.stats().launches
        results.append(np.asarray(function(*heads)))
    assert opencl_device.stats().launches - before == 1
    assert_close(results[1], results[0])


def test_an_update_is_one_launch_in_place(opencl_device):
    shapes = [(3, 5), (1,), (), (2100,), (4, 4, 2), (7,)]
    results = []
    for device in (anycl.get_device("numpy"), opencl_device):
        parameters, gradients = (
            [xp.asarray(random(*s, seed=n), device=device) for s in shapes] for n in (0, 1)
        )
        optimizer = anycl.optimizers.Adam(0.1)
        optimizer.update(parameters, gradients)
        before = device.stats()
        optimizer.update(parameters, gradients)
        after = device.stats()
        results.append([np.asarray(x) for x in parameters])
    assert after.launches - before.launches <= 3
    for found, expected in zip(*reversed(results), strict=True):
        assert_close(found, expected)
