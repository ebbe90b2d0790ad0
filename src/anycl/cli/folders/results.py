"""A job's folder of results: where each one lies, and that they all come from one model and its options."""

import csv
import errno
import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from anycl.cli.folders import ledger
from anycl.cli.folders.work import Arrays, Recipe
from anycl.cli.inputs import read_arrays
from anycl.cli.saving import save_arrays
from anycl.errors import Error, InputError
from anycl.execution.saving import PARTIAL_SUFFIX, whole_file
from anycl.model import Model

LABELS_NAME = "labels.csv"
_LABELS_HEADER = ["file", "label", "probability"]
# One file's name causes these. Others, such as a full disk, would fail every file.
_FAULTS_OF_A_NAME = (
    errno.ENAMETOOLONG,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EINVAL,
    errno.EILSEQ,
)


class Results:
    def __init__(self, folder: Path, record: ledger.Ledger, model: Model, recipe: Recipe) -> None:
        self._folder, self._record, self._model, self._recipe = folder, record, model, recipe

    def prepare(self, names: list[str], *, restart: bool, made_by_this_model: Callable[[], bool]) -> None:
        """Resume or start again. Results that were made with other settings are never mixed with new ones."""
        record, settings = self._record, self._settings(ledger.VERSION)
        advice = "Choose another folder with -o, or replace them with --restart"
        readable = 0 < record.version <= ledger.VERSION
        if record.version > ledger.VERSION and not restart:
            raise InputError(f"{self._folder} has results from a newer version of anycl. {advice}")
        recorded = record.names() if readable else []
        changed = []
        if readable:
            earlier = record.settings()
            now = settings if record.version == ledger.VERSION else self._settings(record.version)
            changed = [name for name, value in now.items() if earlier.get(name) != value]
            if record.version == 1 and not changed and not made_by_this_model():
                changed = ["model, or ones that an earlier anycl got wrong"]
        if changed and recorded and not restart:
            raise InputError(
                f"{self._folder} has results made with another {' and '.join(changed)}. {advice}"
            )
        # Results go before their record does, so that an interruption leaves none that is unaccounted for.
        same = readable and not changed
        if record.version and not same:
            self._delete_all({*names, *recorded})
        if not same or record.version != ledger.VERSION:
            record.start(settings, keep_files=same)
        if restart and same:
            for name in names:
                record.remove(name)
            record.commit()
        for leftover in self._folder.rglob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()

    def _settings(self, version: int) -> dict[str, Any]:
        settings = {f"--{name}": value for name, value in vars(self._recipe.pictures).items()} | {
            "model": ledger.fingerprint(self._model._definition, version),
            "--precision": self._model._setting.precision,
            "--only": self._recipe.outputs,
        }
        return json.loads(json.dumps(settings))

    def _delete_all(self, names: Iterable[str]) -> None:
        for name in names:
            # The ledger is a file like any other, and must not lead outside its folder.
            if not PurePath(name).anchor and ".." not in PurePath(name).parts:
                for suffix in ("npy", "npz"):
                    _delete(self._folder / f"{name}.{suffix}")
        table = self._folder / LABELS_NAME
        if table.is_file() and table.read_bytes().startswith(",".join(_LABELS_HEADER).encode("utf-8-sig")):
            table.unlink()

    def _path(self, name: str) -> Path:
        """The input's own suffix stays, so that cat.jpg and cat.png cannot collide."""
        return self._folder / f"{name}.{'npy' if len(self._recipe.outputs) == 1 else 'npz'}"

    def has(self, name: str, stamp: str) -> bool:
        return self._record.has(name, stamp, self._path(name))

    def read(self, name: str) -> Arrays:
        with self._path(name).open("rb") as file:
            arrays = read_arrays(file)
        return {self._recipe.outputs[0]: arrays} if isinstance(arrays, np.ndarray) else arrays

    def add(self, name: str, stamp: str, outputs: Arrays) -> None:
        """Raises InputError if this file alone can have no result."""
        path = self._path(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if os.path.isdir(path):
                raise InputError(f"a folder is in the place of its result, {path}")
            # Waiting for the disk would cost more than the model; the ledger notices a short result.
            save_arrays(path, outputs, durable=False)
        except (Error, OSError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, OSError) and cause.errno in _FAULTS_OF_A_NAME:
                raise InputError(f"its result cannot be named {path}: {cause.strerror}") from None
            raise
        self._record.add(name, stamp, path)

    def remove(self, name: str) -> None:
        """The result of an earlier version of the file, or of another job, would pass for this one's."""
        _delete(self._path(name))
        self._record.remove(name)

    def commit(self) -> None:
        self._record.commit()

    def write_labels(self, rows: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Each row is a file's name, and its best class."""
        with whole_file(self._folder / LABELS_NAME) as file:
            # The byte order mark is how Excel knows UTF-8.
            text = io.TextIOWrapper(file, "utf-8-sig", errors="backslashreplace", newline="")
            table = csv.writer(text)
            table.writerow(_LABELS_HEADER)
            for name, best in rows:
                table.writerow([_as_text(name), _as_text(best["label"]), f"{best['probability']:.6f}"])
            text.detach()


def _delete(path: Path) -> None:
    if os.path.isfile(path):  # which, unlike Path's method, takes a name that is too long
        with suppress(FileNotFoundError):
            path.unlink()


def _as_text(cell: str) -> str:
    """A spreadsheet would take a cell that starts like this for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
