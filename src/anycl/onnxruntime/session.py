"""InferenceSession, and what it says of its model."""

import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from anycl.errors import Error, InputError
from anycl.model import Model, load
from anycl.onnx.structure import ValueInfo
from anycl.onnxruntime.files import assembled, write_copy
from anycl.onnxruntime.options import RunOptions, SessionOptions
from anycl.onnxruntime.values import IOBinding, OrtValue, tensor_type, type_name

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
            if isinstance(provider_options, Mapping):
                raise InputError("provider_options must be a list, with a dict for each provider")
            options = dict(options or dict(enumerate(provider_options or ())).get(place) or {})
            if unknown := options.keys() - {"device", "precision"}:
                raise InputError(f"{name} takes the options device and precision, not {min(unknown)!r}")
            return options
    return {}


def _unwrapped(feed: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(feed, Mapping):
        raise InputError(f"the inputs must be a dict of arrays by name, got {type(feed).__name__}")
    return {name: value._content if isinstance(value, OrtValue) else value for name, value in feed.items()}


def _described(info: ValueInfo, sizes: Mapping[Any, int]) -> NodeArg:
    kind, shape = tensor_type(info.dtype), [sizes.get(size, size) for size in info.shape or ()]
    if info.keys is not None:
        kind = f"map({type_name(info.keys)},{kind})"
    if info.sequence:
        kind, shape = f"seq({kind})", []
    return NodeArg(info.name, f"optional({kind})" if info.optional else kind, shape)


class InferenceSession:
    """A model on anycl's default device, or on the one in the options of "AnyclExecutionProvider".

    Programs read the attributes with one underscore, which are ONNX Runtime's. Ours have two, so that those
    of a subclass cannot clash with them.
    """

    _seed: ClassVar[int | None] = None

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **others: Any,
    ) -> None:
        options = self._sess_options = sess_options or SessionOptions()
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers, self.__options = list(PROVIDERS), _our_options(providers, provider_options)
        source = assembled(path_or_bytes, options) if options._initializers else path_or_bytes
        self.__use(model := load(source, **self.__options))
        graph = model._definition.graph
        self._inputs_meta, self._outputs_meta, self._overridable_initializers = (
            [_described(info, options._sizes) for info in infos]
            for infos in (model.inputs, model.outputs, [x for x in graph.inputs if x.name in graph.constants])
        )
        self._model_meta = ModelMetadata(dict(model._metadata), **model._definition.header)
        if options.optimized_model_filepath:
            write_copy(path_or_bytes, options)
        if options.enable_profiling:
            _log.warning("anycl writes no profile here; `anycl bench --trace` writes one.")

    def __use(self, model: Model) -> None:
        self.__model = model
        if isinstance(getattr(self, "model", model), Model):
            self.model = model
        if InferenceSession._seed is not None:
            model._setting.seeds.seed(InferenceSession._seed)
        ours = {"device": model.device.name, "precision": model._setting.precision}
        self._provider_options = {PROVIDERS[0]: ours, PROVIDERS[1]: {}}

    def _synchronize_device(self) -> None:
        self.__model.device.synchronize()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        options = _our_options(providers, provider_options)
        if options and options != self.__options:
            self.__use(self.__model._on(**options))
            self.__options = options

    def disable_fallback(self) -> None:
        """anycl never falls back."""

    enable_fallback = disable_fallback

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def end_profiling(self) -> str:
        return ""

    def __names(self, output_names: Sequence[str] | None, run_options: RunOptions | None) -> Sequence[str]:
        if run_options is not None and run_options.terminate:
            raise Error("the run was stopped by RunOptions.terminate")
        if isinstance(output_names, str):
            raise InputError(f"output_names must be a list, such as [{output_names!r}]")
        return output_names or self.__model._output_names

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        names = self.__names(output_names, run_options)
        results = self.__model.run(_unwrapped(input_feed), outputs=names)
        return [results[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self.__names(output_names, run_options)
        results = self.__model.run_on_device(_unwrapped(input_dict_ort_values), outputs=names)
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
            except Exception as error:  # whatever it is, the caller is waiting for the callback
                results, problem = [], str(error) or type(error).__name__
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._targets:
            raise InputError("bind at least one output")
        names = self.__names(list(iobinding._targets), run_options)
        iobinding._receive(self.__model.run_on_device(_unwrapped(iobinding._inputs), outputs=names))
