"""`anycl doctor`: what OpenCL there is, whether it works, and what to install."""

import json
import platform
import sys
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from anycl.cli import cache
from anycl.cli.devices import describe, print_device
from anycl.cli.doctor_report import write_report
from anycl.cli.options import JsonOption
from anycl.cli.paths import output_path
from anycl.cli.saving import check_destination
from anycl.cli.self_test import self_test_in_child
from anycl.compiler.probes import unit_verdicts
from anycl.errors import DeviceError, InputError
from anycl.runtime import Device, devices, get_device
from anycl.runtime.discovery.advice import advice
from anycl.runtime.discovery.drivers import mapped_libraries
from anycl.runtime.discovery.search import discover

_REPORT_NAME = "anycl-report.json"


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _examine() -> dict[str, Any]:
    found = discover(refresh=True)
    return {
        "system": f"{platform.platform()}, Python {platform.python_version()}",
        "versions": {package: _version(package) for package in ("anycl", "numpy", "pyopencl")},
        "loader": next((path for path in mapped_libraries() if "/libOpenCL" in path), None),
        "cache": cache.describe(),
        "drivers": [
            {"library": driver.library or driver.name, "origin": driver.origin} for driver in found.drivers
        ],
        "devices": [describe(device) for device in devices()],
        "left_out": [asdict(item) for item in found.left_out],
        "advice": advice(found),
    }


def _print_section(title: str, lines: list[str]) -> None:
    if lines:
        print(f"\n{title}", *(line.replace("\n", "\n    ") for line in lines), sep="\n  ")


def _print(report: dict[str, Any]) -> None:
    print(f"System: {report['system']}")
    print(
        "Packages:",
        ", ".join(f"{name} {version or 'not installed'}" for name, version in report["versions"].items()),
    )
    print("Loader:", report["loader"] or ("none loaded" if sys.platform == "linux" else "pyopencl's"))
    print("Cache:", cache.summary(report["cache"]))
    _print_section("Drivers", [f"{driver['library']} ({driver['origin']})" for driver in report["drivers"]])
    print("\nDevices")
    for device in devices():
        print_device(device)
    _print_section("Left out", [f"{item['subject']}: {item['reason']}" for item in report["left_out"]])
    _print_section("Advice", report["advice"])


def _test(device: Device, *, show: bool) -> list[dict[str, Any]]:
    if show:
        print(f"\nSelf-test of {device.name}", flush=True)
    results = []
    for outcome in self_test_in_child(device):
        results.append({"device": device.name, **asdict(outcome)})
        if show:
            print(
                f"  {outcome.family:<17} {'ok' if outcome.passed else 'FAILED':<7} {outcome.detail}",
                flush=True,
            )
    return results


def _probe_units(device: Device, *, show: bool) -> list[dict[str, Any]]:
    verdicts = unit_verdicts(device, refresh=True)
    if show:
        _print_section(f"Matrix units of {device.name}", list(map(str, verdicts)))
    return [{"device": device.name, **asdict(verdict)} for verdict in verdicts]


def command(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help=f"For --report. Default: {_REPORT_NAME}.", callback=output_path
        ),
    ] = None,
    device: Annotated[
        str | None, typer.Option("--device", "-d", metavar="DEVICE", help="Self-test this device alone.")
    ] = None,
    wants_report: Annotated[
        bool,
        typer.Option(
            "--report", help="Also time each device, and write FILE for you to send. It names no one."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Try every driver afresh, self-test each device, and say what to install. Fails if a self-test does."""
    if file and not wants_report:
        raise InputError(f"{file} would be the name of a report: add --report")
    file = file or Path(_REPORT_NAME)
    if wants_report:
        check_destination(file)
    report = _examine()
    if not as_json:
        _print(report)
    tested = [get_device(device)] if device else discover().devices
    report["units"] = [verdict for each in tested for verdict in _probe_units(each, show=not as_json)]
    report["self_test"] = [result for each in tested for result in _test(each, show=not as_json)]
    if as_json:
        print(json.dumps(report, indent=2))
    if wants_report:
        print("\nTiming each device for the report", file=sys.stderr, flush=True)
        write_report(file, report, tested)
        print(f"Saved {file}. Nothing was sent.", file=sys.stderr if as_json else sys.stdout)
    if failed := [result for result in report["self_test"] if not result["passed"]]:
        raise DeviceError(
            "the self-test failed: " + "; ".join(f"{item['family']} on {item['device']}" for item in failed)
        )
