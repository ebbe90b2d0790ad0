"""The GPU forms with sub-group shuffles. `.ci/drivers intel` runs these where no GPU has them."""

from dataclasses import replace

import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.kernels import tile_selection as choice
from anycl.runtime import OpenCLDevice
from anycl.runtime.capabilities import SHUFFLE_FUNCTIONS
from anycl.runtime.discovery import checks
from tests.comparing import check, random, weights


@pytest.fixture(params=SHUFFLE_FUNCTIONS)
def extension(request, real_device):
    if not real_device.facts.has_extension(request.param) or real_device.facts.driver == "pocl":
        pytest.skip(f"needs {request.param}")
    return request.param


def test_the_probe_accepts_the_extension(real_device, extension):
    as_gpu = replace(real_device.facts, type="GPU", extensions=extension)
    failed = checks.failed_features(real_device.queue.context, real_device.handle, as_gpu)
    assert failed == list(real_device.facts.failed_probes)


@pytest.mark.parametrize("columns", [7, 130, 3001])
def test_teams_fold_by_shuffles(real_device, extension, columns, monkeypatch):
    limits = {"uses_work_groups": True, "max_group_size": 256, "shuffle_extension": extension}
    device, texts, launch = (
        real_device.simulating(replace(real_device.capabilities, **limits)),
        [],
        OpenCLDevice.launch,
    )
    monkeypatch.setattr(
        OpenCLDevice, "launch", lambda self, source: texts.append(source.text) or launch(self, source)
    )
    x = random(5, columns)
    x[3, -1] = np.nan
    check(
        lambda x: (nn.softmax(x), nn.normalize(x, 1, 1e-5), xp.sum(x, axis=1), xp.max(x, axis=1)), device, x
    )
    assert sum("SUB_GROUP_SHUFFLE_XOR" in text for text in texts) >= 2


@pytest.mark.parametrize("columns", [64, 128])
def test_the_tiles_that_shuffle(real_device, extension, columns, monkeypatch):
    limits = {"uses_work_groups": True, "max_group_size": 256, "shuffle_extension": extension}
    device = real_device.simulating(replace(real_device.capabilities, **limits))

    def shuffling(chooser, extents):
        return next(tile for tile in chooser.tiles if tile.shuffles and tile.columns == columns), 1

    def function(a, b, images):
        window = {"strides": (1, 2), "dilations": (1, 1), "pads": [(1, 1), (0, 1)]}
        return a @ b, b.T @ a.T, nn.conv(images, weights(10, 8, 3, 3), **window)

    monkeypatch.setattr(choice, "choose", shuffling)
    report = check(function, device, random(70, 37), random(37, 131), random(2, 8, 9, 9)).report
    assert sum(step.description.endswith("g1]") for step in report.steps) == 3
