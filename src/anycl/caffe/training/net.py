"""A net in one phase, as a function of its weights and its data.

The converters for inference serve here too. Each node that they add is applied to arrays at once.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

import anycl.array as xp
from anycl import nn
from anycl.array.context import Recording, recording
from anycl.array.core import Array, constant
from anycl.caffe.files import blob_array
from anycl.caffe.fillers import filled
from anycl.caffe.inputs import DATA_LAYERS
from anycl.caffe.layer import CONVERTERS, Layer
from anycl.caffe.net import converted, is_included, kind_of, type_name, weights_name
from anycl.caffe.schema import Phase, Pool
from anycl.caffe.training import layers
from anycl.errors import InputError, ModelError
from anycl.execution.model_files import Files
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT32
from anycl.onnx import builder, structure
from anycl.onnx.builder import Value
from anycl.onnx.reader import read_operation
from anycl.onnx.runner import GraphRunner
from anycl.onnx.setting import Setting
from anycl.onnx.tasks import Task
from anycl.onnx.values import constant_tensor
from anycl.runtime import Device


class _AppliedGraph(builder.Graph):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.arrays: dict[str, Any] = {}
        self._setting = Setting(structure.Graph([], [], {}, []), Files(), device, "native")

    def value_of(self, array: Any, name: str = "") -> Value:
        name = name or self._new_name("array")
        self.arrays[name] = array
        return Value(self, name, tuple(map(int, array.shape)), builder.element_type_of(array.dtype))

    def constant(self, array: np.ndarray) -> Value:
        return self.value_of(constant_tensor(array, self._setting.device))

    def nodes(
        self,
        operator: str,
        inputs: Sequence[Any],
        count: int,
        shapes: Any = (),
        like: Any = (),
        **attributes: Any,
    ) -> list[Value]:
        names = [self._new_name(operator) for _ in range(count)]
        given = ["" if each is None else self.value(each).name for each in inputs]
        operation = read_operation(helper.make_node(operator, given, names, **attributes), self._opset)
        Task(operation, self._setting, {}, GraphRunner.of_subgraph).apply(self.arrays)
        return [self.value_of(self.arrays[name], name) for name in names]


@dataclass
class Blob:
    initial: np.ndarray
    lr_mult: float
    decay_mult: float


@dataclass
class Blobs:
    """The weights of a solver's nets, which are made as their layers first ask for them."""

    generator: np.random.Generator
    pretrained: Mapping[str, list[np.ndarray]]
    by_name: dict[str, Blob] = field(default_factory=dict)
    of_layer: dict[str, dict[int, str]] = field(default_factory=dict)  # the names of each layer's

    def name_of(
        self, layer: Any, number: int, shape: tuple[Any, ...], saved: Callable[..., np.ndarray]
    ) -> str:
        name = weights_name(layer, number)
        if name not in self.by_name:
            is_saved = layer.name in self.pretrained or layer.blobs
            initial = saved(*shape) if is_saved else _initial(layer, number, shape, self.generator)
            self.by_name[name] = Blob(np.array(initial, FLOAT32), *_multipliers(layer, number))
        if (known := self.by_name[name].initial.shape) != shape:
            raise ModelError(f"it needs weights of shape {shape}, and shares some of shape {known}")
        return self.of_layer.setdefault(layer.name, {}).setdefault(number, name)


def _multipliers(layer: Any, number: int) -> tuple[float, float]:
    if kind_of(layer) == "batchnorm":
        return 0, 0
    if isinstance(layer.type, str):
        given = [each.lr_mult for each in layer.param], [each.decay_mult for each in layer.param]
    else:
        given = layer.blobs_lr, layer.weight_decay
    rate, decay = (values[number] if number < len(values) else 1.0 for values in given)
    return rate, decay


def _initial(layer: Any, number: int, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    kind = kind_of(layer)
    options = getattr(layer, CONVERTERS[kind].options_name)
    if hasattr(options, "weight_filler"):
        name, default = "bias_filler" if len(shape) == 1 else "weight_filler", 0.0
    elif kind == "scale" and number + len(layer.bottom) > 1:
        name, default = "bias_filler", 0.0
    else:
        name = "scale_filler" if kind == "normalize" else "filler"
        default = {"prelu": 0.25, "scale": 1.0, "normalize": 1.0}.get(kind, 0.0)
    is_given = hasattr(options, name) and options.HasField(name)
    return filled(getattr(options, name), shape, generator) if is_given else np.full(shape, default)


class _LearningLayer(Layer):
    def has_weights(self) -> bool:
        return True


class Outcome(NamedTuple):
    loss: Array
    outputs: dict[str, Array]  # the blobs of one number that no layer reads


class Net:
    def __init__(self, proto: Any, phase: Phase, state: Any, blobs: Blobs, device: Device) -> None:
        self.proto, self.phase, self._blobs, self._device = proto, phase, blobs, device
        merged = type(proto.state)(
            level=state.level or proto.state.level, stage=[*proto.state.stage, *state.stage]
        )
        running = [layer for layer in proto.layer or proto.layers if is_included(layer, merged, phase)]
        self.data_layers = [layer for layer in running if kind_of(layer) in ("input", *DATA_LAYERS)]
        self._layers = [layer for layer in running if kind_of(layer) not in ("input", *DATA_LAYERS)]
        known = {*CONVERTERS, *layers.MEASURES, "silence"}
        if unknown := sorted({type_name(layer) for layer in self._layers if kind_of(layer) not in known}):
            raise ModelError(f"anycl cannot train layers of the type {', '.join(map(repr, unknown))}")
        self._owners: dict[str, Any] = {}  # the layers that have weights, by name
        self.has_loss = any(map(any, map(_loss_weights, self._layers)))

    def prepare(self, batch: Mapping[str, np.ndarray]) -> None:
        """Trace the net once, so that its weights are made, and its faults are found."""
        with recording(Recording(is_replayed=True), self._device):
            self({}, {name: self._placeholder(array) for name, array in batch.items()})

    def _placeholder(self, like: np.ndarray) -> Array:
        return Array(primitives.placeholder(like.shape, like.dtype), self._device)

    def __call__(self, weights: Mapping[str, Array], batch: Mapping[str, Array]) -> Outcome:
        graph, blobs, unread = _AppliedGraph(self._device), dict(batch), dict[str, None]()
        loss = constant(np.zeros((), FLOAT32), self._device)
        for layer in self._layers:
            graph.scope = layer.name
            try:
                if missing := [name for name in layer.bottom if name not in blobs]:
                    raise ModelError(f"no earlier layer or input gives its bottom {missing[0]!r}")
                flows = getattr(layer, "propagate_down", None) or [True] * len(layer.bottom)
                if len(flows) != len(layer.bottom):
                    raise ModelError("propagate_down must be given once for each bottom")
                bottoms = [
                    blobs[name] if flow else nn.stop_gradient(blobs[name])
                    for name, flow in zip(layer.bottom, flows, strict=True)
                ]
                tops = self._tops(layer, bottoms, weights, graph)
                # A loss need not name its top.
                names = list(layer.top) or [layer.name] * (kind_of(layer) in layers.MEASURES)
                if len(tops) != len(names):
                    raise ModelError(f"it gives {len(tops)} tops, and {len(names)} are named")
            except (ModelError, InputError) as error:
                raise ModelError(f"layer {layer.name!r} ({type_name(layer)}): {error}") from None
            for top, weight in zip(tops, _loss_weights(layer), strict=False):
                loss = loss + xp.sum(top) * weight if weight else loss
            blobs.update(zip(names, tops, strict=True))
            unread = {name: None for name in unread if name not in layer.bottom} | dict.fromkeys(names)
        return Outcome(loss, {name: xp.reshape(blobs[name], ()) for name in unread if blobs[name].size == 1})

    def _tops(
        self, layer: Any, bottoms: list[Array], weights: Mapping[str, Array], graph: _AppliedGraph
    ) -> list[Array]:
        kind = kind_of(layer)
        has_phase = isinstance(layer.type, str) and layer.HasField("phase")
        is_training = (layer.phase if has_phase else self.phase) == Phase.TRAIN
        if kind == "silence":
            return []
        if function := layers.dropout if kind == "dropout" and is_training else layers.MEASURES.get(kind):
            if len(bottoms) != len(inspect.signature(function).parameters) - 1:
                raise ModelError(f"it cannot take {len(bottoms)} bottoms")
            return function(layer, *bottoms)

        def learnt(number: int, shape: tuple[Any, ...], saved: Callable[..., np.ndarray]) -> Value:
            if self._owners.setdefault(layer.name, layer) is not layer:
                raise ModelError(
                    "an earlier layer has the same name, and weights are kept by name: rename one"
                )
            name = self._blobs.name_of(layer, number, shape, saved)
            initial = self._blobs.by_name[name].initial
            return graph.value_of(weights[name] if name in weights else self._placeholder(initial))

        def saved_weights() -> list[np.ndarray]:
            return self._blobs.pretrained.get(layer.name) or [
                blob_array(blob, layer.name) for blob in layer.blobs
            ]

        converter = CONVERTERS[kind]
        options = getattr(layer, converter.options_name, None)
        context = _LearningLayer(graph, options, len(layer.top), False, saved_weights, learnt)
        if kind == "batchnorm" and len(bottoms) == 1:
            context.require(scale_bias=False)
            channels = int((*bottoms[0].shape, 1)[1])
            sums = [graph.arrays[context.weights(size).name] for size in (channels, channels, 1)]
            return [layers.batch_norm(options, bottoms[0], sums, is_training=is_training)]
        if kind == "pooling" and is_training and layer.pooling_param.pool == Pool.STOCHASTIC:
            raise ModelError("pool: STOCHASTIC is not supported in training")
        return [
            graph.arrays[top.name] for top in converted(converter, context, [*map(graph.value_of, bottoms)])
        ]


def _loss_weights(layer: Any) -> Sequence[float]:
    return layer.loss_weight or [float(kind_of(layer).endswith("loss"))]
