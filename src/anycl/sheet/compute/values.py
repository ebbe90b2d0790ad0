"""The value of an expression, in all the cells that are being computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anycl.sheet.cells import (
    BLANK,
    BOOLEAN,
    BOX,
    ERROR,
    ERROR_CELL,
    NUM,
    NUMBER,
    NUMERAL,
    PAYLOAD,
    PLAIN,
    TEXT,
)
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.operations import Index, Logical, Number

NO_ERROR = np.int64(0)
_SINGLE_KINDS = (NUMBER, TEXT, BOOLEAN, BLANK)


class Value:
    """`number` is the number, 0 or 1, or the text's number, as `kind` says, unless `error` is other than 0.

    `kinds` is the set of kinds that may occur. Work for the others is left out of what is computed.
    """

    __slots__ = ("error", "kind", "kinds", "number")

    def __init__(
        self, number: Number, kind: Index = NUMBER, error: Index = NO_ERROR, kinds: int | None = None
    ) -> None:
        kinds = int(kind) if kinds is None else kinds
        if kinds & PLAIN in _SINGLE_KINDS:
            kind = kinds & PLAIN
        self.number, self.kind, self.error = op.typed(number), op.typed(kind), op.typed(error)
        self.kinds = kinds & ~ERROR if op.is_known(error) and not error else kinds | ERROR

    @staticmethod
    def of_number(number: Number) -> Value:
        """What is not finite becomes #NUM!."""
        return Value(number, NUMBER, op.where(op.is_finite(number), NO_ERROR, NUM))

    @staticmethod
    def of_logical(truth: Logical) -> Value:
        return Value(op.where(truth, 1.0, 0.0), BOOLEAN)

    @staticmethod
    def of_error(error: int) -> Value:
        return Value(op.ZERO, NUMBER, error)

    @staticmethod
    def of_cell(cell: int) -> Value:
        if cell < BOX:
            return Value(np.int64(cell).view(np.float64))
        kind, payload = cell >> 32 & 31, cell & PAYLOAD
        if kind == ERROR:
            return Value.of_error(payload)
        return Value(float(payload), kind, NO_ERROR, kind | NUMERAL if kind == TEXT else kind)

    @staticmethod
    def of_cells(cells: Index, kinds: int, numbers: Number = None) -> Value:
        """Unbox cells of these kinds. `numbers` is their bits as floats, if the caller has that."""
        if op.is_known(cells):
            value = Value.of_cell(int(cells))
            value.kinds &= kinds | ~NUMERAL
            return value
        numbers = op.number_of(cells) if numbers is None else numbers
        if kinds == NUMBER:
            return Value(numbers)
        boxed, payload = cells >= BOX, cells & PAYLOAD
        kind = op.where(boxed, cells >> 32 & 31, NUMBER)
        error = op.where(cells >= ERROR_CELL, payload, NO_ERROR) if kinds & ERROR else NO_ERROR
        # A text's number is used as an index, so an error's payload must not pass for one.
        plain = op.where(cells >= ERROR_CELL, 0.0, op.real(payload)) if kinds & (TEXT | BOOLEAN) else 0.0
        return Value(op.where(boxed, plain, numbers), kind, error, kinds if kinds & PLAIN else kinds | NUMBER)

    def boxed(self) -> Index:
        cells = op.bits_of(self.number) if self.kinds & NUMBER else NO_ERROR
        if self.kinds & PLAIN != NUMBER:
            is_number = self.is_kind(NUMBER)
            payload = op.integer(op.where(is_number, 0.0, self.number))
            cells = op.where(is_number, cells, self.kind << 32 | payload | BOX)
        return op.where(self.failed, self.error | ERROR_CELL, cells)

    @property
    def failed(self) -> Logical:
        return self.error != 0

    def is_kind(self, kinds: int) -> Logical:
        """Whether it is of one of the kinds, where it is not an error."""
        if not self.kinds & PLAIN & kinds:
            return op.NO
        return (self.kind & kinds) != 0 if self.kinds & PLAIN & ~kinds else op.YES

    def holds(self, kinds: int) -> Logical:
        return op.both(self.is_kind(kinds), self.error == 0)

    def text_numbers(self) -> Index:
        """Each text's number in the table, and 0 for anything else."""
        return op.integer(op.where(self.holds(TEXT), self.number, 0.0))

    def after(self, error: Index) -> Value:
        """This value, unless an earlier `error` takes its place."""
        if op.is_known(error) and not error:
            return self
        return Value(self.number, self.kind, op.combine("first", error, self.error), self.kinds)

    def failing(self, condition: Logical, error: int) -> Value:
        return self.after(op.where(condition, error, NO_ERROR))

    def map(self, rearrange: Callable[[Any], Any]) -> Value:
        number, kind, error = (x if op.is_known(x) else rearrange(x) for x in self.parts)
        return Value(number, kind, error, self.kinds)

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        return self.number, self.kind, self.error

    @property
    def varies(self) -> bool:
        return any(map(op.varies, self.parts))


OMITTED = Value(op.ZERO, BLANK)  # an argument that was left out, as opposed to a blank cell


def choose(condition: Logical, chosen: Value, otherwise: Value) -> Value:
    if op.is_known(condition):
        return chosen if condition else otherwise
    number, kind, error = (
        op.where(condition, *pair) for pair in zip(chosen.parts, otherwise.parts, strict=True)
    )
    return Value(number, kind, error, chosen.kinds | otherwise.kinds)


def as_value(result: Any) -> Value:
    """A function's result: a Value, numbers or truths."""
    if isinstance(result, Value):
        return result
    result = op.typed(result)
    if result.dtype == np.bool_:
        return Value.of_logical(result)
    return Value(op.real(result)) if result.dtype == np.int64 else Value.of_number(result)
