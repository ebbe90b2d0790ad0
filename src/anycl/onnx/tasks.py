"""One operation, bound to its operator and ready to be applied to a table of values."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from anycl.array.context import NeedsValueError
from anycl.array.core import Array
from anycl.errors import DeviceError, Error, ModelError
from anycl.graph.dtypes import BOOL, INT64
from anycl.graph.sizes import current
from anycl.onnx import binding, standard_functions
from anycl.onnx.limits import check_size
from anycl.onnx.registry import find_operator
from anycl.onnx.setting import Setting
from anycl.onnx.structure import Graph, Operation
from anycl.onnx.values import Narrow, Value, data_tensor, has_strings, number_of

Values = dict[str, Value]

# A hidden input of graphs with random operators: the number of the run, and a random number. Being data,
# neither is part of a plan, which may outlive the process.
RUN_NUMBER = "\0run number"


class Runner(Protocol):
    """A subgraph's runner. `captures` are the outer values that it needs."""

    captures: list[str]

    def __call__(self, values: Values) -> list[Value]: ...


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute as its operator sees it: a function from values to values."""

    graph: Graph
    runner: Runner
    outer: Values

    def __call__(self, *inputs: Value) -> list[Value]:
        if len(inputs) != len(self.graph.inputs):
            raise ModelError(f"its subgraph takes {len(self.graph.inputs)} inputs, but gets {len(inputs)}")
        values = {name: self.outer[name] for name in self.runner.captures if name in self.outer}
        return self.runner(values | {info.name: x for info, x in zip(self.graph.inputs, inputs, strict=True)})


class Task:
    def __init__(
        self,
        operation: Operation,
        setting: Setting,
        constants: Mapping[str, Value],
        runner_for: Callable[[Graph, Setting, Mapping[str, Value]], Runner],
    ) -> None:
        self._runner_for = runner_for
        self.operation, self._setting, self._constants = operation, setting, constants
        self.operator = find_operator(operation.domain, operation.op_type, operation.opset)
        self._inputs = operation.inputs
        self._keywords = dict(operation.attributes)
        self._random = False
        if (takes := self.operator) is not None:
            self._inputs = self._inputs[: max(binding.named_count(self._inputs), takes.fewest_inputs)]
            is_idle_dropout = operation.op_type == "Dropout" and len(self._inputs) < 3  # no training_mode
            self._random = "run_number" in takes.keywords and not is_idle_dropout
            if "opset" in takes.keywords:
                self._keywords.setdefault("opset", operation.opset)
            if "output_count" in takes.keywords:
                self._keywords["output_count"] = binding.named_count(operation.outputs)
            if "node_seed" in takes.keywords:
                self._keywords["node_seed"] = zlib.crc32(repr((operation.name, operation.outputs)).encode())
        self._subgraphs = {
            name: (graph, runner_for(graph, setting, constants))
            for name, graph in operation.subgraphs().items()
        }
        self._bodies: dict[Any, Subgraph] = {}
        reads = [name for name in self._inputs if name and name not in constants]
        reads += [name for _, runner in self._subgraphs.values() for name in runner.captures]
        self.reads = [*reads, RUN_NUMBER] if self._random else reads

    def inputs_from(self, values: Values) -> list[Any]:
        constants = self._constants
        return [
            (constants[name] if name in constants else values[name]) if name else None
            for name in self._inputs
        ]

    def on_host(self, values: Values) -> bool:
        if self.operator is not None and self.operator.host:
            return True
        return not self._subgraphs and any(map(has_strings, self.inputs_from(values)))

    def apply(self, values: Values) -> None:
        names = self.operation.outputs
        try:
            results = self._call(values)
            if len(results) < binding.named_count(names):
                raise ModelError(f"it has {len(names)} outputs, but its operator gives {len(results)}")
            for name, result in zip(names, results, strict=False):
                if name:
                    values[name] = self._finished(result)
        except NeedsValueError as error:
            raise NeedsValueError(f"{self.operation}: {error}", error.node) from error
        except DeviceError:
            raise
        except Error as error:
            raise type(error)(f"{self.operation}: {error}") from error
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Operators take the types and attributes that the standard allows for granted.
            raise ModelError(f"{self.operation} has bad inputs or attributes: {error}") from error

    def _call(self, values: Values) -> Sequence[Any]:
        inputs, keywords = self.inputs_from(values), self._keywords
        if self.operator is None:
            return self._call_body(inputs)
        if self._subgraphs:
            keywords = keywords | {name: Subgraph(*pair, values) for name, pair in self._subgraphs.items()}
        if self._random:
            keywords = keywords | {"run_number": values[RUN_NUMBER][int("seed" not in keywords)]}  # type: ignore[index]
        if any(map(has_strings, inputs)):
            binding.leave_trace()
        if self.operator.host:
            results = binding.call_on_host(self.operator.function, inputs, keywords)
        elif self.operator.moves and any(isinstance(x, Narrow | np.ndarray) for x in inputs):
            results = binding.call_on_codes(self.operator.function, inputs, keywords, self._setting.device)
        else:
            results = self.operator.function(*inputs, **keywords)
        return results if isinstance(results, tuple | list) else [results]

    def _call_body(self, inputs: list[Any]) -> list[Value]:
        key = standard_functions.body_key(inputs)
        if key not in self._bodies:
            graph = standard_functions.body_for(self.operation, inputs)
            binding.check_supported(graph)
            self._bodies[key] = Subgraph(graph, self._runner_for(graph, self._setting, {}), {})
        results = iter(self._bodies[key](*[x for name, x in zip(self._inputs, inputs, strict=True) if name]))
        return [next(results) if name else None for name in self.operation.outputs]

    def _finished(self, result: Any) -> Value:
        if isinstance(result, Array):
            check_size(tuple(map(current, result.shape)), result.dtype.itemsize)
            return result.like(result.node)  # nothing writes here, so views of views would only cost time
        if isinstance(result, np.ndarray | np.generic):
            result = data_tensor(np.asarray(result), self._setting.device)
        elif isinstance(result, list):
            result = tuple(map(self._finished, result))
        if has_strings(result):
            binding.leave_trace()
        return result


def with_count(operation: Operation) -> list[Operation]:
    """An operation whose result has a length that depends on a mask, after ones that count the mask.

    The count is then an input, which can be read and become a size, so one plan serves every length.
    """
    if (operation.domain, operation.op_type) not in (("", "NonZero"), ("", "Compress")):
        return [operation]
    mask = operation.inputs[0 if operation.op_type == "NonZero" else 1]
    flags, numbers, total = (f"{operation.outputs[0]} ({word})" for word in ("flags", "numbers", "count"))
    return [
        Operation("Cast", "", 13, operation.name, (mask,), (flags,), {"to": number_of(BOOL)}),
        Operation("Cast", "", 13, operation.name, (flags,), (numbers,), {"to": number_of(INT64)}),
        Operation("ReduceSum", "", 13, operation.name, (numbers,), (total,), {"keepdims": 0}),
        replace(operation, inputs=(*operation.inputs, total)),
    ]
