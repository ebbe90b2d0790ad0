"""Hands a function of Arrays to the execution layer: `jit`, ONNX and BLAS all run through `Staged`."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from anycl.array.context import is_tracing, using
from anycl.array.core import Array, constant, from_stored
from anycl.array.storage import Versioned, data_node
from anycl.compiler.static import followed_sizes, is_constant
from anycl.execution.cache import PlanCache, current_runner
from anycl.execution.lazy import realize
from anycl.execution.plan import Plan
from anycl.execution.signatures import Signature, Signatures, View, is_number
from anycl.execution.trace import Trace
from anycl.graph.layout import Layout
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import WRITES, unreshaped
from anycl.graph.sizes import Scope
from anycl.graph.stand_ins import stand_in
from anycl.runtime import Device

if TYPE_CHECKING:
    from anycl.execution.plan_files import PlanFiles


class Results(list[Array]):
    """A staged function may return these, to have its `note` given back with the results of each replay."""

    note: Any = None
    numbers: Sequence[Any] = ()  # the values of the trace's `scope.numbers` in this call

    @classmethod
    def noted(cls, arrays: Iterable[Array], note: Any) -> "Results":
        results = cls(arrays)
        results.note = note
        return results


@dataclass(frozen=True)
class Wiring:
    """How a plan's inputs and outputs are joined to a call. Bases are counted in order of appearance."""

    read: tuple[int, ...]  # the bases that are the plan's inputs
    overwritten: tuple[int, ...]  # those of them whose memory it may change
    written: tuple[int, ...]  # the bases whose new values are its first outputs
    # For each result: an output's number, a constant, or the shape and dtype of some of the trace's sizes.
    results: tuple[int | Node | tuple[Any, np.dtype], ...]
    is_plain: bool  # the results are the outputs, and nothing is written
    note: Any


class Staged:
    """A function of arrays that is traced once and then runs as one plan.

    It is called as `function(arrays, *others)`, where the others are numbers or anything hashable. It may
    write to the arrays. Views are read where they lie, and those of one base see each other's writes.
    `Signatures` says what one trace serves. With `fold`, what depends only on constants is computed ahead of
    time.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Array]],
        device: Device,
        *,
        precision: str = "native",
        fold: bool = True,
        labels: Sequence[Sequence[Hashable | None]] = (),
        numbers_vary: bool = False,
        files: "PlanFiles | None" = None,
    ) -> None:
        self._function, self._device, self._fold = function, device, fold
        self.signatures = Signatures(labels, fold=fold, numbers_vary=numbers_vary)
        self.plans = PlanCache(device, files, precision=precision, fold=fold)
        self._last: tuple[Any, Any] = None, None

    def __call__(self, arrays: Sequence[Array], *others: Any) -> Results:
        if is_tracing():
            results = self._function(list(arrays), *others)
            return results if isinstance(results, Results) else Results(results)
        with self._device.lock:
            # Most calls have whole, computed arrays like the last call's, and must cost little more than a
            # launch.
            nodes = [array._node for array in arrays if array._base is None]
            kinds = [(node.shape, node.dtype) for node in nodes if node.op == "data"]  # type: ignore[union-attr]
            is_simple = len(kinds) == len(arrays)
            if is_simple and (kinds, others) == self._last[0] and current_runner() is None:
                plan = self._last[1]
                stored = plan.run([nodes[number].payload for number in plan.trace.note.read])  # type: ignore[union-attr]
                return self._results(plan, stored)
            self._last = None, None
            bases, views = _bases_of(arrays)
            values = [base.node for base in bases]
            signature = self.signatures.of(values, views, others)
            plan = self.plans.find(signature.key, tuple(signature.symbols)) or self.plans.add(
                signature.key, self.trace(signature, bases)
            )
            if is_simple and views is None and not (plan.trace.note.written or any(map(is_number, others))):
                self._last = (kinds, others), plan
            del nodes, values  # they would count as other owners of memory that is to be overwritten
            return self._run(plan, bases)

    def forget_plans(self) -> None:
        self.plans.clear()
        self._last = None, None

    def _run(self, plan: Plan, bases: Sequence[Versioned]) -> Results:
        wiring, runner = plan.trace.note, current_runner()
        if wiring.overwritten:
            # A lazy argument may refer to the memory that is to be overwritten, until it has been computed.
            realize([bases[number].node for number in wiring.read], self._device)
        for number in wiring.overwritten:
            bases[number].prepare_overwrite()
        inputs = realize([bases[number].node for number in wiring.read], self._device)
        stored = runner(plan, inputs) if runner else plan.run(inputs)
        for number, value in zip(wiring.written, stored, strict=False):
            if value is not bases[number].node.payload:
                bases[number].assign(data_node(value))
        return self._results(plan, stored)

    def _results(self, plan: Plan, stored: Sequence[Any]) -> Results:
        wiring = plan.trace.note
        results = Results(map(from_stored, stored) if wiring.is_plain else ())
        results.note, results.numbers = wiring.note, plan.numbers
        if wiring.is_plain:
            return results
        sizes = iter(plan.trace_sizes())
        for result in wiring.results:
            if isinstance(result, int):
                results.append(from_stored(stored[result]))
            elif isinstance(result, Node):
                results.append(Array(result, self._device))
            else:
                shape, dtype = result
                elements = np.fromiter(sizes, dtype, int(np.prod(shape)))
                results.append(constant(elements.reshape(shape), self._device))
        return results

    def trace(self, signature: Signature, bases: Sequence[Versioned]) -> Trace:
        scope = Scope()
        symbols = [stand_in(scope.symbol(value)) for value in signature.symbols]
        return self.trace_with(signature, bases, scope, symbols)

    def trace_with(
        self, signature: Signature, bases: Sequence[Versioned], scope: Scope, symbols: Sequence[Any]
    ) -> Trace:
        """Call the function, with `symbols` in place of the signature's."""
        given, views, others = signature.stand_ins([base._node for base in bases], symbols)  # type: ignore[misc]
        with using(self._device, tracing=True):
            wholes = [Array(node, self._device) for node in given]
            arrays = [wholes[number].viewed(layout) for number, layout in views]
            returned = self._function(arrays, *others)
            results = [result.node for result in returned]
        written = {number: x.node for number, x in enumerate(wholes) if x.node is not given[number]}
        for number, node in written.items():
            # An element-wise update is quicker over the old value, and the caller's memory has to get it
            # anyway.
            is_update = node.op in ("map", "cast") and len(written) == 1 and not results
            is_worth_it = bases[number]._node.external or (is_update and given[number] in in_order([node]))
            if is_worth_it and _versions(node)[0] is not given[number]:
                written[number] = Layout.dense(node.shape).write(given[number], node)
        uses = Counter(map(unreshaped, [*written.values(), *results]))
        overwritten = tuple(
            number
            for number, node in written.items()
            if (versions := _versions(node))[0] is given[number] and sum(uses[each] for each in versions) == 1
        )
        outputs, places, sizes = list(written.values()), [], []
        for node in results:
            if self._fold and is_constant(node):
                places.append(node)
            elif self._fold and node.static and (elements := followed_sizes(node)) is not None:
                places.append((node.shape, node.dtype))
                sizes += elements.reshape(-1).tolist()
            else:
                places.append(len(outputs))
                outputs.append(node)
        needed = set(in_order(outputs, lambda node: node.static))
        read = tuple(
            number for number, node in enumerate(given) if node.op == "placeholder" and node in needed
        )
        is_plain = not written and len(outputs) == len(results)
        note = returned.note if isinstance(returned, Results) else None
        wiring = Wiring(read, overwritten, tuple(written), tuple(places), is_plain, note)
        inputs, overwritable = ([given[number] for number in numbers] for numbers in (read, overwritten))
        return Trace(scope, inputs, outputs, overwritable, tuple(sizes), wiring)


def _versions(node: Node) -> list[Node]:
    """The value that a series of writes started from, and the result of each."""
    versions = [unreshaped(node)]
    while versions[-1].op in WRITES:
        versions.append(unreshaped(versions[-1].inputs[0]))
    return versions[::-1]


def _bases_of(arrays: Sequence[Array]) -> tuple[list[Versioned], list[View] | None]:
    """The distinct bases, and where each array lies in its own, unless the arrays are just those bases."""
    numbers: dict[Hashable, int] = {}
    bases: list[Versioned] = []
    views: list[View] = []
    is_plain = True
    for array in arrays:
        base = array._root
        number = numbers.setdefault(base.memory_name(), len(bases))
        if number == len(bases):
            bases.append(base)
        views.append((number, None if array is bases[number] else array._placed()))
        is_plain = is_plain and array is bases[number] and len(views) == len(bases)
    return bases, None if is_plain else views
