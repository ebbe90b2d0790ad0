import numpy as np
import pytest

import anycl
from tests.onnx.operators.oracle import (
    assert_close,
    check,
    expected_of,
    floats,
    integers,
    one_node,
    pick,
    run,
    sizes,
    trials,
)

TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def scales_of(*factors):
    return np.array(factors, np.float32)


def test_nearest_with_ties_in_any_rank_and_type(device):
    for random in trials(device, 150):
        shape = sizes(random, random.integers(1, 5), 2, 9)
        x = pick(
            random,
            floats(random, *shape),
            integers(random, np.uint8, *shape),
            integers(random, np.int32, *shape),
        )
        # Scales that float32 holds exactly, as ONNX Runtime's rounding breaks other ties at random.
        scales = scales_of(*[pick(random, 0.5, 0.75, 1, 1.5, 2, 3, 4) for _ in shape])
        transformation = pick(random, *TRANSFORMATIONS[:2], *TRANSFORMATIONS[3:])
        options = {"coordinate_transformation_mode": transformation, "nearest_mode": pick(random, *ROUNDINGS)}
        check(device, "Resize", [x, None, scales], constants=[2], **options)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(device, mode):
    for random in trials(device, 100):
        x = floats(random, 2, 3, *sizes(random, 2, 3, 12))
        if random.random() < 0.5:
            target = [None, scales_of(1, 1, *random.uniform(0.4, 3, 2))]
        else:
            target = [None, None, np.array([2, 3, *sizes(random, 2, 1, 17)])]
        check(
            device,
            "Resize",
            [x, *target],
            constants=pick(random, [], [2, 3]),
            mode=mode,
            coordinate_transformation_mode=pick(random, *TRANSFORMATIONS),
            exclude_outside=pick(random, 0, 1) if mode == "cubic" else 0,
            cubic_coeff_a=pick(random, -0.75, -0.5),
        )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_and_aspect_ratios(device, mode):
    for random in trials(device, 40):
        inputs = [
            floats(random, 1, 2, *sizes(random, 2, 8, 20)),
            None,
            None,
            np.array(sizes(random, 2, 4, 24)),
        ]
        policy = pick(random, "stretch", "not_larger", "not_smaller")
        options = {"keep_aspect_ratio_policy": policy, "exclude_outside": pick(random, 0, 1)}
        check(device, "Resize", inputs, constants=[3], mode=mode, antialias=1, axes=[2, 3], **options)


def test_crops(device):
    for random in trials(device, 30):
        (top, left), (bottom, right) = random.uniform(-0.2, 0.5, 2), random.uniform(0.5, 1.2, 2)
        roi, target = (
            scales_of(0, 0, top, left, 1, 1, bottom, right),
            np.array([1, 2, *sizes(random, 2, 1, 5)]),
        )
        check(
            device,
            "Resize",
            [floats(random, 1, 2, 7, 9), roi, None, target],
            constants=pick(random, [3], [1, 3]),
            mode=pick(random, "nearest", "linear"),
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=7.0,
        )


def test_older_opsets(device):
    for random in trials(device, 40):
        x, mode = floats(random, 1, 2, *sizes(random, 2, 3, 8)), pick(random, "nearest", "linear")
        grow, either = (
            scales_of(1, 1, *random.choice(each, 2)) for each in ([1, 1.5, 2, 3], [0.5, 0.75, 1.5, 2])
        )
        check(device, "Upsample", [x], opset=7, mode=mode, scales=grow.tolist())
        check(device, "Upsample", [x, grow], opset=9, mode=mode)
        check(device, "Resize", [x, either], opset=10, mode=mode)
        options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
        check(device, "Resize", [x, scales_of(), grow], opset=11, **options)


@pytest.mark.parametrize(("mode", "scale"), [("nearest", 2), ("linear", 2), ("linear", 0.7), ("cubic", 1.5)])
def test_a_new_size_is_neither_traced_nor_built(device, mode, scale):
    random = np.random.default_rng(0)
    inputs = [floats(random, 1, 2, 10, 5), None, scales_of(1, 1, scale, 2)]
    source, _ = one_node("Resize", inputs, constants=[2], varying={0: 2}, mode=mode)
    model, costs = anycl.load(source, device=device), set()
    for height in (11, 21, 37):
        feeds = {"x0": floats(random, 1, 2, height, 5)}
        assert_close(list(model.run(feeds).values()), expected_of(source, feeds))
        costs.add((model._setting.trace_count, device.stats().builds))
    assert len(costs) == 1


def test_empty_batch(device):
    (y,) = run(device, "Resize", [np.zeros((0, 2, 3), np.float32), None, scales_of(1, 1, 2)], mode="linear")
    assert y.shape == (0, 2, 6)


@pytest.mark.parametrize("scales", [(1, 0), (1, -2), (1, np.nan), (2,), ()])
def test_bad_scales_are_refused(any_device, scales):
    with pytest.raises(anycl.Error, match="scale"):
        run(any_device, "Resize", [np.ones((2, 2), np.float32), None, scales_of(*scales)])
