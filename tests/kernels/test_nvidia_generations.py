"""The kernels for Turing and for other cards with 48 KB of local memory, run on any later NVIDIA GPU."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from anycl.array import nn
from anycl.compiler.probes import unit_verdicts
from anycl.kernels.units.registry import UNITS
from tests.comparing import Compiled, check, random, weights
from tests.compiler.test_chaining import encoder
from tests.kernels.test_tiles import HOPPER, check_tile

TURING, AMPERE = 75, 86


def simulated(device, generation):
    if device.capabilities.inline_ptx < generation:
        pytest.skip("the device lacks that generation's instructions")
    return device.simulating(replace(device.capabilities, inline_ptx=generation))


@pytest.mark.parametrize(
    ("generation", "arithmetic", "tile", "layout"),
    [
        pytest.param(generation, arithmetic, tile, layout, id=f"{generation} {arithmetic} {tile} {layout}")
        for generation, arithmetic, layouts in [
            (TURING, "float16", ("dd", "ll")),
            (AMPERE, "float16", ("dd", "ll")),
            (AMPERE, "bfloat16", ("dl",)),
            (AMPERE, "tf32", ("dd",)),
        ]
        for tile, share in UNITS["mma"].tiles(arithmetic, replace(HOPPER, inline_ptx=generation)).items()
        if share
        or (arithmetic == "float16" and tile.stages * (tile.rows + tile.columns) * tile.depth < 48 << 10)
        for layout in layouts
    ],
)
def test_each_tile(real_device, generation, arithmetic, tile, layout):
    check_tile(simulated(real_device, generation), UNITS["mma"], arithmetic, tile, layout)


@pytest.mark.parametrize("generation", [TURING, AMPERE])
def test_a_convolution_and_a_product_that_ends_within_a_chunk(real_device, generation):
    def function(images, a, b):
        filters = weights(72, 24, 3, 3, dtype=np.float16)
        return nn.conv(images, filters, strides=(2, 1), dilations=(1, 1), pads=[(1, 1)] * 2, groups=1), a @ b

    inputs = [random(*shape, dtype=np.float16) for shape in ((3, 24, 17, 13), (131, 77), (77, 93))]
    report = check(function, simulated(real_device, generation), *inputs, tolerance=2e-3).report
    assert sum("[mma " in step.description for step in report.steps) == 2


@pytest.mark.parametrize(
    ("generation", "dtype", "precision", "depth", "tolerance"),
    [
        *[(TURING, np.float16, "native", depth, 4e-3) for depth in (40, 128, 256)],
        (AMPERE, np.float16, "native", 256, 4e-3),
        (AMPERE, ml_dtypes.bfloat16, "native", 128, 2e-2),
        (AMPERE, np.float32, "tf32", 128, 3e-3),
    ],
)
def test_attention(real_device, generation, dtype, precision, depth, tolerance):
    inputs = [
        random(2, count, depth, dtype=dtype, seed=seed) / dtype(2)
        for seed, count in enumerate((150, 201, 201))
    ]
    device = simulated(real_device, generation)
    compiled = check(
        lambda q, k, v: nn.softmax(q @ k.mT * 0.25) @ v,
        device,
        *inputs,
        tolerance=tolerance,
        precision=precision,
    )
    assert compiled.steps[-1] == "attention" and "[mma " in compiled.report.steps[-1].description


@pytest.mark.parametrize("generation", [TURING, AMPERE])
def test_chains(real_device, generation):
    device, x = simulated(real_device, generation), random(2, 100, 64)
    compiled = Compiled(encoder, device, precision="float16").check(x, tolerance=1e-2)
    before = device.stats().launches
    compiled.check(x, tolerance=1e-2)
    assert device.stats().launches - before < len(compiled.steps) * 0.6


def test_turings_probe_times_the_unit(real_device):
    verdicts = unit_verdicts(simulated(real_device, TURING))
    unit, chains = (verdict for verdict in verdicts if verdict.arithmetic == "float16")
    assert (unit.name, chains.name, chains.fault) == ("mma", "chains", None) and unit.speedup is not None
