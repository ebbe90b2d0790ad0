"""Exports the architectures of transformers with PyTorch, and compares anycl's results with ONNX Runtime's.

    python -m tests.onnx.export_sweep [NAME ...] [--device DEVICE] [--jobs COUNT] [--torchscript]

Each is exported at a fixed and at a free batch, with the exporter's optimiser on and off. The exports are
kept, and `--folder` runs an earlier sweep's again without PyTorch.
"""

import argparse
import contextlib
import fnmatch
import importlib.metadata
import io
import logging
import multiprocessing
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import numpy as np

import anycl
from benchmarks.models import CACHE
from tests.comparing import assert_close
from tests.onnx.architectures import ARCHITECTURES, built, inputs_for
from tests.onnx.graphs import peer

TRACED_SIZE = (3, 16)  # batch and tokens
SIZES = {"fixed": [TRACED_SIZE], "free": [(2, 11), (5, 37)]}
TOLERANCE = 1e-4  # of an output's peak
OUR_FAULTS = ("differs", "raises", "uses the host")


class Outcome(NamedTuple):
    export: str
    verdict: str
    detail: str

    def __str__(self):
        return f"{self.export:42} {self.verdict}: {self.detail}"


def summary(error):
    while error.__cause__ is not None and not isinstance(error, anycl.Error):
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def exported(name, batch, exporter):
    """The bytes of each ONNX file that one trace gives."""
    import torch

    module, inputs = built(name), inputs_for(name, *TRACED_SIZE)
    examples, names = tuple(map(torch.from_numpy, inputs.values())), list(inputs)
    free = {
        label: {0: "batch"} if value.ndim == 4 else {0: "batch", 1: f"tokens{number // 2}"}
        for number, (label, value) in enumerate(inputs.items())
    }
    if exporter == "torchscript":
        file, axes = io.BytesIO(), free if batch == "free" else None
        torch.onnx.export(module, examples, file, input_names=names, dynamic_axes=axes, dynamo=False)
        yield file.getvalue()
        return
    shapes = (tuple(free.values()),) if batch == "free" else None
    program = torch.onnx.export(
        module, examples, input_names=names, dynamic_shapes=shapes, optimize=False, verbose=False
    )
    yield program.model_proto.SerializeToString()
    program.optimize()
    yield program.model_proto.SerializeToString()


def export(name, batch, exporter, paths):
    """Leaves each path, or beside it a note of why PyTorch failed."""
    if all(path.exists() or path.with_suffix(".failed").exists() for path in paths):
        return
    import transformers  # noqa: F401  A missing package must not be noted as a failure of the export.

    logging.disable(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        try:
            for path, data in zip(paths, exported(name, batch, exporter), strict=True):
                path.with_suffix(".part").write_bytes(data)
                path.with_suffix(".part").replace(path)
        except Exception as error:
            for path in paths:
                path.with_suffix(".failed").write_text(summary(error))
    logging.disable(logging.NOTSET)


def compare(path, runs, device):
    """A verdict, and its detail."""
    if not path.exists():
        return "not exported by PyTorch", path.with_suffix(".failed").read_text()
    try:
        session = peer(str(path))
        runs = [{info.name: inputs[info.name] for info in session.get_inputs()} for inputs in runs]
        wanted = [session.run(None, inputs) for inputs in runs]
    except Exception as error:
        return "not run by ONNX Runtime", summary(error)
    if not all(np.isfinite(output).all() and output.any() for outputs in wanted for output in outputs):
        return "not run by ONNX Runtime", "an output is all zeros, or is not finite"
    try:
        model, largest = anycl.load(path, device=device), 0
        for inputs, outputs in zip(runs, wanted, strict=True):
            for found, expected in zip(model.run(inputs).values(), outputs, strict=True):
                try:
                    assert_close(found, expected, TOLERANCE)
                except AssertionError as error:
                    return "differs", summary(error)
                largest = max(largest, np.abs(found - expected).max() / np.abs(expected).max())
        steps = model.explain(runs[-1]).steps
    except Exception as error:
        return "raises", summary(error)
    if device.kind != "numpy" and (on_host := [step.name for step in steps if step.place != "device"]):
        return "uses the host", ", ".join(on_host)
    return "agrees", f"within {largest:.0e} of the peak, in {len(steps)} steps"


def sweep(name, batch, arguments):
    """Prints each outcome as it comes, and gives them all."""
    device, outcomes = anycl.get_device(arguments.device), []
    runs = [inputs_for(name, *size) for size in SIZES[batch]]
    forms = {"dynamo": ["plain", "optimized"], "torchscript": ["torchscript"] * arguments.torchscript}
    for exporter, labels in forms.items():
        paths = [arguments.folder / f"{name}.{batch}.{label}.onnx" for label in labels]
        export(name, batch, exporter, paths)
        for path in paths:
            outcomes.append(Outcome(path.stem, *compare(path, runs, device)))
            print(outcomes[-1], flush=True)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of architectures, with wildcards")
    parser.add_argument("--device", help="as for anycl.get_device")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--torchscript", action="store_true", help="also use PyTorch's older exporter")
    parser.add_argument("--folder", type=Path, help=f"where exports are kept; by default under {CACHE}")
    arguments = parser.parse_args()
    matches = [name for pattern in arguments.patterns for name in fnmatch.filter(ARCHITECTURES, pattern)]
    names = list(dict.fromkeys(matches))
    if not names:
        parser.error("no architecture has such a name")
    if arguments.folder is None:
        packages = ("torch", "transformers", "onnxscript")
        arguments.folder = CACHE / "-".join(f"{each}{importlib.metadata.version(each)}" for each in packages)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    device = anycl.get_device(arguments.device)
    print(f"{len(names)} architectures on {device.name}, exported to {arguments.folder}", flush=True)

    # OpenCL drivers do not survive a fork.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(sweep, name, batch, arguments) for name in names for batch in SIZES]
        outcomes = sorted(outcome for job in as_completed(jobs) for outcome in job.result())
    counts = Counter(outcome.verdict for outcome in outcomes)
    for verdict in sorted(counts.keys() - {"agrees"}):
        print("", *[outcome for outcome in outcomes if outcome.verdict == verdict], sep="\n")
    print(f"\n{len(outcomes)} exports.", *[f"{verdict}: {count}." for verdict, count in counts.most_common()])
    return 1 if any(counts[verdict] for verdict in OUR_FAULTS) or not counts["agrees"] else 0


if __name__ == "__main__":
    sys.exit(main())
