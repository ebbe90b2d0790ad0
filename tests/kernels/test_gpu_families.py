"""Each family of GPUs gets tiles that fit it, in kernels that keep no array in private memory."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import anycl
import anycl.array as xp
import anycl.compiler.compile  # which registers the rules of lowering
from anycl.array import nn
from anycl.array.core import Array
from anycl.compiler.lowering.walk import Lowering
from anycl.graph import primitives
from anycl.kernels import tile_selection
from anycl.kernels.matmul.portable import PORTABLE
from anycl.runtime import DeviceFacts, capabilities_of, prelude
from anycl.runtime.gpu_families import UNKNOWN, gpu_family
from tests.comparing import check, random, weights
from tests.conftest import missing
from tests.runtime.known_devices import KNOWN, USABLE
from tests.vendors.plans import kernels_of
from tests.vendors.targets import FACTS, TARGETS

GPUS = {name: capabilities_of(KNOWN[name]) for name in USABLE if KNOWN[name].kind == "gpu"}
# Every portable tile that the first release could store for a GPU with 48 KiB of local memory.
RELEASED_TILES = (
    "64x128x16/8x8, 128x64x16/8x8, 64x64x16/8x4, 32x64x16/4x4, 128x128x16/16x8, 128x64x8/8x8 r4, "
    "96x128x16/12x8, 64x64x16/8x8, 32x32x32/4x4 t4, 16x32x64/4x4 t8, 32x64x32/8x4 t4, 64x64x32/8x8 t2, "
    "64x64x4/16x4 g1, 64x128x4/16x8 g1"
)


def test_the_families_of_real_devices():
    assert {name: capabilities.gpu_family.name for name, capabilities in GPUS.items()} == {
        **dict.fromkeys(("amd-gcn-gfx803-rocm", "amd-gcn-gfx90c-pal-windows"), "GCN"),
        **dict.fromkeys(("amd-rdna-gfx1010-rocm", "mesa-rusticl-rx6700xt"), "RDNA"),
        **dict.fromkeys(("arm-mali-g52-bifrost", "arm-mali-g610-valhall", "arm-mali-t628-midgard"), "Mali"),
        **dict.fromkeys(("nvidia-geforce-940m", "nvidia-rtx4070-laptop"), "NVIDIA"),
        "apple-m4-pro": "Apple",
        "intel-iris-xe-neo": "Intel Xe",
        "intel-uhd-gen9-neo": "Intel Gen",
        "qualcomm-adreno-650": "Adreno",
    }


@pytest.mark.parametrize(
    ("vendor", "name", "family"),
    [
        ("Advanced Micro Devices, Inc.", "gfx942:sramecc+:xnack-", "CDNA"),
        ("Advanced Micro Devices, Inc.", "gfx906:sramecc+:xnack-", "GCN"),
        ("Advanced Micro Devices, Inc.", "Ellesmere", "GCN"),
        ("AMD", "AMD Radeon RX 580 Series (radeonsi, polaris10, LLVM 17.0.6)", "GCN"),
        ("AMD", "AMD Radeon Graphics (radeonsi, renoir, LLVM 17.0.6)", "GCN"),
        ("AMD", "AMD Radeon Graphics (radeonsi, rembrandt, LLVM 17.0.6)", "RDNA"),
        ("AMD", "AMD Radeon Graphics (radeonsi, gfx1103_r1, LLVM 17.0.6)", "RDNA"),
        ("AMD", "AMD FirePro W7100 (radeonsi, tonga, LLVM 17.0.6)", "GCN"),
        ("AMD", "AMD Radeon Pro 560X Compute Engine", "GCN"),
        ("AMD", "AMD Radeon Pro 5500M Compute Engine", "RDNA"),
        ("Intel(R) Corporation", "Intel(R) Arc(TM) A770 Graphics", "Intel Xe"),
        ("Intel(R) Corporation", "Intel(R) Arc(TM) B580 Graphics", "Intel Xe2"),
        ("Intel(R) Corporation", "Intel(R) UHD Graphics 770", "Intel Xe"),
        ("Intel", "Mesa Intel(R) Graphics (LNL)", "Intel Xe2"),
        ("Mesa", "Apple M1 (G13G B1)", "Apple"),
        ("Mesa", "Mali-G52 r1 (Panfrost)", "Mali"),
        ("freedreno", "FD650", "Adreno"),
        ("Imagination Technologies", "PowerVR B-Series BXM-4-64", "unknown"),
    ],
)
def test_a_family_is_found_under_any_drivers_name(vendor, name, family):
    assert gpu_family(DeviceFacts(name, "GPU", vendor)).name == family


@pytest.mark.parametrize(
    ("name", "chip", "family"),
    [
        ("Intel(R) Graphics [0xe20b]", "pvc", "Intel Xe2"),
        ("Intel(R) Arc(TM) Graphics", "pvc", "Intel Xe2"),
        ("Intel(R) Arc(TM) Graphics", "tgllp", "Intel Xe"),
        ("Intel(R) Graphics [0x56a0]", "acm-g10", "Intel Xe"),
        ("Intel(R) Graphics [0x9b41]", "skl", "Intel Gen"),
    ],
)
def test_an_intel_gpu_with_a_vague_name_is_known_by_its_features(name, chip, family):
    assert gpu_family(replace(FACTS[chip], name=name)).name == family


@pytest.mark.on_numpy
@pytest.mark.parametrize(("chip", "lanes"), [("pvc", ["16"]), ("tgllp", []), ("gfx1100", [])])
def test_a_recurrence_requires_the_narrowest_sub_groups_where_they_have_16_lanes(chip, lanes):
    (kernel,) = (
        each for each in kernels_of("lstm128-1", "native", TARGETS[chip]) if each.family == "recurrence"
    )
    assert re.findall(r"intel_reqd_sub_group_size\((\d+)", kernel.source.text) == lanes


@pytest.mark.parametrize("name", GPUS)
def test_default_tiles_fit_the_family(name):
    capabilities = GPUS[name]
    for tile in PORTABLE.defaults("float32", capabilities):
        assert PORTABLE.registers(tile, "float32") <= capabilities.gpu_family.registers
        assert PORTABLE.local_memory(tile, "float32") <= capabilities.gpu_family.local_memory
    for leader in PORTABLE.leaders("float32", capabilities):
        assert next(iter(PORTABLE.defaults("float32", capabilities, leader))) == leader


def test_nvidia_keeps_the_defaults_that_were_measured_on_it():
    tiles = PORTABLE.defaults("float32", GPUS["nvidia-rtx4070-laptop"])
    measured = {"64x128x16/8x8", "128x64x16/8x8", "64x64x16/8x4", "32x64x16/4x4", "32x32x32/4x4 t4"}
    assert measured <= {str(tile).removeprefix("portable ") for tile in tiles}


@pytest.mark.parametrize("name", GPUS)
def test_stored_results_name_valid_tiles_in_any_family(name):
    roomy = {"max_group_size": 256, "local_memory": 48 << 10, "shuffle_extension": "cl_intel_subgroups"}
    capabilities = replace(GPUS[name], **roomy)
    for leader in PORTABLE.leaders("float32", capabilities):
        names = {
            str(tile).removeprefix("portable ") for tile in PORTABLE.tiles("float32", capabilities, leader)
        }
        assert names >= set(RELEASED_TILES.split(", "))


def _defaults_that_others_never_try():
    """test_tiles.py runs the tiles that every family may be tuned to."""
    common = PORTABLE.tiles(
        "float32", replace(GPUS["apple-m4-pro"], gpu_family=UNKNOWN, local_memory=48 << 10)
    )
    defaults = {tile: each for each in GPUS.values() for tile in PORTABLE.defaults("float32", each)}
    return [pytest.param(tile, each, id=str(tile)) for tile, each in defaults.items() if tile not in common]


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize(("tile", "capabilities"), _defaults_that_others_never_try())
def test_a_familys_own_tile_multiplies_a_ragged_product(real_device, monkeypatch, tile, capabilities):
    device = real_device.simulating(capabilities)
    if tile.group_size > device.capabilities.max_group_size:
        pytest.skip("the device's groups are too small")
    monkeypatch.setattr(tile_selection, "choose", lambda *_: (tile, 1))
    report = check(xp.matmul, device, random(tile.rows + 9, 43), random(43, tile.columns + 6)).report
    assert f"[{tile}]" in report.steps[0].description


def private_arrays(text):
    """What stays in private memory when clang unrolls no loop."""
    if not shutil.which("clang"):
        missing("needs clang")
    text = re.sub(r'_Pragma\("unroll[ 0-9]*"\)', "", text)
    options = "-x cl -cl-std=CL1.2 -target spir64 -O1 -fno-unroll-loops -S -emit-llvm -w -o - -"
    run = subprocess.run(["clang", *options.split()], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return re.findall(r"alloca (.*), align", run.stdout)


def test_the_check_finds_an_array_that_only_unrolling_removes():
    assert private_arrays("""kernel void f(global float *x, int n) {
        float sums[4] = {1, 2, 3, 4};
        for (int at = 0; at < n; at++) _Pragma("unroll") for (int k = 0; k < 4; k++) sums[k] *= x[4 * at + k];
        x[0] = sums[0] + sums[1] + sums[2] + sums[3];
    }""")


def gathered(x):
    """Such an epilogue is evaluated one lane at a time."""
    return xp.take_along_axis(x, xp.astype(x[:, :76], xp.int64), axis=1)


def convolve(x, filters=48, **window):
    window = {"strides": (1, 1), "dilations": (1, 1), "pads": [(1, 1), (1, 1)]} | window
    return xp.permute_dims(
        nn.conv(xp.permute_dims(x, (0, 3, 1, 2)), weights(filters, 48, 3, 3), **window), (0, 2, 3, 1)
    )


@pytest.mark.on_numpy
@pytest.mark.parametrize(
    ("family", "function", "shape"),
    [
        ("matmul", lambda x: xp.tanh(x @ x.T + x[0, :1]), (1001, 77)),
        ("matmul", lambda x: x @ x.T + gathered(x), (76, 80)),
        ("attention", lambda x: nn.softmax(x @ x.T + gathered(x)) @ x, (76, 80)),
        ("conv", lambda x: convolve(x, 50, strides=(2, 2)), (2, 30, 30, 48)),
        ("winograd", convolve, (8, 64, 64, 48)),
        ("attention", lambda x: nn.softmax(x @ x.mT) @ x, (2, 77, 128)),
        ("attention", lambda x: nn.softmax(x[:, :1] @ x.mT) @ x, (2, 77, 64)),
    ],
)
def test_no_sum_depends_on_unrolling(family, function, shape, monkeypatch):
    capabilities = replace(GPUS["mesa-rusticl-rx6700xt"], shuffle_extension="")
    host, node = anycl.get_device("numpy"), primitives.placeholder(shape, np.dtype(np.float32))
    monkeypatch.setattr("anycl.compiler.lowering.operands.matrix_unit", lambda *_: None)
    result = function(Array(node, host)).node
    steps = Lowering(host, capabilities, fold=True, precision="native").lower([node], [result]).steps
    texts = [step.source.text for step in steps if step.family == family]
    assert ("_lane(" in texts[0]) == (shape == (76, 80))
    assert not private_arrays(prelude(capabilities) + "\n".join(texts))
