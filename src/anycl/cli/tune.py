"""`anycl tune`: search for the fastest kernels, and export or import the results."""

from pathlib import Path
from typing import Annotated, Any

import typer

from anycl.cli import reports, terminal
from anycl.cli.inputs import given_or_random_inputs
from anycl.cli.options import DeviceOption, JsonOption, PrecisionOption, ShapeOption, WeightsOption
from anycl.cli.paths import input_path, model_source, output_path
from anycl.cli.saving import check_destination
from anycl.errors import DeviceError, InputError
from anycl.execution.saving import whole_file
from anycl.model import load
from anycl.runtime import OpenCLDevice, get_device, tuning_files
from anycl.tuner.supervisor import Progress, tune
from anycl.tuner.workloads import ModelWorkload, Workload, general_products


def command(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODEL]", help="Tune for this model. Default: common products.", callback=model_source
        ),
    ] = None,
    budget: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="Stop after this long.")] = 300,
    shape: ShapeOption = None,
    export: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write all your results to FILE, instead of tuning.", callback=output_path
        ),
    ] = None,
    import_: Annotated[
        Path | None,
        typer.Option(
            "--import",
            metavar="FILE",
            help="Add the results in FILE, instead of tuning.",
            callback=input_path,
        ),
    ] = None,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = "native",
    json: JsonOption = False,
) -> None:
    """Search for the fastest kernels on a device. Results apply to every model that is loaded afterwards."""
    if export or import_:
        if source:
            raise InputError("--export and --import do not tune, so they take no model")
        counts = _exchange(export, import_)
        reports.print_json(counts) if json else print(
            *[f"{count} results {verb}." for verb, count in counts.items()]
        )
        return
    chosen = get_device(device)
    if not isinstance(chosen, OpenCLDevice):
        raise DeviceError("only OpenCL devices can be tuned, and this is NumPy; see `anycl doctor`")
    workloads: list[Workload] = general_products(precision)
    if source:
        inputs = given_or_random_inputs(load(source, weights=weights, device=chosen), [], shape or [])
        workloads = [ModelWorkload(source, weights and str(weights), inputs, precision)]  # type: ignore[arg-type]
    progress, interrupted = Progress(), False
    with terminal.progress_bar(transient=True) as bar:
        task = bar.add_task("Tuning", total=None)

        def changed() -> None:
            bar.update(task, completed=len(progress.tuned), total=progress.total or None)

        try:
            # A CPU's tiles follow from its registers, which leaves only the multiply-add form to choose.
            tune(chosen, workloads if chosen.capabilities.uses_work_groups else [], budget, progress, changed)
        except KeyboardInterrupt:
            interrupted = True
    report = _report(chosen, progress)
    reports.print_json(report) if json else _print_report(report)
    if interrupted:
        raise typer.Exit(130)


def _exchange(export: Path | None, import_: Path | None) -> dict[str, int]:
    counts = {}
    if import_:
        entries = tuning_files.parse(import_.read_bytes(), str(import_))
        tuning_files.save(entries)
        counts["imported"] = len(entries)
    if export:
        check_destination(export, sources=[])
        with whole_file(export) as file:
            file.write(tuning_files.text_of(tuning_files.user_entries()).encode())
        counts["exported"] = len(tuning_files.user_entries())
    return counts


def _report(device: OpenCLDevice, progress: Progress) -> dict[str, Any]:
    results = [
        {
            "kind": tuned.entry.kind,
            "extents": tuned.entry.extents,
            "uses": tuned.uses,
            "choice": tuned.entry.choice,
            "parts": tuned.entry.split_k,
            "before_ms": tuned.seconds_before * 1e3,
            "after_ms": tuned.seconds_after * 1e3,
            "rejected": tuned.rejected,
        }
        for tuned in progress.tuned
    ]
    return {
        "device": device.name,
        "finished": progress.finished,
        "multiply_add": progress.multiply_add,
        "results": results,
    }


def _print_report(report: dict[str, Any]) -> None:
    print(f"Device: {report['device']}\nMultiply-add form: {report['multiply_add'] or 'not reached'}")
    for result in report["results"]:
        sizes = "x".join(map(str, result["extents"]))
        times = f"{result['before_ms']:.3f} -> {result['after_ms']:.3f} ms"
        print(f"  {result['kind']} {sizes}: {times}, {result['choice']}")
        for choice in result["rejected"]:
            print(f"    rejected for a wrong result: {choice}")
    before, after = (
        sum(result["uses"] * result[key] for result in report["results"]) for key in ("before_ms", "after_ms")
    )
    if after:
        print(f"In all: {before:.3f} -> {after:.3f} ms, which is {before / after:.2f} times as fast.")
    if not report["finished"]:
        print("Stopped early. The results so far are saved.")
