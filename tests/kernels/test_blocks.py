"""Block-quantised weights, against the gguf package and the reference."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array.core import constant
from anycl.array.nn import packed
from anycl.compiler.probes import matrix_unit
from anycl.graph.block_formats import GGUF_FORMATS
from anycl.kernels import tile_selection
from anycl.kernels.units.registry import UNITS
from tests.comparing import Compiled, assert_close, random
from tests.conftest import needed
from tests.kernels.emulated_units import SMALL, emulated
from tests.kernels.test_integer_products import on_unit  # noqa: F401
from tests.kernels.test_nvidia_generations import AMPERE, TURING, simulated
from tests.kernels.test_units import emulation, gpu_form_of

gguf = needed("gguf")
NUMPY = anycl.get_device("numpy")


def stored(name, outputs, depth):
    """Random blocks with finite scales, and the weights that gguf makes of them."""
    file, generator = GGUF_FORMATS[name], np.random.default_rng(0)
    blocks = generator.integers(0, 256, (outputs, depth // file.format.block, file.size), np.uint8)
    for start in (where for where in file.streams.values() if isinstance(where, int)):
        scales = generator.normal(0, 1e-3, (*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., start : start + 2] = scales.view(np.uint8)
    raw = blocks.reshape(outputs, -1)
    return raw, gguf.dequantize(raw, gguf.GGMLQuantizationType[name])


def check_linear(device, make, x, tolerance=1e-5, after=lambda y: y, before=lambda x: x, **options):
    """Compare with the NumPy device, and give what was compiled."""
    weights = make(device)
    compiled = Compiled(lambda x: after(weights.linear(before(x), **options)), device)
    expected = after(make(NUMPY).linear(before(xp.asarray(x, device=NUMPY)), **options))
    assert_close(compiled.run(x)[0], np.asarray(expected), tolerance)
    return compiled


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_the_reference_unpacks_as_gguf_does(name):
    raw, expected = stored(name, 531, 512)
    weights = packed.from_gguf(name, [raw[:7], raw[7:520], raw[520:]], NUMPY)
    np.testing.assert_array_equal(np.asarray(weights.unpack()), expected)
    x = random(3, 512)
    assert_close(np.asarray(weights.linear(xp.asarray(x, device=NUMPY))), x @ expected.T)
    rounded = np.asarray(weights.linear(xp.asarray(x, device=NUMPY), int8=True))
    assert 1e-3 < np.linalg.norm(rounded - x @ expected.T) / np.linalg.norm(rounded) < 1e-2


@pytest.mark.sweep
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_kernels_unpack_as_gguf_does(real_device, name):
    raw, expected = stored(name, 21, 512)
    chosen = np.array([[20, 0], [-2, 16]])
    found = packed.from_gguf(name, [raw], real_device).take(xp.asarray(chosen, device=real_device))
    np.testing.assert_array_equal(np.asarray(found), expected[chosen])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "rows", "int8"),
    [
        ("Q4_K", 1, True), ("Q4_0", 1, False), ("Q8_0", 3, True), ("Q6_K", 2, False), ("Q2_K", 1, False),
        ("Q3_K", 1, True), ("Q5_1", 4, False), ("IQ4_NL", 1, True), ("Q5_0", 7, True), ("Q5_K", 41, False),
        ("IQ4_NL", 41, False),
    ],
)  # fmt: skip
def test_products(opencl_device, name, rows, int8):
    raw, _ = stored(name, 85, 2304)
    compiled = check_linear(
        opencl_device,
        lambda device: packed.from_gguf(name, [raw], device),
        random(rows, 2304),
        after=lambda y: xp.maximum(y, 0),
        int8=int8,
    )
    description = compiled.report.steps[0].description
    assert f"{name} weights" in description and ("on integers" if int8 else "on float") in description


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "rows", "depth", "dtype"),
    [
        ("int4", 130, 203, np.float16), ("int8", 1, 203, np.float32), ("int8", 19, 1000, np.float32),
        ("int4", 3, 7, np.float16), ("int4", 300, 1024, ml_dtypes.bfloat16),
    ],
)  # fmt: skip
def test_ragged_products(opencl_device, kind, rows, depth, dtype):
    values, x = random(139, depth), random(rows, depth, dtype=dtype)
    tolerance = max(1e-5, 2 * float(ml_dtypes.finfo(dtype).eps))
    check_linear(opencl_device, partial(packed.quantize, [values], kind), x, tolerance)


def test_many_rows_of_int8_on_a_cpu(real_device):
    if real_device.capabilities.uses_work_groups:
        pytest.skip("a GPU's tiles multiply floats")
    make = partial(packed.from_gguf, "Q6_K", [stored("Q6_K", 85, 512)[0]])
    compiled = check_linear(real_device, make, random(101, 512), int8=True)
    assert "on integers" in compiled.report.steps[-1].description


@pytest.mark.parametrize(("kind", "error"), [("int8", 0.006), ("int4", 0.09)])
def test_quantising_as_weights_load(kind, error):
    values = random(19, 203, dtype=np.float16)
    values[3] = 0
    found = np.asarray(packed.quantize([values], kind, NUMPY).unpack())
    assert np.linalg.norm(found - values) < error * np.linalg.norm(found)
    assert not found[3].any()


def test_bad_weights_are_refused():
    with pytest.raises(anycl.InputError, match="IQ1_S are not supported"):
        packed.from_gguf("IQ1_S", [np.zeros((2, 50), np.uint8)], NUMPY)
    with pytest.raises(anycl.InputError, match="not whole blocks"):
        packed.from_gguf("Q4_0", [np.zeros((2, 20), np.uint8)], NUMPY)
    weights = packed.quantize([random(5, 32)], "int4", NUMPY)
    with pytest.raises(anycl.InputError, match="does not fit"):
        weights.linear(xp.zeros((1, 31), device=NUMPY))


def test_a_row_in_the_padding_is_out_of_range(real_device):
    weights = packed.quantize([random(5, 32)], "int4", real_device)
    with pytest.raises(IndexError):
        np.asarray(weights.take(xp.asarray([5], device=real_device)))


@pytest.mark.sweep
@pytest.mark.parametrize(("depth", "int8"), [(4352, False), (32, False), (96, True), (4352, True)])
def test_a_norm_and_its_products_with_one_row_are_one_launch(opencl_device, depth, int8):
    matrices, gains = [random(outputs, depth) for outputs in (40, 24)], random(depth, seed=1)

    def layer(device, x):
        first, second = (packed.quantize([matrix], "int4", device) for matrix in matrices)
        normal = x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5) * constant(gains, device)
        pairs = xp.reshape(first.linear(normal, int8=int8), (1, 20, 2))
        return [pairs[..., 0] * pairs[..., 1], second.linear(normal, int8=int8)]

    x, compiled = 3 * random(1, depth), Compiled(partial(layer, opencl_device), opencl_device)
    for found, expected in zip(compiled.run(x), layer(NUMPY, xp.asarray(x, device=NUMPY)), strict=True):
        assert_close(found, np.asarray(expected))
    assert ["normalize" in step.description for step in compiled.report.steps] == [True] * 2
    before = opencl_device.stats().launches
    compiled.run(x)
    assert opencl_device.stats().launches - before == 1


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["Q8_0", "Q4_1", "Q5_0", "Q6_K"])
def test_the_largest_codes_and_activations_do_not_overflow_short_sums(real_device, name):
    raw, _ = stored(name, 16, 256)
    file, blocks = GGUF_FORMATS[name], raw.reshape(16, -1, GGUF_FORMATS[name].size)
    for field in file.streams["codes"]:
        blocks[..., field.start : field.start + field.length] = 0x7F if name == "Q8_0" else 0xFF
    x = np.repeat(np.array([[1], [-1]], np.float32), 256, 1)
    found = packed.from_gguf(name, [raw], real_device).linear(xp.asarray(x, device=real_device), int8=True)
    assert_close(np.asarray(found), x @ gguf.dequantize(raw, gguf.GGMLQuantizationType[name]).T)


def test_a_nan_is_not_lost_in_rounding(real_device):
    x = random(2, 256)
    x[1, 70] = np.nan
    weights = packed.from_gguf("Q8_0", [stored("Q8_0", 16, 256)[0]], real_device)
    found = np.asarray(weights.linear(xp.asarray(x, device=real_device), int8=True))
    assert np.isnan(found).sum(1).tolist() == [0, 16]


@pytest.mark.slow
@pytest.mark.parametrize(("vector_bytes", "rows"), [(16, 1), (64, 1), (64, 13)])
def test_other_widths_of_a_cpus_vectors(real_device, on_unit, vector_bytes, rows):  # noqa: F811
    if real_device.capabilities.uses_work_groups:
        pytest.skip("the device is no CPU")
    on_unit(UNITS["plain_dot"])
    capabilities = replace(real_device.capabilities, vector_bytes=vector_bytes, vector_registers=32)
    make = partial(packed.from_gguf, "Q5_K", [stored("Q5_K", 53, 512)[0]])
    check_linear(real_device.simulating(capabilities), make, random(rows, 512), int8=True)


@emulation
@pytest.mark.slow
@pytest.mark.parametrize("name", ["wmma-gfx11", "xmx16"])
def test_other_vendors_tiles_unpack(real_device, on_unit, name):  # noqa: F811
    on_unit(emulated(name, shapes=SMALL))
    make, x = partial(packed.quantize, [random(37, 104)], "int4"), random(21, 104, dtype=np.float16)
    assert f"[{name} " in check_linear(gpu_form_of(real_device), make, x, 2e-3).report.steps[-1].description


@pytest.mark.parametrize("generation", [TURING, AMPERE, 90])
def test_each_of_nvidias_tiles_unpacks(real_device, monkeypatch, generation):
    device = simulated(real_device, generation)
    make = partial(packed.from_gguf, "Q4_K", [stored("Q4_K", 2200, 768)[0]])
    unit = matrix_unit(device, "float16", device.capabilities)
    tiles = unit.unpacking_tiles("float16", device.capabilities)
    for number, tile in enumerate(tile for tile, share in tiles.items() if share):
        monkeypatch.setattr(tile_selection, "choose", lambda *_, choice=(tile, 1 + number % 2): choice)
        steps = check_linear(device, make, random(2100, 768, dtype=np.float16), 2e-3).report.steps
        assert str(tile) in steps[0].description
