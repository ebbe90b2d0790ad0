"""What PoCL needs before it is loaded: settings, and for PyPI's build, built-ins that suit its compiler.

That build picks its library of built-in functions by the processor's features, and its compiler's target by
the processor's name. On a processor newer than its compiler, such as AMD's Zen 4, the two disagree on how
wide vectors are passed, and a build crashes or hangs. It looks for that library beside itself, so it is
loaded through a folder of links, in which the libraries that are too wide lead to the one that fits.
"""

import atexit
import contextlib
import ctypes
import functools
import itertools
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from anycl.runtime import disk_cache
from anycl.runtime.child import can_start_child
from anycl.runtime.discovery.cores import usable_cores
from anycl.runtime.facts import DeviceFacts

# These do not decide whether PoCL works, so a change in them is no reason to probe it again.
MANAGED_VARIABLES = ("POCL_WORK_GROUP_SPECIALIZATION", "POCL_CACHE_DIR")

_THREAD_COUNTS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")  # before version 4, and since
_MOST_PINNED = 2
_ROOM_NEEDED = 32 << 20
_PYPI_FILES = "pocl_binary_distribution/.libs"
_TARGET_OFFSET = 640  # of `llvm_cpu` in that build's `struct _cl_device_id`
# For a compiler's target: the libraries that are too wide for it, and the one to take their place.
_NARROWER = {"avx2": (r"avx512\.bc", "avx2.bc"), "sse": (r"avx\w*\.bc", "sse41.bc")}


def prepare_environment() -> None:
    # PoCL otherwise compiles a kernel once for its binary, and again for each kind of grid that it meets.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    # It runs kernels from files in its cache, and lists no device or aborts if it cannot write them.
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.name == "posix" and not _is_usable(Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl"))):
        os.environ["POCL_CACHE_DIR"] = _temporary_folder()


def thread_settings() -> dict[str, str]:
    """PoCL starts a thread for each of the machine's cores, however few of them this process can use."""
    if any(name in os.environ for name in _THREAD_COUNTS) or (cores := usable_cores()) == os.cpu_count():
        return {}
    return dict.fromkeys(_THREAD_COUNTS, str(cores))


def native_threads() -> set[int]:
    """This process's threads that are not Python's. Only Linux lists them."""
    every = {int(path.name) for path in Path("/proc/self/task").glob("*")}
    return every.difference(thread.native_id for thread in threading.enumerate())


def pin(threads: set[int], compute_units: int) -> None:
    """Give each of PoCL's threads a core of its own, if it has one for each of a few cores.

    Linux often wakes two of them on one core, and a small network's run is over before it moves one. With
    many cores that costs little, while a pinned thread on a busy core would hold up all the others.
    At a low priority it would starve there.
    POCL_AFFINITY would take no notice of `taskset`, and child processes would inherit it.
    """
    if not threads or "POCL_AFFINITY" in os.environ or os.nice(0) > 0:
        return
    if compute_units == len(cores := os.sched_getaffinity(0)) <= _MOST_PINNED:
        # Newer versions have one more thread, for callbacks. The workers are still consecutive.
        for thread, core in zip(sorted(threads), itertools.cycle(sorted(cores))):
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                os.sched_setaffinity(thread, {core})


@functools.cache
def loaded_as(library: str) -> str:
    """The path by which to load a driver: its own, or for PyPI's PoCL that of a link."""
    site = Path(library).parent.parent.parent
    if not ((site / "pocl_binary_distribution-3.0.dist-info").exists() and can_start_child()):
        return library
    with contextlib.suppress(OSError):
        ctypes.CDLL(library, os.RTLD_NOLOAD)
        return library  # the program has loaded it already, so the probe must find narrower vectors
    # Machines may share a temporary folder, so each model of processor gets its own links.
    with open("/proc/cpuinfo") as description:
        processor = re.findall(r"^(?:vendor_id|cpu family|model)\s*:.*", description.read(200), re.MULTILINE)
    folder = _folder_for_links() / disk_cache.entry_name("pocl", library, processor)
    for file in (
        *(site / _PYPI_FILES).glob("*.so*"),
        site / _PYPI_FILES / "share/pocl/include",
        Path(library),
    ):
        _link(folder / file.relative_to(site), file.absolute())
    return str(folder / Path(library).relative_to(site))


def link_built_ins(libraries: Sequence[str], facts: DeviceFacts) -> None:
    """Complete the links of `loaded_as` once the compiler's target is known, before the first build."""
    for folder in _linked_folders(libraries) if _is_from_pypi(facts) else []:
        too_wide, fitting = _NARROWER.get(facts.simd, ("$^", ""))
        for file in (folder / "include").readlink().parent.glob("*.bc"):
            _link(folder / file.name, file.with_name(re.sub(too_wide, fitting, file.name)))


def name_unknown_processor(device: int, facts: DeviceFacts) -> None:
    """Give PyPI's build a target for a processor that it has no name for, such as AMD's Zen 5.

    It asks its compiler for the target "generic", which that refuses, and no setting changes the name.
    So the name is overwritten in the driver's record of the device, with one that is no longer.
    """
    if _is_from_pypi(facts) and facts.version.endswith("x86_64-unknown-linux-gnu-generic"):
        name = ctypes.c_void_p.from_address(device + _TARGET_OFFSET).value
        flags = facts.processor_flags.split()
        target = b"skx" if "avx512vl" in flags else b"haswell" if "avx2" in flags else b"x86-64"
        if name and ctypes.string_at(name) == b"generic":
            ctypes.memmove(name, target + b"\0", len(target) + 1)


def has_built_ins_too_wide(libraries: Sequence[str], facts: DeviceFacts) -> bool:
    """Whether it was loaded without links where it needs them. A probe would show that only by hanging."""
    is_suspect = _is_from_pypi(facts) and facts.simd == "avx2" and not _linked_folders(libraries)
    return is_suspect and "avx512f" in Path("/proc/cpuinfo").read_text()


def _is_from_pypi(facts: DeviceFacts) -> bool:
    return facts.driver == "pocl" and facts.driver_version == "3.0-rc2"


def _linked_folders(libraries: Sequence[str]) -> list[Path]:
    folders = [Path(library).parent.parent.parent / _PYPI_FILES / "share/pocl" for library in libraries]
    return [folder for folder in folders if (folder / "include").is_symlink()]


def _folder_for_links() -> Path:
    """One for all of a user's processes. It is not in the cache, which users copy and clean by hand."""
    folder = Path(tempfile.gettempdir(), f"anycl-{os.getuid()}")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:  # nobody else can plant a library
            return folder
    return Path(_temporary_folder())


def _link(link: Path, target: Path) -> None:
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another process was quicker
            link.symlink_to(target)


def _temporary_folder() -> str:
    folder = tempfile.mkdtemp(prefix="anycl-pocl-")
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def _is_usable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
        return shutil.disk_usage(nearest).free >= _ROOM_NEEDED
    except OSError:
        return False
