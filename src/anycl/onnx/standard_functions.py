"""Operators that we do not define, but for which the standard gives a body made of other operators."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from anycl.errors import ModelError
from anycl.onnx.reader import function_graph
from anycl.onnx.structure import Graph, Operation
from anycl.onnx.values import Value, number_of


@cache
def function_schema(domain: str, name: str, opset: int) -> Any:
    """The operator's schema if it has a body, else None."""
    if domain and not domain.startswith("ai.onnx"):
        return None
    from onnx import defs

    try:
        schema = defs.get_schema(name, min(opset, defs.onnx_opset_version()), domain)
    except (defs.SchemaError, TypeError):
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None  # type: ignore[attr-defined]


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _fixed(shape: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


def body_for(operation: Operation, inputs: Sequence[Any]) -> Graph:
    """The body, which may depend on the types and shapes of the inputs. It takes those that are present."""
    from onnx import FunctionProto, TypeProto, helper, numpy_helper

    schema = function_schema(operation.domain, operation.op_type, operation.opset)
    names = tuple(f"input{place}" if name else "" for place, name in enumerate(operation.inputs))
    call = replace(operation, inputs=names)
    if schema.has_function:
        body = schema.get_function_with_opset_version(_closest(schema.function_opset_versions, call.opset))
    else:
        attributes = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in call.attributes.items()
        }
        node = helper.make_node(call.op_type, names, call.outputs, domain=call.domain, **attributes)
        types = [
            TypeProto() if x is None else helper.make_tensor_type_proto(number_of(x.dtype), _fixed(x.shape))
            for x in inputs
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            _closest(schema.context_dependent_function_opset_versions, call.opset),
            node.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    if not body:
        raise ModelError("the standard gives no body for these inputs and attributes")
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
    return function_graph(FunctionProto.FromString(body), call, defaults)


def body_key(inputs: Sequence[Value]) -> tuple[Any, ...]:
    """Equal for inputs that share a body."""
    return tuple((getattr(x, "dtype", None), _fixed(getattr(x, "shape", ()))) for x in inputs)
