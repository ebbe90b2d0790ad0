"""Where each system keeps its OpenCL drivers, and how to make the loader take only some of them.

Nothing here loads a driver: that can end the process, so it first happens in a child (see probe.py).
"""

import contextlib
import importlib.util
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_APPLE_FRAMEWORK = "/System/Library/Frameworks/OpenCL.framework/OpenCL"
_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_LIBRARY_FOLDERS = ("usr/lib64", "usr/lib", "usr/local/nvidia/lib64", "usr/lib/wsl/lib")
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
    for name, origin, folders in _named_libraries(system):
        path = _locate(name, system, folders)
        library = str(path or name)
        driver = Driver(Path(name).name, library, origin, (library,))
        drivers.setdefault(os.path.realpath(path) if path else name, driver)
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
    # Containers are often given NVIDIA's library without the file that registers it.
    if not chosen and _locate(_NVIDIA_LIBRARY, system, []):
        yield _NVIDIA_LIBRARY, "not registered", []


def _locate(name: str, system: System, beside: list[Path]) -> Path | None:
    """The file that the dynamic linker would load."""
    if "/" in name:
        # A package that was built under another prefix names a path that is not there.
        candidates = [Path(name), *(folder / Path(name).name for folder in beside)]
    else:
        search = [
            Path(folder) for folder in system.environment.get("LD_LIBRARY_PATH", "").split(":") if folder
        ]
        candidates = [folder / name for folder in beside + search] + _in_linker_cache(name, system)
        candidates += [system.root / folder / name for folder in _LIBRARY_FOLDERS]
    return next((path.absolute() for path in candidates if _is_loadable(path)), None)


def _in_linker_cache(name: str, system: System) -> list[Path]:
    try:
        cache = (system.root / "etc/ld.so.cache").read_bytes()
    except OSError:
        return []
    ends = [match.end() for match in re.finditer(re.escape(b"/" + os.fsencode(name)) + b"(?=\0)", cache)]
    paths = [os.fsdecode(cache[cache.rfind(b"\0", 0, end) + 1 : end]) for end in ends]
    return [system.root / path.lstrip("/") for path in paths]


def _is_loadable(path: Path) -> bool:
    """Whether the file exists and is not the 32-bit twin of a 64-bit library, or the reverse."""
    try:
        with path.open("rb") as file:
            return file.read(5) != (b"\x7fELF\x01" if sys.maxsize > 1 << 32 else b"\x7fELF\x02")
    except (OSError, ValueError):
        return False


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


@contextlib.contextmanager
def loader_settings(drivers: Sequence[Driver]) -> Iterator[dict[str, str | None]]:
    """Environment variables (None to unset) under which a loader's first call finds only these drivers."""
    libraries = [driver.library for driver in drivers if driver.library]
    if not libraries:
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="anycl-", ignore_cleanup_errors=True) as folder:
        for index, library in enumerate(libraries):
            Path(folder, f"{index:03}.icd").write_bytes(os.fsencode(library) + b"\n")
        # A folder is the one form that every loader takes, and old ones need its final slash.
        yield {"OCL_ICD_VENDORS": folder + os.sep, "OCL_ICD_FILENAMES": None, "PYOPENCL_HOME": folder}


def loader_in_use() -> str | None:
    """The loader that this process has mapped, where the system tells."""
    try:
        found = re.search(r"/\S*/libOpenCL[^/\s]*", Path("/proc/self/maps").read_text(errors="replace"))
    except OSError:
        return None
    return found[0] if found else None
