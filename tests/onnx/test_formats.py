"""Files that anycl does not read are named, with the way to convert them."""

import gzip
import io
import pickle
import zipfile
from pathlib import Path

import pytest

import anycl


def zipped(*names):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return data.getvalue()


def refusal(source):
    with pytest.raises(anycl.ModelError) as caught:
        anycl.load(source, device="numpy")
    return str(caught.value)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (zipped("m/data.pkl", "m/data/0"), ["PyTorch checkpoint", "torch.onnx.export"]),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), ["PyTorch checkpoint"]),
        (zipped("m/data.pkl", "m/constants.pkl"), ["TorchScript"]),
        (zipped("m/archive_format"), ["exported program"]),
        (zipped("config.json", "model.weights.h5"), ["Keras", "model.export"]),
        (zipped("face.tflite"), ["zip archive", "face.tflite"]),
        (zipped("a")[:20], ["damaged zip"]),
        (b"\x89HDF\r\n\x1a\n", ["Keras"]),
        (b'<?xml version="1.0"?>\n<net name="m" version="11">', ["OpenVINO", "ONNX"]),
        (b"\x14\0\0\0ORTM\0\0", [".ort", ".onnx"]),
        (b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        (b"GGUF\3\0\0\0", ["anycl chat"]),
        (b'\x08\0\0\0\0\0\0\0{"a": 1}', ["safetensors"]),
        (b"<!DOCTYPE html>", ["web page"]),
        (gzip.compress(b"model", mtime=0), ["unpack"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_by_contents_under_any_name(data, words, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (data, tmp_path / "model.onnx"):
        assert all(word in refusal(source) for word in words)


@pytest.mark.parametrize(
    ("member", "named", "words"),
    [
        ("m/saved_model.pb", "m", "tf2onnx.convert --saved-model"),
        ("m/saved_model.pb", "m/saved_model.pb", "SavedModel"),
        ("frozen.pb", "frozen.pb", "--graphdef"),
        ("m.mlmodel", "m.mlmodel", "Core ML"),
        ("m.mlpackage/Manifest.json", "m.mlpackage", "Core ML"),
        ("openvino_model.bin", "openvino_model.bin", "OpenVINO"),
        ("m/net.onnx", "m", "such as net.onnx"),
    ],
)
def test_by_name(member, named, words, tmp_path):
    (tmp_path / member).parent.mkdir(exist_ok=True)
    (tmp_path / member).write_bytes(b"\x08\x01\x12\x04\x0a\x02\x08\x01")
    assert words in refusal(tmp_path / named)


def test_nothing_is_unpickled(tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    assert "pickle, which anycl never loads" in refusal(pickle.dumps(Marker()))
    assert not (tmp_path / "unpickled").exists()
