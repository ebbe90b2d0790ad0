"""Concatenations, rolls and borders take no launches of their own."""

import numpy as np
import pytest

import anycl
import anycl.array as xp
from anycl.array import nn
from tests.comparing import Compiled, check, random, weights
from tests.onnx.graphs import assert_near_peak, parsed, peer
from tests.onnx.networks import densenet

STILL = {"strides": (1, 1), "dilations": (1, 1)}


def conv(x, filters=16, seed=0):
    kernel = weights(filters, x.shape[1], 3, 3, seed=seed)
    return xp.maximum(nn.conv(x, kernel, pads=[(1, 1)] * 2, **STILL), 0)


def image(x):
    """Channels last in memory, as between a network's layers."""
    return xp.permute_dims(x, (0, 3, 1, 2))


def result(x):
    return xp.permute_dims(x, (0, 2, 3, 1))


def launches(function, device, *inputs, **options):
    """Without those that add up the pieces of a split product, which depend on the device's size."""
    return [step for step in check(function, device, *inputs, **options).steps if step != "reduce"]


@pytest.mark.parametrize("nested", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_dense_block_copies_nothing(opencl_device, nested):
    model, x = densenet(16, (3, 3), 32, nested), random(2, 3, 32, 32)
    loaded = anycl.load(model, device=opencl_device)
    assert_near_peak(loaded.run(x).values(), peer(model).run(None, {"pixel_values": x}), 1e-5)
    steps = [step.name for step in loaded.explain(x).steps if step.name != "reduce"]
    # A GPU's product does the norm and ReLU as it loads its operand.
    layer = ["matmul", "conv"] if opencl_device.capabilities.uses_work_groups else ["map", "matmul", "conv"]
    assert steps[steps.index("pool") :] == ["pool", *layer * 3, *layer[:-1], "pool", *layer * 3, "matmul"]


def test_branches_write_into_nested_concatenations(real_device):
    def inception(x):
        x = image(x)
        inner = xp.concat([conv(x, seed=1), conv(x, seed=2)], axis=1)
        return result(xp.concat([conv(x), inner, conv(inner)], axis=1))

    assert launches(inception, real_device, random(2, 4, 4, 16)) == ["conv"] * 4


def test_halves_of_a_split_are_joined_where_they_lie(real_device):
    def block(x):
        both = conv(image(x), 32)
        first, second = both[:, :16], both[:, 16:]
        third = second + conv(second)
        return result(xp.concat([first, second, third, conv(third)], axis=1))

    assert launches(block, real_device, random(2, 4, 4, 16)) == ["conv"] * 3


def test_a_skip_connection_and_an_enlarged_image_meet_in_one_buffer(opencl_device):
    def u_net(x):
        skip = conv(image(x))
        small = nn.pool(skip, "max", window=(2, 2), strides=(2, 2), dilations=(1, 1), pads=[(0, 0)] * 2)
        batch, height, width, channels = result(small).shape
        repeated = xp.broadcast_to(result(small)[:, :, None, :, None], (batch, height, 2, width, 2, channels))
        large = image(xp.reshape(repeated, (batch, 2 * height, 2 * width, channels)))
        return result(conv(xp.concat([large, skip], axis=1)))

    compiled = check(u_net, opencl_device, random(2, 4, 4, 16), labels=[["batch"]])
    assert [step for step in compiled.steps if step != "reduce"] == ["conv", "pool", "map", "conv"]
    compiled.check(random(3, 4, 4, 16))


def test_parts_that_belong_to_several_concatenations(real_device):
    def function(x):
        a, b, c = (xp.exp(x * scale) for scale in (0.1, 0.2, 0.3))
        pair = xp.concat([a, b])
        joined = [
            pair,
            xp.concat([pair, c]),
            xp.concat([pair, a, pair]),
            xp.concat([c, b]),
            xp.concat([a, b], axis=1),
        ]
        return [*joined, a, xp.reshape(b, (-1,)) + 1]

    check(function, real_device, random(3, 8), labels=[["rows"]]).check(random(5, 8))


def test_copies_of_one_shape_share_a_launch(opencl_device):
    def rotate_half(x):
        return xp.concat([-x[:, 16:], x[:, :16]], axis=1)

    assert launches(rotate_half, opencl_device, random(6, 32)) == ["map"]


def test_shifted_windows_are_cut_in_one_launch(opencl_device):
    def windows(x):
        padded = nn.pad(x, [(0, 0), (0, -x.shape[1] % 4), (0, 2), (0, 0)])
        rolled = xp.roll(padded, (-2, -2), axis=(1, 2))
        return xp.permute_dims(xp.reshape(rolled, (2, -1, 4, 2, 4, 16)), (0, 1, 3, 2, 4, 5))

    assert launches(windows, opencl_device, random(2, 7, 6, 16)) == ["map"]


def test_a_roll_of_any_length_joins_its_reader(opencl_device):
    def function(x):
        return xp.sum(xp.roll(x + xp.arange(x.shape[0])[:, None], 3, axis=0) * x, axis=1)

    compiled = check(function, opencl_device, random(9, 16), labels=[["rows"]]).check(random(14, 16))
    assert compiled.steps == ["reduce"]


@pytest.mark.parametrize(
    ("reduction", "value"), [("sum", 0), pytest.param("max", -np.inf, marks=pytest.mark.slow), ("max", 0)]
)
def test_a_pool_reads_its_own_border(opencl_device, reduction, value):
    def function(x):
        padded = nn.pad(image(x), [(0, 0), (0, 0), (3, 1), (0, 2)], value)
        return result(nn.pool(padded, reduction, window=(3, 3), pads=[(0, 1)] * 2, **STILL))

    x = random(1, 4, 4, 16)
    compiled = check(function, opencl_device, x)
    padded = np.pad(x, [(0, 0), (3, 2), (0, 3), (0, 0)], constant_values=value)[:, :-1, :-1]
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    np.testing.assert_allclose(
        compiled.run(x)[0][:, :-1, :-1], getattr(windows, reduction)((4, 5)), atol=1e-5
    )
    assert compiled.steps == ["pool"]


@pytest.mark.parametrize(
    ("shape", "mode", "pads", "copies"),
    [
        ((2, 9, 16), "constant", [0, 0, 2, 0, 0, 0], 0),
        ((2, 4, 4, 16), "reflect", [0, 0, 1, 1, 0, 0, 1, 1], 1),
    ],
)
def test_a_padded_convolution(real_device, shape, mode, pads, copies):
    axes = list(range(1, len(shape) - 1))
    text = f"""g (float{list(shape)} x) => (y) {{
        t = Transpose<perm={[0, len(shape) - 1, *axes]}>(x) p = Pad<mode="{mode}">(t, pads) c = Conv(p, w)
        y = Transpose<perm={[0, *[axis + 1 for axis in axes], 1]}>(c)
    }}"""
    model, x = parsed(text, pads=pads, w=random(16, 16, *[3] * len(axes))), random(*shape)
    loaded = anycl.load(model, device=real_device)
    assert_near_peak(loaded.run(x).values(), peer(model).run(None, {"x": x}), 1e-5)
    assert [step.name for step in loaded.explain(x).steps if step.name != "reduce"] == ["map"] * copies + [
        "conv"
    ]


def test_a_border_whose_value_is_also_stored(real_device):
    text = "g (float[n,4] x) => (z, y) {p = Pad(x, pads) s = Shape(p) z = ConstantOfShape(s) y = Add(p, z)}"
    model, x = parsed(text, pads=[1, 0, 2, 0]), random(3, 4)
    zeros, padded = anycl.load(model, device=real_device).run(x).values()
    np.testing.assert_array_equal(padded, np.pad(x, [(1, 2), (0, 0)]))
    assert zeros.shape == padded.shape and not zeros.any()


def random_joins(library, x, seed):
    """The last few of a run of joins, moves and arithmetic on NumPy or on anycl."""
    generator, values = np.random.default_rng(seed), [x]
    for _ in range(10):
        y = values[-1 - generator.integers(min(len(values), 3))]
        axis, amount = int(generator.integers(3)), int(generator.integers(1, 4))
        others = [other for other in values if np.delete(np.equal(other.shape, y.shape), axis).all()]
        pads = [tuple(map(int, generator.integers(0, 3, 2) * generator.integers(2))) for _ in range(3)]
        parts = [others[number] for number in generator.integers(len(others), size=amount)]
        places = library.asarray(generator.integers(y.shape[axis], size=y.shape[axis]))
        match generator.integers(9):
            case 0 | 1:
                y = library.concat([y, *parts], axis=axis)
            case 2:
                y = library.roll(y, amount, axis=axis)
            case 3:
                y = np.pad(y, pads, constant_values=7) if library is np else nn.pad(y, pads, 7)
            case 4:
                y = library.take(y, places, axis=axis)
            case 5:
                y = library.flip(library.moveaxis(y, axis, 0), axis=1)
            case 6:
                y = library.sum(y, axis=axis, keepdims=True, dtype=y.dtype)
            case 7:
                y = library.reshape(y, (y.shape[1], y.shape[0], y.shape[2]))
            case _:
                y = y // 3 + library.arange(y.shape[2], dtype=y.dtype)
        values.append(y)
    return values[-1], values[-2], values[5] * 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_joins(opencl_device, seed):
    x = random(3, 4, 8, dtype=np.int32)
    compiled = Compiled(lambda x: random_joins(xp, x, seed), opencl_device)
    for found, expected in zip(compiled.run(x), random_joins(np, x, seed), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_result_is_stored_in_the_order_that_its_reshapes_need(real_device):
    def joined_heads(x):
        heads = xp.permute_dims(x @ x.mT, (1, 0, 2))
        return xp.sum(xp.reshape(heads, (16, 48)), axis=1)[:, None] + xp.reshape(heads, (1, 16, 48))

    assert launches(joined_heads, real_device, random(3, 16, 8)).count("map") <= 1
