"""A bounded store of bytes on disk, which any number of processes may use at once.

Entries are written by rename and carry a checksum, so damage is only ever a miss. A cache that cannot be
written makes things slower and nothing else.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import time
from pathlib import Path

SIZE_LIMIT = 1 << 30

_FORMAT = "format-1"
_CHECKSUM_BYTES = 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.[a-z]+|\w+\.partial")
_ABANDONED_SECONDS = 3600

_log = logging.getLogger(__name__)
_bytes_until_prune = 0
_warned = False
failed_writes = 0


def directory() -> Path:
    """The cache's root. Each stored format has a folder in it."""
    if chosen := os.environ.get("ANYCL_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("anycl", appauthor=False)


def entry_name(kind: str, *parts: object) -> str:
    """The name of the entry of this kind (lower-case letters) that `parts` determine."""
    return f"{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}.{kind}"


@functools.cache
def source_version() -> str:
    """For entries that depend on anycl's own source, which can change without its version number."""
    stamps = []
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        statuses = [os.stat(f"{folder}/{name}") for name in sorted(names)]
        stamps += [(status.st_size, status.st_mtime_ns) for status in statuses]
    return entry_name("source", __file__, stamps)


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def read(name: str) -> bytes | None:
    """An entry's bytes, or None if it is missing or damaged."""
    path = directory() / _FORMAT / name
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    payload = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(name, payload):
        _log.info("Ignoring the damaged cache entry %s", path)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # pruning takes the least recently used first
    return payload


def write(name: str, payload: bytes, *, quiet: bool = False) -> bool:
    """Store an entry whole or not at all, and say which. The first failure that is not `quiet` warns."""
    global _bytes_until_prune, _warned, failed_writes
    folder = directory() / _FORMAT
    partial = None
    try:
        # Entries hold machine code, so nobody else may write them.
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        partial = folder / f"{os.urandom(8).hex()}.partial"
        # Others may read them: an image is often built by one user and run by another.
        partial.touch(mode=0o644, exist_ok=False)
        partial.write_bytes(_checksum(name, payload) + payload)
        os.replace(partial, folder / name)
    except OSError as error:
        failed_writes += 1
        if partial:
            _remove(partial)
        if not (quiet or _warned):
            _warned = True
            _log.warning(
                "Cannot write the cache in %s (%s), so the next process will build its kernels again. "
                "ANYCL_CACHE_DIR chooses another folder.",
                directory(),
                error.strerror or error,
            )
        return False
    _bytes_until_prune -= len(payload)
    if _bytes_until_prune < 0:
        _bytes_until_prune = SIZE_LIMIT // 16
        _prune(SIZE_LIMIT - _bytes_until_prune)
    return True


def entries() -> dict[Path, os.stat_result]:
    """The files that the cache wrote. Others in the same folder are not ours to count or delete."""
    found = {}
    with contextlib.suppress(OSError):
        for path in (directory() / _FORMAT).iterdir():
            if _ENTRY_NAME.fullmatch(path.name):
                with contextlib.suppress(OSError):  # another process may have pruned it
                    found[path] = path.stat()
    return found


def clear(kind: str = "") -> None:
    """Delete every entry, or those of one kind. Raises OSError if one cannot be deleted."""
    for path in entries():
        if path.name.endswith(kind):
            path.unlink(missing_ok=True)


def _prune(limit: int) -> None:
    kept = 0
    for path, status in sorted(entries().items(), key=lambda entry: -entry[1].st_mtime):
        kept += status.st_size
        abandoned = path.suffix == ".partial" and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if kept > limit or abandoned:
            _remove(path)


def _remove(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
