"""Kernels are chosen and generated from each real device's facts, then compiled by clang and run here."""

import dataclasses
import functools
import shutil
import subprocess

import numpy as np
import pytest

import anycl.array as xp
from anycl.cli.self_test import CHECKS, self_test
from anycl.runtime import OpenCLDevice, capabilities_of, prelude
from tests.conftest import missing
from tests.runtime.known_devices import KNOWN, USABLE

pytestmark = pytest.mark.large


@pytest.fixture
def sources(monkeypatch):
    """Every kernel that is made ready to launch."""
    seen, launch = {}, OpenCLDevice.launch

    def record(device, source):
        seen[source.name] = source
        return launch(device, source)

    monkeypatch.setattr(OpenCLDevice, "launch", record)
    return seen.values()


@functools.cache
def clang_errors(text, extensions):
    """What clang says of OpenCL C 1.2 with only these extensions. A stray double is an error."""
    if not shutil.which("clang"):
        missing("needs clang")
    switches = ",".join(["-all", *(f"+{extension}" for extension in extensions)])
    language = ["-x", "cl", "-cl-std=CL1.2", "-target", "spir64", "-Xclang", f"-cl-ext={switches}"]
    # The full header, since clang's quicker built-in declarations tie vload_half to cl_khr_fp16.
    header = ["-cl-no-stdinc", "-include", "opencl-c.h"]
    strictness = ["-fsyntax-only", "-Werror", "-Wno-unused", "-Wno-parentheses"]
    run = subprocess.run(
        ["clang", *language, *header, *strictness, "-"], input=text, capture_output=True, text=True
    )
    return run.stderr if run.returncode else ""


@pytest.mark.parametrize("body", ["double y = *x;", "*x *= 0.1;", "half y = *x;"])
def test_clang_catches_what_a_device_lacks(body):
    text = f"kernel void f(global float *x) {{ {body} }}"
    pragmas = prelude(capabilities_of(KNOWN["amd-rdna-gfx1010-rocm"]))
    assert clang_errors(text, ())
    assert not clang_errors(pragmas + text, ("cl_khr_fp16", "cl_khr_fp64"))


@pytest.mark.sweep
@pytest.mark.parametrize("name", USABLE)
def test_a_real_devices_kernels(real_device, sources, name):
    facts = KNOWN[name]
    capabilities = capabilities_of(facts)
    device = real_device.simulating(capabilities)
    assert [outcome for outcome in self_test(device) if not outcome.passed] == []
    assert device.stats().host_steps == 0
    assert len(sources) >= len(CHECKS) - 1
    for source in sources:
        assert source.group_size <= min(facts.max_work_group_size, facts.max_work_item_sizes[0])
        assert device.describe(source).local_memory <= facts.local_mem_size
        assert 8 * device.launch(source).kernel.num_args <= facts.max_parameter_size
    if name == "apple-cpu-i7-8750h":  # whose kernels with a barrier run only in groups of one
        assert {source.group_size for source in sources} == {1}
    text = prelude(capabilities) + "\n".join(source.text for source in sources)
    extensions = [
        extension for extension in facts.extensions.split() if "fp" in extension or "atomics" in extension
    ]
    errors = clang_errors(text, tuple(sorted(extensions)))
    assert not errors, errors


@pytest.mark.slow
@pytest.mark.parametrize(("group", "local_memory"), [(1, 1 << 10), (8, 4 << 10)])
def test_tiny_groups_and_local_memory(real_device, sources, group, local_memory):
    limits = {
        "max_group_size": group,
        "local_memory": local_memory,
        "launch_work_limit": 500,
        "compute_units": 1,
    }
    device = real_device.simulating(dataclasses.replace(capabilities_of(KNOWN["apple-m4-pro"]), **limits))
    assert [outcome for outcome in self_test(device) if not outcome.passed] == []
    assert max(source.group_size for source in sources) <= group
    assert device.stats().launches > 2 * len(sources)  # long work was split


def test_float64_without_the_feature_runs_on_the_host_with_one_warning(real_device, caplog):
    device = real_device.simulating(
        dataclasses.replace(real_device.capabilities, fp64=False, vendor="no float64")
    )
    x = xp.asarray(np.full(100, 1 + 2**-40), device=device)
    for result, expected in ((x * 3, 3 + 3 * 2**-40), (xp.sum(x[:64]), 64 + 2**-34)):
        assert result.dtype == np.float64 and (np.asarray(result) == expected).all()
    assert device.stats().host_steps >= 2
    assert len(caplog.records) == 1 and "float64" in caplog.text


def test_many_inputs_fit_the_argument_limit(real_device, sources):
    device = real_device.simulating(dataclasses.replace(real_device.capabilities, max_argument_bytes=256))
    arrays = [xp.asarray(np.full(3, number, np.float32), device=device) for number in range(40)]
    np.testing.assert_array_equal(np.asarray(xp.concat(arrays)), np.arange(40).repeat(3))
    np.testing.assert_array_equal(np.asarray(sum(arrays)), [780] * 3)
    assert max(device.launch(source).kernel.num_args for source in list(sources)) * 8 <= 256
