"""Results that must be exact on a device which divides as AMD's GPUs do, by a reciprocal and a product."""

import dataclasses

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.array.core import apply, constant
from anycl.array.nn.recurrent import RNN, recurrent_layer
from tests.comparing import Compiled, eagerly, random, weights
from tests.conftest import device_named
from tests.onnx.graphs import parsed, peer

COUNTS = np.arange(1, 1001, dtype=np.float32)


@pytest.fixture(
    params=["opencl", pytest.param("opencl-gpu-form", marks=[pytest.mark.gpu_form, pytest.mark.slow])]
)
def inexact_device(request):
    device = device_named(request.param)
    return device.simulating(dataclasses.replace(device.capabilities, division="reciprocal"))


def test_division_stays_quick_and_inexact_where_nothing_rounds_it(inexact_device):
    def function(a, b):
        return xp.log(a / b), nn.sigmoid(a), (xp.log(a / b) + a) / b > 0

    compiled = Compiled(function, inexact_device)
    assert np.count_nonzero(compiled.run(COUNTS, COUNTS)[0]) > 100
    assert not any("exact_divide" in step.description for step in compiled.report.steps)


def test_a_returned_quotient_is_correctly_rounded(inexact_device):
    generator = np.random.default_rng(0)
    a, b = generator.integers(0, 2**32, (2, 50_000), np.uint32).view(np.float32)
    edges = np.float32([0, -0.0, 1, -3, np.inf, -np.inf, np.nan, 3e38, 2e-38, 1e-20, 1e20])
    a, b = np.append(a, np.repeat(edges, len(edges))), np.append(b, np.tile(edges, len(edges)))
    (found,) = eagerly(xp.divide, [a, b], inexact_device)
    with np.errstate(all="ignore"):
        expected = a / b
    # A device may flush denormals, and so the remainders of the tiniest numbers.
    usual = ~np.any([(np.abs(x) < 1e-30) & (x != 0) for x in (a, expected)], axis=0) & ~(
        np.abs(b) < 1e-38
    ) | (b == 0)
    np.testing.assert_array_equal(found[usual], expected[usual])
    zeros = usual & (expected == 0)
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


def test_whatever_rounds_a_quotient_sees_it_exact(inexact_device):
    def function(a, b):
        halves = xp.reshape((a + 0.5 * b) / b, (10, 100)).T
        rounded = [
            xp.floor(a / b),
            xp.ceil(xp.maximum(-a / b, -3e3) + 1),
            xp.astype(xp.astype(a / b, xp.int32), xp.float32),
            xp.astype(a / b == xp.round(a / b), xp.float32),
            xp.reshape(xp.round(halves), (-1,)),
            xp.floor(xp.log2(b / b)),
            xp.astype(xp.log(-b / -b) < 0, xp.float32),
            xp.astype(a / b - a // b < 0, xp.float32),
            a // b,
            a % b,
            apply("fmod", -a, b),
        ]
        return xp.stack(rounded)

    Compiled(function, inexact_device).check(COUNTS * COUNTS[::-1], COUNTS, tolerance=0)


def test_a_quotient_that_is_rounded_by_adding_a_large_number(inexact_device):
    def function(a, b):
        return xp.sqrt(a / b + 12582912 - 12582912)

    Compiled(function, inexact_device).check(COUNTS * 1.5, COUNTS, tolerance=1e-6)


def test_a_recurrent_state_is_quantised_exactly(inexact_device):
    def step(x, state):
        matrix = constant(np.eye(16, dtype=np.int8)[None])
        return recurrent_layer([RNN(xp.positive)], x, xp.positive, matrix, [state])

    ties = np.float32([0, 255, *np.arange(14) + 0.5]).reshape(1, 1, 16) * 41
    Compiled(step, inexact_device).check(np.zeros((1, 1, 16), np.float32), ties, tolerance=0)


def test_division_inside_a_network_stays_quick(real_device):
    compiled = Compiled(lambda x: (x / xp.exp(x)) @ weights(8, 8) / 3, real_device).check(random(4, 8))
    assert not any("exact_divide" in step.description for step in compiled.report.steps)


def scalars(*values):
    return [np.array(value, np.float32) for value in values]


TIES = (np.arange(-128, 128, dtype=np.float32) + 0.5)[:, None] * COUNTS[:64]
IMAGE = np.arange(42 * 42, dtype=np.float32).reshape(1, 1, 42, 42)
GRAPHS = {
    "range": (
        "g (float a, float b, float c) => (y) {y = Range(a, b, c)}",
        {},
        scalars(0, 21, 7),
    ),
    "quantize": (
        "g (float[256,64] x, float[64] s) => (y) {y = QuantizeLinear(x, s, z)}",
        {"z": np.zeros(64, np.int8)},
        [TIES, COUNTS[:64]],
    ),
    "quantize dynamically": (
        "g (float[n] x) => (y, s, z) {y, s, z = DynamicQuantizeLinear(x)}",
        {},
        [np.arange(511, dtype=np.float32) * 20.5],
    ),
    "average": (
        "g (float[1,1,42,42] x) => (y) {p = AveragePool<kernel_shape=[1,41]>(x) y = Floor(p)}",
        {},
        [IMAGE],
    ),
    "crop": (
        """g (float[1,1,42,42] x, float[8] roi) => (y) {
            y = Resize<coordinate_transformation_mode="tf_crop_and_resize", nearest_mode="floor">(x, roi, , n)
        }""",
        {"n": np.int64([1, 1, 42, 42])},
        [IMAGE, np.float32([0, 0, 0, 0, 1, 1, 1, 1])],
    ),
    "regions": (
        "g (float[1,1,42,42] x, float[1,5] r) => (y) {y = MaxRoiPool<pooled_shape=[7,7]>(x, r)}",
        {},
        [IMAGE, np.float32([[0, 0, 0, 20, 41]])],
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_operators_that_round_a_quotient(real_device, name):
    device = real_device.simulating(dataclasses.replace(real_device.capabilities, division="reciprocal"))
    text, constants, values = GRAPHS[name]
    model = parsed(text, **constants)
    inputs = {declared.name: value for declared, value in zip(model.graph.input, values, strict=True)}
    found = anycl.load(model, device=device).run(inputs).values()
    expected = [IMAGE] if name == "crop" else peer(model).run(None, inputs)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
