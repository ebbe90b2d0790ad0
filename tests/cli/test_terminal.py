"""Text from users' files never controls the terminal."""

import io
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import anycl
from anycl.cli import main, terminal
from tests.cli.models import DOUBLE, parse_model, save_model
from tests.conftest import needed

pytestmark = pytest.mark.usefixtures("scratch")

NAME = "a\x1b[2J\x1b]0;t\x07\x9b\r\x08\u202e[/b]:smile:"
SHOWN = r"a\x1b[2J\x1b]0;t\x07\x9b\r\x08\u202e[/b]:smile:"


def assert_escaped(text, shown=SHOWN):
    assert shown in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "arguments",
    [
        "run named.onnx x.npy",
        "run named.onnx",
        "explain named.onnx",
        "bench named.onnx --runs 1",
        "explain unknown.onnx",
        "run model.onnx x.npy --labels labels.json",
        "run model.onnx NAME",
        "devices NAME",
    ],
)
def test_names_and_labels(command, arguments):
    np.save("x.npy", np.ones((1, 3), np.float32))
    Path("labels.json").write_text(json.dumps([NAME] * 3))
    model = parse_model(DOUBLE)
    onnx.save(model, "model.onnx")
    model.graph.input[0].name = NAME
    model.graph.node[0].input[:] = [NAME, NAME]
    onnx.save(model, "named.onnx")
    model.graph.node[0].op_type = NAME
    onnx.save(model, "unknown.onnx")
    _, output, errors = command(*[NAME if word == "NAME" else word for word in arguments.split()])
    assert_escaped(output + errors, "Usage" if "devices" in arguments else SHOWN[: SHOWN.index("[/")])


def test_json_keeps_the_text(command):
    np.save("x.npy", np.ones((1, 3), np.float32))
    Path("labels.json").write_text(json.dumps([NAME] * 3))
    outcome = command("run", save_model(DOUBLE), "x.npy", "--labels", "labels.json", "--json")
    assert json.loads(outcome.output)["outputs"]["y"]["classes"][0][0]["label"] == NAME


def test_a_devices_name(command, monkeypatch):
    monkeypatch.setattr(anycl.get_device("numpy"), "name", NAME)
    assert_escaped(command("devices").output)


def test_a_sheets_title(command):
    book = needed("openpyxl").Workbook()
    book.active.title, book.active["A1"] = "a\x9b2J", "=NOSUCH(1)"
    book.save("book.xlsx")
    assert_escaped(command("calc", "book.xlsx", "-o", "out.csv").errors, r"a\x9b2J")


def test_a_traceback(command, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError(NAME)

    monkeypatch.setattr(anycl.Model, "run", fail)
    status, _, errors = command("bench", save_model(DOUBLE))
    assert status == 1 and "Traceback" in errors
    assert_escaped(errors)


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def screen(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    return Screen(newline="")


@pytest.mark.skipif(os.name != "posix", reason="Windows allows no such name")
def test_a_files_name_above_the_progress_bar(screen, monkeypatch):
    Path("in").mkdir()
    Path("in", NAME.replace("/", "") + ".npy").touch()
    monkeypatch.setattr(sys, "stderr", screen)
    assert main(["run", save_model(DOUBLE), "in", "-o", "out"]) == 1
    assert SHOWN.replace("/", "") in screen.getvalue()
    assert re.search("Files .*\x1b.*1/1", screen.getvalue())
    assert not re.search("\x1b\\[2J|[\x07\x08\x9b\u202e]", screen.getvalue())


def test_a_counter_still_redraws_itself(screen, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen)
    with terminal.escaping():
        for text in (f"\r{NAME} 1%", "\x1b[A", "\r  \r"):
            sys.stderr.write(text)
    assert screen.getvalue() == f"\r{SHOWN} 1%\x1b[A\r  \r"
