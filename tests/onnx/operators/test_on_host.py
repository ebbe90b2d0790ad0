import numpy as np
import pytest

import anycl
from tests.onnx.operators.oracle import check, maybe, pick, run, sizes


def test_suppression_with_ties_and_flat_boxes(any_device):
    for random in map(np.random.default_rng, range(60)):
        count = pick(random, 30, 5, 1)
        boxes, scores = random.integers(0, 6, (2, count, 4)), random.integers(0, 8, (2, 3, count)) / 8
        limits = [np.array([pick(random, 3, 2**62, 0)]), np.float32([pick(random, 0, 0.25, 0.5)])]
        inputs = [
            boxes.astype(np.float32),
            scores.astype(np.float32),
            *limits,
            maybe(random, np.float32([0.5])),
        ]
        check(any_device, "NonMaxSuppression", inputs, center_point_box=pick(random, 0, 1))


def test_unique(any_device):
    for random in map(np.random.default_rng, range(60)):
        x = random.integers(-1, 2, sizes(random, pick(random, 1, 2, 3), 1, 4))
        x = pick(random, x, x.astype(np.float32), x.astype(str).astype(object))
        axis = maybe(random, int(random.integers(-x.ndim, x.ndim)))
        check(any_device, "Unique", [x], outputs=4, axis=axis, sorted=pick(random, 0, 1))


def test_bytes_that_are_no_image_are_refused(any_device):
    with pytest.raises(anycl.Error, match="not an image"):
        run(any_device, "ImageDecoder", [np.arange(40, dtype=np.uint8)])
