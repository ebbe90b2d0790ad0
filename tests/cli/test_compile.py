import json
import os
import subprocess
import sys

import numpy as np
import pytest

from anycl.cli.compile import _shape_sets
from tests.cli.models import DOUBLE, save_model

SERVE = """
import numpy as np, anycl
model = anycl.load("model.onnx")
for rows in (5, 1):
    assert (model.run(np.ones((rows, 3), np.float32))["y"] == 2).all()
print(model.device.stats().builds)
"""


def python(*arguments, folder, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | variables
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_folder_serves_a_new_process_when_moved_and_read_only(real_device, tmp_path):
    save_model(DOUBLE, tmp_path / "model.onnx")
    arguments = "-m anycl compile model.onnx --shape 1x3 --shape 5x3 --cache-dir built --json"
    report = json.loads(python(*arguments.split(), folder=tmp_path).stdout)
    assert [inputs["x"]["shape"] for inputs in report["inputs"]] == [[1, 3], [5, 3]]
    assert report["built"] == report["cache"]["kernels"] > 0

    moved = (tmp_path / "built").rename(tmp_path / "moved")
    paths = {moved, *moved.rglob("*")}
    (tmp_path / "plain").touch()
    others_may_read = (tmp_path / "plain").stat().st_mode & 0o044  # what the umask allows
    for path in paths:
        assert path.stat().st_mode & 0o044 == others_may_read
        path.chmod(0o555 if path.is_dir() else 0o444)
    empty = str(tmp_path / "pocl")
    done = python("-c", SERVE, folder=tmp_path, ANYCL_CACHE_DIR=str(moved), POCL_CACHE_DIR=empty)
    assert done.stdout.strip() == "0" and "Cannot write" not in done.stderr
    # Root can write there all the same, and a model's digest is kept once its file is a few seconds old.
    assert {path.suffix for path in set(moved.rglob("*")) - paths} <= {".model"}


@pytest.mark.parametrize(
    ("options", "sets"),
    [
        ("", [""]),
        ("1x8 2x9", ["1x8", "2x9"]),
        ("1x8 1x3x4x4 2x9", ["1x8 1x3x4x4", "2x9 1x3x4x4"]),
        ("a=1x8 b=1x2 a=2x9 b=2x2", ["a=1x8 b=1x2", "a=2x9 b=2x2"]),
    ],
)
def test_a_further_shape_for_an_input_is_another_run(options, sets):
    assert _shape_sets(options.split()) == [shapes.split() for shapes in sets]


def test_refusals(scratch, refusal, monkeypatch):
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(scratch / "cache"))
    save_model(DOUBLE)
    assert "NumPy device has no kernels" in refusal("compile", "model.onnx")
    assert "whole numbers" in refusal("compile", "model.onnx", "--shape", "1xwide")
    np.save("file.npy", np.ones(1))
    assert "cannot write to the cache folder file.npy" in refusal(
        "compile", "model.onnx", "--cache-dir", "file.npy"
    )
