"""Runs a routine as one plan, which serves every call with the same layouts and options.

A view is read where it lies in its base, and alpha and beta are arguments of the kernels, so a repeated call
builds no graph, copies no operand and compiles nothing.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anycl.array.complex_parts import from_parts
from anycl.array.context import is_tracing, using
from anycl.array.core import Array, ComplexArray, from_stored
from anycl.array.storage import Versioned
from anycl.compiler.compile import compile_plan
from anycl.compiler.plan import Call, Plan
from anycl.errors import InputError
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT64
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Scope
from anycl.runtime import Device

_MOST_PLANS = 256


@dataclass(frozen=True)
class _Compiled:
    plan: Plan
    reads: list[int]  # which of the call's bases it takes
    complex_results: list[bool]  # empty if it writes its one result in place


_plans: WeakKeyDictionary[Device, OrderedDict[Hashable, _Compiled]] = WeakKeyDictionary()


def _memory(base: Versioned) -> Hashable:
    """Equal for bases that are one buffer, as two of pyopencl's views may be."""
    return (base.node.payload.buffer.handle.int_ptr, base._dtype) if base._is_shared else id(base)


def _is_all_of_its_base(x: Array) -> bool:
    """Whether a new value can simply take the place of the old one."""
    base, layout = x._root, x._layout
    return not base._is_shared and (layout is None or (x.size == base.node.size and layout.is_dense))


@dataclass(frozen=True)
class Job:
    """One call of `compute`, whose results go to the arguments that `targets` names, where it names any."""

    compute: Callable[[dict[str, Any]], Sequence[Array]]
    arguments: dict[str, Any]
    numbers: Sequence[str]  # the arguments that are NumPy scalars, and may change from call to call
    targets: Sequence[str | None]
    device: Device

    def run(self) -> Sequence[Array]:
        """Enqueue the work. Gives at least the results that have no target."""
        with self.device.lock:
            if is_tracing():
                results = self._traced(self.arguments, lambda value: primitives.fill(value, (), value.dtype))
            else:
                results = self._replayed()
            for name, result in zip(self.targets, results, strict=False):
                if name is not None:
                    self.arguments[name]._real.assign(result._real.node)
        return results

    def _traced(self, arguments: dict[str, Any], number: Callable[[np.generic], Node]) -> Sequence[Array]:
        arguments = dict(arguments)
        for name in self.numbers:
            parts = [Array(number(part), self.device) for part in _parts(arguments[name])]
            arguments[name] = from_parts(*parts) if len(parts) == 2 else parts[0]
        return self.compute(arguments)

    def _writable_target(self) -> Array | None:
        """The only target, if kernels may write to its memory."""
        if len(self.targets) != 1 or self.targets[0] is None or self.device.kind == "numpy":
            return None
        target = self.arguments[self.targets[0]]._real
        if 0 in target.shape or (target.dtype == FLOAT64 and not self.device.capabilities.fp64):
            return None
        base = target._root
        base._forget_views()
        if base._is_shared:
            base._start_readers(None)
            return target
        if not _is_all_of_its_base(target):
            base._compute()
        return target if base.node.op == "data" and base._is_sole_owner() else None

    def _replayed(self) -> list[Array]:
        target = self._writable_target()
        key: list[Any] = [self.compute, target is not None and (target._is_shared,)]
        places: dict[Hashable, int] = {}
        bases: list[Versioned] = []
        for name, value in self.arguments.items():
            if isinstance(value, Array):
                real = value._real
                place = places.setdefault(_memory(real._root), len(bases))
                if place == len(bases):
                    bases.append(real._root)
                key.append((name, place, bases[place]._shape, value.dtype, real._layout or real.shape))
            elif name in self.numbers:
                key.append((name, value.dtype.char))
            else:
                key.append((name, type(value), tuple(value) if isinstance(value, list) else value))
        plans = _plans.get(self.device) or _plans.setdefault(self.device, OrderedDict())
        try:
            compiled = plans.pop(tuple(key), None)
        except TypeError as error:
            raise InputError(f"an option must be a flag, a number or a pair: {error}") from None
        plans[tuple(key)] = compiled = compiled or self._compile(bases, target)
        if len(plans) > _MOST_PLANS:
            plans.popitem(last=False)
        for place in compiled.reads:
            bases[place]._compute()
        numbers = [part for name in self.numbers for part in _parts(self.arguments[name])]
        stored = compiled.plan.run(Call([bases[place].node.payload for place in compiled.reads], (), numbers))
        if target is not None and not stored:
            target._root.node.payload.host = None
        results = zip(map(from_stored, stored), compiled.complex_results, strict=True)
        return [ComplexArray(result) if is_complex else result for result, is_complex in results]

    def _compile(self, bases: Sequence[Versioned], target: Array | None) -> _Compiled:
        inputs = {_memory(base): primitives.placeholder(base._shape, base._dtype) for base in bases}
        serials = count()

        def stand_in(array: Array) -> Array:
            real = array._real
            copy = Array(real._placed().read(inputs[_memory(real._root)]), self.device)
            return copy if real is array else ComplexArray(copy)

        with using(self.device, tracing=True):
            results = self._traced(
                {name: stand_in(x) if isinstance(x, Array) else x for name, x in self.arguments.items()},
                lambda value: Node("parameter", (), (), value.dtype, {"number": next(serials)}),
            )
            outputs = [result._real.node for result in results]
        if target is not None:
            old = inputs[_memory(target._root)]
            # Where the old value may be dropped instead, writing over it pays only in an element-wise update.
            is_update = outputs[0].op in ("map", "cast") and old in in_order(outputs)
            if is_update or not _is_all_of_its_base(target):
                outputs, results = [target._placed().write(old, outputs[0])], []
        needed = set(in_order(outputs))
        reads = {place: node for place, node in enumerate(inputs.values()) if node in needed}
        plan = compile_plan(
            list(reads.values()), outputs, Scope(), self.device, fold=False, in_place=not results
        )
        plan.accepts(())
        return _Compiled(plan, list(reads), [isinstance(result, ComplexArray) for result in results])


def _parts(number: Any) -> list[np.generic]:
    return [number.real, number.imag] if number.dtype.kind == "c" else [number]
