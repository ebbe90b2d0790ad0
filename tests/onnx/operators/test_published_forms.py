"""Whole models, as ONNX Runtime's own quantiser and optimiser leave them."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import anycl
from tests.onnx.operators.oracle import assert_close, expected_of, floats

WEIGHTS = {
    "first": (32, 3, 3, 3),
    "bias": (32,),
    "depthwise": (32, 1, 3, 3),
    "wide": (64, 4096),
    "square": (64, 64),
}
NETWORK = """
<ir_version: 10, opset_import: ["" : 21]>
network (float[batch, 3, 8, 8] x) => (float[batch, 4096] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, first, bias)
    b = Relu (a)
    c = Conv <group = 32, pads = [1, 1, 1, 1]> (b, depthwise)
    d = Add (b, c)
    e = Sigmoid (d)
    f = Mul (d, e)
    g = Concat <axis = 1> (f, b)
    h = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (g)
    i = GlobalAveragePool (h)
    j = Flatten (i)
    k = Gemm <transB = 1> (j, square)
    y = MatMul (k, wide)
}
"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._remaining = iter([{"x": floats(np.random.default_rng(1), 16, 3, 8, 8)}])

    def get_next(self):
        return next(self._remaining, None)


def four_bits(source, target, **options):
    pytest.importorskip("onnx_ir")
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(target)


def static(form, **options):
    return lambda *paths: quantization.quantize_static(*paths, Samples(), form, reduce_range=True, **options)


# How each is made, an operator that it must leave, and the most bytes that a weight of `wide` may take.
RECIPES = {
    "dynamic": (
        lambda *paths: quantization.quantize_dynamic(*paths, weight_type=QuantType.QUInt8),
        "MatMulInteger",
        1,
    ),
    "qdq": (static(QuantFormat.QDQ, per_channel=True), "DequantizeLinear", 1),
    "operators": (static(QuantFormat.QOperator, activation_type=QuantType.QUInt8), "QLinearConv", 1),
    "four bits": (four_bits, "MatMulNBits", 0.5),
    "four bits, qdq": (
        lambda *paths: four_bits(*paths, quant_format=QuantFormat.QDQ),
        "DequantizeLinear",
        0.5,
    ),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_quantized_models_match_and_stay_small(any_device, tmp_path, recipe):
    random, network = np.random.default_rng(0), parser.parse_model(NETWORK)
    for name, shape in WEIGHTS.items():
        network.graph.initializer.append(numpy_helper.from_array(0.2 * floats(random, *shape), name))
    source, target = str(tmp_path / "float.onnx"), str(tmp_path / "small.onnx")
    onnx.save(network, source)
    make, operator, weight_bytes = RECIPES[recipe]
    make(source, target)
    assert operator in {node.op_type for node in onnx.load(target).graph.node}
    model = anycl.load(target, device=any_device)
    for batch in (3, 1):
        feeds = {"x": floats(random, batch, 3, 8, 8)}
        # A value that rounds to the next 8-bit step moves the result by a step too.
        assert_close(list(model.run(feeds).values()), expected_of(target, feeds), tolerance=0.02)
    wide, others = (np.prod(WEIGHTS["wide"]), sum(np.prod(shape) for shape in WEIGHTS.values()))
    # All but `wide` may be floats in padded panels. Its scales may take a quarter of a byte for each weight.
    assert model.explain(feeds).constant_bytes <= wide * (weight_bytes + 0.25) + 8 * (others - wide)
