"""Networks from ONNX Runtime's quantiser: which layers run on integers, and what lies between them."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import anycl
from tests.onnx import networks
from tests.onnx.graphs import declared, model_of
from tests.onnx.operators.oracle import expected_of, floats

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
