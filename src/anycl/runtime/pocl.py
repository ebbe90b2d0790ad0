"""Settings that PoCL needs, which it takes only from the environment."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

# These do not decide whether PoCL works, so a change in them is no reason to probe it again.
MANAGED_VARIABLES = ("POCL_WORK_GROUP_SPECIALIZATION", "POCL_CACHE_DIR")

_ROOM_NEEDED = 32 << 20


def prepare_environment() -> None:
    # PoCL otherwise compiles a kernel once for its binary, and again for each kind of grid that it meets.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    # It runs kernels from files in its cache, and lists no device or aborts if it cannot write them.
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.name == "posix" and not _is_usable(Path(os.environ.get("POCL_CACHE_DIR") or Path(home, "pocl"))):
        folder = os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="anycl-pocl-")
        atexit.register(_remove, folder, os.getpid())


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
