"""`anycl explain`: a model's plan."""

from typing import Annotated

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
from anycl.errors import DeviceError
from anycl.model import load


def command(
    source: ModelArgument,
    files: InputsArgument = None,
    shape: ShapeOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Compare each step with NumPy, and name the first that differs.")
    ] = False,
    weights: WeightsOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = "native",
    json: JsonOption = False,
) -> None:
    """Print a model's plan: its steps, what each fused, where it runs, and its memory.

    Inputs that are not given are random.
    """
    model = load(source, weights=weights, device=device, precision=precision)
    inputs = given_or_random_inputs(model, files or [], shape or [])
    explanation = model.explain(inputs)
    difference = model._check(inputs) if check else None
    if json:
        verdict = {"difference": difference} if check else {}
        reports.print_json(explanation.as_json() | reports.setting_json(model.device, inputs) | verdict)
    else:
        reports.print_setting(model.device, inputs)
        print(explanation)
        if check and not difference:
            on_numpy = model.device.kind == "numpy"
            print(
                "This device is the reference: nothing to compare."
                if on_numpy
                else "Every step matches NumPy."
            )
    if difference:
        raise DeviceError(difference)
