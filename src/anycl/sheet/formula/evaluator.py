"""Computes a formula's tree for the cells of a frame."""

from __future__ import annotations

import contextvars
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from anycl.sheet import limits
from anycl.sheet.cells import BLANK, CALC, NUMBER, UNSUPPORTED, VALUE, Unsupported
from anycl.sheet.compute import operations as op
from anycl.sheet.compute.areas import Area, area_of
from anycl.sheet.compute.frame import Frame
from anycl.sheet.compute.operands import Closure, Closures, Operand, contents, corner
from anycl.sheet.compute.operations import Index
from anycl.sheet.compute.reading import read
from anycl.sheet.compute.references import Reference, Union
from anycl.sheet.compute.signals import OneByOne
from anycl.sheet.compute.values import NO_ERROR, OMITTED, Value
from anycl.sheet.formula import tree
from anycl.sheet.formula.binding import Formula
from anycl.sheet.formula.tree import Call, Constant, Matrix, Node, Operations
from anycl.sheet.functions import FUNCTIONS
from anycl.sheet.functions.calling import call, call_with_branches

_MOST_ARGUMENTS = 255


def cells_of(formula: Formula, frame: Frame, *, tainted: bool, shape: tuple[int, int] | None = None) -> Index:
    """The boxed results. They are a block for a formula that fills `shape`, or that spills.

    If the formula is `tainted`, some of what it reads may be marked as not computed. No function, not even
    IFERROR, hides such a mark.
    """
    operand = _evaluate(formula.tree, frame, _Scope({}, _Calls()))
    result = _shown(frame, operand)
    if formula.spills and isinstance(result, Area) and result.fixed_shape != (1, 1):
        frame.require_host("an array that spills")
        if frame.count > 1:
            raise OneByOne
        shape = result.fixed_shape
        frame.afford(shape[0] * shape[1])
    is_block = shape is not None and isinstance(result, Area)
    value = result.stretched(shape).cells if is_block else corner(frame, result)  # type: ignore[union-attr, arg-type]
    if value.kinds & BLANK:
        kind = op.where(value.is_kind(BLANK), NUMBER, value.kind)
        value = Value(value.number, kind, value.error, value.kinds & ~BLANK | NUMBER)
    if tainted:
        for reference in formula.reads:
            value = value.after(read(frame, reference).fold(_mark, "max"))
    return value.boxed() if shape is None else op.spread(value.boxed(), (*shape, 1))


def _shown(frame: Frame, operand: Operand) -> Value | Area:
    """No cell can hold a LAMBDA."""
    if isinstance(operand, Closures):
        cells = [op.uniform(corner(frame, _shown(frame, one)).boxed()) for one in operand.elements]
        return area_of(frame, np.array(cells).reshape(operand.shape))
    return Value.of_error(CALC) if isinstance(operand, Closure) else contents(frame, operand)


def _mark(cells: Value) -> Index:
    return op.where(cells.error >= UNSUPPORTED, cells.error, NO_ERROR)


@dataclass
class _Calls:
    """The LAMBDAs that are being computed."""

    open: Counter[tree.Lambda] = field(default_factory=Counter)
    depth: int = 0
    recursions: int = 0


@dataclass(frozen=True)
class _Scope:
    variables: Mapping[str, Operand]
    calls: _Calls

    def extended(self, variables: Mapping[str, Operand]) -> _Scope:
        return _Scope({**self.variables, **variables}, self.calls)


def _evaluate(node: Node, frame: Frame, scope: _Scope) -> Operand:
    if isinstance(node, Reference | Union):
        return node
    if isinstance(node, Constant):
        return frame.constant(node.cell)
    if isinstance(node, Operations):
        result = _evaluate(node.first, frame, scope)
        for sign, operand in node.rest:
            result = call(FUNCTIONS[sign], frame, [result, _evaluate(operand, frame, scope)])
        return result
    if isinstance(node, Call):
        function = FUNCTIONS[node.name]
        if function.has_branches:
            deferred = [partial(_evaluate, argument, frame, scope) for argument in node.arguments]
            return call_with_branches(function, frame, deferred)
        return call(function, frame, [_evaluate(argument, frame, scope) for argument in node.arguments])
    if isinstance(node, Matrix):
        return area_of(frame, np.array(node.rows))
    if isinstance(node, tree.Variable):
        held = scope.variables[node.name]
        return held.seen_from(frame) if isinstance(held, Area) else held
    if isinstance(node, tree.Let):
        for name, value in node.bindings:
            scope = scope.extended({name: _evaluate(value, frame, scope)})
        return _evaluate(node.body, frame, scope)
    if isinstance(node, tree.Lambda):
        return _closure(node, scope)
    if isinstance(node, tree.Builtin):
        return _builtin(node.name)
    assert isinstance(node, tree.Invocation)
    callee = _evaluate(node.callee, frame, scope)
    if not isinstance(callee, Closure):
        return Value.of_error(VALUE).after(corner(frame, callee).error)
    return callee.call(frame, [_evaluate(argument, frame, scope) for argument in node.arguments])


def _builtin(name: str) -> Closure:
    function = FUNCTIONS[name]

    def invoke(frame: Frame, arguments: Sequence[Operand]) -> Operand:
        return call(function, frame, arguments) if function.takes(len(arguments)) else Value.of_error(VALUE)

    return Closure(invoke, frozenset(filter(function.takes, range(_MOST_ARGUMENTS))))


def _closure(node: tree.Lambda, scope: _Scope) -> Closure:
    calls = scope.calls

    def invoke(frame: Frame, arguments: Sequence[Operand]) -> Operand:
        if len(arguments) not in closure.counts:
            return Value.of_error(VALUE)
        given = dict.fromkeys(node.parameters, OMITTED) | dict(zip(node.parameters, arguments, strict=False))
        compute = partial(_evaluate, node.body, frame, scope.extended({node.own_name: closure, **given}))
        if calls.open[node]:
            _count_recursion(calls, frame)
        elif not calls.depth:
            calls.recursions = 0
        calls.open[node] += 1
        calls.depth += 1
        try:
            return _with_stack(compute) if calls.depth > 1 else compute()
        finally:
            calls.open[node] -= 1
            calls.depth -= 1

    closure = Closure(invoke, frozenset(range(node.required, len(node.parameters) + 1)))
    return closure


def _count_recursion(calls: _Calls, frame: Frame) -> None:
    calls.recursions += 1
    if not frame.branches_apart:
        # With both branches of its IF computed, it would never end. The host tries again with them apart.
        raise Unsupported("a LAMBDA calls itself")
    if calls.depth >= limits.RECURSION_DEPTH:
        raise Unsupported(f"a LAMBDA calls itself past the limit of {limits.RECURSION_DEPTH:,} levels")
    if calls.recursions > limits.RECURSIVE_CALLS:
        raise Unsupported(f"a LAMBDA calls itself past the limit of {limits.RECURSIVE_CALLS:,} times")


def _with_stack(compute: Callable[[], Operand]) -> Operand:
    """Python limits each thread's depth. A deep call goes on in a new one, so that the limit can stay."""
    try:
        sys._getframe(sys.getrecursionlimit() // 2)
    except ValueError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, compute).result()
    return compute()
