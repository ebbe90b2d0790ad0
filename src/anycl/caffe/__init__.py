"""Caffe nets, converted to ONNX by `net.convert`. Only that imports onnx, which is slow to load."""

import os

__all__: list[str] = []

NET_SUFFIXES = (".prototxt", ".prototxt.txt")
WEIGHTS_SUFFIX = ".caffemodel"


def is_caffe(source: object) -> bool:
    """Whether a model's source is named like one of Caffe's files."""
    if not isinstance(source, str | os.PathLike):
        return False
    return os.fsdecode(source).lower().endswith((*NET_SUFFIXES, WEIGHTS_SUFFIX))
