import json

import numpy as np
import onnx
import onnxruntime
from PIL import Image

from tests.caffe.nets import random, write_layer
from tests.tflite.files import classifier

X, BIAS = random(1, 3, 4, 6), random(3)


def test_a_converted_net_is_standard_and_gives_the_same_results(command, refusal, scratch):
    write_layer(scratch, "Bias", "", [X], [BIAS])
    (scratch / "elsewhere").mkdir()
    weights = (scratch / "net.caffemodel").rename(scratch / "elsewhere" / "w.bin")
    assert "--weights" in refusal("convert", "net.prototxt")
    assert not (scratch / "net.onnx").exists()

    report = json.loads(command("convert", "net.prototxt", "--weights", weights, "--json").output)
    assert report["inputs"] == {"x0": ["batch", 3, "height", "width"]}
    onnx.checker.check_model("net.onnx", full_check=True)
    (y,) = onnxruntime.InferenceSession("net.onnx").run(None, {"x0": X})
    np.testing.assert_allclose(y, X + BIAS[:, None, None])

    # A picture is resized to the size in the .prototxt, which the converted file remembers.
    Image.new("RGB", (50, 50), "white").save("a.png")
    for source in (["net.onnx"], ["net.prototxt", "--weights", weights]):
        assert command("run", *source, "a.png", "-o", "y.npy").status == 0
        np.testing.assert_allclose(np.load("y.npy"), np.ones_like(X) + BIAS[:, None, None])


def test_nothing_is_replaced_by_accident(refusal, scratch):
    write_layer(scratch, "Bias", "", [X], [BIAS])
    (scratch / "net.onnx").touch()
    assert "net.onnx exists" in refusal("convert", "net.prototxt")
    assert "named as a Caffe file" in refusal("convert", "net.prototxt", "-o", "net.caffemodel")


def test_a_tflite_file_is_converted_and_run(command, refusal, scratch):
    (scratch / "m.tflite").write_bytes(classifier())
    assert "Input t:0: float32" in command("convert", "m.tflite").output
    onnx.checker.check_model("m.onnx", full_check=True)
    Image.new("RGB", (50, 50), "white").save("a.png")
    assert command("run", "m.tflite", "a.png", "-o", "y.npy").status == 0
    (y,) = onnxruntime.InferenceSession("m.onnx").run(None, {"t:0": np.ones((1, 6, 6, 3), "f")})
    np.testing.assert_allclose(np.load("y.npy"), y, 1e-5)
    assert "named as a TFLite file" in refusal("convert", "m.tflite", "-o", "other.tflite")
    assert "ONNX already" in refusal("convert", "m.onnx", "-o", "other.onnx")
    (scratch / "k.h5").write_bytes(b"\x89HDF\r\n")
    assert "Keras" in refusal("convert", "k.h5")
