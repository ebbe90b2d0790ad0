"""Capabilities and ranks, from the facts of real devices."""

from dataclasses import replace

import pytest

from anycl import DeviceError
from anycl.runtime import DeviceFacts, capabilities_of, prelude
from tests.runtime.known_devices import KNOWN, REFUSED, USABLE

RYZEN = DeviceFacts(
    "cpu-haswell-AMD Ryzen 7",
    "CPU",
    "AuthenticAMD",
    "Portable Computing Language",
    native_vector_width_float=16,
    simd="avx2",
)
# name: fp16, fp64, largest group, multiply-add, vendor, architecture
EXPECTED = {
    "amd-gcn-gfx803-rocm": (True, True, 256, "mad", "amd", "gfx803"),
    "amd-gcn-gfx90c-pal-windows": (True, True, 256, "mad", "amd", "gfx90c"),
    "amd-rdna-gfx1010-rocm": (True, True, 256, "mad", "amd", "gfx1010"),
    "apple-cpu-i7-8750h": (False, True, 1024, "a*b+c", "intel", "sse"),
    "apple-m4-pro": (False, False, 256, "a*b+c", "apple", "apple-m4"),
    "arm-mali-g52-bifrost": (True, False, 256, "a*b+c", "arm", "mali-g52"),
    "arm-mali-g610-valhall": (True, False, 1024, "a*b+c", "arm", "mali-lodx"),
    "arm-mali-t628-midgard": (True, True, 256, "a*b+c", "arm", "mali-t628"),
    "intel-iris-xe-neo": (True, False, 512, "a*b+c", "intel", "iris-xe"),
    "intel-uhd-gen9-neo": (True, True, 256, "a*b+c", "intel", "uhd"),
    # An AMD GPU, but of the embedded profile, where mad() may return anything.
    "mesa-rusticl-rx6700xt": (False, False, 1024, "a*b+c", "amd", "navi22"),
    "nvidia-geforce-940m": (False, True, 1024, "a*b+c", "nvidia", "geforce-940m"),
    "nvidia-rtx4070-laptop": (False, True, 1024, "a*b+c", "nvidia", "nvidia-geforce-rtx-4070-laptop-gpu"),
    "qualcomm-adreno-650": (True, False, 1024, "mad", "qualcomm", "adreno-650"),
}


@pytest.mark.parametrize("name", USABLE)
def test_capabilities_of_real_devices(name):
    got = capabilities_of(KNOWN[name])
    assert (
        got.fp16,
        got.fp64,
        got.max_group_size,
        got.multiply_add,
        got.vendor,
        got.architecture,
    ) == EXPECTED[name]
    assert got.uses_work_groups == (got.launch_work_limit is not None) == (KNOWN[name].type == "GPU")
    assert ("cl_khr_fp16" in prelude(got)) == EXPECTED[name][0]
    assert ("cl_khr_fp64" in prelude(got)) == EXPECTED[name][1]
    assert ("mad(" in prelude(got)) == (EXPECTED[name][3] == "mad")


@pytest.mark.parametrize(("name", "reason"), REFUSED.items())
def test_two_devices_are_refused_with_a_reason(name, reason):
    with pytest.raises(DeviceError, match=reason):
        capabilities_of(KNOWN[name])


def test_an_amd_cpu_does_not_take_the_amd_gpu_rules():
    got = capabilities_of(RYZEN)
    assert (got.vendor, got.multiply_add, got.uses_work_groups, got.vector_bytes) == (
        "amd",
        "a*b+c",
        False,
        32,
    )


@pytest.mark.parametrize(
    ("simd", "failed", "expected"),
    [
        ("avx512", (), (64, 32)),
        ("avx512", ("vectors_of_64_bytes",), (32, 32)),
        ("avx2", (), (32, 16)),
        ("sse", (), (16, 16)),
        ("neon", (), (16, 32)),
        ("", (), (16, 16)),
    ],
)
def test_the_compilers_target_outranks_the_width_that_pocl_reports(simd, failed, expected):
    got = capabilities_of(replace(RYZEN, simd=simd, failed_probes=failed))
    assert (got.vector_bytes, got.vector_registers) == expected


def test_extensions_are_whole_tokens():
    assert not capabilities_of(replace(RYZEN, extensions="cl_khr_fp16_extra cl_khr_fp64x")).fp16
    assert capabilities_of(replace(RYZEN, extensions=" a  cl_khr_fp16 ")).fp16


def test_a_claim_that_failed_its_probe_is_dropped():
    facts = replace(
        KNOWN["nvidia-rtx4070-laptop"], compute_capability=89, extensions="cl_khr_fp16 cl_khr_fp64"
    )
    sound = capabilities_of(facts)
    assert (sound.inline_ptx, sound.architecture, sound.loop_limit) == (89, "sm_89", None)
    failed = ("fp16", "fp64", "barriers", "inline_ptx", "global_offset", "long_loops")
    got = capabilities_of(replace(facts, failed_probes=failed))
    assert not (got.fp16 or got.fp64 or got.uses_work_groups or got.inline_ptx or got.launch_work_limit)
    assert got.loop_limit < 65535
    assert capabilities_of(replace(facts, platform_name="clvk")).inline_ptx == 0


def test_the_multiply_add_form_can_be_forced():
    assert "fma(" in prelude(capabilities_of(RYZEN, multiply_add="fma"))
    forced = capabilities_of(KNOWN["amd-rdna-gfx1010-rocm"], multiply_add="a * b + c")
    assert forced.multiply_add_forms == (forced.multiply_add,) == ("a*b+c",)
    with pytest.raises(DeviceError, match="ANYCL_MULTIPLY_ADD is 'fast'"):
        capabilities_of(RYZEN, multiply_add="fast")


def test_the_order_of_preference():
    best_first = [
        KNOWN["amd-rdna-gfx1010-rocm"],
        KNOWN["mesa-rusticl-rx6700xt"],
        KNOWN["intel-iris-xe-neo"],
        DeviceFacts("Xeon Phi", "ACCELERATOR"),
        RYZEN,
        DeviceFacts("DSP", "CUSTOM"),
    ]
    emulators = [
        DeviceFacts("Oclgrind Simulator", "GPU", host_unified_memory=False),
        DeviceFacts("Intel(R) FPGA Emulation Device", "ACCELERATOR"),
        DeviceFacts("llvmpipe (LLVM 15.0.6, 256 bits)", "GPU"),
    ]
    assert sorted(emulators + best_first[::-1], key=lambda facts: facts.rank) == best_first + emulators
    assert {facts.kind for facts in emulators} == {"cpu"}


@pytest.mark.parametrize("platforms", [("AMD", "NVIDIA CUDA"), ("NVIDIA CUDA", "AMD"), ("AMD", "AMD")])
@pytest.mark.parametrize("smaller", [{"global_mem_size": 2 << 30}, {"max_compute_units": 8}])
def test_of_two_gpus_of_one_tier_the_larger_comes_first(platforms, smaller):
    large = replace(KNOWN["amd-rdna-gfx1010-rocm"], platform_name=platforms[0])
    assert large.rank < replace(large, platform_name=platforms[1], **smaller).rank
