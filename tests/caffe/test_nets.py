"""Whole nets: their formats, wiring, weights and faults."""

import numpy as np
import pytest

from anycl import ModelError
from anycl.caffe.net import convert
from tests.caffe.nets import caffemodel, declare, random, write_net

X = random(2, 3, 4, 4)
W, B = random(5, 48), random(5)
SCORES = X.reshape(2, -1) @ W.T + B
INPUT = declare("data", (1, 3, 4, 4))


def layer(type_name, options="", bottom="data", top="out"):
    return f'layer {{ name: "{top}" type: "{type_name}" bottom: "{bottom}" top: "{top}" {options} }}\n'


DENSE = layer("InnerProduct", "inner_product_param { num_output: 5 }", top="fc")


def test_legacy_layers_and_weights(tmp_path, check_net):
    text = """
        input: "data" input_dim: 10 input_dim: 3 input_dim: 4 input_dim: 4
        layers { name: "fc" type: INNER_PRODUCT bottom: "data" top: "fc" blobs_lr: 1 weight_decay: 1
                 inner_product_param { num_output: 5 weight_filler { type: "gaussian" std: 0.01 } } }
        layers { name: "relu" type: RELU bottom: "fc" top: "fc" }
        layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc" bottom: "label" }
    """
    check_net(
        write_net(tmp_path, text, {"fc": [W, B]}, legacy=True), {"data": X}, {"fc": np.maximum(SCORES, 0)}
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_weights_of_other_widths(tmp_path, check_net, dtype):
    weights, bias = W.astype(dtype), B.astype(dtype)
    path = write_net(tmp_path, INPUT + DENSE, {"fc": [weights, bias]})
    check_net(path, {"data": X}, {"fc": X.reshape(2, -1) @ weights.T + bias})


def test_in_place_layers_change_a_blob_for_later_readers_only(tmp_path, check_net):
    text = INPUT + layer("AbsVal", top="before") + layer("ReLU", top="data") + layer("TanH", top="after")
    check_net(
        write_net(tmp_path, text), {"data": X}, {"before": np.abs(X), "after": np.tanh(np.maximum(X, 0))}
    )


def test_an_output_cannot_take_its_inputs_name(tmp_path, check_net):
    text = INPUT + 'layer { name: "relu" type: "ReLU" bottom: "data" top: "data" }'
    check_net(write_net(tmp_path, text), {"data": X}, {"relu": np.maximum(X, 0)})


def test_phases_levels_and_stages_choose_the_layers(tmp_path, check_net):
    rules = {
        "include { phase: TEST }": True,
        "include { phase: TRAIN }": False,
        "exclude { phase: TEST }": False,
        "exclude { phase: TRAIN }": True,
        'include { stage: "deploy" }': True,
        'include { stage: "deploy" stage: "other" }': False,
        'include { not_stage: "deploy" }': False,
        "include { min_level: 3 } include { max_level: 2 }": True,
        "include { min_level: 3 }": False,
    }
    text = 'state { stage: "deploy" level: 2 }' + INPUT
    text += "".join(layer("TanH", rule, top=f"out{index}") for index, rule in enumerate(rules))
    text += layer("Augment", "include { phase: TRAIN } augment_param { chance: 0.5 }")
    expected = {f"out{index}": np.tanh(X) for index, runs in enumerate(rules.values()) if runs}
    check_net(write_net(tmp_path, text), {"data": X}, expected)


def test_a_training_file_takes_pictures_and_gives_scores(tmp_path, check_net):
    text = """
        layer { name: "train" type: "Data" top: "data" top: "label" include { phase: TRAIN } }
        layer { name: "test" type: "Data" top: "data" top: "label" include { phase: TEST }
                transform_param { scale: 0.5 mean_value: [1, 2, 3] } data_param { backend: LMDB } }
    """
    text += (
        DENSE + layer("Accuracy", 'bottom: "label"', "fc") + layer("SoftmaxWithLoss", 'bottom: "label"', "fc")
    )
    raw = X * 2 + np.float32([1, 2, 3])[:, None, None]
    check_net(write_net(tmp_path, text, {"fc": [W, B]}), {"data": raw}, {"fc": SCORES})


def test_shared_inline_and_silenced(tmp_path, check_net):
    shared = 'param { name: "w" } param { name: "b" } inner_product_param { num_output: 5 }'
    text = INPUT + layer("InnerProduct", shared, top="first") + layer("InnerProduct", shared, top="second")
    text += layer("Bias", "bias_param { num_axes: 0 } blobs { shape {} data: 2 }", "second")
    text += 'layer { name: "hush" type: "Silence" bottom: "first" }'
    check_net(write_net(tmp_path, text, {"first": [W, B]}), {"data": X}, {"out": SCORES + 2})


def test_batch_and_size_are_free_and_the_files_own_are_recorded(tmp_path, check_net):
    path = write_net(tmp_path, INPUT + layer("Flatten"))
    x = random(5, 3, 7, 9)
    check_net(path, {"data": x}, {"out": x.reshape(5, -1)})
    assert [(entry.key, entry.value) for entry in convert(path).metadata_props] == [
        ("anycl.usual_shape.data", "1x3x4x4")
    ]


def test_files_as_people_save_them(tmp_path, check_net):
    text = ("# \u5377\u79ef layer { unknown: 1 }\n" + INPUT + DENSE.replace("_param {", "_param: {")).replace(
        "\n", "\r\n"
    )
    path = tmp_path / "D\u00e9ploy net.PROTOTXT.txt"
    path.write_bytes(b"\xef\xbb\xbf" + text.encode("gbk"))
    (tmp_path / "snapshot_iter_100.caffemodel").write_bytes(caffemodel({"fc": [W, B]}))
    check_net(path, {"data": X}, {"fc": SCORES})


def test_weights_are_never_guessed(tmp_path):
    path = write_net(tmp_path, INPUT + DENSE)
    (tmp_path / "other.prototxt").touch()
    (tmp_path / "other.caffemodel").write_bytes(caffemodel({"fc": [W, B]}))
    with pytest.raises(ModelError, match=r"there is no net\.caffemodel beside it"):
        convert(path)
    for name in "ab":
        (tmp_path / f"{name}.caffemodel").touch()
    with pytest.raises(ModelError, match=r"any of a\.caffemodel, b\.caffemodel"):
        convert(path)
    assert convert(path, weights=tmp_path / "other.caffemodel").graph.output[0].name == "fc"


def test_everything_unsupported_is_named_at_once(tmp_path):
    text = INPUT + layer("Python", 'python_param { module: "m" }', top="a") + layer("Warp", top="b")
    text += layer("Warp", top="c") + layer("Softmax", "softmax_param { temperature: 2 } quantize_param {}")
    with pytest.raises(ModelError) as caught:
        convert(write_net(tmp_path, "compute_type: FLOAT16\n" + text))
    assert str(caught.value).split("support: ")[1].split("; ") == [
        "the field compute_type",
        "the layer type 'Python' (in 'a')",
        "the layer type 'Warp' (in 'b' and 1 more)",
        "the field quantize_param (in 'out')",
        "the field softmax_param.temperature (in 'out')",
    ]


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        ("", None, "is empty"),
        ("version https://git-lfs.github.com/spec/v1\n", None, "Git LFS pointer"),
        ("<!DOCTYPE html><html>", None, "not a valid Caffe"),
        ('net: "train.prototxt" base_lr: 0.01', None, "has no layers"),
        (INPUT + DENSE[:-20], None, "not a valid Caffe"),
        (INPUT, None, "computes no output"),
        ('layers { layer { name: "a" type: "relu" } }', None, "before 2014"),
        (INPUT + layer("ReLU", bottom="date"), None, "layer 'out' .ReLU.: no earlier .* 'date'"),
        (INPUT + layer("ReLU", 'bottom: "data"'), None, "cannot take 2 bottoms"),
        (INPUT + layer("ReLU", 'top: "more"'), None, "gives 1 tops, and 2"),
        (INPUT + layer("Softmax", "softmax_param { axis: 4 }"), None, "axis: 4 is out of range"),
        (INPUT + layer("Pooling"), None, "no kernel_size"),
        (INPUT + layer("Pooling", "pooling_param { kernel_size: 2 stride: 0 }"), None, "stride must be"),
        (INPUT + layer("Dropout", "phase: TRAIN"), None, "phase: TRAIN"),
        (INPUT + layer("BatchNorm", "batch_norm_param { scale_bias: true }"), None, "scale_bias: true"),
        (INPUT + layer("Slice", 'top: "more"'), None, "3 cannot be cut into 2"),
        ('layer { type: "Data" top: "data" transform_param { mean_file: "m" } }', None, "mean_file"),
        (INPUT + DENSE, {"fc8": [W, B]}, "layer 'fc' .* no weights under its name"),
        (INPUT + DENSE, {"fc": [W]}, "more arrays of weights than the 1 saved"),
        (INPUT + DENSE, {"fc": [W, B, B]}, "takes 2 arrays of weights, and 3"),
        (INPUT + DENSE, {"fc": [W.T, B]}, r"shape 5x\?, and 48x5 are saved"),
    ],
)
def test_faults_are_named(tmp_path, text, weights, message):
    with pytest.raises(ModelError, match=message):
        convert(write_net(tmp_path, text, weights))


def test_damaged_weights(tmp_path):
    path = write_net(tmp_path, INPUT + DENSE, {"fc": [W, B]})
    weights = path.with_suffix(".caffemodel")
    weights.write_bytes(weights.read_bytes()[:500])
    with pytest.raises(ModelError, match="truncated"):
        convert(path)
    with pytest.raises(ModelError, match=r"load the \.prototxt"):
        convert(weights)
