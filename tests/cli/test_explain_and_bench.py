import json

import numpy as np
import pytest

import anycl
from tests.cli.models import DIGITS, ECHO, TWO_WAY, save_model

MODEL = DIGITS / "digits.onnx"


def test_explain_needs_no_inputs(command, any_device):
    report = json.loads(command("explain", MODEL, "--json", "--check").output)
    assert report["device"]["name"] == any_device.name
    assert report["inputs"] == {"picture": {"dtype": "float32", "shape": [1, 1, 16, 16]}}
    assert report["difference"] is None
    text = command("explain", MODEL, DIGITS / "seven.png").output
    assert report["steps"] and all(step["description"] in text for step in report["steps"])


def test_a_failed_check_is_an_error(command, scratch, monkeypatch):
    monkeypatch.setattr(anycl.Model, "_check", lambda *_: "step 2 differs")
    outcome = command("explain", MODEL, "--check")
    assert (outcome.status, outcome.errors) == (1, "error: step 2 differs\n")


def test_bench_profiles_and_traces_every_step(command, tmp_path):
    report = json.loads(command("bench", MODEL, "--runs", 3, "--trace", tmp_path / "t.json", "--json").output)
    assert report["runs"] == 3
    assert 0 < report["latency_ms"]["min"] <= report["latency_ms"]["median"] <= report["latency_ms"]["p90"]
    planned = json.loads(command("explain", MODEL, "--json").output)["steps"]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["name"] for step in planned]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(
        1e3 * sum(step["ms"] for step in report["steps"])
    )
    assert "Latency: median" in command("bench", MODEL, "--runs", 1).output


@pytest.mark.parametrize(
    "arguments", ["--shape 2x5", "--shape b=2,5", "a=x.npy", "--shape a=2x5 --shape 2x5"]
)
def test_a_size_given_once_serves_every_input(command, scratch, arguments):
    np.save("x.npy", np.ones((2, 5), np.float32))
    report = json.loads(command("explain", save_model(TWO_WAY), *arguments.split(), "--json").output)
    assert [each["shape"] for each in report["inputs"].values()] == [[2, 5], [2, 5]]


def test_free_sizes_have_defaults_that_are_stated(command, scratch):
    outcome = command("explain", save_model(ECHO))
    assert (outcome.status, outcome.errors) == (0, "Taking x as [1, 3, 224, 224]; --shape sets other sizes\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--shape 1x3", "fits no random input"),
        ("--shape y=1x3x2x2", "fits no random input"),
        ("--shape 1x4x2x2", "size 3"),
        ("--shape 1x3x-2x2", "whole numbers"),
        ("--shape 9999x3x9999x9999", "more than"),
        ("--shape 1x3x2x2 --trace model.onnx", "being read"),
    ],
)
def test_faults(refusal, scratch, arguments, cause):
    assert cause in refusal("bench", save_model(ECHO), *arguments.split())
