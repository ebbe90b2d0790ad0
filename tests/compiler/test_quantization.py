"""Networks from ONNX Runtime's quantiser: which layers run on integers, and what lies between them."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import anycl
from tests.onnx import networks
from tests.onnx.graphs import declared, model_of
from tests.onnx.operators.oracle import expected_of, floats, integers

PICTURES = {"pixel_values": floats(np.random.default_rng(0), 2, 3, 37, 45)}
UNSIGNED = {"activation_type": QuantType.QUInt8}
FORMS = {
    "qdq": {},
    "qdq by channel": UNSIGNED | {"per_channel": True},
    "qdq with unsigned weights": UNSIGNED | {"weight_type": QuantType.QUInt8},
    "operators": UNSIGNED | {"quant_format": QuantFormat.QOperator},
}


def products_of(model, inputs):
    steps = model.explain(inputs).steps
    return [step for step in steps if "on integers" in step.description or "on floats" in step.description]


@pytest.mark.sweep
@pytest.mark.parametrize("form", FORMS)
def test_every_product_of_a_calibrated_network_runs_on_integers(device, form):
    source = networks.quantized(networks.classifier(), PICTURES, **FORMS[form])
    model, (expected,) = anycl.load(source, device=device), expected_of(source, PICTURES)
    (found,) = model.run(PICTURES).values()
    step = np.diff(np.unique(expected)).min()
    assert np.abs(found - expected).max() < 1.01 * step
    assert np.mean(found != expected) < 0.1
    if device.kind != "numpy":
        products = products_of(model, PICTURES)
        assert len(products) >= 5 and all("on integers" in step.description for step in products)


def test_activations_between_layers_are_bytes(real_device):
    source = networks.classifier(32)
    pictures = {"pixel_values": floats(np.random.default_rng(0), 4, 3, 64, 64)}
    models = [anycl.load(each, device=real_device) for each in (source, networks.quantized(source, pictures))]
    in_floats, in_bytes = (model.explain(pictures) for model in models)
    saving = 2.5 if real_device.capabilities.uses_work_groups else 3  # a GPU pads the pictures' channels
    assert saving * in_bytes.live_bytes < in_floats.live_bytes
    assert len(in_bytes.steps) <= len(in_floats.steps) + 1


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"per_channel": True, "reduce_range": True}], ids=str)
def test_a_dynamically_quantised_network(device, options):
    b, inputs = networks.Builder(), {"x": floats(np.random.default_rng(0), 2, 19, 52)}
    y = b.MatMul(b.Relu(b.Add(b.MatMul("x", b.weight(52, 70)), b.weight(70))), b.weight(70, 21))
    source = model_of(b.nodes, [declared("x", "float32", ["batch", "tokens", 52])], [y], b.constants, 20)
    source = networks.quantized(source, **options)
    model, (expected,) = anycl.load(source, device=device), expected_of(source, inputs)
    (found,) = model.run(inputs).values()
    assert np.mean(np.abs(found - expected) > 1e-5) < 0.06  # a tie between steps changes a whole row
    np.testing.assert_allclose(found, expected, atol=5e-3)
    if device.kind != "numpy":
        assert ["on integers" in step.description for step in products_of(model, inputs)] == [True, True]
        steps = [step.description for step in model.explain(inputs).steps]
        assert ["round_within" in step for step in steps if "where" in step] == [True, True]  # scale and zero


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("activations", "axis", "reason"),
    [
        (np.uint8, 0, "the scale or zero point of its second operand changes within a sum"),
        (np.int16, 1, "its input is not quantised to 8 bits"),
    ],
)
def test_explain_says_why_a_layer_runs_on_floats(real_device, activations, axis, reason):
    b, random = networks.Builder(), np.random.default_rng(0)
    parameters, inputs = (0.05, activations(3)), {"x": floats(random, 9, 32)}
    x = b.DequantizeLinear(b.QuantizeLinear("x", *parameters), *parameters)
    codes = random.integers(-128, 128, (32, 32), np.int8)
    y = b.MatMul(x, b.DequantizeLinear(codes, b.weight(32, around=1), axis=axis))
    source = model_of(b.nodes, [declared("x", "float32", [9, 32])], [y], b.constants, 21)
    model, (expected,) = anycl.load(source, device=real_device), expected_of(source, inputs)
    np.testing.assert_allclose(*model.run(inputs).values(), expected, atol=1e-5 * np.abs(expected).max())
    (product,) = products_of(model, inputs)
    assert f"on floats as {reason}" in product.description


def test_a_deep_sum_and_its_bias_do_not_wrap(real_device):
    b, depth = networks.Builder(), 33_000
    x = b.DequantizeLinear("x", 0.5)
    y = b.MatMul(x, b.DequantizeLinear(np.full((depth, 2), 255, np.uint8), 1.0))
    y = b.Add(y, np.full(2, 2**23, np.float32))
    source = model_of(b.nodes, [declared("x", "uint8", [1, depth])], [y], b.constants, 21)
    (found,) = anycl.load(source, device=real_device).run(np.full((1, depth), 255, np.uint8)).values()
    np.testing.assert_allclose(found, depth * 255**2 / 2 + 2**23, 1e-3)


def dequantized(b, x, scale=0.03):
    return b.DequantizeLinear(b.QuantizeLinear(x, scale, np.uint8(120)), scale, np.uint8(120))


@pytest.mark.sweep
@pytest.mark.parametrize(("side", "dilation"), [(3, 1), (2, 2)])
def test_a_transposed_convolution_with_a_scale_for_each_filter(device, side, dilation):
    b, random = networks.Builder(), np.random.default_rng(0)
    codes, zeros = integers(random, np.int8, 8, 6, side, side), integers(random, np.int8, 6)
    weights = b.DequantizeLinear(codes, b.weight(6, around=1), zeros, axis=1)
    y = b.ConvTranspose(dequantized(b, "x"), weights, strides=[2, 2], dilations=[dilation] * 2)
    inputs = {"x": floats(random, 2, 8, 5, 7)}
    source = model_of(b.nodes, [declared("x", "float32", [2, 8, 5, 7])], [y], b.constants, 21)
    model, (expected,) = anycl.load(source, device=device), expected_of(source, inputs)
    np.testing.assert_allclose(*model.run(inputs).values(), expected, atol=1e-5 * np.abs(expected).max())
    assert {"on integers" in step.description for step in products_of(model, inputs)} == {True}


@pytest.mark.on_numpy
def test_a_mask_of_the_least_float_before_a_quantisation():
    b, random = networks.Builder(), np.random.default_rng(0)
    weights = b.DequantizeLinear(integers(random, np.int8, 24, 16), 0.00213)
    mask = b.Mul("hidden", float(np.finfo(np.float32).min))
    y = b.QuantizeLinear(b.Add(b.MatMul(dequantized(b, "x"), weights), mask), 0.017, np.int8(0))
    inputs = {"x": floats(random, 5, 24), "hidden": np.tri(5, 16, dtype=np.float32)}
    declarations = [declared(name, "float32", x.shape) for name, x in inputs.items()]
    source = model_of(b.nodes, declarations, [y], b.constants, 21)
    (found,), (expected,) = (
        anycl.load(source, device="numpy").run(inputs).values(),
        expected_of(source, inputs),
    )
    np.testing.assert_array_equal(found, expected)


def test_sums_that_are_scaled_in_float64_keep_every_digit(real_device):
    if not real_device.capabilities.fp64:
        pytest.skip("the device has no float64")
    b, weights, x = networks.Builder(), np.full((600, 16), 127, np.int8), np.full((3, 600), 255, np.uint8)
    y = b.Add(b.Mul(b.Cast(b.MatMulInteger("x", weights), to=11), np.float64(0.5)), np.arange(16) / 2)
    source = model_of(b.nodes, [declared("x", "uint8", x.shape)], [y], b.constants, 21)
    expected = x.astype(np.int32) @ weights * 0.5 + np.arange(16) / 2
    np.testing.assert_array_equal(anycl.load(source, device=real_device).run(x)[y], expected)
