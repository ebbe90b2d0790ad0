"""Converts a whole file: connects its operators, quantises around them, and names the inputs and outputs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

import anycl.tflite.operators  # noqa: F401
from anycl.errors import ModelError
from anycl.graph.primitives import inverse
from anycl.onnx.builder import Graph, Value, element_type_of
from anycl.onnx.limits import DEEPEST_NESTING, MOST_OPERATIONS
from anycl.tflite.reader import read_subgraphs
from anycl.tflite.registry import CONVERTERS, Axes, activated
from anycl.tflite.structure import Operator, Quantization, Subgraph, Tensor

_OPSET = 21  # the first that quantises to 16 bits
_ON_WEIGHTS = ("DENSIFY", "DEQUANTIZE")


class _Operand(NamedTuple):
    """A tensor as it is stored. Constants stay arrays until they are used, so that they can be laid out."""

    content: Value | np.ndarray
    quantization: Quantization | None

    def permuted(self, axes: Axes) -> "_Operand":
        content, quantization = self
        if len(content.shape) != len(axes):
            raise ModelError(f"an input must have {len(axes)} axes, but has the shape {list(content.shape)}")
        content = (
            content.apply("Transpose", perm=axes) if isinstance(content, Value) else content.transpose(axes)
        )
        return _Operand(content, quantization and quantization.permuted(axes))

    def stored(self, graph: Graph) -> Value:
        return self.content if isinstance(self.content, Value) else graph.constant(self.content)

    def real(self, graph: Graph) -> Value:
        content, quantization = self
        if isinstance(content, np.ndarray) and quantization and content.itemsize == 8:
            return graph.constant(quantization.real(content))  # ONNX dequantises no int64 bias
        if quantization:
            return _scaled(self.stored(graph), "DequantizeLinear", quantization)
        value = self.stored(graph)
        return (
            value.to_float() if value.element_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16) else value
        )


def _scaled(x: Value, operator: str, quantization: Quantization) -> Value:
    scales, zeros = quantization.scales, quantization.zeros
    if len(scales) == 1:
        return x.apply(operator, scales[0], zeros[0])
    return x.apply(operator, scales, zeros, axis=quantization.axis)


def _key(quantization: Quantization | None) -> object:
    return quantization and quantization.key()


def _as_declared(value: Value, tensor: Tensor) -> Value:
    """Inference decides where it knows, since the shapes in a file may be stale."""
    if value.element_type != element_type_of(tensor.dtype):
        value = value.apply("Cast", to=element_type_of(tensor.dtype))
    if value.rank not in (0, len(tensor.shape)) or value.array is not None:
        return value
    sizes = zip(value.shape or tensor.shape, tensor.shape, strict=True)
    return replace(
        value, shape=tuple(found if isinstance(found, int) else given or found for found, given in sizes)
    )


def _add(
    subgraphs: list[Subgraph], graph: Graph, operator: Operator, given: list[_Operand | None]
) -> list[Value]:
    converter, outputs = CONVERTERS[operator.kind], operator.outputs
    keys = {_key(each.quantization) for each in (*given, *outputs) if each and each.quantization}
    moves = (
        converter.moves and len(keys) == 1 and None not in keys and all(each.quantization for each in outputs)
    )
    keeps_integers = converter.keeps_integers or (
        moves and not operator.options.get("fused_activation_function")
    )
    inputs: list[Value | None] = []
    for place, operand in enumerate(given):
        if operand and place in converter.layouts:
            operand = operand.permuted(converter.layouts[place])
        inputs.append(operand and (operand.stored(graph) if keeps_integers else operand.real(graph)))
    offered = operator.options | {"results": outputs, "call": partial(_call, subgraphs)}
    found = converter.function(
        *inputs, **{name: offered[name] for name in converter.keywords & offered.keys()}
    )
    results = [found] if isinstance(found, Value) else list(found)
    if len(results) != len(outputs):
        raise ModelError(f"it gives {len(results)} outputs, and {len(outputs)} are declared")
    layout = next(iter(converter.layouts.values()), None)
    for place, (value, tensor) in enumerate(zip(results, outputs, strict=True)):
        if "fused_activation_function" not in converter.keywords:
            value = activated(value, operator.options.get("fused_activation_function", 0))
        if (quantization := tensor.quantization) and not keeps_integers:
            if tensor.dtype.itemsize > 2:
                raise ModelError(f"a quantised result of {tensor.dtype} is not supported")
            value = _scaled(
                value, "QuantizeLinear", quantization.permuted(layout) if layout else quantization
            )
        results[place] = _as_declared(
            value.apply("Transpose", perm=inverse(layout)) if layout else value, tensor
        )
    return results


def _call(subgraphs: list[Subgraph], graph: Graph, index: int, inputs: Sequence[Value]) -> list[Value]:
    subgraph = subgraphs[index]
    if len(inputs) != len(subgraph.inputs):
        raise ModelError(f"subgraph {index} takes {len(subgraph.inputs)} inputs, but gets {len(inputs)}")
    contents: dict[Tensor, Value | np.ndarray] = dict(zip(subgraph.inputs, inputs, strict=True))

    def operand(tensor: Tensor) -> _Operand:
        content = contents.get(tensor, tensor.data)
        if content is None:
            raise ModelError(f"nothing defines the tensor {tensor.name!r}")
        return _Operand(content, tensor.quantization)

    for operator in subgraph.operators:
        graph.scope = operator.outputs[0].name if operator.outputs else ""
        try:
            # A recurrent layer's state counts as absent: each run starts from zeros.
            given = [
                None if x is None or (x.is_state and "LSTM" in operator.kind) else operand(x)
                for x in operator.inputs
            ]
            if (
                operator.kind in _ON_WEIGHTS
                and given[0]
                and isinstance(weights := given[0].content, np.ndarray)
            ):
                if operator.kind == "DEQUANTIZE":
                    scaling = given[0].quantization
                    weights = scaling.real(weights) if scaling else weights.astype(np.float32)
                contents[operator.outputs[0]] = weights
            else:
                contents.update(zip(operator.outputs, _add(subgraphs, graph, operator, given), strict=True))
        except (ModelError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise ModelError(f"{operator.kind} operator {graph.scope!r}: {error}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Converters take the inputs and options that TFLite allows for granted.
            raise ModelError(
                f"{operator.kind} operator {graph.scope!r} has bad inputs or options: {error}"
            ) from error
    return [operand(tensor).stored(graph) for tensor in subgraph.outputs]


def _check_expansion(subgraphs: list[Subgraph]) -> None:
    @cache
    def size(index: int, depth: int) -> int:
        if not 0 <= index < len(subgraphs):
            raise ModelError(f"it lacks subgraph {index}")
        if depth > DEEPEST_NESTING:
            raise ModelError(f"its subgraphs nest more than {DEEPEST_NESTING} deep, or one calls itself")
        # A loop's condition is added twice.
        calls = [each for operator in subgraphs[index].operators for each in operator.subgraphs()]
        return len(subgraphs[index].operators) + 2 * sum(size(each, depth + 1) for each in calls)

    if size(0, 0) > MOST_OPERATIONS:
        raise ModelError(f"it has more than {MOST_OPERATIONS:,} operators once its subgraphs are expanded")


def converted(data: memoryview) -> onnx.ModelProto:
    subgraphs = read_subgraphs(data, CONVERTERS)
    _check_expansion(subgraphs)
    main, graph = subgraphs[0], Graph(opset=_OPSET)
    inputs = [
        graph.placeholder(
            ("batch", *x.shape[1:]) if x.shape[:1] == (None,) else x.shape, element_type_of(x.dtype)
        )
        for x in main.inputs
    ]
    # Each output needs a tensor of its own, to carry its name.
    outputs = [value.copied() for value in _call(subgraphs, graph, 0, inputs)]
    names: dict[str, Value] = {}
    metadata = {}
    for place, (value, tensor) in enumerate(
        zip([*inputs, *outputs], [*main.inputs, *main.outputs], strict=True)
    ):
        name = tensor.name or f"tensor_{place}"
        while name in names:
            name += f"_{place}"
        names[name] = value
        if tensor.quantization:
            metadata[f"{name}.scale"] = " ".join(map(str, tensor.quantization.scales))
            metadata[f"{name}.zero_point"] = " ".join(map(str, tensor.quantization.zeros))
    model = graph.model(
        main.name or "main", inputs, outputs, {value.name: name for name, value in names.items()}
    )
    helper.set_model_props(model, metadata)
    return model
