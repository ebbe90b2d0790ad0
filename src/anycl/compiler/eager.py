"""Runs graphs built outside a trace, reusing the plan of any earlier graph of the same structure.

Arrays, numbers and the places where slices start are arguments of such a plan, so a loop needs only one.
"""

import sys
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from anycl import reference
from anycl.compiler.compile import compile_plan
from anycl.compiler.plan import Call, Plan
from anycl.compiler.static import fingerprint
from anycl.compiler.stored import Stored
from anycl.graph.dtypes import FLOAT64
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS, placeholder
from anycl.graph.sizes import Scope, Size
from anycl.reference.bodies import IN_PLACE
from anycl.runtime import Device, OpenCLDevice

DEEPEST_GRAPH = 96  # past this a lazy chain is computed, so that a loop does not grow it without end

_MOST_PLANS = 512
_MOST_VARIANTS = 8  # plans of one structure, whose guards differ
_ALIGNMENT = 16  # elements; a plan knows whether a slice starts at a multiple
_LAUNCH_BOUND = 1 << 16  # elements, up to which a build costs more than thousands of unfused launches
_MOST_TAIL_RUNS = 64
_FREE = VIEWS | {"strided", "keep"}
_CHEAP = _FREE | {"map", "cast", "bitcast", "concat"}
_compiling: set[Device] = set()


def is_compiling(device: Device) -> bool:
    with device.lock:
        return device in _compiling


def realize(nodes: Sequence[Node], device: Device) -> list[Stored]:
    """Start computing `nodes`, and turn each into a "data" node, unless it is static."""
    with device.lock:
        wanted: dict[Node, Any] = {}
        for node in nodes:
            # A reshape shares the memory of what it reshapes.
            node = node.inputs[0] if node.op == "reshape" else node
            if node.op != "data":
                wanted[node] = None
        if wanted:
            members = _numbered(wanted)
            outputs = [*wanted, *_worth_keeping(members, wanted, device)]
            for place, stored in enumerate(_run(members, outputs, device)):
                node = outputs[place]
                wanted[node] = stored
                # A static node may be part of a model's weights, which other traces go on to fold.
                if not node.static:
                    if DEEPEST_GRAPH < node.depth < 2 * DEEPEST_GRAPH:
                        node.notes["in a loop"] = True
                    node.become_data(stored)
        results = []
        for node in nodes:
            if node.op == "reshape":
                wanted[node] = (wanted.get(node.inputs[0]) or node.inputs[0].payload).reshaped(node.shape)
                if not node.static:
                    node.become_data(wanted[node])
            results.append(wanted.get(node) or node.payload)
        return results


def _number(nodes: Iterable[Node], numbers: dict[Node, int]) -> dict[Node, int]:
    for node in nodes:
        if node not in numbers:
            if node.inputs:
                _number(node.inputs, numbers)
            numbers[node] = len(numbers)
    return numbers


def _numbered(outputs: Iterable[Node]) -> dict[Node, int]:
    """The place of each node in `in_order`, which takes several times as long on a small graph."""
    try:
        return _number(outputs, {})
    except RecursionError:
        return {node: number for number, node in enumerate(in_order(outputs))}


def _reference_counts(nodes: dict[Any, int]) -> list[int]:
    return [sys.getrefcount(node) for node in nodes]


_LISTED = _reference_counts({object(): 0})[0]


def _worth_keeping(members: dict[Node, int], outputs: Container[Node], device: Device) -> list[Node]:
    """The intermediates that something else refers to, and that would be a waste to compute yet again.

    A name that is still bound says little, so an element-wise chain is kept only the second time.
    """
    costly: set[Node] = set()
    for node in members:
        if node.inputs and not node.static and node not in outputs:
            if node.op not in _CHEAP or "computed" in node.notes:
                costly.add(node)
            elif node.op not in _FREE:
                node.notes["computed"] = True
    if not costly:
        return []
    del node  # which would count as a reference
    others = _reference_counts(members)
    for node in members:
        others[members[node]] -= _LISTED + (node in costly)
        for source in node.inputs:
            others[members[source]] -= 1
    kept = []
    for node, number in members.items():
        if node in costly or (node not in outputs and not costly.isdisjoint(node.inputs)):
            fits = node.size * node.dtype.itemsize <= device.capabilities.max_allocation
            if others[number] > 0 and node.op != "broadcast" and fits:
                kept.append(node)
                costly.discard(node)
            else:
                costly.add(node)
    return kept


def overwrite(change: Node, device: Device) -> None:
    """Carry out a strided update or a scatter in the memory of the data that it changes."""
    change = change.inputs[0] if change.op == "reshape" else change
    base, *operands = change.inputs
    stored = (base.inputs[0] if base.op == "reshape" else base).payload
    with device.lock:
        if not isinstance(device, OpenCLDevice):
            values = _on_host(_numbered(operands), operands)
            IN_PLACE[change.op](stored.host.reshape(base.shape), *values, **change.attributes)
            return
        if change.dtype == FLOAT64 and not device.capabilities.fp64:
            device.upload(stored.buffer, _run(_numbered([change]), [change], device)[0].read())
        else:
            _run(_numbered([change]), [change], device, in_place=True)
        stored.host = None


def _on_host(members: dict[Node, int], outputs: list[Node]) -> list[np.ndarray]:
    return reference.evaluate(outputs, {node: node.payload.host for node in members if node.op == "data"})


def _compact(value: np.ndarray) -> np.ndarray:
    """A row-major array that keeps no larger one alive."""
    is_part = isinstance(value.base, np.ndarray) and value.base.nbytes > value.nbytes
    return np.array(value, order="C", copy=is_part or None)


def _is_parameter(node: Node) -> bool:
    # Zero stays in the plan, where it lets a convolution absorb its padding.
    return node.op == "fill" and any(node.attributes["value"].tobytes())


def _starts(node: Node) -> tuple[int, ...]:
    return node["starts"] if node.op == "slice" else (node["offset"],)


def _scale(start: int) -> int:
    """A start is this multiple of one of the plan's symbols."""
    return 0 if start == 0 else 1 if start % _ALIGNMENT else _ALIGNMENT


def _run(
    members: dict[Node, int], outputs: list[Node], device: Device, *, in_place: bool = False
) -> list[Stored]:
    if device.kind == "numpy":
        return [Stored.of(_compact(value), device) for value in _on_host(members, outputs)]
    key: list[Any] = [in_place]
    data, parameters, symbols = [], [], []
    place_of = members.__getitem__
    for node in members:
        op = node.op
        key += op, node.shape, node.dtype
        if op == "data":
            data.append(node.payload)
        elif op == "constant":
            key.append(fingerprint(node))
        elif op == "fill" and _is_parameter(node):
            parameters.append(node.attributes["value"])
        elif op in ("slice", "strided", "strided_update"):
            scales = tuple(map(_scale, _starts(node)))
            symbols += [start // scale for start, scale in zip(_starts(node), scales, strict=True) if scale]
            key.append((scales, node["steps" if op == "slice" else "strides"], *map(place_of, node.inputs)))
        else:
            key.append((*node.attributes.values(), *map(place_of, node.inputs)))
    structure, call = (*key, *map(place_of, outputs)), Call(data, tuple(symbols), parameters)
    variants = device.plans.get(structure, ())
    for plan in variants:
        if plan.accepts(call.symbols):
            return plan.run(call)
    if not in_place and (steps := _loop_tail(members, outputs, structure, device)):
        for node in steps:
            realize([node], device)
        outputs[0].notes["in a loop"] = True
        return _run(_numbered(outputs), outputs, device)
    _compiling.add(device)
    try:
        plan = _compile(members, outputs, device, in_place=in_place)
    finally:
        _compiling.discard(device)
    plan.accepts(call.symbols)
    device.plans[structure] = [plan, *variants[: _MOST_VARIANTS - 1]]
    while len(device.plans) > _MOST_PLANS:
        del device.plans[next(iter(device.plans))]
    return plan.run(call)


def _loop_tail(members: dict[Node, int], outputs: list[Node], structure: Any, device: Device) -> list[Node]:
    """The steps to run one by one, if this is what remains of a long loop over small arrays.

    Its length changes with the number of trips, and each length would be another kernel to build.
    """
    steps = [node for node in members if node.inputs and node.op not in _FREE and not node.static][:-1]
    kinds = {(node.op, *node.attributes.values()) for node in steps}
    if len(outputs) > 1 or outputs[0].depth > DEEPEST_GRAPH or len(kinds) > min(len(steps) // 2, 4):
        return []
    if not any("in a loop" in node.notes for node in members) or any(
        node.size > _LAUNCH_BOUND for node in members
    ):
        return []
    runs = device.plans["tail", structure] = device.plans.get(("tail", structure), 0) + 1
    return steps if runs <= _MOST_TAIL_RUNS else []


def _compile(members: dict[Node, int], outputs: list[Node], device: Device, *, in_place: bool) -> Plan:
    """Compile a copy of the graph in which arrays, numbers and starts are arguments."""
    copies: dict[Node, Node] = {}
    inputs, parameters, scope = [], 0, Scope()

    def symbolic(start: int) -> Size:
        return _scale(start) and _scale(start) * scope.symbol(start // _scale(start))

    for node in members:
        sources = [copies[source] for source in node.inputs]
        if node.op == "data":
            inputs.append(placeholder(node.shape, node.dtype))
            copies[node] = inputs[-1]
        elif node.op == "constant":
            copies[node] = node
        elif _is_parameter(node):
            copies[node] = Node("parameter", (), node.shape, node.dtype, {"number": parameters})
            parameters += 1
        else:
            attributes = node.attributes
            if node.op == "slice":
                attributes = attributes | {"starts": tuple(map(symbolic, node["starts"]))}
            elif "offset" in attributes:
                attributes = attributes | {"offset": symbolic(node["offset"])}
            copies[node] = Node(node.op, sources, node.shape, node.dtype, attributes)
    return compile_plan(
        inputs, [copies[node] for node in outputs], scope, device, fold=False, in_place=in_place
    )
