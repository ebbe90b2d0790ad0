"""Ten thousand runs over changing shapes leave memory flat, on the host and on the device."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import anycl
from tests.portability.small_model import expected_output, small_model, tokens


def resident_bytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) << 10


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_ten_thousand_runs_leave_memory_flat(any_device):
    model, x = anycl.load(small_model(), device=any_device), tokens(700)
    expected, random = expected_output(x), np.random.default_rng(0)

    def measure_after(lengths):
        for rows in lengths:
            np.testing.assert_allclose(model.run({"x": x[:rows]})["y"][-1], expected[rows - 1], atol=1e-5)
        model.run({"x": x})
        gc.collect()
        stats = any_device.stats()
        held = any_device.open().stream.pool.bytes_free if any_device.kind != "numpy" else 0
        return np.array([stats.bytes_in_use, stats.builds, held, sys.getallocatedblocks(), resident_bytes()])

    # Some 480 lengths are new to the measured runs, so a plan or a buffer kept for each would show. Bounded
    # caches of size arithmetic keep four objects for each, while a leak in a run would keep 10,000.
    before = measure_after([*range(1, 64), *range(64, 700, 4)])
    after = [measure_after(random.integers(1, 701, 2500)) for _ in range(4)]
    in_use, builds, pooled, objects, _ = after[-1] - before
    assert (in_use, builds) == (0, 0)
    assert pooled < 1 << 20 and objects < 5000
    # The driver's threads take memory at moments of their own, but a leak would show in every quarter.
    assert np.diff([before, *after], axis=0)[:, -1].min() < 512 << 10
