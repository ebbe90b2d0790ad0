"""Reads a .prototxt, and finds and reads its .caffemodel."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import message, text_format

from anycl.caffe import NET_SUFFIXES, WEIGHTS_SUFFIX
from anycl.caffe.schema import RawType, new_caffemodel, new_prototxt
from anycl.errors import ModelError

_RAW_DTYPES = {RawType.DOUBLE: "<f8", RawType.FLOAT: "<f4", RawType.FLOAT16: "<f2"}
_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w.+-]+|[:{}<>]""")

FieldPath = tuple[str, ...]


def read_net(path: Path) -> tuple[Any, set[FieldPath], list[set[FieldPath]]]:
    """The net, the fields written outside its layers, and those written in each layer."""
    if path.name.lower().endswith(WEIGHTS_SUFFIX):
        raise ModelError(f"{path} holds a Caffe net's weights: load the .prototxt that describes the net")
    # Comments come in every encoding, and nothing depends on them.
    text = _read(path).decode("utf-8-sig", errors="replace")
    try:
        net = text_format.Parse(text, new_prototxt(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise ModelError(f"{path} is not a valid Caffe .prototxt in UTF-8: {str(error)[:300]!r}") from None
    if net.layer and net.layers:
        raise ModelError(f"{path} mixes `layer` with the legacy `layers`")
    if not net.layer and not net.layers:
        raise ModelError(f"{path} has no layers: it is not a net's description (a solver's, perhaps)")
    return net, *_written_fields(text)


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
        saved.ParseFromString(_read(path))
    except message.DecodeError:
        raise ModelError(f"{path} is truncated, or is not a binary .caffemodel") from None
    weights: dict[str, list[list[np.ndarray]]] = {}
    for layer in (*saved.layers, *saved.layer):
        if layer.blobs:
            name = layer.name.decode(errors="replace")
            weights.setdefault(name, []).append([blob_array(blob, name) for blob in layer.blobs])
    return weights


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


def _read(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    if not content:
        raise ModelError(f"{path} is empty")
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`")
    return content
