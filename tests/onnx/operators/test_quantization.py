import ml_dtypes
import numpy as np
import pytest

import anycl
from tests.onnx.operators.oracle import check, floats, integers, maybe, pick, run, sizes, trials


def granularity(random, shape):
    """The shape of the scales, and the attributes, for a whole tensor, an axis or blocks."""
    axis, block = int(random.integers(-len(shape), len(shape))), pick(random, 2, 3, 16)
    blocked = [-(-size // block) if place == axis % len(shape) else size for place, size in enumerate(shape)]
    return pick(
        random, ((), {}), ((shape[axis],), {"axis": axis}), (blocked, {"axis": axis, "block_size": block})
    )


def test_quantize_with_ties_and_saturation(device):
    for random in trials(device, 80):
        shape, dtype = (
            sizes(random, pick(random, 2, 3, 4), 4, 7),
            pick(random, np.uint8, np.int8, np.uint16, np.int16),
        )
        each, options = granularity(random, shape)
        x = np.round(floats(random, *shape) * pick(random, 100, 1e5)) / 2
        scale = np.asarray(2.0 ** random.integers(-2, 2, each), np.float32)
        inputs = [x, scale, maybe(random, integers(random, dtype, *each))]
        check(device, "QuantizeLinear", inputs, constants=pick(random, [], [1, 2]), **options)


def test_dequantize(device):
    for random in trials(device, 80):
        shape = sizes(random, pick(random, 2, 3, 4), 4, 9)
        each, options = granularity(random, shape)
        dtype = pick(random, ml_dtypes.int4, np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.uint4)
        x, zero = (integers(random, np.int16, *part).astype(dtype) for part in (shape, each))
        inputs = [x, floats(random, *each), maybe(random, zero)]
        check(
            device,
            "DequantizeLinear",
            inputs,
            constants=pick(random, [0, 2], [0, 1, 2]),
            tolerance=1e-7,
            **options,
        )


def test_opset_10_and_int32(device):
    random, scale = np.random.default_rng(0), np.array(0.37, np.float32)
    check(device, "QuantizeLinear", [40 * floats(random, 3, 5), scale, np.array(3, np.int8)], opset=10)
    check(device, "DequantizeLinear", [integers(random, np.int32, 7), scale], opset=10, tolerance=1e-7)


@pytest.mark.parametrize("shift", [0, 9, -9, None])
def test_dynamic(device, shift):
    x = floats(np.random.default_rng(0), 5, 40)
    check(device, "DynamicQuantizeLinear", [0 * x if shift is None else x + shift], outputs=3)


def test_scales_of_the_wrong_shape_are_refused(any_device):
    with pytest.raises(anycl.Error, match=r"needs scales and zero points of \(3,\)"):
        run(any_device, "DequantizeLinear", [np.zeros((2, 3), np.int8), np.ones(2, np.float32)])
