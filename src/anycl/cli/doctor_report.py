"""`anycl doctor --report`: one file about a machine's devices, that says nothing about its owner."""

import getpass
import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anycl.cli.timings import timings
from anycl.execution.saving import whole_file
from anycl.runtime import Device, OpenCLDevice, disk_cache

VERSION = 1
# These change what is measured.
_SETTINGS = (
    "ANYCL_CALIBRATE",
    "ANYCL_DEVICE",
    "ANYCL_MULTIPLY_ADD",
    "ANYCL_SHIPPED_TUNING",
    "ANYCL_VENDOR_PATHS",
)
# An absolute path, on any system. Its folders may have spaces.
_PATH = re.compile(
    r"""(?:<path>|(?<![\w.])(?:[A-Za-z]:|~|\.\.?)?)[\\/](?:[^\\/\n"':]*[\\/])*([^\\/\s"':,)]*)"""
)
_KEPT_NAME = re.compile(r"[\w.+-]+\.(?:so[.\d]*|dll|dylib|icd|cl|h)", re.IGNORECASE)


def write_report(path: Path, findings: dict[str, Any], tested: Sequence[Device]) -> None:
    """`findings` are what doctor has found. The devices' own answers and the timings are added here."""
    report = {
        "report_version": VERSION,
        **{key: value for key, value in findings.items() if key not in ("cache", "advice")},
        "settings": {name: os.environ[name] for name in _SETTINGS if name in os.environ},
        "facts": [asdict(device.facts) for device in tested if isinstance(device, OpenCLDevice)],
        "timings": [{"device": device.name, **timing} for device in tested for timing in timings(device)],
    }
    with whole_file(path) as file:
        file.write(json.dumps(anonymous(report), indent=1).encode() + b"\n")


def anonymous(report: Any) -> Any:
    """A copy without paths or the user's and the host's names. Drivers put those in any of their messages."""
    folders = [
        os.path.expanduser("~"),
        os.getcwd(),
        sys.prefix,
        tempfile.gettempdir(),
        str(disk_cache.directory()),
    ]
    names = [platform.node(), platform.node().partition(".")[0], Path(folders[0]).name]
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    known_folders = _any_of([folder for folder in folders if Path(folder).name])
    known_names = _any_of(names)

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [cleaned(item) for item in value]
        if not isinstance(value, str):
            return value
        # Where a path ends is plain only for the folders that are known, so those go first.
        return known_names.sub("<name>", _PATH.sub(_stand_in, known_folders.sub("<path>", value)))

    return cleaned(report)


def _any_of(words: list[str]) -> re.Pattern[str]:
    """Matches any of them, but not as a part of a longer word."""
    longest_first = sorted(filter(None, words), key=len, reverse=True)
    return re.compile(
        rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})(?![^\W_])", re.IGNORECASE
    )


def _stand_in(path: re.Match[str]) -> str:
    """The name of a driver's library or of a kernel's source is worth keeping."""
    if path[0] in ("/", "\\"):
        return path[0]
    return f"<path>/{path[1]}" if _KEPT_NAME.fullmatch(path[1]) else "<path>"
