"""Writes a plan's objects as a JSON table, and reads them back.

A row is a plain value, or a list: the number of a maker, and the numbers of the earlier rows that it takes.
Reading can make containers, NumPy values and anycl's own records, and can name anycl's functions. It runs
none.
"""

import base64
import dataclasses
import json
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from anycl.graph.dtypes import BFLOAT16_BITS
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Symbolic

_BUILT_INS = {"builtins:min": min, "builtins:max": max}
_PLAIN = frozenset({type(None), bool, int, float, str})
_LARGEST_ARRAY = 16 << 20  # bytes


class UnencodableError(Exception):
    pass


def _named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if name in _BUILT_INS:
        return _BUILT_INS[name]
    found = getattr(import_module(module), attribute) if module.startswith("anycl.") else None
    if getattr(found, "__module__", None) != module:
        raise ValueError(f"{name} is not anycl's")
    return found


@cache
def _record_type(name: str) -> Any:
    kind = _named(name)
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")):
        raise ValueError(f"{name} is not a record")
    return kind


def _dtype(name: str) -> np.dtype:
    if name == BFLOAT16_BITS.name:
        return BFLOAT16_BITS
    return np.dtype(getattr(np, name, None) or getattr(import_module("ml_dtypes"), name))


def _array(dtype: np.dtype, shape: tuple[int, ...], text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)


_MAKERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "record": lambda name, *fields: _record_type(name)(*fields),
    "function": _named,
    "partial": partial,
    "dtype": _dtype,
    "array": _array,
    "scalar": lambda array: array[()],
    "node": Node,
    "size": Symbolic,
}
_MAKER_NUMBERS = {name: number for number, name in enumerate(_MAKERS)}


def _name_of(value: Any) -> str:
    name = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
    module, _, attribute = name.partition(":")
    is_ours = module.startswith("anycl.") and getattr(sys.modules[module], attribute, None) is value
    if not (is_ours or name in _BUILT_INS):
        raise UnencodableError(f"{value!r} has no name")
    return name


class _Table:
    def __init__(self, given: Sequence[Any]) -> None:
        self.rows: list[Any] = []
        self._first = len(given)
        # Each entry keeps its object alive, so that no other takes its id.
        self._by_identity = {id(value): (number, value) for number, value in enumerate(given)}
        self._by_content: dict[Any, int] = {}

    def add(self, value: Any) -> int:
        kind = type(value)
        if kind in _PLAIN:
            content = kind, repr(value) if kind is float else value
            return self._by_content.get(content) or self._row(value, content)
        if id(value) not in self._by_identity:
            if kind is Node:  # in order, as graphs are deeper than Python's recursion limit
                for node in in_order(value.inputs, lambda node: id(node) in self._by_identity):
                    self.add(node)
            maker, *operands = _parts(value)
            row = [_MAKER_NUMBERS[maker], *map(self.add, operands)]
            is_frozen = maker != "record" or isinstance(value, tuple) or value.__dataclass_params__.frozen
            # Equal things are written once, unless they can change or are told apart by identity.
            is_value = is_frozen and maker not in ("list", "dict", "node", "partial")
            self._by_identity[id(value)] = self._row(row, tuple(row) if is_value else None), value
        return self._by_identity[id(value)][0]

    def _row(self, row: Any, content: Any) -> int:
        if content is None or content not in self._by_content:
            self._by_content[content] = self._first + len(self.rows)
            self.rows.append(row)
        return self._by_content[content]


@cache
def _record_of(kind: Any) -> tuple[str, Sequence[str | None]] | None:
    """A record type's name and fields. A transient field serves only fresh plans, so None takes its place."""
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        return _name_of(kind), [None if each.metadata.get("transient") else each.name for each in fields]
    return (_name_of(kind), kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def _parts(value: Any) -> tuple[Any, ...]:
    """The name of the value's maker, and its operands."""
    kind: Any = type(value)
    if kind in (tuple, list):
        return kind.__name__, *value
    if kind is dict:
        return "dict", *[item for pair in value.items() for item in pair]
    if kind is Symbolic:
        return "size", value.scope, value.terms, value.value
    if kind is Node and value.op != "data":
        return "node", value.op, value.inputs, value.shape, value.dtype, value.attributes, value.payload
    if record := _record_of(kind):
        return "record", record[0], *[name and getattr(value, name) for name in record[1]]
    if isinstance(value, np.dtype):
        return "dtype", value.name
    if isinstance(value, np.generic):
        return "scalar", np.asarray(value)
    if kind is np.ndarray and value.dtype != object and value.nbytes <= _LARGEST_ARRAY:
        return "array", value.dtype, value.shape, base64.b64encode(value.tobytes()).decode()
    if kind is partial and not value.keywords:
        return "partial", value.func, *value.args
    if callable(value):
        return "function", _name_of(value)
    raise UnencodableError(f"a {kind.__name__} cannot be stored")


def encode(value: Any, given: Sequence[Any]) -> bytes:
    """The `given` objects are only referred to, and `decode` needs their like."""
    table = _Table(given)
    table.add([value])  # so that the last row is the whole
    return json.dumps(table.rows, separators=(",", ":")).encode()


def decode(data: bytes, given: Sequence[Any]) -> Any:
    made, makers = list(given), list(_MAKERS.values())
    for row in json.loads(data):
        made.append(makers[row[0]](*[made[number] for number in row[1:]]) if type(row) is list else row)
    return made[-1][0]
