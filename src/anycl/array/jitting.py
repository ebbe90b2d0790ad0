"""`anycl.jit`: trace a function of arrays once, and replay it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from anycl.array.context import is_tracing, using
from anycl.array.core import Array, ComplexArray, common_device, evaluate
from anycl.array.creation import asarray
from anycl.array.shared_memory import fused, is_pyopencl
from anycl.array.tracing import Traced
from anycl.errors import InputError
from anycl.runtime import Device

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_VARIANTS = 8  # sets of other arguments that are traced; a number that keeps changing is not worth it
_REAL, _COMPLEX, _OTHER = "real", "complex", "other"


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
        arrays.append(np.stack([value.real, value.imag], -1) if is_complex else value)
        return _COMPLEX if is_complex else _REAL
    if is_pyopencl(value):
        return _flatten(asarray(value), arrays)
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


class _Variant:
    """The function at one value of its arguments that are not arrays."""

    def __init__(self, function: Callable[..., Any], structure: Any, device: Device) -> None:
        self._function, self._structure, self._device = function, structure, device
        self._traced = Traced(self._trace, device)

    def _trace(self, arrays: list[Array]) -> Sequence[Array]:
        before = [array.node for array in arrays]
        arguments, options = _rebuild(self._structure, iter(arrays))
        results: list[Any] = []
        structure = _flatten(self._function(*arguments, **options), results)
        written = [place for place, array in enumerate(arrays) if array.node is not before[place]]
        self._traced.note = structure, written
        return [*[arrays[place] for place in written], *[asarray(result) for result in results]]

    def __call__(self, arrays: list[Array]) -> Any:
        with self._device.lock:
            results = self._traced(arrays)
            structure, written = self._traced.note
        if written:
            if any(_overlaps(arrays, place) for place in written):
                # The trace took the arguments for separate arrays.
                return _untraced(self._function, self._structure, arrays, self._device)
            for place in written:
                arrays[place].assign(results.pop(0).node)
        return results[0] if structure is _REAL else _rebuild(structure, iter(results))


def _overlaps(arrays: list[Array], place: int) -> bool:
    base = arrays[place]._root
    return any(
        other._root is base or (base._is_shared and base._is_read_by(other.node))
        for other in arrays[:place] + arrays[place + 1 :]
    )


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

    @wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if is_tracing():
            return function(*arguments, **options)
        arrays: list[Any] = []
        structure = _flatten((arguments, options), arrays)
        device = common_device(arrays)
        for place, array in enumerate(arrays):
            if type(array) is not Array:
                arrays[place] = asarray(array, device=device)
        try:
            variant = variants.get((structure, device))
        except TypeError as error:
            raise InputError(f"an argument of a jit function must be an array or hashable: {error}") from None
        if variant is None:
            if len(variants) >= _MOST_VARIANTS:
                return _untraced(function, structure, arrays, device)
            variant = variants[structure, device] = _Variant(function, structure, device)
        return variant(arrays)

    return wrapper
