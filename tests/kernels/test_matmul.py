import numpy as np
import pytest

import anycl.array as xp
from anycl.array import nn
from anycl.graph import primitives
from tests.comparing import Compiled, assert_close, check, random, weights


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(32, 64, 64), (37, 141, 67), (5, 3, 2), (1, 70, 33), (33, 70, 1)]
)
def test_products_of_any_size(opencl_device, rows, depth, columns):
    a, b = random(rows, depth), random(depth, columns)
    (found,) = Compiled(xp.matmul, opencl_device).run(a, b)
    assert_close(found, (a.astype(float) @ b).astype(np.float32))


@pytest.mark.parametrize("size", [16, 19])
def test_transposed_and_batched_operands(opencl_device, size):
    check(lambda a, b: a.mT @ b.mT, opencl_device, random(2, 1, 24, size), random(3, size + 4, 24))


@pytest.mark.large
def test_a_long_depth_and_few_outputs(opencl_device):
    check(lambda a, b: xp.tanh(a @ b / 50), opencl_device, random(4, 4100), random(4100, 8))


def test_bias_activation_and_residual_join_the_product(opencl_device):
    def layer(x, residual):
        return nn.gelu(x @ weights(24, 40) + weights(40)) + residual

    assert check(layer, opencl_device, random(2, 9, 24), random(2, 9, 40)).steps == ["matmul"]


def test_an_epilogue_that_gathers_and_transposes(opencl_device):
    def function(x, table, index):
        return (x @ weights(8, 12) + xp.take(table, index)).T

    inputs = random(7, 8), random(10), random(7, 12, dtype=np.int64)
    assert check(function, opencl_device, *inputs).steps == ["matmul"]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-14), (np.int64, 0)])
def test_other_types(opencl_device, dtype, tolerance):
    check(
        xp.matmul, opencl_device, random(9, 20, dtype=dtype), random(20, 12, dtype=dtype), tolerance=tolerance
    )


def test_narrow_integers_sum_in_32_bits(opencl_device):
    def function(x):
        return x.like(primitives.matmul(x.node, weights(40, 12, dtype=np.int8).node, np.dtype(np.int32)))

    check(function, opencl_device, random(9, 40, dtype=np.uint8) * 25)


def test_an_infinity_stays_in_its_own_row_and_column(opencl_device):
    a, b = random(37, 141), random(141, 67)
    a[36, 140], b[0, 66] = np.inf, np.nan
    check(xp.matmul, opencl_device, a, b)


def test_empty_products(opencl_device):
    check(lambda a, b: (a @ b + 1, b @ b.T), opencl_device, random(3, 0), random(0, 4))


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "window", "strides", "dilations"),
    [
        (16, 32, 1, (3, 3), (1, 1), (1, 1)),
        (3, 10, 1, (5, 5), (2, 2), (1, 1)),
        (3, 10, 1, (3, 4), (1, 4), (1, 1)),
        (1, 6, 1, (2, 4), (2, 2), (2, 1)),
        (36, 12, 2, (2, 3), (1, 2), (2, 1)),
        (160, 8, 1, (1, 1), (2, 2), (1, 1)),
        (16, 16, 16, (3, 3), (2, 1), (1, 1)),
        (3, 6, 3, (3, 2), (1, 1), (1, 2)),
        (4, 4, 1, (3,), (2,), (3,)),
        (2, 4, 1, (2, 2, 2), (1, 1, 1), (1, 1, 1)),
    ],
)
def test_convolutions(opencl_device, channels, filters, groups, window, strides, dilations):
    placement = {"strides": strides, "dilations": dilations, "pads": [(1, 2), (2, 0), (0, 1)][: len(window)]}

    def layer(x):
        result = nn.conv(x, weights(filters, channels // groups, *window), groups=groups, **placement)
        return xp.maximum(result + weights(filters, *[1] * len(window)), 0)

    check(layer, opencl_device, random(2, channels, *(6, 7, 3)[: len(window)]))


def test_a_strided_convolution_of_few_channels_in_float16(opencl_device):
    def layer(x):
        return nn.conv(x, weights(8, 2, 7, 7), strides=(2, 2), dilations=(1, 1), pads=[(3, 3), (3, 3)])

    check(layer, opencl_device, random(2, 2, 10, 13), precision="float16", tolerance=2e-3)


@pytest.mark.large
def test_winograd(opencl_device):
    def layer(x):
        result = nn.conv(x, weights(48, 64, 3, 3), strides=(1, 1), dilations=(1, 1), pads=[(1, 1), (0, 2)])
        return xp.maximum(result + weights(48, 1, 1), 0)

    # A GPU needs enough work for each of its compute units to pay for two more launches.
    images = opencl_device.capabilities.compute_units // 4 + 1
    assert check(layer, opencl_device, random(images, 64, 26, 27)).steps.count("winograd") == 2


def test_weights_that_are_inputs(opencl_device):
    placement = {"strides": (2, 2), "dilations": (1, 1), "pads": [(1, 0), (0, 1)], "groups": 2}
    check(
        lambda x, w: nn.conv_transpose(x, w, **placement),
        opencl_device,
        random(1, 6, 4, 5),
        random(6, 2, 3, 3),
    )


@pytest.mark.large
@pytest.mark.parametrize("needed", ["lower", "upper"])
def test_tiles_outside_a_needed_triangle_are_skipped(opencl_device, needed):
    a = random(600, 48)
    compiled = Compiled(lambda a: a.like(primitives.matmul(a.node, a.T.node, needed=needed)), opencl_device)
    (found,) = compiled.run(a)
    right = np.isclose(found, a @ a.T, atol=1e-4)
    assert right[np.tri(600, dtype=bool) if needed == "lower" else np.tri(600, dtype=bool).T].all()
    assert right.mean() < 0.75
