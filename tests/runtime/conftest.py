"""Fresh processes, and drivers that are broken on purpose."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import anycl
from anycl.runtime import disk_cache
from anycl.runtime.discovery import pocl as pocl_settings
from anycl.runtime.discovery.drivers import System, find_drivers
from tests.conftest import missing


class Machine:
    """Starts Python with a cache that has no kernels, and with only the given drivers registered."""

    def __init__(self, folder, driver):
        self.cache = folder / "cache"
        self.vendors = folder / "vendors"
        self.vendors.mkdir()
        self.register(driver)
        # The verdicts that this process has reached spare each test a probe of the sound driver.
        (self.cache / "format-1").mkdir(parents=True)
        anycl.devices()
        for verdict in disk_cache.directory().glob("format-1/*.probe"):
            shutil.copy(verdict, self.cache / "format-1")
        # pip's PoCL lies in pyopencl's folder and is always registered, so pyopencl is given without it.
        package, links = System.current().pyopencl, folder / "packages"
        (links / "pyopencl/.libs").mkdir(parents=True)
        for path in [
            *package.glob("[!.]*"),
            *package.glob(".libs/*.so*"),
            *package.parent.glob("pyopencl[.-]*"),
        ]:
            (links / path.relative_to(package.parent)).symlink_to(path)
        hidden = ("ANYCL_DEVICE", "ANYCL_MULTIPLY_ADD", "OCL_ICD_FILENAMES")
        self.environment = {name: value for name, value in os.environ.items() if name not in hidden} | {
            "ANYCL_CACHE_DIR": str(self.cache),
            "OCL_ICD_VENDORS": str(self.vendors),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, [links, *sys.path])),
            "OPENBLAS_NUM_THREADS": "1",
        }

    def register(self, *libraries):
        for file in self.vendors.iterdir():
            file.unlink()
        for number, library in enumerate(libraries):
            (self.vendors / f"{number}.icd").write_text(f"{library}\n")

    def start(self, script, *, preexec_fn=None, **variables):
        return subprocess.Popen(
            [sys.executable, "-c", textwrap.dedent(script)],
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=preexec_fn,
        )

    def run(self, script, *, status=0, **options):
        """Give what the script printed, as lines, and what it logged."""
        return self.finish(self.start(script, **options), status)

    @staticmethod
    def finish(process, status=0):
        try:
            output, errors = process.communicate(timeout=900)
        finally:
            process.kill()
        assert process.returncode == status, output + errors
        return output.splitlines(), errors


@pytest.fixture
def pocl(real_device):
    """The library of the PoCL under test."""
    drivers = [driver for driver in find_drivers(System.current()) if "pocl" in driver.name]
    if sys.platform != "linux" or real_device.facts.driver != "pocl" or len(drivers) != 1:
        pytest.skip("needs Linux, and one PoCL as the device under test")
    return drivers[0].library


@pytest.fixture
def machine(tmp_path, pocl):
    return Machine(tmp_path, pocl)


@pytest.fixture
def faulty_driver(tmp_path, pocl):
    """Builds a driver with one of the faults in faulty_driver.c."""
    compiler = shutil.which("cc") or shutil.which("clang")
    if compiler is None:
        missing("needs a C compiler")

    def build(fault):
        library = tmp_path / f"lib{fault.lower()}.so"
        source = Path(__file__).with_name("faulty_driver.c")
        options = ["-shared", "-fPIC", f"-DFAULT={fault}", f'-DREAL="{pocl_settings.loaded_as(pocl)}"']
        subprocess.run([compiler, *options, source, "-o", library, "-ldl"], check=True)
        return library

    return build
