"""What all the graphs of one model share: the device, the weights, and the name of its plans on disk."""

import random
from collections.abc import Iterator

from anycl.compiler.static import name_weight
from anycl.execution.model_files import Files
from anycl.execution.plan_files import PlanFiles
from anycl.onnx.identity import identity_of
from anycl.onnx.structure import Graph
from anycl.onnx.values import Narrow, Tensor, arrays_in, constant_tensor
from anycl.runtime import Device

_LARGE_WEIGHT = 1 << 18  # elements


def _graphs_in(graph: Graph) -> Iterator[Graph]:
    yield graph
    for operation in graph.all_operations():
        yield from operation.subgraphs().values()


class Setting:
    def __init__(self, graph: Graph, files: Files, device: Device, precision: str) -> None:
        self.device, self.precision, self.files = device, precision, files
        self.trace_count = 0
        self.has_read_weights = False  # since their pages were last let go
        self.seeds = random.Random()  # for random operators without their own
        self._graph, self._identity = graph, ""
        self._numbers = {each: number for number, each in enumerate(_graphs_in(graph))}
        self._constants: dict[Graph, dict[str, Tensor]] = {}
        self._constants = {each: self.constants_of(each) for each in self._numbers}
        tensors = tuple(
            tensor.octets if isinstance(tensor, Narrow) and tensor.octets is not None else tensor
            for constants in self._constants.values()
            for tensor in constants.values()
        )
        self._weights = [array.node for array in arrays_in(tensors) if array.node.op == "constant"]
        # Otherwise the whole file would be in memory beside the packed weights, until the first run ends.
        for node in self._weights:
            if node.size > _LARGE_WEIGHT:
                node.after_folding = files.release_pages

    def constants_of(self, graph: Graph) -> dict[str, Tensor]:
        if graph in self._constants:
            return self._constants[graph]
        return {name: constant_tensor(value, self.device) for name, value in graph.constants.items()}

    def name_weights(self) -> None:
        """Give them fingerprints that are the same in any process. Call this before they are used."""
        if not self._identity:
            identity = identity_of(self._graph, self.files)
            for number, node in enumerate(self._weights):
                name_weight(node, f"{identity} {number}".encode())
            self._identity = identity

    def before_reading_weights(self) -> None:
        self.files.check_unchanged()
        self.has_read_weights = True

    def plan_files(self, graph: Graph, part: object) -> PlanFiles | None:
        """For a part of one of the model's graphs. The body of a standard function is not among those."""
        if graph not in self._numbers:
            return None
        name = self._identity, self.precision, self._numbers[graph], part
        return PlanFiles(name, self.device, self._weights, self.before_reading_weights)
