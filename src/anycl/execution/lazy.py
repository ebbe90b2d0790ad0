"""Computes lazy arrays, reusing the plan of any earlier graph of the same structure.

Arrays, numbers and the places where slices start are arguments of such a plan, so a loop needs only one.
On an OpenCL device a "call" node may stand for many: it is one "result" of a "function" from nodes to nodes,
which is called only when a plan is made.
"""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from anycl import reference
from anycl.compiler.static import fingerprint
from anycl.errors import InputError
from anycl.execution.cache import MOST_PLANS, PlanCache
from anycl.execution.references import other_references
from anycl.execution.signatures import aligned
from anycl.execution.stored import Stored
from anycl.execution.trace import Trace
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import VIEWS, placeholder, unreshaped
from anycl.graph.reuse import favouring_reuse
from anycl.graph.sizes import Scope
from anycl.reference.bodies import IN_PLACE
from anycl.runtime import Device, OpenCLDevice

DEEPEST_GRAPH = 96  # past this a lazy graph is computed, so that a loop does not grow it without end

_LAUNCH_BOUND = 1 << 16  # elements, up to which a build costs more than thousands of unfused launches
_MOST_TAIL_RUNS = 64
_FREE = VIEWS | {"strided", "keep"}
_CHEAP = _FREE | {"map", "cast", "bitcast", "concat"}
_WITH_OFFSETS = frozenset({"slice", "strided", "strided_update"})
_tail_runs: Counter[int] = Counter()


def realize(nodes: Sequence[Node], device: Device) -> list[Stored]:
    """Start computing `nodes`, and turn each into a "data" node, unless it is static."""
    with device.lock:
        wanted: dict[Node, Any] = {}
        for node in nodes:
            if (node := unreshaped(node)).op != "data":
                wanted[node] = None
        if wanted:
            members = _numbered(wanted)
            outputs = [*wanted, *_worth_keeping(members, wanted, device)]
            for place, stored in enumerate(_run(members, outputs, device)):
                node = outputs[place]
                wanted[node] = stored
                # A static node may be part of a model's weights, which other traces go on to fold.
                if not node.static:
                    if node.depth > DEEPEST_GRAPH:
                        node.in_loop = True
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


def _worth_keeping(members: dict[Node, int], outputs: Container[Node], device: Device) -> list[Node]:
    """The intermediates that something else refers to, and that would be a waste to compute yet again.

    A live Python reference does not prove that a value is needed again, so a cheap one is stored only when it
    is computed for the second time.
    """
    costly: set[Node] = set()
    for node in members:
        if node.inputs and not node.static and node not in outputs:
            if node.op not in _CHEAP or node.was_computed:
                costly.add(node)
            elif node.op not in _FREE:
                node.was_computed = True
    if not costly:
        return []
    del node  # which would count as a reference
    others = other_references(members)
    for node in members:
        others[members[node]] -= node in costly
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
    change = unreshaped(change)
    base, *operands = change.inputs
    stored = unreshaped(base).payload
    with device.lock:
        if not isinstance(device, OpenCLDevice):
            values = _on_host(_numbered(operands), operands)
            IN_PLACE[change.op](stored.host.reshape(base.shape), *values, **change.attributes)
        elif (result := _run(_numbered([change]), [change], device, unreshaped(base))[0]) is not stored:
            # A device with no float64 has had the host compute it.
            device.upload(stored.buffer, result.read())
            stored.host = None


def _on_host(members: dict[Node, int], outputs: list[Node]) -> list[np.ndarray]:
    _refuse_stand_ins(members)
    return reference.evaluate(outputs, {node: node.payload.host for node in members if node.op == "data"})


def _refuse_stand_ins(members: Iterable[Node]) -> None:
    if any(node.op in ("placeholder", "parameter") for node in members):
        raise InputError(
            "this array has no values: a jit function made it and stored it outside. Return it instead, "
            "or keep it in a dict or list that is an argument"
        )


def _compact(value: np.ndarray) -> np.ndarray:
    """A row-major array that keeps no larger one alive."""
    is_part = isinstance(value.base, np.ndarray) and value.base.nbytes > value.nbytes
    return np.array(value, order="C", copy=is_part or None)


def _is_parameter(node: Node) -> bool:
    # Zero stays in the plan, where it lets a convolution absorb its padding.
    return node.op == "fill" and any(node.attributes["value"].tobytes())


def _offsets(node: Node) -> list[tuple[int, bool]]:
    """Each place where a view starts, and whether another view of the same shapes could start elsewhere."""
    source = node.inputs[0]
    if node.op == "slice":
        return [
            (start, count != extent)
            for start, count, extent in zip(node["starts"], node.shape, source.shape, strict=True)
        ]
    return [(node["offset"], node["offset"] != 0 or _viewed(node).size != source.size)]


def _viewed(node: Node) -> Node:
    return node.inputs[1] if node.op == "strided_update" else node


def _run(
    members: dict[Node, int], outputs: list[Node], device: Device, overwritten: Node | None = None
) -> list[Stored]:
    if device.kind == "numpy":
        return [Stored.of(_compact(value), device) for value in _on_host(members, outputs)]
    key: list[Any] = [overwritten is None]
    data, symbols = [], []
    place_of = members.__getitem__
    for node in members:
        op = node.op
        key += op, node.shape, node.dtype
        if op == "data":
            data.append(node.payload)
        elif op == "constant":
            key.append(fingerprint(node))
        elif op == "fill" and _is_parameter(node):
            symbols.append(node.attributes["value"])
        elif op in _WITH_OFFSETS:
            offsets = _offsets(node)
            symbols += [start for start, varies in offsets if varies]
            steps = node["steps" if op == "slice" else "strides"]
            key.append((steps, *[varies for _, varies in offsets], *map(place_of, node.inputs)))
        else:
            key.append((*node.attributes.values(), *map(place_of, node.inputs)))
    structure = (*key, *map(place_of, outputs))
    plans = device.staged.get(__name__) or device.staged.setdefault(__name__, PlanCache(device, fold=False))
    if plan := plans.find(structure, tuple(symbols)):
        return plan.run(data)
    if overwritten is None and (steps := _loop_tail(members, outputs, structure)):
        for node in steps:
            realize([node], device)
        outputs[0].in_loop = True
        return _run(_numbered(outputs), outputs, device)
    with favouring_reuse(max(int(node.size) for node in members)):
        plan = plans.add(structure, _trace(members, outputs, overwritten))
    return plan.run(data)


def _loop_tail(members: dict[Node, int], outputs: list[Node], structure: Any) -> list[Node]:
    """The steps to run one by one, if this is what remains of a long loop over small arrays.

    Its length changes with the number of trips, and each length would be another kernel to build.
    """
    steps = [node for node in members if node.inputs and node.op not in _FREE and not node.static][:-1]
    kinds = {(node.op, *node.attributes.values()) for node in steps}
    if (
        len(outputs) > 1
        or outputs[0].depth > DEEPEST_GRAPH
        or outputs[0].external
        or len(kinds) > min(len(steps) // 2, 4)
    ):
        return []
    if not any(node.in_loop for node in members) or any(node.size > _LAUNCH_BOUND for node in members):
        return []
    if len(_tail_runs) > MOST_PLANS:
        _tail_runs.clear()
    _tail_runs[hash(structure)] += 1
    return steps if _tail_runs[hash(structure)] <= _MOST_TAIL_RUNS else []


def _trace(members: dict[Node, int], outputs: list[Node], overwritten: Node | None) -> Trace:
    """A copy of the graph in which arrays, numbers and starts are arguments."""
    _refuse_stand_ins(members)
    copies: dict[Node, Node] = {}
    calls: dict[tuple[Any, ...], Sequence[Node]] = {}
    inputs, scope = [], Scope()
    for node in members:
        if node.op == "data":
            inputs.append(placeholder(node.shape, node.dtype))
            copies[node] = inputs[-1]
        elif node.op == "constant":
            copies[node] = node
        elif node.op == "call":
            call = node["function"], *[copies[source] for source in node.inputs]
            if call not in calls:
                calls[call] = node["function"](call[1:])
            copies[node] = calls[call][node["result"]]
        elif _is_parameter(node):
            copies[node] = Node("parameter", (), node.shape, node.dtype, {"number": len(scope.numbers)})
            scope.numbers.append(scope.symbol(node["value"]))
        else:
            attributes = node.attributes
            if node.op in _WITH_OFFSETS:
                size = _viewed(node).size
                starts = [
                    aligned(scope.symbol(start), size) if varies else start
                    for start, varies in _offsets(node)
                ]
                attributes = attributes | (
                    {"starts": tuple(starts)} if node.op == "slice" else {"offset": starts[0]}
                )
            copies[node] = Node(
                node.op, [copies[source] for source in node.inputs], node.shape, node.dtype, attributes
            )
    overwritable = [] if overwritten is None else [copies[overwritten]]
    return Trace(scope, inputs, [copies[node] for node in outputs], overwritable)
