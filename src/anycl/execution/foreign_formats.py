"""Names the formats that anycl does not read, with the way to ONNX. Nothing is unpickled."""

import io
import os
import re
from pathlib import Path

_TORCH_EXPORT = "export the model to ONNX with torch.onnx.export"
_TF2ONNX = "convert it with `python -m tf2onnx.convert"
_SOURCE = "export the model that it was made from to ONNX"

_CHECKPOINT = f"a PyTorch checkpoint; load it in PyTorch, and {_TORCH_EXPORT}"
_KERAS = 'a Keras model; load it in Keras, and save it with model.export("model.onnx", format="onnx")'
_SAVED_MODEL = f"a TensorFlow SavedModel; {_TF2ONNX} --saved-model FOLDER --output model.onnx`"
_PAGE = "a web page, not an ONNX model; download the raw file instead"
_ARCHIVE = "an archive; unpack it first"
_OPENVINO = f"a part of an OpenVINO model; {_SOURCE}"
_CORE_ML = f"a Core ML model; {_SOURCE}, or convert it with onnxmltools.convert_coreml"
_SAFETENSORS = (
    "weights in safetensors, with no graph; a language model's folder is for `anycl chat`, "
    "and `optimum-cli export onnx` exports others"
)

# By how a file starts. No ONNX file starts like one of these.
_BY_START = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model itself; `git lfs pull` fetches the model",
    rb"....ORTM": "in ONNX Runtime's own .ort format; use the .onnx file that it was made from",
    rb"....ET\d\d": f"an ExecuTorch program; {_SOURCE}",
    rb"\x89HDF\r\n": f"an HDF5 file, such as {_KERAS}",
    rb"\x80[\x02-\x05].{0,9}\x8a\x0a\x6c\xfc\x9c\x46": _CHECKPOINT,
    rb"\x80[\x02-\x05]": "a Python pickle, which anycl never loads; load it where you trust it, and export "
    "the model with skl2onnx, onnxmltools or torch.onnx.export",
    rb"GGUF": "a GGUF language model; run it with `anycl chat` or anycl.language.load",
    rb"....\0\0\0\0\{\s*\"": _SAFETENSORS,
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net\b": _OPENVINO,
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)": _PAGE,
    rb"\{\s*\"learner\"|\{L\0{7}\x07learner": "an XGBoost model; convert it with onnxmltools.convert_xgboost",
    rb"tree\r?\nversion=": "a LightGBM model; convert it with onnxmltools.convert_lightgbm",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar(\x0000|  \0)": _ARCHIVE,
}
# By a member of a zip archive or of a folder. The first that fits counts.
_BY_MEMBER = {
    r"constants\.pkl": f"a TorchScript model; load it with torch.jit.load, and {_TORCH_EXPORT}",
    r"archive_format|serialized_exported_program\.json": "a PyTorch exported program; load it with "
    f"torch.export.load, and {_TORCH_EXPORT}",
    r"data\.pkl|pytorch_model.*\.bin": _CHECKPOINT,
    r"model\.weights\.h5": _KERAS,
    r"saved_model\.pb(txt)?": _SAVED_MODEL,
    r"com\.apple\.CoreML|Manifest\.json|coremldata\.bin|.*\.mlmodel": _CORE_ML,
    r"openvino.*\.xml": _OPENVINO,
    r".*\.safetensors": _SAFETENSORS,
}
# Protocol buffers and bare weights have no mark of their own, so these count once a file has failed as ONNX.
_BY_NAME = {
    r"saved_model\.pb(txt)?": _SAVED_MODEL,
    r".*\.pb": f"not ONNX, and is named like a TensorFlow graph; {_TF2ONNX} --graphdef FILE`, with its "
    "--inputs and --outputs",
    r".*\.mlmodel": _CORE_ML,
    r"openvino.*\.bin": _OPENVINO,
    r".*\.(joblib|pkl)": "a Python pickle, which anycl never loads; export the model with skl2onnx",
    r".*\.tflite": "named like a TFLite file, but does not start like one, so it is damaged",
}


def _among(names: list[str], table: dict[str, str]) -> str | None:
    return next(
        (what for pattern, what in table.items() for name in names if re.fullmatch(pattern, name)), None
    )


def _holding(container: str, members: list[str], advice: str) -> str:
    models = sorted(name for name in members if name.endswith((".onnx", ".tflite", ".prototxt")))
    if models:
        return f"{container}; {advice}, such as {models[0]}"
    return _among([name.rpartition("/")[2] for name in members], _BY_MEMBER) or f"{container}; {advice}"


def by_contents(data: memoryview) -> str | None:
    """What the bytes are, to follow "it is", if they are of a format that has a mark."""
    start = bytes(data[:1024])
    if re.match(rb"\0{0,4}PK\x03\x04", start):
        import zipfile

        try:
            members = zipfile.ZipFile(io.BytesIO(data)).namelist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError):
            return f"a damaged zip archive, such as {_CHECKPOINT}"
        return _holding("a zip archive", members, "unpack it, and name the model's file")
    return next((what for pattern, what in _BY_START.items() if re.match(pattern, start, re.DOTALL)), None)


def by_name(path: Path) -> str | None:
    """The same for a file that is not ONNX, and has no mark."""
    if path.suffix == ".bin" and os.path.isfile(path.with_suffix(".xml")):
        return _OPENVINO
    return _among([path.name.lower()], _BY_NAME)


def of_folder(path: Path) -> str:
    return _holding("a folder", [member.name for member in path.glob("*")], "name the model's file")
