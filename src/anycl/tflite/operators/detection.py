"""The last step of TensorFlow's SSD and EfficientDet detectors."""

import numpy as np

from anycl.errors import ModelError
from anycl.onnx.builder import Value
from anycl.tflite.reader import read_flexbuffer
from anycl.tflite.registry import END, converts, fixed_size


def _corners(offsets: Value, anchors: Value, scales: list[float]) -> Value:
    """[1, boxes, 4], from offsets and anchors that are both (y, x, height, width)."""
    offsets, sizes = offsets.part(2, 0, 4) / np.array(scales, np.float32), anchors.part(1, 2, 4)
    centres = offsets.part(2, 0, 2) * sizes + anchors.part(1, 0, 2)
    halves = offsets.part(2, 2, 4).apply("Exp") * sizes * 0.5
    return offsets.graph.concatenate([centres - halves, centres + halves], 2)


@converts("TFLite_Detection_PostProcess")
def detect(offsets: Value, scores: Value, anchors: Value, *, custom_options: bytes) -> list[Value]:
    """Boxes, classes, scores and their count, for one picture. Rows past the count are zero."""
    options, graph = read_flexbuffer(custom_options), offsets.graph
    most, for_each_class = options["max_detections"], options.get("use_regular_nms", False)
    if (
        options["max_classes_per_detection"] != 1
        or fixed_size(scores, 2) < options["num_classes"]
        or most < 1
    ):
        raise ModelError("it must give one class for each detection, and have a score for each class")
    boxes = _corners(offsets, anchors, [options[f"{name}_scale"] for name in "yxhw"]).reshape(
        1, fixed_size(anchors, 0), 4
    )
    # A first column more is the background's.
    scores = scores.part(2, -options["num_classes"], END).apply("Transpose", perm=[0, 2, 1])
    ranked = scores if for_each_class else scores.apply("ReduceMax", [1])
    limit = options.get("detections_per_class", 100) if for_each_class else most
    # ONNX drops a score that equals the threshold, and TFLite keeps it.
    lowest = np.nextafter(np.float32(options["nms_score_threshold"]), np.float32(-np.inf))
    chosen = boxes.apply(
        "NonMaxSuppression", ranked, [limit], [float(options["nms_iou_threshold"])], [lowest]
    )
    places, found = chosen.apply("Gather", 2, axis=1), ranked.apply("GatherND", chosen)
    best = scores.apply("ArgMax", axis=1).reshape(-1)
    classes = chosen.apply("Gather", 1, axis=1) if for_each_class else best.apply("Gather", places)
    order = graph.nodes("TopK", [found.apply("Pad", [0, most], -np.inf), [most]], 2)[1]

    def listed(rows: Value) -> Value:
        return rows.apply("Pad", [0, most], None, [0]).apply("Gather", order).apply("Unsqueeze", [0])

    count = found.extents(0).apply("Min", most).to_float()
    return [
        listed(boxes.reshape(-1, 4).apply("Gather", places)),
        listed(classes.to_float()),
        listed(found),
        count,
    ]
