"""Tiny kernels for the processes that tests start."""

import numpy as np

import anycl
from anycl.runtime import KernelSource


def run(*numbers):
    """Build and check a kernel for each number. Gives how many this process has built from source."""
    device = anycl.get_device()
    sources = [
        KernelSource(f"put{n}", f"kernel void put{n}(global int *out) {{ *out = {n}; }}", 1) for n in numbers
    ]
    device.build(sources)
    for number, source in zip(numbers, sources, strict=True):
        buffer, launch, result = device.allocate(4), device.launch(source), np.zeros(1, np.int32)
        launch.set_buffer(0, buffer)
        launch.resize(1)
        device.enqueue([launch])
        device.download(buffer, result)
        assert result[0] == number
    return device.stats().builds
