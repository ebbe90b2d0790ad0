"""`anycl.jit`: trace a function of arrays once, and replay it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import wraps
from threading import get_ident
from typing import Any, ParamSpec, TypeVar

import numpy as np

from anycl.array.context import is_tracing, using
from anycl.array.core import Array, ComplexArray, common_device, evaluate
from anycl.array.creation import asarray
from anycl.array.shared_memory import fused, is_pyopencl
from anycl.array.storage import watchers
from anycl.array.tracing import Traced
from anycl.errors import InputError
from anycl.graph.sizes import Symbolic
from anycl.runtime import Device

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_VARIANTS = 8  # sets of other arguments that are traced; a number that keeps changing is not worth it
_REAL, _COMPLEX, _OTHER = "real", "complex", "other"
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, Device)


class _SymbolsRefusedError(Exception):
    """The function fails on sizes that are not true ints."""


def _flatten(value: Any, arrays: list[Any]) -> Any:
    """The structure of nested tuples, lists and dicts. Their arrays are appended to `arrays`."""
    kind = type(value)
    if kind is Array:
        arrays.append(value)
        return _REAL
    if isinstance(value, tuple | list):
        return kind, tuple([_flatten(item, arrays) for item in value])
    if isinstance(value, dict):
        return dict, tuple([_flatten(item, arrays) for item in value.values()]), tuple(value)
    if kind is ComplexArray:
        arrays.append(value.pairs)
        return _COMPLEX
    if isinstance(value, np.ndarray):
        is_complex = value.dtype.kind == "c"
        arrays.append(value[..., None].view(value.real.dtype) if is_complex else value)
        return _COMPLEX if is_complex else _REAL
    if is_pyopencl(value):
        return _flatten(asarray(value), arrays)
    if kind is Symbolic:
        return _flatten(int(value), arrays)
    # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they do not compute alike.
    return _OTHER, value, kind, repr(value) if isinstance(value, float | complex | np.inexact) else None


def _rebuild(structure: Any, arrays: Iterator[Any]) -> Any:
    if structure is _REAL:
        return next(arrays)
    if structure is _COMPLEX:
        return ComplexArray(next(arrays))
    kind = structure[0]
    if kind is _OTHER:
        return structure[1]
    items = [_rebuild(item, arrays) for item in structure[1]]
    if kind is dict:
        return dict(zip(structure[2], items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _check_results(structure: Any) -> None:
    if structure in (_REAL, _COMPLEX):
        return
    if structure[0] is not _OTHER:
        for item in structure[1]:
            _check_results(item)
    elif not isinstance(structure[1], _PLAIN):
        raise InputError(
            "a jit function can return arrays, numbers and text, in tuples, lists and dicts; "
            f"got {type(structure[1]).__name__}"
        )


class _Variant:
    """The function at one value of its arguments that are not arrays."""

    def __init__(self, function: Callable[..., Any], structure: Any, device: Device) -> None:
        self._function, self._structure, self._device = function, structure, device
        self._outside: dict[int, Any] = {}
        self._changes = 0
        self._traced = Traced(self._trace, device)

    def _trace(self, arrays: list[Array]) -> Sequence[Array]:
        before = [array.node for array in arrays]
        arguments, options = _rebuild(self._structure, iter(arrays))
        results: list[Any] = []
        watchers[get_ident()] = self._outside
        try:
            structure = _flatten(self._function(*arguments, **options), results)
            _check_results(structure)
            written = [place for place, array in enumerate(arrays) if array.node is not before[place]]
            self._traced.note = structure, written
            return [*[arrays[place] for place in written], *[+asarray(result) for result in results]]
        except TypeError:
            # Code that needs a true int, say as a dict's key, gets one in a new trace of this shape alone.
            if any(isinstance(size, Symbolic) for array in arrays for size in array.shape):
                raise _SymbolsRefusedError from None
            raise
        finally:
            del watchers[get_ident()]

    def _start_again(self) -> None:
        self._outside, self._traced = {}, Traced(self._trace, self._device)
        self._changes += 1

    def __call__(self, arrays: list[Array]) -> Any:
        for array in arrays:
            if array.node.static:  # which a trace would fold on the host
                array._root._forget_views()
                array._root._compute()
        with self._device.lock:
            for base, node in self._outside.values():
                if (alive := base()) is not None and alive._node is not node:
                    self._start_again()
                    break
            if self._changes > _MOST_VARIANTS:
                return _untraced(self._function, self._structure, arrays, self._device)
            try:
                results = self._traced(arrays)
            except _SymbolsRefusedError:
                self._start_again()
                return self(arrays)
            structure, written = self._traced.note
        if written:
            outside = [alive for base, _ in self._outside.values() if (alive := base()) is not None]
            if any(
                _overlaps(arrays[place], [*arrays[:place], *arrays[place + 1 :], *outside])
                for place in written
            ):
                # The trace took them for separate arrays.
                return _untraced(self._function, self._structure, arrays, self._device)
            for place in written:
                arrays[place].assign(results.pop(0).node)
        return results[0] if structure is _REAL else _rebuild(structure, iter(results))


def _overlaps(array: Array, others: list[Array]) -> bool:
    base = array._root
    return any(other._root is base or (base._is_shared and base._is_read_by(other.node)) for other in others)


@fused
def _untraced(function: Callable[..., Any], structure: Any, arrays: list[Array], device: Device) -> Any:
    arguments, options = _rebuild(structure, iter(arrays))
    with using(device):
        result = function(*arguments, **options)
    results: list[Any] = []
    _flatten(result, results)
    evaluate(*[array for array in results if isinstance(array, Array)])
    return result


def jit(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` once on stand-ins for its arrays, and from then on replay the work that it did.

    Arguments and results may be nested in tuples, lists and dicts. It is traced again for other dtypes, for
    shapes that need another plan, and for other values of arguments that are not arrays.
    """
    variants: dict[Hashable, _Variant] = {}
    shortcuts: dict[Hashable, _Variant] = {}

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if is_tracing():
            return function(*arguments, **options)
        arrays: list[Any] = [argument for argument in arguments if type(argument) is Array]
        # A call with only arrays is known by their number: taking it apart costs more than a launch.
        shortcut = (
            (len(arrays), common_device(arrays)) if len(arrays) == len(arguments) and not options else None
        )
        if shortcut in shortcuts:
            return shortcuts[shortcut](arrays)
        given: list[Any] = []
        structure = _flatten((arguments, options), given)
        device = common_device(given)
        arrays = [asarray(array, device=device) for array in given]
        uploads = [
            (host, array, array.node) for host, array in zip(given, arrays, strict=True) if host is not array
        ]
        try:
            variant = variants.get((structure, device))
        except TypeError as error:
            raise InputError(f"an argument of a jit function must be an array or hashable: {error}") from None
        if variant is None and len(variants) < _MOST_VARIANTS:
            variant = variants[structure, device] = _Variant(function, structure, device)
        if variant and shortcut:
            shortcuts[shortcut] = variant
        result = variant(arrays) if variant else _untraced(function, structure, arrays, device)
        for host, array, node in uploads:
            if array.node is not node:
                host[...] = np.asarray(array)
        return result

    return wrapper
