"""Kernels that are wrong on purpose. test_oclgrind.py runs them, and expects all but the first to fail."""

import pytest

from anycl.runtime import KernelSource

BODIES = {
    "sound": "out[get_local_id(0)] = 1;",
    "stray": "out[get_local_id(0) + 1] = 1;",
    "racing": "out[0] = get_local_id(0);",
}


@pytest.mark.parametrize("name", BODIES)
def test_planted(real_device, name):
    launch = real_device.launch(
        KernelSource(name, f"kernel void {name}(global int *out) {{ {BODIES[name]} }}", 3)
    )
    buffer = real_device.allocate(12)
    launch.set_buffer(0, buffer)
    launch.resize(1)
    real_device.enqueue([launch])
    real_device.synchronize()
