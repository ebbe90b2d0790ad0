import numpy as np

from tests.onnx.operators.oracle import check, floats


def test_dropped_operators(any_device):
    x = floats(np.random.default_rng(0), 2, 3, 6, 7)
    for name in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        check(any_device, name, [x], opset=8, alpha=0.3, beta=1.5)
    check(any_device, "Scale", [x], opset=8, scale=0.3)
    check(any_device, "ImageScaler", [x], opset=8, scale=0.3, bias=[1.0, 2.0, 3.0])
    for size in (None, [2, 3]):
        check(any_device, "Crop", [x], opset=8, border=[1, 2, 0, 1], scale=size)
    check(any_device, "DynamicSlice", [x, np.array([1]), np.array([-2]), np.array([2])], opset=9)
