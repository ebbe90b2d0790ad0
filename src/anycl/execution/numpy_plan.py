"""The plan of the NumPy device: the reference's bodies in order, with element-wise work done in place."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anycl.compiler.constants import should_fold
from anycl.compiler.passes.integer_products import arithmetic_note
from anycl.execution.constants import values_of
from anycl.execution.plan import Plan, PlanReport, StepReport
from anycl.execution.stored import Stored
from anycl.execution.trace import Trace
from anycl.graph.dtypes import FLOAT32, FLOAT64
from anycl.graph.functions import FUNCTIONS
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import MARKS, VIEWS, WRITES, unreshaped
from anycl.graph.sizes import expressions_in, substitute
from anycl.reference.bodies import BODIES, IN_PLACE
from anycl.runtime import Device

# These give new memory. Any other result is taken to be a view of its operands.
_FRESH = frozenset(
    {"map", "matmul", "conv", "pool", "softmax", "normalize", "reduce", "concat", "update", *WRITES}
)


def _overwritable(nodes: Sequence[Node], trace: Trace) -> dict[Node, int]:
    """For each map or write that has one, the number of an operand whose memory nothing needs after it."""
    needed_until = dict.fromkeys(trace.outputs, len(nodes))
    for step, node in reversed(list(enumerate(nodes))):
        end = step if node.op in _FRESH else needed_until[node]
        for source in node.inputs:
            needed_until[source] = max(end, needed_until.get(source, 0))
    computed, chosen = set(nodes), {}
    for step, node in enumerate(nodes):
        if node.op in WRITES and not node.attributes.get("combine"):
            owner = unreshaped(node.inputs[0])
            if (owner in trace.overwritable or (owner in computed and owner.op in WRITES)) and needed_until[
                owner
            ] == step:
                chosen[node] = 0
        if node.op != "map" or node.dtype not in (FLOAT32, FLOAT64):
            continue
        if not isinstance(FUNCTIONS[node["function"]].numpy, np.ufunc):
            continue
        for number, owner in enumerate(node.inputs):
            while owner in computed and owner.op in ("reshape", "transpose"):
                owner = owner.inputs[0]
            if owner in computed and owner.op in _FRESH and needed_until[owner] == step:
                chosen[node] = number
                break
    return chosen


def _in_place(
    ufunc: Callable[..., Any], number: int, otherwise: Callable[..., Any], *operands: np.ndarray
) -> Any:
    target = operands[number]
    # A result that repeats its elements is a read-only view.
    return ufunc(*operands, out=target) if target.flags.writeable else otherwise(*operands)


def _written(
    write: Callable[..., None], base: np.ndarray, *operands: np.ndarray, **attributes: Any
) -> np.ndarray:
    write(base, *operands, **attributes)
    return base


class NumPyPlan(Plan):
    def __init__(self, trace: Trace, device: Device) -> None:
        # Writes come last, so that other outputs have read the old values by then.
        nodes = in_order(sorted(trace.outputs, key=lambda node: unreshaped(node).op in WRITES), should_fold)
        self._device = device
        bound = [node for node in nodes if should_fold(node) or node.op == "data"]
        self._bound = dict(zip(bound, values_of(bound, device), strict=True))
        self._parameters = [node for node in nodes if node.op == "parameter"]
        self._nodes = [n for n in nodes if n not in self._bound and n.op not in ("placeholder", "parameter")]
        self._uses = Counter([source for node in self._nodes for source in node.inputs] + list(trace.outputs))
        self._steps = [node for node in self._nodes if node.op not in (*VIEWS, "fill", *MARKS)]
        described = [(node.shape, node.attributes) for node in (*self._nodes, *self._parameters)]
        super().__init__(trace, expressions_in(tuple(described)))
        self._overwritable = _overwritable(self._nodes, trace)
        self._overwritten: dict[int, Node] = {}  # the input that each output ends up in, if any
        for place, node in enumerate(trace.outputs):
            while (node := unreshaped(node)).op in WRITES and node in self._overwritable:
                node = node.inputs[0]
            if node in trace.overwritable and node not in self._overwritten.values():
                self._overwritten[place] = node
        self._bodies: list[Callable[..., Any]] = []

    def _body(self, node: Node) -> Callable[..., Any]:
        shape, attributes = substitute((node.shape, node.attributes), self.resolve)
        body = partial(BODIES[node.op], shape, node.dtype, **attributes)
        if node in self._overwritable and node.op in WRITES:
            return partial(_written, IN_PLACE[node.op], **attributes)
        if node in self._overwritable:
            return partial(_in_place, FUNCTIONS[node["function"]].numpy, self._overwritable[node], body)
        return body

    def run(self, inputs: Sequence[Stored]) -> list[Stored]:
        return self.profile(inputs)[0]

    def profile(self, inputs: Sequence[Stored]) -> tuple[list[Stored], list[float]]:
        given = self._bound | dict(zip(self.trace.inputs, inputs, strict=True))
        values: dict[Node, Any] = {node: stored.host for node, stored in given.items()}
        values |= self.parameters_in(self._parameters)
        if self.sizes_changed:
            self._bodies, self.sizes_changed = [self._body(node) for node in self._nodes], False
        uses, seconds = self._uses.copy(), {}
        with np.errstate(all="ignore"):
            for node, body in zip(self._nodes, self._bodies, strict=True):
                start = time.perf_counter()
                result = body(*[values[source] for source in node.inputs])
                values[node] = np.asarray(result).astype(node.dtype, copy=False)
                seconds[node] = time.perf_counter() - start
                for source in node.inputs:
                    uses[source] -= 1
                    if not uses[source]:
                        del values[source]
        # Copies, as a result may be a view of an input that its owner goes on to change.
        results = [
            given[self._overwritten[place]]
            if place in self._overwritten
            else Stored.of(np.array(values[node], order="C"), self._device)
            for place, node in enumerate(self.trace.outputs)
        ]
        return results, [seconds[node] for node in self._steps]

    def report(self) -> PlanReport:
        steps = []
        for node in self._steps:
            shape = substitute(node.shape, self.resolve)
            name = node.attributes.get("function", node.op)
            description = ", ".join(filter(None, (f"{node.dtype}{list(shape)}", arithmetic_note(node))))
            steps.append(StepReport(name, description, "host", _bytes(shape, node.dtype)))
        return PlanReport(
            steps, 0, 0, sum(_bytes(stored.shape, stored.dtype) for stored in self._bound.values())
        )


def _bytes(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return int(np.prod(shape)) * dtype.itemsize
