"""Matches each operation with its operator, and refuses at load all that cannot run."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from anycl.array.context import NeedsValueError, is_recording_once, is_tracing
from anycl.array.core import Array, from_numpy
from anycl.errors import ModelError
from anycl.onnx.registry import Operator, all_operators, find_operator
from anycl.onnx.standard_functions import function_schema
from anycl.onnx.structure import Graph, Operation
from anycl.onnx.values import STRING, Narrow, Value, to_host
from anycl.runtime import Device

SUPPLIED = frozenset({"opset", "output_count", "node_seed", "run_number"})


def named_count(names: Sequence[str]) -> int:
    """How many there are, up to the last that is present."""
    count = len(names)
    while count and not names[count - 1]:
        count -= 1
    return count


def _problem(operation: Operation, operator: Operator) -> str | None:
    given = set(operation.attributes)
    if operation.op_type == "QLinearSoftmax":  # it has an attribute of that name
        given = given - {"opset"}
    if unknown := given - (set(operator.keywords) - SUPPLIED):
        return f"has the attribute {min(unknown)!r}, which is not supported in opset {operation.opset}"
    if missing := set(operator.required) - SUPPLIED - given:
        return f"lacks the attribute {min(missing)!r}"
    if len(operation.inputs) < operator.fewest_inputs or named_count(operation.inputs) > operator.most_inputs:
        return f"cannot take {len(operation.inputs)} inputs in opset {operation.opset}"
    return None


def check_supported(graph: Graph) -> None:
    unsupported: set[str] = set()
    problems = []
    for operation in graph.all_operations():
        domain, name, opset = operation.domain, operation.op_type, operation.opset
        if (operator := find_operator(domain, name, opset)) is not None:
            if problem := _problem(operation, operator):
                problems.append(f"{operation} {problem}")
        elif (domain, name) in all_operators():
            unsupported.add(f"{name} in opset {opset}")
        elif function_schema(domain, name, opset) is None:
            unsupported.add(f"{domain}.{name}" if domain else name)
    if unsupported:
        raise ModelError(f"it uses operators that anycl does not support: {', '.join(sorted(unsupported))}")
    if problems:
        raise ModelError("; ".join(problems[:5]))
    if graph.captures:
        raise ModelError(f"nothing defines the value {graph.captures[0]!r}")


# Whether the innermost trace is a segment's, which can be cut, rather than that of a user's function.
in_segment: ContextVar[bool] = ContextVar("in_segment", default=False)


def leave_trace() -> None:
    """Cut the plan here, if one is being traced. A plain call of `grad` can read values as it goes."""
    if is_tracing() and not is_recording_once():
        raise NeedsValueError("it runs on the host, so it cannot be part of a traced function")


def leave_segment() -> None:
    """Cut a model's own plan before a loop. In a user's trace the loop is unrolled instead."""
    if in_segment.get():
        raise NeedsValueError("a loop runs between plans")


def call_on_host(function: Callable[..., Any], inputs: Sequence[Value], keywords: dict[str, Any]) -> Any:
    leave_trace()
    return function(*map(to_host, inputs), **keywords)


def call_on_codes(
    function: Callable[..., Any], inputs: Sequence[Value], keywords: dict[str, Any], device: Device
) -> list[Value]:
    """Run an operator that only moves elements on the bits of narrow tensors, or on numbers for strings."""
    texts = {"": 0}  # the zero that padding adds

    def encoded(x: Value) -> Value:
        if isinstance(x, np.ndarray):
            codes = [texts.setdefault(item, len(texts)) for item in x.flat]
            return from_numpy(np.array(codes, np.int64).reshape(x.shape), device)
        return x.codes if isinstance(x, Narrow) else x

    results = function(*map(encoded, inputs), **keywords)
    results = [results] if isinstance(results, Array) else results
    dtype = next(x.dtype for x in inputs if isinstance(x, Narrow | np.ndarray))
    if dtype != STRING:
        return [Narrow(codes, dtype) for codes in results]
    table = np.array(list(texts), STRING)
    return [np.asarray(table[np.asarray(codes)], STRING) for codes in results]
