"""Makes a replay do all that the plain function does, and runs that function itself where it cannot."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial, wraps
from inspect import isroutine
from threading import get_ident
from typing import Any, NamedTuple, ParamSpec, TypeVar

from anycl.array.context import is_tracing, using
from anycl.array.core import Array, common_device, evaluate
from anycl.array.creation import asarray
from anycl.array.external import fused
from anycl.array.jit.host_arrays import Uploads
from anycl.array.jit.nesting import (
    ONE_ARRAY,
    Leaves,
    are_identical,
    contents_of,
    rebuild,
    refill,
    tuple_of_arrays,
)
from anycl.array.jit.outline import outline
from anycl.array.jit.outside import Outside, UntraceableError
from anycl.array.promotion import default_float, ignoring_default_float
from anycl.array.staging import Results, Staged
from anycl.array.storage import Versioned, watchers
from anycl.errors import InputError
from anycl.execution.cache import checked_precision
from anycl.execution.signatures import Signature
from anycl.execution.trace import Trace
from anycl.graph.primitives import keep
from anycl.graph.sizes import Scope
from anycl.graph.stand_ins import StandInScope
from anycl.runtime import Device

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_log = logging.getLogger(__name__)
_MOST_TRACES = 32
_MOST_NARROW_TRACES = 8


class _StandInsRefusedError(Exception):
    """The function needs real sizes or numbers."""


class _Effects(NamedTuple):
    """What a call does besides writing to arrays, as structures."""

    result: Any
    contents: tuple[tuple[int, Any], ...]  # of each list or dict among the arguments that it changed


class _Body:
    """Calls the user's function on the leaves of its arguments, and watches what else that touches."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.objects: Sequence[Any] = ()  # of the call in progress
        self.outside = Outside()

    def __call__(self, arrays: list[Array], structure: Any, *numbers: Any) -> Results:
        objects: list[Any] = []
        arguments, options = rebuild(structure, arrays, numbers, objects, self.objects)
        before = [contents_of(value) for value in objects]
        # The object of a bound method, or one that is called itself, is as good as an argument.
        owner = getattr(self.function, "__self__", None) if isroutine(self.function) else self.function
        with self.outside.watching([*objects, owner] if is_tracing() else ()), ignoring_default_float(False):
            result = self.function(*arguments, **dict(options))
        leaves = Leaves(objects)
        contents = [
            (place, leaves.take(contents_of(value), is_result=True))
            for place, (value, earlier) in enumerate(zip(objects, before, strict=True))
            if earlier is not None and not are_identical(value, earlier)
        ]
        effects = _Effects(leaves.take(result, is_result=True), tuple(contents))
        results = [+asarray(array) for array in leaves.arrays]
        # A constant is an output like any other, so that traces with and without stand-ins can be compared.
        return Results.noted([x.like(keep(x.node)) if x.node.static else x for x in results], effects)


class _Jitted(Staged):
    """A user's function on one device."""

    def __init__(self, function: Callable[..., Any], device: Device, precision: str) -> None:
        self._body = _Body(function)
        super().__init__(self._body, device, precision=precision)
        self._attempts, self._writes, self._refusal, self._has_warned = 0, False, "", False
        self._first_outline: str | None = None
        # By the arrays' shapes: traces that serve one value of a number, or of something from outside.
        self._narrow_traces: Counter[Hashable] = Counter()

    def call(
        self, arrays: list[Array], structure: Any, numbers: Sequence[Any], objects: Sequence[Any]
    ) -> Results:
        for array in arrays:
            base: Any = array if array._base is None else array._base
            if base._node.static:  # which a trace would fold on the host
                base._forget_views()
                base._compute()
        with self._device.lock:
            body = self._body
            body.objects = objects
            try:
                if (body.outside.arrays or body.outside.objects) and body.outside.has_changed():
                    body.outside = Outside()
                    self._narrow_traces[_shapes_of(array._root for array in arrays)] += 1
                    self.forget_plans()
                if self._writes:
                    self._check_overlaps([array._root for array in arrays])
                return self(arrays, structure, *numbers)
            except _StandInsRefusedError:
                signatures = self.signatures
                signatures.has_symbolic_sizes &= bool(numbers) and signatures.has_symbolic_numbers
                signatures.has_symbolic_numbers = False
            except UntraceableError as reason:
                self._warn(str(reason))
                return self._untraced(arrays, structure, numbers)
            finally:
                body.objects = ()
            return self.call(arrays, structure, numbers, objects)

    def trace(self, signature: Signature, bases: Sequence[Versioned]) -> Trace:
        if self._refusal:
            raise UntraceableError(self._refusal)
        shapes = _shapes_of(bases)
        if self._attempts == _MOST_TRACES or self._narrow_traces[shapes] >= _MOST_NARROW_TRACES:
            raise UntraceableError(
                f"it has been traced {self._attempts} times, as its arguments or what it reads keep changing"
            )
        may_differ, scope = signature.has_visible_symbols, StandInScope()
        try:
            trace = self._watched(scope, signature, bases)
        except UntraceableError as reason:
            self._refusal = str(reason)
            raise
        except Exception:
            if not may_differ:
                raise
            self._watched(Scope(), signature, bases, is_real=True)  # raises the function's own errors again
            raise _StandInsRefusedError from None
        # The first trace had real sizes and numbers. If this one agrees with it, no other is needed.
        at_first = outline(trace, signature.first_symbols)
        self._attempts += 1
        if not (may_differ or self._first_outline):
            self._first_outline = at_first
        elif may_differ and (at_first is None or at_first != self._first_outline):
            real = outline(self._watched(Scope(), signature, bases, is_real=True), ())
            if real != outline(trace, signature.symbols):
                raise _StandInsRefusedError
        self._narrow_traces[shapes] += scope.is_tied or not self.signatures.has_symbolic_numbers
        if trace.note.written:
            self._writes = True
            self._check_overlaps(bases)
        return trace

    def _watched(
        self, scope: Scope, signature: Signature, bases: Sequence[Versioned], *, is_real: bool = False
    ) -> Trace:
        watchers[get_ident()] = self._body.outside.arrays
        try:
            return self.trace_in(scope, signature, bases, is_real=is_real)
        finally:
            scope.is_open = False
            del watchers[get_ident()]

    def _check_overlaps(self, bases: Sequence[Versioned]) -> None:
        """A trace sees that arguments overlap only where they are views of one base."""
        outside = self._body.outside.bases()
        for base in bases:
            others = (
                [*outside, *[other for other in bases if other._dtype != base._dtype]]
                if base.is_external
                else ()
            )
            if any(base is other for other in outside) or any(
                base._is_read_by(other.node) for other in others
            ):
                raise UntraceableError(
                    "it writes to arguments, and reaches one of them under another name too"
                )

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self._body.function, "__qualname__", "a function")
            _log.warning(
                "anycl.jit gives up tracing %s, which runs more slowly as plain array code: %s.", name, reason
            )

    @fused
    def _untraced(self, arrays: list[Array], structure: Any, numbers: Sequence[Any]) -> Results:
        with using(self._device):
            results = self._body(arrays, structure, *numbers)
        evaluate(*results)
        return results


def _shapes_of(bases: Iterable[Versioned]) -> tuple[Any, ...]:
    return tuple(base._shape for base in bases)


@cache
def _only_arrays(count: int) -> Any:
    """The structure of such a call's arguments, since taking them apart costs more than a launch."""
    return tuple, (tuple_of_arrays(count), tuple_of_arrays(0))


def _finish(results: Results, given: Sequence[Any], returnable: Sequence[Any]) -> Any:
    """Change the caller's lists and dicts as the function did, and give what it returned."""
    effects = results.note
    if not effects.contents:
        if effects.result == ONE_ARRAY:
            return results[0]
        if effects.result == tuple_of_arrays(len(results)):
            return tuple(results)
    objects = list(given)
    for place, structure in effects.contents:
        refill(given[place], rebuild(structure, results, results.numbers, objects))
    objects[: len(given)] = returnable
    return rebuild(effects.result, results, results.numbers, objects)


def jit(function: Callable[Arguments, Result], *, precision: str = "native") -> Callable[Arguments, Result]:
    """Run `function` once on stand-ins for its arrays, and from then on replay the work that it did.

    Arguments and results may be nested in tuples, lists and dicts. Once a size or a number has been seen to
    vary, one trace serves its other values too. `precision` is as in `anycl.load`.
    """
    on_device = partial(_Jitted, function, precision=checked_precision(precision))
    jitted: dict[tuple[Device, int], _Jitted] = {}

    def target_on(device: Device) -> _Jitted:
        key = device, default_float().itemsize
        return jitted.get(key) or jitted.setdefault(key, on_device(device))

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if is_tracing():
            return function(*arguments, **options)
        arrays: list[Any] = [argument for argument in arguments if type(argument) is Array]
        if arrays and len(arrays) == len(arguments) and not options:
            target = target_on(common_device(arrays))
            return _finish(target.call(arrays, _only_arrays(len(arrays)), (), arrays), arrays, arrays)
        leaves = Leaves()
        structure = leaves.take((arguments, tuple(options.items())))
        try:
            hash(structure)
        except TypeError as error:
            raise InputError(f"an argument of a jit function must be an array or hashable: {error}") from None
        device = common_device(leaves.arrays)
        target = target_on(device)
        if all(type(array) is Array for array in leaves.arrays):
            results = target.call(leaves.arrays, structure, leaves.numbers, leaves.objects)
            return _finish(results, leaves.objects, leaves.objects)
        uploads = Uploads(leaves.arrays, device)
        results = target.call(uploads.arrays, structure, leaves.numbers, leaves.objects)
        uploads.copy_back()
        # Results are anycl's arrays, even where the function returns a NumPy argument as it is.
        uploaded = {id(x): array for x, array in zip(leaves.arrays, uploads.arrays, strict=True)}
        return _finish(results, leaves.objects, [uploaded.get(id(x), x) for x in leaves.objects])

    return wrapper
