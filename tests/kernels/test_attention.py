import ml_dtypes
import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.kernels.attend import space
from tests.comparing import Compiled, check, random
from tests.conftest import device_named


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


@pytest.mark.parametrize(("keys", "depth"), [(37, 16), pytest.param(700, 80, marks=pytest.mark.large)])
def test_a_single_query(opencl_device, keys, depth):
    mask = np.where(np.arange(keys) < keys // 2, -np.inf, random(keys))
    inputs = random(4, 1, depth), random(4, keys, depth), random(4, keys, depth, seed=1), mask
    assert set(check(attention, opencl_device, *inputs).steps) == {"attention"}


def windowed(filler):
    """The first queries see no key at all, and the last ones only a few blocks."""

    def function(q, k, v):
        lag = xp.arange(q.shape[1])[:, None] - xp.arange(k.shape[1])
        return attention(q, k, v, xp.where((lag < 3) | (lag >= 70), xp.asarray(filler, dtype=q.dtype), 0))

    return function


@pytest.mark.large
@pytest.mark.parametrize("filler", [-np.inf, -3.4e38])
@pytest.mark.parametrize("precision", ["native", "tf32", "float16"])
def test_blocks_that_a_window_hides_change_nothing(opencl_device, filler, precision):
    if precision != "native" and not opencl_device.capabilities.inline_ptx:
        pytest.skip("only a matrix unit has other kernels for this")
    compiled = Compiled(windowed(filler), opencl_device, precision=precision, labels=[[None, "tokens"]] * 3)
    for tokens in (300, 141, 3):
        inputs = [random(2, tokens, 16, seed=seed) for seed in range(3)]
        assert (
            compiled.check(*inputs, tolerance=1e-5 if precision == "native" else 3e-3).steps[-1]
            == "attention"
        )


def test_a_single_key_under_a_finite_mask(opencl_device):
    def function(q, k, v):
        return nn.softmax(xp.where(xp.arange(q.shape[1])[:, None] > 2, q @ k.mT, -3.4e38)) @ v

    compiled = Compiled(function, opencl_device, labels=[[None, "queries"], [], []])
    assert compiled.check(random(2, 5, 8), random(2, 1, 8), random(2, 1, 12)).steps == ["attention"]


@pytest.mark.large
def test_hidden_blocks_are_not_read(opencl_device):
    compiled = Compiled(windowed(-np.inf), opencl_device, labels=[[None, "tokens"]] * 3)
    q, k, v = (random(2, 400, 16, seed=seed) for seed in range(3))
    (expected,) = compiled.run(q, k, v)
    v[:, 0] = v[:, -1] = np.nan
    np.testing.assert_array_equal(compiled.run(q, k, v)[0][:, 200:256], expected[:, 200:256])


def test_a_gathered_mask_is_not_judged_by_its_corners(opencl_device):
    def function(q, k, v, ranks, rows):
        return nn.softmax(xp.where(xp.take(ranks, rows, axis=0) < 5, q @ k.mT, -np.inf)) @ v

    ranks = np.full((3, 40), 9, np.int64)
    ranks[:, 5] = 0
    labels = [["queries"], ["keys"], ["keys"], [None, "keys"], ["queries"]]
    inputs = random(6, 8), random(40, 8), random(40, 8, seed=1), ranks, np.arange(6) % 3
    assert Compiled(function, opencl_device, labels=labels).check(*inputs).steps == ["attention"]


@pytest.mark.parametrize("queries", [1, 9])
def test_grouped_heads_spelt_as_a_repeat_are_not_copied(opencl_device, queries):
    def repeated(x):
        return xp.reshape(xp.broadcast_to(x[:, :, None], (2, 2, 3, 21, 8)), (2, 6, 21, 8))

    def function(q, k, v):
        return nn.softmax((q * 0.5) @ (repeated(k).mT * 0.5)) @ repeated(v)

    inputs = random(2, 6, queries, 8), random(2, 2, 21, 8), random(2, 2, 21, 8, seed=1)
    steps = check(function, opencl_device, *inputs).report.steps
    # Attention's own partial sums grow with the device's cores.
    assert all(step.output_bytes < 3 * inputs[1].nbytes for step in steps if step.name != "attention")
    assert steps[-1].name == "attention"


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize(
    ("dtype", "precision", "queries", "depth", "value_depth"),
    [
        (np.float32, "native", 1, 24, 12),
        (np.float32, "native", 150, 24, 12),
        pytest.param(np.float32, "native", 70, 128, 128, marks=pytest.mark.slow),
        (np.float32, "tf32", 150, 64, 64),
        (np.float32, "tf32", 150, 36, 20),
        (np.float16, "native", 150, 64, 64),
        (np.float16, "native", 150, 40, 72),
        (np.float16, "native", 150, 256, 256),
        (ml_dtypes.bfloat16, "native", 150, 128, 32),
    ],
)
def test_every_choice_of_blocks(real_device, monkeypatch, dtype, precision, queries, depth, value_depth):
    on_gpu = real_device.capabilities.uses_work_groups
    if not on_gpu and (dtype != np.float32 or precision != "native"):
        pytest.skip("only a matrix unit has other kernels for this")
    device, options = real_device if on_gpu else device_named("opencl-gpu-form"), []
    inputs = [
        random(2, *shape, dtype=dtype) / dtype(2)
        for shape in ((queries, depth), (201, depth), (201, value_depth))
    ]

    def function(q, k, v):
        return attention(q, k, v, 0)

    def only_the_next(*arguments):
        options[:] = options or space(*arguments)
        if not options:
            pytest.skip("the device has too little local memory for such heads")
        return [options[number]]

    monkeypatch.setattr("anycl.compiler.lowering.attention.space", only_the_next)
    tolerance = {"bfloat16": 2e-2, "float16": 4e-3}.get(
        np.dtype(dtype).name, 3e-3 if precision == "tf32" else 1e-5
    )
    number = 0
    while number < max(len(options), 1):
        report = check(function, device, *inputs, tolerance=tolerance, precision=precision).report
        assert f"[{options[number]}]" in report.steps[-1].description
        number += 1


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


@pytest.mark.large
def test_memory_does_not_grow_with_the_square_of_the_length(real_device):
    compiled = Compiled(lambda x: attention(x, x, x, 0), real_device, labels=[[None, "tokens"]])
    for tokens in (64, 1024):
        compiled.check(random(2, tokens, 16))
        assert compiled.report.arena_bytes == 0


def test_a_softmax_in_float64_between_float32_products(opencl_device):
    def function(q, k, v):
        return xp.astype(nn.softmax(xp.astype(q @ k.mT, xp.float64)), xp.float32) @ v

    check(function, opencl_device, random(2, 9, 8), random(2, 7, 8), random(2, 7, 8, seed=1))
