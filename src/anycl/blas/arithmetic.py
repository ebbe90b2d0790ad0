"""The arithmetic that routines share, with BLAS's rules for factors of 0 and 1."""

from collections.abc import Callable
from typing import TypeAlias

import anycl.array as xp
from anycl.array import Array, complex_parts
from anycl.array.complex_parts import from_parts
from anycl.errors import DtypeError
from anycl.graph import primitives
from anycl.graph.dtypes import computed_as

# Inside a routine, a factor that is known to be 0 or 1 is that int, and any other is an array.
Factor: TypeAlias = Array | int


def is_complex(x: Factor) -> bool:
    return isinstance(x, Array) and x.dtype.kind == "c"


def require_real(advice: str, *operands: Factor) -> None:
    for operand in operands:
        if isinstance(operand, Array) and is_complex(operand):
            raise DtypeError(f"{advice}, got {operand.dtype}")


def conjugated(x: Array, conjugate: bool = True) -> Array:
    return xp.conj(x) if conjugate and is_complex(x) else x


def parts(x: Array) -> tuple[Array, ...]:
    return complex_parts.parts(x) if is_complex(x) else (x,)


def without_imaginary(x: Array) -> Array:
    return from_parts(parts(x)[0], 0) if is_complex(x) else x


def is_zero(factor: Factor) -> bool:
    return isinstance(factor, int) and factor == 0


def times(factor: Factor, x: Array) -> Array:
    if isinstance(factor, int) and factor == 1:
        return x
    if is_complex(x) and not is_complex(factor):
        # A complex product would turn 0 * inf into NaN.
        return complex_parts.each_part(lambda part: factor * part, x)
    return factor * x


def unless_zero(factor: Factor, value: Array, otherwise: Array) -> Array:
    if isinstance(factor, int):
        return value if factor else otherwise
    return xp.where(factor == 0, otherwise, value)


def scaled(factor: Factor, x: Array) -> Array:
    """`factor * x`, where a factor of zero hides whatever `x` holds, NaN included."""
    return unless_zero(factor, times(factor, x), xp.zeros_like(x))


def combined(alpha: Factor, term: Array, beta: Factor, old: Array | None) -> Array:
    """`alpha * term + beta * old`. An operand whose factor is zero is not read."""
    if old is None or is_zero(beta):
        return scaled(alpha, term)
    old = scaled(beta, xp.astype(old, term.dtype))
    return old if is_zero(alpha) else scaled(alpha, term) + old


def bilinear(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """A product that is defined on real arrays, applied to real or complex ones."""
    if not is_complex(a):
        return function(a, b)
    (a_real, a_imaginary), (b_real, b_imaginary) = parts(a), parts(b)
    return from_parts(
        function(a_real, b_real) - function(a_imaginary, b_imaginary),
        function(a_real, b_imaginary) + function(a_imaginary, b_real),
    )


def product(a: Array, b: Array, *, needed: str | None = None) -> Array:
    """`a @ b` for equal leading axes. Outside the triangle that is `needed`, the result may be anything.

    Halves give float32, so that they are rounded once, after scaling.
    """
    if is_complex(a) and needed is None:
        return a @ b
    return bilinear(
        lambda a, b: a.like(primitives.matmul(a.node, b.node, computed_as(a.dtype), needed=needed)), a, b
    )
