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
