"""What a run writes: snapshots, and the loss curve."""

import csv
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from anycl.errors import InputError
from anycl.execution.saving import whole_file

SNAPSHOT_VERSION = 1
_PLOTTED_POINTS = 500


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # of each iteration, before its update
    rates: list[float] = field(default_factory=list)
    tests: dict[int, dict[str, float]] = field(default_factory=dict)  # by iteration


@dataclass
class Snapshot:
    """All that a run goes on from. Its file is an .npz, with the first three fields as JSON in "header"."""

    iteration: int
    seed: int
    solver_type: str
    history: History
    weights: dict[str, np.ndarray]
    moments: dict[str, np.ndarray]  # by their number and their weights' name, as in "0/conv1/0"

    def write(self, path: Path) -> None:
        header = {"version": SNAPSHOT_VERSION, "iteration": self.iteration, "seed": self.seed}
        text = json.dumps(header | {"solver_type": self.solver_type, "tests": self.history.tests})
        arrays = {f"weights/{name}": array for name, array in self.weights.items()}
        arrays |= {f"moments/{name}": array for name, array in self.moments.items()}
        with whole_file(path) as file:
            np.savez(file, header=text, losses=self.history.losses, rates=self.history.rates, **arrays)  # type: ignore[arg-type]

    @classmethod
    def read(cls, path: Path) -> "Snapshot":
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                header = json.loads(str(arrays["header"]))
                if (version := header["version"]) == SNAPSHOT_VERSION:
                    weights, moments = (
                        {name.removeprefix(kind): arrays[name] for name in arrays if name.startswith(kind)}
                        for kind in ("weights/", "moments/")
                    )
                    tests = {int(iteration): found for iteration, found in header["tests"].items()}
                    history = History(arrays["losses"].tolist(), arrays["rates"].tolist(), tests)
                    return cls(
                        header["iteration"], header["seed"], header["solver_type"], history, weights, moments
                    )
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path} is damaged, or is not a .solverstate that anycl wrote. "
                "To start from a .caffemodel, name that with --weights"
            ) from None
        raise InputError(f"{path} is a snapshot of version {version}, which needs a newer anycl")


@dataclass(frozen=True)
class Files:
    prefix: Path

    def named(self, ending: str) -> Path:
        return self.prefix.with_name(f"{self.prefix.name}_{ending}")

    def snapshots(self) -> list[Path]:
        """Oldest first."""
        pattern, folder = (
            re.compile(rf"{re.escape(self.prefix.name)}_iter_(\d+)\.solverstate"),
            self.prefix.parent,
        )
        matches = [
            match
            for path in (folder.iterdir() if folder.is_dir() else ())
            if (match := pattern.fullmatch(path.name))
        ]
        return [folder / match[0] for match in sorted(matches, key=lambda match: int(match[1]))]

    def write_curve(self, history: History) -> None:
        names, table = list({name: None for found in history.tests.values() for name in found}), io.StringIO()
        writer = csv.writer(table, lineterminator="\n")
        writer.writerow(["iteration", "learning_rate", "loss", *names])
        for iteration, (rate, loss) in enumerate(zip(history.rates, history.losses, strict=True)):
            tested = map(history.tests.get(iteration, {}).get, names)
            writer.writerow([iteration, *["" if x is None else f"{x:.7g}" for x in (rate, loss, *tested)]])
        for ending, text in (("loss.csv", table.getvalue()), ("loss.svg", _chart(history.losses))):
            with whole_file(self.named(ending), durable=False) as file:
                file.write(text.encode())


def _chart(losses: list[float]) -> str:
    """The mean loss over each stretch of the iterations."""
    values = np.array([loss for loss in losses if np.isfinite(loss)] or [0.0])
    means = np.array([part.mean() for part in np.array_split(values, min(values.size, _PLOTTED_POINTS))])
    low, high = min(means.min(), 0), means.max()
    heights = 330 - 310 * (means - low) / ((high - low) or 1)
    points = " ".join(
        f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(80, 620, means.size), heights, strict=True)
    )
    labels = [(72, 24, f"{high:.3g}"), (72, 180, "loss"), (72, 334, f"{low:.3g}")]
    labels += [(84, 350, "0"), (380, 350, "iteration"), (620, 350, str(values.size - 1))]
    texts = "".join(f'<text x="{x}" y="{y}">{text}</text>' for x, y, text in labels)
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" '
        'font-size="13" text-anchor="end"><rect width="640" height="360" fill="white"/>'
        '<path d="M80 20V330H620" fill="none" stroke="grey"/>'
        f'<polyline points="{points}" fill="none" stroke="#1f5fa8"/>{texts}</svg>\n'
    )
