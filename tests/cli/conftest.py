from typing import NamedTuple

import pytest

from anycl.cli import main


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str


@pytest.fixture
def command(capsys):
    """Run `anycl ARGUMENTS...` in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Work in an empty folder, on NumPy: most of what commands do is the same on any device."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    return tmp_path


@pytest.fixture
def refusal(command):
    """The message of a command that must fail with one, and print nothing else."""

    def run(*arguments):
        status, output, errors = command(*arguments)
        assert (status, output) == (1, "")
        assert errors.startswith("error: ") and errors.count("error: ") == 1
        return errors

    return run
