"""A long wait is shown to somebody who watches, and to nobody else. Time is simulated."""

import io
import os
import sys
import uuid
from types import SimpleNamespace

import pytest

from anycl.cli import terminal
from anycl.runtime import KernelSource, progress
from anycl.runtime.progress import Stage


@pytest.fixture
def wait(monkeypatch):
    """Lets that many seconds pass."""
    clock, timers = SimpleNamespace(now=100.0), {}

    class Timer:
        def __init__(self, seconds, function):
            self.start = lambda: timers.update({self: (clock.now + seconds, function)})
            self.cancel = lambda: timers.pop(self, None)

    def wait(seconds):
        clock.now += seconds
        for timer in [timer for timer, (due, _) in timers.items() if due <= clock.now]:
            timers.pop(timer)[1]()

    monkeypatch.setattr(progress, "monotonic", lambda: clock.now)
    monkeypatch.setattr(progress.threading, "Timer", Timer)
    monkeypatch.setattr(progress, "_display", progress._Display())
    return wait


@pytest.fixture
def watch(monkeypatch):
    """Runs a function with a terminal as stderr. Gives each line that was drawn."""
    pty = pytest.importorskip("pty")

    def watch(function):
        screen, line = pty.openpty()
        with open(screen, newline="") as reader, open(line, "w") as writer, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", writer)
            function()
            print(file=writer, flush=True)
            drawn = b""
            while not drawn.endswith(b"\n"):
                drawn += os.read(reader.fileno(), 4096)
        return [text.rstrip() for text in drawn.decode().rstrip("\n").split("\r") if text]

    return watch


def first_run(wait, gap=0.5):
    with Stage("tracing"):
        wait(1.5)
    wait(gap)
    with Stage("compiling"), Stage("building kernels", 2) as stage:
        wait(0.25)
        stage.advance()
        wait(0.5)
        stage.advance()


SHOWN = ["anycl: building kernels: 1 of 2", "anycl: building kernels: 2 of 2", "anycl: compiling", ""]


def test_stages_are_shown_once_they_have_taken_two_seconds_together(wait, watch):
    assert watch(lambda: first_run(wait)) == SHOWN


def test_short_waits_far_apart_are_not_shown(wait, watch):
    assert watch(lambda: first_run(wait, gap=60)) == []


def test_a_worker_leaves_the_terminal_to_its_parent(wait, watch, monkeypatch):
    monkeypatch.setattr("multiprocessing.parent_process", object)
    assert watch(lambda: first_run(wait)) == []


def test_commands_show_the_same(wait, watch):
    assert watch(terminal.escaping()(lambda: first_run(wait))) == SHOWN


@pytest.mark.parametrize(("module", "is_shown"), [("ipykernel.iostream", True), ("io", False)])
def test_a_notebook_is_told_and_a_pipe_is_not(wait, monkeypatch, module, is_shown):
    stream = type("OutStream", (io.StringIO,), {"__module__": module})()
    monkeypatch.setattr(sys, "stderr", stream)
    first_run(wait)
    assert bool(stream.getvalue()) == (SHOWN[1] in stream.getvalue()) == is_shown


def test_another_display_can_take_the_text(wait, capsys):
    texts = []
    with progress.redirected(texts.append):
        first_run(wait)
    assert texts == [line.removeprefix("anycl: ") for line in SHOWN] and capsys.readouterr().err == ""


def test_a_build_is_a_stage(real_device, watch, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path))
    name = f"idle_{uuid.uuid4().hex}"
    sources = [KernelSource(name, f"kernel void {name}() {{}}", 1)]
    expected = ["anycl: building kernels: 0 of 1", "anycl: building kernels: 1 of 1", ""]
    assert watch(lambda: real_device.build(sources)) == expected
    assert watch(lambda: real_device.build(sources)) == []
