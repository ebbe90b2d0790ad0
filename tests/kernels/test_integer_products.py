"""Products and convolutions of bytes. Every unit must give the reference's sums, bit for bit."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from anycl.array.core import constant
from anycl.array.nn.quantized import conv_integer, matmul_integer
from anycl.compiler import probes
from anycl.compiler.unit_checks import Subject, judge
from anycl.kernels.units.dots import DOT_ARITHMETIC
from anycl.kernels.units.registry import UNITS, candidates
from anycl.runtime import capabilities_of
from tests.comparing import check
from tests.kernels.emulated_units import BYTE_INSTRUCTIONS, SMALL, emulated
from tests.kernels.test_units import emulation, forget_tiles, gpu_form_of, slow
from tests.runtime.known_devices import KNOWN
from tests.vendors.targets import TARGETS

SIGNS = list(itertools.product([np.uint8, np.int8], repeat=2))
EMULATED_DOTS = "sdot4", "sudot4", "arm_dot", "khr_dot"


def codes(dtype, *shape, seed=0):
    """A third are the least value and a third the greatest, so many pairs of products pass 16 bits."""
    limits, random = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    anywhere = random.integers(limits.min, limits.max, shape, endpoint=True)
    return np.choose(random.integers(0, 3, shape), [limits.min, limits.max, anywhere]).astype(dtype)


def product(device, left, right, rows=37, depth=75, columns=43):
    """With constant weights, a zero point for each row, and one for each column."""
    weights, zeros = codes(right, depth, columns), codes(right, columns)
    inputs = codes(left, 2, rows, depth), codes(left, 2, rows, 1)
    return check(lambda a, zero: matmul_integer(a, constant(weights), zero, constant(zeros)), device, *inputs)


def convolution(device, left, right, channels=10, filters=20, groups=2, zero_is_constant=True, **window):
    weights, zeros = codes(right, filters, channels // groups, 3, 3), codes(right, filters)
    window = {"strides": (2, 1), "dilations": (1, 2), "pads": [(1, 0), (2, 1)]} | window

    def function(images, zero):
        zero = constant(left(7)) if zero_is_constant else zero
        return conv_integer(images, constant(weights), zero, constant(zeros), groups=groups, **window)

    return check(function, device, codes(left, 2, channels, 9, 11), left(7))


def notes(compiled):
    return " ".join(step.description for step in compiled.report.steps)


@pytest.mark.sweep
@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_a_ragged_product_of_each_mix_of_signs(opencl_device, left, right):
    assert "on integers" in notes(product(opencl_device, left, right))


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(1, 131, 19), (9, 3, 1), (5, 1, 7), (70, 2100, 33)], ids=str)
def test_thin_and_deep_products(opencl_device, shape):
    product(opencl_device, np.uint8, np.int8, *shape)


@pytest.mark.sweep
@pytest.mark.parametrize(("left", "right"), SIGNS[1:3])
def test_both_operands_may_vary_and_be_transposed(opencl_device, left, right):
    inputs = codes(left, 3, 50, 21), codes(right, 3, 18, 50), left(3), right(5)
    check(lambda a, b, *zeros: matmul_integer(a.mT, b.mT, *zeros), opencl_device, *inputs)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("signs", "layer"),
    [
        (SIGNS[1], {}),
        (SIGNS[2], {"zero_is_constant": False}),
        (SIGNS[3], {"channels": 3, "groups": 1, "strides": (2, 2), "dilations": (1, 1)}),
        (SIGNS[0], {"channels": 32, "groups": 1}),
        (SIGNS[1], {"channels": 21, "groups": 21, "filters": 21}),
        (SIGNS[2], {"channels": 6, "groups": 6, "filters": 12, "zero_is_constant": False}),
    ],
)
def test_a_convolution_is_padded_with_its_zero_point(opencl_device, signs, layer):
    assert "on integers" in notes(convolution(opencl_device, *signs, **layer))


@pytest.mark.parametrize("peak", [64, 65])
def test_weights_on_each_side_of_what_16_bits_can_add(real_device, peak):
    weights = np.clip(codes(np.int8, 40, 24), -peak, peak)
    check(lambda a: matmul_integer(a, constant(weights)), real_device, codes(np.uint8, 13, 40))


@pytest.fixture
def on_unit(monkeypatch):
    """Makes a unit the only one of its device, with no probe."""

    def use(unit):
        forget_tiles()
        monkeypatch.setitem(UNITS, unit.name, unit)

        def chosen(device, arithmetic, capabilities):
            return probes._Choice(unit if arithmetic in unit.arithmetics else None, can_chain=False)

        monkeypatch.setattr(probes, "_chosen", chosen)

    yield use
    forget_tiles()


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["plain_dot", "pmaddwd", "vnni", "avx_vnni", "dp4a", "mma", "wgmma"])
def test_each_unit_that_this_device_has(real_device, on_unit, name):
    if name == "avx_vnni" and real_device.capabilities.vector_bytes > 32:
        narrow = replace(real_device.capabilities, vector_bytes=32, vector_registers=16)
        real_device = real_device.simulating(narrow)
    unit, capabilities = UNITS[name], real_device.capabilities
    arithmetic = DOT_ARITHMETIC if DOT_ARITHMETIC in unit.arithmetics else "int8"
    if name != "plain_dot" and unit not in candidates(arithmetic, capabilities):
        pytest.skip(f"the device has no {name}")
    on_unit(unit)
    assert f"[{unit.label} " in notes(product(real_device, np.uint8, np.int8))
    convolution(real_device, np.int8, np.int8, channels=32, groups=1)


@emulation
@pytest.mark.parametrize("name", [*EMULATED_DOTS, *BYTE_INSTRUCTIONS])
def test_other_vendors_units(real_device, on_unit, name):
    on_unit(emulated(name) if name in EMULATED_DOTS else emulated(name, shapes=SMALL))
    assert f"[{name} " in notes(product(gpu_form_of(real_device), np.uint8, np.int8))


@emulation
@pytest.mark.parametrize("name", [slow("sudot4"), slow("wmma-gfx11"), slow("xmx16")])
def test_a_convolution_on_other_vendors_units(real_device, on_unit, name):
    on_unit(emulated(name) if name in EMULATED_DOTS else emulated(name, shapes=SMALL))
    assert f"[{name} " in notes(convolution(gpu_form_of(real_device), np.int8, np.uint8))


def test_the_probe_finds_a_unit_whose_pairs_saturate(real_device):
    unit, capabilities = UNITS["pmaddwd"], real_device.capabilities
    if unit not in candidates(DOT_ARITHMETIC, capabilities):
        pytest.skip("the device has no pmaddwd")
    faults = [
        judge(Subject(each, DOT_ARITHMETIC), real_device, capabilities, None)[0]
        for each in (unit, replace(unit, statement=unit.small_statement))
    ]
    assert faults == [None, "it answers wrongly (dots)"]


@pytest.mark.on_numpy
def test_a_dot_product_is_chosen_by_the_chip():
    chips = TARGETS | {name: capabilities_of(facts) for name, facts in KNOWN.items() if not facts.refusal}
    found = {chip: [unit.name for unit in candidates(DOT_ARITHMETIC, each)] for chip, each in chips.items()}
    expected = {"gfx803": [], "gfx1030": ["sdot4"], "gfx1100": ["sudot4"], "sm_75": ["dp4a"], "skl": []}
    expected |= {"intel-iris-xe-neo": ["khr_dot"], "arm-mali-g610-valhall": ["arm_dot"]}
    assert {chip: found[chip] for chip in expected} == expected
