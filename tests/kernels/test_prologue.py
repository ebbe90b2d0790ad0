"""A GPU's product does light element-wise work on its left operand as it loads it."""

import numpy as np
import pytest

import anycl.array as xp
from anycl.kernels import tile_selection
from tests.comparing import check, random, weights
from tests.conftest import device_named

pytestmark = pytest.mark.gpu_form


@pytest.fixture
def gpu(real_device):
    return real_device if real_device.capabilities.uses_work_groups else device_named("opencl-gpu-form")


def normed(x, v):
    # Past the end of the depth this would be infinite, and spoil the sums.
    return xp.maximum(1 / x[:, 4:] * v + weights(x.shape[1] - 4), 0) @ weights(x.shape[1] - 4, 24)


def test_a_norm_and_relu_take_no_launch(gpu):
    compiled = check(normed, gpu, random(37, 40), np.abs(random(36)), labels=[["rows"], []])
    assert compiled.check(random(9, 40), random(36)).steps == ["matmul"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "operand",
    [
        lambda x: x * x[:, :1],  # a vector along the rows
        lambda x: xp.exp(x),
        lambda x: x[:, 1:-3] + 1,
        lambda x: x.T + 1,
    ],
)
def test_other_work_is_stored_first(gpu, operand):
    def function(x):
        return operand(x) @ weights(operand(x).shape[1], 8)

    assert check(function, gpu, random(8, 8)).steps == ["map", "matmul"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["teams", "shuffles", "split_k"])
def test_every_kind_of_tile(gpu, monkeypatch, kind):
    if kind == "shuffles" and not (gpu.capabilities.inline_ptx or gpu.capabilities.shuffle_extension):
        pytest.skip("the device has no sub-groups")

    def choose(chooser, extents):
        fitting = (
            tile
            for tile in chooser.tiles
            if (tile.teams > 1, tile.shuffles) == (kind == "teams", kind == "shuffles")
        )
        return next(fitting), 2 if kind == "split_k" else 1

    monkeypatch.setattr(tile_selection, "choose", choose)
    assert "map" not in check(normed, gpu, random(37, 136), np.abs(random(132))).steps
