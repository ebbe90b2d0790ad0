"""Reads a .prototxt, finds and reads its .caffemodel, and encodes one."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import message, text_format

from anycl.caffe import NET_SUFFIXES, WEIGHTS_SUFFIX
from anycl.caffe.schema import SHAPE, Numbered, RawType, message_of, new_caffemodel, new_prototxt
from anycl.errors import ModelError

_RAW_DTYPES = {RawType.DOUBLE: "<f8", RawType.FLOAT: "<f4", RawType.FLOAT16: "<f2"}
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w.+-]+|[:{}<>]""")
# A packed list of floats is encoded as their bytes are, which are much quicker to set.
_PACKED_BLOB = {"data": Numbered(5, b""), "shape": Numbered(7, SHAPE)}
_new_packed_caffemodel = message_of(
    {"layer": Numbered(100, [{"name": Numbered(1, ""), "blobs": Numbered(7, [_PACKED_BLOB])}])}
)

FieldPath = tuple[str, ...]


def read_text(path: Path, message: Any) -> tuple[Any, set[FieldPath], list[set[FieldPath]]]:
    """The message filled from a .prototxt, the fields written outside its layers, and those in each layer."""
    # Comments come in every encoding, and nothing depends on them.
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    try:
        return text_format.Parse(text, message, allow_unknown_field=True), *_written_fields(text)
    except (text_format.ParseError, RecursionError) as error:
        raise ModelError(f"{path} is not a valid Caffe .prototxt in UTF-8: {str(error)[:300]!r}") from None


def read_net(
    path: Path, new_net: Callable[[], Any] = new_prototxt
) -> tuple[Any, set[FieldPath], list[set[FieldPath]]]:
    if path.name.lower().endswith(WEIGHTS_SUFFIX):
        raise ModelError(f"{path} holds a Caffe net's weights: load the .prototxt that describes the net")
    net, outside_fields, layer_fields = read_text(path, new_net())
    if net.layer and net.layers:
        raise ModelError(f"{path} mixes `layer` with the legacy `layers`")
    if not net.layer and not net.layers:
        raise ModelError(f"{path} has no layers: it is not a net's description (a solver's, perhaps)")
    return net, outside_fields, layer_fields


def _written_fields(text: str) -> tuple[set[FieldPath], list[set[FieldPath]]]:
    """protobuf's reader either stops at an unknown field or skips it unseen.

    We need to skip those in the layers that do not run, and to name the others.
    """
    outside: set[FieldPath] = set()
    layers: list[set[FieldPath]] = []
    scope: list[str] = []
    name = previous = ""
    for token in _TOKEN.findall(text):
        if token.startswith("#"):
            continue
        if token in ("}", ">"):
            name = scope.pop() if scope else ""
        elif token in (":", "{", "<"):
            # In a list of messages, each takes the name of the one that has just closed.
            name = name if previous in (":", "}", ">") else previous
            if scope and scope[0] in ("layer", "layers"):
                layers[-1].add((*scope[1:], name))
            else:
                outside.add((*scope, name))
            if token != ":":
                scope.append(name)
                if scope in (["layer"], ["layers"]):
                    layers.append(set())
        previous = token
    return outside, layers


def find_weights(net_path: Path) -> Path:
    """The .caffemodel of the same name, or else the only one in the folder that is no other net's."""
    files = sorted(net_path.parent.iterdir())
    nets = {_stem(file) for file in files if file.name.lower().endswith(NET_SUFFIXES)}
    weights = [file for file in files if file.name.lower().endswith(WEIGHTS_SUFFIX)]
    candidates = [file for file in weights if _stem(file) == _stem(net_path)]
    candidates = candidates or [file for file in weights if _stem(file) not in nets]
    if len(candidates) == 1:
        return candidates[0]
    found = ", ".join(file.name for file in candidates)
    cause = (
        f"they could be any of {found}"
        if found
        else f"there is no {_stem(net_path)}{WEIGHTS_SUFFIX} beside it"
    )
    raise ModelError(f"cannot find the weights of {net_path}: {cause}. Name them with weights= or --weights")


def _stem(path: Path) -> str:
    return re.sub(r"(?i)\.(prototxt(\.txt)?|caffemodel)$", "", path.name)


def read_weights(path: Path) -> dict[str, list[list[np.ndarray]]]:
    """For each name, the weights of every layer of that name that has any."""
    saved = new_caffemodel()
    try:
        saved.ParseFromString(read_bytes(path))
    except message.DecodeError:
        raise ModelError(f"{path} is truncated, or is not a binary .caffemodel") from None
    weights: dict[str, list[list[np.ndarray]]] = {}
    for layer in (*saved.layers, *saved.layer):
        if layer.blobs:
            name = layer.name.decode(errors="replace")
            weights.setdefault(name, []).append([blob_array(blob, name) for blob in layer.blobs])
    return weights


def encoded_weights(weights: Mapping[str, Sequence[np.ndarray]]) -> bytes:
    """A .caffemodel with each layer's arrays."""
    saved = _new_packed_caffemodel()
    for name, arrays in weights.items():
        blobs = [{"shape": {"dim": array.shape}, "data": array.astype("<f4").tobytes()} for array in arrays]
        saved.layer.add(name=name, blobs=blobs)
    return saved.SerializeToString()


def blob_array(blob: Any, layer_name: str) -> np.ndarray:
    values = blob.double_data or blob.data
    if blob.raw_data and blob.raw_data_type in _RAW_DTYPES:
        dtype = np.dtype(_RAW_DTYPES[blob.raw_data_type])
        values = np.frombuffer(blob.raw_data, dtype, count=len(blob.raw_data) // dtype.itemsize)
    legacy_shape = (blob.num, blob.channels, blob.height, blob.width)
    shape = legacy_shape if any(legacy_shape) else tuple(blob.shape.dim)
    if math.prod(shape) != len(values) or min(shape, default=1) < 1:
        raise ModelError(f"layer {layer_name!r} has weights of shape {shape} with {len(values)} values")
    return np.asarray(values, dtype=np.float32).reshape(shape)


def read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    if not content:
        raise ModelError(f"{path} is empty")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`")
    return content
