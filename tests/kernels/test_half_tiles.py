"""The portable tile with AMD's fdot2 and with half sums. A device that lacks the arithmetic emulates it."""

from dataclasses import replace

import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.compiler import comparison, unit_checks
from anycl.compiler.lowering import operands
from anycl.compiler.probes import matrix_unit
from anycl.kernels import tile_selection
from anycl.kernels.units.registry import UNITS, candidates
from anycl.runtime import capabilities_of
from anycl.tuner.workloads import tunables
from tests.comparing import Compiled, check, random, weights
from tests.conftest import device_named
from tests.runtime.known_devices import KNOWN
from tests.vendors.plans import kernels_of
from tests.vendors.targets import TARGETS

pytestmark = [pytest.mark.gpu_form, pytest.mark.large]

# As AMD's manuals define V_DOT2_F32_F16.
_FDOT2 = """
#undef as_half2
#define as_half2 as_ushort2
#define __builtin_amdgcn_fdot2(a, b, c, clamp) (dot(from_half_float2(a), from_half_float2(b)) + (c))
"""
_HALF = {
    "STAGED": "ushort4",
    "STAGED_ELEMENT": "ushort",
    "A_DECODE(chunk)": "chunk",
    "B_DECODE(chunk)": "chunk",
    "WIDENED": "from_half_float4",
    "ADD_PRODUCTS(a, b, c)": "to_half_float4(WIDENED(a) * WIDENED(b) + WIDENED(c))",
}
PRECISIONS = {"fdot2": "float16", "half": "float16-fast"}


@pytest.fixture
def with_unit(real_device, monkeypatch):
    """Gives a GPU whose only unit is the named one. `fault` goes after its definitions."""
    device = real_device if real_device.capabilities.uses_work_groups else device_named("opencl-gpu-form")

    def gpu(name, fault=""):
        unit, declare = UNITS[name], UNITS[name].declare_arithmetic
        is_real = unit in candidates(unit.arithmetics[0], device.capabilities)
        if (
            is_real
            and device.kind == "gpu"
            and not matrix_unit(device, unit.arithmetics[0], device.capabilities)
        ):
            pytest.skip(f"{name} does not pass its probe")

        def emulating(builder, tiling):
            templates = declare(builder, tiling)
            if name == "fdot2" and not is_real:
                builder.function(_FDOT2)
            elif not is_real:
                builder.function(
                    "".join(
                        f"#undef {key.split('(')[0]}\n#define {key} {text}\n" for key, text in _HALF.items()
                    )
                )
            builder.function(fault)
            return templates

        monkeypatch.setattr(unit, "declare_arithmetic", emulating)
        monkeypatch.setattr(
            operands,
            "matrix_unit",
            lambda _, arithmetic, __: unit if arithmetic in unit.arithmetics else None,
        )
        return device

    return gpu


def run_on(device, name, function, *inputs):
    steps = check(function, device, *inputs, tolerance=2e-3, precision=PRECISIONS[name]).report.steps
    assert any(f"[{name} " in step.description for step in steps)


@pytest.mark.parametrize("name", PRECISIONS)
def test_a_ragged_product(with_unit, name):
    run_on(with_unit(name), name, xp.matmul, random(2, 37, 143), random(143, 21))


@pytest.mark.slow
@pytest.mark.parametrize("name", PRECISIONS)
def test_a_convolution_and_transposed_operands(with_unit, name):
    def function(images, a, b):
        window = {"strides": (2, 1), "dilations": (1, 2), "pads": [(1, 0), (2, 1)]}
        return nn.conv(images, weights(20, 5, 3, 3), groups=2, **window), xp.maximum(a.T @ b.T, 0)

    run_on(with_unit(name), name, function, random(2, 10, 9, 7), random(72, 40), random(24, 72))


@pytest.mark.slow
@pytest.mark.parametrize("name", PRECISIONS)
@pytest.mark.parametrize("number", range(16))
def test_every_tile(with_unit, monkeypatch, name, number):
    device = with_unit(name)
    tiles = list(UNITS[name].tiles(PRECISIONS[name], device.capabilities))
    tile = tiles[number % len(tiles)]
    monkeypatch.setattr(tile_selection, "choose", lambda *_: (tile, 1))
    run_on(device, name, xp.matmul, random(tile.rows + 9, 136), random(136, tile.columns + 8))


def test_half_sums_are_short(with_unit, monkeypatch):
    """A half cannot count past 2,048 in ones."""
    monkeypatch.setattr(tile_selection, "_splits_for", lambda depth: [1])
    ones = np.ones((2, 37, 5003), np.float32), np.ones((5003, 21), np.float32)
    (result,) = Compiled(xp.matmul, with_unit("half"), precision="float16-fast").run(*ones)
    assert (result == 5003).all()


@pytest.mark.parametrize("precision", ["native", "float16"])
def test_half_sums_are_never_taken_unasked(with_unit, precision):
    a, b = random(37, 16, dtype=np.float16), random(16, 21, dtype=np.float16)
    report = check(xp.matmul, with_unit("half"), a, b, tolerance=1e-3, precision=precision).report
    assert "[portable " in report.steps[0].description


@pytest.mark.slow
@pytest.mark.parametrize("name", PRECISIONS)
@pytest.mark.parametrize("is_faulty", [False, True])
def test_the_probe_finds_a_planted_fault(with_unit, name, is_faulty):
    swapped = "#undef B_DECODE\n#define B_DECODE(chunk) JOIN(as_, STAGED)((chunk).{})\n"
    device = with_unit(name, swapped.format("s10325476" if name == "fdot2" else "s1032") * is_faulty)
    subject = unit_checks.Subject(UNITS[name], PRECISIONS[name])

    def timer(device, kernel):
        return 1 + kernel.variant.startswith("portable")

    verdict = unit_checks.judge(subject, device, device.capabilities, timer)
    assert verdict == (("it answers wrongly (matmul)", None) if is_faulty else (None, 2))


@pytest.mark.parametrize(
    ("capabilities", "in_float16", "in_float16_fast"),
    [
        (TARGETS["gfx90c"], "portable", "half"),
        (TARGETS["gfx1030"], "fdot2", "fdot2"),
        (TARGETS["gfx1100"], "wmma-gfx11", "wmma-gfx11"),
        (TARGETS["sm_86"], "mma", "mma"),
        (TARGETS["tgllp"], "portable", "half"),
        (replace(TARGETS["tgllp"], fp16=False), "portable", "portable"),
        (capabilities_of(KNOWN["amd-rdna-gfx1010-rocm"]), "portable", "half"),
        (capabilities_of(KNOWN["arm-mali-g610-valhall"]), "portable", "half"),
    ],
)
def test_what_each_chip_multiplies_with(capabilities, in_float16, in_float16_fast):
    for precision, name in (("float16", in_float16), ("float16-fast", in_float16_fast)):
        assert kernels_of("gemm", precision, capabilities)[-1].variant.startswith(f"{name} ")


def test_without_half_arithmetic_fast_is_float16(opencl_device):
    if candidates("float16-fast", opencl_device.capabilities):
        pytest.skip("the device may have half arithmetic")
    x, results = random(37, 16), []
    for precision in ("float16", "float16-fast"):
        results += Compiled(lambda x: x @ weights(16, 21), opencl_device, precision=precision).run(x)
    np.testing.assert_array_equal(*results)
    assert not np.allclose(results[0], x @ random(16, 21, seed=1), rtol=1e-5)


@pytest.mark.slow
def test_the_tuner_accepts_half_tiles_that_round_differently(with_unit, monkeypatch):
    device = with_unit("half")
    compiled = Compiled(xp.matmul, device, precision="float16-fast")
    inputs = [xp.asarray(random(64, 64, seed=seed), device=device) for seed in range(2)]
    (tunable,) = (each for each in tunables(lambda: compiled.traced(inputs)) if "half" in each.kind)
    other = next(
        way for way in tunable.alternatives() if (" t" in way.choice) != (" t" in tunable.chosen.choice)
    )
    monkeypatch.setattr(comparison, "_seconds", lambda trial, way, best: 1 + (way is tunable.chosen))
    assert (
        comparison.tune_one(device, (tunable.kind, ()), 1, tunable.chosen, [other]).entry.choice
        == other.choice
    )
