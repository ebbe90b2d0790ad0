"""Compares one-node models with ONNX Runtime."""

import os

import numpy as np
import onnxruntime
import pytest
from onnx import defs, helper, numpy_helper

import anycl

MICROSOFT, CLASSICAL = "com.microsoft", "ai.onnx.ml"
needs_opset_29 = pytest.mark.skipif(defs.onnx_opset_version() < 29, reason="needs a newer onnx")


def trials(device, count):
    """Seeded generators: many on NumPy, and OPENCL_TRIALS where each costs kernel builds."""
    count = count if device.kind == "numpy" else min(count, int(os.environ.get("OPENCL_TRIALS", 1)))
    return [np.random.default_rng(seed) for seed in range(count)]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def maybe(random, value):
    return value if random.random() < 0.5 else None


def floats(random, *shape, dtype=np.float32):
    return np.asarray(random.standard_normal(shape), dtype)


def integers(random, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(random.integers(limits.min, limits.max, shape, endpoint=True), dtype)


def sizes(random, count, low=1, high=6):
    return random.integers(low, high, count, endpoint=True).tolist()


def one_node(
    name, inputs, *, opset=21, domain="", outputs=1, constants=(), varying=None, attributes=None, **others
):
    """The model and its feeds. `varying` maps an input's position to an axis that has no fixed size."""
    inputs = list(inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    names = ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{place}" if used else "" for place, used in enumerate(wanted)]
    given = {key: value for key, value in (others | (attributes or {})).items() if value is not None}
    feeds, infos, weights = {}, [], []
    for place, x in enumerate(inputs):
        if x is not None and place in constants:
            weights.append(numpy_helper.from_array(np.asarray(x), names[place]))
        elif x is not None:
            x = feeds[names[place]] = np.asarray(x)
            shape = [
                f"size{place}" if axis == (varying or {}).get(place) else size
                for axis, size in enumerate(x.shape)
            ]
            infos.append(
                helper.make_tensor_value_info(names[place], helper.np_dtype_to_tensor_dtype(x.dtype), shape)
            )
    node = helper.make_node(name, names, results, domain=domain, **given)
    graph = helper.make_graph(
        [node], name, infos, [helper.make_empty_tensor_value_info(y) for y in results if y], weights
    )
    versions = {"": 21, CLASSICAL: opset} if domain == CLASSICAL else {"": opset, MICROSOFT: 1}
    imports = [helper.make_opsetid(*pair) for pair in versions.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run(device, name, inputs, **options):
    model, feeds = one_node(name, inputs, **options)
    return list(anycl.load(model, device=device).run(feeds).values())


def expected_of(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Without this, products of uint8 and int8 saturate at 16 bits on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model if isinstance(model, str) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_close(actual, expected, *, tolerance=2e-5, steps=0, note=""):
    """Floats agree within `tolerance` of the peak, and integers within `steps`."""
    assert len(actual) == len(expected), note
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), note
        if theirs.dtype.kind == "f":
            peak = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * peak, err_msg=note)
        elif steps:
            np.testing.assert_allclose(ours.astype(np.int64), theirs, rtol=0, atol=steps, err_msg=note)
            assert np.count_nonzero(ours != theirs) <= max(2, ours.size // 20), note
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=note)


def check(device, name, inputs, *, tolerance=2e-5, steps=0, **options):
    model, feeds = one_node(name, inputs, **options)
    if not device.capabilities.fp64 and any(x.dtype == np.float64 for x in feeds.values()):
        pytest.skip("the device has no float64")
    described = [x if x is None or np.size(x) <= 8 else f"{x.dtype}{x.shape}" for x in inputs]
    expected = expected_of(model, feeds)
    actual = list(anycl.load(model, device=device).run(feeds).values())
    assert_close(actual, expected, tolerance=tolerance, steps=steps, note=f"{name} {described} {options}")
