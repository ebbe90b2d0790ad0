"""Loading a model, and running it."""

import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from anycl import tflite
from anycl.array.context import is_tracing
from anycl.array.core import Array, from_numpy
from anycl.array.creation import astype
from anycl.caffe import is_caffe
from anycl.errors import DeviceError, InputError, ModelError
from anycl.execution.cache import checked_precision
from anycl.execution.model_files import Files
from anycl.execution.plan import StepReport
from anycl.graph.dtypes import computed_as
from anycl.onnx import feeds
from anycl.onnx import parameters as learning
from anycl.onnx.binding import check_supported
from anycl.onnx.inspection import Explanation, Inspection
from anycl.onnx.reader import read_model
from anycl.onnx.runner import GraphRunner
from anycl.onnx.setting import Setting
from anycl.onnx.structure import Definition, Graph, ValueInfo
from anycl.onnx.tasks import RUN_NUMBER
from anycl.onnx.values import Value, take_to_host
from anycl.runtime import Device, get_device

_log = logging.getLogger(__name__)
_PICKLE_VERSION = 1


class Model:
    """A network on one device. Get one from `anycl.load`. Several threads may run it at once."""

    def __init__(self, definition: Definition, files: Files, device: Device, precision: str) -> None:
        graph = definition.graph
        self.device = device
        self.inputs: list[ValueInfo] = [info for info in graph.inputs if info.name not in graph.constants]
        self.outputs: list[ValueInfo] = list(graph.outputs)
        self._definition, self._metadata = definition, definition.metadata
        self._setting = Setting(graph, files, device, checked_precision(precision))
        self._constants = self._setting.constants_of(graph)
        self._declared = {info.name: info for info in graph.inputs}
        self._output_names = tuple(info.name for info in graph.outputs)
        self._runners: dict[tuple[tuple[str, ...], frozenset[str], bool], GraphRunner] = {}

    def run(self, inputs: Any, *, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """NumPy arrays by name, from a dict of arrays, or from a bare array if there is one input."""
        results = self._run(inputs, outputs, keep=True)
        try:
            return take_to_host(results)
        except MemoryError as error:
            raise DeviceError(f"the host has no room for the model's outputs: {error}") from error

    def run_on_device(self, inputs: Any, *, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """As `run`, but it takes anycl arrays too, gives anycl arrays, and does not wait for them."""
        return {name: _detached(value) for name, value in self._run(inputs, outputs, keep=False).items()}

    def parameters(self) -> dict[str, Array]:
        """Copies of the weights that training may change, by name.

        16-bit ones are widened to float32, since they would round small updates away.
        """
        weights = learning.trainable(self._definition)
        return self._copies({name: x.astype(computed_as(x.dtype), copy=False) for name, x in weights.items()})

    def statistics(self) -> dict[str, Array]:
        """Copies of the batch norms' running means and variances. `apply` updates those that it is given."""
        return self._copies(learning.statistics(self._definition.graph))

    def apply(
        self,
        parameters: Mapping[str, Any],
        inputs: Any,
        *,
        outputs: Sequence[str] | None = None,
        training: bool = False,
    ) -> dict[str, Any]:
        """As `run_on_device`, with these weights in the place of the file's. It works under grad and jit.

        In `training`, dropout is on, and each batch norm uses the batch's statistics.
        """
        from anycl.array.custom_derivatives import stop_gradient
        from anycl.array.supplies import replace

        weights = self._checked_weights(parameters)
        updates = (
            {old: new for old, new in self._in_training[1].items() if old in weights} if training else {}
        )
        results = self._run(
            inputs, outputs, keep=False, weights=weights, updates=updates if training else None
        )
        for name, new in updates.items():
            replace(weights[name], stop_gradient(results.pop(new)))  # type: ignore[arg-type]
        return {name: _detached(value) for name, value in results.items()}

    def save(self, path: str | os.PathLike[str], parameters: Mapping[str, Any]) -> None:
        """Write the model as an ONNX file, with these weights in the place of its own."""
        from anycl.onnx.writer import write_model

        if is_caffe(path) or os.fspath(path).lower().endswith(".tflite"):
            raise InputError(f"will not write ONNX to {os.fspath(path)}, which is named as another format")
        weights = {name: np.asarray(x) for name, x in self._checked_weights(parameters).items()}
        write_model(Path(os.path.expanduser(path)), self._definition.graph, self._setting.files, weights)

    def _copies(self, weights: Mapping[str, np.ndarray]) -> dict[str, Array]:
        self._setting.before_reading_weights()
        return {name: from_numpy(value.copy(), self.device) for name, value in weights.items()}

    def _checked_weights(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(parameters, Mapping):
            raise InputError(
                f"parameters must be a dict of arrays by name, not a {type(parameters).__name__}"
            )
        weights = {}
        for name, given in parameters.items():
            if not isinstance(own := self._constants.get(name), Array):
                raise InputError(f"the model has no weight {name!r}; model.parameters() gives their names")
            # Statistics are updated in place, so they must not be rounded to a copy.
            is_widened = (
                getattr(given, "dtype", own.dtype) == computed_as(own.dtype) != own.dtype
                and name not in self._in_training[1]
            )
            info = ValueInfo(name, given.dtype if is_widened else own.dtype, own.shape)
            weight: Any = feeds.as_value(info, given, self.device, keep=False)
            weights[name] = astype(weight, own.dtype) if is_widened else weight
        return weights

    @cached_property
    def _in_training(self) -> tuple[Graph, dict[str, str]]:
        return learning.in_training(self._definition.graph)

    def map(self, batches: Iterable[Any], *, client: Any = None) -> Iterator[dict[str, Any]]:
        """As `run` on each batch, in order, while the next loads. `client` is a dask.distributed.Client."""
        from anycl.batching import map_batches

        return map_batches(self, batches, client)

    def _upload(self, inputs: Any) -> dict[str, Value]:
        """Checked inputs on the device, which no longer depend on the caller's arrays."""
        given, declared = self._by_name(inputs), self._declared
        return {name: feeds.as_value(declared[name], x, self.device, keep=False) for name, x in given.items()}

    def explain(self, inputs: Any) -> Explanation:
        """Run once, and say what each step does, where it runs, and how much memory the run takes."""
        return self._inspect(inputs, "explain").explanation

    def _profile(self, inputs: Any) -> list[tuple[StepReport, float]]:
        inspection = self._inspect(inputs, "profile")
        return list(zip(inspection.explanation.steps, inspection.seconds, strict=True))

    def _check(self, inputs: Any) -> str | None:
        """The first step whose result differs from the NumPy reference, if any does."""
        return self._inspect(inputs, "check").difference

    def _inspect(self, inputs: Any, mode: str) -> Inspection:
        return Inspection(lambda: self._run(inputs, None, keep=True), self.device, mode)

    def _run(
        self,
        inputs: Any,
        outputs: Sequence[str] | None,
        *,
        keep: bool,
        weights: Mapping[str, Value] | None = None,
        updates: Mapping[str, str] | None = None,
    ) -> dict[str, Value]:
        """With `updates`, the graph is that for training, and the new statistics are among the results."""
        given = self._by_name(inputs)
        names = self._output_names if outputs is None else self._chosen(outputs)
        setting, device = self._setting, self.device
        names += tuple(updates.values()) if updates else ()
        overridden = frozenset(filter(self._constants.__contains__, given)).union(weights or ())
        runner = self._runner(names, overridden, updates is not None)
        values = {
            name: feeds.as_value(self._declared[name], x, device, keep=keep) for name, x in given.items()
        }
        if weights is not None:
            from anycl.onnx.operators.random import traced_run_number

            values = {**weights, **values}
            if is_tracing() and RUN_NUMBER in runner.needed:
                values[RUN_NUMBER] = traced_run_number(device)
        for info in self.inputs:
            if info.name not in values:
                if not info.optional and (outputs is None or info.name in runner.needed):
                    raise InputError(f"input {info.name!r} is missing; {self._expectation()}")
                values[info.name] = None
        if device.kind == "numpy":
            setting.files.check_unchanged()
        try:
            results = runner(values)
        except InputError as error:
            if cause := feeds.disagreement(self.inputs, given):
                raise type(error)(f"{cause}, where they were expected to be equal ({error})") from error
            raise
        except MemoryError as error:
            raise DeviceError(f"the host has no room to run the model: {error}") from error
        if setting.has_read_weights:
            setting.has_read_weights = False
            setting.files.release_pages()
        return dict(zip(names, results, strict=True))

    def _expectation(self) -> str:
        listed = ", ".join(f"{info.name!r} ({feeds.describe(info)})" for info in self.inputs)
        return f"the model takes {listed or 'no inputs'}"

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if not isinstance(inputs, Mapping):
            if len(self.inputs) != 1:
                raise InputError(f"pass a dict of arrays by name: {self._expectation()}")
            return {self.inputs[0].name: inputs}
        for name in inputs:
            if name not in self._declared:
                raise InputError(f"there is no input {name!r}; {self._expectation()}")
        return inputs

    def _chosen(self, outputs: Sequence[str]) -> tuple[str, ...]:
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        for name in names:
            if name not in self._output_names:
                listed = ", ".join(map(repr, self._output_names))
                raise InputError(f"there is no output {name!r}; the model gives {listed}")
        return names

    def _runner(
        self, outputs: tuple[str, ...], overridden: frozenset[str], training: bool = False
    ) -> GraphRunner:
        """`overridden` are the constants that were given values."""
        if (key := (outputs, overridden, training)) not in self._runners:
            self._setting.name_weights()
            graph = self._in_training[0] if training else self._definition.graph
            constants = self._setting.constants_of(graph) | self._constants
            constants = {name: value for name, value in constants.items() if name not in overridden}
            labels = {
                name: [None if isinstance(size, int) and size else size or "?" for size in info.shape or ()]
                for name, info in self._declared.items()
            }
            runner = GraphRunner(graph, self._setting, constants, outputs, labels)  # type: ignore[arg-type]
            self._runners.setdefault(key, runner)
        return self._runners[key]

    def _on(self, device: Device | str | None = None, precision: str = "native") -> "Model":
        return Model(self._definition, self._setting.files, get_device(device), precision)

    def _source(self) -> Callable[[Device], "Model"]:
        """A picklable function that makes this model, weights included, on a device."""
        self._setting.files.check_unchanged()
        return partial(_restore, _PICKLE_VERSION, self._definition, self._setting.precision)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._source(), _DeviceName(self.device))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(info.name for info in infos) for infos in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs}) on {self.device.name}>"


def _detached(value: Value) -> Any:
    """The caller may write to its results, which must then not be our constants or its own inputs."""
    if isinstance(value, tuple):
        return [_detached(item) for item in value]
    if isinstance(value, Array):
        return value.like(value.node)
    return value.copy() if isinstance(value, np.ndarray) else value


class _DeviceName:
    """Pickles as a device, which is the default one in a process that lacks it."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return _device_or_default, (pickle.loads, (pickle.dumps(self._device),))


def _device_or_default(find: Callable[..., Device], arguments: tuple[Any, ...]) -> Device:
    try:
        return find(*arguments)
    except DeviceError:
        device = get_device()
        _log.warning("This process lacks the device that the model was on, so it runs on %s.", device.name)
        return device


def _restore(version: int, definition: Definition, precision: str, device: Device) -> Model:
    if version != _PICKLE_VERSION:
        raise ModelError("the model was pickled by another version of anycl; load it from its file")
    return Model(definition, Files(), device, precision)


def _unpickle(source: Callable[[Device], Model], device: Device) -> Model:
    return source(device)


def _from_pytorch(source: Any) -> Any:
    """The ONNX form of what `torch.export` or `torch.onnx.export` returns, or None for any other source."""
    if not any(kind.__module__.startswith("torch.") for kind in type(source).__mro__):
        return None
    torch = sys.modules["torch"]
    if isinstance(source, torch.nn.Module):
        raise InputError(
            "a PyTorch module must be exported first: torch.export.export(module, example_inputs)"
        )
    if isinstance(source, torch.export.ExportedProgram):
        try:
            source = torch.onnx.export(source, dynamo=True, verbose=False)
        except (torch.onnx.OnnxExporterError, ImportError) as error:
            raise ModelError(f"cannot load the exported program: {error}") from error
    return source.model_proto if isinstance(source, torch.onnx.ONNXProgram) else None


def load(
    source: Any,
    *,
    device: Device | str | None = None,
    precision: str = "native",
    weights: str | os.PathLike[str] | None = None,
) -> Model:
    """Load an ONNX model from a path, bytes, an onnx.ModelProto or "hf:owner/repo[@revision]/path/file.onnx".

    `precision` is "native", or "tf32" or "float16" to let products and convolutions round their inputs.
    "float16-fast" also lets them make short sums in float16.
    A TFLite file is converted. So is a Caffe .prototxt: `weights` is its .caffemodel, by default the one
    beside it. PyTorch's ExportedProgram and ONNXProgram are taken as they are.
    """
    converted = _from_pytorch(source)
    if weights is not None and not is_caffe(source):
        raise InputError("weights are for a Caffe net, whose file's name ends in .prototxt")
    if is_caffe(source):
        from anycl.caffe.net import convert

        converted = convert(source, weights=weights)
    try:
        definition, files = read_model(source if converted is None else converted, tflite.CONVERTERS)
        check_supported(definition.graph)
    except (ModelError, MemoryError) as error:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
        raise ModelError(f"cannot load {name}: {error}") from error
    return Model(definition, files, get_device(device), precision)
