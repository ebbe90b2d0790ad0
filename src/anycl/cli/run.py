"""`anycl run`: a model on files, or on a folder of them."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from anycl.cli import reports
from anycl.cli.inputs import describe_inputs, read_inputs
from anycl.cli.labels import best_classes, read_labels, scores_output
from anycl.cli.options import (
    DeviceOption,
    InputsArgument,
    JsonOption,
    ModelArgument,
    PrecisionOption,
    WeightsOption,
)
from anycl.cli.paths import input_path, output_path, split_argument
from anycl.cli.pictures import PictureOptions
from anycl.cli.saving import check_array_destination, check_destination, save_arrays, standard_array
from anycl.errors import InputError
from anycl.model import Model, load

_MOST_ROWS_SHOWN = 32


def _option(name: str, metavar: str | None, text: str, **settings: Any) -> Any:
    return typer.Option(*name.split(), metavar=metavar, help=text, **settings)


def command(
    source: ModelArgument,
    files: InputsArgument = None,
    output: Annotated[
        Path | None,
        _option(
            "--output -o",
            "PATH",
            "Save as .npy or .npz. For a folder, the results' folder.",
            callback=output_path,
        ),
    ] = None,
    only: Annotated[list[str] | None, _option("--only", "NAME", "Compute this output, not all.")] = None,
    labels: Annotated[
        Path | None, _option("--labels", "FILE", "Class names, one a line, or JSON.", callback=input_path)
    ] = None,
    top: Annotated[int, _option("--top", "N", "How many classes to show.", min=1)] = 5,
    resize: Annotated[
        str | None, _option("--resize", "HxW", "Pictures: their size. Default: the model's, else their own.")
    ] = None,
    crop: Annotated[
        str | None,
        _option("--crop", "HxW", "Pictures: resize in proportion, and keep this much of the centre."),
    ] = None,
    bgr: Annotated[
        bool, _option("--bgr", None, "Pictures: put blue first, as most Caffe nets expect.")
    ] = False,
    white: Annotated[
        float | None, _option("--white", "VALUE", "Pictures: the value of white, such as 255. Default: 1.")
    ] = None,
    mean: Annotated[str, _option("--mean", "A,B,C", "Pictures: subtract this from the channels.")] = "0",
    std: Annotated[str, _option("--std", "A,B,C", "Pictures: then divide them by this.")] = "1",
    batch_size: Annotated[int, _option("--batch-size", "N", "Folders: files in a batch.", min=1)] = 32,
    workers: Annotated[
        int | None, _option("--workers", "N", "Folders: start a local Dask cluster.", min=1)
    ] = None,
    scheduler: Annotated[
        str | None, _option("--scheduler", "ADDRESS", "Folders: join a Dask cluster.")
    ] = None,
    restart: Annotated[bool, _option("--restart", None, "Folders: do every file again.")] = False,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = "native",
    json: JsonOption = False,
) -> None:
    """Run a model on pictures or arrays, and print the result.

    Given a folder, run it on every picture and array in there, and write one result each into the folder
    named by -o. The same command resumes a job that was interrupted.
    """
    files = files or []
    pictures = PictureOptions.parse(resize=resize, crop=crop, bgr=bgr, white=white, mean=mean, std=std)
    names = read_labels(labels) if labels else None
    if len(files) == 1 and Path(files[0]).is_dir():
        from anycl.cli.folders.clusters import Cluster
        from anycl.cli.folders.job import Job
        from anycl.cli.folders.work import Recipe

        if output is None:
            raise InputError(f"{files[0]} is a folder: name a folder for the results with -o")
        cluster = Cluster.choose(workers=workers, scheduler=scheduler, device=device)
        # With a cluster, this process only describes the model, and leaves the devices to the workers.
        model = load(source, weights=weights, device="numpy" if cluster else device, precision=precision)
        recipe = Recipe(pictures, _chosen_outputs(model, only), batch_size)
        job = Job(model, recipe, Path(files[0]), output, names, cluster)
        job.run(restart=restart)
        job.report(json=json)
        raise typer.Exit(1 if job.failures else 0)
    if workers or scheduler or restart:
        raise InputError("--workers, --scheduler and --restart are for a folder of inputs")
    if output:
        check_destination(output, sources=[source, *(split_argument(file)[1] for file in files)])

    model = load(source, weights=weights, device=device, precision=precision)
    chosen = _chosen_outputs(model, only)
    if output:
        check_array_destination(output, chosen)
    if model.inputs and not files:
        raise InputError(f"give the model's inputs as pictures, .npy or .npz: {describe_inputs(model)}")
    inputs = read_inputs(model, files, pictures)
    outputs = model.run(inputs, outputs=chosen)
    classes = {}
    if names is not None:
        name = scores_output(outputs, names)
        classes[name] = best_classes(outputs[name], names, top)
    if output:
        save_arrays(output, outputs)
    if json:
        described = {
            name: _output_json(value, classes.get(name), values=not output) for name, value in outputs.items()
        }
        reports.print_json(reports.setting_json(model.device, inputs) | {"outputs": described})
        return
    reports.print_setting(model.device, inputs)
    for name, value in outputs.items():
        _print_output(name, value, classes.get(name))
    if output:
        print(f"Saved {output}")


def _chosen_outputs(model: Model, only: list[str] | None) -> list[str]:
    names = [spec.name for spec in model.outputs]
    if unknown := [name for name in only or () if name not in names]:
        raise InputError(f"the model has no output {unknown[0]!r}. It has {', '.join(names)}")
    return list(dict.fromkeys(only or names))


def _output_json(value: Any, classes: list[Any] | None, *, values: bool) -> dict[str, Any]:
    described = reports.array_json(value) if isinstance(value, np.ndarray) else {}
    return described | ({"classes": classes} if classes else {}) | ({"values": value} if values else {})


def _print_output(name: str, value: Any, classes: list[list[dict[str, Any]]] | None) -> None:
    if not isinstance(value, np.ndarray):
        print(f"Output {name}: {value}")
        return
    array, summary = standard_array(value), ""
    if array.size > 1 and array.dtype.kind in "fiu" and not classes:
        with np.errstate(all="ignore"):
            summary = (
                f", from {array.min():.6g} to {array.max():.6g}, mean {array.mean(dtype=np.float64):.6g}"
            )
    print(f"Output {name}: {reports.array_text(value)}{summary}")
    if not classes:
        # Axes of size one only add brackets, and a large array is shown by its ends.
        shown = array.squeeze() if array.size <= 100 or array.squeeze().ndim <= 2 else array.ravel()
        print(" ", np.array2string(shown, max_line_width=100, precision=5, threshold=100, prefix="  "))
        return
    for index, row in enumerate(classes[:_MOST_ROWS_SHOWN]):
        if len(classes) > 1:
            print(f"  Row {index}")
        for entry in row:
            print(f"  {entry['probability']:8.2%}  {entry['label']}")
    if len(classes) > _MOST_ROWS_SHOWN:
        print(f"  ... and {len(classes) - _MOST_ROWS_SHOWN} more rows, which --json gives")
