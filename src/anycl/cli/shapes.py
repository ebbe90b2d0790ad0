"""Shapes as users type and read them."""

import re
from collections.abc import Sequence
from typing import Any

from anycl.errors import InputError

USUAL_SHAPE = "anycl.usual_shape."  # with an input's name, a key of a converted Caffe net's metadata


def parse_sizes(option: str, text: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[x,\u00d7]\s*", text.lower().strip("[](), "))
    if not all(re.fullmatch("[0-9]{1,12}", part) for part in parts):
        raise InputError(f"{option} takes whole numbers joined by x, as in 224x224; not {text!r}")
    return tuple(map(int, parts))


def shape_text(shape: Sequence[Any]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def usual_shape(model: Any, spec: Any) -> tuple[Any, ...] | None:
    """An input's shape, with its free sizes set to those of the Caffe file that it came from, if any."""
    if spec.shape is None:
        return None
    noted = model._metadata.get(USUAL_SHAPE + spec.name, "").split("x")
    if len(noted) != len(spec.shape):
        return tuple(size or None for size in spec.shape)  # some exporters write 0 for a free size
    return tuple(
        int(note) if note.isdecimal() else size for note, size in zip(noted, spec.shape, strict=True)
    )
