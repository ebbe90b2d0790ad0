"""What Apple's driver does differently, acted out on the device that is here."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import anycl.array as xp
from anycl.errors import DeviceError
from anycl.runtime import KernelSource, OpenCLDevice, capabilities_of
from tests.comparing import check, random
from tests.conftest import device_named
from tests.runtime.known_devices import KNOWN


def test_only_apple_silicon_counts_in_ticks():
    in_ticks = {
        name
        for name, facts in KNOWN.items()
        if not facts.refusal and capabilities_of(facts).profiling_tick > 1e-9
    }
    assert in_ticks == {"apple-m4-pro"}
    under_mesa = replace(KNOWN["apple-m4-pro"], platform_name="rusticl")
    assert capabilities_of(under_mesa).profiling_tick == 1e-9


def test_ticks_become_seconds(real_device, monkeypatch):
    from anycl.runtime import stream

    tick = capabilities_of(KNOWN["apple-m4-pro"]).profiling_tick
    capabilities = replace(real_device.capabilities, profiling_tick=tick)
    device = OpenCLDevice(real_device.handle, real_device.facts, capabilities)
    launch = device.launch(KernelSource("idle", "kernel void idle() {}", 1))
    launch.resize(1)
    ticks = {stream.cl.profiling_info.START: 1000, stream.cl.profiling_info.END: 24_001_000}
    monkeypatch.setattr(stream, "enqueue_kernel", lambda _: SimpleNamespace(get_profiling_info=ticks.get))
    assert device.time([launch]) == [pytest.approx(1)]


@pytest.fixture
def refusing(real_device, monkeypatch):
    """Gives a new GPU whose driver builds any product, but refuses to create one with a larger group."""
    from anycl.runtime.opencl import error_of
    from anycl.runtime.programs import Programs

    gpu = real_device if real_device.capabilities.uses_work_groups else device_named("opencl-gpu-form")
    capabilities, created, refused = replace(gpu.capabilities, max_group_size=32), Programs._created, []

    def refuse(*_):
        raise error_of("clCreateKernel", -48)

    def device(largest_group):
        def create(programs, program, source):
            with monkeypatch.context() as driver:
                if source.name.startswith("matmul") and source.group_size > largest_group:
                    refused.append(source.group_size)
                    driver.setattr("anycl.runtime.programs.Kernel", refuse)
                return created(programs, program, source)

        monkeypatch.setattr(Programs, "_created", create)
        return OpenCLDevice(gpu.handle, gpu.facts, capabilities), refused

    return device


@pytest.mark.large
def test_a_kernel_that_is_refused_at_creation_gives_way_to_a_smaller_one(refusing):
    device, refused = refusing(4)
    assert "8x8x4" in check(xp.matmul, device, random(40, 24), random(24, 40)).report.steps[0].description
    assert refused == [16]


@pytest.mark.large
def test_a_driver_that_refuses_the_smallest_kernel_is_an_error(refusing):
    device, refused = refusing(0)
    with pytest.raises(DeviceError, match=r"refuses it.*INVALID_KERNEL"):
        check(xp.matmul, device, random(40, 24), random(24, 40))
    assert refused == [16, 4, 1]
