"""Complex numbers, which sheets keep as text such as "3+4i"."""

from __future__ import annotations

import cmath
import math
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from anycl.sheet.cells import BLANK_CELL, BOOLEAN, VALUE, CellError, Content, kinds_in
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operations import Number, Text
from anycl.sheet.functions.matrices import raise_first_error
from anycl.sheet.functions.registry import Cells, Failure, of_arrays, per_cell
from anycl.sheet.texts import general

_NUM, _INVALID = CellError("#NUM!"), CellError("#VALUE!")
_UNSIGNED = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_COMPLEX = re.compile(rf"(?:([-+]?{_UNSIGNED})(?=[-+]|$))?(?:([-+]?)({_UNSIGNED})?([ij]))?", re.ASCII)


def _spelled(z: complex, unit: str) -> Content:
    if not cmath.isfinite(z):
        return _NUM
    real, imaginary = general(z.real), general(abs(z.imag))
    if imaginary == "0":
        return real
    sign = "-" if z.imag < 0 else "+" * (real != "0")
    return real * (real != "0") + sign + imaginary * (imaginary != "1") + unit


def _computed(operation: Callable[..., Any], *texts: str) -> Content:
    """A complex result is spelled with the i or the j that the operands have."""
    matches = [match for text in texts if (match := _COMPLEX.fullmatch(text))]
    if len(matches) < len(texts):
        return _NUM
    units = {match[4] for match in matches if match[4]}
    if len(units) > 1:
        return _INVALID
    numbers = [
        complex(float(match[1] or 0), float(match[2] + (match[3] or "1")) if match[4] else 0)
        for match in matches
    ]
    try:
        result = operation(*numbers)
    except (ValueError, ArithmeticError):
        return _NUM
    return _spelled(result, min(units, default="i")) if isinstance(result, complex) else result


def _power(z: complex, exponent: float) -> complex:
    """In polar form, as Excel has it: the square of i is -1 and a trace of i."""
    if z == 0 and exponent <= 0:
        raise ValueError
    return cmath.rect(abs(z) ** exponent, cmath.phase(z) * exponent)


def _of_one(name: str, operation: Callable[[complex], Any]) -> None:
    @per_cell(name, toolpak=True)
    def apply(text: Text) -> Content:
        return _computed(operation, text)


for _name, _operation in {
    "IMABS": abs,
    "IMREAL": lambda z: z.real,
    "IMAGINARY": lambda z: z.imag,
    "IMARGUMENT": lambda z: cmath.phase(z) if z else CellError("#DIV/0!"),
    "IMCONJUGATE": complex.conjugate,
    "IMSQRT": lambda z: _power(z, 0.5),
    "IMEXP": cmath.exp,
    "IMLN": cmath.log,
    "IMLOG10": cmath.log10,
    "IMLOG2": lambda z: cmath.log(z) / math.log(2),
    "IMSIN": cmath.sin,
    "IMCOS": cmath.cos,
    "IMTAN": cmath.tan,
    "IMSINH": cmath.sinh,
    "IMCOSH": cmath.cosh,
    "IMCOT": lambda z: 1 / cmath.tan(z),
    "IMSEC": lambda z: 1 / cmath.cos(z),
    "IMCSC": lambda z: 1 / cmath.sin(z),
    "IMSECH": lambda z: 1 / cmath.cosh(z),
    "IMCSCH": lambda z: 1 / cmath.sinh(z),
}.items():
    _of_one(_name, _operation)


@per_cell("COMPLEX", toolpak=True)
def from_parts(real: Number, imaginary: Number, unit: Text = "i") -> Content:
    return _spelled(complex(real, imaginary), unit or "i") if unit in ("i", "j", "") else _INVALID


@per_cell("IMPOWER", toolpak=True)
def power(text: Text, exponent: Number) -> Content:
    return _computed(lambda z: _power(z, exponent), text)


@per_cell("IMSUB", toolpak=True)
def difference(first: Text, second: Text) -> Content:
    return _computed(operator.sub, first, second)


@per_cell("IMDIV", toolpak=True)
def quotient(dividend: Text, divisor: Text) -> Content:
    return _computed(operator.truediv, dividend, divisor)


def _of_many(name: str, combine: Callable[[complex, complex], complex]) -> None:
    @of_arrays(name)
    def apply(frame: Frame, *given: Cells) -> Content:
        raise_first_error(*given)
        if any(kinds_in(cells) & BOOLEAN for cells in given):
            raise Failure(VALUE)
        # Blanks in a range are skipped, and a single one is 0.
        kept = [cells[(cells != BLANK_CELL) | (cells.size == 1)] for cells in given]
        texts = list(map(frame.texts.spell, np.concatenate(kept).tolist()))
        return _computed(lambda *numbers: reduce(combine, numbers), *texts or ["0"])


_of_many("IMSUM", operator.add)
_of_many("IMPRODUCT", operator.mul)
