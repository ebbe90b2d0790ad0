"""A job's record of what is done, kept in SQLite beside the results. docs/scaling.md describes its format."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from anycl.cli.shapes import USUAL_SHAPE
from anycl.errors import Error
from anycl.onnx.structure import Definition, Graph, PackedTensor

NAME = ".anycl-job"
VERSION = 2


class Ledger:
    """A file is done while its stamp, and the size of its result, are the ones recorded."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @property
    def version(self) -> int:
        """0 for a new ledger."""
        return self._database.execute("PRAGMA user_version").fetchone()[0]

    def settings(self) -> dict[str, Any]:
        """What the results were made with."""
        return json.loads(self._database.execute("SELECT settings FROM job").fetchone()[0])

    def names(self) -> list[str]:
        return [os.fsdecode(name) for (name,) in self._database.execute("SELECT name FROM done")]

    def start(self, settings: Mapping[str, Any], *, keep_files: bool) -> None:
        """Record the settings, in this version's format. Version 1 had the same tables."""
        self._database.executescript(
            f"""
            BEGIN;
            DROP TABLE IF EXISTS job;
            {"" if keep_files else "DROP TABLE IF EXISTS done;"}
            CREATE TABLE job (settings TEXT);
            CREATE TABLE IF NOT EXISTS done (
                name BLOB PRIMARY KEY, stamp TEXT, result_bytes INTEGER
            ) WITHOUT ROWID;
            PRAGMA user_version = {VERSION};
            """
        )
        self._database.execute("INSERT INTO job VALUES (?)", (json.dumps(settings),))
        self.commit()

    def has(self, name: str, stamp: str, result: Path) -> bool:
        query = "SELECT result_bytes FROM done WHERE name = ? AND stamp = ?"
        row = self._database.execute(query, (os.fsencode(name), stamp)).fetchone()
        return row is not None and result.is_file() and result.stat().st_size == row[0]

    def add(self, name: str, stamp: str, result: Path) -> None:
        values = (os.fsencode(name), stamp, result.stat().st_size)
        self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?)", values)

    def remove(self, name: str) -> None:
        self._database.execute("DELETE FROM done WHERE name = ?", (os.fsencode(name),))

    def commit(self) -> None:
        self._database.commit()


@contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """Lock the folder's ledger."""
    try:
        with closing(sqlite3.connect(folder / NAME, timeout=0.5)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            yield Ledger(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise Error(f"another job is writing to {folder}") from None
        raise Error(
            f"cannot use {folder / NAME}: {error}. If it is damaged, delete it to start again"
        ) from None


def fingerprint(model: Definition, version: int = VERSION) -> str:
    """The same for models that compute the same, wherever their files are and whoever exported them.

    Version 1 left out the opsets and what the inputs declare, which decides how a picture is read.
    """
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, Graph):
            add([[each.op_type, each.inputs, each.outputs, each.attributes] for each in value.operations])
            add(value.constants)
            if version > 1:
                add([[each.domain, each.opset] for each in value.operations])
                add([[each.name, each.dtype, _fixed_sizes(each.shape)] for each in value.inputs])
                add([each.name for each in value.outputs])
        elif isinstance(value, Mapping):
            add([[key, value[key]] for key in sorted(value)])
        elif isinstance(value, list | tuple):
            for item in (len(value), *value):
                add(item)
        elif isinstance(value, PackedTensor):
            add(value.unpacked())
        elif isinstance(value, np.ndarray):
            add([str(value.dtype), value.shape])
            digest.update(repr(value.tolist()).encode() if value.dtype == object else value.tobytes())
        else:
            digest.update(f"{value},".encode())

    add(model.graph)
    if version > 1:
        add({key: shape for key, shape in model.metadata.items() if key.startswith(USUAL_SHAPE)})
    return digest.hexdigest()


def _fixed_sizes(shape: tuple[int | str | None, ...] | None) -> list[int] | None:
    return None if shape is None else [size if isinstance(size, int) else 0 for size in shape]
