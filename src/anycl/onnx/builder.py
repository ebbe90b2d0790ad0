"""Builds an ONNX graph node by node, and keeps track of what is known of each shape."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# The first opset in which ONNX Runtime's AveragePool divides a clipped window as Caffe does.
_OPSET = 19

Shape = tuple[int | str | None, ...]


def element_type_of(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. A size is an int where the net fixes it."""

    graph: "Graph"
    name: str
    shape: Shape
    element_type: int = TensorProto.FLOAT
    array: np.ndarray | None = field(default=None, compare=False)  # of a constant

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> int | None:
        size = self.shape[axis]
        return size if isinstance(size, int) else None

    def info(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, self.element_type, self.shape)

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """An operator whose first input is this value."""
        return self.graph.nodes(operator, (self, *others), 1, **attributes)[0]

    def __add__(self, other: Any) -> "Value":
        return self if isinstance(other, float) and other == 0 else self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self if isinstance(other, float) and other == 1 else self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def copied(self) -> "Value":
        return self.apply("Identity", shapes=[self.shape])

    def to_float(self) -> "Value":
        return self.apply("Cast", to=TensorProto.FLOAT)

    def to_integer(self) -> "Value":
        return self.apply("Cast", to=TensorProto.INT64)

    def extents(self, start: int, end: int | None = None) -> "Value":
        """The sizes, at run time, of the axes from `start` to `end`, or of that one axis."""
        return self.apply("Shape", start=start, end=start + 1 if end is None else end)

    def part(self, axis: int, start: int, end: int) -> "Value":
        return self.apply("Slice", [start], [end], [axis])

    def reshape(self, *sizes: "int | Value") -> "Value":
        """As ONNX's Reshape: 0 keeps an axis and -1 takes the rest. A Value is a run-time size."""
        if not any(isinstance(size, Value) for size in sizes):
            return self.apply("Reshape", np.array(sizes, np.int64))
        target = self.graph.concatenate([size if isinstance(size, Value) else [size] for size in sizes], 0)
        shape = tuple(
            None if isinstance(size, Value) or size == -1 else size or self.shape[axis]
            for axis, size in enumerate(sizes)
        )
        return self.apply("Reshape", target, shapes=[shape])


class Graph:
    """The nodes so far. Their names begin with `scope`, so that errors and profiles name the layer."""

    def __init__(self, scope: str = "", opset: int = _OPSET) -> None:
        self.scope, self._opset = scope, opset
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._serial = itertools.count()

    def _new_name(self, kind: str) -> str:
        return f"{self.scope}/{kind}:{next(self._serial)}"

    def inner(self) -> "Graph":
        """A graph for a branch or a loop's body. It may read this one's values, and repeats no name."""
        graph = Graph(self.scope, self._opset)
        graph._serial = self._serial
        return graph

    def captured(self, outer: Value) -> Value:
        return replace(outer, graph=self)

    def placeholder(self, shape: Shape, element_type: int = TensorProto.FLOAT) -> Value:
        return Value(self, self._new_name("input"), shape, element_type)

    def value(self, given: Any) -> Value:
        """A Value as it is; anything else as a constant, in float32 if it is a float."""
        if isinstance(given, Value):
            return given
        array = np.asarray(given)
        return self.constant(array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array)

    def constant(self, array: np.ndarray) -> Value:
        tensor = numpy_helper.from_array(array, self._new_name("constant"))
        self._constants[tensor.name] = tensor
        return Value(self, tensor.name, array.shape, tensor.data_type, array)

    def concatenate(self, parts: Sequence[Any], axis: int) -> Value:
        return self.nodes("Concat", parts, 1, axis=axis)[0]

    def nodes(
        self,
        operator: str,
        inputs: Sequence[Any],
        count: int,
        shapes: Sequence[Shape] = (),
        like: Sequence[Value] = (),
        **attributes: Any,
    ) -> list[Value]:
        """Add a node. Where ONNX cannot infer its `count` outputs, give `shapes`, or values `like` them."""
        values = [None if given is None else self.value(given) for given in inputs]
        names = [self._new_name(operator) for _ in range(count)]
        input_names = [value.name if value else "" for value in values]
        node = helper.make_node(operator, input_names, names, name=names[0], **attributes)
        self._nodes.append(node)
        present = [value for value in values if value]
        if like:
            return [
                Value(self, name, (None,) * x.rank, x.element_type)
                for name, x in zip(names, like, strict=True)
            ]
        if shapes:
            return [Value(self, *pair, present[0].element_type) for pair in zip(names, shapes, strict=True)]
        types = self._infer(node, present)
        return [Value(self, name, _shape(types[name]), types[name].tensor_type.elem_type) for name in names]

    def _infer(self, node: onnx.NodeProto, inputs: list[Value]) -> dict[str, onnx.TypeProto]:
        integers = [value.name for value in inputs if value.element_type == TensorProto.INT64]
        return onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self._opset),
            node,
            {"": onnx.TypeProto()} | {value.name: value.info().type for value in inputs},
            {name: self._constants[name] for name in integers if name in self._constants},
        )

    def finish(
        self,
        name: str,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        renamed: dict[str, str] | None = None,
    ) -> onnx.GraphProto:
        """The graph, without the nodes that no output needs, and with some of its tensors `renamed`."""
        needed = {value.name for value in outputs}
        nodes = []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(name for each in _every_node([node]) for name in each.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            name,
            [value.info() for value in inputs],
            [value.info() for value in outputs],
            [tensor for tensor in self._constants.values() if tensor.name in needed],
        )
        renamed = renamed or {}
        for node in _every_node(graph.node):
            node.input[:] = [renamed.get(old, old) for old in node.input]
            node.output[:] = [renamed.get(old, old) for old in node.output]
        for tensor in (*graph.input, *graph.output, *graph.initializer):
            tensor.name = renamed.get(tensor.name, tensor.name)
        return graph

    def model(
        self, name: str, inputs: Sequence[Value], outputs: Sequence[Value], renamed: dict[str, str]
    ) -> onnx.ModelProto:
        """As `finish`, for the outermost graph."""
        opsets = [helper.make_opsetid("", self._opset)]
        graph, version = self.finish(name, inputs, outputs, renamed), helper.find_min_ir_version_for(opsets)
        return helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="anycl")


def _every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _every_node(attribute.g.node)


def _shape(inferred: onnx.TypeProto) -> Shape:
    return tuple(size.dim_value or size.dim_param or None for size in inferred.tensor_type.shape.dim)
