"""The table of functions.

A parameter's annotation says what the function is given:

    Number, Logical, Text   the argument converted; if that fails or it is an error, so is the result
    Whole                   a Number, rounded down, as an integer
    Flag                    a Number, as whether it is other than 0
    Value                   the argument as it is
    Condition               likewise, as the criterion of SUMIF or its like
    Branch                  likewise, as one of the results that IF or its like chooses among
    Area                    a range, an array, or a value as an area of one cell
    Table                   likewise, but an expression is taken as an array, and a bare error is the result
    Sample                  a Table whose shape does not matter, so that it may be a union
    Cells                   a Table as a matrix of boxed cells, in a function `of_arrays`
    Source                  any operand, with references still unread; an expression is taken as an array
    Location                any operand, where the place of a reference matters and its cells do not
    Here                    the formula's own cell, which the binder adds

A first parameter `frame` gets the Frame. A result that is not finite becomes #NUM!. Names in lower case are
made by the binder, and cannot be written in a formula.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from anycl.sheet.cells import BOOLEAN, CALC, NOT_AVAILABLE, NUM, VALUE, cells_of_numbers
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single, area_of, matrix_of, picked
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import Closure, Closures, Nested, Operand
from anycl.sheet.compute.references import Reference, Union
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import NO_ERROR, OMITTED, Value, as_value

Table = Area
Sample = Area
Condition = Value
Branch = Value
Source = Operand
Location = Operand
Here = Reference
Cells = np.ndarray
Flag = Any  # bool elements
Whole = Any  # int64 elements
AREA_ROLES = ("Area", "Table", "Sample")
ARRAY_ROLES = ("Table", "Sample", "Source")
UNREAD_ROLES = ("Source", "Location", "Here")
Body = TypeVar("Body", bound=Callable[..., Any])

_CONVERSIONS = {"Number": "number", "Logical": "logical", "Text": "text", "Whole": "whole", "Flag": "flag"}


@dataclass(frozen=True)
class Function:
    body: Callable[..., Any]
    roles: tuple[str, ...]
    repeated: tuple[str, ...]
    defaults: tuple[Any, ...]
    takes_frame: bool
    volatile: bool = False  # it depends on the clock, on chance or on where the file is
    refers: bool = False  # it may give a reference
    indirect: bool = False  # it reaches cells that its arguments do not name
    by_element: bool = False  # given an array in the place of a value, it is called for each element
    optional: bool = False  # an argument that is left empty has its default, and is not 0
    toolpak: bool = False  # it came from the Analysis ToolPak, which takes no logical value for a number
    last_within: tuple[int, int] | None = None  # a last argument outside these is #NUM!, before all else
    keeps_errors: bool = False  # a bare error in the place of a Table is an array of one cell
    ends_with: str | None = None  # the role of a last argument that is left over from the repeated ones

    def role(self, place: int, count: int) -> str:
        """Of one of `count` arguments."""
        if (extra := place - len(self.roles)) < 0:
            return self.roles[place]
        if self.ends_with and place == count - 1 and extra % len(self.repeated) == 0:
            return self.ends_with
        return self.repeated[extra % len(self.repeated)]

    def takes(self, count: int) -> bool:
        extra = count - len(self.roles)
        if self.repeated:
            return extra > 0 and (extra % len(self.repeated) == 0 or self.ends_with is not None)
        return -len(self.defaults) <= extra <= 0

    @cached_property
    def has_branches(self) -> bool:
        return "Branch" in self.roles + self.repeated

    def __call__(self, frame: Frame, arguments: Sequence[Any]) -> Operand:
        converted, error, fixed = [frame] if self.takes_frame else [], NO_ERROR, len(self.roles)
        for place, argument in enumerate(arguments):
            role = self.role(place, len(arguments))
            if (self.optional or self.toolpak) and is_omitted(argument):
                if fixed - len(self.defaults) <= place < fixed:
                    converted.append(self.defaults[place - fixed])
                    continue
                if self.toolpak and place < max(fixed, 1):
                    return Value.of_error(NOT_AVAILABLE)
            if role in _CONVERSIONS:
                if self.toolpak and role != "Logical":
                    argument = argument.failing(argument.holds(BOOLEAN), VALUE)
                argument, failure = getattr(frame, _CONVERSIONS[role])(argument)
                if self.last_within and place == fixed - 1:
                    inside = (argument >= self.last_within[0]) & (argument < self.last_within[1] + 1)
                    error, failure = op.combine("first", failure, op.where(inside, 0, NUM)), error
                error = op.combine("first", error, failure)
            elif role in ("Table", "Sample") and isinstance(argument, Single) and argument.direct:
                error = error if self.keeps_errors else op.combine("first", error, argument.cells.error)
            converted.append(argument)
        if op.is_known(error) and error:
            return Value.of_error(int(error))
        if (missing := fixed - len(arguments)) > 0:
            converted += self.defaults[-missing:]
        result = self.body(*converted)
        if not isinstance(result, Area | Reference | Union | Closure | Closures | Nested):
            return as_value(result).after(error)
        if isinstance(result, Single) and not op.is_known(error):
            return picked(frame, result.cells.after(error))
        return Value.of_error(failure) if (failure := op.uniform(error)) else result


def is_omitted(argument: Any) -> bool:
    return (argument.cells if isinstance(argument, Single) else argument) is OMITTED


FUNCTIONS: dict[str, Function] = {}


def function(*names: str, repeated: tuple[str, ...] = (), **traits: Any) -> Callable[[Body], Body]:
    """Register a function. `repeated` gives the roles of its *arguments, where they take turns."""

    def register(body: Body) -> Body:
        parameters = list(inspect.signature(body, eval_str=False).parameters.values())
        takes_frame = bool(parameters) and parameters[0].name == "frame"
        fixed = [one for one in parameters[takes_frame:] if one.kind is one.POSITIONAL_OR_KEYWORD]
        rest = [_role(one) for one in parameters if one.kind is one.VAR_POSITIONAL]
        entry = Function(
            body,
            tuple(map(_role, fixed)),
            repeated or tuple(rest),
            tuple(op.typed(one.default) for one in fixed if one.default is not one.empty),
            takes_frame,
            **traits,
        )
        FUNCTIONS.update(dict.fromkeys(names, entry))
        return body

    return register


def _role(parameter: inspect.Parameter) -> str:
    return parameter.annotation.removesuffix(" | None").replace("Cells", "Table")


def per_cell(*names: str, **traits: Any) -> Callable[[Body], Body]:
    """Register a function of one cell's numbers, truths and texts as Python's own. It runs on the host."""

    def register(body: Body) -> Body:
        def apply(frame: Frame, *given: Any) -> Value:
            def finite(*operands: Any) -> Any:
                # A cell in which an argument is an error still gets here, with any number at all.
                usable = all(op.is_finite(operand) for operand in operands if isinstance(operand, float))
                return body(*operands) if usable else op.NAN

            return frame.each(finite, *given)

        _register_as(apply, body, names, traits)
        return body

    return register


def of_arrays(*names: str, **traits: Any) -> Callable[[Body], Body]:
    """Register a function of whole arrays, which runs on the host.

    It gets each area as a matrix of boxed cells, and each number, truth or text as one of Python's own.
    It gives such a matrix, or a matrix of numbers, or one value. It may raise Failure.
    """

    def register(body: Body) -> Body:
        takes_frame = "frame" in inspect.signature(body).parameters

        def apply(frame: Frame, *given: Any) -> Operand:
            frame.require_host("a function of whole arrays")
            try:
                result = body(*[frame] * takes_frame, *map(_plain, given))
            except Failure as failure:
                return Value.of_error(failure.error)
            if not isinstance(result, np.ndarray):
                return Value.of_cell(frame.texts.box(result))
            cells = result if result.dtype == np.int64 else cells_of_numbers(result)
            return area_of(frame, cells) if cells.size else Value.of_error(CALC)

        _register_as(apply, body, names, {"optional": True, "by_element": True} | traits)
        return body

    return register


class Failure(Exception):
    """The result of a function of whole arrays is an error value."""

    def __init__(self, error: int) -> None:
        self.error = error


def _plain(argument: Any) -> Any:
    if isinstance(argument, Area):
        return matrix_of(argument)
    if isinstance(argument, Value):
        return int(op.uniform(argument.boxed()))
    if argument is None or isinstance(argument, str):
        return argument
    if isinstance(argument, np.ndarray) and argument.size > 1:
        raise OneByOne
    one = op.uniform(argument)
    return one.item() if isinstance(one, np.generic) else one


def _register_as(apply: Any, body: Callable[..., Any], names: Sequence[str], traits: dict[str, Any]) -> None:
    """`apply` takes a frame, and then what `body` says."""
    frame = inspect.Parameter("frame", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    others = [one for one in inspect.signature(body).parameters.values() if one.name != "frame"]
    apply.__signature__ = inspect.Signature([frame, *others])
    function(*names, **traits)(apply)
