"""The package as pip installs it, away from the checkout. Its dependencies come from this environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.models import DIGITS
from tests.conftest import needed

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_run_works_when_installed(tmp_path, any_device, origin):
    needed("hatchling")
    if origin == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists() and shutil.which("git"):
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", site, package], check=True)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(arguments, cwd=tmp_path, env=environment, text=True)

    assert run(sys.executable, "-c", "import anycl; print(anycl.__file__)").startswith(str(site))
    files = [DIGITS / "digits.onnx", DIGITS / "seven.png", "--labels", DIGITS / "labels.txt"]
    output = run(shutil.which("anycl", path=site / "bin"), "run", *files, "--top", "1")
    assert any_device.name in output and output.endswith("seven\n")
