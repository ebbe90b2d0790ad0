"""SSD's layers against their definitions, and against OpenCV."""

import numpy as np
import pytest

from tests.caffe.nets import random, run_opencv

FEATURES, IMAGE = random(1, 1, 2, 3), random(1, 3, 40, 90)
ROOT = np.sqrt(2)


@pytest.mark.parametrize(
    ("options", "sizes", "steps", "offset", "clip", "variance"),
    [
        ("min_size: 30 clip: false variance: 0.1", [(30, 30)], (30, 20), 0.5, False, [0.1] * 4),
        (
            "min_size: [8, 50] max_size: [18, 72] aspect_ratio: [1, 2] "
            "clip: true variance: [1, 2, 3, 4] step: 16",
            [
                size
                for side, large in ((8, 12), (50, 60))
                for size in (
                    (side, side),
                    (large, large),
                    (side * ROOT, side / ROOT),
                    (side / ROOT, side * ROOT),
                )
            ],
            (16, 16),
            0.5,
            True,
            [1, 2, 3, 4],
        ),
        (
            "min_size: 9.5 aspect_ratio: 4 flip: false clip: false "
            "step_w: 7 step_h: 5 offset: 0 variance: 0.2",
            [(9.5, 9.5), (19, 4.75)],
            (7, 5),
            0,
            False,
            [0.2] * 4,
        ),
    ],
)
def test_prior_boxes(check_layer, options, sizes, steps, offset, clip, variance):
    corners = []
    for row, column in np.ndindex(2, 3):
        x, y = (column + offset) * steps[0], (row + offset) * steps[1]
        corners += [
            [(x - w / 2) / 90, (y - h / 2) / 40, (x + w / 2) / 90, (y + h / 2) / 40] for w, h in sizes
        ]
    expected = np.array([np.clip(corners, 0, 1) if clip else corners, [variance] * len(corners)]).reshape(
        1, 2, -1
    )
    path = check_layer("PriorBox", f"prior_box_param {{ {options} }}", [FEATURES, IMAGE], [], expected)
    np.testing.assert_allclose(
        run_opencv(path, {"x0": FEATURES, "x1": IMAGE}, ["only"])[0], expected, atol=1e-5
    )


def test_prior_boxes_for_a_stated_image_size(check_layer):
    expected = np.array([[[0.25, 0.375, 0.75, 0.625], [0.1] * 4]])
    options = "prior_box_param { min_size: 10 img_w: 20 img_h: 40 }"
    check_layer("PriorBox", options, [FEATURES[..., :1, :1], IMAGE], [], expected)


def area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def overlap(a, b):
    shared = area([*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:])])
    return shared and shared / (area(a) + area(b) - shared)


def decode(code, offset, prior):
    size = prior[2:] - prior[:2]
    if code == "CENTER_SIZE":
        centre, half = (prior[:2] + prior[2:]) / 2 + offset[:2] * size, np.exp(offset[2:]) * size / 2
        return np.concatenate([centre - half, centre + half])
    return prior + offset * (np.tile(size, 2) if code == "CORNER_SIZE" else 1)


@pytest.mark.parametrize(
    ("code", "shared", "background", "threshold", "top_k", "keep", "encoded"),
    [
        ("CENTER_SIZE", True, 0, 0.2, 12, 15, False),
        ("CENTER_SIZE", False, 1, 0.5, 400, 200, False),
        ("CORNER", True, -1, 0.1, -1, -1, False),
        ("CORNER_SIZE", True, 2, 0.7, 5, 3, True),
        ("CENTER_SIZE", True, 0, 1.5, 400, 200, False),
    ],
)
def test_detection_output(check_layer, code, shared, background, threshold, top_k, keep, encoded):
    generator = np.random.default_rng(0)
    low = generator.uniform(0, 0.5, (30, 2))
    priors = np.array([np.hstack([low, low + 0.4]), [[0.1, 0.1, 0.2, 0.2]] * 30], np.float32)
    offsets = random(2, 30, 1 if shared else 3, 4)
    scores = generator.random((2, 30, 3), np.float32)
    rows = []
    for image in range(2):
        found = []
        for label in sorted({0, 1, 2} - {background}):
            kept = []
            for index in np.argsort(-scores[image, :, label])[: top_k if top_k >= 0 else None]:
                offset = offsets[image, index, 0 if shared else label] * (1 if encoded else priors[1, index])
                box, score = decode(code, offset, priors[0, index]), scores[image, index, label]
                if score > threshold and all(overlap(box, other) <= 0.45 for other in kept):
                    kept.append(box)
                    found.append([image, label, score, *box])
        rows += sorted(found, key=lambda row: -row[2])[: keep if keep >= 0 else None]
    options = f"""detection_output_param {{
        num_classes: 3 code_type: {code} share_location: {shared} background_label_id: {background}
        confidence_threshold: {threshold} nms_param {{ nms_threshold: 0.45 top_k: {top_k} }}
        keep_top_k: {keep} variance_encoded_in_target: {encoded}
        save_output_param {{ label_map_file: "labels" }} }}"""
    inputs = [offsets.reshape(2, -1), scores.reshape(2, -1), priors.reshape(1, 2, -1)]
    expected = np.array([[rows or [[0] + [-1] * 6, [1] + [-1] * 6]]])
    path = check_layer("DetectionOutput", options, inputs, [], expected)
    if rows and code == "CENTER_SIZE":
        (padded,) = run_opencv(path, {f"x{index}": x for index, x in enumerate(inputs)}, ["only"])
        np.testing.assert_allclose(padded[0, 0, : len(rows)], rows, atol=1e-5)
