"""Sizes and numbers that a user's function can take for real ones.

Arithmetic on a stand-in is recorded, and done again for each call. A comparison records a guard. Anything
else sees the real value, and records a guard that ties the plan to it. Only `type()` and `is` can tell the
difference.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any, cast

import numpy as np

from anycl.graph.node import Node
from anycl.graph.primitives import fill
from anycl.graph.sizes import Polynomial, Scope, Symbolic

_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()  # noqa: SIM905
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_POLYNOMIAL = frozenset({"add", "sub", "mul", "floordiv", "mod", *_COMPARISONS})
_UNARY: dict[str, Callable[..., Any]] = {"neg": operator.neg, "abs": abs, "bool": bool}
_OF_THE_VALUE: dict[str, Callable[..., Any]] = {
    "repr": repr, "str": str, "format": format, "int": int, "float": float, "complex": complex,
    "index": operator.index, "round": round, "trunc": math.trunc, "floor": math.floor, "ceil": math.ceil,
    "divmod": divmod, "rdivmod": lambda value, other: divmod(other, value),
    "array": lambda value, dtype=None, copy=None: np.array(value, dtype),
    "reduce_ex": lambda value, protocol: (type(value), (value,)),
}  # fmt: skip


class _StandIn:
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]  # a table that outlives the trace must not hold one
    __array_priority__ = 100
    variable: Symbolic  # holds the value, whatever its type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on."""
        return type(self.variable.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.variable.value, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name in ("real", "imag"):
            return _computed(operator.attrgetter(name), self)
        return getattr(self.variable.value if name in ("dtype", "shape", "ndim") else _real(self), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(isinstance(operand, Number) for operand in operands):
            return _computed(ufunc, *operands)
        return getattr(ufunc, method)(*map(_real, operands), **options)


class SizeStandIn(_StandIn, Symbolic):  # type: ignore[misc]
    """An int. Sums and products of these stay polynomials, which kernels and plans can reason about."""

    __slots__ = ()

    @property
    def variable(self) -> Symbolic:  # type: ignore[override]
        return self


class NumberStandIn(_StandIn):
    """A float, or one of NumPy's scalars."""

    __slots__ = ("variable",)

    def __init__(self, variable: Symbolic) -> None:
        self.variable = variable

    def as_node(self, dtype: np.dtype) -> Node:
        """The number as an argument of the kernels."""
        if not self.variable.scope.is_open:
            return fill(self.variable.value, (), dtype)
        number = self if self.__class__ is dtype.type else _computed(_converter(dtype), self)
        numbers = self.variable.scope.numbers
        numbers.append(number.variable)
        return Node("parameter", (), (), dtype, {"number": len(numbers) - 1})


class StandInScope(Scope):
    is_tied = False  # some code has seen a stand-in's real value

    def expression(self, terms: Polynomial, value: int) -> Symbolic:
        return SizeStandIn(self, terms, value)


def stand_in(variable: Symbolic) -> Any:
    """For a symbol, or a variable, of any type."""
    if type(variable.value) is int:
        return variable
    return NumberStandIn(Symbolic(variable.scope, variable.terms, variable.value))


def _converter(dtype: np.dtype) -> Callable[[Any], np.generic]:
    return np.errstate(over="ignore")(lambda value: dtype.type(value))


def _real(operand: Any) -> Any:
    """The value of a stand-in, to which its plan is then tied."""
    if not isinstance(operand, _StandIn):
        return operand
    cast(StandInScope, operand.variable.scope).is_tied = True
    if isinstance(operand, Symbolic):
        return Symbolic.__index__(operand)
    if operand.variable.scope.is_open:
        text = repr(operand.variable.value)  # 0.0 equals -0.0, and NaN does not equal itself
        _computed(lambda value: repr(value) == text, operand)
    return operand.variable.value


def _computed(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, which each call of the plan works out again."""
    variables = {place: x.variable for place, x in enumerate(operands) if isinstance(x, _StandIn)}
    if not all(variable.scope.is_open for variable in variables.values()):
        return function(*map(_real, operands))
    constants = [None if place in variables else operand for place, operand in enumerate(operands)]

    def call(*values: Any) -> Any:
        given = dict(zip(variables, values, strict=True))
        return function(*[given.get(place, constant) for place, constant in enumerate(constants)])

    kind = type(call(*[variable.value for variable in variables.values()]))
    if not issubclass(kind, int | float | complex | np.number | np.bool_):
        return function(*map(_real, operands))

    def checked(*values: Any) -> Any:
        if type(result := call(*values)) is not kind:  # as for a root of a negative number
            raise ArithmeticError
        return result

    result = next(iter(variables.values())).scope.call(checked, list(variables.values()))
    return (
        kind(Symbolic(result.scope, result.terms, result.value) != 0)
        if kind in (bool, np.bool_)
        else stand_in(result)
    )


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    function = getattr(operator, f"__{name}__")
    polynomial = getattr(Symbolic, f"__{'r' * reflected}{name}__") if name in _POLYNOMIAL else None

    def method(self: Any, other: Any) -> Any:
        if polynomial and type(self) is SizeStandIn:
            is_related = type(other) is SizeStandIn and other.scope is self.scope
            if is_related or type(other) in (int, bool):
                return polynomial(self, other)
        if not isinstance(other, Number | np.bool_):
            return NotImplemented
        return _computed(function, other, self) if reflected else _computed(function, self, other)

    return method


def _define(name: str, method: Callable[..., Any], *, on: type = _StandIn) -> None:
    setattr(on, f"__{name}__", method)


for _name in _BINARY:
    _define(f"r{_name}", _operator(_name, reflected=True))
for _name in (*_BINARY, *_COMPARISONS):
    _define(_name, _operator(_name))
for _name, _function in _OF_THE_VALUE.items():
    _define(_name, lambda self, *others, _use=_function, **options: _use(_real(self), *others, **options))
for _name, _function in _UNARY.items():
    _define(_name, lambda self, _use=_function: _computed(_use, self), on=NumberStandIn)
_define("pos", lambda self: self)
_define("invert", lambda self: _computed(operator.invert, self))
