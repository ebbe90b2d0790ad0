"""Published models on a real photograph: anycl, and the converted file in ONNX Runtime, against OpenCV 4."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import anycl
from tests.caffe.nets import run_converted, run_opencv

MODELS = Path(__file__).parents[3] / "shared" / "caffe-models"
FACE = (165, 110, 365, 330)

pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason=f"the published models are not in {MODELS}")


@pytest.fixture(params=["numpy", "opencl"])
def load(request):
    device = "numpy" if request.param == "numpy" else request.getfixturevalue("real_device")
    return cache(lambda path: anycl.load(path, device=device))


def portrait():
    return Image.open(
        distribution("matplotlib").locate_file("matplotlib/mpl-data/sample_data/grace_hopper.jpg")
    )


def for_mtcnn(*pictures):
    """It was trained in MATLAB, so its rows are the picture's columns."""
    return (np.float32(pictures).transpose(0, 3, 2, 1) - 127.5) / 128


def compare(load, path, x, rows=slice(None)):
    results = load(path).run(x)
    converted = run_converted(path, {"data": x})
    for name, expected in zip(results, run_opencv(path, {"data": x}, list(results)), strict=True):
        np.testing.assert_allclose(
            results[name], expected[:, :, rows] if expected.ndim == 4 else expected, atol=1e-4
        )
        np.testing.assert_allclose(converted[name], results[name], atol=1e-4)
    return results


def test_mtcnn_proposes_a_face_at_several_sizes(load):
    for size in [(12, 12), (31, 37), (40, 47), (128, 150), (201, 98)]:
        results = compare(load, MODELS / "mtcnn" / "det1.prototxt", for_mtcnn(portrait().resize(size)))
        assert size != (31, 37) or results["prob1"][0, 1].max() > 0.9


@pytest.mark.parametrize(("net", "side"), [("det2", 24), ("det3", 48)])
def test_mtcnn_tells_a_face_from_a_flag(load, net, side):
    x = for_mtcnn(*(portrait().crop(box).resize((side, side)) for box in (FACE, (0, 0, 100, 100))))
    face, flag = compare(load, MODELS / "mtcnn" / f"{net}.prototxt", x)["prob1"][:, 1]
    assert face > 0.9 and flag < 0.1


def test_ssd_finds_qr_codes(load):
    path, picture = MODELS / "wechat" / "detect.prototxt", portrait().convert("L")
    code = Image.fromarray(cv2.QRCodeEncoder.create().encode("anycl"))
    plain = np.float32([[picture.resize((384, 384))]]) / 255
    assert load(path).run(plain)["detection_output"].tolist() == [[[[0] + [-1] * 6]]]
    picture.paste(code.resize((150, 150), Image.Resampling.NEAREST), (20, 400))
    picture.paste(code.resize((120, 120), Image.Resampling.NEAREST), (370, 30))
    for size, batch in [((384, 384), 1), ((300, 352), 2)]:
        x = np.float32([[picture.resize(size)], [picture.rotate(180).resize(size)]][:batch]) / 255
        # OpenCV pads its rows with zeros.
        found = np.count_nonzero(run_opencv(path, {"data": x}, ["detection_output"])[0][..., 2])
        assert found >= 2 * batch
        compare(load, path, x, slice(found))
