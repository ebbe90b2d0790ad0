import json
import platform
from dataclasses import replace
from pathlib import Path

import pytest

import anycl
from anycl.cli import doctor, timings
from anycl.cli.doctor_report import anonymous
from anycl.cli.self_test import Outcome


@pytest.fixture
def owner(tmp_path, monkeypatch):
    (home := tmp_path / "Zelda Quux").mkdir()
    for name, value in {"HOME": home, "USERPROFILE": home, "LOGNAME": "zquux"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(platform, "node", lambda: "quux-laptop.example.org")
    monkeypatch.chdir(tmp_path)
    return home


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot write to {home}", "cannot write to <path>"),
        ("{home}/.cache/pocl/x.cl:12:3: error: no", "<path>/x.cl:12:3: error: no"),
        (
            "set OCL_ICD_VENDORS=/opt/acme secret/libamdocl64.so.2",
            "set OCL_ICD_VENDORS=<path>/libamdocl64.so.2",
        ),
        (r'"D:\Client Work\Merger\OCL1.cl", line 4', '"<path>/OCL1.cl", line 4'),
        (r"\\server\share\plans.txt is missing", "<path> is missing"),
        ("ZQUUX@quux-laptop, on quux-laptop.example.org", "<name>@<name>, on <name>"),
        ("OpenCL C 1.2, tile 64x64x16/8x8, a / b", "OpenCL C 1.2, tile 64x64x16/8x8, a / b"),
    ],
)
def test_paths_and_names_are_taken_out(owner, text, expected):
    assert anonymous({"log": [text.format(home=owner), 3]}) == {"log": [expected, 3]}


def test_a_failed_self_test_is_reported(command, owner, any_device, monkeypatch):
    fault = Outcome("matmul", False, f"{owner}/kernel.cl: error, says zquux")
    monkeypatch.setattr(doctor, "self_test_in_child", lambda device: [fault])
    monkeypatch.setattr(doctor, "unit_verdicts", lambda device, refresh: [])
    monkeypatch.setattr(timings, "TASKS", {"launch": timings.TASKS["launch"]})
    status, output, _ = command(
        "doctor", "--report", "-d", "numpy" if any_device.kind == "numpy" else any_device.kind
    )
    assert status == 1 and "anycl-report.json" in output
    text = Path("anycl-report.json").read_text()
    assert "quux" not in text.lower() and str(Path(__file__).parents[2]) not in text
    report = json.loads(text)
    assert report["self_test"][0]["detail"] == "<path>/kernel.cl: error, says <name>"
    assert len(report["facts"]) == (any_device.kind != "numpy") and report["devices"]
    (timing,) = report["timings"]
    assert timing["task"] == "launch" and timing["shapes"] == [[256]] and "calls/s" in timing


@pytest.mark.parametrize("name", timings.TASKS)
def test_every_timing_runs(name, monkeypatch):
    task = timings.TASKS[name]
    monkeypatch.setattr(timings, "TASKS", {name: replace(task, sizes=(16,))})
    monkeypatch.setattr(timings, "can_start_child", lambda: False)
    (timing,) = timings.timings(anycl.get_device("numpy"))
    assert timing["shapes"] == task.shapes(16) and task.unit in timing


@pytest.mark.parametrize(
    ("arguments", "cause"), [("--report absent/r.json", "does not exist"), ("r.json", "--report")]
)
def test_a_bad_destination_is_refused_before_any_work(refusal, scratch, arguments, cause):
    assert cause in refusal("doctor", *arguments.split())
