"""Sizes that are expressions over a trace's input sizes.

A `Symbolic` behaves like the int that it currently equals. Arithmetic gives new expressions. Anything that
turns one into a decision (a comparison, `int()`, `range()`) records a guard in its `Scope`, so code written
for plain ints is right for symbolic sizes too: at worst its plan serves fewer shapes.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, TypeAlias

# A polynomial maps each monomial, a sorted tuple of variable numbers, to its coefficient.
Polynomial: TypeAlias = dict[tuple[int, ...], int]
Size: TypeAlias = "int | Symbolic"
Shape: TypeAlias = tuple[Size, ...]

_ARITHMETIC = re.compile(r"(?:(?:s|function)\d|[-\d +*/(),<>=!])*")


@dataclass(eq=False)
class Scope:
    """The variables of one trace, and the guards that its decisions rest on."""

    values: list[Any] = field(default_factory=list)  # ints, but for the numbers of `stand_ins`
    guards: dict[str, None] = field(default_factory=dict)
    numbers: list[Symbolic] = field(default_factory=list)  # the values of "parameter" nodes
    _symbols: list[int] = field(default_factory=list)
    _derived: dict[str, int] = field(default_factory=dict)
    _functions: dict[Callable[..., int], str] = field(default_factory=dict)
    is_open: bool = True  # false once a user's function, which may have kept a stand-in, has returned

    def expression(self, terms: Polynomial, value: int) -> Symbolic:
        return Symbolic(self, terms, value)

    def symbol_values(self) -> tuple[Any, ...]:
        return tuple(self.values[number] for number in self._symbols)

    def symbol(self, value: Any) -> Symbolic:
        """A new input size. Evaluators take the symbols' values in order of creation."""
        self._symbols.append(len(self.values))
        self.values.append(value)
        return self.expression({(len(self.values) - 1,): 1}, value)

    def variable(self, text: str, value: int) -> Symbolic:
        """Name an expression that is no polynomial."""
        if text not in self._derived:
            self._derived[text] = len(self.values)
            self.values.append(value)
        return self.expression({(self._derived[text],): 1}, value)

    def call(self, function: Callable[..., int], arguments: Sequence[Size]) -> Symbolic:
        name = self._functions.setdefault(function, f"function{len(self._functions)}")
        text = f"{name}({', '.join(map(text_of, arguments))})"
        return self.variable(text, function(*map(current, arguments)))

    def evaluator(self, sizes: Iterable[Size]) -> Callable[..., tuple[int, ...] | None]:
        """A function from the symbols' values to those of `sizes`, or to None if a guard fails."""
        lines = [f"def evaluate({', '.join(f's{number}' for number in self._symbols)}):"]
        # Each guard runs as soon as its variables exist: later ones may only make sense once it holds.
        guards: dict[int, list[str]] = {}
        for guard in self.guards:
            numbers = [int(word[1:]) for word in guard.split() if word.startswith("s")]
            guards.setdefault(max(numbers), []).append(f"    if not ({guard}): return None")
        definitions = {number: text for text, number in self._derived.items()}
        for number in range(len(self.values)):
            if number in definitions:
                lines.append(f"    s{number} = {definitions[number]}")
            lines += guards.get(number, [])
        lines.append(f"    return ({''.join(f'{text_of(size)}, ' for size in sizes)})")
        namespace: dict[str, Any] = {name: function for function, name in self._functions.items()}
        # A scope may come from a file, which must be able to ask for nothing but arithmetic.
        if not _ARITHMETIC.fullmatch(
            " ".join([*self.guards, *self._derived, *namespace, str(self._symbols)[1:-1]])
        ):
            raise ValueError("a size's expression is not arithmetic")
        exec("\n".join(lines), namespace)
        return namespace["evaluate"]


def _add(left: Polynomial, right: Polynomial, sign: int = 1) -> Polynomial:
    total = dict(left)
    for monomial, coefficient in right.items():
        total[monomial] = total.get(monomial, 0) + sign * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for first, factor in left.items():
        total = _add(
            total, {tuple(sorted(first + second)): factor * other for second, other in right.items()}
        )
    return total


def _exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    def leading(polynomial: Polynomial) -> tuple[int, ...]:
        return max(polynomial, key=lambda monomial: (len(monomial), monomial[::-1]))

    quotient: Polynomial = {}
    head = leading(divisor)
    while dividend:
        top = leading(dividend)
        rest = list(top)
        for variable in head:
            if variable not in rest:
                return None
            rest.remove(variable)
        if dividend[top] % divisor[head]:
            return None
        term = {tuple(rest): dividend[top] // divisor[head]}
        quotient = _add(quotient, term)
        dividend = _add(dividend, _multiply(term, divisor), -1)
    return quotient


def _terms(size: Size) -> Polynomial:
    if isinstance(size, Symbolic):
        return size.terms
    return {(): int(size)} if size else {}


def _text(terms: Polynomial) -> str:
    products = [
        " * ".join([str(coefficient)] * (coefficient != 1 or not monomial) + [f"s{n}" for n in monomial])
        for monomial, coefficient in sorted(terms.items())
    ]
    return " + ".join(products) or "0"


def _arithmetic(
    combine: Callable[[Symbolic, Size, Size], Size], plain: Callable[[Any, Any], Any]
) -> tuple[Callable[[Symbolic, Any], Any], Callable[[Symbolic, Any], Any]]:
    """An operator and its reflection. A float operand pins the size to its current value."""

    def forward(self: Symbolic, other: Any) -> Any:
        if isinstance(other, int | Symbolic | Integral):
            return combine(self, self, other)  # type: ignore[arg-type]
        return plain(int(self), other) if isinstance(other, float) else NotImplemented

    def reflected(self: Symbolic, other: Any) -> Any:
        if isinstance(other, int | Integral):
            return combine(self, int(other), self)
        return plain(other, int(self)) if isinstance(other, float) else NotImplemented

    return forward, reflected


def _pinning(plain: Callable[[Any, Any], Any]) -> tuple[Callable[[Symbolic, Any], Any], ...]:
    """An operator and its reflection, for which there are no expressions."""

    def forward(self: Symbolic, other: Any) -> Any:
        return plain(int(self), other) if isinstance(other, Real | Symbolic) else NotImplemented

    return forward, lambda self, other: plain(other, int(self)) if isinstance(other, Real) else NotImplemented


def _comparison(
    sign: str, opposite: str, plain: Callable[[Any, Any], bool]
) -> Callable[[Symbolic, Any], bool]:
    def compare(self: Symbolic, other: Any) -> bool:
        if not isinstance(other, int | Symbolic | Integral):
            return plain(int(self), other) if isinstance(other, float) else NotImplemented
        holds = plain(self.value, current(other))  # type: ignore[arg-type]
        difference = _add(self.terms, _terms(other), -1)  # type: ignore[arg-type]
        if any(difference):
            self.scope.guards[f"{_text(difference)} {sign if holds else opposite} 0"] = None
        return holds

    return compare


class Symbolic:
    """A polynomial over a scope's variables, with its current value."""

    __slots__ = ("_text", "scope", "terms", "value")
    __hash__ = None  # type: ignore[assignment]  # equal values need not be equal expressions: see `structure`
    __array_priority__ = 100

    def __init__(self, scope: Scope, terms: Polynomial, value: int) -> None:
        self.scope = scope
        self.terms = terms
        self.value = value
        self._text = ""

    def _with(self, terms: Polynomial, value: int) -> Size:
        return self.scope.expression(terms, value) if any(terms) else value

    def _sum(self, left: Size, right: Size) -> Size:
        return self._with(_add(_terms(left), _terms(right)), current(left) + current(right))

    def _difference(self, left: Size, right: Size) -> Size:
        return self._with(_add(_terms(left), _terms(right), -1), current(left) - current(right))

    def _product(self, left: Size, right: Size) -> Size:
        return self._with(_multiply(_terms(left), _terms(right)), current(left) * current(right))

    def _quotient(self, left: Size, right: Size) -> Size:
        if right == 0:
            raise ZeroDivisionError("a size was divided by zero")
        value = current(left) // current(right)
        exact = _exact_quotient(_terms(left), _terms(right))
        if exact is not None:
            return self._with(exact, value)
        if isinstance(right, Symbolic):
            return self.scope.variable(f"({text_of(left)}) // ({text_of(right)})", value)
        # Taking out the whole multiples gives equal quotients one spelling.
        right = int(right)
        whole = {monomial: factor // right for monomial, factor in _terms(left).items()}
        rest = _add(_terms(left), _multiply(whole, {(): right}), -1)
        if not any(rest):
            return self._with(_add(whole, {}), value)
        rest_value = sum(
            factor * current(product(self.scope.values[variable] for variable in monomial))
            for monomial, factor in rest.items()
        )
        part = self.scope.variable(f"({_text(rest)}) // {right}", rest_value // right)
        return self._with(_add(whole, part.terms), value)

    def _remainder(self, left: Size, right: Size) -> Size:
        return left - left // right * right

    __add__, __radd__ = _arithmetic(_sum, operator.add)
    __sub__, __rsub__ = _arithmetic(_difference, operator.sub)
    __mul__, __rmul__ = _arithmetic(_product, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(_quotient, operator.floordiv)
    __mod__, __rmod__ = _arithmetic(_remainder, operator.mod)
    __truediv__, __rtruediv__ = _pinning(operator.truediv)
    __pow__, __rpow__ = _pinning(operator.pow)
    __eq__ = _comparison("==", "!=", operator.eq)  # type: ignore[assignment]
    __ne__ = _comparison("!=", "==", operator.ne)  # type: ignore[assignment]
    __lt__ = _comparison("<", ">=", operator.lt)
    __le__ = _comparison("<=", ">", operator.le)
    __gt__ = _comparison(">", "<=", operator.gt)
    __ge__ = _comparison(">=", "<", operator.ge)

    def __neg__(self) -> Size:
        return 0 - self

    def __abs__(self) -> Size:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.scope.guards[f"{text_of(self)} == {self.value}"] = None
        return self.value

    def __float__(self) -> float:
        return float(int(self))

    def __repr__(self) -> str:
        return str(self.value)


def current(size: Size) -> int:
    """The value in this trace, with no guard: only for choices that are right at any value."""
    return size.value if isinstance(size, Symbolic) else int(size)


def text_of(size: Size) -> str:
    if isinstance(size, Symbolic):
        size._text = size._text or _text(size.terms)
        return size._text
    return _text(_terms(size))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def divide_up(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def same(left: Size, right: Size) -> bool:
    """Equality for optimisations: an expression that only happens to equal a number is not the same."""
    return isinstance(left, Symbolic) == isinstance(right, Symbolic) and left == right


def always_multiple(size: Size, divisor: int) -> bool:
    """Whether `divisor` divides `size` at every value of the symbols. Records no guard."""
    return all(factor % divisor == 0 for factor in _terms(size).values())


def derive(function: Callable[..., int], *sizes: Size) -> Size:
    """`function(*sizes)`, called again for each new shape instead of guarded.

    A plan is stored on disk only if `function` is named in its module, or a `partial` of one, or a dataclass.
    """
    for size in sizes:
        if isinstance(size, Symbolic):
            return size.scope.call(function, sizes)
    return function(*sizes)


def substitute(value: Any, replace: Callable[[Symbolic], Any]) -> Any:
    """A copy of nested tuples and dicts with each expression replaced."""
    if isinstance(value, Symbolic):
        return replace(value)
    if isinstance(value, tuple):
        return tuple([substitute(item, replace) for item in value])
    if isinstance(value, dict):
        return {name: substitute(item, replace) for name, item in value.items()}
    return value


def structure(value: Any) -> Any:
    """A hashable form of nested tuples of sizes, equal only where the expressions are."""
    return substitute(value, text_of)


def expressions_in(value: Any) -> Iterator[Symbolic]:
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from expressions_in(item)
