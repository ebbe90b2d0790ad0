"""Writes small Caffe files, and runs them. The wire format is spelt out, to check the schema too."""

import numpy as np
import onnx
import onnxruntime

from anycl.caffe.net import convert
from tests.conftest import missing, needed


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def blob(array, *, legacy=False):
    array = np.asarray(array)
    if legacy:
        shape = b"".join(field(axis + 1, size) for axis, size in enumerate(((1,) * 4 + array.shape)[-4:]))
    else:
        shape = field(7, field(1, b"".join(map(varint, array.shape))))
    if array.dtype == np.float16:
        return shape + field(10, 2) + field(12, array.tobytes())
    return shape + field(8 if array.dtype == np.float64 else 5, array.tobytes())


def caffemodel(weights, *, legacy=False):
    layer, name, blobs = (2, 4, 6) if legacy else (100, 1, 7)
    return b"".join(
        field(
            layer, field(name, key.encode()) + b"".join(field(blobs, blob(a, legacy=legacy)) for a in arrays)
        )
        for key, arrays in weights.items()
    )


def write_net(folder, text, weights=None, *, legacy=False):
    path = folder / "net.prototxt"
    path.write_text(text)
    if weights:
        path.with_suffix(".caffemodel").write_bytes(caffemodel(weights, legacy=legacy))
    return path


def declare(name, shape):
    dims = " ".join(f"dim: {size}" for size in shape)
    return f'layer {{ name: "{name}" type: "Input" top: "{name}" input_param {{ shape {{ {dims} }} }} }}\n'


def write_layer(folder, type_name, options, inputs, weights=(), tops=1):
    """A net of one layer, with the inputs x0, x1, ... and the outputs y0, y1, ..."""
    text = "".join(declare(f"x{index}", x.shape) for index, x in enumerate(inputs))
    ends = [f'bottom: "x{index}"' for index in range(len(inputs))] + [f'top: "y{i}"' for i in range(tops)]
    text += f'layer {{ name: "only" type: "{type_name}" {" ".join(ends)} {options} }}'
    return write_net(folder, text, {"only": weights} if len(weights) else None)


def run_converted(path, inputs):
    """The outputs by name, from ONNX Runtime, once ONNX's checker has passed the converted net."""
    model = convert(path)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in model.graph.output], session.run(None, inputs), strict=True))


def run_opencv(path, inputs, names):
    cv2 = needed("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        missing("OpenCV 5 cannot read Caffe nets")
    weights = path.with_suffix(".caffemodel")
    net = cv2.dnn.readNetFromCaffe(str(path), str(weights) if weights.exists() else "")
    for name, array in inputs.items():
        net.setInput(array, name)
    return net.forward(names)


def random(*shape):
    return np.random.default_rng([*shape, len(shape)]).standard_normal(shape).astype(np.float32)
