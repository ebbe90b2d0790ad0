"""How the time to load a model, and to run it first, grows from 1,000 to 10,000 nodes.

python benchmarks/loading.py [DEVICE]
"""

import os
import sys
import tempfile
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from timing import require_close

import anycl

WIDTH = 16


def network(count):
    """Residual layers of four nodes each."""
    random, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    for layer in range(count // 4):
        weight, bias, product, shifted, active, y = (f"{letter}{layer}" for letter in "wbpsay")
        for name, shape in ((weight, (WIDTH, WIDTH)), (bias, WIDTH)):
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 1000, name))
        nodes += [
            helper.make_node("MatMul", [x, weight], [product]),
            helper.make_node("Add", [product, bias], [shifted]),
            helper.make_node("Relu", [shifted], [active]),
            helper.make_node("Add", [active, x], [y]),
        ]
        x = y
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", WIDTH])] for name in ("x", x)]
    return helper.make_model(helper.make_graph(nodes, "chain", *ends, weights)), weights


def measure(count, device):
    proto, weights = network(count)
    data, x = proto.SerializeToString(), np.ones((4, WIDTH), np.float32)
    start = time.process_time()
    model = anycl.load(data, device=device)
    loaded = time.process_time()
    [result] = model.run(x).values()
    ran = time.process_time()
    arrays = iter(map(numpy_helper.to_array, weights))
    for weight, bias in zip(arrays, arrays, strict=True):
        x = x + np.maximum(x @ weight + bias, 0)
    require_close(f"The chain of {count} nodes", result, x, 1e-4)
    return loaded - start, ran - loaded


def main(device=None):
    device = anycl.get_device(device)
    measure(40, device)  # imports, and builds the kernels
    small, large = measure(1000, device), measure(10_000, device)
    print(f"Device: {device.name}\n\n| CPU seconds | 1,000 nodes | 10,000 nodes | Ratio |\n|---|---|---|---|")
    for name, few, many in zip(("Load", "First run"), small, large, strict=True):
        print(f"| {name} | {few:.3f} | {many:.3f} | {many / few:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["ANYCL_CACHE_DIR"]:  # so that no stored plan is found
        main(*sys.argv[1:])
