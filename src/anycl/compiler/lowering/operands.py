"""Brings a product's operands into the layout that its kernel needs, and writes that kernel."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from anycl import reference
from anycl.compiler.lowering.walk import Lowering
from anycl.compiler.probes import dot_unit, matrix_unit
from anycl.compiler.static import is_constant
from anycl.graph import primitives
from anycl.graph.dtypes import FLOAT16, FLOAT32, INT8, INT32, UINT8, computed_as, is_float
from anycl.graph.node import Node
from anycl.graph.sizes import Shape, always_multiple, current, divide_up
from anycl.kernels import cpu_products, gpu_products
from anycl.kernels.blocks.format import Packed
from anycl.kernels.codegen.fields import Epilogue, Field, Memory
from anycl.kernels.matmul.portable import PORTABLE
from anycl.kernels.matmul.problem import GPU_BORDER_LENGTH, Patches, Problem
from anycl.kernels.matmul.prologue import Prologue, split_off_prologue
from anycl.kernels.matmul.tiling import is_aligned, is_along_depth
from anycl.kernels.units.dots import DOT_ARITHMETIC, DOT_DEPTH, left_dtype
from anycl.kernels.units.unit import Unit

_MOST_PROLOGUE_COLUMNS = 512  # beyond which one pass over the operand costs less than repeating the work


def multiplies_bytes(lowering: Lowering, node: Node) -> bool:
    """Whether a product has the types that the units for bytes take. `simplify` gives it those."""
    dtypes = node.dtype, *[source.dtype for source in node.inputs]
    return dtypes == (INT32, left_dtype(lowering.capabilities), INT8)


def _arithmetic_on_unit(lowering: Lowering, node: Node) -> str:
    dtype = node.inputs[0].dtype
    if multiplies_bytes(lowering, node):
        return "int8" if matrix_unit(lowering.device, "int8", lowering.capabilities) else DOT_ARITHMETIC
    if dtype == FLOAT16 and lowering.precision == "float16-fast":
        # A unit with float sums is as fast as half sums are, and more exact.
        return (
            dtype.name if matrix_unit(lowering.device, dtype.name, lowering.capabilities) else "float16-fast"
        )
    return "tf32" if dtype == FLOAT32 and lowering.precision == "tf32" else dtype.name


def unit_of(lowering: Lowering, node: Node) -> Unit | None:
    """The matrix unit that a product runs on, if any."""
    a, b = node.inputs
    if multiplies_bytes(lowering, node):
        device, capabilities = lowering.device, lowering.capabilities
        return matrix_unit(device, "int8", capabilities) or dot_unit(device, capabilities)
    if a.dtype != b.dtype or not is_float(a.dtype) or computed_as(a.dtype) != computed_as(node.dtype):
        return None
    return matrix_unit(lowering.device, _arithmetic_on_unit(lowering, node), lowering.capabilities)


def chunk_of(lowering: Lowering, node: Node) -> int:
    """How many neighbouring elements of the depth a kernel loads at once."""
    if not lowering.capabilities.uses_work_groups:
        return DOT_DEPTH if multiplies_bytes(lowering, node) else 1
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


def packed_for_cpu(lowering: Lowering, b: Node, tile: cpu_products.Tile, sums: np.dtype) -> Field:
    if not lowering.is_folded(b):
        source = lowering.materialize(lowering.field(b).cast(sums))
        kernel, packed = cpu_products.pack(source, tile, sums, lowering.capabilities)
        lowering.add(kernel)
        return packed
    *batch, depth, columns = b.shape
    panels, rank = divide_up(columns, tile.panel), len(batch)
    b = primitives.pad(b, (0,) * b.ndim, (*[0] * (rank + 1), panels * tile.panel - columns))
    b = primitives.reshape(b, (*batch, depth, panels, tile.panel))
    return lowering.constant(primitives.transpose(b, (*range(rank), rank + 1, rank, rank + 2)))


def _in_words(b: Node) -> Node:
    """[..., depth, columns] bytes as int32s of four along the depth, which is padded with zeros."""
    *batch, depth, columns = b.shape
    words = divide_up(depth, DOT_DEPTH)
    if not always_multiple(depth, DOT_DEPTH):
        b = primitives.pad(b, (0,) * b.ndim, (*[0] * len(batch), words * DOT_DEPTH - depth, 0))
    b, shape = primitives.bitcast(b, UINT8), (*batch, words, columns)

    def placed(byte: int) -> Node:
        starts, steps = (*[0] * len(batch), byte, 0), (*[1] * len(batch), DOT_DEPTH, 1)
        part = primitives.cast(primitives.slice_(b, starts, steps, shape), INT32)
        return primitives.apply("left_shift", part, primitives.fill(8 * byte, shape, INT32))

    return reduce(partial(primitives.apply, "or"), map(placed, range(DOT_DEPTH)))


def _with_border(lowering: Lowering, problem: Problem, length: int) -> Problem:
    if not problem.patches:
        return problem
    border = primitives.fill(problem.patches.outside, (length,), problem.a.dtype)
    return replace(problem, border=lowering.constant(border))


def _on_cpu(lowering: Lowering, node: Node, problem: Problem, b: Node, epilogue: Epilogue) -> None:
    sums, a, capabilities = problem.sums, problem.a, lowering.capabilities
    unit = dot_unit(lowering.device, capabilities) if multiplies_bytes(lowering, node) else None
    if unit and unit.small_statement and is_constant(b):
        unit = unit.for_weights(reference.evaluate([b])[0])
    dtype, depth = a.dtype if unit else sums, a.shape[-1]
    if unit and not always_multiple(depth, DOT_DEPTH):
        # What lies in the padding does not matter, since it is multiplied by zeros.
        padded = Field.fresh((*a.shape[:-1], divide_up(depth, DOT_DEPTH) * DOT_DEPTH), dtype)
        lowering.store(a, padded.sliced((0,) * len(a.shape), (1,) * len(a.shape), a.shape))
        a = padded
    elif a.dtype != dtype or not a.has_unit_stride(-1):
        a = lowering.stored(a.cast(dtype), range(len(a.shape)))
    tile = cpu_products.Tile.choose(problem.rows, problem.columns, sums, capabilities, unit)
    b = _in_words(b) if unit else b
    packed = problem.packed.words if problem.packed else packed_for_cpu(lowering, b, tile, sums)
    problem = _with_border(lowering, problem.with_operands(a, problem.b), tile.longest_run(packed.dtype))
    packed = packed.broadcast((*problem.batch, *packed.shape[-3:]))
    lowering.add(cpu_products.multiply(problem, packed, tile, epilogue, capabilities))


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


def along_depth(lowering: Lowering, node: Node, b: Node) -> Field | None:
    """Constant weights with each column in one run, if that is how all of a GPU's products will want them.

    Matrix units need that, and products of one row are quickest so.
    """
    is_for_decoding = node.op == "matmul" and (b.op == "transpose" or b.dtype.itemsize == 2)
    if not lowering.is_folded(b) or not (is_for_decoding or unit_of(lowering, node)):
        return None
    swap = (*range(b.ndim - 2), b.ndim - 1, b.ndim - 2)
    after = (*[0] * (b.ndim - 1), -b.shape[-2] % chunk_of(lowering, node))
    lines = lowering.constant(primitives.pad(primitives.transpose(b, swap), (0,) * b.ndim, after))
    return lines.transposed(swap).sliced((0,) * b.ndim, (1,) * b.ndim, b.shape)


def _on_gpu(lowering: Lowering, node: Node, problem: Problem, b: Node, epilogue: Epilogue) -> None:
    unit, a = unit_of(lowering, node), problem.a
    right = along_depth(lowering, node, b) or lowering.tensor(b)
    if unit:
        right = _in_chunks(lowering, right, -2, unit)
        a = a if problem.patches else _in_chunks(lowering, a, -1, unit)
    problem = problem.with_operands(a, right)
    if problem.patches and problem.patches.outside:
        problem = _with_border(lowering, problem, GPU_BORDER_LENGTH)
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
        _on_cpu(lowering, node, problem, b, epilogue)


def multiply_packed(lowering: Lowering, node: Node, a: Field, packed: Packed, epilogue: Epilogue) -> None:
    """A product of the tensor `a` whose tiles unpack block-quantised weights as they load them."""
    shape, capabilities = (packed.depth, packed.outputs), lowering.capabilities
    unpacked = primitives.matmul(node.inputs[0], primitives.placeholder(shape, a.dtype), node.dtype)
    unit = unit_of(lowering, unpacked) if capabilities.uses_work_groups else None
    right = Field.dense(Memory(a.dtype if unit else FLOAT32, 0), shape, (1, 0))
    problem = Problem(_in_chunks(lowering, a, -1, unit) if unit else a, right, node.dtype, packed=packed)
    if capabilities.uses_work_groups:
        arithmetic = _arithmetic_on_unit(lowering, unpacked) if unit else FLOAT32.name
        kind = gpu_products.kind_of(problem, arithmetic, (unit or PORTABLE).name)
        lowering.add(*gpu_products.multiply(problem, kind, epilogue, capabilities, lowering.tuning))
    else:
        _on_cpu(lowering, unpacked, problem, unpacked.inputs[1], epilogue)
