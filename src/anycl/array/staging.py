"""Hands a function of Arrays to the execution layer: `jit`, ONNX and BLAS all run through `Staged`."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from anycl.array.context import Recording, is_tracing, recording
from anycl.array.core import Array, common_device, constant, from_stored
from anycl.array.promotion import ignoring_default_float
from anycl.array.storage import Versioned, data_node
from anycl.compiler.static import followed_sizes, is_constant
from anycl.execution.cache import PlanCache, Runner, current_runner
from anycl.execution.lazy import realize
from anycl.execution.plan import Plan
from anycl.execution.signatures import Signature, Signatures, View
from anycl.execution.stored import Stored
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

    __slots__ = ("note", "numbers")
    note: Any
    numbers: Sequence[Any]  # the values of the trace's `scope.numbers` in this call

    @classmethod
    def noted(cls, arrays: Iterable[Array], note: Any = None) -> "Results":
        results = cls(arrays)
        results.note, results.numbers = note, ()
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
    supplies: tuple[Callable[[], Array], ...] = ()  # give each run the bases that follow the arguments'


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
        is_model: bool = False,
        labels: Sequence[Sequence[Hashable | None]] = (),
        numbers_vary: bool = False,
        files: "PlanFiles | None" = None,
    ) -> None:
        self._function, self._device, self._fold = function, device, fold
        self._precision, self._kept = precision, dict[Hashable, Any]()
        self.signatures = Signatures(labels, fold=fold, numbers_vary=numbers_vary)
        self.plans = PlanCache(device, files, precision=precision, fold=fold, is_model=is_model)
        self._last: tuple[Any, Any] = None, None
        self._last_arrays: tuple[Any, Any] = None, None

    def __call__(self, arrays: Sequence[Array], *others: Any) -> Results:
        if is_tracing():
            with ignoring_default_float():
                results = self._function(list(arrays), *others)
            return results if isinstance(results, Results) else Results.noted(results)
        with self._device.lock:
            # Most calls are like the last, and must cost little more than their launches.
            bases, views, kinds = _bases_of(arrays)
            call = kinds, views, others, [*map(type, others)]
            if call == self._last[0] and current_runner() is None:
                return self._run(self._last[1], bases, None)
            self._last = None, None
            # A static array may be known by its value.
            knows_values = self._fold and any(is_static for _, _, is_static in kinds)
            # From one token of a decoder to the next, only numbers change.
            arrays_call = kinds, views, self.signatures.has_symbolic_sizes
            if knows_values or arrays_call != self._last_arrays[0]:
                views = views or [(number, None) for number in range(len(bases))]
                of_arrays = self.signatures.of([base.node for base in bases], views, ())
                self._last_arrays = None if knows_values else arrays_call, of_arrays
            signature = self.signatures.with_others(self._last_arrays[1], others)
            plan = self.plans.find(signature.key, tuple(signature.symbols)) or self.plans.add(
                signature.key, self.trace(signature, bases)
            )
            if all(others) and not knows_values:  # 0.0 equals -0.0
                self._last = call, plan
            return self._run(plan, bases, current_runner())

    def forget_plans(self) -> None:
        self.plans.clear()
        self._last = self._last_arrays = None, None

    def _run(self, plan: Plan, bases: Sequence[Versioned], runner: Runner | None) -> Results:
        wiring = plan.trace.note
        if wiring.supplies:
            bases = [*bases, *[supply() for supply in wiring.supplies]]
        inputs = self._inputs(bases, wiring.read)
        if wiring.overwritten:
            # Lazy arguments, which may have referred to that memory, are computed by now. This list does too.
            del inputs
            for number in wiring.overwritten:
                bases[number].prepare_overwrite()
            inputs = self._inputs(bases, wiring.read)
        stored = runner(plan, inputs) if runner else plan.run(inputs)
        results = Results(map(from_stored, stored) if wiring.is_plain else ())
        results.note, results.numbers = wiring.note, plan.numbers
        if wiring.is_plain:
            return results
        for number, value in zip(wiring.written, stored, strict=False):
            if value is not bases[number].node.payload:
                bases[number].assign(data_node(value))
        sizes = iter(plan.trace.sizes and plan.trace_sizes())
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

    def _inputs(self, bases: Sequence[Any], numbers: Sequence[int]) -> list[Stored]:
        computed = []
        for number in numbers:
            if (node := bases[number]._node).op != "data":
                return realize([bases[number].node for number in numbers], self._device)
            computed.append(node.payload)
        return computed

    def trace(self, signature: Signature, bases: Sequence[Versioned]) -> Trace:
        return self.trace_in(Scope(), signature, bases)

    def trace_in(
        self, scope: Scope, signature: Signature, bases: Sequence[Versioned], *, is_real: bool = False
    ) -> Trace:
        """Call the function with stand-ins for the signature's symbols, or if `is_real` with their values."""
        symbols = [value if is_real else stand_in(scope.symbol(value)) for value in signature.symbols]
        given, views, others = signature.stand_ins([base._node for base in bases], symbols)  # type: ignore[misc]
        with recording(recorded := Recording(True, self._precision, self._kept), self._device):
            wholes = [Array(node, self._device) for node in given]
            arrays = [wholes[number].viewed(layout) for number, layout in views]
            returned = self._function(arrays, *others)
            results = [result.node for result in returned]
        supplies = tuple(supply for supply, _, _ in recorded.supplies.values())
        given += [node for _, node, _ in recorded.supplies.values()]
        wholes += [array for _, _, array in recorded.supplies.values()]
        written = {number: x.node for number, x in enumerate(wholes) if x.node is not given[number]}
        for number, node in written.items():
            # An element-wise update is quicker over the old value, and the caller's memory has to get it
            # anyway.
            is_update = node.op in ("map", "cast") and len(written) == 1 and not results
            is_external = number < len(bases) and bases[number].is_external
            is_worth_it = is_external or (is_update and given[number] in in_order([node]))
            if is_worth_it and _versions(node)[0] is not given[number]:
                written[number] = Layout.dense(node.shape).write(given[number], node)
        uses = Counter(map(unreshaped, [*written.values(), *results]))
        overwritten = tuple(
            number
            for number, node in written.items()
            if (node.op == "overwrite" and node.inputs[1] is given[number])
            or (
                (versions := _versions(node))[0] is given[number]
                and sum(map(uses.__getitem__, versions)) == 1
            )
        )
        outputs, sizes = list(written.values()), []
        places: list[Any] = []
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
        wiring = Wiring(read, overwritten, tuple(written), tuple(places), is_plain, note, supplies)
        inputs, overwritable = ([given[number] for number in numbers] for numbers in (read, overwritten))
        return Trace(scope, inputs, outputs, overwritable, tuple(sizes), wiring)


def replayed(function: Callable[..., Sequence[Array]]) -> Callable[..., Sequence[Array]]:
    """`Staged`, on whichever device has the arrays, and with one plan for any numbers."""

    def call(arrays: Sequence[Array], *others: Any) -> Sequence[Array]:
        device, name = common_device(arrays), f"{function.__module__}.{function.__name__}"
        if name not in device.staged:
            device.staged[name] = Staged(function, device, fold=False, numbers_vary=True)
        return device.staged[name](arrays, *others)

    return call


def _versions(node: Node) -> list[Node]:
    """The value that a series of writes started from, and the result of each."""
    versions = [unreshaped(node)]
    while versions[-1].op in WRITES:
        versions.append(unreshaped(versions[-1].inputs[0]))
    return versions[::-1]


def _bases_of(arrays: Sequence[Any]) -> tuple[Sequence[Versioned], list[View] | None, list[tuple[Any, ...]]]:
    """The distinct bases, where each array lies in its own, and the kind of value that each base holds."""
    kinds = []
    seen: dict[int, None] = {}
    for array in arrays:
        if array._base is not None or (node := array._node).external:
            break
        seen[id(array)] = None
        kinds.append((node.shape, node.dtype, node.static))
    if len(seen) == len(arrays):
        return arrays, None, kinds
    numbers: dict[Hashable, int] = {}
    bases: list[Any] = []
    views = []
    for array in arrays:
        base = array._root
        # Two of pyopencl's arrays may be one buffer.
        name = (base._node.payload.buffer.handle.int_ptr, base._dtype) if base.is_external else id(base)
        if (number := numbers.setdefault(name, len(bases))) == len(bases):
            bases.append(base)
        views.append((number, None if array is bases[number] else array._placed()))
    return bases, views, [(base._shape, base._dtype, base._node.static) for base in bases]
