"""Every tile that the tuner may choose. The matrix units' tiles run only where the device has them."""

import ml_dtypes
import numpy as np
import pytest

import anycl.array as xp
import anycl.compiler.compile  # noqa: F401  # which registers the lowering rules
from anycl.array import nn
from anycl.array.core import Array
from anycl.compiler.lowering import operands
from anycl.compiler.lowering.walk import Lowering
from anycl.compiler.probes import matrix_unit
from anycl.compiler.trial import Trial
from anycl.graph import primitives
from anycl.graph.dtypes import computed_as
from anycl.graph.sizes import Scope
from anycl.kernels import gpu_products
from anycl.kernels.codegen.fields import Epilogue, Field
from anycl.kernels.matmul.portable import PORTABLE
from anycl.kernels.matmul.problem import Problem
from anycl.kernels.units.registry import UNITS, candidates
from anycl.runtime import Capabilities
from tests.comparing import assert_close, check, random
from tests.conftest import device_named

pytestmark = [pytest.mark.gpu_form, pytest.mark.large]

HOPPER = Capabilities(
    False, True, uses_work_groups=True, max_group_size=1024, local_memory=48 << 10, inline_ptx=90
)
DTYPES = {
    "float32": np.float32,
    "tf32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float64": np.float64,
}


def best(arithmetic, capabilities):
    return next(iter(candidates(arithmetic, capabilities)), PORTABLE)


CASES = [
    pytest.param(arithmetic, tile, layout, id=f"{arithmetic} {tile} {layout}")
    for arithmetic in DTYPES
    for number, tile in enumerate(best(arithmetic, HOPPER).tiles(arithmetic, HOPPER))
    if number < 2 or tile.teams > 1 or arithmetic not in ("bfloat16", "tf32")
    for layout in {"float16": ("dd", "ll"), "float32": (("dl", "ld")[number % 2],)}.get(arithmetic, ("dd",))
]


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize(("arithmetic", "tile", "layout"), CASES)
def test_each_tile_multiplies_a_ragged_product(real_device, arithmetic, tile, layout):
    device = real_device if real_device.capabilities.uses_work_groups else device_named("opencl-gpu-form")
    capabilities = device.capabilities
    multiplier = matrix_unit(device, arithmetic, capabilities) or PORTABLE
    assert multiplier is best(arithmetic, capabilities)
    if tile not in multiplier.tiles(arithmetic, capabilities):
        pytest.skip("the device has no such tile")
    check_tile(device, multiplier, arithmetic, tile, layout)


def check_tile(device, multiplier, arithmetic, tile, layout):
    capabilities, dtype = device.capabilities, np.dtype(DTYPES[arithmetic])
    # On real hardware there are more tiles than compute units, so that a group takes several.
    rows, columns, depth = (
        (4104, 1096, 456) if multiplier is not PORTABLE else (tile.rows + 8, tile.columns + 8, 40)
    )
    a = Field.fresh((rows, depth), dtype, (0, 1) if layout[0] == "d" else (1, 0))
    b = Field.fresh((depth, columns), dtype, (1, 0) if layout[1] == "d" else (0, 1))
    output = Field.fresh((1, rows, columns), dtype if layout == "ll" else computed_as(dtype))
    problem, trial = Problem(a, b, dtype), Trial(device)
    kind, epilogue = (
        gpu_products.kind_of(problem, arithmetic, multiplier.name),
        Epilogue.plain(output, output.dtype),
    )
    device.enqueue(trial.bind(gpu_products.multiply_with(problem, kind, tile, 1, epilogue, capabilities)))
    left = trial.read(a.memory).astype(float).reshape(a.shape, order="C" if layout[0] == "d" else "F")
    right = trial.read(b.memory).astype(float).reshape(b.shape, order="F" if layout[1] == "d" else "C")
    tolerance = 2e-3 if arithmetic == "tf32" or output.dtype.itemsize == 2 else 1e-5
    assert_close(trial.read(output.memory).astype(float).reshape(rows, columns), left @ right, tolerance)


@pytest.mark.parametrize(
    "view",
    [
        lambda a, b: a @ b[:1],
        lambda a, b: a[:1] @ b,
        lambda a, b: a[::2, 8:, 16:] @ b[1::2, 16:, 8:],
        lambda a, b: xp.flip(a, axis=0) @ b,
        lambda a, b: a @ xp.flip(b, axis=1),
        lambda a, b: xp.broadcast_to(a[:, :1], a.shape) @ b,
        lambda a, b: b.mT @ a.mT,
        lambda a, b: a[:, :, :1] @ b[:, :1],
        lambda a, b: xp.reshape(a, (8, -1)) @ xp.reshape(b, (-1, 8))[: a.size // 8],
    ],
)
def test_a_matrix_unit_multiplies_any_view(real_device, view):
    if not real_device.capabilities.inline_ptx:
        pytest.skip("the device has no matrix unit")
    check(
        view,
        real_device,
        random(4, 136, 200, dtype=np.float16),
        random(4, 200, 264, dtype=np.float16),
        tolerance=2e-3,
    )


@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_matrix_unit_takes_images_whose_channels_are_symbolic(real_device, monkeypatch, channels, groups):
    monkeypatch.setattr(operands, "matrix_unit", lambda *_: UNITS["mma"])
    scope, dtype = Scope(), np.dtype(np.float16)
    shapes = (2, scope.symbol(groups * channels), 5, 5), (8, scope.symbol(channels), 3, 3)
    inputs = [primitives.placeholder(shape, dtype) for shape in shapes]
    images, weights = (Array(node, real_device) for node in inputs)
    result = nn.conv(images, weights, strides=(1, 1), dilations=(1, 1), pads=[(1, 1)] * 2, groups=groups)
    program = Lowering(real_device, HOPPER, fold=True, precision="native").lower(inputs, [result.node])
    assert any(step.variant.startswith("mma") for step in program.steps)
