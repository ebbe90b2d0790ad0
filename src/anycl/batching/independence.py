"""Proves from a model's graph that each row of a batch's result depends on that row's sample alone.

A comparison on data cannot show this: a model that divides by its input's maximum agrees with itself until a
dark picture comes. So the model is traced to primitives, and the samples are followed through each one.
Whatever the rules here do not cover counts as mixing, which costs speed and never a wrong answer.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anycl import reference
from anycl.array.context import using
from anycl.array.core import Array
from anycl.compiler.static import followed_sizes, is_constant
from anycl.errors import Error
from anycl.graph import primitives
from anycl.graph.dtypes import is_float
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Scope, Size, Symbolic, current, expressions_in, product


class _UnprovedError(Exception):
    """Says what may mix the samples."""


class _Place(NamedTuple):
    """Index `i` of this axis belongs to sample `i // step % batch`: it may also hold heads or tokens."""

    axis: int
    step: int


def why_samples_may_mix(
    model: Any, sample: Mapping[str, np.ndarray], outputs: Sequence[str], *, batch: int, fixed: bool
) -> str | None:
    """None if batches of arrays like `sample`, joined along their first axes, give one row for each sample.

    A `fixed` batch has `batch` samples. Otherwise the proof holds for 2 to `batch` of them, and also shows
    that their number does not matter. A batch of one is another trace, as when a model squeezes its axes.
    """
    model, scope = model._on("numpy"), Scope()
    # An operator may fix the size to the traced one. That shows as a guard which another size fails.
    batch = batch if fixed else max(batch, 3)
    size = batch if fixed else scope.symbol(batch)
    dtypes = {spec.name: spec.dtype for spec in model.inputs if spec.dtype is not None}
    try:
        if not fixed and any(operation.subgraphs() for operation in model._definition.graph.operations):
            return "it has branches or loops"
        with using(model.device, tracing=True):
            inputs = {
                name: Array(
                    primitives.placeholder((size, *x.shape[1:]), dtypes.get(name, x.dtype)), model.device
                )
                for name, x in sample.items()
            }
            results = model.run_on_device(inputs, outputs=outputs)
        if not all(isinstance(result, Array) for result in results.values()):
            return "an output is not a tensor of numbers"
        places = _follow([result.node for result in results.values()], size)
    except _UnprovedError as reason:
        return str(reason)
    except Error:
        return "it needs a value on the host, or cannot take this batch"
    for name, result in results.items():
        if places.get(result.node) != (0, 1) or current(result.shape[0]) != batch:
            return f"its output {name!r} has no row for each sample"
    if not fixed:
        guards = scope.evaluator(())
        if any(guards(count) is None for count in range(2, batch)):
            return "it depends on the size of the batch"
    return None


def _follow(outputs: list[Node], batch: Size) -> dict[Node, _Place]:
    """Where the samples lie in each node. The other nodes hold what all samples share, such as weights."""
    places: dict[Node, _Place] = {}
    counting: set[Node] = set()  # shared values that are computed from the number of samples
    for node in in_order(outputs):
        free = [axis for axis, size in enumerate(node.shape) if isinstance(size, Symbolic)]
        # A strided view's strides grow with the batch, and its rule allows for that.
        attributes = node.attributes | {"strides": ()} if node.op == "strided" else node.attributes
        counts = any(source in counting for source in node.inputs) or any(
            True for _ in expressions_in(attributes)
        )
        if node.op == "placeholder":
            places[node] = _Place(0, 1)
        elif node.static and counts:
            if not _picks_other_sizes(node):
                counting.add(node)
        elif node.op == "gather" and (place := _gathered_own(node, places, batch)):
            places[node], counts = place, False
        elif any(source in places for source in node.inputs):
            places[node] = _place_in(node, places, current(batch))
        elif free and node.op in ("broadcast", "fill"):
            places[node] = _Place(free[0], max(current(node.shape[free[0]]) // current(batch), 1))
        elif free or counts:
            counting.add(node)
        if node in places:
            # The rules see this batch's sizes. They hold for others if only the samples' axis grows.
            axis = places[node].axis
            in_proportion = free == [axis] and not isinstance(node.shape[axis] // batch, Symbolic)
            if counts or (isinstance(batch, Symbolic) and not in_proportion):
                raise _UnprovedError("it depends on the size of the batch, or on a sample's place in it")
    return places


def _picks_other_sizes(node: Node) -> bool:
    """Whether `node` is a part of a shape that leaves out the batch, as for the scale of attention."""
    if any(member.op == "map" and not is_constant(member) for member in in_order([node])):
        return False
    sizes = followed_sizes(node)
    return sizes is not None and not any(isinstance(size, Symbolic) for size in sizes.flat)


def _gathered_own(node: Node, places: Mapping[Node, _Place], batch: Size) -> _Place | None:
    """A gather along the batch is harmless if each sample reads the same places in its own part.

    Exports of transformers read their attention masks so, with indices that the host can work out.
    """
    (source, index), axis = node.inputs, node["axis"]
    step, own = (current(each.shape[axis]) // current(batch) for each in (source, index))
    if not index.static or places.get(source) != (axis, step) or current(index.shape[axis]) % current(batch):
        return None
    first = None
    for count in range(2, current(batch) + 1) if isinstance(batch, Symbolic) else [batch]:
        (indices,) = reference.evaluate([index], resolve=partial(_size_at, count))
        if indices.shape[axis] != own * count:
            return None
        within = np.moveaxis(indices, axis, 0).reshape(count, -1) - step * np.arange(count)[:, None]
        first = within[0] if first is None else first
        if not ((within == first) & (within >= 0) & (within < step)).all():
            return None
    return _Place(axis, own)


def _size_at(count: int, size: Symbolic) -> int:
    """What a size would be in a batch of `count`."""
    if (values := size.scope.evaluator([size])(count)) is None:
        raise _UnprovedError("it depends on the size of the batch")
    return values[0]


def _place_in(node: Node, places: Mapping[Node, _Place], batch: int) -> _Place:
    if node.op in ("reshape", "strided"):
        (source,) = node.inputs
        axis, step = places[source]
        run = step * current(product(source.shape[axis + 1 :]))
        place = (_reshaped if node.op == "reshape" else _restrided)(node, run, batch)
    else:
        place = _carried(node, places, batch)
    if place is None:
        raise _UnprovedError(f"a step ({node.attributes.get('function', node.op)}) may work across the batch")
    return place


def _reshaped(node: Node, run: int, batch: int) -> _Place | None:
    """`run` is how many elements in a row belong to one sample, which a reshape does not change."""
    for axis, stride in enumerate(map(current, primitives.dense_strides(node.shape))):
        if run and stride and run % stride == 0 and current(node.shape[axis]) % (run // stride * batch) == 0:
            return _Place(axis, run // stride)
    return None


def _restrided(node: Node, run: int, batch: int) -> _Place | None:
    """One axis must step from sample to sample, and the others must stay within one."""
    axes = [
        (current(size), current(stride)) for size, stride in zip(node.shape, node["strides"], strict=True)
    ]
    if (batch, run) not in axes or isinstance(node["strides"][axes.index((batch, run))], Symbolic):
        return None
    axis = axes.index((batch, run))
    reaches = [(size - 1) * stride for size, stride in axes[:axis] + axes[axis + 1 :]]
    first = current(node["offset"]) + sum(reach for reach in reaches if reach < 0)
    return _Place(axis, 1) if 0 <= first < run - sum(map(abs, reaches)) else None


def _carried(node: Node, places: Mapping[Node, _Place], batch: int) -> _Place | None:
    """The operands' samples must meet in one place, where shared operands must be alike for all of them."""
    operands = [(source, _separate_axes(node, number)) for number, source in enumerate(node.inputs)]
    found = {
        (axes.get(places[source].axis), places[source].step) for source, axes in operands if source in places
    }
    (axis, step), *others = found
    if axis is None or others:
        return None
    for source, axes in operands:
        for own in (own for own, target in axes.items() if target == axis and source not in places):
            if not _repeats(source, _Place(own, step), batch):
                return None
    return _Place(axis, step)


def _separate_axes(node: Node, number: int) -> dict[int, int]:
    """The axes of an operand whose index `i` reaches only index `i` of an axis of `node`, and that axis."""
    source, last = node.inputs[number], node.ndim - 1
    every = range(node.ndim)
    kept: Any = ()
    match node.op:
        case "transpose":
            return {own: axis for axis, own in enumerate(node["axes"])}
        case "recur" if number != 1 and is_float(node.inputs[1].dtype):  # integers quantise the whole batch
            return {2: 3}
        case "map" | "cast" | "bitcast" | "keep":
            kept = every
        case "broadcast" | "reduce":
            kept = [axis for axis in every if current(source.shape[axis]) == current(node.shape[axis])]
        case "slice" | "update":
            part = node if node.op == "slice" else node.inputs[1]
            whole = [
                current(size) == current(other)
                for size, other in zip(part.shape, node.inputs[0].shape, strict=True)
            ]
            kept = [axis for axis in every if whole[axis] and node["steps"][axis] == 1]
        case "gather" if number == 1:
            kept = every
        case "gather" | "concat":
            kept = [axis for axis in every if axis != node["axis"]]
        case "scan" | "argsort" | "softmax" | "normalize":
            kept = range(last)
        case "fft":
            kept = [axis for axis in range(last) if axis != node["axis"]]
        case "matmul":
            kept = [*range(last - 1), last if number else last - 1]
        case "conv" | "pool" | "block_matmul" | "forest" | "couple" if number == 0:
            kept = [0]
        case "block_rows" if number == 1:
            kept = [0]
    return {axis: axis for axis in kept}


def _repeats(node: Node, place: _Place, batch: int) -> bool:
    """Whether a shared value is the same for each sample. Exports at a fixed batch hold such constants."""
    if node.op == "fill" or (node.op == "broadcast" and current(node.inputs[0].shape[place.axis]) == 1):
        return True
    if not is_constant(node):
        return False
    (values,) = reference.evaluate([node])
    samples = values.reshape(-1, batch, place.step * current(product(node.shape[place.axis + 1 :])))
    return bool((samples == samples[:, :1]).all())
