"""Takes arrays and numbers out of nested tuples, lists and dicts, and puts others in their places."""

import copy
from collections.abc import Sequence
from functools import cache
from operator import is_
from typing import Any

import numpy as np

from anycl.array.core import Array, ComplexArray
from anycl.array.creation import asarray
from anycl.array.external import is_pyopencl
from anycl.errors import InputError
from anycl.execution.signatures import is_number
from anycl.graph.stand_ins import NumberStandIn, SizeStandIn
from anycl.runtime import Device

# A structure is a tuple that starts with one of these, or with the type of a container.
_REAL, _COMPLEX, _NUMBER, _PLAIN, _OBJECT, _AGAIN = "real", "complex", "number", "plain", "object", "again"
_PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, Device)

ONE_ARRAY = (_REAL, 0)


@cache
def tuple_of_arrays(count: int) -> Any:
    """The structure of a tuple of that many different real arrays."""
    return tuple, tuple([(_REAL, number) for number in range(count)])


class Leaves:
    """What has been taken out. `objects` are the arrays, lists, dicts and other things with an identity."""

    def __init__(self, objects: Sequence[Any] = ()) -> None:
        self.arrays: list[Any] = []  # a complex one is here as its pairs of parts
        self.numbers: list[Any] = []
        self.objects = list(objects)
        self._places = {id(known): place for place, known in enumerate(objects)}

    def take(self, value: Any, *, is_result: bool = False) -> Any:
        """The structure of `value`. An object that was met before is only named."""
        kind = type(value)
        if kind is not Array and kind is not dict and kind is not list:
            if isinstance(value, tuple):
                return kind, tuple([self.take(item, is_result=is_result) for item in value])
            if (structure := self._take_scalar(value, is_result)) is not None:
                return structure
        if (place := self._places.setdefault(id(value), len(self.objects))) < len(self.objects):
            return _AGAIN, place
        self.objects.append(value)
        if kind is Array:
            self.arrays.append(value)
            return _REAL, len(self.arrays) - 1
        if isinstance(value, list):
            return kind, tuple([self.take(item, is_result=is_result) for item in value])
        if isinstance(value, dict):
            items = tuple([self.take(item, is_result=is_result) for item in value.values()])
            return dict, items, tuple(value), kind
        value = asarray(value) if is_pyopencl(value) else value
        if isinstance(value, Array | np.ndarray):
            is_complex = value.dtype.kind == "c"
            if is_complex:
                value = value._real if isinstance(value, Array) else value[..., None].view(value.real.dtype)
            self.arrays.append(value)
            return _COMPLEX if is_complex else _REAL, len(self.arrays) - 1
        if is_result:
            raise InputError(
                "a jit function can return arrays, numbers and text, in tuples, lists and dicts; "
                f"got {kind.__name__}"
            )
        return _OBJECT, value, kind

    def _take_scalar(self, value: Any, is_result: bool) -> Any:
        kind = type(value)
        if kind is SizeStandIn or kind is NumberStandIn:
            scope = value.variable.scope
            # Each run of the plan works it out, as it does the kernels' numbers.
            if is_result and scope.is_open:
                scope.numbers.append(value.variable)
                return _NUMBER, len(scope.numbers) - 1
            value = value.variable.value  # it was kept from an earlier trace
            kind = type(value)
        if is_number(value) and not is_result:
            self.numbers.append(value)
            return _NUMBER, len(self.numbers) - 1
        if isinstance(value, _PLAIN_TYPES):
            # 1, 1.0 and True are equal, as are 0.0 and -0.0, but they do not compute alike.
            return _PLAIN, value, kind, repr(value) if isinstance(value, complex) else None
        return None


def rebuild(
    structure: Any,
    arrays: Sequence[Any],
    numbers: Sequence[Any],
    objects: list[Any],
    like: Sequence[Any] = (),
) -> Any:
    """The inverse of `Leaves.take`, which also adds to `objects`. Dicts get the types of those in `like`."""
    kind, content = structure[:2]
    if kind is _PLAIN:
        return content
    if kind is _NUMBER or kind is _AGAIN:
        return (numbers if kind is _NUMBER else objects)[content]
    if isinstance(kind, str):
        value = content if kind is _OBJECT else arrays[content]
        objects.append(ComplexArray(value) if kind is _COMPLEX else value)
        return objects[-1]
    items = (rebuild(item, arrays, numbers, objects, like) for item in content)
    if issubclass(kind, tuple):
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    container = copy.copy(like[len(objects)]) if like else kind()
    objects.append(container)
    refill(container, dict(zip(structure[2], items, strict=True)) if kind is dict else list(items))
    return container


def with_numbers(structure: Any, numbers: Sequence[Any]) -> Any:
    """A structure in which a number is the same whether it was a stand-in or plain."""
    if type(structure) is not tuple:
        return structure
    if structure[:1] in ((_NUMBER,), (_PLAIN,)):
        return numbers[structure[1]] if structure[0] == _NUMBER else structure[1]
    return tuple([with_numbers(item, numbers) for item in structure])


def refill(container: list[Any] | dict[Any, Any], contents: Any) -> None:
    container.clear()
    container.update(contents) if isinstance(container, dict) else container.extend(contents)


def contents_of(value: Any) -> Any:
    """A shallow copy of a list or dict, and None for all else."""
    if isinstance(value, dict):
        return dict(value)
    return list(value) if isinstance(value, list) else None


def are_identical(first: Any, second: Any) -> bool:
    """Whether two lists, or two dicts, hold the very same objects in the same places."""
    if isinstance(first, dict):
        return list(first) == list(second) and all(map(is_, first.values(), second.values()))
    return len(first) == len(second) and all(map(is_, first, second))
