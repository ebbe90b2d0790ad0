"""A parsed formula."""

from __future__ import annotations

from dataclasses import dataclass

from anycl.sheet.cells import BLANK_CELL, BOX, ERROR_CELL, bits_of, number_of
from anycl.sheet.compute.references import Reference, Union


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
class Variable:
    name: str


@dataclass(frozen=True)
class Let:
    bindings: tuple[tuple[str, Node], ...]
    body: Node


@dataclass(frozen=True, eq=False)
class Lambda:
    parameters: tuple[str, ...]
    required: int
    body: Node
    own_name: str = ""  # the variable by which it calls itself


@dataclass(frozen=True)
class Builtin:
    """A function's name in the place of a LAMBDA, as in BYROW(A1:C9, SUM)."""

    name: str


@dataclass(frozen=True)
class Invocation:
    callee: Node
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Named:
    """The formula of a defined name, which is always computed as an array formula."""

    body: Node


Node = (
    Constant | Matrix | Call | Operations | Reference | Union
    | Variable | Let | Lambda | Builtin | Invocation | Named
)  # fmt: skip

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
