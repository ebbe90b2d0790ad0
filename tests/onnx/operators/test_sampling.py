import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import anycl
from tests.onnx.operators.oracle import (
    assert_close,
    check,
    expected_of,
    floats,
    maybe,
    one_node,
    pick,
    run,
    sizes,
    trials,
)


def test_grid_sample(device):
    for random in trials(device, 120):
        mode = pick(random, "linear", "nearest", "cubic")
        rank = 2 if mode == "cubic" else pick(random, 2, 3)
        x, grid = (
            floats(random, 2, 3, *sizes(random, rank, 2, 6)),
            floats(random, 2, *sizes(random, rank), rank),
        )
        padding = pick(random, "zeros", "border", "reflection")
        options = {"padding_mode": padding, "align_corners": pick(random, 0, 1)}
        check(device, "GridSample", [x, 1.5 * grid], opset=20, mode=mode, **options)


def test_grid_sample_takes_old_names_and_wild_places(device):
    random = np.random.default_rng(0)
    x = floats(random, 1, 2, 4, 4)
    check(device, "GridSample", [x, floats(random, 1, 3, 3, 2)], opset=16, mode="bilinear")
    wild = np.array([1e30, -1e30, np.inf, -np.inf], np.float32).reshape(1, 1, 2, 2)
    assert not run(device, "GridSample", [x, wild], opset=20)[0].any()


def test_affine_grid(device):
    for random in trials(device, 20):
        rank = pick(random, 2, 3)
        inputs = [floats(random, 2, rank, rank + 1), np.array([2, 3, *sizes(random, rank, 2, 5)])]
        check(device, "AffineGrid", inputs, opset=20, align_corners=pick(random, 0, 1))


def regions(random, count):
    corners = random.uniform(-3, 12, (count, 2))
    return np.hstack([corners, corners + random.uniform(0.1, 12, (count, 2))]).astype(np.float32)


def test_roi_align(device):
    for random in trials(device, 60):
        count, opset = pick(random, 3, 1, 4, 0), pick(random, 10, 16)
        check(
            device,
            "RoiAlign",
            [floats(random, 2, 3, 9, 11), regions(random, count), random.integers(0, 2, count)],
            opset=opset,
            coordinate_transformation_mode=maybe(random, "output_half_pixel") if opset == 16 else None,
            mode=pick(random, "avg", "max"),
            output_height=pick(random, 1, 3),
            output_width=pick(random, 2, 4),
            sampling_ratio=pick(random, 0, 1, 2),
            spatial_scale=pick(random, 1.0, 0.5),
        )


def test_a_region_of_an_image_that_is_not_there_is_reported(device):
    random = np.random.default_rng(0)
    with pytest.raises(anycl.Error, match="out of range"):
        run(
            device,
            "RoiAlign",
            [floats(random, 2, 3, 9, 11), regions(random, 1), np.array([2])],
            sampling_ratio=1,
        )


def test_max_roi_pool(device):
    for random in trials(device, 30):
        rois = np.hstack([random.integers(0, 2, (3, 1)), regions(random, 3)]).astype(np.float32)
        options = {"pooled_shape": [pick(random, 1, 2, 3), 4], "spatial_scale": pick(random, 1.0, 0.5)}
        check(device, "MaxRoiPool", [floats(random, 2, 3, 9, 11), rois], **options)


def window_of(random, rank):
    image, window, pads = sizes(random, rank, 5, 8), sizes(random, rank, 1, 3), sizes(random, 2 * rank, 0, 2)
    strides, dilations = sizes(random, rank, 1, 3), sizes(random, rank, 1, 2)
    counts = [
        (image[axis] + pads[axis] + pads[rank + axis] - (window[axis] - 1) * dilations[axis] - 1)
        // strides[axis]
        + 1
        for axis in range(rank)
    ]
    return image, window, counts, {"pads": pads, "strides": strides, "dilations": dilations}


def test_deform_conv(device):
    for random in trials(device, 40):
        image, window, counts, options = window_of(random, 2)
        group, offset_group = pick(random, 1, 2), pick(random, 1, 2, 4)
        taps = offset_group * math.prod(window)
        inputs = [
            floats(random, 2, 4, *image),
            floats(random, 6, 4 // group, *window),
            floats(random, 2, 2 * taps, *counts),
        ]
        inputs += [maybe(random, floats(random, 6)), maybe(random, floats(random, 2, taps, *counts))]
        check(device, "DeformConv", inputs, opset=19, group=group, offset_group=offset_group, **options)


def test_columns_to_image(device):
    for random in trials(device, 40):
        image, window, counts, options = window_of(random, pick(random, 1, 2, 3))
        x = floats(random, 2, 3 * math.prod(window), math.prod(counts))
        # ONNX Runtime differs from ONNX's reference except in two dimensions.
        model, feeds = one_node("Col2Im", [x, np.array(image), np.array(window)], opset=18, **options)
        expected = (
            expected_of(model, feeds) if len(image) == 2 else ReferenceEvaluator(model).run(None, feeds)
        )
        assert_close(list(anycl.load(model, device=device).run(feeds).values()), expected)
