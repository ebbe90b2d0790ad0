"""AMD's and Intel's matrix units, with their instructions emulated, and the choice of a unit by chip."""

import ast
import re
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.compiler.lowering import operands
from anycl.kernels import tile_selection
from anycl.kernels.units.registry import UNITS, candidates
from anycl.runtime import capabilities_of
from tests.comparing import check, random, weights
from tests.conftest import device_named, is_pocl_3_0
from tests.kernels.emulated_units import INSTRUCTIONS, SMALL, emulated
from tests.runtime.known_devices import KNOWN
from tests.vendors.targets import TARGETS

FLOAT16, BFLOAT16 = np.float16, ml_dtypes.bfloat16
TOLERANCES = {FLOAT16: 2e-3, BFLOAT16: 2e-2}


def gpu_form_of(real_device):
    if not real_device.capabilities.uses_work_groups:
        device = device_named("opencl-gpu-form")
        return device.simulating(replace(device.capabilities, max_group_size=512))
    if real_device.capabilities.max_group_size < 256:
        pytest.skip("the device's groups are too small")
    return real_device


@pytest.fixture
def run_on(real_device, monkeypatch):
    """Checks a function against NumPy, and that a step ran on the unit."""
    device = gpu_form_of(real_device)

    def run(unit, function, *inputs):
        if not unit.tiles("float16", device.capabilities):
            pytest.skip("the device's groups are too small")
        forget_tiles()
        monkeypatch.setitem(UNITS, unit.name, unit)
        monkeypatch.setattr(operands, "matrix_unit", lambda *_: unit)
        steps = check(function, device, *inputs, tolerance=TOLERANCES[inputs[0].dtype.type]).report.steps
        assert any(f"[{unit.name} " in step.description for step in steps)

    yield run
    forget_tiles()


def forget_tiles():
    """They are remembered by the unit's name."""
    tile_selection._tiles.cache_clear()
    tile_selection.choose.cache_clear()


def emulation(test):
    return pytest.mark.gpu_form(pytest.mark.large(test))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@emulation
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_a_ragged_product(run_on, name):
    inputs = random(2, 37, 43, dtype=FLOAT16), random(43, 21, dtype=FLOAT16)
    run_on(emulated(name, shapes=SMALL), xp.matmul, *inputs)


@emulation
@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTIONS)
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
def test_transposed_operands_and_an_epilogue(run_on, name, dtype):
    def function(a, b, bias):
        return xp.maximum(a.mT[:35] @ b.mT + bias, 0)

    inputs = random(72, 40, dtype=dtype), random(24, 72, dtype=dtype), random(24, dtype=dtype)
    run_on(emulated(name, shapes=SMALL), function, *inputs)


@emulation
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape"), [(name, shape) for name in INSTRUCTIONS for shape in UNITS[name].shapes]
)
def test_every_tile(run_on, name, shape):
    inputs = random(shape[0] + 9, 136, dtype=FLOAT16), random(136, shape[1] + 8, dtype=FLOAT16)
    run_on(emulated(name, shapes={shape: 1}), xp.matmul, *inputs)


@emulation
@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_a_convolution(run_on, name):
    def function(images):
        filters = weights(20, 5, 3, 3, dtype=FLOAT16)
        return nn.conv(images, filters, strides=(2, 1), dilations=(1, 2), pads=[(1, 0), (2, 1)], groups=2)

    run_on(emulated(name, shapes=SMALL), function, random(2, 10, 9, 7, dtype=FLOAT16))


@emulation
@pytest.mark.parametrize(
    ("name", "dtype", "depth", "value_depth"),
    [
        ("wmma-gfx12", FLOAT16, 8, 8),
        *[slow(name, FLOAT16, 24, 40) for name in INSTRUCTIONS],
        slow("xmx16", FLOAT16, 136, 16),
        *[slow(name, BFLOAT16, 16, 16) for name in INSTRUCTIONS],
    ],
)
def test_causal_attention_with_a_padding_mask(real_device, run_on, name, dtype, depth, value_depth):
    if is_pocl_3_0(real_device):
        pytest.skip("PoCL 3.0 loses most of this emulation's stores, which its later releases do not")

    def function(q, k, v, padding):
        scores = xp.where(xp.arange(37)[:, None] + 4 >= xp.arange(41), q @ k.mT * 0.25 + padding, -np.inf)
        return nn.softmax(scores) @ v

    shapes = (2, 37, depth), (2, 41, depth), (2, 41, value_depth)
    inputs = [random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    padding = np.where(np.arange(41) % 7 == 3, -np.inf, 0).astype(dtype)
    # With so few sums, deep values are shared out among sub-groups.
    run_on(emulated(name, attention_keys=(16,), attention_sums=16), function, *inputs, padding)


@emulation
@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_attention_in_default_blocks_whose_first_queries_see_nothing(run_on, name):
    def function(q, k, v):
        visible = xp.arange(70)[:, None] - 3 >= xp.arange(100)
        scores = xp.where(visible, xp.astype(q @ k.mT, xp.float32) / 8, -3.4e38)
        return xp.astype(nn.softmax(scores), v.dtype) @ v

    inputs = [random(1, count, 64, dtype=FLOAT16, seed=seed) for seed, count in enumerate((70, 100, 100))]
    run_on(emulated(name), function, *inputs)


@emulation
@pytest.mark.slow
def test_attention_with_dropout(run_on, monkeypatch):
    def function(q, k, v):
        weights = nn.softmax(xp.astype(q @ k.mT, xp.float32))
        return xp.astype(anycl.nn.dropout(weights, 0.3), v.dtype) @ v

    monkeypatch.setattr("anycl.array.nn.dropout.next_key", lambda device: xp.asarray([1, 2], dtype=xp.uint32))
    inputs = [random(2, count, 8, dtype=FLOAT16, seed=seed) for seed, count in enumerate((37, 41, 41))]
    run_on(emulated("wmma-gfx12", attention_keys=(16,)), function, *inputs)


@emulation
def test_a_planted_layout_fault_gives_wrong_results(run_on):
    inputs = random(2, 37, 43, dtype=FLOAT16), random(43, 21, dtype=FLOAT16)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        run_on(emulated("wmma-gfx11", shapes=SMALL, alternates=False), xp.matmul, *inputs)


def names(capabilities, arithmetic="float16"):
    return [
        unit.name
        for unit in candidates(arithmetic, capabilities)
        if "mma" in unit.name or unit.name in INSTRUCTIONS
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gfx1100", ["wmma-gfx11"]),
        ("gfx1151", ["wmma-gfx11"]),
        ("gfx1201", ["wmma-gfx12"]),
        ("gfx90a:sramecc+:xnack-", ["mfma"]),
        ("gfx942:sramecc+:xnack-", ["mfma"]),
        *[(name, []) for name in ("gfx90c:xnack-", "gfx1010:xnack-", "gfx1030", "gfx1250", "Ellesmere")],
    ],
)
def test_an_amd_unit_is_chosen_by_the_chip_on_amds_own_driver(name, expected):
    facts = replace(KNOWN["amd-rdna-gfx1010-rocm"], name=name)
    assert names(capabilities_of(facts)) == names(capabilities_of(facts), "bfloat16") == expected
    assert names(capabilities_of(facts), "float32") == []
    assert names(capabilities_of(replace(facts, platform_name="rusticl"))) == []


def test_intels_and_nvidias_units_are_chosen_by_the_chip():
    found = {chip: names(TARGETS[chip]) for chip in ("tgllp", "acm-g10", "pvc", "sm_75", "sm_120")}
    assert found == {"tgllp": [], "acm-g10": ["xmx8"], "pvc": ["xmx16"], "sm_75": ["mma"], "sm_120": ["mma"]}
    assert names(TARGETS["sm_75"], "bfloat16") == names(TARGETS["sm_75"], "tf32") == []
    # Every Intel GPU has sub-groups of 8, and only the extension tells of a matrix unit.
    assert names(capabilities_of(replace(KNOWN["intel-iris-xe-neo"], sub_group_sizes=(8, 16, 32)))) == []


def test_a_driver_that_withholds_its_sub_group_sizes_gets_a_warning(real_device, caplog):
    from anycl.runtime.discovery.queries import _sub_group_sizes

    answers = real_device.facts.has_extension("cl_intel_required_subgroup_size")
    assert bool(_sub_group_sizes(real_device.handle, "The GPU")) == answers
    assert ("The GPU does not give its sub-group sizes" in caplog.text) != answers


@pytest.mark.parametrize("chip", ["sm_75", "sm_86", "sm_120"])
def test_ordinary_nvidia_cards_get_tiles_within_the_local_memory_that_they_report(chip):
    tiles = [tile for tile, share in UNITS["mma"].tiles("float16", TARGETS[chip]).items() if share]
    assert max(tile.stages * (tile.rows + tile.columns) * tile.depth for tile in tiles) < 48 << 10


def test_no_shared_file_names_a_unit():
    package = Path(anycl.__file__).parent
    # "half" is also a type.
    stems = "|".join({re.split("[ -]", name)[0] for name in UNITS} - {"half"})
    words = re.compile(rf"(?<![a-z])({stems}|dpas|tma)(?![a-z])|amdgcn|asm volatile", re.IGNORECASE)
    found = []
    for path in [*package.rglob("*.py"), *package.rglob("*.cl")]:
        place = path.relative_to(package)
        # The runtime knows drivers and chips, and the vendors' folders know their units.
        if place.parts[0] == "runtime" or "units" in place.parts[:-2]:
            continue
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".py":
            nodes = ast.walk(ast.parse(text)) if words.search(text) else ()
            text = " ".join(str(getattr(node, key, "")) for node in nodes for key in ("id", "value", "attr"))
        if place.name != "registry.py" and words.search(re.sub(r"//.*", "", text)):
            found.append(str(place))
    assert found == []
