"""The table of functions.

A parameter's annotation says what the function is given:

    Number, Logical, Text   the argument converted; if that fails or it is an error, so is the result
    Value                   the argument as it is
    Condition               likewise, as the criterion of SUMIF or its like
    Area                    a range, an array, or a value as an area of one cell
    Table                   likewise, but an expression is taken as an array, and a bare error is the result

A first parameter `frame` gets the Frame. A result that is not finite becomes #NUM!. Names in lower case are
made by the binder, and cannot be written in a formula.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, Single
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.values import NO_ERROR, Value, as_value

Table = Area
Condition = Value
AREA_ROLES = ("Area", "Table")
Selector = Callable[[Frame, Value, Sequence[Value | Area]], Value | Area]
Body = TypeVar("Body", bound=Callable[..., Any])

_CONVERSIONS = {"Number": "number", "Logical": "logical", "Text": "text"}


@dataclass(frozen=True)
class Function:
    body: Callable[..., Any]
    roles: tuple[str, ...]
    repeated: tuple[str, ...]
    defaults: tuple[Any, ...]
    takes_frame: bool
    volatile: bool
    selects: Selector | None  # picks a whole range by the first argument, as IF does

    def role(self, place: int) -> str:
        fixed = len(self.roles)
        return self.roles[place] if place < fixed else self.repeated[(place - fixed) % len(self.repeated)]

    def takes(self, count: int) -> bool:
        extra = count - len(self.roles)
        if self.repeated:
            return extra > 0 and extra % len(self.repeated) == 0
        return -len(self.defaults) <= extra <= 0

    def __call__(self, frame: Frame, arguments: Sequence[Any]) -> Value | Area:
        converted, error = [frame] if self.takes_frame else [], NO_ERROR
        for place, argument in enumerate(arguments):
            role = self.role(place)
            if role in _CONVERSIONS:
                argument, failure = getattr(frame, _CONVERSIONS[role])(argument)
                error = op.combine("first", error, failure)
            elif role == "Table" and isinstance(argument, Single) and argument.direct:
                error = op.combine("first", error, argument.cells.error)
            converted.append(argument)
        if (missing := len(self.roles) - len(arguments)) > 0:
            converted += self.defaults[-missing:]
        result = self.body(*converted)
        if isinstance(result, Single):
            return result.like(result.cells.after(error))
        if isinstance(result, Area):
            return Value.of_error(failure) if (failure := op.uniform(error)) else result
        return as_value(result).after(error)


FUNCTIONS: dict[str, Function] = {}


def function(
    *names: str, repeated: tuple[str, ...] = (), volatile: bool = False, selects: Selector | None = None
) -> Callable[[Body], Body]:
    """Register a function. `repeated` gives the roles of its *arguments, where they take turns."""

    def register(body: Body) -> Body:
        parameters = list(inspect.signature(body, eval_str=False).parameters.values())
        takes_frame = bool(parameters) and parameters[0].name == "frame"
        fixed = [one for one in parameters[takes_frame:] if one.kind is one.POSITIONAL_OR_KEYWORD]
        rest = [one.annotation for one in parameters if one.kind is one.VAR_POSITIONAL]
        entry = Function(
            body,
            tuple(one.annotation.removesuffix(" | None") for one in fixed),
            repeated or tuple(rest),
            tuple(op.typed(one.default) for one in fixed if one.default is not one.empty),
            takes_frame,
            volatile,
            selects,
        )
        FUNCTIONS.update(dict.fromkeys(names, entry))
        return body

    return register
