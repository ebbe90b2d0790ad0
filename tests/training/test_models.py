"""Fine-tuning loaded models, against ONNX Runtime on the files that they save."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import anycl
import anycl.array as xp
from anycl import nn
from anycl.caffe.files import encoded_weights
from tests.comparing import assert_close, random
from tests.conftest import from_the_hub, needed

pytestmark = pytest.mark.usefixtures("on_numpy")
PICTURES, LABELS = random(8, 2, 4, 4), np.arange(8) % 3


def network(opset=17):
    dropout = "Dropout (flat, rate)" if opset >= 12 else "Dropout <ratio = 0.25> (flat)"
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}]>
    g (float[n, 2, 4, 4] x) => (float[n, 3] y) <float half = {{0.5}}, float rate = {{0.25}}> {{
        bias = Constant <value = float[3] {{0.1, 0.2, 0.3}}> ()
        scaled = Mul (x, half)
        features = Conv (scaled, taps)
        normal = BatchNormalization (features, gain, shift, mean, variance)
        flat = Flatten (normal)
        dropped = {dropout}
        turned = Transpose (matrix)
        product = MatMul (dropped, turned)
        y = Add (product, bias)
    }}""")
    shapes = {"taps": (4, 2, 3, 3), "matrix": (3, 16)} | dict.fromkeys(
        ("gain", "shift", "mean", "variance"), (4,)
    )
    for seed, (name, shape) in enumerate(shapes.items()):
        model.graph.initializer.append(numpy_helper.from_array(np.abs(random(*shape, seed=seed)), name))
    return model


def by_onnx_runtime(path, inputs):
    return needed("onnxruntime").InferenceSession(str(path)).run(None, inputs)[0]


def fine_tuned(model, inputs, loss_of, *, steps, rate, training=False, staged=anycl.jit):
    """The weights, and the first and last loss."""

    def step(parameters, statistics, inputs):
        def loss(parameters):
            return loss_of(*model.apply(parameters | statistics, inputs, training=training).values())

        value, gradients = anycl.value_and_grad(loss)(parameters)
        optimizer.update(parameters, gradients)
        return value

    optimizer, step, weights = (
        anycl.optimizers.Adam(rate),
        staged(step),
        (model.parameters(), model.statistics()),
    )
    nn.seed(0)
    losses = [float(step(*weights, inputs)) for _ in range(steps)]
    return weights[0] | weights[1], losses[0], losses[-1]


@pytest.mark.parametrize(("opset", "staged"), [(17, anycl.jit), (11, lambda step: step)])
def test_a_model_learns_and_is_saved(tmp_path, opset, staged):
    onnx.save(network(opset), path := tmp_path / "in.onnx", save_as_external_data=True, size_threshold=100)
    model = anycl.load(path, device="numpy")
    before = model.run(PICTURES)["y"]
    assert set(model.parameters()) == {"taps", "gain", "shift", "matrix", "bias"}
    options = {"steps": 60, "rate": 0.05, "training": True, "staged": staged}
    weights, first, last = fine_tuned(model, PICTURES, lambda y: nn.cross_entropy(y, LABELS), **options)
    assert last < first / 3
    assert not np.allclose(weights["mean"], model.statistics()["mean"], atol=0.01)
    for chosen in (weights, {"bias": weights["bias"]}):
        (tmp_path / "out").mkdir(exist_ok=True)
        model.save(saved := tmp_path / "out" / "tuned.onnx", chosen)
        assert_close(np.asarray(model.apply(chosen, PICTURES)["y"]), by_onnx_runtime(saved, {"x": PICTURES}))
    assert np.array_equal(model.run(PICTURES)["y"], before)
    draws = [np.asarray(model.apply({}, PICTURES, training=True)["y"]) for _ in range(2)]
    assert not np.array_equal(*draws)


def test_a_large_model_is_saved_with_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr("anycl.onnx.writer._MOST_INLINE_BYTES", 0)
    monkeypatch.setattr("anycl.onnx.writer._SMALLEST_EXTERNAL", 100)
    model = anycl.load(network(), device="numpy")
    model.save(tmp_path / "m.onnx", {})
    assert (tmp_path / "m.onnx.data").exists()
    assert_close(model.run(PICTURES)["y"], by_onnx_runtime(tmp_path / "m.onnx", {"x": PICTURES}))


def test_a_caffe_net_has_its_layers_weights(tmp_path):
    (tmp_path / "net.prototxt").write_text("""
        input: "x" input_shape { dim: [8, 2, 4, 4] }
        layer { name: "norm" type: "BatchNorm" bottom: "x" top: "normal" }
        layer { name: "a" type: "Scale" bottom: "normal" top: "a" param { name: "gain" } }
        layer { name: "b" type: "Scale" bottom: "a" top: "b" param { name: "gain" } }
        layer { name: "fc" type: "InnerProduct" bottom: "b" top: "y" inner_product_param { num_output: 3 } }
    """)
    blobs = {
        "norm": [np.ones(2), np.ones(2), np.ones(1)],
        "a": [np.ones(2)],
        "fc": [random(3, 32), random(3)],
    }
    (tmp_path / "net.caffemodel").write_bytes(encoded_weights(blobs))
    model = anycl.load(tmp_path / "net.prototxt", device="numpy")
    assert set(model.parameters()) == {"gain/shared", "fc/0", "fc/1"}
    weights, first, last = fine_tuned(
        model, PICTURES, lambda y: nn.cross_entropy(y, LABELS), steps=30, rate=0.1
    )
    assert last < first / 3
    model.save(tmp_path / "net.onnx", weights)
    expected = by_onnx_runtime(tmp_path / "net.onnx", {"x": PICTURES})
    assert_close(np.asarray(model.apply(weights, PICTURES)["y"]), expected)


def test_a_recurrent_layer_has_its_derivative():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    g (double[4, 2, 3] x) => (double[4, 1, 2, 5] y) { y = LSTM <hidden_size = 5> (x, w, r) }""")
    for name, shape in (("w", (1, 20, 3)), ("r", (1, 20, 5))):
        model.graph.initializer.append(numpy_helper.from_array(random(*shape, dtype=np.float64), name))
    model, x = anycl.load(model, device="numpy"), random(4, 2, 3, dtype=np.float64)

    def total(r):
        return xp.sum(model.apply({"r": r}, x)["y"] ** 2)

    r, step = model.parameters()["r"], random(1, 20, 5, dtype=np.float64, seed=3) * 1e-6
    expected = float(total(r + step) - total(r - step)) / 2
    assert float(xp.sum(anycl.grad(total)(r) * step)) == pytest.approx(expected, rel=1e-6)


def with_weights(text, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {text}')
    for seed, (name, shape) in enumerate(shapes.items()):
        model.graph.initializer.append(numpy_helper.from_array(random(*shape, seed=seed), name))
    return anycl.load(model, device="numpy")


def test_weights_are_told_from_other_constants():
    model = with_weights(
        """g (float[2, 4] x) => (float[2, 4] y) <float[1] scales = {2}> {
            centred = Sub (x, pixel_mean)
            length = ReduceL2 (direction)
            unit = Div (direction, length)
            product = MatMul (centred, unit)
            positions = Resize (table, , scales)
            decay = Exp (logarithms)
            decayed = Mul (product, decay)
            waves = Sin (angles)
            y = Sum (decayed, positions, waves, Constant_3_output_0)
        }""",
        direction=(4, 4),
        table=(2,),
        **dict.fromkeys(["pixel_mean", "logarithms", "angles", "Constant_3_output_0"], (4,)),
    )
    assert set(model.parameters()) == {"direction", "table", "logarithms"}


LOOPS = {
    "Scan": """y = Scan <num_scan_inputs = 1, body = b (float[3] old, float[3] row) => (float[3] new) {
        product = MatMul (old, w) total = Add (product, row) new = Tanh (total) }> (start, x)""",
    "Loop": """y = Loop <body = b (int64 turn, bool going, float[3] old) => (bool on, float[3] new) {
        on = Identity (going) row = Gather (x, turn)
        product = MatMul (old, w) total = Add (product, row) new = Tanh (total) }> (turns, yes, start)""",
}


@pytest.mark.parametrize("staged", [anycl.jit, lambda function: function])
@pytest.mark.parametrize("name", LOOPS)
def test_loops_are_unrolled(name, staged):
    header = "g (float[4, 3] x) => (float[3] y) <int64 turns = {4}, bool yes = {1}>"
    model, x = with_weights(f"{header} {{ {LOOPS[name]} }}", w=(3, 3), start=(3,)), xp.asarray(random(4, 3))

    def spelt_out(weights, x):
        state = xp.asarray(random(3, seed=1))
        for row in range(4):
            state = xp.tanh(state @ weights["w"] + x[row])
        return xp.sum(state)

    weights = model.parameters()
    found = staged(anycl.grad(lambda weights, x: xp.sum(model.apply(weights, x)["y"])))(weights, x)
    assert_close(np.asarray(found["w"]), np.asarray(anycl.grad(spelt_out)(weights, x)["w"]))


def test_an_operator_with_no_derivative_is_named():
    model = with_weights("g (float[3] x) => (float[n] y) { z = Mul (x, w) y = Unique (z) }", w=(3,))
    with pytest.raises(anycl.Error, match=r"Unique.*no derivative"):
        anycl.grad(lambda weights: xp.sum(model.apply(weights, random(3))["y"]))(model.parameters())


def test_refusals(tmp_path):
    model = anycl.load(network(), device="numpy")
    with pytest.raises(anycl.InputError, match="no weight 'tap'"):
        model.apply({"tap": np.ones(1)}, PICTURES)
    with pytest.raises(anycl.InputError, match=r"'gain' must be float32\[4\]"):
        model.save(tmp_path / "m.onnx", {"gain": np.ones(5, np.float32)})
    with pytest.raises(anycl.ModelError, match="pickled"):
        pickle.loads(pickle.dumps(model)).save(tmp_path / "m.onnx", {})
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_minilm(tmp_path):
    model = anycl.load(from_the_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), device="numpy")
    ids = np.random.default_rng(0).integers(1000, 20000, (4, 12))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    inputs["attention_mask"][0, 8:] = 0

    def loss(states):
        return nn.cross_entropy(xp.mean(states, axis=1)[:, :4] * 10, np.arange(4))

    weights, first, last = fine_tuned(model, inputs, loss, steps=4, rate=5e-5)
    assert len(weights) == 101 and last < first / 2
    model.save(tmp_path / "tuned.onnx", weights)
    (found,) = model.apply(weights, inputs).values()
    assert_close(np.asarray(found), by_onnx_runtime(tmp_path / "tuned.onnx", inputs), 1e-4)


def test_a_caffe_net_drops_values_only_in_training(tmp_path):
    (tmp_path / "net.prototxt").write_text("""
        input: "x" input_shape { dim: [1, 1000] }
        layer { name: "drop" type: "Dropout" bottom: "x" top: "y" dropout_param { dropout_ratio: 0.75 } }
    """)
    model, x = anycl.load(tmp_path / "net.prototxt", device="numpy"), np.ones((1, 1000), np.float32)
    nn.seed(0)
    dropped = np.asarray(model.apply({}, x, training=True)["y"])
    assert set(dropped.flat) == {0, 4} and 0.8 < dropped.mean() < 1.2
    assert np.array_equal(np.asarray(anycl.jit(model.run_on_device)(x)["y"]), x)


def test_a_float16_model_keeps_small_updates(tmp_path):
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float16[1, 2] x) => (float16[1, 2] y) { y = MatMul (x, w) }""")
    proto.graph.initializer.append(numpy_helper.from_array(np.ones((2, 2), np.float16), "w"))
    model, x = anycl.load(proto, device="numpy"), np.ones((1, 2), np.float16)
    weights, *_ = fine_tuned(model, x, xp.sum, steps=50, rate=1e-4)
    model.save(tmp_path / "m.onnx", weights)
    np.testing.assert_allclose(anycl.load(tmp_path / "m.onnx").run(x)["y"], [[1.99, 1.99]], atol=1e-3)
