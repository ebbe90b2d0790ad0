"""The plan of the NumPy device: the reference's bodies in order, with element-wise work done in place."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from anycl.compiler.constants import folded, should_fold
from anycl.compiler.plan import Call, Plan, PlanReport, StepReport
from anycl.compiler.stored import Stored
from anycl.graph.dtypes import FLOAT32, FLOAT64
from anycl.graph.functions import FUNCTIONS
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS
from anycl.graph.sizes import Scope, Size, expressions_in, substitute
from anycl.reference.bodies import BODIES
from anycl.runtime import Device

# These give new memory. Any other result is taken to be a view of its operands.
_FRESH = frozenset({"map", "matmul", "conv", "pool", "softmax", "normalize", "reduce", "concat", "update"})


def _overwritable(nodes: Sequence[Node], outputs: Collection[Node]) -> dict[Node, int]:
    """For each map that has one, the number of an operand whose memory nothing needs after it."""
    needed_until = dict.fromkeys(outputs, len(nodes))
    for step, node in reversed(list(enumerate(nodes))):
        end = step if node.op in _FRESH else needed_until[node]
        for source in node.inputs:
            needed_until[source] = max(end, needed_until.get(source, 0))
    computed, chosen = set(nodes), {}
    for step, node in enumerate(nodes):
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


class NumPyPlan(Plan):
    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        scope: Scope,
        device: Device,
        extra_sizes: Sequence[Size],
    ) -> None:
        nodes = in_order(outputs, should_fold)
        self._device, self._inputs, self._outputs = device, inputs, outputs
        self._bound = {node: folded(node, device) for node in nodes if should_fold(node)}
        self._bound |= {node: node.payload for node in nodes if node.op == "data"}
        self._numbers = [node for node in nodes if node.op == "parameter"]
        self._nodes = [n for n in nodes if n not in self._bound and n.op not in ("placeholder", "parameter")]
        self._uses = Counter([source for node in self._nodes for source in node.inputs] + list(outputs))
        self._steps = [node for node in self._nodes if node.op not in (*VIEWS, "fill", "keep")]
        sizes = [size for node in self._nodes for size in expressions_in((node.shape, node.attributes))]
        super().__init__(scope, sizes, extra_sizes)
        self._overwritable = _overwritable(self._nodes, outputs)
        self._bodies: list[Callable[..., Any]] = []

    def _body(self, node: Node) -> Callable[..., Any]:
        shape, attributes = substitute((node.shape, node.attributes), self.resolve)
        body = partial(BODIES[node.op], shape, node.dtype, **attributes)
        if node in self._overwritable:
            return partial(_in_place, FUNCTIONS[node["function"]].numpy, self._overwritable[node], body)
        return body

    def run(self, call: Call) -> list[Stored]:
        return self.profile(call)[0]

    def profile(self, call: Call) -> tuple[list[Stored], list[float]]:
        given = self._bound | dict(zip(self._inputs, call.inputs, strict=True))
        values: dict[Node, Any] = {node: stored.host for node, stored in given.items()}
        for node in self._numbers:
            values[node] = np.full(substitute(node.shape, self.resolve), call.parameters[node["number"]])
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
        results = [Stored.of(np.array(values[node], order="C"), self._device) for node in self._outputs]
        return results, [seconds[node] for node in self._steps]

    def report(self) -> PlanReport:
        steps = []
        for node in self._steps:
            shape = substitute(node.shape, self.resolve)
            name = node.attributes.get("function", node.op)
            steps.append(StepReport(name, f"{node.dtype}{list(shape)}", "host", _bytes(shape, node.dtype)))
        return PlanReport(
            steps, 0, 0, sum(_bytes(stored.shape, stored.dtype) for stored in self._bound.values())
        )


def _bytes(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return int(np.prod(shape)) * dtype.itemsize
