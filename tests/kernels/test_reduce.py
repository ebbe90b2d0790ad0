import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from tests.comparing import assert_close, check, random


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((7, 133), 1),
        ((133, 37), 0),
        ((5, 6, 8), (0, 2)),
        ((40, 3), 1),
        ((2, 49, 64), 1),
        ((70001,), 0),
        ((9000, 4), 0),
    ],
)
def test_sums_with_a_source_and_an_epilogue(opencl_device, shape, axis):
    check(lambda x: xp.sqrt(xp.sum(x * x, axis=axis)) + 1, opencl_device, random(*shape))


def test_nan_spreads_through_maxima(opencl_device):
    x = random(6, 50)
    x[1, 49] = x[4, 0] = np.nan
    check(lambda x: (xp.max(x, axis=1), xp.min(x, axis=0), xp.argmax(x, axis=1)), opencl_device, x)


def test_integers_and_bools(opencl_device):
    check(
        lambda x: (xp.min(x, axis=1), xp.any(x > 8, axis=0), xp.prod(x[:, :5], axis=1)),
        opencl_device,
        random(9, 21, dtype=np.int8),
    )


def test_empty_reductions_give_the_identity(opencl_device):
    check(lambda x: (xp.sum(x, axis=0), xp.prod(x, axis=1), xp.all(x > 0)), opencl_device, random(0, 3))


def test_halves_are_summed_as_floats(opencl_device):
    check(lambda x: xp.mean(x), opencl_device, np.full(4096, 100, np.float16), tolerance=0)


@pytest.mark.parametrize("columns", [3, 130, 384, 9001])
def test_softmax_and_normalization(opencl_device, columns):
    def function(x, shift):
        return nn.softmax(x * 3 + shift), nn.normalize(x + 100, 1, 1e-5) * shift

    compiled = check(function, opencl_device, random(5, columns), random(columns), tolerance=1e-4)
    assert compiled.steps == ["softmax", "normalize"]


def test_softmax_of_masked_rows_along_another_axis(opencl_device):
    x = random(20, 6)
    x[:, 1], x[3:, 2], x[5, 3] = -np.inf, -3e38, np.nan
    check(lambda x: nn.softmax(x, 0), opencl_device, x)


@pytest.mark.large
def test_very_long_rows_are_spread_over_the_device(real_device):
    compiled = check(
        lambda x: (nn.softmax(x), nn.normalize(x, 1, 1e-5, center=False)), real_device, random(1, 70000)
    )
    assert set(compiled.steps) == {"reduce", "map"}


@pytest.mark.parametrize(
    ("reduction", "channels", "window", "strides", "dilations"),
    [
        ("max", 16, (3, 3), (2, 2), (1, 1)),
        ("sum", 5, (2, 3), (1, 2), (2, 1)),
        ("max", 2, (1, 17), (1, 1), (1, 1)),
    ],
)
def test_pooling(opencl_device, reduction, channels, window, strides, dilations):
    placement = {"window": window, "strides": strides, "dilations": dilations, "pads": [(0, 1), (1, 1)]}
    check(lambda x: nn.pool(x, reduction, **placement) * 2, opencl_device, random(2, channels, 7, 19))


@pytest.mark.sweep(every=2)
@pytest.mark.parametrize(("channels", "side", "stride"), [(21, 3, 1), (16, 5, 2)])
def test_a_depthwise_convolution_added_in_place(opencl_device, channels, side, stride):
    """A ragged last vector may be stored twice, but not where that would add it twice."""
    placement = {"strides": (1, stride), "dilations": (1, 1), "pads": [(1, 0), (side - 1, 0)]}

    def convolved(x, taps):
        return xp.moveaxis(nn.conv(xp.moveaxis(x, 3, 1), taps, groups=channels, **placement), 1, 3)

    def added(total, x, taps):
        total += convolved(x, taps)
        return total

    x, taps = random(2, 3, 19, channels), random(channels, 1, 2, side)
    (once,) = check(convolved, opencl_device, x, taps).run(x, taps)
    arrays = [xp.asarray(value, device=opencl_device) for value in (once, x, taps)]
    assert_close(np.asarray(anycl.jit(added)(*arrays)), 2 * once)
