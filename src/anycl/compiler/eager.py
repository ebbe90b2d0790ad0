"""Runs graphs built outside a trace, reusing the plan of any earlier graph of the same structure."""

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
from anycl.graph.node import Node, in_order
from anycl.graph.primitives import placeholder
from anycl.graph.sizes import Scope
from anycl.runtime import Device

_MOST_PLANS = 512
_plans: WeakKeyDictionary[Device, OrderedDict[Any, Plan]] = WeakKeyDictionary()


def realize(nodes: Sequence[Node], device: Device) -> list[Stored]:
    """Start computing `nodes`, and turn each into a "data" node, unless it is static."""
    with device.lock:
        missing = [node for node in dict.fromkeys(nodes) if node.op != "data"]
        results = dict(zip(missing, _run(missing, device), strict=True)) if missing else {}
        for node, stored in results.items():
            # A static node may be part of a model's weights, which other devices and traces go on to fold.
            if not node.static:
                node.become_data(stored)
        return [results.get(node, node.payload) for node in nodes]


def _is_parameter(node: Node) -> bool:
    # Zero stays in the plan, where it lets a convolution absorb its padding.
    return node.op == "fill" and any(node["value"].tobytes())


def _run(outputs: Sequence[Node], device: Device) -> list[Stored]:
    nodes = in_order(outputs)
    data = [node for node in nodes if node.op == "data"]
    if device.kind == "numpy":
        values = reference.evaluate(outputs, {node: node.payload.host for node in data})
        return [Stored.of(np.asarray(value, order="C"), device) for value in values]
    numbers = {node: number for number, node in enumerate(nodes)}
    key = tuple([_describe(node, numbers) for node in nodes] + [numbers[node] for node in outputs])
    plans = _plans.setdefault(device, OrderedDict())
    if key not in plans:
        plans[key] = _compile(nodes, outputs, device)
        if len(plans) > _MOST_PLANS:
            plans.popitem(last=False)
    plans.move_to_end(key)
    parameters = [node["value"] for node in nodes if _is_parameter(node)]
    return plans[key].run(Call([node.payload for node in data], (), parameters))


def _describe(node: Node, numbers: dict[Node, int]) -> Any:
    if node.op == "constant":
        return fingerprint(node)
    attributes = None if _is_parameter(node) else tuple(node.attributes.values())
    return node.op, node.shape, node.dtype, attributes, *[numbers[source] for source in node.inputs]


def _compile(nodes: Sequence[Node], outputs: Sequence[Node], device: Device) -> Plan:
    """Compile a copy of the graph in which arrays and numbers are arguments."""
    copies: dict[Node, Node] = {}
    inputs, parameters = [], 0
    for node in nodes:
        if node.op == "data":
            inputs.append(placeholder(node.shape, node.dtype))
            copies[node] = inputs[-1]
        elif _is_parameter(node):
            copies[node] = Node("parameter", (), node.shape, node.dtype, {"number": parameters})
            parameters += 1
        else:
            copies[node] = node.with_inputs([copies[source] for source in node.inputs])
    plan = compile_plan(inputs, [copies[node] for node in outputs], Scope(), device, fold=False)
    plan.accepts(())
    return plan
