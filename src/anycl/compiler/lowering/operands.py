"""Brings a product's operands into the layout that its kernel needs, and writes that kernel."""

import numpy as np

from anycl.compiler.lowering.walk import Lowering
from anycl.compiler.probes import matrix_unit
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT16, FLOAT32, computed_as
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, always_multiple, current, divide_up
from anycl.kernels import gpu_products
from anycl.kernels.codegen.fields import Epilogue, Field, Memory
from anycl.kernels.matmul import cpu
from anycl.kernels.matmul.portable import PORTABLE
from anycl.kernels.matmul.problem import Patches, Problem
from anycl.kernels.matmul.prologue import Prologue, split_off_prologue
from anycl.kernels.matmul.tiling import is_aligned, is_along_depth
from anycl.kernels.units.unit import Unit

_MOST_PROLOGUE_COLUMNS = 512  # beyond which one pass over the operand costs less than repeating the work


def _arithmetic_on_unit(lowering: Lowering, node: Node) -> str:
    dtype = node.inputs[0].dtype
    if dtype == FLOAT16 and lowering.precision == "float16-fast":
        # A unit with float sums is as fast as half sums are, and more exact.
        return (
            dtype.name if matrix_unit(lowering.device, dtype.name, lowering.capabilities) else "float16-fast"
        )
    return "tf32" if dtype == FLOAT32 and lowering.precision == "tf32" else dtype.name


def unit_of(lowering: Lowering, node: Node) -> Unit | None:
    """The matrix unit that a product runs on, if any."""
    a, b = node.inputs
    if a.dtype != b.dtype or computed_as(a.dtype) != computed_as(node.dtype):
        return None
    return matrix_unit(lowering.device, _arithmetic_on_unit(lowering, node), lowering.capabilities)


def chunk_of(lowering: Lowering, node: Node) -> int:
    """How many neighbouring elements a GPU kernel loads at once."""
    return (unit_of(lowering, node) or PORTABLE).chunk(node.inputs[0].dtype)


def with_prologue(lowering: Lowering, node: Node, a: Field) -> tuple[Field, Prologue] | None:
    """A left operand as a tensor and the work that a GPU's loader does on it, if that beats storing it."""
    is_narrow = current(node.shape[-1]) <= _MOST_PROLOGUE_COLUMNS
    if not (lowering.capabilities.uses_work_groups and is_narrow and node.dtype == FLOAT32):
        return None
    if lowering.pending(a) or not (found := split_off_prologue(a)) or unit_of(lowering, node):
        return None
    tensor, chunk = found[0], PORTABLE.chunk(FLOAT32)
    in_chunks = is_aligned(tensor, -1, chunk) and always_multiple(a.shape[-1], chunk)
    return found if in_chunks and is_along_depth(tensor, -1) else None


def _packed(lowering: Lowering, b: Node, tile: cpu.Tile, sums: np.dtype) -> Field:
    if not lowering.is_folded(b):
        source = lowering.materialize(lowering.field(b).cast(sums))
        kernel, packed = cpu.pack(source, tile, sums, lowering.capabilities)
        lowering.add(kernel)
        return packed
    *batch, depth, columns = b.shape
    panels, rank = divide_up(columns, tile.panel), len(batch)
    b = primitives.pad(b, (0,) * b.ndim, (*[0] * (rank + 1), panels * tile.panel - columns))
    b = primitives.reshape(b, (*batch, depth, panels, tile.panel))
    return lowering.constant(primitives.transpose(b, (*range(rank), rank + 1, rank, rank + 2)))


def _on_cpu(lowering: Lowering, problem: Problem, b: Node, epilogue: Epilogue) -> None:
    sums, a = problem.sums, problem.a
    if a.dtype != sums or not a.has_unit_stride(-1):
        a = lowering.stored(a.cast(sums), range(len(a.shape)))
    tile = cpu.Tile.choose(problem.rows, problem.columns, sums, lowering.capabilities)
    packed = _packed(lowering, b, tile, sums)

    def zeros(count: int) -> Field:
        return lowering.constant(primitives.fill(0, (count,), sums))

    problem = problem.with_operands(a, problem.b)
    packed = packed.broadcast((*problem.batch, *packed.shape[-3:]))
    lowering.add(cpu.multiply(problem, packed, tile, zeros, epilogue, lowering.capabilities))


def _in_chunks(lowering: Lowering, tensor: Field, depth_axis: int, unit: Unit) -> Field:
    """`tensor`, or a copy that a matrix unit can load."""
    chunk = unit.chunk(tensor.dtype)
    across = unit.loads_across_lines(tensor.dtype) and not is_along_depth(tensor, depth_axis)
    inner, rank = -3 - depth_axis if across else depth_axis, len(tensor.shape)
    if is_aligned(tensor, inner, chunk) and is_along_depth(tensor, depth_axis) != across:
        return tensor
    order = [axis for axis in range(rank) if axis != rank + inner] + [rank + inner]
    padded = primitives.replaced(tensor.shape, rank + inner, divide_up(tensor.shape[inner], chunk) * chunk)
    copy = Field.fresh(padded, tensor.dtype, order).sliced((0,) * rank, (1,) * rank, tensor.shape)
    lowering.store(tensor, copy)
    return copy


def _on_gpu(lowering: Lowering, node: Node, problem: Problem, b: Node, epilogue: Epilogue) -> None:
    unit, a = unit_of(lowering, node), problem.a
    if unit and lowering.is_folded(b):
        swap = (*range(b.ndim - 2), b.ndim - 1, b.ndim - 2)
        after = (*[0] * (b.ndim - 1), -b.shape[-2] % chunk_of(lowering, node))
        lines = lowering.constant(primitives.pad(primitives.transpose(b, swap), (0,) * b.ndim, after))
        right = lines.transposed(swap).sliced((0,) * b.ndim, (1,) * b.ndim, b.shape)
    else:
        right = lowering.tensor(b)
    if unit:
        right = _in_chunks(lowering, right, -2, unit)
        a = a if problem.patches else _in_chunks(lowering, a, -1, unit)
    problem = problem.with_operands(a, right)
    arithmetic = _arithmetic_on_unit(lowering, node) if unit else problem.sums.name
    kind = gpu_products.kind_of(problem, arithmetic, (unit or PORTABLE).name)
    lowering.add(*gpu_products.multiply(problem, kind, epilogue, lowering.capabilities, lowering.tuning))


def multiply(
    lowering: Lowering,
    node: Node,
    a: Field,
    b: Node,
    batch: Shape,
    patches: Patches | None,
    epilogue: Epilogue,
    prologue: Prologue | None = None,
) -> None:
    """The tensor `a` and the node `b` have sizes of 1 where they are the same all through the `batch`."""
    right = Field.dense(Memory(b.dtype, 0), (*batch, *b.shape[-2:]))
    problem = Problem(a, right, node.dtype, patches, node.attributes.get("needed"), prologue)
    if lowering.capabilities.uses_work_groups:
        _on_gpu(lowering, node, problem, b, epilogue)
    else:
        _on_cpu(lowering, problem, b, epilogue)
