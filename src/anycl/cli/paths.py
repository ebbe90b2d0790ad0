"""Expands `~`, `*` and `?` in paths. Windows shells do not, and no shell does in NAME=FILE or --option=FILE.

A name that exists is always taken as it is. Commands give these functions to Typer as callbacks.
"""

import glob
import os
from pathlib import Path

from anycl.errors import InputError


def _with_home(text: str) -> str:
    first = Path(text).parts[0] if text.startswith("~") else None
    if first is None or os.path.lexists(first):
        return text
    # Windows takes any name after a tilde for a user's, even that of Excel's lock file ~$book.xlsx.
    return os.path.expanduser(text) if first == "~" or os.path.isdir(os.path.expanduser(first)) else text


def _matches(text: str) -> list[str]:
    """Brackets are no wildcard, as on Windows: they are common in names."""
    text = _with_home(text)
    if os.path.lexists(text) or not set("*?") & set(text):
        return [text]
    return sorted(glob.glob(text.replace("[", "[[]")))


def _some_matches(text: str) -> list[str]:
    if matches := _matches(text):
        return matches
    raise InputError(f"no file matches {text}")


def _only_match(text: str) -> str:
    first, *others = _some_matches(text)
    if others:
        raise InputError(
            f"{text} must name one file, but matches {len(others) + 1}: {first}, {others[0]}"
            + ", ..." * (len(others) > 1)
        )
    return first


def input_path(path: Path | None) -> Path | None:
    return path and Path(_only_match(str(path)))


def output_path(path: Path | None) -> Path | None:
    """Wildcards stay as they are, since a match would be overwritten."""
    return path and Path(_with_home(str(path)))


def model_source(source: str | None) -> str | None:
    if source is None or source.startswith("hf:"):
        return source
    path = _only_match(source)
    return os.path.join(os.curdir, path) if path.startswith("~") else path  # or `load` would expand it


def input_files(arguments: list[str] | None) -> list[str]:
    """Each is FILE or NAME=FILE, and gives one such argument for each match."""
    expanded = []
    for argument in arguments or ():
        name, separator, file = argument.partition("=")
        if separator and not any(map(os.path.lexists, _matches(argument))):
            expanded += [f"{name}={match}" for match in _some_matches(file)]
        else:
            expanded += _some_matches(argument)
    return expanded


def split_argument(argument: str) -> tuple[str | None, Path]:
    """NAME=FILE or FILE. A file's own name may have an equals sign."""
    name, separator, file = argument.partition("=")
    return (name, Path(file)) if separator and not os.path.lexists(argument) else (None, Path(argument))
