"""SSD's prior boxes and its final selection. Both follow the input's size at run time."""

import math
from typing import Any

import numpy as np

from anycl.caffe.layer import Layer, converts, require_image
from anycl.caffe.schema import BoxCode
from anycl.errors import ModelError
from anycl.onnx.builder import Value


@converts("PriorBox", "prior_box_param")
def prior_boxes(layer: Layer, features: Value, image: Value) -> Value:
    """Shape (1, 2, 4 x boxes): the corners as fractions of the image, then their variances."""
    options, graph = layer.options, layer.graph
    require_image(features)
    require_image(image)
    if len(options.variance) not in (0, 1, 4):
        raise ModelError(f"variance must be given once or four times, not {len(options.variance)}")
    sizes = np.array(_box_sizes(options))
    fixed_size = [options.img_w or options.img_size, options.img_h or options.img_size]
    fixed_step = [options.step_w or options.step, options.step_h or options.step]
    image_size = graph.value(np.array(fixed_size * 2, float)) if all(fixed_size) else _corner_extents(image)
    step = np.array(fixed_step * 2) if all(fixed_step) else image_size / _corner_extents(features)

    rows, columns = (_count_to(features.extents(axis)) + options.offset for axis in (2, 3))
    cells = rows.reshape(-1, 1, 1, 1) * [0.0, 1.0, 0.0, 1.0] + columns.reshape(-1, 1, 1) * [
        1.0,
        0.0,
        1.0,
        0.0,
    ]
    corners = (cells * step + np.hstack([-sizes, sizes]) / 2) / image_size
    if options.clip:
        corners = corners.apply("Clip", 0.0, 1.0)
    variances = graph.value(list(options.variance) or [0.1])
    variances = variances.apply("Expand", corners.extents(0, 4), shapes=[corners.shape])
    return graph.concatenate([corners.reshape(1, 1, -1), variances.reshape(1, 1, -1)], 1)


def _box_sizes(options: Any) -> list[tuple[float, float]]:
    """The width and height of each box around a cell, in SSD's order."""
    if not options.min_size or len(options.max_size) not in (0, len(options.min_size)):
        raise ModelError("it needs a min_size, and as many of max_size or none")
    if min(*options.min_size, *options.max_size, *options.aspect_ratio, 1) <= 0:
        raise ModelError("its sizes and aspect ratios must be positive")
    ratios = [1.0]
    for ratio in options.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if options.flip else [ratio]
    sizes = []
    for index, side in enumerate(options.min_size):
        sizes.append((side, side))
        if options.max_size:
            sizes.append((math.sqrt(side * options.max_size[index]),) * 2)
        sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


def _corner_extents(x: Value) -> Value:
    return x.graph.concatenate([x.extents(3), x.extents(2)] * 2, 0).to_float()


def _count_to(extent: Value) -> Value:
    return extent.graph.value(0).apply("Range", extent.apply("Squeeze"), 1, shapes=[(None,)]).to_float()


@converts("DetectionOutput", "detection_output_param")
def detections(
    layer: Layer, offsets: Value, confidences: Value, priors: Value, drawn_on: Value | None = None
) -> Value:
    """Shape (1, 1, detections, 7): image, class, score and corners, by image and falling score."""
    options, graph, class_count = layer.options, layer.graph, layer.positive("num_classes")
    layer.require(normalized_bbox=True)
    if options.nms_param.eta != 1:
        raise ModelError(f"eta: {options.nms_param.eta:g} is not supported")
    classes = np.array([index for index in range(class_count) if index != options.background_label_id])
    if not classes.size:
        raise ModelError("it has no class but the background")

    # From here on the axes are image, class, box.
    scores = _by_class(confidences.reshape(0, -1, class_count, 1), classes).reshape(0, 0, -1)
    if options.share_location:
        offsets = offsets.reshape(0, 1, -1, 4)
    else:
        offsets = _by_class(offsets.reshape(0, -1, class_count, 4), classes)
    scores, order = _best(scores, options.nms_param.top_k)
    order = _expand(order.reshape(0, 0, 0, 1), scores, 4)
    boxes = _decode(options, offsets, priors).apply("Expand", [1, classes.size, 1, 1])
    boxes = boxes.apply("GatherElements", order, axis=2)

    images = _count_to(scores.extents(0))
    labels = [images.reshape(-1, 1, 1, 1), graph.value(classes.reshape(-1, 1, 1).astype(float))]
    columns = [*(_expand(label, scores, 1) for label in labels), scores.reshape(0, 0, 0, 1), boxes]
    rows = graph.concatenate(columns, 3).reshape(0, -1, 7)

    # And from here on, image and box.
    ranked = _survivors(options, boxes, scores).apply("Where", scores.reshape(0, -1), -math.inf)
    ranked, order = _best(ranked, options.keep_top_k)
    rows = rows.apply("GatherElements", _expand(order.reshape(0, 0, 1), ranked, 7), axis=1).reshape(-1, 7)
    kept = ranked.apply("Greater", -math.inf).to_float()
    # When nothing at all is found, SSD gives a row of -1 for each image.
    blanks = images.reshape(-1, 1) * ([1.0] + [0.0] * 6) + ([0.0] + [-1.0] * 6)
    nothing = _filled(images, 1.0) - kept.apply("ReduceMax", keepdims=0)
    chosen = graph.concatenate([kept.reshape(-1), nothing], 0).apply("Greater", 0.0)
    rows = graph.concatenate([rows, blanks], 0).apply("Compress", chosen, axis=0, shapes=[(None, 7)])
    return rows.apply("Unsqueeze", [0, 1])


def _by_class(x: Value, classes: np.ndarray) -> Value:
    return x.apply("Transpose", perm=[0, 2, 1, 3]).apply("Gather", classes, axis=1)


def _best(scores: Value, limit: int) -> list[Value]:
    """The highest scores along the last axis, and their places. A negative limit means all."""
    extent = scores.extents(scores.rank - 1)
    return scores.graph.nodes("TopK", [scores, extent if limit < 0 else extent.apply("Min", [limit])], 2)


def _expand(x: Value, scores: Value, width: int) -> Value:
    """`x`, broadcast to `width` values for each score."""
    extents = x.graph.concatenate([scores.extents(0, scores.rank), [width]], 0)
    return x.apply("Expand", extents, shapes=[(*scores.shape, width)])


def _filled(like: Value, value: float) -> Value:
    return like.graph.value(value).apply("Expand", like.extents(0, like.rank), shapes=[like.shape])


def _decode(options: Any, offsets: Value, priors: Value) -> Value:
    graph = offsets.graph
    corners, variances = (priors.part(0, 0, 1).part(1, row, row + 1).reshape(-1, 4) for row in (0, 1))
    if not options.variance_encoded_in_target:
        offsets *= variances
    low, high = corners.part(1, 0, 2), corners.part(1, 2, 4)
    size = high - low
    if options.code_type == BoxCode.CORNER:
        boxes = offsets + corners
    elif options.code_type == BoxCode.CORNER_SIZE:
        boxes = offsets * graph.concatenate([size, size], 1) + corners
    else:
        centre = offsets.part(3, 0, 2) * size + (low + high) * 0.5
        half = offsets.part(3, 2, 4).apply("Exp") * size * 0.5
        boxes = graph.concatenate([centre - half, centre + half], 3)
    return boxes.apply("Clip", 0.0, 1.0) if options.clip else boxes


def _survivors(options: Any, boxes: Value, scores: Value) -> Value:
    """For each image, which boxes non-maximum suppression keeps within their class."""
    count = scores.extents(2)
    # SSD gives an inside-out box no area, where ONNX would turn it round.
    low = boxes.part(3, 0, 2)
    boxes = boxes.graph.concatenate([low, boxes.part(3, 2, 4).apply("Max", low)], 3).reshape(-1, count, 4)
    lists = scores.reshape(-1, 1, count)
    limits = [count, [options.nms_param.nms_threshold], [options.confidence_threshold]]
    selected = boxes.apply("NonMaxSuppression", lists, *limits)
    ones = boxes.graph.value(1.0).apply("Expand", selected.extents(0), shapes=[(None,)])
    marks = _filled(lists, 0.0).apply("ScatterND", selected, ones)
    return marks.reshape(scores.extents(0), -1).apply("Greater", 0.0)
