"""Arithmetic on nodes, so that derivatives read as they do on paper."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anycl.graph import primitives
from anycl.graph.functions import FUNCTIONS
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, Symbolic, product


def _operators(function: str) -> tuple[Callable[[Formula, Any], Formula], ...]:
    return lambda x, y: _call(function, x, y), lambda x, y: _call(function, y, x)


class Formula:
    """A node with operators, and a method for each scalar function. Numbers and axes of size 1 broadcast."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __getattr__(self, function: str) -> Callable[..., Formula]:
        if function not in FUNCTIONS:
            raise AttributeError(function)
        return partial(_call, function, self)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __and__, __rand__ = _operators("and")

    def __neg__(self) -> Formula:
        return _call("negative", self)

    def __invert__(self) -> Formula:
        return _call("not", self)

    @property
    def is_zero(self) -> bool:
        value = self.node["value"] if self.node.op == "fill" else None
        return not isinstance(value, Symbolic) and value == 0

    def filled(self, value: Any) -> Formula:
        return Formula(primitives.fill(value, self.node.shape, self.node.dtype))

    def cast(self, dtype: np.dtype) -> Formula:
        return Formula(primitives.cast(self.node, dtype))

    def reduce(self, reduction: str, axes: Sequence[int]) -> Formula:
        return Formula(primitives.reduce(self.node, reduction, axes))

    def mean(self, axes: Sequence[int]) -> Formula:
        return self.reduce("sum", axes) / product(self.node.shape[axis] for axis in axes)


def _call(function: str, *operands: Any) -> Formula:
    nodes = [operand.node for operand in operands if isinstance(operand, Formula)]
    shape = tuple(
        next((size for size in sizes if size != 1), 1)
        for sizes in zip(*[node.shape for node in nodes], strict=True)
    )
    spread = [
        primitives.broadcast(x.node, shape)
        if isinstance(x, Formula)
        else primitives.fill(x, shape, nodes[-1].dtype)
        for x in operands
    ]
    return Formula(primitives.apply(function, *spread))


def zeros_like(node: Node) -> Node:
    return primitives.fill(0, node.shape, node.dtype)


def coordinate(shape: Shape, axis: int) -> Formula:
    """The positions along one axis of `shape`, with sizes of 1 on the others."""
    # They are quicker to count than to read from a folded table.
    positions = primitives.keep(primitives.iota(shape[axis]))
    return Formula(primitives.reshape(positions, primitives.replaced((1,) * len(shape), axis, shape[axis])))


def flipped(x: Node, axis: int) -> Node:
    steps = [-1 if place == axis else 1 for place in range(x.ndim)]
    return primitives.slice_(x, primitives.replaced((0,) * x.ndim, axis, x.shape[axis] - 1), steps, x.shape)


def matrix_transpose(x: Node) -> Node:
    return primitives.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
