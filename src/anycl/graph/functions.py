"""The scalar functions: one row each, with its types, its NumPy form and its OpenCL C form.

In the C forms {0} and {1} are the operands, {T} is their type and {bits} its width, and {U} is the unsigned
type that integer arithmetic wraps in. A name that ends in _{T} may be a function of functions.cl.
Forms must be valid for vectors too, unless they call such a function on integers. All operands of a function
have one dtype, except the condition of `where`.

A function of floats has `slopes`: its partial derivatives, from its result `r` and its operands, which are
all `Formula`s. A slope that is a condition is 1 where that holds, and 0 elsewhere.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from anycl.errors import BoundsError
from anycl.graph.dtypes import Kind, is_float


@dataclass(frozen=True)
class Function:
    numpy: Callable[..., Any]
    forms: dict[Kind, str]
    predicate: bool  # the result is bool
    cheap: bool  # worth computing again rather than storing
    slopes: Callable[..., Any] | None


def _row(
    numpy: Callable[..., Any],
    real: str | None = None,
    integer: str | None = None,
    boolean: str | None = None,
    *,
    unsigned: str | None = None,
    predicate: bool = False,
    cheap: bool = True,
    slopes: Callable[..., Any] | None = None,
) -> Function:
    forms: dict[Kind, str | None] = {
        "float": real,
        "signed": integer,
        "unsigned": unsigned or integer,
        "bool": boolean,
    }
    return Function(numpy, {kind: form for kind, form in forms.items() if form}, predicate, cheap, slopes)


def _wrapping(
    numpy: Callable[..., Any], sign: str, boolean: str | None, slopes: Callable[..., Any]
) -> Function:
    return _row(
        numpy,
        f"{{0}} {sign} {{1}}",
        f"convert_{{T}}(convert_{{U}}({{0}}) {sign} convert_{{U}}({{1}}))",
        boolean,
        slopes=slopes,
    )


def _comparison(numpy: Callable[..., Any], sign: str) -> Function:
    form = f"{{0}} {sign} {{1}}"
    # A true lane of a vector is -1, so bools compare by their lowest bit.
    return _row(numpy, form, form, f"({{0}} & 1) {sign} ({{1}} & 1)", predicate=True)


def _bitwise(numpy: Callable[..., Any], sign: str) -> Function:
    return _row(numpy, None, f"{{0}} {sign} {{1}}", f"{{0}} {sign} {{1}}")


def _shift(sign: str) -> str:
    # C takes a count modulo the width, where NumPy shifts everything out.
    count = "convert_{U}({1})"
    return f"convert_{{T}}({count} < {{bits}} ? convert_{{U}}({{0}}) {sign} {count} : ({{U}})0)"


def _builtin(
    numpy: Callable[..., Any], name: str, slopes: Callable[..., Any], operands: str = "{0}"
) -> Function:
    return _row(numpy, f"{name}({operands})", cheap=False, slopes=slopes)


def _steps(r: Any, *operands: Any) -> tuple[int, ...]:
    """The slopes of a function that is constant between its jumps."""
    return (0,) * len(operands)


def _quotient_slopes(r: Any, x: Any, y: Any) -> tuple[Any, Any]:
    return 1 / y, -r / y


def _hypot_slopes(r: Any, x: Any, y: Any) -> tuple[Any, Any]:
    length = r.equal(0).where(1, r)
    return x / length, y / length


def _power_slopes(r: Any, x: Any, y: Any) -> tuple[Any, Any]:
    return y.equal(0).where(0, y * x.pow(y - 1)), x.equal(0).where(0, r * x.log())


def _extreme_slopes(r: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Equal operands share the slope, but ReLU's is 0 at 0. That needs only the result."""
    if x.is_zero or y.is_zero:
        return r.not_equal(0), r.not_equal(0)
    share = x.equal(y).where(0.5, x.filled(1))
    return r.equal(x).where(share, 0), r.equal(y).where(share, 0)


def _erf_slope(r: Any, x: Any) -> Any:
    return (-x * x).exp() * (2 / math.sqrt(math.pi))


def _erf(x: np.ndarray) -> np.ndarray:
    if x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    # NumPy has no erf, but its tanh is quick. This is good to 2 ulp.
    argument = _polynomial(np.minimum(x * x, np.float32(16)), _ERF_FIT)
    argument *= x
    argument += x
    return np.tanh(argument)


def _polynomial(x: np.ndarray, coefficients: tuple[float, ...]) -> np.ndarray:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def _truncate_divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    quotient = x // y
    if not (quotient < 0).any():  # the test below would tie a symbolic size's plan to its remainder
        return quotient
    return np.where((quotient < 0) & (quotient * y != x), quotient + 1, quotient)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if is_float(x.dtype):
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _round_within(x: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    return np.rint(np.fmin(np.fmax(x, lowest), highest))


def _round_tf32(x: np.ndarray) -> np.ndarray:
    return np.where(x != x, x, ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32))


def _rotate_left(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    bits = 8 * x.itemsize
    return (x << count % bits) | (x >> (bits - count % bits))


def checked_index(index: np.ndarray, extent: Any) -> np.ndarray:
    outside = (index < -extent) | (index >= extent)
    if outside.any():
        culprit, limit = (np.broadcast_to(value, outside.shape)[outside][0] for value in (index, extent))
        raise BoundsError(f"index {culprit} is out of range for an axis of {limit} elements")
    return np.where(index < 0, index + extent, index)


# A minimax fit of atanh(erf(x)) / x - 1 in x * x, up to x = 4, highest power first.
_ERF_FIT = (
    5.421617e-09, 2.7575721e-08, -4.794602e-06, 8.459657e-05,
    -0.0006148382, -0.0001952882, 0.10276987, 0.12837924,
)  # fmt: skip

FUNCTIONS: dict[str, Function] = {
    "add": _wrapping(np.add, "+", "{0} | {1}", lambda r, x, y: (1, 1)),
    "subtract": _wrapping(np.subtract, "-", None, lambda r, x, y: (1, -1)),
    "multiply": _wrapping(np.multiply, "*", "{0} & {1}", lambda r, x, y: (y, x)),
    # OpenCL lets a quotient be 2.5 ulp off. The compiler picks the exact form where that would show.
    "divide": _row(np.divide, "quotient_{T}({0}, {1})", slopes=_quotient_slopes),
    "exact_divide": _row(np.divide, "exact_quotient_{T}({0}, {1})", slopes=_quotient_slopes),
    "floor_divide": _row(
        np.floor_divide,
        "floor_quotient_{T}({0}, {1})",
        "floor_divide_{T}({0}, {1})",
        cheap=False,
        slopes=_steps,
    ),
    "truncate_divide": _row(_truncate_divide, None, "truncate_divide_{T}({0}, {1})", cheap=False),
    "remainder": _row(
        np.remainder,
        "floor_modulus_{T}({0}, {1})",
        "floor_remainder_{T}({0}, {1})",
        cheap=False,
        slopes=lambda r, x, y: (1, -x.floor_divide(y)),
    ),
    "fmod": _row(
        np.fmod,
        "fmod_{T}({0}, {1})",
        "truncate_remainder_{T}({0}, {1})",
        cheap=False,
        slopes=lambda r, x, y: (1, ((r - x) / y).round()),
    ),
    "pow": _row(_power, "pow_{T}({0}, {1})", "whole_power_{T}({0}, {1})", cheap=False, slopes=_power_slopes),
    "negative": _row(np.negative, "-{0}", "convert_{T}(-convert_{U}({0}))", slopes=lambda r, x: -1),
    "abs": _row(np.abs, "fabs({0})", "convert_{T}(abs({0}))", "{0}", slopes=lambda r, x: x.sign()),
    "sign": _row(
        np.sign,
        "{0} > 0 ? ({T})1 : {0} < 0 ? ({T})(-1) : fabs({0})",
        "clamp({0}, ({T})(-1), ({T})1)",
        unsigned="min({0}, ({T})1)",
        slopes=_steps,
    ),
    # Written out because fmax and fmin drop a NaN.
    "maximum": _row(
        np.maximum,
        "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
        "max({0}, {1})",
        "{0} | {1}",
        slopes=_extreme_slopes,
    ),
    "minimum": _row(
        np.minimum,
        "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
        "min({0}, {1})",
        "{0} & {1}",
        slopes=_extreme_slopes,
    ),
    "floor": _row(np.floor, "floor({0})", slopes=_steps),
    "ceil": _row(np.ceil, "ceil({0})", slopes=_steps),
    "trunc": _row(np.trunc, "trunc({0})", slopes=_steps),
    "round": _row(np.rint, "rint({0})", slopes=_steps),
    # (x, lowest, highest), for whole bounds below 2^22. NaN gives the lowest. It is quicker than its parts.
    "round_within": _row(_round_within, "round_within_{T}({0}, {1}, {2})", slopes=_steps),
    # For float32 only. Matrix units drop the last 13 bits, which without rounding would shrink every product.
    "round_tf32": _row(
        _round_tf32, "{0} != {0} ? {0} : as_{T}((as_{U}({0}) + 0x1000u) & 0xFFFFE000u)", slopes=lambda r, x: 1
    ),
    "copysign": _row(np.copysign, "copysign({0}, {1})", slopes=lambda r, x, y: (x.sign() * r.sign(), 0)),
    "nextafter": _builtin(np.nextafter, "nextafter_{T}", lambda r, x, y: (1, 0), "{0}, {1}"),
    "hypot": _builtin(np.hypot, "hypot_{T}", _hypot_slopes, "{0}, {1}"),
    "atan2": _builtin(
        np.arctan2, "atan2_{T}", lambda r, y, x: (x / (x * x + y * y), -y / (x * x + y * y)), "{0}, {1}"
    ),
    "sqrt": _builtin(np.sqrt, "sqrt", lambda r, x: 0.5 / r),
    "exp": _builtin(np.exp, "exp_{T}", lambda r, x: r),
    "expm1": _builtin(np.expm1, "expm1_{T}", lambda r, x: x.exp()),
    "log": _builtin(np.log, "log", lambda r, x: 1 / x),
    "log1p": _builtin(np.log1p, "log1p_{T}", lambda r, x: 1 / (1 + x)),
    "log2": _builtin(np.log2, "log2_{T}", lambda r, x: 1 / (x * math.log(2))),
    "log10": _builtin(np.log10, "log10_{T}", lambda r, x: 1 / (x * math.log(10))),
    "sin": _builtin(np.sin, "sin_{T}", lambda r, x: x.cos()),
    "cos": _builtin(np.cos, "cos_{T}", lambda r, x: -x.sin()),
    "tan": _builtin(np.tan, "tan_{T}", lambda r, x: 1 + r * r),
    "asin": _builtin(np.arcsin, "asin_{T}", lambda r, x: 1 / ((1 - x) * (1 + x)).sqrt()),
    "acos": _builtin(np.arccos, "acos_{T}", lambda r, x: -1 / ((1 - x) * (1 + x)).sqrt()),
    "atan": _builtin(np.arctan, "atan_{T}", lambda r, x: 1 / (1 + x * x)),
    "sinh": _builtin(np.sinh, "sinh_{T}", lambda r, x: x.cosh()),
    "cosh": _builtin(np.cosh, "cosh_{T}", lambda r, x: x.sinh()),
    "tanh": _builtin(np.tanh, "tanh_{T}", lambda r, x: 1 - r * r),
    "asinh": _builtin(np.arcsinh, "asinh_{T}", lambda r, x: 1 / x.hypot(1)),
    "acosh": _builtin(np.arccosh, "acosh_{T}", lambda r, x: 1 / ((x - 1).sqrt() * (x + 1).sqrt())),
    "atanh": _builtin(np.arctanh, "atanh_{T}", lambda r, x: 1 / ((1 - x) * (1 + x))),
    "erf": _builtin(_erf, "erf_{T}", _erf_slope),
    # As in GELU. The sum leaves only an absolute accuracy to keep, which takes half the work.
    "one_plus_erf": _builtin(lambda x: 1 + _erf(x), "one_plus_erf_{T}", _erf_slope),
    "one_plus_tanh": _builtin(lambda x: 1 + np.tanh(x), "one_plus_tanh_{T}", lambda r, x: r * (2 - r)),
    "equal": _comparison(np.equal, "=="),
    "not_equal": _comparison(np.not_equal, "!="),
    "less": _comparison(np.less, "<"),
    "less_equal": _comparison(np.less_equal, "<="),
    "isnan": _row(np.isnan, "{0} != {0}", predicate=True),
    "isinf": _row(np.isinf, "fabs({0}) == ({T})INFINITY", predicate=True),
    "signbit": _row(np.signbit, "signbit({0})", predicate=True),
    "and": _bitwise(np.bitwise_and, "&"),
    "or": _bitwise(np.bitwise_or, "|"),
    "xor": _bitwise(np.bitwise_xor, "^"),
    "not": _row(np.invert, None, "~{0}", "!{0}"),
    "left_shift": _row(np.left_shift, None, _shift("<<")),
    "right_shift": _row(
        np.right_shift,
        None,
        "{0} >> convert_{T}(min(convert_{U}({1}), ({U})({bits} - 1)))",
        unsigned=_shift(">>"),
    ),
    "rotate_left": _row(_rotate_left, unsigned="rotate({0}, {1})"),
    "where": _row(
        np.where,
        "{0} ? {1} : {2}",
        "{0} ? {1} : {2}",
        "{0} ? {1} : {2}",
        slopes=lambda r, c, x, y: (0, c, ~c),
    ),
    # (index, extent): counts a negative index from the end, and reports one that is out of range.
    "checked_index": _row(checked_index, None, "checked_index_{T}({0}, {1}, fault)"),
}
