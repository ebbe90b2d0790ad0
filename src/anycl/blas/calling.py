"""Turns a function from arrays to new arrays into a routine that checks its arguments and works in place."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.complex_parts import from_parts
from anycl.array.core import ComplexArray, as_node, common_device
from anycl.array.promotion import real_dtype
from anycl.array.staging import Results, Staged
from anycl.blas.operands import as_factor, as_operand, check_shapes, common_dtype, is_number, uploaded
from anycl.errors import InputError
from anycl.graph.dtypes import FLOAT16, FLOAT32, computed_as
from anycl.runtime import Device

Body = Callable[..., Any]


class _Routine:
    def __init__(
        self,
        body: Body,
        axes: dict[str, str],
        writes: list[str],
        factors: list[str],
        widen: bool,
        listed: bool,
    ) -> None:
        self._body, self._axes, self._writes, self._factors = body, axes, writes, factors
        self._widen, self._listed = widen, listed
        self._signature = inspect.signature(body)
        parameters = self._signature.parameters.values()
        self._names = {each.name for each in parameters}
        self._positional = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
        self._required = {each.name for each in parameters if each.default is each.empty}

    def compute(self, arguments: dict[str, Any]) -> tuple[Array, ...]:
        """The results, from arguments whose arrays are all anycl's."""
        operands = {name: arguments[name] for name in self._axes if name in arguments}
        check_shapes(operands, self._axes)
        dtype = next(iter(operands.values())).dtype
        arguments = dict(arguments)
        for name, value in arguments.items():
            # BLAS's own letters, such as "U" and "N", would all count as true.
            if self._signature.parameters[name].annotation is bool and value not in (False, True):
                raise InputError(f"{name} must be True or False, got {value!r}")
        for name in self._factors:
            if isinstance(factor := arguments.get(name), Array):
                working = dtype if factor.dtype.kind == "c" else computed_as(real_dtype(dtype))
                arguments[name] = xp.astype(factor, working, copy=False)
        if dtype == FLOAT16 and self._widen:
            arguments |= {name: xp.astype(operand, FLOAT32) for name, operand in operands.items()}
        results = self._body(**arguments)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(
            xp.astype(x, dtype if dtype == FLOAT16 and x.dtype == FLOAT32 else x.dtype) for x in results
        )

    def _run(
        self, arguments: dict[str, Any], numbers: list[str], targets: list[str | None], device: Device
    ) -> list[Array]:
        """Enqueue the work, and write results to their `targets`. Gives at least those that have none.

        Views are read where they lie and `numbers` are arguments of the kernels, so a repeated call builds no
        graph, copies no operand and compiles nothing.
        """
        if (staged := device.staged.get(self)) is None:
            staged = device.staged[self] = Staged(self._traced, device, fold=False, numbers_vary=True)
            staged.signatures.has_symbolic_sizes = False  # kernels that know their sizes are quicker
        arrays, scalars = [], []
        form: list[tuple[str, type, Any]] = []
        for name, value in arguments.items():
            if isinstance(value, Array):
                arrays.append(value._real)
                form.append((name, type(value), None))
            elif name in numbers:
                scalars += [value.real, value.imag] if value.dtype.kind == "c" else [value]
                form.append((name, np.generic, value.dtype.kind == "c"))
            else:
                form.append((name, type(value), tuple(value) if isinstance(value, list) else value))
        # Of several results, each may need the old value of another's target, so they are written afterwards.
        call = tuple(form), targets[0] if len(targets) == 1 else None
        try:
            hash(call)
        except TypeError as error:
            raise InputError(f"an option must be a flag, a number or a pair: {error}") from None
        found = staged(arrays, call, *scalars)
        results = [
            ComplexArray(x) if is_complex else x for x, is_complex in zip(found, found.note, strict=True)
        ]
        for target, result in zip(targets, found, strict=False):
            if target is not None:
                arguments[target]._real.assign(result.node)
        return results

    def _traced(self, arrays: list[Array], call: Any, *scalars: Any) -> Results:
        (form, target), device = call, arrays[0].device
        operands, numbers = iter(arrays), (Array(as_node(x, x.dtype, device), device) for x in scalars)
        arguments: dict[str, Any] = {}
        for name, kind, value in form:
            if kind is np.generic:
                value = from_parts(next(numbers), next(numbers)) if value else next(numbers)
            elif issubclass(kind, Array):
                value = ComplexArray(next(operands)) if kind is ComplexArray else next(operands)
            arguments[name] = value
        results = self.compute(arguments)
        if target is not None:
            arguments[target]._real.assign(results[0]._real.node)
            results = ()
        return Results.noted([x._real for x in results], [isinstance(x, ComplexArray) for x in results])

    def __call__(self, arrays: tuple[Any, ...], options: dict[str, Any]) -> Any:
        given = dict(zip(self._positional, arrays, strict=False)) | options
        if len(given) != len(arrays) + len(options) or not self._required <= given.keys() <= self._names:
            self._signature.bind(*arrays, **options)  # raises; it costs as much as a launch
        arguments = dict(given)
        for name in self._writes:
            if name in given and given[name] is None and name not in self._required:
                del arguments[name]
        operands = {
            name: given[name] if not axes and is_number(given[name]) else as_operand(name, given[name])
            for name, axes in self._axes.items()
            if name in arguments
        }
        dtype = common_dtype(operands)
        outputs = [name for name in self._writes if name in operands]
        for name in outputs:
            require_writable(name, operands[name])
        arguments |= {name: np.asarray(x, dtype) if is_number(x) else x for name, x in operands.items()}
        for name in self._factors:
            if name in given:
                arguments[name] = as_factor(name, given[name], dtype, listed=self._listed)
        device = common_device(list(arguments.values()))
        on_host = not any(isinstance(value, Array) for value in arguments.values())
        for name, value in arguments.items():
            if isinstance(value, np.ndarray) and (name in operands or name in self._factors):
                # A result that stays on the device must not follow later changes to the host's array.
                arguments[name] = uploaded(value, device, copy=not on_host)
        numbers = [name for name in self._factors if isinstance(arguments.get(name), np.generic)]
        targets = [name if isinstance(operands[name], Array) else None for name in outputs]
        results = self._run(arguments, numbers, targets, device)
        if not outputs:
            values = [np.asarray(result) for result in results] if on_host else results
            return values[0] if len(values) == 1 else tuple(values)
        for place, name in enumerate(outputs):
            if targets[place] is None:
                operands[name][...] = np.asarray(results[place])
        return given[outputs[0]] if len(outputs) == 1 else tuple(given[name] for name in outputs)


def require_writable(name: str, operand: Array | np.ndarray) -> None:
    if isinstance(operand, Array):
        operand._real._writable_base(operand._real._layout)
    elif not operand.flags.writeable:
        raise InputError(f"{name} is written to, but it is read-only")


def naming_errors(function: Body) -> Body:
    """Start the message of each error with the name of the routine that the user called."""

    @wraps(function)
    def wrapper(*arrays: Any, **options: Any) -> Any:
        try:
            return function(*arrays, **options)
        except InputError as error:
            reason = getattr(error, "reason", str(error))
            error.args, error.reason = (f"{function.__name__}: {reason}",), reason  # type: ignore[attr-defined]
            raise

    return wrapper


def routine(
    *, writes: str = "", factors: str = "alpha beta", widen: bool = True, listed: bool = False, **axes: str
) -> Callable[[Body], Body]:
    """Make a routine from a function that gives the new values of the arguments that `writes` names.

    `axes` gives each array argument a letter for each axis, as `check_shapes` takes them. `factors` arrive as
    `arithmetic.Factor`s, which may be vectors if `listed`. Halves arrive as float32 if `widen`, and results
    are rounded back. An output that the caller leaves out is returned as a new array.
    """

    def decorate(body: Body) -> Body:
        call = _Routine(body, axes, writes.split(), factors.split(), widen, listed)

        return naming_errors(wraps(body)(lambda *arrays, **options: call(arrays, options)))

    return decorate
