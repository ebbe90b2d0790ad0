"""Builds small models, and compares their results with ONNX Runtime's."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

_IR_VERSION = 10


def parsed(text, opset=18, domains=(), **constants):
    """A model from the graph and functions in ONNX's text form, with arrays as initialisers."""
    imports = ", ".join([f'"": {opset}', *[f'"{domain}": 1' for domain in domains]])
    model = onnx.parser.parse_model(f"<ir_version: {_IR_VERSION}, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return model


def declared(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def model_of(nodes, inputs, outputs, constants=None, opset=18):
    """`outputs` are names, or ValueInfoProtos."""
    results = [
        helper.make_empty_tensor_value_info(each) if isinstance(each, str) else each for each in outputs
    ]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "graph", inputs, results, weights)
    return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", opset)])


def peer(model, optimize=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString() if hasattr(model, "graph") else model, options
    )


def assert_same(actual, expected, note=""):
    """Integers exactly, and floats to a few roundings of their type."""
    if isinstance(expected, list):
        assert len(actual) == len(expected), note
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, note)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, note)
        return
    relative, absolute = {2: (4e-3, 4e-3), 4: (5e-5, 5e-6), 8: (1e-6, 1e-7)}[expected.itemsize]
    np.testing.assert_allclose(actual, expected, relative, absolute, err_msg=note)


def assert_matches_peer(model, loaded, inputs):
    assert_same(list(loaded.run(inputs).values()), peer(model).run(None, inputs))


def assert_near_peak(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        peak = np.abs(theirs).max()
        assert peak > 0
        assert np.abs(ours - theirs).max() <= tolerance * peak
