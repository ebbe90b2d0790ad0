"""`torch.compile(module, backend="anycl")`."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from anycl.aten.decompositions import decompositions
from anycl.aten.host import note_host_step
from anycl.aten.memory import DEVICE_TYPE, Target, target_at
from anycl.aten.registry import function_of
from anycl.aten.segments import SIZE_FUNCTIONS, Segment, example
from anycl.errors import InputError
from anycl.execution.cache import checked_precision
from anycl.runtime import get_device

aten = torch.ops.aten
_CHECKS = (
    aten._assert_tensor_metadata.default,
    aten._assert_scalar.default,
    aten.sym_constrain_range_for_size.default,
)
_COND = torch.ops.higher_order.cond


def _devices(*nodes: Node) -> set[torch.device]:
    return {x.device for x in tree_leaves([example(node) for node in nodes]) if isinstance(x, torch.Tensor)}


def _reads_strides(node: Node) -> bool:
    """Whether the node needs its operand's real storage, or is a view that leads to one that does."""
    if not isinstance(node.target, OpOverload):
        return False
    return "as_strided" in node.target.name() or (
        node.target.is_view and any(map(_reads_strides, node.users))
    )


def _is_staged(node: Node) -> bool:
    target = node.target
    if target is operator.getitem:
        return _is_staged(node.all_input_nodes[0])
    if not isinstance(target, OpOverload) or target in SIZE_FUNCTIONS:
        is_arithmetic = getattr(target, "__module__", None) in ("_operator", math.__name__)
        return (is_arithmetic or target in SIZE_FUNCTIONS) and not _is_unknown(node)
    moves = "device" in node.kwargs or target is aten.copy.default
    if (moves and len(_devices(node, *node.all_input_nodes)) > 1) or _is_unknown(node):
        return False
    return function_of(target) is not None and not _reads_strides(node)


def _is_unknown(node: Node) -> bool:
    """Whether the node brings in a size that depends on the data."""
    return bool(node.meta.get("unbacked_bindings"))


def _replace_primitive_casts(graph: Graph) -> None:
    """PyTorch passes a float that changes as a tensor, and adds the casts for that after decomposing."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.prims.convert_element_type.default):
        node.target, node.args, node.kwargs = aten._to_copy.default, node.args[:1], {"dtype": node.args[1]}


class _Program:
    """A graph as segments, and between those any operators that must run one by one."""

    def __init__(self, module: GraphModule, _: Any, *, host: Target, precision: str, role: str) -> None:
        self._boxed_call = True  # it takes a list, and empties it
        graph, facts = module.graph, TracingContext.try_get()
        _replace_primitive_casts(graph)
        # Beside tensors on the device, those on the host are there by choice, as an optimiser's counts are.
        self._is_on_host = all(each.type != DEVICE_TYPE for each in _devices(*graph.nodes))
        self._inputs, self._host = graph.find_nodes(op="placeholder"), host
        self._constants = {x: operator.attrgetter(x.target)(module) for x in graph.find_nodes(op="get_attr")}
        self._outputs = graph.output_node().args[0]
        weights, activations = set(self._constants), set()
        for node, value in self._constants.items():
            if isinstance(value, GraphModule) and all(user.target is _COND for user in node.users):
                branch = _Program(value, None, host=host, precision=precision, role="branch")
                self._constants[node] = lambda *operands, branch=branch: tuple(branch(list(operands)))
        if role in ("forward", "inference"):
            weights |= {self._inputs[place] for place in facts.fw_metadata.static_input_indices}
        if role == "forward":
            visible = facts.fw_metadata.num_forward
            activations = set(self._outputs[visible:]) - set(self._outputs[:visible])
        calls = [node for node in graph.nodes if node.op == "call_function" and node.target not in _CHECKS]
        if not all(map(_is_staged, calls)):
            activations = set()
        self._steps: list[Segment | Node] = []
        for target, group in groupby(zip(calls, self._targets(calls), strict=True), lambda pair: pair[1]):
            nodes = [node for node, _ in group]
            if target is None:
                self._steps += nodes
                continue
            kept = {x for x in activations if all(user.op == "output" or user in nodes for user in x.users)}
            self._steps.append(Segment(nodes, target, precision, weights, kept, freezes=role == "inference"))

    def _targets(self, calls: Sequence[Node]) -> list[Target | None]:
        """Where each node is staged. One that has only sizes or host tensors goes with its neighbours."""
        numbers = [[each.index for each in _devices(node) if each.type == DEVICE_TYPE] for node in calls]
        latest = next((target_at(found[0]) for found in numbers if found), None) or self._host
        targets = []
        for node, found in zip(calls, numbers, strict=True):
            latest = target_at(found[0]) if found else latest
            targets.append(latest if _is_staged(node) else None)
        return targets

    def __call__(self, given: list[Any]) -> list[Any]:
        values = self._constants | dict(zip(self._inputs, given, strict=True))
        given.clear()
        for step in self._steps:
            if isinstance(step, Segment):
                results = step([values[x] for x in step.tensors], [values[x] for x in step.numbers])
                values.update(zip(step.outputs, results, strict=True))
            else:
                values[step] = self._run_alone(step, *map_arg((step.args, step.kwargs), values.__getitem__))
        return [values[x] if isinstance(x, Node) else x for x in self._outputs]

    def _run_alone(self, node: Node, arguments: Any, options: Any) -> Any:
        op = node.target
        is_work = not op.is_view if isinstance(op, OpOverload) else isinstance(op, HigherOrderOperator)
        if self._is_on_host and is_work and op is not _COND and _devices(node):
            note_host_step(op, self._host.device)
        return op(*arguments, **options)


def _partition(joint: GraphModule, *arguments: Any, **options: Any) -> Any:
    """Random results are saved even in a checkpoint, as PyTorch can repeat draws only on its own devices."""
    for node in joint.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            for result in [node, *[user for user in node.users if user.target is operator.getitem]]:
                result.meta.pop("recompute", None)
    return min_cut_rematerialization_partition(joint, *arguments, **options)


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], *, options: Any = None, mode: Any = None
) -> Any:
    """The `options` are "precision", as in `anycl.load`, and the "device" that computes host tensors."""
    options = dict(options or {})
    default = "native" if torch.get_float32_matmul_precision() == "highest" else "tf32"
    precision = checked_precision(options.pop("precision", default))
    device = get_device(options.pop("device", None))
    if options:
        unknown = ", ".join(map(repr, options))
        raise InputError(f"the anycl backend takes the options 'device' and 'precision', not {unknown}")

    def compiler(role: str) -> Callable[..., _Program]:
        def compile_part(*arguments: Any) -> _Program:
            if role != "inference" and precision.startswith("float16"):
                raise InputError(f"precision {precision!r} needs torch.no_grad; train with torch.autocast")
            return _Program(*arguments, host=Target(0, device), precision=precision, role=role)

        return compile_part

    return aot_autograd(
        fw_compiler=compiler("forward"),
        bw_compiler=compiler("backward"),
        inference_compiler=compiler("inference"),
        partition_fn=_partition,
        decompositions=decompositions(),
    )(module, inputs)
