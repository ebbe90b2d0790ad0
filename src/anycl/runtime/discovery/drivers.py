"""Where each system keeps its OpenCL drivers, and how to make the loader take only some of them.

Nothing here loads a driver: that can end the process, so it first happens in a child (see probe.py).
"""

import contextlib
import importlib.util
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from anycl.runtime.discovery import pocl

_APPLE_FRAMEWORK = "/System/Library/Frameworks/OpenCL.framework/OpenCL"
_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_NVIDIA_FOLDER = "usr/local/nvidia/lib64"  # where Kubernetes mounts it
_WINDOWS_VENDORS = r"SOFTWARE\Khronos\OpenCL\Vendors"
_WINDOWS_ADAPTERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"


@dataclass(frozen=True)
class Driver:
    """A driver's library. With none, it stands for all that a loader which we cannot steer provides."""

    name: str
    library: str | None
    origin: str  # what names it
    files: tuple[str, ...] = ()  # those that an update of the driver changes


@dataclass(frozen=True)
class System:
    """The parts of a machine that discovery reads."""

    platform: str  # as sys.platform
    environment: Mapping[str, str]
    root: Path = Path("/")
    prefix: Path | None = None  # Python's own, where conda and pip put drivers
    pyopencl: Path | None = None  # the package's folder
    release: str = ""

    @classmethod
    def current(cls) -> "System":
        try:
            package = importlib.util.find_spec("pyopencl")
        except (ImportError, ValueError):
            package = None
        folder = Path(package.origin).parent if package and package.origin else None
        release = platform.mac_ver()[0] or platform.release()
        return cls(sys.platform, dict(os.environ), Path("/"), Path(sys.prefix), folder, release)

    @property
    def is_wsl(self) -> bool:
        return self.platform == "linux" and "microsoft" in self.release.lower()

    @property
    def is_android(self) -> bool:
        return self.platform == "android" or "ANDROID_ROOT" in self.environment

    @property
    def conda_prefix(self) -> Path | None:
        prefix = self.environment.get("CONDA_PREFIX")
        return Path(prefix) if prefix else None


def find_drivers(system: System) -> list[Driver]:
    """The drivers to try, each once, in the order of preference among equals."""
    if system.platform == "darwin":
        # The framework is not a file on disk, and changes only with the system.
        return [Driver("Apple's OpenCL framework", None, _APPLE_FRAMEWORK)]
    if system.platform == "win32":
        return [Driver("Windows' OpenCL drivers", None, "the registry", _windows_libraries())]
    drivers: dict[str, Driver] = {}
    named = list(_named_libraries(system))
    # Containers are often given NVIDIA's GPU and library without the file that registers it.
    is_registered = any(Path(name).name == _NVIDIA_LIBRARY for name, _, _ in named)
    if not (is_registered or system.environment.get("OCL_ICD_VENDORS")) and any(
        system.root.glob("dev/nvidia*")
    ):
        named.append((_NVIDIA_LIBRARY, "not registered", [system.root / _NVIDIA_FOLDER]))
    for name, origin, folders in named:
        # A package that was built under another prefix names a path that is not there.
        paths = [name] * ("/" in name) + [str(folder / Path(name).name) for folder in folders]
        library = next(filter(os.path.isfile, paths), name)  # a bare name is the dynamic linker's to find
        driver = Driver(Path(name).name, library, origin, (library,))
        drivers.setdefault(os.path.realpath(library) if "/" in library else library, driver)
    # Some boards and phones have no loader: their libOpenCL is the driver itself.
    return list(drivers.values()) or [Driver("the OpenCL loader", None, "pyopencl")]


def _named_libraries(system: System) -> Iterator[tuple[str, str, list[Path]]]:
    """Each library's name, what names it, and the folders beside that where it may be."""
    environment = system.environment
    registry = Path(environment.get("OPENCL_VENDOR_PATH") or system.root / "etc/OpenCL/vendors")
    chosen = environment.get("OCL_ICD_VENDORS")
    places: list[tuple[Path, list[Path]]] = []
    if not chosen:
        prefixes = filter(None, (system.conda_prefix, system.prefix))
        places += [
            (registry, []),
            *((prefix / "etc/OpenCL/vendors", [prefix / "lib"]) for prefix in prefixes),
        ]
    elif os.path.isdir(chosen):
        places.append((Path(chosen), []))
    elif chosen.endswith(".icd"):
        places.append((Path(chosen) if os.path.exists(chosen) else registry / chosen, []))
    else:
        yield chosen, "OCL_ICD_VENDORS", []
    if system.pyopencl:  # pip's PoCL, which pyopencl's loader reads whatever the variables say
        places.append((system.pyopencl / ".libs", [system.pyopencl / ".libs"]))
    for name in filter(None, environment.get("OCL_ICD_FILENAMES", "").split(":")):
        yield name, "OCL_ICD_FILENAMES", []
    for place, folders in places:
        for file in [place] if place.suffix == ".icd" else sorted(place.glob("*.icd")):
            with contextlib.suppress(OSError):
                if lines := os.fsdecode(file.read_bytes()).strip().splitlines():
                    yield lines[0].strip(), str(file), folders


def _windows_libraries() -> tuple[str, ...]:
    """Drivers register under Khronos's key, or under their display adapter's."""
    registry = importlib.import_module("winreg")
    found = []
    with contextlib.suppress(OSError), registry.OpenKey(registry.HKEY_LOCAL_MACHINE, _WINDOWS_VENDORS) as key:
        values = [registry.EnumValue(key, index) for index in range(registry.QueryInfoKey(key)[1])]
        found += [library for library, disabled, _ in values if not disabled]
    with (
        contextlib.suppress(OSError),
        registry.OpenKey(registry.HKEY_LOCAL_MACHINE, _WINDOWS_ADAPTERS) as key,
    ):
        for index in range(registry.QueryInfoKey(key)[0]):
            with contextlib.suppress(OSError), registry.OpenKey(key, registry.EnumKey(key, index)) as adapter:
                value = registry.QueryValueEx(adapter, "OpenCLDriverName")[0]
                found += [value] if isinstance(value, str) else value
    return tuple(dict.fromkeys(found))


def libraries_of(drivers: Sequence[Driver]) -> list[str]:
    """The names by which these drivers are loaded."""
    return [pocl.loaded_as(driver.library) for driver in drivers if driver.library]


@contextlib.contextmanager
def loader_settings(drivers: Sequence[Driver]) -> Iterator[dict[str, str | None]]:
    """Environment variables (None to unset) under which a loader's first call finds only these drivers."""
    import tempfile

    libraries = libraries_of(drivers)
    if not libraries:
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="anycl-", ignore_cleanup_errors=True) as folder:
        for index, library in enumerate(libraries):
            Path(folder, f"{index:03}.icd").write_bytes(os.fsencode(library) + b"\n")
        # A folder is the one form that every loader takes, and old ones need its final slash.
        yield {"OCL_ICD_VENDORS": folder + os.sep, "OCL_ICD_FILENAMES": None, "PYOPENCL_HOME": folder}


def mapped_libraries() -> list[str]:
    """The shared libraries that this process has loaded, where the system tells."""
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return []
    return sorted(set(re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)))
