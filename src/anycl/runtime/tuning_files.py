"""The files of tuning results. docs/tuning.md describes their format."""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from anycl.errors import InputError
from anycl.runtime import disk_cache
from anycl.runtime.device import Device

VERSION = 1


@dataclass(frozen=True)
class Entry:
    """The best choice that was found for one kind of kernel at one shape."""

    device: str
    vendor: str
    architecture: str
    kind: str
    extents: tuple[int, ...]
    choice: str
    split_k: int  # stored as "parts"

    @classmethod
    def of(
        cls, device: Device, kind: str, extents: tuple[int, ...], choice: str, split_k: int = 1
    ) -> "Entry":
        capabilities = device.capabilities
        return cls(
            device.name, capabilities.vendor, capabilities.architecture, kind, extents, choice, split_k
        )

    @property
    def subject(self) -> tuple[object, ...]:
        return self.device, self.kind, self.extents


def parse(data: bytes, origin: str) -> list[Entry]:
    try:
        document = json.loads(data)
        if document["version"] > VERSION:
            raise InputError(
                f"{origin} has tuning results of version {document['version']}; update anycl to read them"
            )
        return [
            Entry(
                str(record["device"]),
                str(record["vendor"]),
                str(record["architecture"]),
                str(record["kind"]),
                tuple(map(int, record["extents"])),
                str(record["choice"]),
                int(record["parts"]),
            )
            for record in document["results"]
        ]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{origin} does not hold anycl's tuning results ({error!r})") from error


def _record(entry: Entry) -> dict[str, object]:
    return {"parts" if name == "split_k" else name: value for name, value in asdict(entry).items()}


def text_of(entries: Iterable[Entry]) -> str:
    lines = ",\n".join(json.dumps(_record(entry)) for entry in entries)
    return f'{{"version": {VERSION}, "results": [\n{lines}\n]}}\n'


def user_folder() -> Path:
    return disk_cache.directory() / "tuning"


def user_files() -> tuple[Path, ...]:
    return tuple(sorted(user_folder().glob("*.json")))


@lru_cache(maxsize=4)
def entries_in(files: tuple[Path, ...]) -> list[Entry]:
    latest: dict[object, Entry] = {}
    for path in files:
        with suppress(FileNotFoundError):  # another process has just joined it to a newer file
            latest |= {entry.subject: entry for entry in parse(path.read_bytes(), str(path))}
    return list(latest.values())


def user_entries() -> list[Entry]:
    return entries_in(user_files())


def save(entries: Sequence[Entry]) -> Path:
    """Add results. Each call writes a file of its own, so that processes never overwrite one another's."""
    folder = user_folder()
    path = folder / f"{time.time_ns():020}-{os.getpid()}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            "w", dir=folder, suffix=".draft", delete=False, encoding="utf-8"
        ) as draft:
            draft.write(text_of(entries))
        os.replace(draft.name, path)
    except OSError as error:
        raise InputError(f"tuning results cannot be written to {folder}: {error.strerror}") from error
    return path


def compact() -> None:
    """Join the user's files into one."""
    files = user_files()
    if len(files) > 1:
        save(entries_in(files))
        for path in files:
            path.unlink(missing_ok=True)
