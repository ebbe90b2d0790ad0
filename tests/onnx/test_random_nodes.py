"""Single nodes against ONNX Runtime. ANYCL_TEST_ALL=1 runs ten times as many, and all of them on OpenCL."""

import os
import zlib

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as peer_errors

import anycl
from tests.conftest import missing
from tests.onnx.drawing import Draw, Fixed
from tests.onnx.graphs import assert_same, declared, model_of, peer
from tests.onnx.random_nodes import GENERATORS

EVERYTHING = bool(os.environ.get("ANYCL_TEST_ALL"))
# One or two of each family of kernels.
SAMPLE = [
    "ArgMax", "AveragePool", "Cast", "Conv", "ConvTranspose", "CumSum", "Div", "GatherND",
    "LayerNormalization", "MatMul", "MaxPool", "Mish", "NonZero", "Pad", "ReduceLogSumExp",
    "ScatterElements", "Slice", "Softmax", "TopK",
]  # fmt: skip


def built(case, seed):
    """The model and its inputs. By turns, sizes are fixed or free, and parameters are fed or constant."""
    names, infos, feeds, constants = [], [], {}, {}
    for number, given in enumerate(case.inputs):
        names.append("" if given is None else f"x{number}")
        if isinstance(given, Fixed) and seed % 3:
            constants[names[-1]] = given.value
        elif given is not None:
            value = feeds[names[-1]] = np.asarray(given.value if isinstance(given, Fixed) else given)
            fixed = isinstance(given, Fixed) or seed % 4 == 3
            infos.append(declared(names[-1], value.dtype, value.shape if fixed else [None] * value.ndim))
    attributes = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in case.attributes.items()
    }
    outputs = [f"y{number}" for number in range(case.outputs)]
    node = helper.make_node(case.op_type, names, outputs, **attributes)
    return model_of([node], infos, outputs, constants, case.opset).SerializeToString(), feeds


def compare(op_type, seeds, variants, device):
    """How many runs were compared. A model is kept for all its shapes, so that plans are replayed."""
    compared, models = 0, {}
    for seed in seeds:
        for variant in range(variants):
            case = GENERATORS[op_type](Draw(zlib.crc32(op_type.encode()) + seed, variant))
            data, feeds = built(case, seed)
            if data not in models:
                try:
                    models[data] = peer(data), anycl.load(data, device=device)
                except (peer_errors.NotImplemented, peer_errors.InvalidGraph, peer_errors.Fail):
                    break  # ONNX Runtime lacks this dtype, or refuses this shape
            theirs, ours = models[data]
            note = f"seed {seed}, variant {variant}: {case}"
            try:
                expected = theirs.run(None, feeds)
            except (peer_errors.Fail, peer_errors.InvalidArgument, peer_errors.RuntimeException):
                continue
            try:
                assert_same(list(ours.run(feeds).values()), expected, note)
            except anycl.Error as error:
                error.add_note(note)
                raise
            compared += 1
    return compared


@pytest.mark.parametrize("op_type", sorted(GENERATORS))
def test_on_numpy(op_type):
    if op_type == "MatMul" and tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32):
        missing("older releases of ONNX Runtime get empty products wrong")
    seeds = range(240 if EVERYTHING else 24)
    assert compare(op_type, seeds, 4, "numpy") >= 2 * len(seeds)


@pytest.mark.parametrize("op_type", sorted(GENERATORS) if EVERYTHING else SAMPLE)
def test_on_opencl(op_type, real_device):
    before = real_device.stats().host_steps
    assert compare(op_type, range(6 if EVERYTHING else 2), 3, real_device) > 0
    assert real_device.stats().host_steps == before
