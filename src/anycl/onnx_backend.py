"""ONNX's backend interface: `prepare(model).run(inputs)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import defs, helper
from onnx.backend import base

from anycl.errors import DeviceError, InputError, ModelError
from anycl.model import Model, load
from anycl.runtime import Device, get_device

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._names = [info.name for info in model.outputs]
        self._outputs = base.namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, from inputs in a list or a dict, or from one array."""
        if isinstance(inputs, list | tuple):
            model = self.model
            infos = model.inputs if len(inputs) <= len(model.inputs) else model._definition.graph.inputs
            if len(inputs) > len(infos):
                raise InputError(f"got {len(inputs)} inputs, but {model._expectation()}")
            inputs = {info.name: value for info, value in zip(infos, inputs, strict=False)}
        results = self.model.run(inputs)
        return self._outputs(*[results[name] for name in self._names])


def _device(spec: Device | str | None) -> Device:
    # The interface's "CPU" is only its default, so it leaves the choice to anycl. Its "CUDA" is any GPU.
    if isinstance(spec, str) and spec.startswith("CUDA"):
        return get_device(spec.replace("CUDA", "gpu"))
    return get_device(None if spec == "CPU" else spec)


def supports_device(device: Device | str) -> bool:
    try:
        _device(device)
    except DeviceError:
        return False
    return True


def is_compatible(model: Any, device: Device | str | None = "CPU", **options: Any) -> bool:
    """Whether the model loads."""
    try:
        prepare(model, device, **options)
    except (DeviceError, ModelError):
        return False
    return True


def prepare(
    model: Any, device: Device | str | None = "CPU", *, precision: str = "native", **options: Any
) -> PreparedModel:
    """`device` is as in `anycl.get_device`, except that "CPU" means the default device and "CUDA" a GPU."""
    return PreparedModel(load(model, device=_device(device), precision=precision))


def run_model(
    model: Any, inputs: Any, device: Device | str | None = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Any, device: Device | str | None = "CPU", outputs_info: Any = None, **options: Any
) -> tuple[Any, ...]:
    """Run one NodeProto, in the opset `opset_version` or else the newest."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=False))
    declared = [
        helper.make_tensor_sequence_value_info(name, 0, None)
        if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value)
        else helper.make_empty_tensor_value_info(name)
        for name, value in inputs.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    opset = options.get("opset_version", 1 if node.domain else defs.onnx_opset_version())
    graph = helper.make_graph([node], "node", declared, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
    return run_model(model, inputs, device, **options)
