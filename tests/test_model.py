"""What a Model takes, gives and says."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import anycl
import anycl.array as xp
from anycl import onnx_backend
from tests.onnx.graphs import parsed

WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)
TEXT = """g (float[batch, 3] x, int32[batch] k) => (float[batch, 2] y, int32[?] twice) {
    p = MatMul(x, w)
    f = Cast<to = 1>(k)
    column = Unsqueeze(f, one)
    y = Add(p, column)
    twice = Add(k, k)
}"""
INPUTS = {"x": np.ones((2, 3), np.float32), "k": np.int32([1, 2])}
EXPECTED = {"y": [[7, 10], [8, 11]], "twice": [2, 4]}


def load(device="numpy", **options):
    return anycl.load(parsed(TEXT, w=WEIGHTS, one=[1]), device=device, **options)


def listed(results):
    return {name: np.asarray(value).tolist() for name, value in results.items()}


def test_it_describes_its_inputs_and_outputs():
    model = load()
    assert [(info.name, info.dtype, info.shape) for info in (*model.inputs, *model.outputs)] == [
        ("x", np.float32, ("batch", 3)),
        ("k", np.int32, ("batch",)),
        ("y", np.float32, ("batch", 2)),
        ("twice", np.int32, (None,)),
    ]


def test_outputs_come_in_order_and_belong_to_the_caller(device):
    model = load(device)
    first = model.run(INPUTS)
    assert list(first) == ["y", "twice"]
    first["twice"][:] = 0
    model.run({"x": np.zeros((2, 3), np.float32), "k": np.int32([5, 6])})
    assert first["y"].tolist() == EXPECTED["y"]
    assert listed(model.run(INPUTS)) == EXPECTED


def test_chosen_outputs_need_only_their_own_inputs():
    assert listed(load().run({"k": [1, 2]}, outputs=["twice"])) == {"twice": [2, 4]}
    with pytest.raises(anycl.InputError, match="no output 'z'; the model gives 'y', 'twice'"):
        load().run(INPUTS, outputs=["z"])


@pytest.mark.parametrize(
    "x",
    [
        np.ones((2, 3), np.uint8),
        np.ones((2, 3), np.float16),
        np.ones((2, 3), ">f4"),
        np.ones((3, 4), np.float32).T[::-2],
        np.broadcast_to(np.float32(1), (2, 3)),
        [[1, 1, 1.0]] * 2,
    ],
    ids=["uint8", "float16", "big-endian", "strided", "broadcast", "list"],
)
def test_inputs_that_convert_without_loss(x, device):
    assert listed(load(device).run({"x": x, "k": np.int64([1, 2])})) == EXPECTED


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": 1}, r"no input 'z'; the model takes 'x' \(float32\[batch, 3\]\), 'k'"),
        ({"k": ...}, "input 'k' is missing"),
        ({"k": None}, "got None"),
        ({"x": np.ones((2, 3))}, r"must be float32\[batch, 3\], but got float64"),
        ({"k": np.float32([1, 2])}, r"must be int32\[batch\], but got float32"),
        ({"k": np.int64([1, 2**40])}, "does not convert without loss"),
        ({"k": ["a", "b"]}, "must be int32"),
        ({"k": [[1], [2, 3]]}, "is no array"),
        ({"x": np.ones(3, np.float32)}, r"of rank 2, but got shape \[3\]"),
        ({"x": np.ones((2, 4), np.float32)}, "axis 1 must have size 3"),
        ({"k": np.int32([1, 2, 3])}, "'batch' is 2 in input 'x' but 3 in input 'k'"),
    ],
)
def test_a_wrong_input_is_told_what_was_expected(change, message):
    model = load()
    with pytest.raises(anycl.InputError, match=message):
        model.run({name: value for name, value in (INPUTS | change).items() if value is not ...})
    assert listed(model.run(INPUTS)) == EXPECTED


def test_bad_arguments():
    with pytest.raises(anycl.InputError, match="pass a dict"):
        load().run(INPUTS["x"])
    with pytest.raises(anycl.InputError, match="native, tf32, float16"):
        load(precision="half")
    with pytest.raises(anycl.ModelError, match="expected a path, bytes"):
        anycl.load(3)


def test_an_input_with_a_default_may_be_given():
    model = anycl.load(
        parsed("g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=np.float32([2, 3])),
        device="numpy",
    )
    assert [info.name for info in model.inputs] == ["x"]
    results = [model.run(inputs)["y"].tolist() for inputs in ([1, 1], {"x": [1, 1], "w": [5, 6]}, [2, 2])]
    assert results == [[2, 3], [5, 6], [4, 6]]


@pytest.mark.parametrize("size", [3, 1000])
def test_results_on_the_device_alias_nothing(size, device):
    text = "g (float[n] x) => (float[n] x, float[n] same, float[2] w) { same = Identity(x) }"
    model, x = anycl.load(parsed(text, w=np.float32([1, 2])), device=device), np.ones(size, np.float32)
    results = model.run_on_device(x)
    x[:] = 0
    results["w"][0] = 9
    assert listed(results) == {"x": [1] * size, "same": [1] * size, "w": [9, 2]}
    assert model.run(x)["w"].tolist() == [1, 2]


def test_device_arrays_go_in_and_must_be_on_the_models_device(real_device):
    inputs = {"x": xp.ones((2, 3), device=real_device), "k": xp.asarray(np.int8([1, 2]), device=real_device)}
    assert listed(load(real_device).run_on_device(inputs)) == EXPECTED
    with pytest.raises(anycl.DeviceError, match="but the model is on 'NumPy'"):
        load().run(inputs)


def test_explain_profile_and_check(device):
    model = load(device)
    explanation = model.explain(INPUTS)
    assert "matmul" in str(explanation)
    assert {step.place for step in explanation.steps} == {"host" if device.kind == "numpy" else "device"}
    assert json.loads(json.dumps(explanation.as_json()))["constant_bytes"] >= WEIGHTS.nbytes
    assert [step for step, _ in model._profile(INPUTS)] == explanation.steps
    assert model._check(INPUTS) is None


def test_a_pickle_carries_the_weights(tmp_path, any_device):
    path = tmp_path / "model.onnx"
    path.write_bytes(parsed(TEXT, w=WEIGHTS, one=[1]).SerializeToString())
    model = anycl.load(path)
    model.run(INPUTS)
    data = pickle.dumps(model)
    path.unlink()
    assert pickle.loads(data).device is any_device
    assert listed(pickle.loads(data).run(INPUTS)) == EXPECTED


def test_threads_share_a_model(device):
    model = load(device)

    def run(rows):
        return model.run({"x": np.zeros((rows, 3), np.float32), "k": np.full(rows, rows)})["y"].tolist()

    sizes = list(range(2, 12)) * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, sizes)) == [[[rows] * 2] * rows for rows in sizes]


def test_the_backend_interface():
    prepared = onnx_backend.prepare(parsed(TEXT, w=WEIGHTS, one=[1]), "numpy")
    for inputs in (INPUTS, list(INPUTS.values())):
        outputs = prepared.run(inputs)
        assert (outputs[0].tolist(), outputs["twice"].tolist()) == tuple(EXPECTED.values())
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert onnx_backend.run_node(node, [np.int32([1, 5]), np.int32(3)], "numpy")[0].tolist() == [1, 3]
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:99")
    assert not onnx_backend.is_compatible(parsed("g (float x) => (float y) { y = Unheard(x) }"))
