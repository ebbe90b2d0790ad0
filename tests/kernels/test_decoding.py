"""What makes a decoder's layer a few launches: products of one row, paired epilogues, bundles, split keys."""

import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.array.core import constant
from anycl.array.nn import attention
from anycl.array.products import matmul_as
from tests.comparing import Compiled, check, random, weights


def linear(x, outputs, *, seed=1, dtype=np.float16):
    return matmul_as(x, weights(outputs, x.shape[-1], dtype=dtype, seed=seed).T, np.dtype(np.float32))


def normalized(x):
    return nn.normalize(x, 1, 1e-5, center=False) * weights(x.shape[1])


def launches_of(compiled, *inputs):
    before = compiled.device.stats().launches
    compiled.run(*inputs)
    return compiled.device.stats().launches - before


@pytest.mark.sweep
@pytest.mark.parametrize(("depth", "outputs"), [(80, 37), (4096 + 16, 16)])
def test_a_product_of_one_row_takes_over_its_norm(opencl_device, depth, outputs):
    compiled = check(lambda x: linear(normalized(x), outputs) + 1, opencl_device, 300 * random(1, depth))
    assert compiled.steps == ["matvec"]


def test_a_row_of_halves_is_normalized_without_overflow(real_device):
    def function(x):
        gains = constant(np.full(32, 100, np.float16))
        return (nn.normalize(x, 1, 1e-5, center=False) * gains) @ weights(32, 16, dtype=np.float16)

    assert check(function, real_device, 5000 * random(1, 32, dtype=np.float16), tolerance=2e-3).steps == [
        "matvec"
    ]


def test_a_norm_that_no_product_can_take_is_stored_once(real_device):
    def function(x):
        row = normalized(x)
        return linear(row, 3), linear(row, 5, seed=2)

    assert check(function, real_device, random(1, 32)).steps.count("normalize") == 1


@pytest.mark.sweep
@pytest.mark.parametrize("rows", [1, 7])
def test_a_gate_is_the_epilogue_of_one_product(opencl_device, rows):
    def function(x):
        gate = linear(x, 42, dtype=np.float32) + weights(42)
        return gate * nn.sigmoid(gate) * linear(x, 42, seed=2, dtype=np.float32)

    assert len(check(function, opencl_device, random(rows, 32)).steps) == 1


def test_rotated_projections_are_one_launch(opencl_device):
    def function(x, angles):
        row = normalized(x)
        heads = [xp.reshape(linear(row, count * 8, seed=count), (1, count, 1, 8)) for count in (6, 2)]
        turned = [attention.rotate(each, angles[0], angles[1], None, interleaved=True) for each in heads]
        return *turned, xp.tanh(linear(row, 16, seed=3))

    inputs = random(1, 32), random(2, 1, 1, 4)
    compiled = check(function, opencl_device, *inputs)
    assert (compiled.steps, launches_of(compiled, *inputs)) == (["matvec"] * 3, 1)


@pytest.mark.sweep
@pytest.mark.parametrize("rows", [1, 5])
def test_a_rotation_is_the_epilogue_of_its_heads_norm(opencl_device, rows):
    def function(x, angles):
        heads = nn.normalize(attention.split_heads(x, 3), 3, 1e-5, center=False) * weights(24)
        return attention.rotate(heads, angles[0], angles[1], None, interleaved=True)

    assert check(function, opencl_device, random(1, rows, 72), random(2, 1, rows, 12)).steps == ["normalize"]


def test_kernels_that_wait_for_each_other_are_not_bundled(real_device):
    compiled = check(lambda x: linear(linear(x, 32), 32, seed=2), real_device, random(1, 32))
    assert launches_of(compiled, random(1, 32)) == 2


@pytest.mark.sweep
@pytest.mark.parametrize(("heads", "shared", "depth"), [(2, 1, 16), (6, 2, 16), (2, 2, 20)])
def test_one_plan_attends_to_few_keys_and_splits_many(opencl_device, heads, shared, depth):
    def function(q, k, v, hidden):
        return attention.attend(q, k, v, [xp.arange(k.shape[2]) >= hidden]).output

    compiled = Compiled(function, opencl_device, labels=[(), *[(None, None, "keys")] * 2])
    launches = []
    for keys, hidden in [(5, 0), (130, 70), (701, 400)]:  # in the last a whole part is masked
        cache = [random(1, shared, keys, depth, seed=seed) for seed in (1, 2)]
        inputs = 3 * random(1, heads, 1, depth), *cache, np.array(hidden)
        launches.append(launches_of(compiled.check(*inputs), *inputs))
    assert (launches, compiled.traced.plans.traces) == ([1, 1, 2], 1)
