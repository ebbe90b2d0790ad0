"""Reads a model's messages, from `wire` or from the onnx package, into a `Definition`."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from anycl.errors import ModelError
from anycl.execution import foreign_formats
from anycl.execution.model_files import Files, open_model
from anycl.onnx import classical, wire
from anycl.onnx.limits import DEEPEST_NESTING, MOST_OPERATIONS, NEWEST_OPSET
from anycl.onnx.registry import find_operator
from anycl.onnx.structure import Definition, Graph, Operation, PackedTensor, ValueInfo
from anycl.onnx.tensors import read_sparse_tensor, read_tensor, text
from anycl.onnx.values import STRING, dtype_of

# What makes a ModelProto of a flatbuffer, by its identifier.
Converters = Mapping[bytes, Callable[[memoryview], Any]]

_log = logging.getLogger(__name__)
_CONSTANT_TYPES: dict[str, Any] = {"float": np.float32, "int": np.int64, "string": STRING}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[Any]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


@dataclass(frozen=True)
class _Place:
    """Where a node stands: in the model itself, or in one call of a function."""

    opsets: Mapping[str, int]
    depth: int = 0
    prefix: str = ""  # keeps the names of each call apart
    arguments: Mapping[str, str] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def rename(self, name: str) -> str:
        return self.arguments.get(name, name and self.prefix + name)

    def deeper(self, **changes: Any) -> "_Place":
        _check_depth(self.depth + 1)
        return replace(self, depth=self.depth + 1, **changes)


def _check_depth(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise ModelError(
            f"its subgraphs and function calls nest more than {DEEPEST_NESTING} deep, "
            "or a function calls itself"
        )


def _described(name: str, proto: Any) -> ValueInfo:
    for kind in ("optional", "sequence"):
        if proto is not None and proto.HasField(f"{kind}_type"):
            inner = _described(name, getattr(proto, f"{kind}_type").elem_type)
            return replace(inner, optional=True) if kind == "optional" else replace(inner, sequence=True)
    if proto is not None and proto.HasField("map_type"):
        return ValueInfo(
            name, _described(name, proto.map_type.value_type).dtype, keys=dtype_of(proto.map_type.key_type)
        )
    if proto is None or not proto.HasField("tensor_type"):
        return ValueInfo(name)
    tensor, shape = proto.tensor_type, None
    if tensor.HasField("shape"):
        shape = tuple(
            int(size.dim_value)
            if size.HasField("dim_value") and size.dim_value >= 0
            else size.dim_param or None
            for size in tensor.shape.dim
        )
    return ValueInfo(name, dtype_of(tensor.elem_type) if tensor.elem_type else None, shape)


class _Reader:
    def __init__(self, functions: Iterable[Any], files: Files) -> None:
        self._functions = {(_domain(each.domain), each.name, each.overload): each for each in functions}
        self._files = files
        self._calls = count()
        self._sizes: dict[int, int] = {}

    def _function_for(self, node: Any) -> Any:
        function = self._functions.get((_domain(node.domain), node.op_type, node.overload))
        # Some exporters ship a standard operator's body along with it.
        return (
            None if function is None or find_operator(node.domain, node.op_type, NEWEST_OPSET) else function
        )

    def expanded_size(self, nodes: Iterable[Any], depth: int = 0) -> int:
        """How many operations `nodes` stand for, found without expanding them."""
        _check_depth(depth)
        total = 0
        for node in nodes:
            graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            total += 1 + sum(self.expanded_size(graph.node, depth + 1) for graph in graphs)
            if (function := self._function_for(node)) is not None:
                if id(function) not in self._sizes:
                    self._sizes[id(function)] = self.expanded_size(function.node, depth + 1)
                total += self._sizes[id(function)]
        return total

    def graph(self, proto: Any, place: _Place) -> Graph:
        constants = {
            place.rename(each.name): read_tensor(each, self._files, keep_packed=True)
            for each in proto.initializer
        }
        for sparse in proto.sparse_initializer:
            dense = read_sparse_tensor(sparse, self._files)
            constants[place.rename(sparse.values.name)] = dense
        operations: list[Operation] = []
        self._add(proto.node, place, operations, constants)
        inputs, outputs = (
            [_described(place.rename(info.name), info.type) for info in infos]
            for infos in (proto.input, proto.output)
        )
        return Graph(inputs, outputs, constants, operations)

    def _add(
        self,
        nodes: Iterable[Any],
        place: _Place,
        operations: list[Operation],
        constants: dict[str, np.ndarray | PackedTensor],
    ) -> None:
        for node in nodes:
            domain = _domain(node.domain)
            operation = Operation(
                node.op_type,
                domain,
                place.opsets.get(domain, 1 if domain else NEWEST_OPSET),
                node.name,
                tuple(map(place.rename, node.input)),
                tuple(map(place.rename, node.output)),
                self.attributes(node.attribute, place),
            )
            if (function := self._function_for(node)) is not None:
                self.expand(function, operation, place, operations, constants)
            elif (domain, node.op_type) == ("", "Constant"):
                value = _constant_value(operation)
                if constants.setdefault(operation.outputs[0], value) is not value:
                    raise ModelError(f"the value {operation.outputs[0]!r} is defined twice")
            elif domain == classical.DOMAIN:
                operations += classical.prepared(operation, constants)
            else:
                _drop_initializers_from_inputs(operation)
                operations.append(operation)

    def expand(
        self,
        function: Any,
        call: Operation,
        place: _Place,
        operations: list[Operation],
        constants: dict[str, np.ndarray | PackedTensor],
    ) -> None:
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise ModelError(f"{call} has more inputs or outputs than its function")
        inner = place.deeper(
            opsets={**place.opsets, **_opsets(function.opset_import)},
            prefix=f"{function.name}#{next(self._calls)}/",
            arguments=dict.fromkeys(function.input, "")
            | dict(zip(function.input, call.inputs, strict=False)),
            attributes=self.attributes(function.attribute_proto, place) | call.attributes,
        )
        self._add(function.node, inner, operations, constants)
        for formal, actual in zip(function.output, call.outputs, strict=False):
            if actual:
                operations.append(
                    Operation("Identity", "", 1, call.name, (inner.rename(formal),), (actual,), {})
                )

    def attributes(self, protos: Iterable[Any], place: _Place) -> dict[str, Any]:
        attributes = {}
        for proto in protos:
            if not proto.ref_attr_name:
                attributes[proto.name] = self._attribute(proto, place)
            elif proto.ref_attr_name in place.attributes:
                attributes[proto.name] = place.attributes[proto.ref_attr_name]
        return attributes

    def _attribute(self, proto: Any, place: _Place) -> Any:
        match proto.type:  # AttributeProto.AttributeType
            case 1:
                return proto.f
            case 2:
                return proto.i
            case 3:
                return text(proto.s)
            case 4 if proto.HasField("t"):
                return read_tensor(proto.t, self._files)
            case 5 if proto.HasField("g"):
                return self.graph(proto.g, place.deeper())
            case 6:
                return tuple(map(float, proto.floats))
            case 7:
                return tuple(map(int, proto.ints))
            case 8:
                return tuple(map(text, proto.strings))
            case 9:
                return tuple(read_tensor(tensor, self._files) for tensor in proto.tensors)
            case 11 if proto.HasField("sparse_tensor"):
                return read_sparse_tensor(proto.sparse_tensor, self._files)
            case 13:
                return _described("", proto.tp)
        raise ModelError(f"the attribute {proto.name!r} has no value of a supported type")


def _drop_initializers_from_inputs(operation: Operation) -> None:
    """Before IR version 4, a subgraph had to list its initialisers among its inputs, and nothing feeds those.

    The count decides, not the version: converters raise a model's version and leave such lists as they are.
    """
    fed = len(operation.inputs)
    if operation.op_type == "If":
        fed = 0
    elif operation.op_type == "Loop":
        fed = max(fed, 2)  # the body gets the turn and the condition, even where the node omits both
    elif operation.op_type == "Scan" and operation.opset < 9:
        fed -= 1  # the sequences' lengths stay outside
    for graph in operation.subgraphs().values():
        # Where only some are surplus, the first ones are inputs that have a default.
        for info in reversed(graph.inputs[:]):
            if len(graph.inputs) > fed and info.name in graph.constants:
                graph.inputs.remove(info)


def _constant_value(operation: Operation) -> np.ndarray:
    if len(operation.attributes) == len(operation.outputs) == 1:
        [(name, value)] = operation.attributes.items()
        if isinstance(value, np.ndarray):
            return value
        dtype = _CONSTANT_TYPES.get(name.removeprefix("value_").removesuffix("s"))
        if dtype is not None and np.asarray(value).dtype.kind in ("Uf" if dtype is STRING else "if"):
            return np.array(value, dtype)
    raise ModelError(f"{operation} needs one value and one output")


def function_graph(function: Any, call: Operation, defaults: Iterable[Any]) -> Graph:
    """One call of a standard operator's function, as a graph from the call's inputs to its outputs."""
    reader, place = _Reader((), Files()), _Place({call.domain: call.opset})
    call = replace(call, attributes=reader.attributes(defaults, place) | call.attributes)
    operations: list[Operation] = []
    constants: dict[str, np.ndarray | PackedTensor] = {}
    reader.expand(function, call, place, operations, constants)
    inputs, outputs = ([ValueInfo(name) for name in names if name] for names in (call.inputs, call.outputs))
    return Graph(inputs, outputs, constants, operations)


def _checked(model: Any) -> Any:
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError("it lacks a graph or an opset, so it is truncated or not an ONNX model")
    return model


def decoded(data: memoryview, converters: Converters, name: str = "") -> Any:
    if not data:
        raise ModelError("it is empty")
    if convert := converters.get(bytes(data[4:8])):
        return convert(data)
    try:
        return _checked(wire.decode("Model", data))
    except wire.TruncatedError:
        problem = f"it is truncated: its {len(data)} bytes end in the middle of the model"
    except wire.WireError:
        problem = "it is not an ONNX model, or it is damaged"
    except ModelError as error:
        problem = str(error)
    other = foreign_formats.by_contents(data) or foreign_formats.by_name(Path(name))
    raise ModelError(f"it is {other}" if other else problem)


def _without_weights(model: Any) -> bytes:
    """A ModelProto whose initialisers are only named, since the definition has their values."""

    def copied(message: Any, **changes: Any) -> Any:
        return type(message)(**{each.name: value for each, value in message.ListFields()} | changes)

    named = [type(tensor)(name=tensor.name) for tensor in model.graph.initializer]
    return copied(model, graph=copied(model.graph, initializer=named)).SerializeToString()


def read_operation(node: Any, opset: int) -> Operation:
    """A lone NodeProto of the standard domain."""
    operations: list[Operation] = []
    _Reader((), Files())._add([node], _Place({"": opset}), operations, {})
    return operations[0]


def read_model(source: Any, converters: Converters | None = None) -> tuple[Definition, Files]:
    """From a path, an `hf:` name, bytes or a ModelProto."""
    files = Files()
    if isinstance(source, str | os.PathLike):
        data, files = open_model(source)
        model = decoded(data, converters or {}, os.fsdecode(source))
    elif isinstance(source, bytes | bytearray | memoryview):
        model = decoded(data := memoryview(bytes(source)), converters or {})
    elif type(source).__name__ == "ModelProto":
        model = _checked(source)
    else:
        raise ModelError(f"expected a path, bytes or an onnx.ModelProto, got {type(source).__name__}")
    files.source = data if isinstance(model, wire.Message) else _without_weights(model)
    opsets = _opsets(model.opset_import)
    if opsets.get("", 0) > NEWEST_OPSET:
        _log.warning("The model's opset %d is read as opset %d, the newest known.", opsets[""], NEWEST_OPSET)
    reader = _Reader(model.functions, files)
    if reader.expanded_size(model.graph.node) > MOST_OPERATIONS:
        raise ModelError(f"it has more than {MOST_OPERATIONS:,} nodes once its functions are expanded")
    graph = reader.graph(model.graph, _Place(opsets))
    if not graph.outputs:
        raise ModelError("it has no outputs")
    header = {
        "producer_name": model.producer_name,
        "domain": model.domain,
        "version": model.model_version,
        "description": model.doc_string,
        "graph_name": model.graph.name,
        "graph_description": model.graph.doc_string,
    }
    return Definition(graph, {entry.key: entry.value for entry in model.metadata_props}, header), files
