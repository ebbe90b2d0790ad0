"""How many cores this process can keep busy."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

# For each version of cgroups: where it is mounted, and the files that hold a quota and its period.
_QUOTA_FILES = {
    "sys/fs/cgroup": ("cpu.max",),
    "sys/fs/cgroup/cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
}


def _quotas(root: Path) -> Iterator[int]:
    """In cores, of this process's control groups and those above them."""
    try:
        lines = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    groups = [Path(path.lstrip("/")) for _, kinds, path in lines if not kinds or "cpu" in kinds.split(",")]
    for folder in {folder for group in groups for folder in (group, *group.parents)}:
        for mount, names in _QUOTA_FILES.items():
            with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
                text = " ".join((root / mount / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def usable_cores(root: Path = Path("/")) -> int:
    """Those that its affinity allows, or fewer under a container's quota of processor time."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas(root)])
