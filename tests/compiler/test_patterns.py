import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.array.core import constant
from tests.comparing import Compiled, assert_close, check, random, weights

SAME = {"strides": (1, 1), "dilations": (1, 1)}


def batch_norm(x, channels):
    return (x + weights(channels, 1, 1)) * weights(channels, 1, 1, seed=2) - weights(channels, 1, 1, seed=3)


def test_batch_norm_folds_into_the_convolution(real_device):
    def layer(x):
        return batch_norm(nn.conv(x, weights(8, 16, 3, 3), pads=[(1, 1)] * 2, **SAME), 8)

    step = check(layer, real_device, random(1, 16, 5, 5)).report.steps[-1]
    assert step.name == "conv" and "multiply" not in step.description and step.description.count("add") == 1


def test_a_convolution_with_another_consumer_is_computed_once(real_device):
    def layer(x):
        result = nn.conv(x, weights(8, 16, 3, 3), pads=[(1, 1)] * 2, **SAME)
        return batch_norm(result, 8), xp.tanh(result)

    assert check(layer, real_device, random(1, 16, 5, 5)).steps.count("conv") == 1


def test_a_scale_along_the_rows_is_not_taken_for_one_along_the_columns(device):
    check(lambda x: (x @ weights(6, 6)).T * weights(6) + weights(6, 1), device, random(6, 6))


def test_a_convolution_takes_over_its_zero_padding_only(device):
    def layers(x):
        padded = [nn.pad(x, [(0, 0), (0, 0), (2, 0), (1, 3)], value) for value in (0, 1)]
        return [nn.conv(part, weights(8, 16, 3, 3), pads=[(0, 0)] * 2, **SAME) for part in padded]

    check(layers, device, random(1, 16, 5, 5))


def test_norms_that_are_spelt_out_become_one_step(device):
    def layer_norm(x):
        deviation = x - xp.mean(x, axis=-1, keepdims=True)
        return deviation / xp.sqrt(xp.mean(deviation**2, axis=-1, keepdims=True) + 1e-5)

    def rms_norm(x):
        return x * (1 / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6))

    for function in (layer_norm, rms_norm):
        for width in (24, 32):
            assert check(function, device, random(2, 3, width)).steps == ["normalize"]


def test_a_look_alike_of_a_norm_is_left_alone(device):
    def function(x):
        return x / xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True) / 23 + 1e-6)

    assert "normalize" not in check(function, device, random(2, 3, 24)).steps


def test_three_projections_and_attention_are_two_launches(opencl_device):
    def block(x):
        q, k, v = (
            xp.permute_dims(
                xp.reshape(x @ weights(16, 16, seed=seed) + weights(16, seed=seed), (2, -1, 2, 8)),
                (0, 2, 1, 3),
            )
            for seed in range(3)
        )
        mixed = nn.softmax((q * 0.1) @ (k.mT * 0.1)) @ v
        return xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), (2, -1, 16))

    compiled = check(block, opencl_device, random(2, 9, 16), labels=[[None, "tokens"]])
    assert compiled.steps == ["matmul", "attention"]
    compiled.check(random(2, 70, 16))


def test_zeros_of_either_sign_stay_apart(device):
    check(
        lambda x: (xp.copysign(x, 0.0), xp.copysign(x, -0.0)),
        device,
        random(8).astype(np.float32),
        tolerance=0,
    )


def test_an_integer_scale_wraps_round_before_the_product(any_device):
    inputs = random(8, 8, dtype=np.uint8), random(8, 8)
    check(lambda a, b: xp.astype(a.T * 50, xp.float32) @ b, any_device, *inputs)


def test_a_long_chain_of_views_after_a_product(any_device):
    def function(x):
        y = x @ weights(4, 6)
        for _ in range(700):
            y = xp.flip(y.T, axis=0)
        return y @ y.T

    check(function, any_device, random(4, 4))


def test_rounding_by_a_large_offset_survives_a_product(device):
    magic, matrix, bias = np.float32(12582912), random(8, 8, seed=1), random(8, seed=1)

    def function(x):
        y = x @ weights(8, 8)
        halves = (x @ weights(8, 8).T + weights(8) + magic) * constant(np.full(8, 0.5, np.float32))
        return (y + magic) - magic, halves - magic / 2

    x = random(4, 8)
    whole, halves = Compiled(function, device).run(x)
    np.testing.assert_array_equal(whole, np.rint(x @ matrix))
    np.testing.assert_array_equal(halves, np.rint(x @ matrix.T + bias) / 2)


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_an_extreme_scale_stays_out_of_the_weights(scale):
    matrix, x = random(8, 8) * np.float32(scale**0.5), random(4, 8) / np.float32(scale)
    scales = np.full(8, scale, np.float32)
    (found,) = Compiled(lambda x: x @ constant(matrix) * constant(scales), anycl.get_device("numpy")).run(x)
    assert_close(found, x @ matrix * scales)
