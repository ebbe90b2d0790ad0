"""MediaPipe's and TensorFlow's custom operators. benchmarks/tflite_models.py runs the real models."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from scipy.ndimage import map_coordinates

from tests.onnx.graphs import assert_same
from tests.tflite.files import Operator, Tensor, file_of, given, on_litert, random, run, weights


def applied(kind, inputs, shapes, options=None, version=2):
    outputs, fed = [given(*shape) for shape in shapes], [x for x in inputs if not x.is_constant]
    return file_of((fed, [Operator(kind, inputs, outputs, options, version)], outputs)), [
        x.array for x in fed
    ]


def test_a_transposed_convolution():
    inputs, options = [given(1, 3, 4, 2), weights(3, 2, 2, 2), weights(3)], np.int32([1, 2, 2]).tobytes()
    case = applied("Convolution2DTransposeBias", inputs, [(1, 6, 8, 3)], options)
    assert_same(run(*case), on_litert(*case, "AUTO"))


def test_unpooling_puts_each_maximum_back():
    x, options = given(2, 4, 6, 3), np.int32([1, 3, 2, 3, 2, 0]).tobytes()
    pooled = run(*applied("MaxPoolingWithArgmax2D", [x], [(2, 2, 2, 3)] * 2, options))
    (found,) = run(*applied("MaxUnpooling2D", list(map(Tensor, pooled)), [x.array.shape], options))
    windows = x.array.reshape(2, 2, 2, 2, 3, 3)
    assert_same(
        found, np.where(windows == windows.max((2, 4), keepdims=True), windows, 0).reshape(found.shape)
    )


def sampled(picture, points):
    return map_coordinates(picture[0, ..., 0], points.T[::-1], order=1, mode="grid-constant").T[..., None]


def test_resampling():
    x, points = given(1, 5, 6, 1), Tensor(random(1, 3, 4, 2) * 2 + 2)
    assert_same(run(*applied("Resampler", [x, points], [(1, 3, 4, 1)])), [sampled(x.array, points.array)])


def test_a_crop_around_landmarks():
    """The corners of a turned rectangle give the matrix that turns it back, and so a crop of a picture."""
    matrix = np.float32([[[0.8, -0.3, 0, 3], [0.6, 0.4, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]])
    corners = np.float32([[[0, 0, 5], [4, 0, 6], [0, 6, 7], [4, 6, 8]]])
    landmarks = corners @ matrix[0, :3, :3].T + matrix[0, :3, 3]
    assert_same(
        run(*applied("TransformLandmarks", [Tensor(corners), Tensor(matrix)], [(1, 4, 3)])), [landmarks]
    )
    options = {"subset_idxs": [0, 1, 2, 3], "left_rotation_idx": 0, "right_rotation_idx": 1}
    options |= {
        "target_rotation_radians": 0.0,
        "scale_x": 1.0,
        "scale_y": 1.0,
        "output_width": 4,
        "output_height": 6,
    }
    framing = applied(
        "Landmarks2TransformMatrix", [Tensor(landmarks)], [(1, 4, 4)], flexbuffers.Dumps(options)
    )
    assert_same(run(*framing), [matrix])
    x, centres = given(1, 9, 9, 1), np.stack(np.meshgrid(range(4), range(6)), -1)[None] + 0.5
    expected = sampled(x.array, centres @ matrix[0, :2, :2].T + matrix[0, :2, 3] - 0.5)
    assert_same(run(*applied("TransformTensorBilinear", [x, Tensor(matrix)], [(1, 6, 4, 1)])), [expected])


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("threshold", [0.3, 0.97])
def test_detections(regular, threshold):
    generator = np.random.default_rng(0)
    scores, anchors = generator.random((1, 30, 4), np.float32), generator.random((30, 4), np.float32)
    options = {
        "max_detections": 8,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "use_regular_nms": regular,
    }
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.3, "detections_per_class": 5}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    inputs, shapes = (
        [given(1, 30, 4), Tensor(scores), Tensor(anchors, True)],
        [(1, 8, 4), (1, 8), (1, 8), (1,)],
    )
    case = applied("TFLite_Detection_PostProcess", inputs, shapes, flexbuffers.Dumps(options), version=1)
    (*found, count), (*expected, wanted) = run(*case), on_litert(*case)
    assert count == wanted > 0
    assert_same(*[[rows[:, : int(count[0])] for rows in results] for results in (found, expected)])
