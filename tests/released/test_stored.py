"""What users stored with the release still opens. Its own code wrote `job/out` and `tuning.json`."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from anycl.cli import main
from anycl.kernels.tile_selection import Chooser, Kind, choose
from anycl.kernels.tuning.results import results_for
from anycl.runtime import Capabilities

HERE = Path(__file__).parent
TUNING = json.loads((HERE / "tuning.json").read_text(encoding="utf-8"))["results"]


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    (tmp_path / "tuning").mkdir()
    shutil.copy(HERE / "tuning.json", tmp_path / "tuning" / "01700000000000000000-1.json")
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path))


def test_tuning_results_open_whole(tuned, tmp_path):
    assert main(["tune", "--export", str(tmp_path / "out.json")]) == 0
    exported = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))["results"]
    assert [{field: result[field] for field in TUNING[0]} for result in exported] == TUNING


def test_every_tuned_tile_is_still_taken(tuned):
    gpu = Capabilities(
        False, False, uses_work_groups=True, compute_units=20, max_group_size=256, local_memory=49152
    )
    results = results_for(SimpleNamespace(name="Some GPU", capabilities=gpu))
    chooser = Chooser(Kind("float32", "portable", "dl"), gpu, results)
    products = [result for result in TUNING if result["kind"].startswith("matmul")]
    chosen = [choose(chooser, tuple(result["extents"])) for result in products]
    assert [(str(tile), parts) for tile, parts in chosen] == [
        (each["choice"], each["parts"]) for each in products
    ]


@pytest.fixture
def resume(tmp_path, monkeypatch, capsys):
    """Goes on with a job that has done two pictures, and has a third to do."""
    monkeypatch.chdir(shutil.copytree(HERE / "job", tmp_path / "job"))
    for picture in Path("in").rglob("*.png"):
        os.utime(picture, (1_700_000_000,) * 2)  # as when the job ran; git keeps no times
    shutil.copy("in/a.png", "in/c.png")

    def run(*options, model="model.onnx"):
        status = main(
            ["run", model, "in", "-o", "out", "--device", "numpy", "--json", "--mean", "0.5", *options]
        )
        output, errors = capsys.readouterr()
        return errors if status else [json.loads(output)[count] for count in ("done_before", "done")]

    return run


def test_a_job_resumes(resume):
    written = Path("out/a.png.npy").stat().st_mtime_ns
    assert resume() == [2, 1]
    assert Path("out/a.png.npy").stat().st_mtime_ns == written
    np.testing.assert_allclose(np.load("out/c.png.npy"), np.load(HERE / "job/out/a.png.npy"), rtol=1e-5)
    assert resume() == [3, 0]


def test_a_job_does_not_resume_with_other_options(resume):
    assert "another --bgr" in resume("--bgr")
    assert resume() == [2, 1]


@pytest.mark.parametrize("change", ["size", "opset"])
def test_a_job_does_not_resume_with_a_model_that_its_record_cannot_tell_apart(resume, change):
    other = onnx.load("model.onnx")
    if change == "size":
        other.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 4
    else:
        other.opset_import[0].version = 13
    onnx.save(other, "other.onnx")
    assert "another model" in resume(model="other.onnx")
    assert Path("out/.anycl-job").read_bytes() == (HERE / "job/out/.anycl-job").read_bytes()
    assert resume() == [2, 1]
    assert "another model" in resume(model="other.onnx")
    assert resume("--restart", model="other.onnx") == [0, 3]
