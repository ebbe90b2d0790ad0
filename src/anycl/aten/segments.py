"""A stretch of a compiled graph whose operators are all in the table, which runs as one plan."""

import math
import operator
import uuid
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload
from torch.fx import Node as FxNode
from torch.fx.node import map_arg

import anycl.array as xp
from anycl.array.core import Array, ComplexArray, constant, from_sizes
from anycl.array.staging import Results, Staged
from anycl.array.storage import data_node
from anycl.aten import forms
from anycl.aten.dtypes import host_tensor
from anycl.aten.forms import Axes, Form, Place
from anycl.aten.memory import Memory, Target, place_of, tensor_on
from anycl.aten.mirrors import mirrored
from anycl.aten.registry import compute
from anycl.aten.seeds import current_generator
from anycl.compiler.static import name_weight
from anycl.execution.lazy import realize
from anycl.graph import primitives
from anycl.graph.dtypes import INT64
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, product
from anycl.runtime.device import NUMPY_DEVICE, Device

aten = torch.ops.aten

# What graphs do with sizes, besides the functions of `operator` and `math`.
SIZE_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    aten.sym_size.int: lambda x, axis: x.shape[axis],
    aten.sym_numel.default: lambda x: product(x.shape),
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_sum: sum,
    torch.sym_int: int,
    torch.sym_float: float,
    torch.sym_not: operator.not_,
}
# The attribute of a storage without values that holds an activation for the backward pass.
_KEPT = "anycl_value"


def example(node: FxNode) -> Any:
    return node.meta.get("val")


@lru_cache(1 << 12)
def _as_stored(fields: tuple[Any, ...]) -> tuple[Shape, Axes] | None:
    """The shape and the transpose that make a storage's value the tensor, if there are any."""
    place = Place(*fields)
    stored = primitives.placeholder(place.form.stored_shape, place.form.dtype)
    node = forms.read(place, Array(stored, NUMPY_DEVICE))._real.node
    source, axes = (
        (node.inputs[0], node["axes"]) if node.op == "transpose" else (node, tuple(range(node.ndim)))
    )
    return (source.shape, axes) if primitives.unreshaped(source) is stored else None


def _argument(node: Node, place: tuple[Any, ...], device: Device) -> tuple[Array, Axes]:
    """A tensor as it lies in memory, and the transpose that puts its axes in their order."""
    if found := _as_stored(place):
        shape, axes = found
        return Array(node if node.shape == shape else data_node(node.payload.reshaped(shape)), device), axes
    view = forms.read(Place(*place), Array(node, device))._real.node
    return Array(data_node(realize([view], device)[0]), device), tuple(range(view.ndim))


class Segment:
    """`weights` are the inputs that are expected to stay the same, and `activations` the outputs that only
    the backward pass reads. With `freezes`, weights are folded and packed into the plan, until one changes.
    """

    def __init__(
        self,
        nodes: Sequence[FxNode],
        target: Target,
        precision: str,
        weights: set[FxNode],
        activations: set[FxNode],
        *,
        freezes: bool,
    ) -> None:
        inside = set(nodes)
        read = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
        self.tensors = [x for x in read if isinstance(example(x), torch.Tensor)]
        self.numbers = [x for x in read if not isinstance(example(x), torch.Tensor)]
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self._nodes, self._target, self._precision, self._freezes = nodes, target, precision, freezes
        self._is_weight = [x in weights for x in self.tensors]
        self._is_activation = [x in activations for x in self.outputs]
        self._frozen: dict[int, tuple[Node, tuple[Any, ...]]] | None = None
        self._constants: dict[int, Array] = {}
        self._staged: dict[Any, Staged] = {}
        models = [example(node) for node in self.outputs]
        self._models = [
            (x.dtype, x.is_cpu, _order_of(x)) if isinstance(x, torch.Tensor) else None for x in models
        ]
        self._is_on_host = all(model is None or model[1] for model in self._models)
        self._origins = {
            size.node.expr: (x, axis)
            for x in self.tensors
            for axis, size in enumerate(example(x).shape)
            if isinstance(size, torch.SymInt)
        }

    def __call__(self, tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> list[Any]:
        device = self._target.device
        with device.lock:
            values = list(map(self._value_of, tensors, self._is_weight))
            if self._freezes:
                self._freeze(values)
            given = [
                _argument(*value, device)
                for place, value in enumerate(values)
                if place not in self._constants
            ]
            orders = tuple(axes for _, axes in given)
            staged = self._staged.get(orders) or self._staged.setdefault(orders, self._stage(orders))
            token = current_generator.set(torch.default_generator if self._is_on_host else None)
            try:
                results = staged([array for array, _ in given], *numbers)
            finally:
                current_generator.reset(token)
            tensor_of = partial(self._tensor_of, results)
            return list(map(tensor_of, results.note, self._models, self._is_activation))

    def _value_of(self, tensor: torch.Tensor, is_weight: bool) -> tuple[Node, tuple[Any, ...]]:
        memory: Any = tensor.untyped_storage()
        if type(memory) is Memory:
            return memory.computed(), place_of(tensor, memory.form)
        if tensor.is_meta:
            node, form = getattr(memory, _KEPT)
            return node, place_of(tensor, form)
        return mirrored(tensor, self._target.device, keep=is_weight)

    def _freeze(self, values: Sequence[tuple[Node, tuple[Any, ...]]]) -> None:
        if self._frozen is None:
            self._frozen = {place: value for place, value in enumerate(values) if self._is_weight[place]}
            for place, (node, fields) in self._frozen.items():
                stored = constant(node.payload.read(), self._target.device)
                name_weight(stored.node, uuid.uuid4().bytes)
                self._constants[place] = forms.read(Place(*fields), stored)
        elif any(values[place] != value for place, value in self._frozen.items()):
            # Weights that have changed once are likely to again, and folding them takes long.
            self._freezes, self._frozen, self._constants, self._staged = False, None, {}, {}

    def _stage(self, orders: Sequence[Axes]) -> Staged:
        given = [x for place, x in enumerate(self.tensors) if place not in self._constants]
        labels = []
        for x, axes in zip(given, orders, strict=True):
            names = [str(size) if isinstance(size, torch.SymInt) else None for size in (*example(x).shape, 2)]
            labels.append([names[axis] for axis in primitives.inverse(axes)])

        def function(arrays: list[Array], *numbers: Any) -> Results:
            values = {self.tensors[place]: x for place, x in self._constants.items()}
            for x, array, axes in zip(given, arrays, orders, strict=True):
                array = xp.permute_dims(array, axes)
                values[x] = ComplexArray(array) if example(x).is_complex() else array
            return self._traced(values, numbers)

        return Staged(
            function, self._target.device, precision=self._precision, labels=labels, is_model=self._freezes
        )

    def _traced(self, values: dict[FxNode, Any], numbers: Sequence[Any]) -> Results:
        for x, number in zip(self.numbers, numbers, strict=True):
            # A size that some tensor has must be that tensor's own symbol.
            origin = isinstance(example(x), torch.SymInt) and self._origins.get(example(x).node.expr)
            values[x] = values[origin[0]].shape[origin[1]] if origin else number
        for node in self._nodes:
            arguments, options = map_arg((node.args, node.kwargs), values.__getitem__)
            if isinstance(node.target, OpOverload) and node.target not in SIZE_FUNCTIONS:
                values[node] = compute(node.target, arguments, options, example(node))
            else:
                values[node] = SIZE_FUNCTIONS.get(node.target, node.target)(*arguments, **options)
        outputs: dict[Node, int] = {}
        notes, permuted = [], cache(forms.permuted)
        for node, model, is_activation in zip(self.outputs, self._models, self._is_activation, strict=True):
            if model is None:
                stored, order = from_sizes([values[node]], INT64).node, tuple[int, ...]()
            else:
                value, order = values[node]._real.node, model[2]
                if model[0].is_complex:
                    order = (*order, len(order))
                elif is_activation or not model[1]:
                    natural = forms.natural_order(value)
                    order = order if natural == tuple(range(value.ndim)) else natural
                stored = permuted(value, order)
                stored = primitives.keep(stored) if stored.static else stored
            # Stored values never change, so tensors that differ only in shape can share one.
            shape = stored.shape if all(type(size) is int for size in stored.shape) and model else None
            stored = stored if shape is None else primitives.unreshaped(stored)
            notes.append((outputs.setdefault(stored, len(outputs)), shape, order))
        return Results.noted([Array(node, self._target.device) for node in outputs], notes)

    def _tensor_of(self, results: Results, note: tuple[Any, ...], model: Any, is_activation: bool) -> Any:
        number, stored_shape, order = note
        if model is None:
            return int(results[number])
        node, (dtype, is_on_host, axes) = results[number].node, model
        shape, strides, form = _placed(node.shape, stored_shape, node.dtype, order, axes)
        if not is_on_host:
            return tensor_on(
                Memory.of(self._target, node, form, math.prod(shape) * dtype.itemsize), shape, strides, dtype
            )
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device="meta" if is_activation else "cpu")
        if is_activation:
            setattr(tensor.untyped_storage(), _KEPT, (node, form))
        elif tensor.numel():
            tensor.copy_(host_tensor(node.payload.read()).view(dtype).as_strided(shape, strides))
        return tensor


def _order_of(x: torch.Tensor) -> Axes:
    """The order of the axes in memory, at the sizes that the graph was traced with."""
    return forms.stride_order(
        [stride.node.hint or 1 if isinstance(stride, torch.SymInt) else stride for stride in x.stride()]
    )


@lru_cache(1 << 12)
def _placed(base: Any, stored_shape: Any, dtype: np.dtype, order: Axes, axes: Axes) -> tuple[Any, Any, Form]:
    """The shape, strides and form of a tensor with `axes` from outermost to innermost, stored in `order`."""
    stored = primitives.placeholder(base, dtype)
    stored = stored if stored_shape is None else primitives.reshape(stored, stored_shape)
    shape: Any = tuple(stored.shape[axis] for axis in primitives.inverse(order))[: len(axes)]
    strides = forms.dense_strides(shape, axes)
    return shape, strides, forms.form_of(stored, order, strides)[1]
