"""The element-wise functions on complex numbers, each from the two parts of its operands.

Branch cuts and special values are those of C99. The inverse functions follow W. Kahan, "Branch cuts for
complex elementary functions" (1987).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import anycl.array.elementwise as real
from anycl.array.complex_parts import as_array, from_parts, parts
from anycl.array.core import COMPLEX_FORMS, Array
from anycl.array.elementwise import copysign, hypot, isfinite, isinf, where
from anycl.array.promotion import ignoring_default_float, real_dtype
from anycl.runtime import Device

Parts = tuple[Array, Array]

_LARGE = 2.0**27  # past this, 1 vanishes beside a number's square even in float64
_TANH_IS_ONE = 20
_MOST_SQUARINGS = 100  # the largest whole exponent that is done by multiplying


def _form(name: str, function: Callable[..., Any]) -> None:
    def form(operands: tuple[Any, ...], dtype: np.dtype, device: Device) -> Array:
        given = [part for operand in operands for part in parts(as_array(operand, dtype, device))]
        with ignoring_default_float():  # or a choice between two numbers would widen the result
            result = function(*given)
        return from_parts(*result) if isinstance(result, tuple) else result

    COMPLEX_FORMS[name] = form


def _multiply(a: Array, b: Array, c: Array, d: Array) -> Parts:
    return a * c - b * d, a * d + b * c


def _divide(a: Array, b: Array, c: Array, d: Array) -> Parts:
    """Smith's method, which squares neither part of the divisor."""
    wide = abs(c) >= abs(d)
    larger, smaller = where(wide, c, d), where(wide, d, c)
    ratio = where(larger == 0, 0, smaller / larger)
    # Halves, where a sum could overflow though the quotient does not.
    scale = where(abs(larger) > 1, 0.5, 1)
    a, b = a * scale, b * scale
    divisor = (larger * scale) + (smaller * scale) * ratio
    first, second = where(wide, a, b), where(wide, b, a)
    imaginary = (second - first * ratio) / divisor
    return (first + second * ratio) / divisor, where(wide, imaginary, -imaginary)


def _sign(a: Array, b: Array) -> Parts:
    larger = real.maximum(abs(a), abs(b))
    x, y = a / larger, b / larger
    length = hypot(x, y)
    return where(larger == 0, 0, x / length), where(larger == 0, 0, y / length)


def _times(x: Array, y: Array) -> Array:
    """A product that is zero if a factor is, even beside an infinity or a NaN."""
    return where((x == 0) | (y == 0), copysign(0.0, x) * copysign(1.0, y), x * y)


def _exp(a: Array, b: Array) -> Parts:
    length = real.exp(a)
    unknown = isinf(a) & ~isfinite(b)
    y = where(b == 0, b, where(unknown & (a < 0), 0, length * real.sin(b)))
    return where(unknown, length, length * real.cos(b)), y


def _expm1(a: Array, b: Array) -> Parts:
    x, y = _exp(a, b)
    near = real.expm1(a) * real.cos(b) - 2 * real.square(real.sin(b / 2))
    return where(abs(a) < 1, where(near == 0, 0, near), x - 1), y


def _log_length(a: Array, b: Array) -> Array:
    larger, smaller = real.maximum(abs(a), abs(b)), real.minimum(abs(a), abs(b))
    near_one = (larger > 0.5) & (larger < 2)
    excess = where(near_one, (larger - 1) * (larger + 1) + smaller * smaller, real.square(smaller / larger))
    value = where(near_one, 0, real.log(larger)) + real.log1p(where(larger == 0, 0, excess)) / 2
    return where(isinf(a) | isinf(b), math.inf, value)


def _log(a: Array, b: Array, base: float = math.e) -> Parts:
    return _log_length(a, b) / math.log(base), real.atan2(b, a) / math.log(base)


def _log1p(a: Array, b: Array) -> Parts:
    x, y = _log(a + 1, b)
    return where((abs(a) < 0.5) & (abs(b) < 0.5), real.log1p(a * (2 + a) + b * b) / 2, x), y


def _pow(a: Array, b: Array, c: Array, d: Array) -> Parts:
    x, y = _exp(*_multiply(*_log(a, b), c, d))
    one, zero = (c == 0) & (d == 0), (a == 0) & (b == 0) & (c > 0)
    return where(one, 1, where(zero, 0, x)), where(one | zero, 0, y)


def _sqrt(a: Array, b: Array) -> Parts:
    root = where((abs(a) > 1) | (abs(b) > 1), 0.5, 2)  # of a scale that keeps the sum in range
    x, y = abs(a) * (root * root), b * (root * root)
    larger = real.sqrt((x + hypot(x, y)) / 2) / root
    smaller = where(larger == 0, 0, abs(b) / larger / 2)
    return (
        where(isinf(b), math.inf, where(a >= 0, larger, smaller)),
        where(isinf(b), b, copysign(where(a >= 0, smaller, larger), b)),
    )


def _cosh(a: Array, b: Array) -> Parts:
    x = where(isinf(a) & ~isfinite(b), math.inf, real.cosh(a) * real.cos(b))
    return x, _times(real.sinh(a), real.sin(b))


def _sinh(a: Array, b: Array) -> Parts:
    x = where(isinf(a) & ~isfinite(b), a, _times(real.sinh(a), real.cos(b)))
    return x, _times(real.cosh(a), real.sin(b))


def _tanh(a: Array, b: Array) -> Parts:
    tangent, sinh, far = real.tan(b), real.sinh(a), (abs(a) > _TANH_IS_ONE) & (isfinite(b) | isinf(a))
    secant_squared = 1 + tangent * tangent
    divisor = 1 + secant_squared * sinh * sinh
    x = where(far, copysign(1.0, a), secant_squared * real.sqrt(1 + sinh * sinh) * sinh / divisor)
    y = where(far, 4 * tangent / secant_squared * real.exp(-2 * abs(a)), tangent / divisor)
    return where(a == 0, a, x), where((b == 0) | isinf(a), copysign(0.0, b), y)


def _is_large(a: Array, b: Array) -> Array:
    return (abs(a) > _LARGE) | (abs(b) > _LARGE)


def _arcs(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The real parts of asin and of acos, and the imaginary part of asin."""
    (p, q), (r, s), large = _sqrt(1 - a, -b), _sqrt(1 + a, b), _is_large(a, b)
    sine = real.atan2(a, where(large, abs(b), p * r - q * s))
    cosine = real.atan2(where(large, abs(b), p), where(large, a, r)) * where(large, 1.0, 2.0)
    imaginary = where(large, _log_length(a, b) + math.log(2), real.asinh(p * s - q * r))
    return where(a == 0, a, sine), where(a == 0, math.pi / 2, cosine), copysign(imaginary, b)


def _asin(a: Array, b: Array) -> Parts:
    return _arcs(a, b)[::2]


def _acos(a: Array, b: Array) -> Parts:
    _, x, y = _arcs(a, b)
    return x, -y


def _acosh(a: Array, b: Array) -> Parts:
    _, x, y = _arcs(a, b)
    return abs(y), copysign(x, b)


def _atanh(a: Array, b: Array) -> Parts:
    size, large, length = abs(a), _is_large(a, b), hypot(a, b)
    x = real.log1p(4 * size / (real.square(1 - size) + b * b)) / 4
    x = where((size == 1) & (abs(b) < 1), (real.log(hypot(2.0, b)) - real.log(abs(b))) / 2, x)
    x = where(isinf(length) | (a == 0), 0, where(large, size / length / length, x))
    y = real.atan2(2 * b, (1 - size) * (1 + size) - b * b) / 2
    return copysign(x, a), where(isinf(length) & ~real.isnan(b) | isinf(b * 2), copysign(math.pi / 2, b), y)


def _mirrored(function: Callable[[Array, Array], Parts]) -> Callable[[Array, Array], Parts]:
    """From an odd function to its circular or hyperbolic twin: exchange the parts before and after."""
    return lambda a, b: function(b, a)[::-1]


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": _multiply,
    "divide": _divide,
    "pow": _pow,
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
    "negative": lambda a, b: (-a, -b),
    "abs": hypot,
    "sign": _sign,
    "round": lambda a, b: (real.round(a), real.round(b)),
    "isnan": lambda a, b: real.isnan(a) | real.isnan(b),
    "isinf": lambda a, b: isinf(a) | isinf(b),
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda a, b: _log(a, b, 2),
    "log10": lambda a, b: _log(a, b, 10),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _mirrored(_sinh),
    "cos": lambda a, b: _cosh(-b, a),
    "tan": _mirrored(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _mirrored(_atanh),
    "asinh": _mirrored(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}
for _name, _function in _FUNCTIONS.items():
    _form(_name, _function)


def _is_complex(operand: Any) -> bool:
    return isinstance(operand, complex) or (hasattr(operand, "dtype") and operand.dtype.kind == "c")


def _scaling(name: str, function: Callable[[Array, Array], Array], commutes: bool) -> None:
    """A real factor scales each part, which is less work and keeps an infinity out of the other part."""
    general = COMPLEX_FORMS[name]

    def form(operands: tuple[Any, ...], dtype: np.dtype, device: Device) -> Array:
        z, factor = operands[::-1] if commutes and not _is_complex(operands[0]) else operands
        if _is_complex(factor):
            return general(operands, dtype, device)
        factor = as_array(factor, real_dtype(dtype), device)
        return from_parts(*[function(part, factor) for part in parts(as_array(z, dtype, device))])

    COMPLEX_FORMS[name] = form


_scaling("multiply", real.multiply, commutes=True)
_scaling("divide", real.divide, commutes=False)
_general_power = COMPLEX_FORMS["pow"]


def _power(operands: tuple[Any, ...], dtype: np.dtype, device: Device) -> Array:
    z, exponent = operands
    if type(exponent) not in (int, float) or exponent not in range(-_MOST_SQUARINGS, _MOST_SQUARINGS + 1):
        return _general_power(operands, dtype, device)
    if not exponent:
        return _general_power(operands, dtype, device)
    result = +z
    for digit in f"{abs(int(exponent)):b}"[1:]:
        result = result * result * z if digit == "1" else result * result
    return result if exponent > 0 else 1 / result


COMPLEX_FORMS["pow"] = _power
