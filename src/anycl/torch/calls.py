"""Calls the table's functions on tensors.

A call is traced once for each kind of arguments. Later ones only add a copy of its few nodes to the lazy
graph, which costs a tenth of what PyTorch's checks and the array code would.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map

from anycl.array.context import NeedsValueError, Recording, recording, using
from anycl.array.core import Array
from anycl.aten import forms
from anycl.aten.dtypes import torch_dtype
from anycl.aten.forms import Form, Place
from anycl.aten.memory import Memory, Target, place_of, target_of, tensor_on
from anycl.aten.registry import compute, is_in_place
from anycl.aten.seeds import current_generator
from anycl.graph import primitives
from anycl.graph.node import Node, in_order

_MOST_TRACES = 1 << 13
# A lazy graph is started at this many nodes, so that the device works while the host goes on. It is cut ahead
# of a product, where least is lost of fusion, unless it reaches four times that.
_NODES_IN_A_PLAN = 400
_FEW_STEPS, _FEW_FLOATS = 6, 4
_PRODUCTS = frozenset({"matmul", "conv"})


class HostTensorError(Exception):
    """An argument is not on the device."""


@dataclass(slots=True)
class _Result:
    value: int
    form: Form
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    nbytes: int


@dataclass(slots=True, eq=False)
class _Trace:
    """Values are numbered: the arguments' storages, the supplies, the `shared` nodes, and then the steps."""

    supplies: list[Callable[[], Array]]
    shared: list[Node] = field(default_factory=list)
    steps: list[tuple[Node, tuple[int, ...]]] = field(default_factory=list)
    writes: list[tuple[int, int, Form]] = field(default_factory=list)  # which storage gets which value
    results: list[_Result | None] = field(default_factory=list)
    container: type | None = None
    cuts_at: int = 4 * _NODES_IN_A_PLAN
    calls: dict[int, Node] = field(default_factory=dict)  # if any, what stands for each step that is needed

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        values = [*inputs, *self.shared]
        for node, places in self.steps:
            sources = [values[place] for place in places]
            values.append(Node(node.op, sources, node.shape, node.dtype, node.attributes))
        return values

    def abbreviate(self, input_count: int) -> None:
        """Add one node for each result from now on, and not all the steps."""
        first = input_count + len(self.supplies) + len(self.shared)
        needed = [value for _, value, _ in self.writes] + [x.value for x in self.results if x]
        if needed and min(needed) >= first:
            for value in needed:
                node = self.steps[value - first][0]
                self.calls[value] = Node(
                    "call", (), node.shape, node.dtype, {"function": self, "result": value}
                )

    def run(self, memories: Sequence[Memory], target: Target) -> Any:
        if target.pending_nodes > self.cuts_at:
            target.flush()
        target.pending_nodes += len(self.steps)
        inputs = [memory.node for memory in memories]
        for supply in self.supplies:
            inputs.append(supply().node)
        values: Any = {
            value: Node("call", inputs, x.shape, x.dtype, x.attributes) for value, x in self.calls.items()
        } or self(inputs)
        for number, value, form in self.writes:
            memories[number].hold(values[value], form)
        tensors = [
            x and tensor_on(Memory.of(target, values[x.value], x.form, x.nbytes), x.shape, x.strides, x.dtype)
            for x in self.results
        ]
        return self.container(tensors) if self.container else tensors[0] if tensors else None


_traces: dict[Any, _Trace] = {}
_floats_seen: dict[OpOverload, set[tuple[float, ...]]] = defaultdict(set)


def _described(values: Any, memories: list[Memory]) -> tuple[Any, ...]:
    """All that a trace depends on. The storages that are met join `memories`."""
    parts = []
    for value in values:
        kind = type(value)
        if kind is int or value is None:
            parts.append(value)
        elif isinstance(value, torch.Tensor):
            memory = value.untyped_storage()
            if type(memory) is not Memory:
                raise HostTensorError
            memories.append(memory)
            parts.append(place_of(value, memory.form))
        elif isinstance(value, list | tuple):
            parts.append(_described(value, memories))
        else:
            # By its text, 1.0 differs from True, and -0.0 from 0.0.
            parts.append(None if kind is torch.Generator else repr(value))
    return tuple(parts)


def _without_values(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _model(op: OpOverload, arguments: Any, options: dict[str, Any]) -> Any:
    """What PyTorch expects the results to look like. It also checks the arguments."""
    arguments, options = tree_map(_without_values, (arguments, options))
    if "pin_memory" in options:
        options["pin_memory"] = False
    try:
        return op(*arguments, **options)
    except (NotImplementedError, RuntimeError) as error:
        if isinstance(error, NotImplementedError) or torch.Tag.dynamic_output_shape in op.tags:
            return ...  # their shapes depend on the values
        raise


def _traced(
    op: OpOverload, arguments: Any, options: dict[str, Any], model: Any, recorded: Recording | None
) -> _Trace:
    """Without a recording the function gets the real values, and the trace serves only this call."""
    given: list[tuple[Place, Array, Array, Node]] = []
    inputs: list[Node] = []

    def as_array(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        memory: Any = value.untyped_storage()
        place = Place(*place_of(value, memory.form))
        inputs.append(primitives.placeholder(*place.form[:2]) if recorded else memory.computed())
        stored = Array(inputs[-1], memory.target.device)
        x = +forms.read(place, stored)
        given.append((place, stored, x, x._real.node))
        return x

    arguments, options = tree_map(as_array, (arguments, options))
    returned = compute(op, arguments, options, model)
    supplies = list(recorded.supplies.values()) if recorded else []
    trace, outputs = _Trace([supply for supply, _, _ in supplies]), list[Node]()
    for number, (place, stored, x, before) in enumerate(given):
        if x._real.node is not before:
            node, form = forms.written(place, stored, x)
            trace.writes.append((number, len(outputs), form))
            outputs.append(node)
    if is_in_place(op):
        returned = None
    elif isinstance(returned, list | tuple):
        trace.container = tuple if len(op._schema.returns) > 1 else list
    else:
        returned, model = [returned], [model]
    for number, x in enumerate(returned or ()):
        if x is None:
            trace.results.append(None)
            continue
        like, shape = ... if model is ... else model[number], tuple(map(int, x.shape))
        strides = forms.dense_strides(shape, tuple(range(x.ndim)))
        if like is not ... and x.size:
            assert like.shape == shape, f"{op} gave the shape {shape}, where PyTorch expects {like.shape}"
            strides = like.stride() if forms.is_dense(shape, like.stride()) else strides
        node, form = forms.whole(x, strides)
        nbytes = x.size * x.dtype.itemsize
        trace.results.append(_Result(len(outputs), form, shape, strides, torch_dtype(x.dtype), nbytes))
        outputs.append(node)
    _list_steps(trace, [*inputs, *[node for _, node, _ in supplies]], outputs, is_real=recorded is None)
    return trace


def _list_steps(trace: _Trace, inputs: list[Node], outputs: list[Node], *, is_real: bool) -> None:
    nodes = outputs if is_real else in_order(outputs, lambda node: node.static)
    trace.shared = [node for node in nodes if is_real or node.static]
    computed = [node for node in nodes if not (is_real or node.static or node.op == "placeholder")]
    numbers = {node: number for number, node in enumerate([*inputs, *trace.shared, *computed])}
    trace.steps = [(node, tuple(numbers[source] for source in node.inputs)) for node in computed]
    trace.writes = [(storage, numbers[outputs[place]], form) for storage, place, form in trace.writes]
    for result in filter(None, trace.results):
        result.value = numbers[outputs[result.value]]
    if any(node.op in _PRODUCTS for node in computed):
        trace.cuts_at = _NODES_IN_A_PLAN


def different_devices(op: Any, first: Any, second: Any) -> RuntimeError:
    return RuntimeError(
        f"Expected all tensors to be on the same device, but found at least two devices, {first} and "
        f"{second}! (when checking the arguments of {op})"
    )


def call(op: OpOverload, arguments: Any, options: dict[str, Any]) -> Any:
    memories: list[Memory] = []
    parts = _described((*arguments, *options.values()), memories)
    target = memories[0].target if memories else target_of(options["device"])
    for memory in memories:
        if memory.target is not target:
            raise different_devices(op, target.torch_device, memory.target.torch_device)
    key = id(op), target, torch.get_default_dtype(), parts, *options
    token = current_generator.set(options["generator"]) if "generator" in options else None
    try:
        return (_traces.get(key) or _new_trace(key, op, arguments, options, target)).run(memories, target)
    finally:
        if token:
            current_generator.reset(token)


def _is_steady(op: OpOverload, arguments: Any, options: dict[str, Any]) -> bool:
    """Whether its numbers and offsets are likely to stay. A plan for a "call" serves no others."""
    given, seen = tree_leaves((arguments, options)), _floats_seen[op]
    if len(seen) <= _FEW_FLOATS:
        seen.add(tuple(x for x in given if isinstance(x, float)))
    is_whole = all(x.nbytes >= x.untyped_storage().nbytes() for x in given if isinstance(x, torch.Tensor))
    return is_whole and len(seen) <= _FEW_FLOATS


def _new_trace(key: Any, op: OpOverload, arguments: Any, options: dict[str, Any], target: Target) -> _Trace:
    model = _model(op, arguments, options)
    try:
        with recording(recorded := Recording(True), target.device):
            trace = _traced(op, arguments, options, model, recorded)
    except NeedsValueError:
        with using(target.device):
            return _traced(op, arguments, options, model, None)
    tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
    if len(trace.steps) > _FEW_STEPS and target.device.kind != "numpy" and _is_steady(op, arguments, options):
        trace.abbreviate(len(tensors))
    if len(_traces) >= _MOST_TRACES:
        _traces.clear()
    _traces[key] = trace
    return trace
