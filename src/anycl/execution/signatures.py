"""Splits a call's arguments into a key, which a plan is made for, and symbols, which each run supplies."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anycl.compiler.static import SMALL, fingerprint, static_values
from anycl.graph import primitives
from anycl.graph.dtypes import is_float
from anycl.graph.layout import Layout
from anycl.graph.node import Node
from anycl.graph.sizes import Size, current

# An array argument: the number of the value that it reads, and its place in that value unless it is all of
# it.
View = tuple[int, Layout | None]

_NUMBERS = frozenset({int, float, *[np.dtype(code).type for code in "bhilqBHILQefdFD"]})
_ALIGNMENT = 16  # elements; enough for the widest vector
_SMALLEST_ALIGNED = 1 << 14  # elements


def aligned(offset: Size, elements: Size) -> Size:
    """`offset`, spelt so that kernels know whether it is a multiple of their vectors.

    That takes a guard, and so a second plan, which is worth it only where many `elements` lie at the offset.
    """
    if elements >= _SMALLEST_ALIGNED and offset % _ALIGNMENT == 0:
        return offset // _ALIGNMENT * _ALIGNMENT
    return offset


def is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


@dataclass(slots=True)
class Signature:
    """In `key`, a tuple of one int stands for the symbol of that number."""

    key: tuple[Any, ...] = ()
    symbols: list[Any] = field(default_factory=list)
    first_symbols: list[Any] = field(default_factory=list)  # the value that each had in the first call
    has_visible_symbols: bool = False  # the function can see sizes and numbers, but not offsets
    _equal_sizes: dict[Hashable, int] = field(default_factory=dict)

    def stand_ins(
        self, values: Sequence[Node], symbols: Sequence[Any]
    ) -> tuple[list[Node], list[View], list[Any]]:
        """The values, views and other arguments that the key describes, given what stands for each symbol."""

        def filled(entries: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(symbols[entry[0]] if type(entry) is tuple else entry for entry in entries)

        nodes = []
        for value, (role, *details) in zip(values, self.key[0], strict=True):
            if role == "data":
                value = primitives.placeholder(filled(details[1]), value.dtype)
            elif role == "sizes":
                value = primitives.reshape(
                    primitives.size_vector(filled(details[1]), value.dtype), value.shape
                )
            nodes.append(value)
        views: list[View] = []
        for number, *place in self.key[1]:
            layout = None
            if place:
                (offset,), shape, strides = filled(place[:1]), filled(place[1]), place[2]
                layout = Layout.dense(shape) if strides is None else Layout(0, shape, filled(strides))
                layout = layout._replace(offset=aligned(offset, math.prod(map(current, shape))))
            views.append((number, layout))
        return nodes, views, [symbols[entry[1]] if entry[0] is None else entry[1] for entry in self.key[2]]


class Signatures:
    """Remembers a function's calls, to learn which of their sizes and numbers vary.

    A size is symbolic from the start if `labels[value][axis]` names it, and otherwise once it has been seen
    to vary; 0 and 1 never are. The same goes for numbers, which are all symbolic from the start with
    `numbers_vary`. The offset of a view always is. With `fold`, static values stay known to the function:
    small integer ones element by element, like sizes (so their labels name elements), and others until they
    vary.
    """

    def __init__(
        self,
        labels: Sequence[Sequence[Hashable | None]] = (),
        *,
        fold: bool = True,
        numbers_vary: bool = False,
    ) -> None:
        self.has_symbolic_sizes = self.has_symbolic_numbers = True
        self._fold, self._numbers_vary = fold, numbers_vary
        self._labels = {
            (number, axis): label for number, axes in enumerate(labels) for axis, label in enumerate(axes)
        }
        self._first_seen: dict[Hashable, Any] = {}
        self._varying: set[Hashable] = {place for place, label in self._labels.items() if label is not None}

    def of(self, values: Sequence[Node], views: Sequence[View], others: Sequence[Any]) -> Signature:
        """`values` are the distinct memories that the `views` read. `others` must be hashable."""
        signature = Signature()
        signature.key = (
            tuple([self._value(number, node, signature) for number, node in enumerate(values)]),
            tuple([self._view(place, *view, values, signature) for place, view in enumerate(views)]),
            (),
        )
        return self.with_others(signature, others) if others else signature

    def with_others(self, arrays: Signature, others: Sequence[Any]) -> Signature:
        """`arrays` is the signature of the same call without its `others`."""
        signature = Signature((), [*arrays.symbols], [*arrays.first_symbols], arrays.has_visible_symbols)
        entries = tuple([self._other(place, other, signature) for place, other in enumerate(others)])
        signature.key = (*arrays.key[:2], entries)
        return signature

    def _varies(self, place: Hashable, value: Any) -> bool:
        if self._first_seen.setdefault(place, value) != value:
            self._varying.add(place)
        return place in self._varying

    def _symbol(self, place: Hashable, value: Any, signature: Signature) -> int:
        signature.symbols.append(value)
        signature.has_visible_symbols |= place is not None
        signature.first_symbols.append(self._first_seen.get(place, value))
        return len(signature.symbols) - 1

    def _sizes(self, owner: Hashable, sizes: Sequence[Any], signature: Signature) -> tuple[Any, ...]:
        """Equal sizes of one label share a symbol."""
        if not self.has_symbolic_sizes:
            return tuple(sizes)
        entries = list(sizes)
        for axis, size in enumerate(sizes):
            if self._varies(place := (owner, axis), size) and size > 1:
                if (name := (self._labels.get(place), size)) not in signature._equal_sizes:  # type: ignore[arg-type]
                    signature._equal_sizes[name] = self._symbol(place, size, signature)
                entries[axis] = (signature._equal_sizes[name],)
        return tuple(entries)

    def _value(self, number: int, node: Node, signature: Signature) -> tuple[Any, ...]:
        if node.static and self._fold:
            is_small = not is_float(node.dtype) and node.size <= SMALL
            if is_small and not self._varies((number, "shape"), node.shape):
                elements = static_values(node).reshape(-1).tolist()
                return "sizes", node.dtype, self._sizes(number, elements, signature), node.shape
            if not self._varies((number, "value"), fingerprint(node)):
                return "constant", fingerprint(node)
        return "data", node.dtype, self._sizes(number, node.shape, signature)

    def _view(
        self, place: int, number: int, layout: Layout | None, values: Sequence[Node], signature: Signature
    ) -> tuple[Any, ...]:
        if layout is None:
            return (number,)
        offset, shape, strides = layout
        if offset or math.prod(shape) != values[number].size:
            offset = (self._symbol(None, offset, signature),)  # type: ignore[assignment]
        if not self.has_symbolic_sizes:
            return number, offset, shape, strides
        steps = None if layout.is_dense else self._sizes(("strides", place), strides, signature)
        return number, offset, self._sizes(("shape", place), shape, signature), steps

    def _other(self, place: int, value: Any, signature: Signature) -> tuple[Any, ...]:
        kind = type(value)
        if kind not in _NUMBERS:
            return kind, value
        # By their text, since 0.0 equals -0.0 and NaN does not equal itself.
        if self._numbers_vary or (self._varies(("text", place), repr(value)) and self.has_symbolic_numbers):
            return None, self._symbol(("number", place), value, signature), kind
        self._first_seen.setdefault(("number", place), value)
        return kind, value, repr(value)
