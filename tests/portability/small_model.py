"""A tiny ONNX model whose input has any number of rows, and its answer on NumPy."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = np.random.default_rng(0).normal(size=(32, 48)).astype(np.float32) / 4


def small_model():
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["product"]),
        helper.make_node("Relu", ["product"], ["hidden"]),
        helper.make_node("Softmax", ["hidden"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "small",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 32])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", 48])],
        [numpy_helper.from_array(WEIGHTS, "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def tokens(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 32)).astype(np.float32)


def expected_output(x):
    powers = np.exp(np.maximum(x.astype(float) @ WEIGHTS, 0))
    return powers / powers.sum(axis=1, keepdims=True)
