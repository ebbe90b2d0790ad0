"""`anycl convert`: a Caffe net, saved as ONNX."""

from pathlib import Path
from typing import Annotated

import typer

from anycl.caffe import is_caffe
from anycl.caffe.net import convert
from anycl.cli import reports
from anycl.cli.options import JsonOption, WeightsOption
from anycl.cli.paths import input_path, output_path
from anycl.cli.saving import check_destination, whole_file
from anycl.cli.shapes import shape_text
from anycl.errors import InputError


def command(
    net: Annotated[Path, typer.Argument(metavar="NET", help="A Caffe .prototxt.", callback=input_path)],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Default: the net's name with .onnx, in this folder.",
            callback=output_path,
        ),
    ] = None,
    weights: WeightsOption = None,
    json: JsonOption = False,
) -> None:
    """Convert a Caffe net and its weights to one standard ONNX file."""
    if output is None:
        output = Path(net.name.removesuffix(".txt") or "net").with_suffix(".onnx")
        if output.exists():
            raise InputError(f"{output} exists: to replace it, name it with -o")
    if is_caffe(output):
        raise InputError(f"will not write ONNX to {output}, which is named as a Caffe file")
    check_destination(output, sources=[net, weights])
    model = convert(net, weights=weights)
    with whole_file(output) as file:
        file.write(model.SerializeToString())
    inputs, outputs = (
        {
            value.name: [
                size.dim_value or size.dim_param or None for size in value.type.tensor_type.shape.dim
            ]
            for value in values
        }
        for values in (model.graph.input, model.graph.output)
    )
    if json:
        reports.print_json({"path": str(output), "inputs": inputs, "outputs": outputs})
        return
    for role, shapes in (("Input", inputs), ("Output", outputs)):
        for name, shape in shapes.items():
            print(f"{role} {name}: float32 {shape_text(shape)}")
    print(f"Saved {output}")
