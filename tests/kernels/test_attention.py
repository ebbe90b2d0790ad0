import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from tests.comparing import Compiled, check, random


def attention(q, k, v, mask):
    return nn.softmax(q @ k.mT * 0.25 + mask) @ v


@pytest.mark.parametrize(
    ("queries", "keys", "depth"), [pytest.param(70, 133, 32, marks=pytest.mark.large), (5, 37, 12)]
)
def test_masked_attention_is_one_kernel(opencl_device, queries, keys, depth):
    mask = np.where(random(2, 1, 1, keys) > 0.8, np.float32(-3.4e38), np.float32(0))
    inputs = random(2, 3, queries, depth), random(2, 3, keys, depth), random(2, 3, keys, depth, seed=1), mask
    assert check(attention, opencl_device, *inputs).steps == ["attention"]


@pytest.mark.large
def test_causal_grouped_heads_with_a_fully_masked_row(opencl_device):
    def function(q, k, v):
        visible = xp.arange(80) < xp.arange(80)[:, None]
        weights = nn.softmax(xp.where(visible, q @ k.mT, -np.inf))
        return xp.where(xp.isnan(weights), 0, weights) @ v

    compiled = check(
        function, opencl_device, random(2, 3, 80, 16), random(2, 1, 80, 16), random(2, 1, 80, 16, seed=1)
    )
    assert compiled.steps == ["attention"]


def test_a_single_query(opencl_device):
    check(
        attention, opencl_device, random(4, 1, 16), random(4, 37, 16), random(4, 37, 16, seed=1), random(37)
    )


@pytest.mark.large
def test_sixteen_bit_operands(opencl_device):
    inputs = [random(2, 75, 32, dtype=np.float16, seed=seed) for seed in range(3)]
    check(attention, opencl_device, *inputs, random(75, dtype=np.float16), tolerance=4e-3)


def test_weights_that_are_a_result_too_are_stored(real_device):
    def function(q, k, v):
        weights = nn.softmax(q @ k.mT)
        return weights, weights @ v

    assert (
        "attention"
        not in check(function, real_device, *[random(2, 9, 8, seed=seed) for seed in range(3)]).steps
    )


@pytest.mark.large
def test_large_masks_are_not_stored(real_device):
    def function(x, present):
        places = xp.arange(x.shape[1])
        mask = xp.where((places <= places[:, None]) & (present[:, None, :] > -1), 0.0, -np.inf)
        return attention(attention(x, x, x, mask), x, x, mask)

    report = check(
        function,
        real_device,
        random(1, 1100, 8),
        np.abs(random(1, 1100)) - 1.01 * (np.arange(1100, dtype=np.float32) % 2),
    ).report
    assert report.arena_bytes + report.constant_bytes < 1100 * 100


def test_memory_does_not_grow_with_the_square_of_the_length(real_device):
    compiled = Compiled(lambda x: attention(x, x, x, 0), real_device, labels=[[None, "tokens"]])
    for tokens in (64, 1024):
        compiled.check(random(2, tokens, 16))
        assert compiled.report.arena_bytes == 0


def test_a_softmax_in_float64_between_float32_products(opencl_device):
    def function(q, k, v):
        return xp.astype(nn.softmax(xp.astype(q @ k.mT, xp.float64)), xp.float32) @ v

    check(function, opencl_device, random(2, 9, 8), random(2, 7, 8), random(2, 7, 8, seed=1))
