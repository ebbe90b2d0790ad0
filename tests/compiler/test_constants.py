import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import anycl
from anycl.execution import model_files

LAYERS, WIDTH = 12, 256


def chain(weights):
    names = [f"x{layer}" for layer in range(LAYERS + 1)]
    nodes = [helper.make_node("Gemm", [names[n], f"w{n}"], [names[n + 1]], transB=1) for n in range(LAYERS)]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, WIDTH])] for name in names[::LAYERS]]
    tensors = [numpy_helper.from_array(weight, f"w{n}") for n, weight in enumerate(weights)]
    return helper.make_model(helper.make_graph(nodes, "chain", *ends, tensors))


@pytest.mark.large
def test_the_host_holds_no_packed_copy_of_the_weights(real_device, tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "_SMALLEST_MAPPED", 1)
    random = np.random.default_rng(0)
    weights = random.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / 16
    expected = x = random.standard_normal((2, WIDTH), np.float32)
    for weight in weights:
        expected = expected @ weight.T
    path = tmp_path / "chain.onnx"
    path.write_bytes(chain(weights).SerializeToString())
    anycl.load(path, device=real_device).run(x)  # imports and builds
    model = anycl.load(path, device=real_device)
    monkeypatch.setattr(type(real_device.open().stream), "is_idle", False)  # as on a busy machine
    tracemalloc.start()
    try:
        [found] = model.run(x).values()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(found, expected, atol=1e-4)
    if real_device.capabilities.unified_memory:
        assert peak < weights.nbytes / 2


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float16])
def test_a_view_is_uploaded_in_row_major_order(real_device, dtype):
    view = np.random.default_rng(0).integers(0, 200, (3, 200, 150)).astype(dtype).transpose(2, 0, 1)[::-1]
    real_device.synchronize()
    found = np.empty(view.shape, dtype)
    real_device.download(real_device.uploaded(view), found)
    np.testing.assert_array_equal(found, view)
