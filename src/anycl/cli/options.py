"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from anycl.cli.paths import input_files, input_path, model_source

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An .onnx or .tflite file, a Caffe .prototxt, or hf:owner/repo/path/file.onnx.",
        callback=model_source,
    ),
]
InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT",
        help="Pictures, .npy or .npz files, in the order of the model's inputs or as NAME=FILE.",
        callback=input_files,
    ),
]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        "-d",
        metavar="DEVICE",
        help="gpu, gpu:1, accelerator, cpu, numpy, or part of a name. Default: ANYCL_DEVICE, else the best.",
    ),
]
PrecisionOption = Annotated[
    str, typer.Option("--precision", metavar="PRECISION", help="native, tf32, float16 or float16-fast.")
]
WeightsOption = Annotated[
    Path | None,
    typer.Option(
        "--weights",
        metavar="FILE",
        help="A Caffe net's .caffemodel. Default: the one beside it.",
        callback=input_path,
    ),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="[NAME=]1x3x224x224",
        help="The shape of a random input. Without a name, of every input that has as many axes.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
