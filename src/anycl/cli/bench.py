"""`anycl bench`: a model's latency, and where the time goes."""

import json as json_format
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from anycl.cli import reports
from anycl.cli.inputs import given_or_random_inputs
from anycl.cli.options import (
    DeviceOption,
    InputsArgument,
    JsonOption,
    ModelArgument,
    PrecisionOption,
    ShapeOption,
    WeightsOption,
)
from anycl.cli.paths import output_path, split_argument
from anycl.cli.saving import check_destination
from anycl.execution.saving import whole_file
from anycl.model import Model, load

_SECONDS, _FEWEST_RUNS, _PROFILES = 2.0, 5, 3


def command(
    source: ModelArgument,
    files: InputsArgument = None,
    shape: ShapeOption = None,
    runs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Timed runs. Default: two seconds' worth, at least 5."),
    ] = None,
    top: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the slowest steps to print.")
    ] = 20,
    trace: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write a trace for chrome://tracing or Perfetto.", callback=output_path
        ),
    ] = None,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = "native",
    json: JsonOption = False,
) -> None:
    """Time a model from NumPy inputs to NumPy outputs, and profile its steps.

    Inputs that are not given are random.
    """
    files = files or []
    if trace:
        check_destination(trace, sources=[source, weights, *(split_argument(file)[1] for file in files)])
    start = time.perf_counter()
    model = load(source, weights=weights, device=device, precision=precision)
    load_seconds = time.perf_counter() - start
    inputs = given_or_random_inputs(model, files, shape or [])
    first_seconds = _time(model, inputs)
    seconds: list[float] = []
    deadline = time.perf_counter() + (0 if runs else _SECONDS)
    while len(seconds) < (runs or _FEWEST_RUNS) or time.perf_counter() < deadline:
        seconds.append(_time(model, inputs))
    steps = _profile(model, inputs)
    quantiles = np.quantile(seconds, [0, 0.5, 0.9]) * 1e3
    report = {
        "precision": precision,
        "runs": len(seconds),
        "load_ms": load_seconds * 1e3,
        "first_run_ms": first_seconds * 1e3,
        "latency_ms": dict(zip(("min", "median", "p90"), quantiles, strict=True)),
        "steps": steps,
    }
    if trace:
        with whole_file(trace) as file:
            file.write(json_format.dumps(_trace(steps, model.device.name)).encode())
    if json:
        reports.print_json(reports.setting_json(model.device, inputs) | report)
        return
    reports.print_setting(model.device, inputs)
    _print_report(report, top)
    if trace:
        print(f"Saved {trace}")


def _time(model: Model, inputs: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def _profile(model: Model, inputs: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """The steps of the quickest of a few profiled runs."""
    profiles = [model._profile(inputs) for _ in range(_PROFILES)]
    return [
        {"name": step.name, "description": step.description, "place": step.place, "ms": seconds * 1e3}
        for step, seconds in min(profiles, key=lambda profile: sum(seconds for _, seconds in profile))
    ]


def _print_report(report: dict[str, Any], top: int) -> None:
    latency, steps = report["latency_ms"], report["steps"]
    print(f"Loading: {report['load_ms']:.0f} ms. First run: {report['first_run_ms']:.0f} ms.")
    print(
        f"Latency: median {latency['median']:.3f} ms, fastest {latency['min']:.3f} ms, "
        f"90th percentile {latency['p90']:.3f} ms, in {report['runs']} runs"
    )
    total = sum(step["ms"] for step in steps)
    print(f"\n{len(steps)} steps take {total:.3f} ms, timed one by one. The slowest:")
    print(f"{'step':>5} {'ms':>9} {'share':>6}  {'place':8}  what")
    for index, step in sorted(enumerate(steps, start=1), key=lambda pair: -pair[1]["ms"])[:top]:
        share = step["ms"] / total if total else 0
        what = f"{step['name']} {step['description']}"
        print(f"{index:5} {step['ms']:9.3f} {share:6.1%}  {step['place']:8}  {what}")


def _trace(steps: list[dict[str, Any]], device_name: str) -> dict[str, Any]:
    """Chrome's Trace Event format, with the steps end to end and times in microseconds."""
    events: list[dict[str, Any]] = []
    clock = 0.0
    for step in steps:
        times = {"ph": "X", "pid": 1, "tid": 1, "ts": clock, "dur": step["ms"] * 1e3}
        events.append(
            {"name": step["name"], "cat": step["place"], "args": {"what": step["description"]}} | times
        )
        clock += step["ms"] * 1e3
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"device": device_name}}
