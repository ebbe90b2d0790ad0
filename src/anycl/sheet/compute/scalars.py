"""Turns a formula into a Python function of one cell, for cascades in which each cell needs the one before.

The formula is run once on Scalars, which record what is done to them. Whatever does not depend on the cascade
is computed by NumPy meanwhile, for all cells at once, and the function only indexes it. The source is made
of fixed forms and generated names: nothing from the workbook is written into it.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from anycl.sheet.compute.signals import OneByOne

FLOAT, INTEGER, BOOL, OBJECT = map(np.dtype, (np.float64, np.int64, np.bool_, object))
_DEEPEST_EXPRESSION = 24
_serials = count()


class Outside:
    """An object that the function refers to by name."""

    def __init__(self, target: Any) -> None:
        self.target = target


def _binary(sign: str, dtype: np.dtype | None = None, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Scalar, other: Any) -> Any:
        if sign in "&|" and self.dtype == BOOL and isinstance(other, bool | np.bool_):
            return self if bool(other) == (sign == "&") else np.bool_(other)
        result = dtype or common_dtype(self, other)
        form = {"&": "and", "|": "or"}.get(sign, sign) if result == BOOL else sign
        return Scalar(f"{{0}} {form} {{1}}", (other, self) if reflected else (self, other), result)

    return method


def common_dtype(*operands: Any) -> np.dtype:
    return np.result_type(*[getattr(operand, "dtype", type(operand)) for operand in operands])


class Scalar:
    """A value of the cell that is being computed: `form`, filled in with `operands`.

    If it is `of_block`, it is instead a value of each cell of a range, which has yet to be reduced.
    """

    __slots__ = ("dtype", "form", "of_block", "operands", "serial")
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, form: str, operands: tuple[Any, ...], dtype: np.dtype) -> None:
        domains = set()
        for operand in operands:
            if isinstance(operand, Scalar):
                domains.add(operand.of_block)
            elif isinstance(operand, np.ndarray) and operand.size > 1:
                if operand.ndim > 1 and operand.shape[2:] != (1,):
                    raise OneByOne
                domains.add(operand.ndim > 1)
        if len(domains) > 1:
            raise OneByOne
        self.of_block: bool = True in domains
        self.form, self.operands, self.dtype, self.serial = form, operands, dtype, next(_serials)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise OneByOne

    __bool__ = __getitem__ = __array__ = _refuse
    shape = property(_refuse)

    def __neg__(self) -> Scalar:
        return Scalar("-{0}", (self,), self.dtype)

    def __abs__(self) -> Scalar:
        return Scalar("abs({0})", (self,), self.dtype)

    def __invert__(self) -> Scalar:
        return Scalar("not {0}", (self,), BOOL)

    def __truediv__(self, other: Any) -> Scalar:
        return _quotient(self, other)

    def __rtruediv__(self, other: Any) -> Scalar:
        return _quotient(other, self)

    __add__, __radd__ = _binary("+"), _binary("+", reflected=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", reflected=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", reflected=True)
    __and__, __rand__ = _binary("&"), _binary("&")
    __or__, __ror__ = _binary("|"), _binary("|")
    __lshift__, __rshift__, __xor__ = _binary("<<"), _binary(">>"), _binary("^")
    __rlshift__ = _binary("<<", reflected=True)
    __lt__, __le__ = _binary("<", BOOL), _binary("<=", BOOL)
    __gt__, __ge__ = _binary(">", BOOL), _binary(">=", BOOL)
    __eq__, __ne__ = _binary("==", BOOL), _binary("!=", BOOL)  # type: ignore[assignment]


def _quotient(dividend: Any, divisor: Any) -> Scalar:
    form = "{0} / {1} if {1} else {0} * {2}"
    return Scalar(form, (dividend, divisor, math.inf), FLOAT)


def call(function: Callable[..., Any], operands: tuple[Any, ...], dtype: np.dtype) -> Scalar:
    arguments = ", ".join(f"{{{place + 1}}}" for place in range(len(operands)))
    return Scalar(f"{{0}}({arguments})", (Outside(function), *operands), dtype)


def read(table: np.ndarray, index: Any) -> Scalar:
    """An element of a vector, as it is when the cell is computed."""
    return Scalar("{0}[{1}]", (Outside(table.data), index), table.dtype)


def as_function(result: Any, flatten: Callable[[np.ndarray], np.ndarray] = np.ravel) -> Callable[[int], Any]:
    """The function from a cell's position to `result` there. `flatten` orders arrays by position."""
    result = Scalar("{0}", (result,), OBJECT)
    nodes, uses, pending = {result.serial: result}, Counter[int](), [result]
    while pending:
        node = pending.pop()
        for place, operand in enumerate(node.operands):
            if isinstance(operand, Scalar):
                uses[operand.serial] += node.form.count(f"{{{place}}}")
                if operand.serial not in nodes:
                    nodes[operand.serial] = operand
                    pending.append(operand)
    names: dict[str, Any] = {}
    spelled: dict[int, tuple[str, int]] = {}

    def spell(operand: Any) -> tuple[str, int]:
        if isinstance(operand, Scalar):
            return spelled[operand.serial]
        name = f"given{len(names)}"
        if isinstance(operand, np.ndarray) and operand.size > 1:
            operand = flatten(operand)
            names[name] = operand.tolist() if operand.dtype == OBJECT else np.ascontiguousarray(operand).data
            return f"{name}[position]", 0
        if isinstance(operand, np.ndarray | np.generic):
            operand = operand.item()
        names[name] = operand.target if isinstance(operand, Outside) else operand
        return name, 0

    lines = ["def compute(position):"]
    for serial in sorted(nodes):
        node = nodes[serial]
        operands = [spell(operand) for operand in node.operands]
        text, depth = node.form.format(*[text for text, _ in operands]), max(depth for _, depth in operands)
        # What is used once stays inside its user, so that a branch that is not taken is not computed.
        if uses[serial] <= 1 and depth < _DEEPEST_EXPRESSION:
            spelled[serial] = f"({text})", depth + 1
        else:
            spelled[serial] = f"value{len(lines)}", 0
            lines.append(f"    value{len(lines)} = {text}")
    lines.append(f"    return {spelled[result.serial][0]}")
    exec("\n".join(lines), names)
    return names["compute"]


_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": max,
    "min": min,
    "first": lambda first, second: first or second,
}


def running(
    term: Callable[[int], Any], reduction: str, neutral: Any, *, backward: bool
) -> Callable[..., Any]:
    """A function that reduces the terms from `start` to before `stop`.

    It goes on from an earlier call with the same start, or the same stop if `backward`.
    """
    step, term = _STEPS[reduction], cache(term)
    reached: dict[int, tuple[int, Any]] = {}

    def forward_from(start: int, stop: int) -> Any:
        done, total = reached.get(start, (start, neutral))
        if done > stop:
            done, total = start, neutral
        for place in range(done, stop):
            total = step(total, term(place))
        reached[start] = stop, total
        return total

    def back_from(start: int, stop: int) -> Any:
        done, total = reached.get(stop, (stop, neutral))
        if done < start:
            done, total = stop, neutral
        for place in range(done - 1, start - 1, -1):
            total = step(term(place), total)
        reached[stop] = start, total
        return total

    return back_from if backward else forward_from
