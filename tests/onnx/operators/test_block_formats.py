import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import anycl
from anycl.onnx.operators.block_formats import _FORMATS
from tests.onnx.operators.oracle import integers, needs_opset_29, one_node, run


@needs_opset_29
@pytest.mark.parametrize("name", _FORMATS)
def test_random_bytes_decode_as_in_the_reference(name):
    elements, size, _ = _FORMATS[name]
    x = integers(np.random.default_rng(0), np.uint8, 200 * size)
    model, feeds = one_node("DequantizePacked", [x], opset=29, format=name, shape=[100, 2 * elements])
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(anycl.load(model, device="numpy").run(feeds)["y0"], expected)


def test_a_wrong_length_is_refused():
    with pytest.raises(anycl.Error, match="do not hold"):
        run("numpy", "DequantizePacked", [np.zeros(17, np.uint8)], opset=29, format="gguf:q4_0", shape=[32])
