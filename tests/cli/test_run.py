import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from anycl.cli import COMMANDS
from anycl.errors import Error
from anycl.execution.saving import whole_file
from tests.cli.models import DIGITS, DOUBLE, TWO_WAY, save_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_the_bundled_picture_is_a_seven(command, any_device, tmp_path):
    model, picture = DIGITS / "digits.onnx", DIGITS / "seven.png"
    outcome = command("run", model, picture, "--labels", DIGITS / "labels.txt", "-o", tmp_path / "y.npy")
    assert outcome.status == 0
    lines = outcome.output.splitlines()
    assert any_device.name in lines[0]
    assert lines[3].endswith("%  seven")
    pixels = np.asarray(Image.open(picture).resize((16, 16), Image.Resampling.BILINEAR), np.float32) / 255
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"picture": pixels[None, None]})
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


HEAVY = "onnx google.protobuf huggingface_hub PIL rich sqlite3 distributed openpyxl pyopencl"
PARTS = "anycl.model anycl.array anycl.sheet anycl.blas anycl.tuner anycl.caffe.net anycl.batching"


@pytest.mark.parametrize(
    ("arguments", "needs"),
    [
        ("--help", ""),
        ("cache", ""),
        ("run model.onnx x.npy", "anycl.model anycl.array"),
        ("run model.onnx . -o out", "anycl.model anycl.array anycl.batching sqlite3 rich"),
    ],
)
def test_a_command_imports_only_what_it_needs(scratch, arguments, needs):
    np.save("x.npy", X)
    save_model(DOUBLE)
    code = "import sys, anycl.cli; assert not anycl.cli.main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, *arguments.split()], text=True)
    imported = set(output.splitlines()[-1].split())
    assert imported & set(f"{HEAVY} {PARTS}".split()) == set(needs.split())
    assert {name for name in COMMANDS if f"anycl.cli.{name}" in imported} <= set(arguments.split())


@pytest.mark.usefixtures("scratch")
class TestArrays:
    @pytest.mark.parametrize("x", [X, X.astype(">f4"), np.asfortranarray(X), X.astype(np.float16)])
    def test_any_byte_order_or_layout(self, command, x):
        with open("my data=1.NPY", "wb") as file:
            np.save(file, x)
        outcome = command("run", save_model(DOUBLE), "my data=1.NPY", "-o", "y.npy")
        assert "float32 [2, 3], from 0 to 10, mean 5" in outcome.output
        np.testing.assert_array_equal(np.load("y.npy"), 2 * X)

    @pytest.mark.parametrize(
        "files",
        [
            "x.npy one.npy",
            "b=one.npy a=x.npy",
            "one.npy a=x.npy",
            "named.npz",
            "unnamed.npz",
            "a=named.npz one.npy",
        ],
    )
    def test_ways_to_give_two_inputs(self, command, files):
        one = np.ones_like(X)
        np.save("x.npy", X)
        np.save("one.npy", one)
        np.savez_compressed("named.npz", b=one, a=X)
        np.savez("unnamed.npz", X, one)
        assert command("run", save_model(TWO_WAY), *files.split(), "-o", "y.npz").status == 0
        saved = np.load("y.npz")
        assert saved.files == ["sum", "file"]
        np.testing.assert_array_equal(saved["file"], X - 1)

    def test_json_is_strict(self, command):
        np.savez("x.npz", a=np.float32([[1, np.inf, np.nan]]), b=np.float32([[1, 1, 1]]))
        report = json.loads(command("run", save_model(TWO_WAY), "x.npz", "--only", "sum", "--json").output)
        assert report["device"] == {"name": "NumPy", "kind": "numpy"}
        assert report["outputs"] == {
            "sum": {"dtype": "float32", "shape": [1, 3], "values": [[2, "Infinity", "NaN"]]}
        }

    @pytest.mark.parametrize(
        ("name", "content"),
        [
            ("labels.txt", "\ufeffcat\r\n dog \r\n\u00e9lan\r\n\r\n"),
            ("labels.json", '["cat", "dog", "\u00e9lan"]'),
            ("index.json", '{"2": ["n2", "\u00e9lan"], "0": ["n0", "cat"], "1": ["n1", "dog"]}'),
            ("config.json", '{"size": 3, "id2label": {"0": "cat", "1": "dog", "2": "\u00e9lan"}}'),
        ],
    )
    def test_labels(self, command, scratch, name, content):
        (scratch / name).write_bytes(content.encode())
        np.save("x.npy", np.log(np.float32([[1, 3, 6]])) / 2)
        outcome = command("run", save_model(DOUBLE), "x.npy", "--labels", name, "--top", 2)
        assert outcome.output.split()[-4:] == ["60.00%", "\u00e9lan", "30.00%", "dog"]


@pytest.mark.usefixtures("scratch")
class TestBadInput:
    @pytest.mark.parametrize("verb", ["run", "explain", "bench"])
    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (None, "no such file"),
            (b"", "empty"),
            ((DIGITS / "digits.onnx").read_bytes()[:9000], "truncated"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS"),
        ],
        ids=["missing", "empty", "truncated", "pointer"],
    )
    def test_model_file(self, refusal, scratch, verb, content, cause):
        if content is not None:
            (scratch / "net.onnx").write_bytes(content)
        message = refusal(verb, "net.onnx", DIGITS / "seven.png")
        assert "net.onnx" in message and cause in message

    def test_all_unsupported_operators_are_listed(self, refusal):
        model = save_model("(float[1] x) => (float[1] y) { t = other.Spin(x)  y = other.Twirl(t) }")
        message = refusal("run", model)
        assert "Spin" in message and "Twirl" in message

    @pytest.mark.parametrize(
        ("arguments", "words"),
        [
            ("", ["x (float32 [n, 3])"]),
            ("z=x.npy", ["no input 'z'", "x (float32 [n, 3])"]),
            ("z.npz", ["'z'", "'x'"]),
            ("x.npy x.npy", ["no input left"]),
            ("x=x.npy x=x.npy", ["already given"]),
            ("double.npy", ["float32", "float64"]),
            ("rank.npy", ["rank 2", "rank 1"]),
            ("size.npy", ["[3, 2]", "size 3"]),
            ("absent.npy", ["absent.npy", "No such file"]),
            ("empty.npy", ["empty.npy", "empty"]),
            ("short.npy", ["short.npy", "truncated"]),
            ("short.npz", ["short.npz", "truncated"]),
            ("objects.npy", ["objects.npy", "not plain arrays"]),
            ("two.txt", ["two.txt", "not a picture"]),
            ("x.npy --mean 0.5", ["for pictures"]),
            ("x.npy --labels two.txt", ["2 labels", "[2, 3]"]),
            ("x.npy --labels absent.txt", ["absent.txt"]),
            ("x.npy --only z", ["no output 'z'"]),
            ("x.npy --device abacus", ["abacus"]),
            ("x.npy --precision int3", ["int3", "float16"]),
            ("x.npy --workers 2", ["folder"]),
            ("x.npy -o absent/y.npy", ["absent does not exist"]),
            ("x.npy -o y.txt", [".npy or .npz"]),
            ("x.npy -o x.npy", ["being read"]),
        ],
    )
    def test_arguments(self, refusal, scratch, arguments, words):
        arrays = {"x": X, "double": X / np.float64(7), "rank": X[0], "size": X.T, "objects": X.astype(object)}
        for name, array in arrays.items():
            np.save(name, array)
        np.savez("z.npz", z=X)
        (scratch / "empty.npy").touch()
        (scratch / "short.npy").write_bytes((scratch / "x.npy").read_bytes()[:-4])
        (scratch / "short.npz").write_bytes((scratch / "z.npz").read_bytes()[:-30])
        (scratch / "two.txt").write_text("a\nb\n")
        np.save("kept.npy", X)
        save_model(DOUBLE)
        before = {path: path.read_bytes() for path in scratch.iterdir()}
        message = refusal("run", "model.onnx", "-o", "kept.npy", *arguments.split())
        assert all(word in message for word in words), message
        assert {path: path.read_bytes() for path in scratch.iterdir()} == before

    @pytest.mark.parametrize(
        ("name", "content", "cause"),
        [
            ("labels.txt", b"\r\n", "has no labels"),
            ("labels.txt", "a\nb\nc".encode("utf-16"), "save it as UTF-8"),
            ("labels.json", b'["a", null, "c"]', "class 1 is null"),
            ("labels.json", b'{"1": "a", "2": "b", "3": "c"}', "none is 0"),
            ("labels.json", b'"abc"', "a single value"),
            ("labels.json", b'["a", "b", "c",]', "line 1 column"),
        ],
    )
    def test_labels(self, refusal, scratch, name, content, cause):
        (scratch / name).write_bytes(content)
        assert cause in refusal("run", save_model(DOUBLE), "--labels", name)

    def test_several_outputs_do_not_fit_in_npy(self, refusal):
        assert "sum, file" in refusal("run", save_model(TWO_WAY), "-o", "y.npy")


@pytest.mark.parametrize(
    ("fault", "seen"), [(OSError(28, "No space"), Error), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_failed_write_leaves_the_old_file(tmp_path, fault, seen):
    path = tmp_path / "y.npy"
    path.write_bytes(b"old")
    with pytest.raises(seen), whole_file(path) as file:
        file.write(b"half")
        raise fault
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]
