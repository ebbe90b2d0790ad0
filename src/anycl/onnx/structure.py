"""A model once it has been read: plain data, with its functions expanded and its operations in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anycl.errors import ModelError
from anycl.reference.blocks import split_bytes


@dataclass(frozen=True, eq=False)
class PackedTensor:
    """A weight of 2 or 4 bits as its file has it: `octets` has a row of bytes for each row of elements."""

    octets: np.ndarray
    bits: int
    dtype: np.dtype

    def unpacked(self) -> np.ndarray:
        return split_bytes(self.octets, self.bits).view(self.dtype)


@dataclass(frozen=True)
class ValueInfo:
    """An input or output of a model. For a sequence, `dtype` and `shape` are those of its tensors."""

    name: str
    dtype: np.dtype | None = None
    shape: tuple[int | str | None, ...] | None = None  # None where even the rank is not declared
    sequence: bool = False
    optional: bool = False
    keys: np.dtype | None = None  # of a map, whose values have `dtype`


@dataclass(eq=False)
class Operation:
    """An ONNX node. An absent input or output has an empty name."""

    op_type: str
    domain: str
    opset: int
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def subgraphs(self) -> dict[str, Graph]:
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    def reads(self) -> list[str]:
        """Its inputs, and the outer values that its subgraphs use."""
        captured = [name for graph in self.subgraphs().values() for name in graph.captures]
        return [name for name in (*self.inputs, *captured) if name]

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name or next(filter(None, self.outputs), '')!r}"


@dataclass(eq=False)
class Graph:
    inputs: list[ValueInfo]
    outputs: list[ValueInfo]
    constants: dict[str, np.ndarray | PackedTensor]
    operations: list[Operation]
    captures: list[str] = field(init=False)  # the names that it takes from the graphs around it

    def __post_init__(self) -> None:
        given = {info.name for info in self.inputs} | self.constants.keys()
        makers: dict[str, Operation] = {}
        for operation in self.operations:
            for name in filter(None, operation.outputs):
                if name in makers or name in given:
                    raise ModelError(f"the value {name!r} is defined twice, the second time by {operation}")
                makers[name] = operation
        reads = {operation: operation.reads() for operation in self.operations}
        used = [name for names in reads.values() for name in names] + [info.name for info in self.outputs]
        self.captures = [name for name in dict.fromkeys(used) if name not in given and name not in makers]
        self.operations = _in_order(reads, makers)

    def all_operations(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for graph in operation.subgraphs().values():
                yield from graph.all_operations()


@dataclass(eq=False)
class Definition:
    """A whole model."""

    graph: Graph
    metadata: dict[str, str]  # the file's metadata_props
    header: dict[str, Any]  # who made it, and what they called it


def _in_order(reads: dict[Operation, list[str]], makers: dict[str, Operation]) -> list[Operation]:
    """Each operation after those that it reads, and otherwise where the file has it."""
    placed: dict[Operation, None] = {}
    for first in reads:
        path = {} if first in placed else {first: iter(reads[first])}
        while path:
            operation = next(reversed(path))
            name = next(path[operation], None)
            if name is None:
                path.popitem()
                placed[operation] = None
            elif (maker := makers.get(name)) is not None and maker not in placed:
                if maker in path:
                    raise ModelError(f"the graph has a cycle through {maker}")
                path[maker] = iter(reads[maker])
    return list(placed)
