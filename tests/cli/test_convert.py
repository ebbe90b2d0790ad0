import json

import numpy as np
import onnx
import onnxruntime
from PIL import Image

from tests.caffe.nets import random, write_layer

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
