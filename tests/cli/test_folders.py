import csv
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import anycl
from tests.cli.models import DIGITS, DOUBLE, ECHO, TWO_WAY, parse_model, save_model
from tests.conftest import needed

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture
def job(command):
    def run(model, *options, status=0):
        outcome = command("run", model, "in", "-o", "out", "--batch-size", 4, "--json", *options)
        assert outcome.status == status, outcome.errors
        return json.loads(outcome.output)

    return run


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, run = [], anycl.Model.run

    def counting(model, inputs, **options):
        sizes.append(len(next(iter(inputs.values()))))
        return run(model, inputs, **options)

    monkeypatch.setattr(anycl.Model, "run", counting)
    return sizes


def make_arrays(count):
    Path("in").mkdir()
    for index in range(count):
        np.save(f"in/{index:04}.npy", np.full(3, index, np.float32))


def results():
    return [np.load(path).tolist() for path in sorted(Path("out").glob("*.npy"))]


def doubles(count):
    return [[[2 * index] * 3] for index in range(count)]


def test_pictures_of_every_kind_with_bad_ones_among_them(command):
    Path("in/more").mkdir(parents=True)
    seven = Image.open(DIGITS / "seven.png")
    good = {"=cat.png": "L", "=cat.BMP": "RGB", "more/\u00e9t\u00e9 1.png": "RGBA", "z.gif": "P"}
    for name, mode in good.items():
        seven.convert(mode).save(f"in/{name}")
    Path("in/cut.png").write_bytes((DIGITS / "seven.png").read_bytes()[:200])
    Path("in/empty.jpg").touch()
    np.save("in/wrong.npy", np.zeros((1, 1, 2, 2), np.float32))
    for name in ("notes.txt", ".DS_Store", "._z.gif"):
        Path("in", name).touch()
    model = DIGITS / "digits.onnx"
    outcome = command("run", model, "in", "-o", "in/out", "--labels", DIGITS / "labels.txt")
    assert outcome.status == 1
    assert "4 done, 3 failed, 1 ignored" in outcome.output
    assert [line.split(": ")[1] for line in outcome.errors.splitlines() if line.startswith("error")] == [
        str(Path("in", name)) for name in ("cut.png", "empty.jpg", "wrong.npy")
    ]
    command("run", model, DIGITS / "seven.png", "-o", "alone.npy")
    for name in good:
        np.testing.assert_allclose(np.load(f"in/out/{name}.npy"), np.load("alone.npy"), atol=1e-6)
    with open("in/out/labels.csv", encoding="utf-8-sig", newline="") as file:
        rows = [(row["file"], row["label"]) for row in csv.DictReader(file)]
    assert rows == [
        (name, "seven") for name in ("'=cat.BMP", "'=cat.png", "z.gif", "more/\u00e9t\u00e9 1.png")
    ]
    assert "0 done, 4 done before, 3 failed" in command("run", model, "in", "-o", "in/out").output


def test_files_run_in_batches(job, batch_sizes):
    make_arrays(12)
    assert job(save_model(DOUBLE))["done"] == 12
    assert results() == doubles(12)
    assert [size for size in batch_sizes if size > 1] == [4, 4, 4]


def test_a_file_too_large_for_the_device_does_not_stop_the_rest(job, monkeypatch):
    run = anycl.Model.run

    def cramped(model, inputs, **options):
        if 5 in inputs["x"]:
            raise anycl.DeviceError("out of memory")
        return run(model, inputs, **options)

    monkeypatch.setattr(anycl.Model, "run", cramped)
    make_arrays(6)
    assert job(save_model(DOUBLE), status=1)["failed"] == {"0005.npy": "out of memory"}
    assert results() == doubles(5)


def test_a_fixed_batch_is_filled(job, batch_sizes):
    make_arrays(6)
    job(save_model(DOUBLE.replace("n,", "3,")))
    assert results() == doubles(6)
    assert set(batch_sizes) == {3}


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("(float[n, 3] x) => (float[n, 3] y) { y = Softmax<axis = 0>(x) }", lambda index: [[1, 1, 1]]),
        ("(float[n, 3] x) => (float[3, n] y) { y = Transpose(x) }", lambda index: [[index]] * 3),
    ],
)
def test_a_model_that_mixes_its_batch_gets_one_file_at_a_time(job, graph, expected):
    make_arrays(7)
    job(save_model(graph), "--batch-size", 3)
    assert results() == [expected(index) for index in range(7)]


def test_mixing_that_the_first_batch_hides(command, caplog):
    Path("in").mkdir()
    for index in range(8):
        np.save(f"in/{index}.npy", np.float32([1, 2, 4 if index == 6 else 8]))
    model = save_model("(float[n, 3] x) => (float[n, 3] y) { peak = ReduceMax(x)  y = Div(x, peak) }")
    assert command("run", model, "in", "-o", "out", "--batch-size", 4).status == 0
    assert results()[5:7] == [[[0.125, 0.25, 1]], [[0.25, 0.5, 1]]]
    assert caplog.text.count("Files run one at a time") == 1


def test_bad_files_of_one_kind_are_not_blamed_on_the_model(job, caplog):
    make_arrays(2)
    for name in "ab":
        np.save(f"in/{name}.npy", np.zeros(5, np.float32))
    assert list(job(save_model(DOUBLE), status=1)["failed"]) == ["a.npy", "b.npy"]
    assert results() == doubles(2) and not caplog.text


def test_a_model_that_treats_a_batch_of_one_apart(job):
    make_arrays(4)
    job(save_model("(float[n, 3] x) => (y) { y = Squeeze(x) }"))
    assert results() == [[index] * 3 for index in range(4)]


ANY_WIDTH = "(float[n, k] x) => (float[n, k] y) { y = Relu(x) }"


def labelled():
    with open("out/labels.csv", encoding="utf-8-sig", newline="") as file:
        return [row["file"] for row in csv.DictReader(file)]


@pytest.mark.parametrize("done_before", [False, True])
def test_a_file_that_does_not_fit_the_labels_fails_alone(job, done_before):
    make_arrays(3)
    np.save("in/0001.npy", np.ones(4, np.float32))
    Path("labels.txt").write_text("a\nb\nc\n")
    if done_before:
        job(save_model(ANY_WIDTH))
    for _ in range(2):
        report = job(save_model(ANY_WIDTH), "--labels", "labels.txt", status=1)
        assert "3 labels" in report["failed"]["0001.npy"] and report["done"] + report["done_before"] == 2
        assert labelled() == ["0000.npy", "0002.npy"]
    assert Path("out/0001.npy.npy").exists() == done_before


def test_a_damaged_result_is_named_and_done_again(job):
    make_arrays(2)
    Path("labels.txt").write_text("a\nb\nc\n")
    job(save_model(DOUBLE))
    Path("out/0000.npy.npy").write_bytes(bytes(Path("out/0000.npy.npy").stat().st_size))
    assert list(job("model.onnx", "--labels", "labels.txt", status=1)["failed"]) == ["0000.npy"]
    assert job("model.onnx", "--labels", "labels.txt")["done"] == 1
    assert results() == doubles(2)


def test_a_result_whose_name_is_taken_fails_alone(job):
    make_arrays(3)
    Path("out/0000.npy.npy").mkdir(parents=True)
    Path("in/0001.npy.npy").mkdir()
    shutil.copy("in/0001.npy", "in/0001.npy.npy/a.npy")
    report = job(save_model(DOUBLE), status=1)
    assert (report["done"], list(report["failed"])) == (2, ["0000.npy", "0001.npy.npy/a.npy"])


@pytest.mark.parametrize("change", ["size", "dtype", "opset", "Caffe's size"])
def test_models_with_the_same_nodes_are_told_apart(job, refusal, change):
    Path("in").mkdir()
    Image.new("RGB", (4, 4), "red").save("in/a.png")
    graph = "(float[n, 3, 8, w] x) => (y) { y = Softmax<axis = 1>(x) }"
    job(save_model(graph))
    other = parse_model(
        graph.replace(*{"size": ("8", "6"), "dtype": ("float", "double")}.get(change, ("", "")))
    )
    if change == "opset":
        other.opset_import[0].version = 11
    if change == "Caffe's size":
        other.metadata_props.add(key="anycl.usual_shape.x", value="1x3x8x5")
    onnx.save(other, "other.onnx")
    assert "another model" in refusal("run", "other.onnx", "in", "-o", "out")
    same = parse_model(graph.replace("[n", "[batch"))
    same.producer_name = "another exporter"
    onnx.save(same, "same.onnx")
    assert job("same.onnx")["done_before"] == 1


def test_a_restart_leaves_nothing_of_the_other_model(job):
    make_arrays(3)
    Path("labels.txt").write_text("a\nb\nc\n")
    job(save_model("(float[n, k] x) => (y, z) { y = Relu(x)  z = Neg(x) }"), "--labels", "labels.txt")
    np.save("in/0001.npy", np.ones(4, np.float32))
    Path("in/0002.npy").unlink()
    Path("out/mine.npy").touch()
    job(save_model(DOUBLE), "--restart", status=1)
    assert sorted(path.name for path in Path("out").iterdir()) == [".anycl-job", "0000.npy.npy", "mine.npy"]


def test_a_restart_of_the_same_job_keeps_the_results_of_files_that_are_gone(job):
    make_arrays(3)
    job(save_model(DOUBLE))
    Path("in/0000.npy").unlink()
    Path("in/0002.npy").write_bytes(b"damaged")
    assert job("model.onnx", "--restart", status=1)["done"] == 1
    assert results() == doubles(2)


def test_a_restart_deletes_nothing_outside_its_folder(job):
    make_arrays(1)
    job(save_model(DOUBLE))
    with closing(sqlite3.connect("out/.anycl-job")) as database, database:
        database.execute("UPDATE done SET name = ?", (b"../in/0000",))
    assert job(save_model(ANY_WIDTH), "--restart")["done"] == 1


def test_sizes_may_differ_and_outputs_be_several(job):
    Path("in").mkdir()
    shapes = [(1, 2), (1, 3), (5, 2), (1, 2)]
    for index, shape in enumerate(shapes):
        np.savez(f"in/{index}.npz", a=np.full(shape, index, np.float32), b=np.ones(shape, np.float32))
    job(save_model(TWO_WAY))
    for index, shape in enumerate(shapes):
        assert np.load(f"out/{index}.npz.npz")["sum"].tolist() == np.full(shape, index + 1).tolist()


def test_only_what_changed_is_done_again(job):
    make_arrays(6)
    job(save_model(DOUBLE))
    np.save("in/0000.npy", np.full((1, 3), 7, np.float32))
    Path("out/0001.npy.npy").unlink()
    Path("out/0002.npy.npy").write_bytes(b"")
    Path("in/0005.npy").write_bytes(b"damaged")
    report = job("model.onnx", status=1)
    assert (report["done"], report["done_before"], list(report["failed"])) == (3, 2, ["0005.npy"])
    assert results() == [[[14] * 3], *doubles(5)[1:]]


def test_a_killed_job_resumes(job):
    make_arrays(30)
    script = """if True:
        import os, sys, anycl.cli
        def die(event, arguments):  # with a result written, but not yet in its place
            if event == "os.rename" and "0011.npy" in str(arguments[1]):
                os._exit(9)
        sys.addaudithook(die)
        anycl.cli.main(sys.argv[1:])
    """
    arguments = ["run", save_model(DOUBLE), "in", "-o", "out", "--batch-size", "1"]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 9
    report = job("model.onnx")
    assert (report["done_before"], report["done"]) == (11, 19)
    assert results() == doubles(30)
    assert len(list(Path("out").iterdir())) == 31


def test_results_of_different_jobs_are_never_mixed(job, refusal):
    make_arrays(2)
    job(save_model(DOUBLE))
    other = save_model(DOUBLE.replace("Add", "Sub"), "other.onnx")
    assert "another model" in refusal("run", other, "in", "-o", "out")
    assert "another --precision" in refusal("run", "model.onnx", "in", "-o", "out", "--precision", "float16")
    with closing(sqlite3.connect("out/.anycl-job")) as database:
        database.executescript("PRAGMA user_version = 3; BEGIN EXCLUSIVE")
        assert "another job is writing" in refusal("run", "model.onnx", "in", "-o", "out")
    assert "newer version" in refusal("run", "model.onnx", "in", "-o", "out")
    assert results() == doubles(2)
    assert job(other, "--restart")["done"] == 2
    assert results() == [[[0] * 3]] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in", "with -o"),
        ("in -o in", "a folder of their own"),
        ("in -o all.npz", "must name a folder"),
        ("in -o out --mean 0,0,0,0", "3 channels"),
        ("in -o out --workers 2 --scheduler inproc://unused", "only one"),
        ("in -o out --labels two.txt", "2 labels"),
        ("empty -o out", "no pictures"),
    ],
)
def test_faults_of_the_whole_job(refusal, arguments, cause):
    Path("in").mkdir()
    Path("empty").mkdir()
    Image.new("RGB", (2, 2)).save("in/a.png")
    Path("two.txt").write_text("a\nb\n")
    assert cause in refusal("run", save_model(ECHO.replace("h, w", "1, 1")), *arguments.split())


def test_local_workers(job):
    needed("distributed")
    make_arrays(30)
    Path("in/bad.npy").touch()
    assert list(job(save_model(DOUBLE), "--workers", 2, status=1)["failed"]) == ["bad.npy"]
    assert results() == doubles(30)
