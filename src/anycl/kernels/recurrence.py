"""Recurrent layers: how the work of a step is shared out, and the set-up of recurrence.cl."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anycl.graph.dtypes import BOOL, is_integer
from anycl.graph.functions import FUNCTIONS
from anycl.graph.primitives import Cell
from anycl.graph.sizes import Size, derive, divide_up
from anycl.kernels.codegen.accessors import reader, statements
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.c_types import converted, decoded, storage_type, value_type
from anycl.kernels.codegen.fields import Field, Memory, Term
from anycl.kernels.teams import power_of_two
from anycl.runtime import Capabilities

# Up to these many weights, one task runs a step in less time than a launch takes.
_MOST_WEIGHTS_OF_A_GROUP = 4 * 192 * 192
_MOST_WEIGHTS_OF_A_CORE = 4 * 256 * 256
_WORK_IN_A_LAUNCH = 1 << 19  # multiplications that a GPU's core does in the time of a launch


@dataclass(frozen=True)
class Blocking:
    """A task's share of a step, in the words of recurrence.cl."""

    units: int
    rows: int
    tile_rows: int
    vectors: int = 1
    slices: int = 1
    group_size: int = 1
    held_weights: int = 0  # of each item
    unrolled_turns: int = 2


def _typical_batch(batch: Size) -> int:
    """One of a few classes, each of which gets a kernel of its own."""
    return next((size for size in (1, 4, 16) if batch <= size), 64)


def _floor_power_of_two(at_most: int) -> int:
    return 1 << max(at_most, 1).bit_length() - 1


def _on_cpu(batch: int, hidden: int, width: int, whole: bool, capabilities: Capabilities) -> Blocking:
    vectors = min(8 if batch == 1 else capabilities.vector_registers // 8, power_of_two(-(-hidden // width)))
    tile_rows, panel = min(batch, 4), vectors * width
    if whole:
        return Blocking(-(-hidden // panel) * panel, tile_rows, tile_rows, vectors)
    return Blocking(panel, batch, tile_rows, vectors)


def _cores(capabilities: Capabilities) -> int:
    return max(1, capabilities.compute_units // capabilities.gpu_family.units_per_core)


def _sliced(blocking: Blocking, hidden: int, gates: int, room: int, most_slices: int) -> Blocking:
    """Slice the depth until the group is busy, or its `room` for partial sums is full."""
    columns = gates * blocking.units
    rows = min(blocking.rows, _floor_power_of_two(room // columns))
    tile_rows = min(rows, blocking.tile_rows)
    jobs = columns // (4 * blocking.vectors) * (rows // tile_rows)
    limits = blocking.group_size // jobs, room // (columns * rows), hidden // 8, most_slices
    slices = _floor_power_of_two(min(limits))
    group_size = min(-(-max(jobs * slices, rows * blocking.units) // 32) * 32, blocking.group_size)
    held = blocking.held_weights if jobs * slices <= group_size else 0
    return replace(
        blocking, rows=rows, tile_rows=tile_rows, slices=slices, group_size=group_size, held_weights=held
    )


def _whole_on_gpu(rows: int, hidden: int, gates: int, room: int, capabilities: Capabilities) -> Blocking:
    """For `rows` in all the layers. The group's speed is that at which it can read the weights."""
    if not capabilities.inline_ptx or rows > 2 * _cores(capabilities):
        tile_rows, group_size, held, unrolled = 1 if rows <= 2 * _cores(capabilities) else 4, 512, 0, 2
    elif gates * hidden**2 <= 1 << 16:
        # Most of the weights fit in the 65,536 registers that these devices give a group.
        tile_rows, group_size, held, unrolled = 1, 256, 192, 16
    else:
        tile_rows, group_size, held, unrolled = 1, 1024, 32, 4
    units, group_size = -(-hidden // 4) * 4, min(group_size, capabilities.max_group_size)
    blocking = Blocking(units, tile_rows, tile_rows, 1, 1, group_size, held, unrolled)
    return _sliced(blocking, hidden, gates, room * gates // (gates + 1), 4)


def _blocks_on_gpu(
    batch: int, layers: int, hidden: int, gates: int, room: int, capabilities: Capabilities
) -> Blocking:
    rows, cores, registers = min(batch, 16), _cores(capabilities), capabilities.gpu_family.registers
    groups, largest = layers * (hidden // 8) * (batch // rows), capabilities.max_group_size
    while rows > 4 and groups < 0.9 * cores:
        rows, groups = rows // 2, groups * 2
    if registers > 128 and groups > 2 * cores and batch > 16:
        blocking = Blocking(16, rows, 8, vectors=2, group_size=min(128, largest))
    else:
        # Each unrolled turn keeps more loads under way, in registers.
        unrolled = 4 if registers > 128 else 1 if rows > 1 else 2
        blocking = Blocking(8, rows, 4 if registers < 128 else 8, 1, 1, min(256, largest), 0, unrolled)
    return _sliced(blocking, hidden, gates, room, 32)


def blocking_for(
    weights: Sequence[Size], batch: Size, dtype: np.dtype, capabilities: Capabilities
) -> Blocking:
    """For the shape of the `weights` of a recurrence that is computed in `dtype`."""
    phases, layers, hidden, gates, _ = map(int, weights)
    rows = _typical_batch(batch)
    # Blocks need a launch for each phase, so a single task pays for longer.
    count = gates * hidden**2 // phases**2
    if not capabilities.uses_work_groups:
        width = vector_width(dtype, capabilities)
        return _on_cpu(rows, hidden, width, count <= _MOST_WEIGHTS_OF_A_CORE, capabilities)
    room = min(capabilities.local_memory * 3 // 4, capabilities.gpu_family.local_memory) // dtype.itemsize
    # A few groups read twice as much in that time, as they have the cache to themselves.
    most = _MOST_WEIGHTS_OF_A_GROUP * (2 if 8 * rows * layers <= _cores(capabilities) else 1)
    if count <= most and 2 * gates * (hidden + 4) <= room:
        return _whole_on_gpu(rows * layers, hidden, gates, room, capabilities)
    return _blocks_on_gpu(rows, layers, hidden, gates, room, capabilities)


def gains_from_wavefront(
    hidden: int, gates: int, more_gates: int, batch: Size, capabilities: Capabilities
) -> bool:
    """Whether a layer's step takes about a launch, and so would that of a layer of twice its width."""
    if not capabilities.uses_work_groups or gates * hidden**2 <= _MOST_WEIGHTS_OF_A_GROUP:
        return False
    # Fewer rows would only wait for the weights.
    work = (gates + more_gates) * (2 * hidden) ** 2 * max(_typical_batch(batch), 16)
    return work <= _WORK_IN_A_LAUNCH * _cores(capabilities)


def panel_of(blocking: Blocking, gates: int, dtype: np.dtype, capabilities: Capabilities) -> int:
    """How many columns of packed weights lie side by side."""
    if capabilities.uses_work_groups:
        return gates * blocking.units
    return blocking.vectors * vector_width(dtype, capabilities)


def _declare_operands(builder: Builder, operands: Sequence[Field], cell_type: str, width: int) -> None:
    indices = ["time", "layer", "row", "part", "unit"]
    calls = []
    for number, field in enumerate(operands):
        reader(builder, f"operand{number}", field, {name: [axis] for axis, name in enumerate(indices)}, width)
        calls += [
            f"operand{number}(ARGUMENTS, time, layer, row, {part}, unit, count)"
            for part in range(field.shape[3])
        ]
    builder.function(
        f"INLINE void operands(PARAMETERS, {cell_type} *values, "
        "const INDEX time, const INDEX layer, const INDEX row, const INDEX unit, const int count) {\n"
        + "".join(f"    values[{number}] = {call};\n" for number, call in enumerate(calls))
        + "}\n"
    )


def _declare_update(builder: Builder, cells: Sequence[Cell], dtype: np.dtype, width: int) -> None:
    cell_type, lines = value_type(dtype, width), []
    for phase, cell in enumerate(cells):
        terms = [Term("value", dtype, value=number) for number in range(cell.inputs)]
        terms += [Term("number", dtype, value=dtype.type(number)) for number in cell.numbers]
        for function, places in cell.calls:
            operands = tuple(terms[place] for place in places)
            terms.append(
                Term(function, BOOL if FUNCTIONS[function].predicate else operands[-1].dtype, operands)
            )
        body, results = statements(builder, [terms[place] for place in cell.results], width)
        body += [f"next[{number}] = {result};" for number, result in enumerate(results)]
        lines += [f"if (phase == {phase}) {{", *[f"    {line}" for line in body], "}"]
    builder.function(
        f"INLINE void update(PARAMETERS, const int phase, const {cell_type} *values, {cell_type} *next) {{\n"
        + "".join(f"    {line}\n" for line in lines)
        + "}\n"
    )


def steps_in_round(steps: Size, work: int, iterations: int, capabilities: Capabilities) -> Size:
    """How many steps one launch may run, if a step costs a task this `work` and these `iterations`."""
    most = 1 << 20
    if capabilities.launch_work_limit is not None:
        # A task whose steps wait for each other gets far less done than a busy compute unit.
        most = min(most, capabilities.launch_work_limit // capabilities.compute_units // (8 * work + 10**5))
    if capabilities.loop_limit is not None:
        most = min(most, capabilities.loop_limit // iterations)
    return derive(min, steps + 1, max(most, 1))  # never 0, even for no steps


def recur(
    history: Field,
    packed: Field,
    operands: Sequence[Field],
    cells: Sequence[Cell],
    gates: int,
    blocking: Blocking,
    capabilities: Capabilities,
) -> Kernel:
    """Fill the `history` of the primitive of that name, whose first step holds the initial states."""
    states, length, layers, batch, hidden = history.shape
    dtype, steps, hidden, layers = history.dtype, length - 1, int(hidden), int(layers)
    on_gpu, width = capabilities.uses_work_groups, vector_width(dtype, capabilities)
    cell_width, blocks = 1 if on_gpu else width, -(-hidden // blocking.units)
    pitch = divide_up(hidden, width) * width
    chunk = 4 if on_gpu and hidden % 4 == 0 else 1
    held = (
        blocking.held_weights // (chunk * width * blocking.vectors * dtype.itemsize // 4) * (len(cells) == 1)
    )
    if held > 8 and packed.dtype != dtype:
        held -= 2  # converting the other weights takes registers too
    stored = (
        f"*(global const {storage_type(packed.dtype, width)} *)(at)" if on_gpu else f"vload{width}(0, at)"
    )

    builder = Builder("recurrence", capabilities)
    builder.vectors(dtype, width, width if on_gpu else hidden)
    builder.define(HIDDEN=hidden, PITCH=pitch, LAYERS=layers, GATES=gates)
    builder.define(STATES=states, PHASES=len(cells), GIVEN=cells[0].inputs)
    builder.define(BLOCKS=blocks, UNITS=blocking.units, ROWS=blocking.rows, TILE_ROWS=blocking.tile_rows)
    builder.define(VECTORS=blocking.vectors, SLICES=blocking.slices, CHUNK=chunk)
    builder.define(HELD_TURNS=min(held, hidden // chunk // blocking.slices))
    builder.define(UNROLL_TURNS=f'_Pragma("unroll {blocking.unrolled_turns}")')
    builder.define(PANEL=panel_of(blocking, gates, dtype, capabilities) // width)
    builder.define(
        STORED=storage_type(packed.dtype), CELL=value_type(dtype, cell_width), CELL_WIDTH=cell_width
    )
    used = [cell.uses(gate) for cell in cells for gate in range(gates)]
    builder.define(USED_GATES=sum(flag << place for place, flag in enumerate(used)))
    macros = {
        "READ_WEIGHTS(at)": converted(decoded(stored, packed.dtype, width), packed.dtype, dtype, width),
        "READ_CELL(at)": "*(at)" if on_gpu else f"vload{width}(0, at)",
        "WRITE_CELL(value, at)": "*(at) = (value)" if on_gpu else f"vstore{width}(value, 0, at)",
    }
    builder.define(**macros)
    builder.tensor("history", history.shape, history.term, writes=True)
    builder.tensor("weights", packed.shape, packed.term)
    builder.fused.append("recurrence")
    _declare_operands(builder, operands, value_type(dtype, cell_width), cell_width)
    _declare_update(builder, cells, dtype, cell_width)

    work = 2 * blocking.rows * blocking.units * gates * (hidden + 64)
    iterations = -(-work // (2 * width * blocking.group_size)) + 16
    tasks, quantizes = divide_up(batch, blocking.rows) * layers * blocks, is_integer(packed.dtype)
    if quantizes:
        builder.pointer("scratch", Memory(dtype, tasks * blocking.rows * pitch), writes=True)
    # Quantising takes the range of all rows, so then a task depends on those of other rows too.
    is_alone = blocks == 1 and not (quantizes and (on_gpu or batch > blocking.rows))
    builder.define(QUANTIZES=quantizes, RUNS_MANY_STEPS=is_alone)
    together = steps_in_round(steps, work, iterations, capabilities) if is_alone else 1
    builder.sizes(batch=batch, steps=steps, steps_in_round=together)
    return builder.finish(
        ["recurrence"],
        extents=(steps, batch, layers, hidden),
        tasks=tasks,
        group_size=blocking.group_size,
        work=tasks * work * together,
        iterations=iterations * together + quantizes * batch * divide_up(hidden, blocking.group_size),
        linkable=not is_alone and not quantizes,
        rounds=divide_up(steps, together),
        variant=f"{blocking.rows}x{blocking.units}",
    )
