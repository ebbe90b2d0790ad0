"""`anycl compile`: fills a cache folder with a model's kernels, ahead of time."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from anycl.cli import cache, reports
from anycl.cli.inputs import given_or_random_inputs
from anycl.cli.options import (
    DeviceOption,
    InputsArgument,
    JsonOption,
    ModelArgument,
    PrecisionOption,
    WeightsOption,
)
from anycl.cli.paths import output_path
from anycl.cli.shapes import parse_sizes
from anycl.errors import DeviceError, InputError
from anycl.model import load
from anycl.runtime import disk_cache


def command(
    source: ModelArgument,
    files: InputsArgument = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]1x3x224x224",
            help="An input's shape. Without a name, of every input with as many axes. Repeat it for more.",
        ),
    ] = None,
    cache_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Default: ANYCL_CACHE_DIR, else the user's cache.", callback=output_path
        ),
    ] = None,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = "native",
    json: JsonOption = False,
) -> None:
    """Build the kernels that a model needs for these shapes, so that its first run builds none.

    The folder still works when it has been moved or made read-only. ANYCL_CACHE_DIR names it to a program.
    """
    shape_sets = _shape_sets(shape or [])
    if cache_dir is not None:
        os.environ["ANYCL_CACHE_DIR"] = str(cache_dir)
    _check_writable(disk_cache.directory())
    failed_before = disk_cache.failed_writes
    model = load(source, weights=weights, device=device, precision=precision)
    if model.device.kind == "numpy":
        raise DeviceError("the NumPy device has no kernels to build; `anycl devices` lists the others")
    built_before = model.device.stats().builds
    runs = [given_or_random_inputs(model, files or [], shapes) for shapes in shape_sets]
    for number, inputs in enumerate(runs):
        model.run(inputs)
        # A plan depends on the shapes that came before it, and a program may start with any of them.
        if number:
            model._on(model.device, precision).run(inputs)
    if disk_cache.failed_writes != failed_before:
        raise InputError(f"some kernels could not be written to {disk_cache.directory()}")
    built = model.device.stats().builds - built_before
    if json:
        shapes = [reports.setting_json(model.device, inputs)["inputs"] for inputs in runs]
        report = {"device": reports.device_json(model.device), "inputs": shapes, "built": built}
        reports.print_json(report | {"cache": cache.describe()})
        return
    print(f"Device: {reports.device_text(model.device)}")
    for inputs in runs:
        print("Ready for", ", ".join(f"{name}: {reports.array_text(x)}" for name, x in inputs.items()))
    print(f"Built {built} kernels. {cache.summary(cache.describe())}")


def _shape_sets(options: Sequence[str]) -> list[list[str]]:
    """Run n takes the nth shape that was given for each input, or the last where there are fewer."""
    by_input: dict[str | int, list[str]] = defaultdict(list)
    for option in options:
        name, _, text = option.rpartition("=")
        rank = len(parse_sizes("--shape", text))
        by_input[name or rank].append(option)
    runs = range(max(map(len, by_input.values()), default=1))
    return [[given[min(run, len(given) - 1)] for given in by_input.values()] for run in runs]


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write to the cache folder {folder}: {error.strerror}") from error
