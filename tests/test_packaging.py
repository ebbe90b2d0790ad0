"""pyopencl is asked for exactly where it has wheels, since elsewhere pip would need a C++ compiler."""

import email
import platform
import shutil
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.conftest import needed

# What Python reports there: sys.platform, the machine, the release, and the platform it was built for.
PLATFORMS = {
    "Linux": ("linux", "x86_64", "6.8.0-45-generic", "linux-x86_64", True),
    "Linux on Arm": ("linux", "aarch64", "6.6.31+rpt-rpi-2712", "linux-aarch64", True),
    "32-bit Linux on Arm": ("linux", "armv7l", "6.1.21-v7+", "linux-armv7l", False),
    "Linux on RISC-V": ("linux", "riscv64", "6.6.0", "linux-riscv64", False),
    "Android, Python 3.12": ("linux", "aarch64", "5.10.198-android12-9", "linux-aarch64", False),
    "Android, Python 3.13": ("android", "aarch64", "14", "android-24-arm64_v8a", False),
    "macOS": ("darwin", "arm64", "24.1.0", "macosx-11.0-arm64", True),
    "macOS on Intel": ("darwin", "x86_64", "21.6.0", "macosx-10.13-x86_64", True),
    "FreeBSD": ("freebsd14", "amd64", "14.1-RELEASE", "freebsd-14.1-RELEASE-amd64", False),
    "Windows": ("win32", "AMD64", "11", "win-amd64", True),
    "Windows on Arm, x64 Python 3.11": ("win32", "AMD64", "10", "win-amd64", True),
    "Windows on Arm, x64 Python 3.12": ("win32", "ARM64", "11", "win-amd64", True),
    "Windows on Arm, native Python": ("win32", "ARM64", "11", "win-arm64", False),
}


@pytest.fixture
def project(tmp_path):
    """The project without its source, so that a wheel is quick to build."""
    (tmp_path / "src" / "anycl").mkdir(parents=True)
    (tmp_path / "src" / "anycl" / "__init__.py").touch()
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(Path(__file__).parents[1] / name, tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", PLATFORMS)
def test_pyopencl_comes_where_it_has_wheels(name, project, monkeypatch, tmp_path):
    system, machine, release, built_for, has_wheel = PLATFORMS[name]
    builder = needed("hatchling.builders.wheel").WheelBuilder(str(project))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(sysconfig, "get_platform", lambda: built_for)
    (path,) = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        (metadata,) = (wheel.read(entry) for entry in wheel.namelist() if entry.endswith("/METADATA"))
    environment = {"sys_platform": system, "platform_machine": machine, "platform_release": release}
    asked = [
        requirement.name
        for requirement in map(Requirement, email.message_from_bytes(metadata).get_all("Requires-Dist"))
        if not requirement.marker or requirement.marker.evaluate(environment | {"extra": ""})
    ]
    assert ("pyopencl" in asked) == has_wheel
    assert path.endswith("-win_amd64.whl" if name.endswith("x64 Python 3.12") else "-any.whl")
