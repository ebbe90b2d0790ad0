import numpy as np
import pytest

import anycl
from tests.caffe.nets import run_converted, write_layer


@pytest.fixture
def check_net():
    """Check a net's outputs, by name and in order, in anycl and as a converted file in ONNX Runtime."""

    def check(path, inputs, expected):
        for outputs in (run_converted(path, inputs), anycl.load(path, device="numpy").run(inputs)):
            assert list(outputs) == list(expected)
            for name, wanted in expected.items():
                assert outputs[name].dtype == np.float32
                assert outputs[name].shape == np.shape(wanted)
                np.testing.assert_allclose(outputs[name], wanted, rtol=1e-4, atol=1e-5)

    return check


@pytest.fixture
def check_layer(tmp_path, check_net):
    def check(type_name, options, inputs, weights, expected):
        expected = expected if isinstance(expected, list) else [expected]
        path = write_layer(tmp_path, type_name, options, inputs, weights, len(expected))
        inputs = {f"x{index}": x for index, x in enumerate(inputs)}
        check_net(path, inputs, {f"y{index}": y for index, y in enumerate(expected)})
        return path

    return check
