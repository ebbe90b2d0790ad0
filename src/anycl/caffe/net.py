"""Converts a whole net: chooses the layers that run, connects them, and names the inputs and outputs."""

import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import anycl.caffe.layers  # noqa: F401
from anycl.caffe.files import FieldPath, blob_array, find_weights, read_net, read_weights
from anycl.caffe.inputs import DATA_LAYERS, Inputs
from anycl.caffe.layer import CONVERTERS, Converter, Layer, type_key
from anycl.caffe.schema import INERT_FIELDS, OPTIONS, PROTOTXT, LegacyType, Phase
from anycl.errors import ModelError
from anycl.onnx.builder import Graph, Value

_MEASURES = ("accuracy", "detectionevaluate", "hdf5output")


def convert(
    path: str | os.PathLike[str], *, weights: str | os.PathLike[str] | None = None
) -> onnx.ModelProto:
    """The net in a .prototxt as an ONNX model, as Caffe runs it in the TEST phase."""
    path = Path(os.path.expanduser(path))
    net, outside_fields, layer_fields = read_net(path)
    running = [
        (layer, fields)
        for layer, fields in zip(net.layer or net.layers, layer_fields, strict=True)
        if _runs(layer, net.state)
    ]
    if faults := _unsupported(outside_fields, running):
        raise ModelError(f"{path} uses what anycl does not support: {'; '.join(faults)}")
    conversion = _Conversion(net, [layer for layer, _ in running], _Weights(path, weights))
    for layer, _ in running:
        try:
            conversion.add(layer)
        except (ModelError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(f"{path}: layer {layer.name!r} ({type_name(layer)}): {error}") from None
    return conversion.finish(net.name or path.stem)


def type_name(layer: Any) -> str:
    return layer.type if isinstance(layer.type, str) else LegacyType(layer.type).name


def kind_of(layer: Any) -> str:
    return type_key(type_name(layer))


def _runs(layer: Any, state: Any) -> bool:
    """Losses and other measures need labels, so they are left out; what they measured becomes an output."""
    if kind_of(layer).endswith("loss") or kind_of(layer) in _MEASURES:
        return False
    return is_included(layer, state, Phase.TEST)


def is_included(layer: Any, state: Any, phase: Phase) -> bool:
    def meets(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(rule.stage) <= set(state.stage)
            and not set(rule.not_stage) & set(state.stage)
        )

    return any(map(meets, layer.include)) if layer.include else not any(map(meets, layer.exclude))


def shared_names(layer: Any) -> list[str]:
    """For each of its weights, the name under which layers share it, if any."""
    return [entry if isinstance(entry, str) else entry.name for entry in layer.param]


def weights_name(layer: Any, number: int) -> str:
    shared = "".join(shared_names(layer)[number : number + 1])
    return f"{shared}/shared" if shared else f"{layer.name}/{number}"


def converted(converter: Converter, layer: Layer, bottoms: list[Value]) -> list[Value]:
    try:
        inspect.signature(converter.function).bind(layer, *bottoms)
    except TypeError:
        raise ModelError(f"it cannot take {len(bottoms)} bottoms") from None
    result = converter.function(layer, *bottoms)
    return [result] if isinstance(result, Value) else list(result)


def _unsupported(outside_fields: set[FieldPath], running: list[tuple[Any, set[FieldPath]]]) -> list[str]:
    """Every unknown layer type and field, each once."""
    users: dict[str, list[str]] = {}
    for layer, fields in running:
        if converter := CONVERTERS.get(kind_of(layer)):
            # Caffe lets a layer carry another type's options, and ignores them.
            read = [path for path in fields if path[0] not in OPTIONS or path[0] == converter.options_name]
            faults = [f"the field {name}" for name in unknown_fields(read, PROTOTXT["layer"][0])]
        elif ("layer",) in fields:
            faults = ["the format of before 2014, which Caffe's upgrade_net_proto_text converts"]
        elif kind_of(layer) in ("input", "silence", *DATA_LAYERS):
            faults = []
        else:
            faults = [f"the layer type {type_name(layer)!r}"]
        for fault in faults:
            users.setdefault(fault, []).append(layer.name)
    return [f"the field {name}" for name in unknown_fields(outside_fields, PROTOTXT)] + [
        f"{fault} (in {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
        for fault, names in users.items()
    ]


def unknown_fields(
    paths: Iterable[FieldPath], schema: dict[str, Any], inert: frozenset[str] = INERT_FIELDS
) -> list[str]:
    unknown = set()
    for path in paths:
        scope: Any = schema
        for depth, name in enumerate(path):
            if name in inert or not isinstance(scope, dict):
                break
            if name not in scope:
                unknown.add(".".join(path[: depth + 1]))
                break
            scope = scope[name][0] if isinstance(scope[name], list) else scope[name]
    return sorted(unknown)


class _Weights:
    """Each layer's weights. The .caffemodel is looked for only when a layer needs it."""

    def __init__(self, net_path: Path, path: str | os.PathLike[str] | None) -> None:
        self._net_path = net_path
        self._named = None if path is None else read_weights(Path(os.path.expanduser(path)))
        self._shared: dict[str, np.ndarray] = {}
        self._seen: Counter[str] = Counter()

    @cached_property
    def _saved(self) -> dict[str, list[list[np.ndarray]]]:
        return read_weights(find_weights(self._net_path)) if self._named is None else self._named

    def of(self, layer: Any) -> list[np.ndarray]:
        names = shared_names(layer)
        saved = {} if layer.blobs and self._named is None else self._saved
        if namesakes := saved.get(layer.name):
            arrays = namesakes[min(self._seen[layer.name], len(namesakes) - 1)]
            self._seen[layer.name] += 1
        elif layer.blobs:
            arrays = [blob_array(blob, layer.name) for blob in layer.blobs]
        else:
            arrays = [self._shared[name] for name in names if name in self._shared]
        self._shared.update((name, array) for name, array in zip(names, arrays, strict=False) if name)
        return arrays


class _Conversion:
    def __init__(self, net: Any, layers: list[Any], weights: _Weights) -> None:
        self._graph = Graph()
        self._weights = weights
        self._inputs = Inputs(
            self._graph, sequences=any(kind_of(layer) in ("lstm", "rnn") for layer in layers)
        )
        # A layer that works in place replaces its blob's entry.
        self._blobs = self._inputs.of_net(net)
        self._unread: dict[str, str] = {}
        self._parameters: dict[str, Value] = {}

    def _parameter(
        self, layer: Any, number: int, shape: tuple[Any, ...], saved: Callable[..., np.ndarray]
    ) -> Value:
        name, array = weights_name(layer, number), saved(*shape)
        while (known := self._parameters.get(name)) and not (
            name.endswith("/shared") and np.array_equal(known.array, array)  # type: ignore[arg-type]
        ):
            name += "'"
        return known or self._parameters.setdefault(name, self._graph.value(array))

    def add(self, layer: Any) -> None:
        self._graph.scope = layer.name
        if kind_of(layer) == "input":
            self._blobs |= self._inputs.declare(layer.top, [shape.dim for shape in layer.input_param.shape])
            return
        if kind_of(layer) in DATA_LAYERS:
            self._blobs |= self._inputs.of_data_layer(layer, kind_of(layer))
            return
        for name in layer.bottom:
            self._unread.pop(name, None)
        if kind_of(layer) != "silence":
            self._blobs.update(zip(layer.top, self._tops(layer), strict=True))
            self._unread.update(dict.fromkeys(layer.top, layer.name))

    def _tops(self, layer: Any) -> list[Value]:
        converter = CONVERTERS[kind_of(layer)]
        if missing := [name for name in layer.bottom if name not in self._blobs]:
            raise ModelError(f"no earlier layer or input gives its bottom {missing[0]!r}")
        if not layer.top:
            raise ModelError("it has no top")
        context = Layer(
            self._graph,
            options=getattr(layer, converter.options_name, None),
            top_count=len(layer.top),
            training=getattr(layer, "phase", Phase.TEST) == Phase.TRAIN,
            saved_weights=cache(lambda: self._weights.of(layer)),
            as_value=partial(self._parameter, layer),
        )
        bottoms = [self._blobs[name] for name in layer.bottom]
        tops = converted(converter, context, bottoms)
        if len(tops) != len(layer.top):
            raise ModelError(f"it gives {len(tops)} tops, and {len(layer.top)} are named")
        if (used := len(context.used_weights)) and used != (saved := len(context.saved_weights())):
            raise ModelError(f"it takes {used} arrays of weights, and {saved} are saved; check bias_term")
        # Each blob needs a tensor of its own, to carry its name.
        return [top.apply("Identity") if top in bottoms else top for top in tops]

    def finish(self, name: str) -> onnx.ModelProto:
        if not self._unread:
            raise ModelError(f"the net {name!r} computes no output in the TEST phase")
        inputs = self._inputs.values
        names = {value.name: blob for blob, value in self._blobs.items() if blob not in inputs}
        names |= {value.name: blob for blob, value in inputs.items()}
        names |= {value.name: name for name, value in self._parameters.items()}
        for blob, layer_name in self._unread.items():
            if blob in inputs:
                # ONNX lets no output share an input's name.
                taken = not layer_name or layer_name in self._blobs
                names[self._blobs[blob].name] = f"{blob}_output" if taken else layer_name
        outputs = [self._blobs[blob] for blob in self._unread]
        model = self._graph.model(name, list(inputs.values()), outputs, names)
        self._inputs.complete(model)
        return model
