"""A plan on an OpenCL device: a flat list of launches whose arguments stay bound between runs."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

import numpy as np

from anycl import reference
from anycl.compiler import memory
from anycl.compiler.arguments import Arguments, Setter
from anycl.compiler.steps import HostStep, Program, Step, memories_of, written_by
from anycl.execution.constants import values_of
from anycl.execution.plan import Plan, PlanReport, StepReport
from anycl.execution.stored import Stored
from anycl.execution.trace import Trace
from anycl.graph.node import Node, in_order
from anycl.graph.sizes import Shape, Size, Symbolic, expressions_in, structure, substitute
from anycl.kernels.codegen.builder import Kernel, Pointer
from anycl.kernels.codegen.fields import Memory, Parameter
from anycl.runtime import Buffer, Launch, OpenCLDevice

_log = logging.getLogger(__name__)
_warned: WeakSet[OpenCLDevice] = WeakSet()

Slot = tuple[dict[int, bytes], int]  # a launch's unsent arguments, and the number of one of its buffers


def _sizes_in(program: Program, outputs: Sequence[Node]) -> Iterator[Any]:
    yield tuple(node.shape for node in outputs)
    for step in (*program.steps, *dict.fromkeys(program.chains.values())):
        yield tuple(item.size for item in memories_of(step))
        if isinstance(step, Kernel):
            yield *step.grid, step.extents
            yield tuple(item.offset for item in step.pointers)
            yield tuple(item.value for item in step.numbers)
        else:
            yield tuple(
                (node.shape, node.attributes) for node in in_order(step.results, step.given.__contains__)
            )


class DevicePlan(Plan):
    """Inputs, outputs and arenas are taken anew for each run, and rebound only where the buffer differs."""

    def __init__(self, trace: Trace, program: Program, device: OpenCLDevice) -> None:
        super().__init__(trace, expressions_in(tuple(_sizes_in(program, trace.outputs))))
        self.program, self.device = program, device
        self.launches: dict[Kernel, Launch] = {}
        self.bound = dict(zip(program.bound, values_of(program.bound.values(), device), strict=True))
        self.bound |= {item: Stored.of(value, device) for item, value in program.state.items()}
        launched, outputs = program.launched, trace.outputs
        self._own = {
            item: number for number, item in enumerate(dict.fromkeys([*program.inputs, *program.outputs]))
        }
        lifetimes: dict[Memory, memory.Lifetime] = {}
        # The links of a CPU's chain never overlap, so they can share memory as launches do.
        in_turn = (link for step in launched for link in getattr(step, "table_of", ()) or [step])
        for number, step in enumerate(in_turn):
            for item in memories_of(step):
                if item not in self._own and item not in self.bound:
                    lifetimes[item] = lifetimes.get(item, (number, number))[0], number
        self._intermediates = {item: number for number, item in enumerate(lifetimes)}
        self._lifetimes = list(lifetimes.values())
        self._neighbours = memory.overlaps(self._lifetimes)
        self._placement: memory.Placement | None = None
        self._bound_values: tuple[int, ...] | None = None
        self._bound_shapes: list[tuple[int, ...]] | None = None
        self._bound_serials: list[int | None] = []
        self._buffer_slots: list[list[Slot]] = []
        # Each output's place among a run's buffers, its shape, its dtype and its bytes.
        self._outputs: list[tuple[int, tuple[int, ...], np.dtype, int]] = []
        self._pointer_slots: list[tuple[Arguments, int, Pointer]] = []
        self._parameter_slots: dict[Arguments, list[tuple[Setter, int]]] = defaultdict(list)
        # What to do again when the size at each position changes. An offset counts from a start.
        self._number_slots: dict[int, list[Setter]] = defaultdict(list)
        self._offset_slots: dict[int, list[tuple[Setter, int]]] = defaultdict(list)
        self._readers: dict[int, set[Arguments]] = defaultdict(set)
        self._unsent: set[Arguments] = set()
        self._grids: dict[Hashable, tuple[list[Callable[[], int]], list[Launch]]] = {}
        self._can_fault = any(isinstance(step, Kernel) and step.can_fault for step in launched)
        self._byte_counts = self._alike([(item.size, item.dtype.itemsize) for item in self._intermediates])
        self._shapes = self._alike([node.shape for node in outputs])
        self._stretches = self.prepare(launched)

    def prepare(self, steps: Sequence[Step]) -> list[list[Launch] | HostStep]:
        """Give each kernel a launch, which `bind` completes. Those between host steps go in one list."""
        kernels = [step for step in steps if isinstance(step, Kernel) and step not in self.launches]
        self.device.build([kernel.source for kernel in kernels])
        for kernel in kernels:
            self._placement, self._bound_values, self.sizes_changed = None, None, True
            arguments = Arguments(kernel, self.device, self.device.fault_buffer)
            self._bind_fixed(kernel, arguments)
            self.launches[kernel] = arguments.launch
        stretches: list[list[Launch] | HostStep] = []
        for step in steps:
            if isinstance(step, HostStep):
                stretches.append(step)
            elif stretches and isinstance(stretches[-1], list):
                stretches[-1].append(self.launches[step])
            else:
                stretches.append([self.launches[step]])
        return stretches

    def _getter(self, size: Size) -> Callable[[], int]:
        if isinstance(size, Symbolic):
            position, values = self.position(size), self.values
            return lambda: values[position]
        return lambda: size

    def _alike(self, shapes: Sequence[Shape]) -> Callable[[], list[tuple[int, ...]]]:
        """Gives the current values of many shapes. Equal layers repeat a few, so each is worked out once."""
        distinct = {structure(shape): list(map(self._getter, shape)) for shape in shapes}
        numbers = {name: number for number, name in enumerate(distinct)}
        places = [numbers[structure(shape)] for shape in shapes]

        def current() -> list[tuple[int, ...]]:
            values = [tuple([size() for size in shape]) for shape in distinct.values()]
            return [values[place] for place in places]

        return current

    def _bind_fixed(self, kernel: Kernel, arguments: Arguments) -> None:
        launch, grid = arguments.launch, kernel.grid
        if any(isinstance(size, Symbolic) for size in grid):
            alike = structure(grid), kernel.source.group_size
            self._grids.setdefault(alike, (list(map(self._getter, grid)), []))[1].append(launch)
        else:
            launch.resize(*grid)  # type: ignore[arg-type]
        for index, pointer in enumerate(kernel.pointers):
            self._pointer_slots.append((arguments, index, pointer))
            if pointer.memory in self.bound:
                launch.set_buffer(index, self.bound[pointer.memory].buffer)
            if isinstance(pointer.offset, Symbolic):
                self._readers[self.position(pointer.offset)].add(arguments)
        for number, set_number in zip(kernel.numbers, arguments.number_setters, strict=True):
            if isinstance(number.value, Parameter):
                self._parameter_slots[arguments].append((set_number, number.value.number))
            elif isinstance(number.value, Symbolic):
                self._number_slots[position := self.position(number.value)].append(set_number)
                self._readers[position].add(arguments)
            else:
                set_number(number.value)

    def _place_of(self, item: Memory) -> tuple[int, int]:
        """Which of a run's buffers holds a memory that is not bound, and at which byte."""
        if item in self._own:
            return self._own[item], 0
        assert self._placement is not None
        arena, offset = self._placement.places[self._intermediates[item]]
        return len(self._own) + arena, offset

    def _bind_offset(self, arguments: Arguments, index: int, pointer: Pointer) -> None:
        byte = 0 if pointer.memory in self.bound else self._place_of(pointer.memory)[1]
        start, offset = byte // pointer.memory.dtype.itemsize, pointer.offset
        set_offset = arguments.offset_setter(index)
        if isinstance(offset, Symbolic):
            self._offset_slots[self.position(offset)].append((set_offset, start))
            offset = self.resolve(offset)
        set_offset(start + offset)
        self._unsent.add(arguments)

    def _intermediate_bytes(self) -> list[int]:
        return [count * itemsize for count, itemsize in self._byte_counts()]

    def _place_intermediates(self) -> None:
        """Keep the placement while everything fits it, and it is not far too large."""
        sizes, old = self._intermediate_bytes(), self._placement
        limit = self.device.capabilities.max_allocation
        if old is not None:
            if all(map(int.__le__, sizes, old.room)):
                if sum(old.room) <= 2 * sum(sizes) + (1 << 20):
                    return
            elif sum(sizes) < 1.1 * sum(old.room):
                # Sizes that creep up, as a key-value cache's do, get room to go on.
                sizes = [
                    room if size <= room else max(size, min(size * 3 // 2, limit))
                    for size, room in zip(sizes, old.room, strict=True)
                ]
        self._placement = memory.place(sizes, self._neighbours, limit)
        self._buffer_slots = [[] for _ in range(len(self._own) + len(self._placement.arena_bytes))]
        self._bound_serials = [None] * len(self._buffer_slots)
        self._offset_slots.clear()
        for arguments, index, pointer in self._pointer_slots:
            self._bind_offset(arguments, index, pointer)
            if pointer.memory not in self.bound:
                self._buffer_slots[self._place_of(pointer.memory)[0]].append((arguments.launch.unsent, index))

    def _bind_sizes(self) -> None:
        old, self._bound_values = self._bound_values, None  # None while half done, in case of an error
        values = self.values
        try:
            self._place_intermediates()
        except BaseException:
            self._placement = None
            raise
        for position, readers in self._readers.items():
            value = values[position]
            if old is None or old[position] != value:
                for set_number in self._number_slots[position]:
                    set_number(value)
                for set_offset, start in self._offset_slots[position]:
                    set_offset(start + value)
                self._unsent |= readers
        for arguments in self._unsent:
            arguments.send()
        self._unsent.clear()
        for getters, launches in self._grids.values():
            grid = [size() for size in getters]
            launches[0].resize(*grid)
            for launch in launches[1:]:
                launch.resize_like(launches[0])
        if (shapes := self._shapes()) != self._bound_shapes:
            self._bound_shapes = None  # in case of Ctrl-C
            self._outputs = [
                (self._own[item], shape, node.dtype, math.prod(shape) * node.dtype.itemsize)
                for item, shape, node in zip(self.program.outputs, shapes, self.trace.outputs, strict=True)
            ]
            self._bound_shapes = shapes
        self._bound_values = tuple(values)
        self.sizes_changed = False

    def bind(self, inputs: Sequence[Stored]) -> tuple[list[Buffer], list[Stored]]:
        """Make the launches ready for a run. Gives the run's buffers, which must outlive its enqueueing."""
        if self.sizes_changed:
            self._bind_sizes()
        assert self._placement is not None
        device = self.device
        # Plain loops, as for a small plan this method costs more than the launch.
        buffers, results = [], []
        for stored in inputs:
            buffers.append(stored.buffer)
        for place, shape, dtype, nbytes in self._outputs:
            if place < len(inputs):
                inputs[place].host = None  # its copy on the host is about to be out of date
                results.append(inputs[place])
            else:
                buffers.append(buffer := device.allocate(nbytes))
                results.append(Stored(device, shape, dtype, buffer))
        for size in self._placement.arena_bytes:
            buffers.append(device.allocate(size))
        serials = self._bound_serials
        for number, buffer in enumerate(buffers):
            if buffer.serial != serials[number]:
                serials[number] = None
                for unsent, index in self._buffer_slots[number]:
                    unsent[index] = buffer.argument
                serials[number] = buffer.serial
        for arguments, parameters in self._parameter_slots.items() if self.numbers else ():
            for set_number, number in parameters:
                set_number(self.numbers[number])
            arguments.send()
        if self._can_fault:
            device.fault_buffer()
        return buffers, results

    def run(self, inputs: Sequence[Stored]) -> list[Stored]:
        buffers, results = self.bind(inputs)
        for stretch in self._stretches:
            if isinstance(stretch, list):
                self.device.enqueue(stretch)
            else:
                self.run_on_host(stretch, buffers)
        return results

    def profile(self, inputs: Sequence[Stored]) -> tuple[list[Stored], list[float]]:
        stretches = self.prepare(self.program.steps)  # a chain's links are timed one by one
        buffers, results = self.bind(inputs)
        seconds: list[float] = []
        for stretch in stretches:
            if isinstance(stretch, HostStep):
                start = time.perf_counter()
                self.run_on_host(stretch, buffers)
                seconds.append(time.perf_counter() - start)
            else:
                seconds += self.device.time(stretch)
        return results, seconds

    def _locate(self, item: Memory, buffers: Sequence[Buffer]) -> tuple[Buffer, int]:
        if item in self.bound:
            return self.bound[item].buffer, 0
        number, offset = self._place_of(item)
        return buffers[number], offset

    def read(self, item: Memory, size: int, buffers: Sequence[Buffer]) -> np.ndarray:
        value = np.empty(size, item.dtype)
        buffer, offset = self._locate(item, buffers)
        self.device.download(buffer, value, offset)
        return value

    def run_on_host(self, step: HostStep, buffers: Sequence[Buffer]) -> None:
        if self.device not in _warned:
            _warned.add(self.device)
            _log.warning(
                "%s has no float64, so work in float64 runs on the host, which is slower.", self.device.name
            )
        self.device.count_host_step()
        given = self.parameters_in(in_order(step.results, step.given.__contains__))
        for node, item in step.given.items():
            shape = substitute(node.shape, self.resolve)
            given[node] = self.read(item, math.prod(shape), buffers).reshape(shape)
        values = reference.evaluate(list(step.results), given, self.resolve)
        for item, value in zip(step.results.values(), values, strict=True):
            buffer, offset = self._locate(item, buffers)
            self.device.upload(buffer, np.ascontiguousarray(value), offset)

    def report(self) -> PlanReport:
        if self.sizes_changed:
            self._bind_sizes()
        steps = []
        for step in self.program.steps:
            size = sum(substitute(item.size, self.resolve) * item.dtype.itemsize for item in written_by(step))
            if isinstance(step, Kernel):
                sizes = "x".join(map(str, substitute(step.extents, self.resolve)))
                description = f"{sizes} {', '.join(step.fused) or 'copy'}" + f" [{step.variant}]" * bool(
                    step.variant
                )
                steps.append(StepReport(step.family, description, "device", size))
            else:
                steps.append(StepReport("float64", "the device has no float64", "host", size))
        assert self._placement is not None
        constants = {id(stored): stored.buffer.nbytes for stored in self.bound.values()}
        live = memory.most_live_bytes(self._intermediate_bytes(), self._lifetimes)
        return PlanReport(steps, sum(self._placement.arena_bytes), live, sum(constants.values()))
