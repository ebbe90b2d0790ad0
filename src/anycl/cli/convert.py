"""`anycl convert`: a TFLite model or a Caffe net, saved as ONNX."""

from pathlib import Path
from typing import Annotated

import onnx
import typer

from anycl import tflite
from anycl.caffe import is_caffe
from anycl.caffe.net import convert
from anycl.cli import reports
from anycl.cli.options import JsonOption, WeightsOption
from anycl.cli.paths import input_path, output_path
from anycl.cli.saving import check_destination
from anycl.cli.shapes import shape_text
from anycl.errors import InputError, ModelError
from anycl.execution.model_files import open_model
from anycl.execution.saving import whole_file
from anycl.onnx.reader import decoded
from anycl.onnx.values import dtype_of


def _converted(net: Path, weights: Path | None) -> onnx.ModelProto:
    if is_caffe(net):
        return convert(net, weights=weights)
    if weights is not None:
        raise InputError("--weights is for a Caffe net, whose file's name ends in .prototxt")
    try:
        model = decoded(open_model(net)[0], tflite.CONVERTERS, net.name)
    except ModelError as error:
        raise ModelError(f"cannot convert {net}: {error}") from error
    if not isinstance(model, onnx.ModelProto):
        raise ModelError(f"{net} is ONNX already")
    return model


def command(
    net: Annotated[
        Path, typer.Argument(metavar="NET", help="A .tflite file, or a Caffe .prototxt.", callback=input_path)
    ],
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
    """Convert a TFLite model, or a Caffe net and its weights, to one standard ONNX file."""
    if output is None:
        output = Path(net.name.removesuffix(".txt") or "net").with_suffix(".onnx")
        if output.exists():
            raise InputError(f"{output} exists: to replace it, name it with -o")
    if is_caffe(output) or output.suffix.lower() == ".tflite":
        kind = "Caffe" if is_caffe(output) else "TFLite"
        raise InputError(f"will not write ONNX to {output}, which is named as a {kind} file")
    check_destination(output, sources=[net, weights])
    model = _converted(net, weights)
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
    for role, values, shapes in (
        ("Input", model.graph.input, inputs),
        ("Output", model.graph.output, outputs),
    ):
        for value, shape in zip(values, shapes.values(), strict=True):
            print(f"{role} {value.name}: {dtype_of(value.type.tensor_type.elem_type)} {shape_text(shape)}")
    print(f"Saved {output}")
