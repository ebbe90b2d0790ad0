"""`anycl train`, against the rules that Caffe publishes."""

import csv
import math
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anycl
from anycl.caffe.files import read_weights
from anycl.caffe.training.schema import new_blob, new_datum
from anycl.cli.training.run import Run
from tests.cli.models import DIGITS
from tests.comparing import random
from tests.conftest import needed

pytestmark = pytest.mark.usefixtures("scratch")
RELEASED = Path(__file__).parents[1] / "released"
X, Y = random(4, 3).astype(float), random(4, 2, seed=1).astype(float)
LINEAR = """
layer { name: "in" type: "Input" top: ["x", "y"] input_param { shape { dim: [4, 3] } shape { dim: [4, 2] } } }
layer {
  name: "fc" type: "InnerProduct" bottom: "x" top: "fc" param { } param { lr_mult: 2 decay_mult: 0 }
  inner_product_param { num_output: 2 weight_filler { value: 0.5 } }
}
layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }
"""


@pytest.fixture
def train(command):
    def run(net, settings, *arguments, status=0):
        np.savez("data.npz", x=X, y=Y)
        Path("net.prototxt").write_text(net)
        Path("solver.prototxt").write_text(f'net: "net.prototxt" {settings}')
        outcome = command("train", "solver.prototxt", *arguments)
        assert outcome.status == status, outcome.errors
        return outcome

    return run


def curve(column, prefix="solver"):
    with open(f"{prefix}_loss.csv") as file:
        return [float(row[column]) for row in csv.DictReader(file) if row[column]]


def weights_at(iteration, prefix="solver"):
    return {
        name: found[0] for name, found in read_weights(Path(f"{prefix}_iter_{iteration}.caffemodel")).items()
    }


def caffe_update(kind, g, a, b, rate, step):
    if kind in ("SGD", "Nesterov"):
        velocity = 0.9 * a + rate * g
        return (1.9 * velocity - 0.9 * a if kind == "Nesterov" else velocity), velocity, b
    if kind in ("AdaGrad", "RMSProp"):
        a = a + g * g if kind == "AdaGrad" else 0.99 * a + 0.01 * g * g
        return rate * g / (a**0.5 + 1e-3), a, b
    if kind == "AdaDelta":
        a = 0.9 * a + 0.1 * g * g
        change = g * ((b + 1e-3) / (a + 1e-3)) ** 0.5
        return rate * change, a, 0.9 * b + 0.1 * change**2
    a, b = 0.9 * a + 0.1 * g, 0.999 * b + 0.001 * g * g
    return rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step) * a / (b**0.5 + 1e-3), a, b


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"])
def test_fifty_steps_follow_caffes_rule(train, kind):
    is_l1, settings = kind == "Nesterov", "momentum: 0.9" * (kind not in ("AdaGrad", "RMSProp"))
    settings += (
        f' type: "{kind}" regularization_type: "{"L1" if is_l1 else "L2"}" weight_decay: 0.05 delta: 1e-3'
    )
    settings += ' base_lr: 0.02 lr_policy: "exp" gamma: 0.97 max_iter: 50 iter_size: 2 clip_gradients: 2'
    train(LINEAR, settings, "--data", "data.npz")
    weights, moments = [np.full((2, 3), 0.5), np.zeros(2)], [(0, 0), (0, 0)]
    for step in range(50):
        errors = (X @ weights[0].T + weights[1] - Y) / 4
        sums = [2 * errors.T @ X, 2 * errors.sum(0)]
        factor = min(1, 2 / math.sqrt(sum((g * g).sum() for g in sums))) / 2
        gradients = [
            sums[0] * factor + 0.05 * (np.sign(weights[0]) if is_l1 else weights[0]),
            sums[1] * factor,
        ]
        for place, g in enumerate(gradients):
            rate = 0.02 * 0.97**step * (1 + place)
            change, *moments[place] = caffe_update(kind, g, *moments[place], rate, step + 1)
            weights[place] = weights[place] - change
    for found, expected in zip(weights_at(50)["fc"], weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("policy", "factors"),
    [
        ('"fixed"', [1, 1, 1, 1]),
        ('"step" gamma: 0.5 stepsize: 2', [1, 1, 0.5, 0.5]),
        ('"exp" gamma: 0.5', [1, 0.5, 0.25, 0.125]),
        ('"inv" gamma: 1 power: 2', [1, 1 / 4, 1 / 9, 1 / 16]),
        ('"multistep" gamma: 0.5 stepvalue: 1 stepvalue: 3', [1, 0.5, 0.5, 0.25]),
        ('"poly" power: 2', [1, 4 / 9, 1 / 9, 0]),
        ('"sigmoid" gamma: -1 stepsize: 1', [1 / (1 + math.exp(at - 1)) for at in range(4)]),
    ],
)
def test_policies(train, policy, factors):
    train(LINEAR, f"base_lr: 0.1 max_iter: 3 lr_policy: {policy}", "--data", "data.npz")
    assert curve("learning_rate") == pytest.approx([0.1 * factor for factor in factors], rel=1e-6)


SCORES, CLASSES = np.array([[2.0, 0.5, 0.25], [0.5, 1.0, 3.0]]), np.array([0, 1])
LOSSES = -np.log(np.exp(SCORES[[0, 1], CLASSES]) / np.exp(SCORES).sum(1))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ('"SoftmaxWithLoss" bottom: "label"', LOSSES.mean()),
        ('"SoftmaxWithLoss" bottom: "label" loss_param { ignore_label: 0 }', LOSSES[1]),
        ('"SoftmaxWithLoss" bottom: "label" loss_param { ignore_label: 0 normalize: false }', LOSSES[1] / 2),
        (
            '"SoftmaxWithLoss" bottom: "label" loss_param { normalization: NONE } loss_weight: 3',
            3 * LOSSES.sum(),
        ),
        ('"MultinomialLogisticLoss" bottom: "label"', -math.log(2) / 2),
        ('"HingeLoss" bottom: "label"', (1.5 + 1.25 + 1.5 + 4) / 2),
        ('"HingeLoss" bottom: "label" hinge_loss_param { norm: L2 }', (2 * 1.5**2 + 1.25**2 + 16) / 2),
        ('"SigmoidCrossEntropyLoss" bottom: "zeros"', np.log1p(np.exp(SCORES)).sum() / 2),
        (
            '"ContrastiveLoss" bottom: "zeros" bottom: "label" contrastive_loss_param { margin: 5 }',
            ((5 - np.linalg.norm(SCORES[0])) ** 2 + (SCORES[1] ** 2).sum()) / 4,
        ),
        ('"Accuracy" bottom: "label" loss_weight: 1', 0.5),
        ('"Accuracy" bottom: "label" loss_weight: 1 accuracy_param { top_k: 2 }', 1),
    ],
)
def test_losses(train, layer, expected):
    np.savez("scores.npz", scores=SCORES, label=CLASSES, zeros=SCORES * 0)
    net = f"""
        layer {{
          type: "Data" top: ["scores", "label", "zeros"] data_param {{ source: "scores.npz" batch_size: 2 }}
        }}
        layer {{ name: "bias" type: "Bias" bottom: "scores" top: "biased" }}
        layer {{ name: "loss" bottom: "biased" type: {layer} }}"""
    train(net, "base_lr: 0.1 max_iter: 1")
    assert curve("loss")[0] == pytest.approx(expected, rel=1e-5)


PICTURES = np.random.default_rng(0).integers(0, 256, (4, 3, 6, 6), np.uint8)  # blue first
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "slope" type: "PReLU" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
        inner_product_param { num_output: 2 weight_filler { type: "gaussian" std: 0.1 } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


def with_source(kind, transform=""):
    """A net that reads the same four pictures in one of the ways."""
    labels, options = [0, 0, 1, 1], "data_param"
    names = [f"pictures/{'cat' if label == 0 else 'dog'}/photo {row}.png" for row, label in enumerate(labels)]
    for name, picture in zip(names, PICTURES, strict=True):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture[::-1].transpose(1, 2, 0)).save(name)
    source, layer = {"npz": "pictures.npz", "folder": "pictures"}.get(kind, kind), "Data"
    np.savez("pictures.npz", images=PICTURES, targets=labels)
    if kind == "list":
        lines = "".join(f"{name} {label}\r\n" for name, label in zip(names, labels, strict=True))
        Path(source).write_bytes(lines.encode("utf-8-sig"))
        layer, options = "ImageData", "image_data_param"
    elif kind == "hdf5":
        for part in (0, 1):
            with needed("h5py").File(f"{part}.h5", "w") as file:
                file["data"], file["label"] = PICTURES[part::2], labels[part::2]
        Path(source).write_text("0.h5\n1.h5\n")
        layer, options = "HDF5Data", "hdf5_data_param"
    elif kind == "lmdb":
        with needed("lmdb").open(source) as database, database.begin(write=True) as transaction:
            for row, (name, label) in enumerate(zip(names, labels, strict=True)):
                datum = new_datum()
                datum.channels, datum.height, datum.width, datum.label, datum.encoded = (
                    3,
                    6,
                    6,
                    label,
                    row > 1,
                )
                datum.data = Path(name).read_bytes() if datum.encoded else PICTURES[row].tobytes()
                transaction.put(b"%08d" % row, datum.SerializeToString())
    return f"""layer {{ name: "data" type: "{layer}" top: "data" top: "label"
        {options} {{ source: "{source}" batch_size: 4 }} transform_param {{ {transform} }} }}{BODY}"""


@pytest.mark.parametrize("kind", ["npz", "folder", "list", "hdf5", "lmdb"])
def test_each_source_gives_what_a_deployed_net_gets(train, kind):
    net = with_source(kind, "scale: 0.01 mean_value: [100, 110, 120] crop_size: 4")
    train(net, "base_lr: 0.01 max_iter: 3 test_iter: 2")
    model = anycl.load("net.prototxt", weights="solver_iter_3.caffemodel")
    scores = model.run(PICTURES[..., 1:5, 1:5])["fc"]
    assert curve("test_loss") == pytest.approx(
        [float(anycl.nn.cross_entropy(scores, [0, 0, 1, 1]))], rel=1e-4
    )
    assert weights_at(3)["norm"][2] == pytest.approx(1 + 0.999 + 0.999**2)
    assert kind != "folder" or Path("solver_labels.txt").read_text() == "cat\ndog\n"


def test_a_mean_file_is_taken_off(train):
    mean = new_blob()
    mean.num, mean.channels, mean.height, mean.width = 1, 3, 6, 6
    mean.data.extend(np.repeat([100, 110, 120], 36))
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())
    for name, transform in (("a", 'mean_file: "mean.binaryproto"'), ("b", "mean_value: [100, 110, 120]")):
        train(with_source("npz", transform), "base_lr: 0.01 max_iter: 1", "-o", name)
    assert np.array_equal(weights_at(1, "a")["norm"][0], weights_at(1, "b")["norm"][0])


@pytest.mark.parametrize(
    ("transform", "size", "weights"),
    [
        ("", (7, 8), (2, 4 * 5 * 6)),
        ('mean_file: "mean.binaryproto"', (7, 8), (2, 4 * 3 * 3)),
        ("crop_size: 7", (5, 5), (2, 4 * 5 * 5)),
    ],
)
def test_folders_of_uneven_pictures_get_one_size(train, transform, size, weights):
    mean = new_blob()
    mean.num, mean.channels, mean.height, mean.width = 1, 1, 5, 5
    mean.data.extend([100] * 25)
    Path("mean.binaryproto").write_bytes(mean.SerializeToString())
    net = with_source("folder", transform)
    shutil.copytree("pictures", "held_out")
    Image.new("RGB", size).save("pictures/cat/first.png")
    train(net, "base_lr: 0.01 max_iter: 1", "--test-data", "held_out")
    assert weights_at(1)["fc"][0].shape == weights


def test_pictures_in_an_npz_may_lack_channels_but_not_have_them_last(train):
    np.savez("grey.npz", x=PICTURES[:, 0], y=[0, 1, 0, 1])
    np.savez("last.npz", x=PICTURES.transpose(0, 2, 3, 1), y=[0, 1, 0, 1])
    arguments = with_source("npz"), "base_lr: 0.01 max_iter: 1", "--data"
    assert "channels last" in train(*arguments, "last.npz", status=1).errors
    errors = train(*arguments, "grey.npz", "--test-data", "pictures", "-o", "folder").errors
    assert not errors and weights_at(1, "folder")["conv"][0].shape == (4, 1, 3, 3)
    errors = train(*arguments, "grey.npz", "--test-data", "pictures.npz", status=1).errors
    assert "Tests get data [4, 3, 6, 6] and label [4], and training gets data [4, 1, 6, 6]" in errors


def test_layers_of_one_name_do_not_share_weights_unasked(train):
    net = with_source("npz").replace('name: "drop" type: "Dropout"', 'name: "slope" type: "PReLU"')
    assert "the same name" in train(net, "base_lr: 0.01 max_iter: 1", status=1).errors


LONG = 'type: "Adam" momentum: 0.9 base_lr: 0.01 max_iter: 40 snapshot: 5 iter_size: 2 display: 1'


def assert_same_run(first, second):
    for name, arrays in weights_at(40, first).items():
        assert all(map(np.array_equal, arrays, weights_at(40, second)[name]))
    assert curve("loss", first) == curve("loss", second)


def test_a_killed_run_ends_as_an_unbroken_one(train, refusal):
    net = with_source("folder", "crop_size: 5 mirror: true")
    train(net, LONG, "-o", "whole")
    arguments = [sys.executable, "-m", "anycl", "train", "solver.prototxt"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Iteration 12:"))
        process.kill()
    assert "--resume" in refusal("train", "solver.prototxt")
    train(net, LONG, "--resume")
    assert_same_run("whole", "solver")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_writes_a_snapshot(train, monkeypatch, name):
    def interrupted(run, step=Run.step):
        if run.iteration == 6:
            signal.raise_signal(signal.Signals[name])
        return step(run)

    train(net := with_source("npz"), LONG, "-o", "whole")
    monkeypatch.setattr(Run, "step", interrupted)
    train(net, LONG, status=130)
    train(net, LONG, "--snapshot", "solver_iter_7.solverstate")
    assert_same_run("whole", "solver")


def test_a_second_interrupt_of_another_kind_stops_at_once(train, monkeypatch):
    def interrupted(run, step=Run.step):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)
        return step(run)

    monkeypatch.setattr(Run, "step", interrupted)
    train(LINEAR, "base_lr: 0.1 max_iter: 6", "--data", "data.npz", status=130)
    assert not list(Path().glob("*.solverstate"))


def test_a_snapshot_of_version_1_is_taken_up(train):
    settings = 'type: "Adam" momentum: 0.9 base_lr: 0.1 max_iter: 6 snapshot: 3'
    train(LINEAR, settings, "--data", "data.npz", "-o", "whole")
    train(LINEAR, settings, "--data", "data.npz", "--snapshot", RELEASED / "linear_iter_3.solverstate")
    np.testing.assert_allclose(weights_at(6)["fc"][0], weights_at(6, "whole")["fc"][0], rtol=1e-5)
    assert curve("loss") == pytest.approx(curve("loss", "whole"), rel=1e-5)


def test_divergence_stops_the_run_and_keeps_the_last_good_snapshot(train):
    errors = train(LINEAR, "base_lr: 1000 max_iter: 99 snapshot: 1", "--data", "data.npz", status=1).errors
    last = len(curve("loss")) - 2
    assert f"last good snapshot is solver_iter_{last}.solverstate" in errors
    assert math.isfinite(curve("loss")[last]) and not Path(f"solver_iter_{last + 1}.caffemodel").exists()


def test_fine_tuning_keeps_frozen_layers_and_fills_new_ones(train):
    train(net := with_source("npz"), "base_lr: 0.01 max_iter: 1", "-o", "old")
    net = net.replace('name: "fc"', 'name: "new"').replace(
        'name: "conv"', 'name: "conv" param { lr_mult: 0 }'
    )
    outcome = train(net, "base_lr: 0.01 max_iter: 2 weight_decay: 0.1", "--weights", "old_iter_1.caffemodel")
    assert "from their fillers: new" in outcome.output
    assert np.array_equal(weights_at(2)["conv"][0], weights_at(1, "old")["conv"][0])


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (("", ""), 'type: "Lion"', "no solver type 'Lion'"),
        (("", ""), 'lr_policy: "step" gamma: 0.1', "it gives no stepsize"),
        (("", ""), "warmup_iter: 5", "warmup_iter"),
        (("", ""), "test_iter: 1", "--test-data"),
        (("value: 0.5", 'type: "orthogonal"'), "", "layer 'fc' (InnerProduct): there is no filler"),
        (("Euclidean", "Focal"), "", "'FocalLoss'"),
        (("[4, 3]", "[4, 5]"), "", "has 'x' in the shape (3,), and the net takes (5,)"),
        (("num_output: 2", "num_output: 3"), "", "must be equally large"),
    ],
)
def test_refusals(train, change, settings, cause):
    arguments = f"base_lr: 0.1 max_iter: 1 {settings}", "--data", "data.npz"
    assert cause in train(LINEAR.replace(*change), *arguments, status=1).errors


@pytest.mark.slow
def test_the_digits_reach_97_percent(command):
    needed("sklearn")
    shutil.copytree(DIGITS, ".", dirs_exist_ok=True)
    subprocess.run([sys.executable, "data.py"], check=True)
    assert command("train", "solver.prototxt").status == 0
    assert curve("test_accuracy", "snapshots/digits")[-1] >= 0.97
