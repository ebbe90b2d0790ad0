"""Walks a graph and writes the kernels that compute it.

Each node becomes a field. Views and element-wise functions only grow their field's expression. A heavier
primitive gives a tensor whose producer is deferred. Kernels are written when a field has to be stored: as
that producer with the field as its epilogue if possible, and otherwise as a map.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from anycl.compiler.constants import LARGE_MASK, should_fold
from anycl.compiler.lowering.destinations import Destinations
from anycl.compiler.lowering.fusion import (
    Producer,
    as_epilogue,
    as_paired_epilogue,
    codes_to_store,
    product_operands,
    reused_nodes,
    siblings,
)
from anycl.compiler.lowering.replacing import safe_to_overwrite, without_overwrites
from anycl.compiler.passes.integer_products import arithmetic_note
from anycl.compiler.steps import HostStep, Program
from anycl.errors import InternalError
from anycl.graph.dtypes import FLOAT64
from anycl.graph.functions import FUNCTIONS
from anycl.graph.node import Node, consumers_of, in_order
from anycl.graph.primitives import PRODUCTS, WRITES, is_dense, unreshaped
from anycl.graph.sizes import Shape, current, same
from anycl.kernels.codegen.builder import Kernel
from anycl.kernels.codegen.fields import Epilogue, Field, Memory, Term
from anycl.kernels.map import store
from anycl.kernels.multi_map import Member, batches, store_batch
from anycl.kernels.transpose import transposed_store
from anycl.kernels.tuning.results import Results, results_for
from anycl.runtime import Capabilities, Device

Rule = TypeVar("Rule", bound=Callable[["Lowering", Node], Field])

RULES: dict[str, Callable[["Lowering", Node], Field]] = {}
_MOST_TERMS = 160
_MOST_RECOMPUTED_TERMS = 48
_MOST_SPECIALIZED_TERMS = 400
_MANY_OUTPUTS = 24  # from here on, light outputs share launches
_MOST_LIGHT_ELEMENTS = 1 << 14


def lowers(*ops: str) -> Callable[[Rule], Rule]:
    """Register the function that gives the field of these primitives."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


class Lowering:
    def __init__(
        self,
        device: Device,
        capabilities: Capabilities,
        *,
        fold: bool,
        precision: str,
        specialize: bool = False,
    ) -> None:
        self.specialize = specialize
        self.device, self.capabilities, self.precision = device, capabilities, precision
        self.program = Program(precision)
        self.producers: dict[Memory, Producer] = {}
        self.tuning = results_for(device) if capabilities.uses_work_groups else Results()
        self.destinations = Destinations()
        self._fold, self.is_training = fold, False
        self._operands: set[Node] = set()  # of a training step's products
        self._fields: dict[Node, Field] = {}
        self._reused: set[Node] = set()
        self._consumers: dict[Node, list[Node]] = {}
        self._outputs: set[Node] = set()
        self._results: dict[Node, Memory] = {}  # of the outputs that have been stored
        self.overwritable: Sequence[Node] = ()
        self._lasting: set[Memory] = set()  # of the inputs that are never overwritten

    def lower(
        self, inputs: Sequence[Node], outputs: Sequence[Node], overwritable: Sequence[Node] = ()
    ) -> Program:
        self.overwritable = overwritable
        outputs, olds = without_overwrites(outputs, overwritable)
        self._fields = {node: Field.fresh(node.shape, node.dtype) for node in inputs}
        self.program.inputs = [field.memory for field in self._fields.values()]
        # Writes come last, so that other outputs have read the old values by then.
        last = sorted(outputs, key=lambda node: unreshaped(node).op in WRITES)
        nodes = in_order(last, lambda node: self.is_folded(node) or node.size == 0)
        # Gradients come first, from the last layer's on, so that each activation is let go at the earliest.
        if gradients := sorted((node for node in nodes if node.op == "early"), key=lambda node: node.depth):
            nodes = in_order([*gradients, *last], lambda node: self.is_folded(node) or node.size == 0)
        self.is_training = bool(gradients)
        self._operands = product_operands(nodes) if gradients else set()
        self._consumers, self._outputs = consumers_of(nodes), set(outputs)
        self.destinations = Destinations(
            [node for node in nodes if node.op == "concat" and self._is_computed_here(node)]
        )
        olds = {} if any(map(self._stays_on_host, outputs)) else olds
        groups = siblings([node for node in outputs if self._is_computed_here(node)], self._consumers, olds)
        grouped = {member for group in groups for member in group.inputs}
        self._reused = reused_nodes([*nodes, *groups], [*groups, *(self._outputs - grouped)])
        self._reused |= codes_to_store(nodes, self._reused)
        self._round_parameters(nodes)
        wanted, results, light = set(outputs) - grouped, self._results, {}
        self._lasting = {self._fields[node].memory for node in inputs if node not in overwritable}
        for node in nodes:
            # Constants wait until they are asked for, since a consumer may want them packed instead.
            if not self.is_folded(node) and not self._stays_on_host(node):
                self.field(node)
                if node in wanted and (member := self._light_output(node)):
                    light[node] = member
                elif node in wanted:
                    results[node] = self._result(node, results.values())
                elif node.op == "early":
                    self._store_early(node)
        self._store_members(list(light.values()))
        results |= {node: member.output.memory for node, member in light.items()}
        tensors = self._store_groups([group.inputs for group in groups], olds)
        self._fields |= tensors
        results |= {node: self.tensor(node).memory for node in tensors}
        on_host = [node for node in outputs if node not in results and self._stays_on_host(node)]
        results |= self._compute_on_host(on_host) if on_host else {}
        memories: list[Memory] = []
        for node in outputs:
            is_new = node in results and results[node] not in memories
            memories.append(results[node] if is_new else self._result(node, [*results.values(), *memories]))
        self.program.outputs = memories
        return self.program

    def _light_output(self, node: Node) -> Member | None:
        """An output that can wait for a shared launch, since it keeps nothing large alive."""
        field = self.field(node)
        if len(self._outputs) < _MANY_OUTPUTS or node.size == 0 or self.pending(field):
            return None
        if field.is_tensor and same(field.memory.size, field.size):
            return None
        memories = {load.memory for load in field.loads() if load.memory} - self._lasting
        is_light = all(
            current(memory.size) <= _MOST_LIGHT_ELEMENTS and memory not in self.program.inputs
            for memory in memories
        )
        return Member.of(field, Field.fresh(node.shape, node.dtype)) if is_light else None

    def _store_early(self, node: Node) -> None:
        field, rows = self.field(node), range(node.ndim)
        if field.is_tensor and is_dense(field.shape, field.strides):
            self.materialize(field)
        elif node.size != 0 and not self.in_destination(node, rows):
            self.tensor(node, rows)

    def _store_groups(self, groups: Sequence[Sequence[Node]], olds: dict[Node, Node]) -> dict[Node, Field]:
        """The tensors of the outputs that are stored last. Groups that replace inputs may share launches."""
        fields = {
            node: self.materialize(self.field(node)) if olds else self.field(node)
            for group in groups
            for node in group
        }
        places = {node: self._fields[olds[node]] for node in fields if node in olds}
        safe = safe_to_overwrite(
            [[fields[node] for node in group] for group in groups],
            {
                places[node].memory: number
                for number, group in enumerate(groups)
                for node in group
                if node in places
            },
        )
        tensors, members = dict[Node, Field](), []
        for first, *others in groups:
            own = {node: Field.fresh(node.shape, node.dtype) for node in (first, *others)}
            targets = own | {
                node: places[node] for node in own if node in places and places[node].memory in safe
            }
            joined = fields[first]
            for node in others:
                joined = joined.beside(fields[node], targets[node])
            shares = olds or (len(self._outputs) >= _MANY_OUTPUTS and not self.pending(joined))
            if shares and self.has_room(joined, alone=True) and (member := Member.of(joined, targets[first])):
                members.append(member)
                tensors |= targets
            else:
                self.store_together([(fields[node], tensor) for node, tensor in own.items()])
                tensors |= own
        self._store_members(members)
        return tensors

    def is_folded(self, node: Node) -> bool:
        return node.op == "constant" or (self._fold and should_fold(node))

    def _is_computed_here(self, node: Node) -> bool:
        on_host = any(map(self._stays_on_host, (node, *node.inputs)))
        return node.size != 0 and not on_host and not self.is_folded(node)

    def is_last_use(self, source: Node, consumer: Node) -> bool:
        """Whether all else that reads `source` serves the operands of `consumer`, or stored outputs."""
        stack, seen, memory = [source], {source, consumer}, self._fields[source].memory
        while stack:
            node = stack.pop()
            if node not in self._fields or (
                node in self._outputs and self._results.get(node, memory) is memory
            ):
                return False
            later = [other for other in self._consumers[node] if other not in seen]
            seen.update(later)
            stack += later
        return True

    def field(self, node: Node) -> Field:
        if node not in self._fields:
            field = self._lower(node)
            if (field.dtype, *map(current, field.shape)) != (node.dtype, *map(current, node.shape)):
                raise InternalError(f"{node} became a value of {field.dtype}{list(field.shape)}")
            self._fields[node] = field
            if node in self._reused and self._is_worth_storing(node, field):
                self.tensor(node, self._order_for_reshapes(node, field))
        return self._fields[node]

    def _is_worth_storing(self, node: Node, field: Field) -> bool:
        if node in self._operands and not field.is_tensor:
            return True
        return not (self.is_cheap(field) or self._is_recomputed(field) or self._is_left_to_products(node))

    def _is_left_to_products(self, node: Node) -> bool:
        """Products of one row may each work out its norm. If they cannot, the first of them stores it."""
        is_row = node.ndim == 2 and same(node.shape[0], 1) and node not in self._outputs
        return is_row and all(
            user.op in PRODUCTS and node not in user.inputs[1:] for user in self._consumers[node]
        )

    def _order_for_reshapes(self, node: Node, field: Field) -> range | None:
        """Row-major, if a consumer would otherwise have to copy the stored field."""
        users = self._consumers.get(node, [])
        reshapes = [user for user in users if user.op == "reshape"]
        if not self.is_training and len(reshapes) < len(users):
            return None  # the others may be convolutions, which want their channels last
        natural = Field.fresh(field.shape, field.dtype, self.natural_order(field))
        return None if all(natural.reshaped(user.shape) for user in reshapes) else range(node.ndim)

    def _round_parameters(self, nodes: Sequence[Node]) -> None:
        """Store the 16-bit copies of a training step's weights, many in a launch."""
        members = []
        for node in nodes:
            if (
                node.op == "cast"
                and node in self._operands
                and node.inputs[0].op == "keep"
                and node.size != 0
            ):
                source, copy = self._fields.get(node.inputs[0].inputs[0]), Field.fresh(node.shape, node.dtype)
                if (
                    source
                    and node.dtype.itemsize == 2
                    and (member := Member.of(source.cast(node.dtype), copy))
                ):
                    members.append(member)
                    self._fields[node] = copy
        self._store_members(members)

    def _store_members(self, members: Sequence[Member]) -> None:
        self.add(*[store_batch(batch, self.capabilities) for batch in batches(members, self.capabilities)])

    def _is_recomputed(self, field: Field) -> bool:
        """Whether a training step works the field out again, as a function of one stored tensor."""
        if not self.is_training or self.pending(field) or len(field.terms()) > _MOST_RECOMPUTED_TERMS:
            return False
        whole = {load.memory for load in field.loads() if load.memory and same(load.memory.size, field.size)}
        return len(whole) <= 1 and not any(load.displacement for load in field.loads())

    def tensor(self, node: Node, order: Sequence[int] | None = None) -> Field:
        """The node's value in memory: where it lies, or dense with its axes in `order` if that is given."""
        field = self.field(node)
        tensor = (order is None and self.in_destination(node)) or self.stored(field, order)
        if not field.is_tensor or self.pending(field):
            self._fields[node] = tensor
        self.program.checkpoints.append((len(self.program.steps), node, tensor))
        return tensor

    def in_destination(self, node: Node, order: Sequence[int] | None = None) -> Field | None:
        """Store the node in the concatenation that it is a part of, if it has not been stored yet."""
        field = self.field(node)
        if field.is_tensor and not self.pending(field) and order is None:
            return None
        tensor = self.destinations.take(node, order or self.natural_order(field))
        if tensor:
            self.store(field, tensor)
            self._fields[node] = tensor
        return tensor

    def natural_order(self, field: Field) -> list[int]:
        """The order of axes in which the field is quickest to store."""
        produced = self.pending(field)
        return (Field(field.shape, produced[-1]) if produced else field).memory_order()

    def cheap_to_read(self, node: Node) -> Field:
        """An operand of serial work: whatever can be computed side by side is stored first."""
        field = self.field(node)
        return field if self.is_cheap(field) else self.tensor(node)

    def stored(self, field: Field, order: Sequence[int] | None = None) -> Field:
        if field.is_tensor and (order is None or field.is_dense(order)):
            self.materialize(field)
            return field
        tensor = Field.fresh(field.shape, field.dtype, self.natural_order(field) if order is None else order)
        self.store(field, tensor)
        return tensor

    def store(self, field: Field, output: Field) -> None:
        """Write the kernel that stores `field` in the tensor `output`."""
        if field.size == 0:
            return
        for load in reversed(self.pending(field)):
            assert load.memory is not None
            producer = self.producers[load.memory]
            epilogue = as_epilogue(field, load, output, producer)
            paired = None if epilogue else as_paired_epilogue(field, load, output, producer)
            if epilogue := paired if paired and self.has_room(paired.field, alone=True) else epilogue:
                self.materialize(epilogue.field)
                producer.emit(epilogue)
                return
        self.materialize(field)
        arguments = field, output, self.capabilities, self.tuning
        self.add(*(transposed_store(*arguments) or store(*arguments)))

    def store_together(self, pairs: Sequence[tuple[Field, Field]]) -> None:
        """Store fields of one shape in their tensors, with as few kernels as have room for them."""
        (field, output), *others = pairs
        for other, tensor in others:
            joined = field.beside(other, tensor)
            if self.has_room(joined, alone=not self.pending(joined)):
                field = joined
            else:
                self.store(field, output)
                field, output = other, tensor
        self.store(field, output)

    def defer(
        self,
        node: Node,
        extents: Shape,
        emit: Callable[[Epilogue], None],
        source: Field | None = None,
        *,
        gives_pairs: bool = False,
    ) -> Field:
        """The dense result of a kernel that `emit` will write once its epilogue is known."""

        def emit_with_note(epilogue: Epilogue) -> None:
            emit(epilogue)
            if (note := arithmetic_note(node)) and isinstance(last := self.program.steps[-1], Kernel):
                last.fused.append(note)

        field = Field.fresh(node.shape, node.dtype)
        self.producers[field.memory] = Producer(node, extents, emit_with_note, source, gives_pairs)
        return field

    def pending(self, field: Field) -> list[Term]:
        """The field's loads of results that have been deferred, oldest first."""
        loads = [load for load in field.loads() if load.memory in self.producers]
        return sorted(loads, key=lambda load: self.producers[load.memory].node.depth)  # type: ignore[index]

    def materialize(self, field: Field) -> Field:
        """Write the kernels of everything that `field` reads."""
        for load in field.loads():
            if load.memory in self.producers:
                producer = self.producers.pop(load.memory)
                producer.emit(Epilogue.plain(Field.dense(load.memory, producer.extents), load.dtype))
        return field

    def add(self, *kernels: Kernel) -> None:
        self.program.steps += kernels

    def constant(self, node: Node) -> Field:
        """Memory that the plan fills once, with a constant expression or a captured array."""
        field = Field.fresh(node.shape, node.dtype)
        self.program.bound[field.memory] = node
        return field

    def node_for(self, field: Field) -> Node:
        """A node that stands for `field`, so that a rule can hand part of its work to other rules."""
        node = Node("placeholder", (), field.shape, field.dtype)
        self._fields[node] = field
        return node

    def is_cheap(self, field: Field) -> bool:
        """Whether computing the field again for each use costs no more than storing it."""
        terms = field.terms()
        calls = [term for term in terms if term.operands]
        simple = all(
            term.op in ("cast", "bitcast") or (term.op in FUNCTIONS and FUNCTIONS[term.op].cheap)
            for term in calls
        )
        loads = field.loads()
        if not simple or len(loads) > 2 or len(calls) > 12 or self.pending(field):
            return False
        if len(calls) <= 3 or not loads:
            return True
        # Such as attention's mask, which is made from vectors and has the square of their length.
        repeats = all(
            any(
                same(stride, 0) and extent != 1
                for extent, stride in zip(field.shape, load.strides, strict=True)
            )
            for load in loads
        )
        return repeats and field.size > LARGE_MASK

    def has_room(self, field: Field, *, alone: bool = False) -> bool:
        """Whether a kernel's arguments can hold `field` `alone`, or as both its source and its epilogue."""
        terms, times = field.terms(), 2 if alone else 1
        strided = 16 + 4 * len(field.shape)
        numbers = sum(max(term.dtype.itemsize, 4) for term in terms if term.op == "number")
        needed = numbers + strided * sum(term.is_strided for term in terms)
        room = min(self.capabilities.max_argument_bytes, 2048) * 0.35
        most = _MOST_SPECIALIZED_TERMS if self.specialize else _MOST_TERMS * times
        return sum(term.op != "literal" for term in terms) <= most and needed <= room * times

    def _lower(self, node: Node) -> Field:
        if node.size == 0:
            return Field.fresh(node.shape, node.dtype)
        if self.is_folded(node) or node.op == "data":
            return self.constant(node)
        if not self.capabilities.fp64 and FLOAT64 in (node.dtype, *[source.dtype for source in node.inputs]):
            return Field.dense(self._compute_on_host([node])[node], node.shape)
        return RULES[node.op](self, node)

    def _result(self, node: Node, taken: Iterable[Memory]) -> Memory:
        """Dense memory that holds the node's value and is no constant, other result or lasting input."""
        if self._stays_on_host(node):
            return self._compute_on_host([node])[node]
        rows = range(node.ndim)
        tensor = self.tensor(node, rows) if node.size != 0 else None
        inputs = () if unreshaped(node).op in WRITES else self.program.inputs
        if tensor and tensor.memory not in (*inputs, *self.program.bound, *taken):
            return tensor.memory
        copy = Field.fresh(node.shape, node.dtype)
        if tensor:
            self.store(tensor, copy)
        return copy.memory

    def _stays_on_host(self, node: Node) -> bool:
        return node.dtype == FLOAT64 and not self.capabilities.fp64

    def _compute_on_host(self, results: Sequence[Node]) -> dict[Node, Memory]:
        """One host step for `results` and all the float64 work that leads to them."""

        def is_given(node: Node) -> bool:
            if node.op in ("data", "placeholder"):
                return True
            computed = self._stays_on_host(node) or node.static or node.op == "parameter" or node in results
            return not computed

        given = [node for node in in_order(results, is_given) if is_given(node)]
        step = HostStep(
            {node: self.tensor(node, range(node.ndim)).memory for node in given},
            {node: Memory(node.dtype, node.size) for node in results},
        )
        self.program.steps.append(step)
        return step.results
