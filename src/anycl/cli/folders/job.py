"""Lists a folder, sends its files through the model in batches, and writes and records the results."""

import logging
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from anycl.batching.local import in_threads
from anycl.cli import reports, terminal
from anycl.cli.folders import ledger
from anycl.cli.folders.clusters import Cluster
from anycl.cli.folders.results import LABELS_NAME, Results
from anycl.cli.folders.work import Entry, Recipe, agree, is_array_file
from anycl.cli.inputs import picture_reader
from anycl.cli.labels import best_classes, check_declared_classes, scores_output
from anycl.cli.pictures import SUFFIXES
from anycl.errors import InputError
from anycl.model import Model
from anycl.runtime import progress
from anycl.runtime.discovery.cores import usable_cores

_log = logging.getLogger(__name__)
_MOST_THREADS = 8
_FILES_COMPARED = 3


@dataclass
class Job:
    model: Model
    recipe: Recipe
    source: Path
    destination: Path
    labels: list[str] | None
    cluster: Cluster | None

    done: int = 0
    done_before: int = 0
    ignored: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    devices: set[str] = field(default_factory=set)
    warnings: set[str] = field(default_factory=set)

    def run(self, *, restart: bool) -> None:
        names = self._list()
        self._check(names)
        self.destination.mkdir(parents=True, exist_ok=True)
        with ledger.open_ledger(self.destination) as record:
            results = Results(self.destination, record, self.model, self.recipe)
            results.prepare(names, restart=restart, made_by_this_model=partial(self._gives, results, names))
            waiting = [name for name in names if not self._is_done(results, name)]
            self.done_before = len(names) - len(waiting)
            if waiting:
                self._work_through(waiting, results)
            if self.labels is not None:
                results.write_labels(self._best_classes(results, names, self.labels))
                results.commit()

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
        table = destination / LABELS_NAME
        if self.labels is not None and table.exists() and not (destination / ledger.NAME).exists():
            raise InputError(f"will not replace {table}, which no job wrote")
        if len(self.model.inputs) == 1 and not any(map(is_array_file, names)):
            picture_reader(self.model, self.model.inputs[0], self.recipe.pictures)
        if self.labels is not None:
            check_declared_classes(
                [spec for spec in self.model.outputs if spec.name in self.recipe.outputs], self.labels
            )

    def _is_done(self, results: Results, name: str) -> bool:
        try:
            return results.has(name, _stamp(os.stat(self.source / name)))
        except OSError:
            return False

    def _gives(self, results: Results, names: list[str]) -> bool:
        """Whether the model gives the results that are there, as far as a few files can tell."""
        done = list(islice((name for name in names if self._is_done(results, name)), _FILES_COMPARED))
        for name in done:
            first, second = (self.recipe(self.model, [self._load(name)])[0].outputs for _ in range(2))
            with suppress(InputError):
                # A model that draws random numbers does not even agree with itself.
                if (
                    first
                    and second
                    and (agree(results.read(name), first, self.model) or not agree(first, second, self.model))
                ):
                    return True
        return not done

    def _load(self, name: str) -> Entry:
        try:
            status = os.stat(self.source / name)
            if not stat.S_ISREG(status.st_mode):
                return Entry(name, error="it is not a regular file")
            return Entry(name, _stamp(status), (self.source / name).read_bytes())
        except OSError as error:
            return Entry(name, error=str(error.strerror))
        except MemoryError:
            return Entry(name, error="it does not fit in memory")

    def _work_through(self, names: list[str], results: Results) -> None:
        size = self.recipe.batch_size
        batches = (
            [self._load(name) for name in names[start : start + size]] for start in range(0, len(names), size)
        )
        with ExitStack() as stack:
            finished: Any = self._finished(batches, stack)
            bar = stack.enter_context(terminal.progress_bar())
            task = bar.add_task("Files", total=self.done_before + len(names), completed=self.done_before)
            stages = progress.redirected(lambda text: bar.update(task, description=text or "Files"))
            with stages, closing(finished):
                for entries in finished:
                    for entry in entries:
                        self._keep(entry, results)
                    results.commit()
                    bar.advance(task, len(entries))

    def _finished(self, batches: Iterator[list[Entry]], stack: ExitStack) -> Iterator[list[Entry]]:
        if self.cluster is None:
            # Pillow and the device both let other threads run.
            threads = min(max(usable_cores(), 2), _MOST_THREADS)
            return in_threads(partial(self.recipe, self.model), batches, threads=threads)
        from anycl.batching.cluster import on_cluster

        client = stack.enter_context(self.cluster.connect())
        return on_cluster(client, self.model, self.recipe, batches, device=self.cluster.device)

    def _keep(self, entry: Entry, results: Results) -> None:
        self.devices.add(entry.device)
        if entry.warning and entry.warning not in self.warnings:
            self.warnings.add(entry.warning)
            _log.warning("%s", entry.warning)
        try:
            if entry.outputs is None:
                raise InputError(entry.error)
            if self.labels is not None:
                scores_output(entry.outputs, self.labels)
            results.add(entry.name, entry.stamp, entry.outputs)
            self.done += 1
        except InputError as error:
            results.remove(entry.name)
            self._fail(entry.name, str(error))

    def _fail(self, name: str, cause: str) -> None:
        self.failures[name] = cause
        print(f"error: {self.source / name}: {cause}", file=sys.stderr)

    def _best_classes(
        self, results: Results, names: list[str], labels: list[str]
    ) -> Iterator[tuple[str, Any]]:
        """Files that an earlier run did were not checked against these labels, and may have been damaged."""
        for name in (name for name in names if name not in self.failures):
            outputs = None
            try:
                outputs = results.read(name)
                rows = best_classes(outputs[scores_output(outputs, labels)], labels, 1)
            except InputError as error:
                if outputs is None:
                    results.remove(name)
                self.done_before -= 1
                self._fail(name, str(error) if outputs else f"its result is lost, so run this again: {error}")
            else:
                yield from ((name, best) for (best,) in rows)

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
