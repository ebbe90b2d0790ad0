"""InferenceSession, and what it says of its model."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from anycl.errors import Error, InputError
from anycl.model import load
from anycl.onnx.structure import ValueInfo
from anycl.onnxruntime.options import RunOptions, SessionOptions
from anycl.onnxruntime.values import IOBinding, OrtValue, tensor_type

PROVIDERS = ("AnyclExecutionProvider", "CPUExecutionProvider")

_log = logging.getLogger(__name__)


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str


def _our_options(providers: Sequence[Any] | None, provider_options: Sequence[Any] | None) -> dict[str, Any]:
    """Other providers are ignored: most programs name the CPU's out of habit, not to stay off the GPU."""
    for place, provider in enumerate(providers or ()):
        name, options = (provider, None) if isinstance(provider, str) else provider
        if name == PROVIDERS[0]:
            options = dict(options or (provider_options[place] if provider_options else {}))
            if unknown := options.keys() - {"device", "precision"}:
                raise InputError(f"{name} takes the options device and precision, not {min(unknown)!r}")
            return options
    return {}


def _unwrapped(feed: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(feed, Mapping):
        raise InputError(f"the inputs must be a dict of arrays by name, got {type(feed).__name__}")
    return {name: value._content if isinstance(value, OrtValue) else value for name, value in feed.items()}


class InferenceSession:
    """A model on anycl's default device, or on the one in the options of "AnyclExecutionProvider"."""

    _seed: ClassVar[int | None] = None

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **others: Any,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        self._options = _our_options(providers, provider_options)
        self._model_path = None if isinstance(path_or_bytes, bytes) else path_or_bytes
        self.model = load(path_or_bytes, **self._options)
        if self._seed is not None:
            self.model._setting.seeds.seed(self._seed)
        if self._sess_options.optimized_model_filepath:
            _log.warning(
                "anycl writes no optimised model to %s.", self._sess_options.optimized_model_filepath
            )
        if self._sess_options.enable_profiling:
            _log.warning("anycl writes no profile here; `anycl bench --trace` writes one.")

    def _described(self, infos: Sequence[ValueInfo]) -> list[NodeArg]:
        sizes: dict[Any, int] = self._sess_options._sizes
        described = []
        for info in infos:
            kind = f"seq({tensor_type(info.dtype)})" if info.sequence else tensor_type(info.dtype)
            shape = [] if info.sequence else [sizes.get(size, size) for size in info.shape or ()]
            described.append(NodeArg(info.name, f"optional({kind})" if info.optional else kind, shape))
        return described

    def get_inputs(self) -> list[NodeArg]:
        return self._described(self.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._described(self.model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self.model._definition.graph
        return self._described([info for info in graph.inputs if info.name in graph.constants])

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.model._metadata), **self.model._definition.header)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(PROVIDERS)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        ours = {"device": self.model.device.name, "precision": self.model._setting.precision}
        return {PROVIDERS[0]: ours, PROVIDERS[1]: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        options = _our_options(providers, provider_options)
        if options and options != self._options:
            self.model, self._options = self.model._on(**options), options

    def disable_fallback(self) -> None:
        """anycl never falls back."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        return ""

    def _names(self, output_names: Sequence[str] | None, run_options: RunOptions | None) -> Sequence[str]:
        if run_options is not None and run_options.terminate:
            raise Error("the run was stopped by RunOptions.terminate")
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list, such as [{output_names!r}]")
        return output_names or self.model._output_names

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        names = self._names(output_names, run_options)
        results = self.model.run(_unwrapped(input_feed), outputs=names)
        return [results[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._names(output_names, run_options)
        results = self.model.run_on_device(_unwrapped(input_dict_ort_values), outputs=names)
        return [OrtValue(results[name]) for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` from another thread. `error` is text, or empty."""

        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._targets:
            raise InputError("bind at least one output")
        names = self._names(list(iobinding._targets), run_options)
        iobinding._receive(self.model.run_on_device(_unwrapped(iobinding._inputs), outputs=names))
