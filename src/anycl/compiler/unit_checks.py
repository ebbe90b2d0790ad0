"""What a matrix unit's probe runs: small kernels with known results, and a race with the portable tile."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from anycl.compiler.trial import Trial
from anycl.errors import DeviceError
from anycl.graph.dtypes import FLOAT32, INT8, INT32, UINT8, computed_as, is_float
from anycl.graph.sizes import current
from anycl.kernels import map as maps
from anycl.kernels.attend import attend
from anycl.kernels.attention.problem import Attention
from anycl.kernels.codegen.accessors import reader, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field, Memory
from anycl.kernels.matmul.portable import PORTABLE
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.matmul.tiles import Tile
from anycl.kernels.matmul.tiling import Multiplier, Tiling
from anycl.kernels.tuning.results import Results
from anycl.kernels.units.dots import DOT_ARITHMETIC, DOT_DEPTH, DotUnit
from anycl.kernels.units.nvidia.chain import COUNTER_WORDS, chain
from anycl.kernels.units.unit import Unit
from anycl.runtime import Capabilities, KernelLimitError, OpenCLDevice

# More than one tile and one ring of stages, and a multiple of neither.
_ROWS, _COLUMNS, _DEPTH = 136, 264, 456
# Enough for a tile with no ring. RDNA 3 rounds its sums to one side, so long ones would seem wrong.
_SHORT_DEPTH = 72
_CHAINED_ROWS = 4104  # which make more groups than a GPU holds at once
_QUERIES, _KEYS, _HEAD_DEPTH = 70, 77, 32
_DOTS = 1024
_TIMED_SIDE = 1016  # as ragged as the checked product, so that one build serves both
_LARGE_GPU_CORES = 48  # from which on the timed product's sides are about twice as long
_TOLERANCES = {"tf32": 3e-3, "float16-fast": 3e-3, "float64": 1e-13, "int8": 0, DOT_ARITHMETIC: 0}

Outcome = tuple[str | None, float | None]  # a fault, if any, and the speed over the portable tile's, if timed
Timer = Callable[[OpenCLDevice, Kernel], float]


@dataclass(frozen=True)
class Subject:
    """A unit in one arithmetic, by itself or as a link of a chain."""

    unit: Unit
    arithmetic: str
    chained: bool = False

    @property
    def name(self) -> str:
        return "chains" if self.chained else self.unit.name

    @property
    def dtype(self) -> np.dtype:
        if self.arithmetic == "bfloat16":
            import ml_dtypes  # noqa: F401  # teaches NumPy the name
        return np.dtype("float32" if self.arithmetic == "tf32" else self.arithmetic.partition("-")[0])


@dataclass(frozen=True)
class Check:
    """A kernel, and the function of its inputs that it must compute."""

    kernel: Kernel
    inputs: Sequence[Field]
    output: Field
    function: Callable[..., np.ndarray]
    tolerance: float  # as a share of the largest result
    cleared: Sequence[Memory] = ()


def _sums_of(dtype: np.dtype) -> np.dtype:
    return INT32 if dtype == INT8 else computed_as(dtype)


def _product(
    multiplier: Multiplier, arithmetic: str, tile: Tile, a: Field, b: Field, capabilities: Capabilities
) -> Check:
    output = Field.fresh((1, a.shape[0], b.shape[1]), _sums_of(a.dtype))
    problem, epilogue = Problem(a, b, output.dtype), Epilogue.plain(output, output.dtype)
    step = multiplier.tile_depth(tile, a.dtype)
    depth = -(-current(problem.depth) // step) * step
    kernel = multiplier.product_kernel(
        Tiling(problem, multiplier, arithmetic, tile, depth, epilogue, capabilities)
    )
    return Check(kernel, (a, b), output, np.matmul, _TOLERANCES.get(arithmetic, 1e-5))


def _operands(subject: Subject, rows: int, columns: int, depth: int) -> tuple[Field, Field]:
    """Their lines are whole chunks apart."""
    pitch = depth + -depth % subject.unit.chunk(subject.dtype)
    a, b = (
        Field.fresh((count, pitch), subject.dtype).sliced((0, 0), (1, 1), (count, depth))
        for count in (rows, columns)
    )
    return a, b.transposed((1, 0))


def _on_unit(subject: Subject, a: Field, b: Field, capabilities: Capabilities) -> Check:
    tile = subject.unit.probe_tile(subject.arithmetic, capabilities)
    return _product(subject.unit, subject.arithmetic, tile, a, b, capabilities)


def _chain(subject: Subject, capabilities: Capabilities) -> Check:
    """A copy, a product of the copy, and a copy of the product."""
    (a, b), (source, _) = (_operands(subject, _CHAINED_ROWS, _COLUMNS, _DEPTH) for _ in range(2))
    product = _on_unit(subject, a, b, capabilities)
    output, counters = (
        Field.fresh(product.output.shape, product.output.dtype),
        Memory(np.dtype(np.uint32), COUNTER_WORDS),
    )
    links = [
        *maps.store(source, a, capabilities, Results()),
        product.kernel,
        *maps.store(product.output, output, capabilities, Results()),
    ]
    cleared = counters, a.memory, product.output.memory
    return Check(
        chain(links, counters, capabilities), (source, b), output, np.matmul, product.tolerance, cleared
    )


def _attended(queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    weights = np.exp(queries @ keys.swapaxes(-1, -2))
    return weights / weights.sum(-1, keepdims=True) @ values


def _attention(subject: Subject, capabilities: Capabilities) -> list[Check]:
    inputs = [Field.fresh((2, count, _HEAD_DEPTH), subject.dtype) for count in (_QUERIES, _KEYS, _KEYS)]
    scores = Epilogue.plain(Field.fresh((2, _QUERIES, _KEYS), FLOAT32), FLOAT32)
    attention = Attention(inputs[0], inputs[1], inputs[2], scores, zero_for_nan=False)
    output = Field.fresh((2, _QUERIES, _HEAD_DEPTH), FLOAT32)
    if not (options := subject.unit.attention_blocks(attention, capabilities)[:1]):
        return []
    (kernel,) = attend(
        attention, subject.unit, options, Epilogue.plain(output, FLOAT32), capabilities, Results()
    )
    return [Check(kernel, inputs, output, _attended, 2e-2)]  # for weights that are rounded to 8 bits


def _dot_sums(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    unsigned, signed = left.astype(INT32).view(UINT8), right.astype(INT32).view(INT8)
    products = np.array([unsigned, unsigned & 127], INT32) * signed
    return products.reshape(2, -1, DOT_DEPTH).sum(-1) + 1


def _dots(unit: DotUnit, capabilities: Capabilities) -> Check:
    """For a CPU, on which a whole product would take longer to build."""
    builder, width = Builder("dots", capabilities), vector_width(INT32, capabilities)
    left, right, output = (Field.fresh(shape, INT32) for shape in ((_DOTS,), (_DOTS,), (2, _DOTS)))
    builder.vectors(INT32, width, _DOTS)
    unit.declare(builder, width)
    reader(builder, "left", left, {"at": [0]}, width)
    reader(builder, "right", right, {"at": [0]}, width)
    writer(builder, "store", Epilogue.plain(output, INT32), ["row", "at"], width)
    kernel = builder.finish(["units/check_dots"], extents=(_DOTS,), tasks=_DOTS // width, work=_DOTS)
    return Check(kernel, (left, right), output, _dot_sums, 0)


def checks_of(subject: Subject, capabilities: Capabilities) -> list[Check]:
    if isinstance(subject.unit, DotUnit) and not capabilities.uses_work_groups:
        return [_dots(subject.unit, capabilities)]
    if subject.chained:
        return [_chain(subject, capabilities)]
    depth = _DEPTH if subject.unit.probe_tile(subject.arithmetic, capabilities).stages else _SHORT_DEPTH
    product = _on_unit(subject, *_operands(subject, _ROWS, _COLUMNS, depth), capabilities)
    has_attention = computed_as(subject.dtype) == FLOAT32 and not subject.unit.is_proven(capabilities)
    return [product, *_attention(subject, capabilities)] if has_attention else [product]


def _passes(check: Check, device: OpenCLDevice) -> bool:
    trial = Trial(device)

    def read(tensor: Field) -> np.ndarray:
        elements = trial.read(tensor.memory).astype(np.float64)
        shape, strides = [*map(current, tensor.shape)], [8 * current(stride) for stride in tensor.strides]
        return np.lib.stride_tricks.as_strided(elements, shape, strides)

    for memory in check.cleared:
        trial.clear(memory)
    for tensor in check.inputs:
        if not is_float(tensor.dtype):
            trial.scramble(tensor.memory)
    launches = trial.bind([check.kernel])
    for _ in range(2):  # a chain must leave its counters ready for the next launch
        trial.clear(check.output.memory)
        device.enqueue(launches)
        found, expected = read(check.output), check.function(*map(read, check.inputs))
        if not np.abs(found - expected).max() <= check.tolerance * np.abs(expected).max():
            return False
    return True


def shortest_seconds(device: OpenCLDevice, kernel: Kernel) -> float:
    trial = Trial(device)  # which holds the buffers
    return min(device.time(trial.bind([kernel]) * 8))


def _speedup(subject: Subject, device: OpenCLDevice, capabilities: Capabilities, timer: Timer) -> float:
    side = _TIMED_SIDE + 1024 * (capabilities.cores >= _LARGE_GPU_CORES)
    (a, b), sums = _operands(subject, side, side, side), _sums_of(subject.dtype).name
    tiles = PORTABLE.tiles(sums, capabilities)
    portable = _product(PORTABLE, sums, max(tiles, key=tiles.__getitem__), a, b, capabilities)
    kernels = portable.kernel, _on_unit(subject, a, b, capabilities).kernel
    # In turns, since a GPU raises its clock while it works.
    seconds = np.min([[timer(device, kernel) for kernel in kernels] for _ in range(2)], axis=0)
    return float(seconds[0] / max(seconds[1], 1e-9))


def build_together(subjects: Sequence[Subject], device: OpenCLDevice, capabilities: Capabilities) -> None:
    """That is quicker, but a crash would name no culprit, so it is only for units that are proven."""
    proven = [subject for subject in subjects if subject.unit.is_proven(capabilities)]
    with suppress(DeviceError):  # one that fails does so again when it is judged
        device.build(check.kernel.source for subject in proven for check in checks_of(subject, capabilities))


def judge(subject: Subject, device: OpenCLDevice, capabilities: Capabilities, timer: Timer) -> Outcome:
    try:
        for check in checks_of(subject, capabilities):
            if not _passes(check, device):
                return f"it answers wrongly ({check.kernel.family})", None
        if subject.chained or subject.unit.is_proven(capabilities):
            return None, None
        speedup = _speedup(subject, device, capabilities, timer)
    except DeviceError as error:
        # Mali's and Apple's drivers limit each kernel's group, and a plan would then take smaller tiles too.
        narrowed = error.narrowed(capabilities) if isinstance(error, KernelLimitError) else None
        if narrowed and any(subject.unit.tiles(subject.arithmetic, narrowed).values()):
            return judge(subject, device, narrowed, timer)
        lines = str(error).split("\n")  # a compiler's log may have thousands, and may start with warnings
        return next((line for line in lines if re.search("error|fatal", line, re.I)), lines[0]), None
    return None if speedup > 1 else f"it runs at {speedup:.2f} of the portable tile's speed", speedup
