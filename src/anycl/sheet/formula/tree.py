"""A parsed formula."""

from __future__ import annotations

from dataclasses import dataclass

from anycl.sheet.cells import BLANK_CELL, BOX, ERROR_CELL, bits_of, number_of
from anycl.sheet.compute.references import Reference


@dataclass(frozen=True)
class Constant:
    cell: int


@dataclass(frozen=True)
class Matrix:
    """An array that is written out, such as {1,2;3,4}."""

    rows: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Operations:
    """Operators of one precedence, from left to right. A long sum is not a deep tree."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


@dataclass(frozen=True)
class Layers:
    """One range on several sheets, such as Jan:Mar!A1."""

    references: tuple[Reference, ...]


Node = Constant | Matrix | Call | Operations | Layers | Reference

OMITTED = Constant(BLANK_CELL)


def error(number: int) -> Constant:
    return Constant(ERROR_CELL | number)


def number(value: float) -> Constant:
    return Constant(bits_of(value))


def whole_number_in(node: Node) -> int | None:
    """The whole number that is written there, if one is."""
    if isinstance(node, Constant) and node.cell < BOX and number_of(node.cell).is_integer():
        return int(number_of(node.cell))
    return None
