"""Runs graphs built outside a trace, reusing the plan of any earlier graph of the same structure.

Arrays, numbers and the places where slices start are arguments of such a plan, so a loop needs only one.
"""

import sys
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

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

_MOST_PLANS = 512
_MOST_VARIANTS = 8  # plans of one structure, whose guards differ
_ALIGNMENT = 16  # elements; a plan knows whether a slice starts at a multiple
_FREE = VIEWS | {"strided", "keep"}
_CHEAP = _FREE | {"map", "cast", "bitcast", "concat"}
_plans: WeakKeyDictionary[Device, OrderedDict[Any, list[Plan]]] = WeakKeyDictionary()
_compiling: set[Device] = set()


def is_compiling(device: Device) -> bool:
    with device.lock:
        return device in _compiling


def realize(nodes: Sequence[Node], device: Device) -> list[Stored]:
    """Start computing `nodes`, and turn each into a "data" node, unless it is static."""
    with device.lock:
        outputs = []
        for node in nodes:
            # A reshape shares the memory of what it reshapes.
            node = node.inputs[0] if node.op == "reshape" else node
            if node.op != "data" and node not in outputs:
                outputs.append(node)
        statics = {}
        if outputs:
            members = in_order(outputs)
            if len(outputs) > 1 or outputs[0].depth > 1:
                outputs += _worth_keeping(members, outputs, device)
            for node, stored in zip(outputs, _run(members, outputs, device), strict=True):
                # A static node may be part of a model's weights, which other traces go on to fold.
                if node.static:
                    statics[node] = stored
                else:
                    node.become_data(stored)
        results = []
        for node in nodes:
            if node.op == "reshape":
                source = node.inputs[0]
                statics[node] = (statics.get(source) or source.payload).reshaped(node.shape)
                if not node.static:
                    node.become_data(statics[node])
            results.append(statics.get(node) or node.payload)
        return results


def _reference_counts(nodes: list[Any]) -> list[int]:
    return [sys.getrefcount(node) for node in nodes]


_LISTED = _reference_counts([object()])[0]


def _worth_keeping(members: list[Node], outputs: list[Node], device: Device) -> list[Node]:
    """The intermediates that something else refers to, and that would be a waste to compute yet again.

    A name that is still bound says little, so an element-wise chain is kept only the second time.
    """
    counts = _reference_counts(members)
    others = dict(zip(members, counts, strict=True))
    for node in members:
        for source in node.inputs:
            others[source] -= 1
    kept = []
    costly: set[Node] = set()
    for node in members:
        if not node.inputs or node.static or node in outputs:
            continue
        if node.op not in _CHEAP or "computed" in node.notes or not costly.isdisjoint(node.inputs):
            fits = node.size * node.dtype.itemsize <= device.capabilities.max_allocation
            if others[node] > _LISTED and node.op != "broadcast" and fits:
                kept.append(node)
            else:
                costly.add(node)
        if node.op not in _FREE:
            node.notes["computed"] = True
    return kept


def overwrite(change: Node, device: Device) -> None:
    """Carry out a strided update or a scatter in the memory of the data that it changes."""
    change = change.inputs[0] if change.op == "reshape" else change
    base, *operands = change.inputs
    stored = (base.inputs[0] if base.op == "reshape" else base).payload
    with device.lock:
        if not isinstance(device, OpenCLDevice):
            values = _on_host(in_order(operands), operands)
            IN_PLACE[change.op](stored.host.reshape(base.shape), *values, **change.attributes)
            return
        if change.dtype == FLOAT64 and not device.capabilities.fp64:
            device.upload(stored.buffer, _run(in_order([change]), [change], device)[0].read())
        else:
            _run(in_order([change]), [change], device, in_place=True)
        stored.host = None


def _on_host(members: list[Node], outputs: list[Node]) -> list[np.ndarray]:
    return reference.evaluate(outputs, {node: node.payload.host for node in members if node.op == "data"})


def _compact(value: np.ndarray) -> np.ndarray:
    """A row-major array that keeps no larger one alive."""
    is_part = isinstance(value.base, np.ndarray) and value.base.nbytes > value.nbytes
    return np.array(value, order="C", copy=is_part or None)


def _is_parameter(node: Node) -> bool:
    # Zero stays in the plan, where it lets a convolution absorb its padding.
    return node.op == "fill" and any(node["value"].tobytes())


def _starts(node: Node) -> tuple[int, ...]:
    return node["starts"] if node.op == "slice" else (node["offset"],)


def _scale(start: int) -> int:
    """A start is this multiple of one of the plan's symbols."""
    return 0 if start == 0 else 1 if start % _ALIGNMENT else _ALIGNMENT


def _run(members: list[Node], outputs: list[Node], device: Device, *, in_place: bool = False) -> list[Stored]:
    if device.kind == "numpy":
        return [Stored.of(_compact(value), device) for value in _on_host(members, outputs)]
    numbers: dict[Node, int] = {}
    key: list[Any] = [in_place]
    data, parameters, symbols = [], [], []
    for number, node in enumerate(members):
        numbers[node] = number
        op = node.op
        if op == "data":
            data.append(node.payload)
            key += node.shape, node.dtype
            continue
        details: Any = node.attributes.values()
        if op == "constant":
            details = (fingerprint(node),)
        elif op == "fill" and _is_parameter(node):
            parameters.append(node["value"])
            details = ()
        elif op in ("slice", "strided", "strided_update"):
            scales = tuple(map(_scale, _starts(node)))
            symbols += [start // scale for start, scale in zip(_starts(node), scales, strict=True) if scale]
            details = scales, node["steps" if op == "slice" else "strides"]
        key.append((op, node.shape, node.dtype, *details, *[numbers[source] for source in node.inputs]))
    key += [numbers[node] for node in outputs]
    call = Call(data, tuple(symbols), parameters)
    return _plan_for(tuple(key), call, members, outputs, device).run(call)


def _plan_for(key: Any, call: Call, members: list[Node], outputs: list[Node], device: Device) -> Plan:
    plans = _plans.get(device) or _plans.setdefault(device, OrderedDict())
    variants = plans.get(key, [])
    for plan in variants:
        if plan.accepts(call.symbols):
            plans.move_to_end(key)
            return plan
    _compiling.add(device)
    try:
        plan = _compile(members, outputs, device, in_place=key[0])
    finally:
        _compiling.discard(device)
    plan.accepts(call.symbols)
    plans[key] = [plan, *variants[: _MOST_VARIANTS - 1]]
    if len(plans) > _MOST_PLANS:
        plans.popitem(last=False)
    return plan


def _compile(members: list[Node], outputs: list[Node], device: Device, *, in_place: bool) -> Plan:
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
