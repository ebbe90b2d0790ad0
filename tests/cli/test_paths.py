"""Paths as a shell that expands nothing hands them over."""

import json
import os
import shutil
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest
from PIL import Image

from anycl import cli
from tests.cli.models import DOUBLE, ECHO, save_model

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows allows no such name")


@pytest.fixture(autouse=True)
def home(scratch, monkeypatch):
    (folder := scratch / "home [1]").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    return folder


def make_pictures(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (1, 1), (51 * number,) * 3).save(name)


@pytest.fixture
def numbers(command):
    """Which of those pictures the model was given."""

    def run(*arguments):
        outcome = command("run", save_model(ECHO), *arguments, "--json")
        assert outcome.status == 0, outcome.errors
        return [round(5 * sample[0][0][0]) for sample in json.loads(outcome.output)["outputs"]["y"]["values"]]

    return run


@pytest.mark.parametrize("argument", ["~/*.png", "x=~/?.png", "home [1]/*.png", "h*/*.png"])
def test_wildcards_give_a_batch_in_order(numbers, home, argument):
    make_pictures(home / "b.png", home / "a.png", home / "c.bmp", home / ".d.png")
    assert numbers(argument) == [1, 0]


@pytest.mark.parametrize(
    "name", ["[a].png", "~a.png", "~/a.png", "x=a.png", pytest.param("*.png", marks=posix_only)]
)
def test_a_name_that_exists_is_taken_as_it_is(numbers, home, name):
    make_pictures("a.png", home / "a.png", name)
    assert numbers(name) == numbers(f"x={name}") == [2]


def test_a_pattern_may_hold_an_equals_sign(numbers):
    make_pictures("year=1/a.png", "year=2/a.png")
    assert numbers("year=*/a.png") == [0, 1]


def test_the_model_the_labels_and_the_output(command, home):
    shutil.move(save_model(DOUBLE), home)
    np.save(home / "x.npy", np.float32([[1, 3, 2]]))
    (home / "names.txt").write_text("a\nb\nc\n")
    outcome = command("run", "~/*.onnx", "x=~/x.npy", "--labels=~/*.txt", "--top", 1, "-o", "~/y.npy")
    assert "%  b\n" in outcome.output
    assert np.load(home / "y.npy").tolist() == [[2, 6, 4]]
    assert command("run", "~/model.onnx", "~", "-o", "~/out").status == 0
    assert (home / "out" / "x.npy.npy").exists()


def test_patterns_that_match_too_little_or_too_much(refusal):
    save_model(DOUBLE, "a.onnx"), save_model(DOUBLE, "b.onnx")
    assert "no file matches *.npy" in refusal("run", "a.onnx", "x=*.npy")
    assert "matches 2: a.onnx, b.onnx" in refusal("explain", "*.onnx")


def test_an_output_never_replaces_a_match(command):
    np.save("x.npy", np.ones((1, 3), np.float32))
    Path("y1.npy").write_bytes(b"kept")
    command("run", save_model(DOUBLE), "x.npy", "-o", "y*.npy")
    assert Path("y1.npy").read_bytes() == b"kept"


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_path_of_every_command_is_expanded(name):
    function = import_module(f"anycl.cli.{name}").command
    for parameter, hint in get_type_hints(function, include_extras=True).items():
        kind, settings = get_args(hint) or (hint, None)
        if Path in (kind, *get_args(kind)) or parameter in ("source", "files"):
            assert settings.callback.__module__ == "anycl.cli.paths", parameter
