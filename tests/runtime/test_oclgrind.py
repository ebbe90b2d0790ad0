"""Proves that Oclgrind's reports fail a test, although Oclgrind itself exits with success."""

import subprocess
import sys
from pathlib import Path

import pytest


def test_planted_faults_fail_their_tests(real_device):
    if real_device.facts.driver != "oclgrind":
        pytest.skip("runs under `.ci/drivers oclgrind`")
    planted = Path(__file__).with_name("planted_faults.py")
    arguments = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", planted]
    run = subprocess.run(arguments, capture_output=True, text=True)
    assert run.returncode == 1 and "2 failed, 1 passed" in run.stdout
    assert "Invalid write" in run.stdout and "data race" in run.stdout
