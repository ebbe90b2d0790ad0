"""Lists a folder, sends its files through the model in batches, and writes and records the results."""

import csv
import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich import progress
from rich.console import Console

from anycl.batching.local import in_threads
from anycl.cli import reports
from anycl.cli.folders import ledger
from anycl.cli.folders.clusters import Cluster
from anycl.cli.folders.work import Entry, Recipe, is_array_file
from anycl.cli.inputs import picture_reader
from anycl.cli.labels import best_classes, scores_output
from anycl.cli.pictures import SUFFIXES
from anycl.cli.saving import PARTIAL_SUFFIX, save_arrays, whole_file
from anycl.errors import Error, InputError
from anycl.model import Model
from anycl.runtime import build_progress

_MOST_THREADS = 8
_LABELS_NAME = "labels.csv"


@dataclass
class Job:
    model: Model
    recipe: Recipe
    source: Path
    destination: Path
    batch_size: int
    labels: list[str] | None
    cluster: Cluster | None

    done: int = 0
    done_before: int = 0
    ignored: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    devices: set[str] = field(default_factory=set)
    console: Console = field(default_factory=partial(Console, stderr=True))

    def run(self, *, restart: bool) -> None:
        names = self._list()
        self._check(names)
        self.destination.mkdir(parents=True, exist_ok=True)
        with ledger.open_ledger(self.destination, self._settings(), restart=restart) as record:
            for leftover in self.destination.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            waiting = [name for name in names if not self._is_done(record, name)]
            self.done_before = len(names) - len(waiting)
            if waiting:
                self._work_through(waiting, record)
            if self.labels is not None:
                self._write_labels(names, self.labels)

    def _list(self) -> list[str]:
        """Every picture and array, in sorted order. Hidden files and other jobs' results are left out."""
        names, visited = [], {self.destination.resolve()}

        def unreadable(error: OSError) -> None:
            self._fail(Path(error.filename).relative_to(self.source).as_posix(), str(error.strerror))

        for parent, folders, files in os.walk(self.source, onerror=unreadable, followlinks=True):
            place = Path(parent).relative_to(self.source)
            if place.parts and (Path(parent).resolve() in visited or ledger.NAME in files):
                folders.clear()
                continue
            visited.add(Path(parent).resolve())
            folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
            for file in sorted(file for file in files if not file.startswith(".")):
                if is_array_file(file) or os.path.splitext(file)[1].lower() in SUFFIXES:
                    names.append("/".join([*place.parts, file]))
                else:
                    self.ignored += 1
        return names

    def _check(self, names: list[str]) -> None:
        """Faults of the whole job get one message, not one for each file."""
        destination = self.destination
        if not names:
            raise InputError(f"{self.source} has no pictures, and no .npy or .npz files")
        if not destination.is_dir() and (destination.exists() or is_array_file(destination.name)):
            raise InputError(
                f"a folder gives one result for each file, so -o must name a folder: {destination}"
            )
        if destination.resolve() == self.source.resolve():
            raise InputError("the results need a folder of their own: they would be taken for inputs")
        table = destination / _LABELS_NAME
        if self.labels is not None and table.exists() and not (destination / ledger.NAME).exists():
            raise InputError(f"will not replace {table}, which no job wrote")
        if len(self.model.inputs) == 1 and not any(map(is_array_file, names)):
            picture_reader(self.model, self.model.inputs[0], self.recipe.pictures)

    def _settings(self) -> dict[str, Any]:
        return {f"--{name}": value for name, value in vars(self.recipe.pictures).items()} | {
            "model": ledger.fingerprint(self.model._definition.graph),
            "--precision": self.model._setting.precision,
            "--only": self.recipe.outputs,
        }

    def _result_path(self, name: str) -> Path:
        """The input's own suffix stays, so that cat.jpg and cat.png cannot collide."""
        return self.destination / f"{name}.{'npy' if len(self.recipe.outputs) == 1 else 'npz'}"

    def _is_done(self, record: ledger.Ledger, name: str) -> bool:
        try:
            return record.has(name, _stamp(os.stat(self.source / name)), self._result_path(name))
        except OSError:
            return False

    def _load(self, name: str) -> Entry:
        try:
            status = os.stat(self.source / name)
            if not stat.S_ISREG(status.st_mode):
                return Entry(name, error="it is not a regular file")
            return Entry(name, _stamp(status), (self.source / name).read_bytes())
        except OSError as error:
            return Entry(name, error=str(error.strerror))

    def _work_through(self, names: list[str], record: ledger.Ledger) -> None:
        starts = range(0, len(names), self.batch_size)
        batches = ([self._load(name) for name in names[start : start + self.batch_size]] for start in starts)
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        with ExitStack() as stack:
            results: Any = self._results(batches, stack)
            bar = stack.enter_context(progress.Progress("{task.description}", *columns, console=self.console))
            task = bar.add_task("Files", total=self.done_before + len(names), completed=self.done_before)

            def show_builds(done: int, total: int) -> None:
                bar.update(
                    task, description=f"Building kernels: {done} of {total}" if done < total else "Files"
                )

            with build_progress(show_builds), closing(results):
                for entries in results:
                    for entry in entries:
                        self._keep(entry, record)
                    record.commit()
                    bar.advance(task, len(entries))

    def _results(self, batches: Iterator[list[Entry]], stack: ExitStack) -> Iterator[list[Entry]]:
        if self.cluster is None:
            # Pillow and the device both let other threads run.
            threads = min(max(os.cpu_count() or 2, 2), _MOST_THREADS)
            return in_threads(partial(self.recipe, self.model), batches, threads=threads)
        from anycl.batching.cluster import on_cluster

        client = stack.enter_context(self.cluster.connect())
        return on_cluster(client, self.model, self.recipe, batches, device=self.cluster.device)

    def _keep(self, entry: Entry, record: ledger.Ledger) -> None:
        path = self._result_path(entry.name)
        self.devices.add(entry.device)
        if entry.outputs is None:
            # The result of an earlier version of the file would pass for this one's.
            if record.remove(entry.name):
                path.unlink(missing_ok=True)
            self._fail(entry.name, entry.error)
            return
        if self.labels is not None:
            scores_output(entry.outputs, self.labels)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            # Waiting for the disk would cost more than the model; the ledger notices a short result.
            save_arrays(path, entry.outputs, durable=False)
        except Error as error:
            if getattr(error.__cause__, "errno", None) != errno.ENAMETOOLONG:
                raise
            self._fail(entry.name, "its name is too long to take a suffix")
            return
        record.add(entry.name, entry.stamp, path)
        self.done += 1

    def _fail(self, name: str, cause: str) -> None:
        self.failures[name] = cause
        self.console.out(f"error: {self.source / name}: {cause}", highlight=False)

    def _write_labels(self, names: list[str], labels: list[str]) -> None:
        with whole_file(self.destination / _LABELS_NAME) as file:
            # The byte order mark is how Excel knows UTF-8.
            text = io.TextIOWrapper(file, "utf-8-sig", errors="backslashreplace", newline="")
            table = csv.writer(text)
            table.writerow(["file", "label", "probability"])
            for name in names:
                if name not in self.failures:
                    loaded = np.load(self._result_path(name))
                    outputs = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
                    for (best,) in best_classes(outputs[scores_output(outputs, labels)], labels, 1):
                        table.writerow(
                            [_as_text(name), _as_text(best["label"]), f"{best['probability']:.6f}"]
                        )
            text.detach()

    def report(self, *, json: bool) -> None:
        devices = sorted(self.devices)
        if json:
            counts = {"done": self.done, "done_before": self.done_before, "ignored": self.ignored}
            reports.print_json({"devices": devices, **counts, "failed": self.failures})
            return
        for device in devices:
            print(f"Device: {device}")
        others = {"done before": self.done_before, "failed": len(self.failures)}
        others["ignored as neither pictures nor arrays"] = self.ignored
        notes = "".join(f", {count} {words}" for words, count in others.items() if count)
        print(f"{self.done} done{notes}. The results are in {self.destination}")


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def _as_text(cell: str) -> str:
    """A spreadsheet would take a cell that starts like this for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
