"""A job's record of what is done, kept in SQLite beside the results."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from anycl.errors import Error, InputError
from anycl.onnx.structure import Graph

NAME = ".anycl-job"
_VERSION = 1


class Ledger:
    """A file is done while its stamp, and the size of its result, are the ones recorded."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def has(self, name: str, stamp: str, result: Path) -> bool:
        query = "SELECT result_bytes FROM done WHERE name = ? AND stamp = ?"
        row = self._database.execute(query, (os.fsencode(name), stamp)).fetchone()
        return row is not None and result.is_file() and result.stat().st_size == row[0]

    def add(self, name: str, stamp: str, result: Path) -> None:
        values = (os.fsencode(name), stamp, result.stat().st_size)
        self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?)", values)

    def remove(self, name: str) -> bool:
        """Forget a file, and say whether it had a result."""
        return self._database.execute("DELETE FROM done WHERE name = ?", (os.fsencode(name),)).rowcount > 0

    def commit(self) -> None:
        self._database.commit()


@contextmanager
def open_ledger(folder: Path, settings: Mapping[str, Any], *, restart: bool) -> Iterator[Ledger]:
    """Lock the folder's ledger. Results made with other `settings` are never mixed with new ones."""
    try:
        with closing(sqlite3.connect(folder / NAME, timeout=0.5)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            _prepare(database, folder, json.loads(json.dumps(settings)), restart)
            yield Ledger(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise Error(f"another job is writing to {folder}") from None
        raise Error(
            f"cannot use {folder / NAME}: {error}. If it is damaged, delete it to start again"
        ) from None


def _prepare(database: sqlite3.Connection, folder: Path, settings: dict[str, Any], restart: bool) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    advice = "Choose another folder with -o, or replace them with --restart"
    if version and not restart:
        if version != _VERSION:
            raise InputError(f"{folder} has results from a newer version of anycl. {advice}")
        earlier = json.loads(database.execute("SELECT settings FROM job").fetchone()[0])
        changed = [name for name, value in settings.items() if earlier.get(name) != value]
        if not changed:
            return
        if database.execute("SELECT 1 FROM done").fetchone():
            raise InputError(f"{folder} has results made with another {' and '.join(changed)}. {advice}")
    database.executescript(
        f"""
        BEGIN;
        DROP TABLE IF EXISTS job;
        DROP TABLE IF EXISTS done;
        CREATE TABLE job (settings TEXT);
        CREATE TABLE done (name BLOB PRIMARY KEY, stamp TEXT, result_bytes INTEGER) WITHOUT ROWID;
        PRAGMA user_version = {_VERSION};
        """
    )
    database.execute("INSERT INTO job VALUES (?)", (json.dumps(settings),))
    database.commit()


def fingerprint(graph: Graph) -> str:
    """The same for the same operations and weights, wherever their files are."""
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, Graph):
            add([[each.op_type, each.inputs, each.outputs, each.attributes] for each in value.operations])
            add(value.constants)
        elif isinstance(value, Mapping):
            add([[key, value[key]] for key in sorted(value)])
        elif isinstance(value, list | tuple):
            for item in (len(value), *value):
                add(item)
        elif isinstance(value, np.ndarray):
            add([str(value.dtype), value.shape])
            digest.update(repr(value.tolist()).encode() if value.dtype == object else value.tobytes())
        else:
            digest.update(f"{value},".encode())

    add(graph)
    return digest.hexdigest()
