"""The numeric operators that run on the host, since each step of their work depends on the one before."""

import io

import numpy as np

from anycl.array.promotion import checked_axis
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import INT64
from anycl.onnx.registry import operator

_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


@operator("ImageDecoder", since=20, host="image formats are decoded in sequence")
def decode_image(encoded: np.ndarray, *, pixel_format: str = "RGB") -> np.ndarray:
    from PIL import Image

    if pixel_format not in ("RGB", "BGR", "Grayscale"):
        raise ModelError(f"there is no pixel_format {pixel_format!r}")
    try:
        with Image.open(io.BytesIO(encoded.tobytes()), formats=_IMAGE_FORMATS) as image:
            # Pillow would clip 16-bit greys, not scale them.
            shallow = (
                Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if "I" in image.mode else image
            )
            pixels = np.atleast_3d(np.asarray(shallow.convert("L" if pixel_format == "Grayscale" else "RGB")))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"the bytes are not an image in {', '.join(_IMAGE_FORMATS)}: {error}") from error
    return np.ascontiguousarray(pixels[..., ::-1] if pixel_format == "BGR" else pixels)


@operator("NonMaxSuppression", since=10, host="each choice depends on the one before")
def suppress_overlaps(
    boxes: np.ndarray,
    scores: np.ndarray,
    max_output_boxes_per_class: np.ndarray | None = None,
    iou_threshold: np.ndarray | None = None,
    score_threshold: np.ndarray | None = None,
    *,
    center_point_box: int = 0,
) -> np.ndarray:
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise InputError(f"boxes of shape {boxes.shape} do not match scores of shape {scores.shape}")
    most, overlap = (0 if x is None else x.flat[0] for x in (max_output_boxes_per_class, iou_threshold))
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    chosen = []
    for image, label in np.ndindex(scores.shape[:2]):
        low, high, score = lows[image], highs[image], scores[image, label]
        areas = (high - low).prod(-1)
        left = np.arange(score.size) if score_threshold is None else np.flatnonzero(score > score_threshold)
        left = left[np.argsort(-score[left], kind="stable")]
        for _ in range(most):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((image, label, best))
            sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
            shared = np.maximum(sides, 0).prod(-1)
            with np.errstate(all="ignore"):
                left = left[~(shared / (areas[best] + areas[left] - shared) > overlap)]
    return np.array(chosen, INT64).reshape(-1, 3)


@operator("Unique", since=11, host="its sizes depend on the data, and it takes strings")
def unique(x: np.ndarray, *, axis: int | None = None, sorted: int = 1) -> tuple[np.ndarray, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, checked_axis(axis, x.ndim))
    # Ranks stand in for the values, as NumPy can compare neither slices of strings nor bfloat16.
    comparable = x.astype(np.float32) if x.dtype.name == "bfloat16" else x
    ranks = np.unique(comparable, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis=axis if x.ndim > 1 else None)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return (
        np.take(x, first, axis),
        first.astype(INT64),
        inverse.reshape(-1).astype(INT64),
        counts.astype(INT64),
    )
