import dataclasses
import os

import pytest

from anycl.runtime import disk_cache
from tests.conftest import device_named


@pytest.fixture(autouse=True)
def own_results(tmp_path, monkeypatch):
    """An empty folder of results, beside the kernels that other tests have built."""
    shared, own = disk_cache.directory(), tmp_path / "cache"
    own.mkdir()
    for folder in shared.iterdir() if shared.exists() and os.name == "posix" else ():
        if folder.name != "tuning":
            (own / folder.name).symlink_to(folder)
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(own))


@pytest.fixture
def gpu(real_device):
    """A device with so little local memory that it has few tiles to try."""
    device = real_device if real_device.capabilities.uses_work_groups else device_named("opencl-gpu-form")
    return device.simulating(dataclasses.replace(device.capabilities, local_memory=14000))
